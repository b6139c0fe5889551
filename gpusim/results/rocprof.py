"""Counters under rocprof's names for gfx942, in base units. TCP is L1, TCC L2 and EA the fabric."""

import functools
from collections.abc import Sequence

from gpusim.arch import Arch
from gpusim.arch.counters import TIME
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.results.records import LaunchRecord, by_lsu, ratio, total

_SECTORS = LINE_BYTES // SECTOR_BYTES


def counters(launches: Sequence[LaunchRecord], arch: Arch) -> dict[str, float]:
    """Return the counters, summed over the launches. Only a single launch has its shape given."""
    count = functools.partial(total, launches)
    loads = by_lsu("read")
    stores = by_lsu("write")
    reads = count("l2_reads") / _SECTORS
    read_misses = count("l2_misses") / _SECTORS
    writes = count("half_writes", stores)
    atomics = count("half_writes", by_lsu("update"))
    requests = reads + writes + atomics
    misses = read_misses + count("write_misses")
    halves = count("evicted_halves")
    whole = {
        "GRBM_GUI_ACTIVE": sum(x.sm_cycles for x in launches) / arch.sm.count * len(arch.gpc_sizes),
        "SQ_WAVES": sum(launch.trace.ctas * launch.trace.warps for launch in launches),
        "SQ_INSTS": count("warp_instructions"),
        "SQ_INSTS_VMEM_RD": count("instructions", loads),
        "SQ_INSTS_VMEM_WR": count("instructions", by_lsu("write", "update")),
        "SQ_INSTS_LDS": count("weight", lambda record: record.mover == "threads"),
        "SQ_LDS_IDX_ACTIVE": count("wavefronts"),
        "SQ_LDS_BANK_CONFLICT": count("conflicts"),
        "SQ_VALU_MFMA_BUSY_CYCLES": count("tensor") * arch.sm.schedulers,
        "TCP_TCC_READ_REQ_sum": reads,
        "TCP_TCC_WRITE_REQ_sum": writes,
        "TCC_READ_sum": reads,
        "TCC_WRITE_sum": writes,
        "TCC_ATOMIC_sum": atomics,
        "TCC_REQ_sum": requests,
        "TCC_HIT_sum": requests - misses,
        "TCC_MISS_sum": misses,
        "TCC_EA0_RDREQ_sum": count("fabric_lines"),
        "TCC_BUBBLE_sum": max(count("fabric") / 2 - count("fabric_lines"), 0),
        "TCC_EA0_WRREQ_sum": count("evicted") - halves,
        "TCC_EA0_WRREQ_64B_sum": halves,
        "FETCH_SIZE": count("fabric") * SECTOR_BYTES,
        "WRITE_SIZE": count("evicted") * SECTOR_BYTES,
    }
    if len(launches) == 1:
        trace = launches[0].trace
        threads = trace.warps * arch.sm.warp_size
        whole |= {"Grid_Size": trace.ctas * threads, "Workgroup_Size": threads}
        whole["LDS_Block_Size"] = launches[0].occupancy.smem_bytes
    duration = sum(launch.time_ps for launch in launches) / 1e3
    return {
        "duration_ns": duration,
        TIME: duration,  # as `read_profile` also gives it
        "L2CacheHit": 100 * ratio(requests - misses, requests),
        **{name: round(value) for name, value in whole.items()},
    }
