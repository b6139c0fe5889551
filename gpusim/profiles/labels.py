"""The raw metrics behind the labels of Nsight Compute's details page."""

import re

_ELAPSED = "avg.pct_of_peak_sustained_elapsed"
_ACTIVE = "avg.pct_of_peak_sustained_active"
_UNITS = {"SM": "sm", "SMSP": "smsp", "L1": "l1tex", "L2": "lts", "DRAM": "dram"}

METRICS = {
    "Duration": "gpu__time_duration.sum",
    "Elapsed Cycles": "gpc__cycles_elapsed.max",
    "Cycles": "gpc__cycles_elapsed.max",
    "SM Frequency": "gpc__cycles_elapsed.avg.per_second",
    "DRAM Frequency": "dram__cycles_elapsed.avg.per_second",
    "SM Active Cycles": "sm__cycles_active.avg",
    "Compute (SM) Throughput": f"sm__throughput.{_ELAPSED}",
    "Compute Throughput": f"sm__throughput.{_ELAPSED}",
    "DRAM Throughput": f"gpu__dram_throughput.{_ELAPSED}",
    "L1/TEX Cache Throughput": f"l1tex__throughput.{_ACTIVE}",
    "L2 Cache Throughput": f"lts__throughput.{_ELAPSED}",
    "Executed Ipc Active": "sm__inst_executed.avg.per_cycle_active",
    "Executed Ipc Elapsed": "sm__inst_executed.avg.per_cycle_elapsed",
    "Issued Ipc Active": "sm__inst_issued.avg.per_cycle_active",
    "Mem Busy": f"gpu__compute_memory_access_throughput.{_ELAPSED}",
    "Max Bandwidth": f"gpu__compute_memory_request_throughput.{_ELAPSED}",
    "Mem Pipes Busy": f"sm__memory_throughput.{_ELAPSED}",
    "L1/TEX Hit Rate": "l1tex__t_sector_hit_rate.pct",
    "L2 Hit Rate": "lts__t_sector_hit_rate.pct",
    "L2 Persisting Size": "launch__persisting_l2_cache_size",
    "Local Memory Spilling Requests": "derived__local_spilling_requests",
    "Local Memory Spilling Request Overhead": "derived__local_spilling_requests_pct",
    "One or More Eligible": f"smsp__issue_active.{_ACTIVE}",
    "No Eligible": f"smsp__issue_inst0.{_ACTIVE}",
    "Issued Warp Per Scheduler": "smsp__issue_active.avg.per_cycle_active",
    "Active Warps Per Scheduler": "smsp__warps_active.avg.per_cycle_active",
    "Eligible Warps Per Scheduler": "smsp__warps_eligible.avg.per_cycle_active",
    "Warp Cycles Per Issued Instruction": "smsp__average_warp_latency_per_inst_issued.ratio",
    "Warp Cycles Per Executed Instruction": "smsp__average_warps_active_per_inst_executed.ratio",
    "Avg. Active Threads Per Warp": "smsp__thread_inst_executed_per_inst_executed.ratio",
    "Executed Instructions": "smsp__inst_executed.sum",
    "Issued Instructions": "smsp__inst_issued.sum",
    "Avg. Executed Instructions Per Scheduler": "smsp__inst_executed.avg",
    "Avg. Issued Instructions Per Scheduler": "smsp__inst_issued.avg",
    "Branch Instructions": "smsp__inst_executed_op_branch.sum",
    "Launch Execution Model": "launch__execution_model",
    "Grid Size": "launch__grid_size",
    "Block Size": "launch__block_size",
    "Threads": "launch__thread_count",
    "Cluster Size": "launch__cluster_size",
    "Cluster Scheduling Policy": "launch__cluster_scheduling_policy",
    "Function Cache Configuration": "launch__func_cache_config",
    "Registers Per Thread": "launch__registers_per_thread",
    "# Registers": "launch__registers_per_thread",
    "Shared Memory Configuration Size": "launch__shared_mem_config_size",
    "Driver Shared Memory Per Block": "launch__shared_mem_per_block_driver",
    "Dynamic Shared Memory Per Block": "launch__shared_mem_per_block_dynamic",
    "Static Shared Memory Per Block": "launch__shared_mem_per_block_static",
    "Stack Size": "launch__stack_size",
    "# SMs": "launch__sm_count",
    "# TPCs": "launch__tpc_count",
    "Enabled TPC IDs": "launch__tpc_enabled",
    "Uses Green Context": "launch__uses_green_context",
    "Waves Per SM": "launch__waves_per_multiprocessor",
    "Max Active Clusters": "launch__cluster_max_active",
    "Max Cluster Size": "launch__cluster_max_potential_size",
    "Cluster Occupancy": "launch__occupancy_cluster_pct",
    "Overall GPU Occupancy": "launch__occupancy_cluster_gpu_pct",
    "Block Limit Barriers": "launch__occupancy_limit_barriers",
    "Block Limit SM": "launch__occupancy_limit_blocks",
    "Block Limit Registers": "launch__occupancy_limit_registers",
    "Block Limit Shared Mem": "launch__occupancy_limit_shared_mem",
    "Block Limit Warps": "launch__occupancy_limit_warps",
    "Theoretical Active Warps per SM": "sm__maximum_warps_avg_per_active_cycle",
    "Theoretical Occupancy": "sm__maximum_warps_per_active_cycle_pct",
    "Achieved Occupancy": f"sm__warps_active.{_ACTIVE}",
    "Achieved Active Warps Per SM": "sm__warps_active.avg.per_cycle_active",
    **{f"Average {u} Active Cycles": f"{raw}__cycles_active.avg" for u, raw in _UNITS.items()},
    **{f"Total {u} Elapsed Cycles": f"{raw}__cycles_elapsed.sum" for u, raw in _UNITS.items()},
}
_RAW = re.compile(r"(?:.* \()?([\w.:]*_[\w.:]*)\)?")
"""Matches a raw metric's name, alone or in brackets after its label."""


def metric_name(label: str, unit: str, section: str = "") -> str:
    """Return a label's raw metric. An unknown label keeps its section, as others may use it too."""
    if found := _RAW.fullmatch(label[:300]):
        return found[1].lower() if "__" in label and label.isupper() else found[1]
    if label == "Memory Throughput":
        rate = "/" in unit
        return (
            "dram__bytes.sum.per_second" if rate else f"gpu__compute_memory_throughput.{_ELAPSED}"
        )
    if label == "Local Memory Spilling Requests" and section == "Instruction Statistics":
        return "sass__inst_executed_register_spilling_mem_local"
    return METRICS.get(label, f"{section}: {label}" if section else label)
