"""Counters under Nsight Compute's names, in its base units."""

import functools
from collections.abc import Callable, Sequence

from gpusim.arch import Arch
from gpusim.arch.counters import TIME
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.results.records import LaunchRecord, OpRecord, among, by_lsu, ratio, total
from gpusim.trace.ops.effects import AtAddress, Mode, UseValues

_LIMITS = {
    "registers": "registers",
    "shared_mem": "shared memory",
    "warps": "warps",
    "blocks": "CTA slots",
}
_VERBS: dict[str, Mode] = {"ld": "read", "st": "write"}


def counters(launches: Sequence[LaunchRecord], arch: Arch) -> dict[str, float]:
    """Return the counters, summed over the launches. Only a single launch has `launch__` ones."""
    count = functools.partial(total, launches)
    seconds = sum(launch.time_ps for launch in launches) * 1e-12
    sm_cycles = sum(launch.sm_cycles for launch in launches)
    reads = count("l2_reads")
    writes = count("l2_writes")
    fabric = count("fabric")
    write_hits = writes + count("fabric", lambda op: op.writes)
    hits = count("l2_hits") + count("fabric_hits") + write_hits
    warp_slots = sum(launch.sm_active_ps for launch in launches) * arch.sm.max_warps
    tensor = count("tensor", lambda record: not _is_synchronous(record))
    tensor += count("tensor", _is_synchronous) * arch.tensor.sync_efficiency
    local = {name for x in launches for name, tensor in x.trace.tensors.items() if tensor.local}
    loads = _accesses("read", where=lambda op: op.tensor not in local)
    stores = _accesses("write", where=lambda op: op.tensor not in local)
    whole = {
        "sm__cycles_elapsed.max": sum(launch.cycles for launch in launches),
        "dram__bytes_read.sum": count("hbm_reads") * SECTOR_BYTES,
        "dram__bytes_write.sum": count("hbm_writes") * SECTOR_BYTES,
        "lts__t_sectors.sum": reads + writes + fabric,
        "lts__t_sectors_op_read.sum": reads + count("fabric", lambda op: op.reads),
        "lts__t_sectors_srcunit_tex_op_read.sum": reads,
        "lts__t_sectors_srcunit_tex_op_read_lookup_hit.sum": count("l2_hits"),
        "lts__t_sectors_srcunit_tex_op_read_lookup_miss.sum": count("l2_misses"),
        "lts__t_sectors_srcunit_tex_op_write.sum": writes,
        "lts__t_sectors_srcunit_ltcfabric.sum": fabric,
        "l1tex__m_xbar2l1tex_read_bytes.sum": count("delivered_bytes") + count("peer_bytes"),
        "l1tex__m_xbar2l1tex_read_bytes_mem_dshared.sum": count("peer_bytes"),
        "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum": count("instructions", loads),
        "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum": count("sectors", loads),
        "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": count("sectors", stores),
        "smsp__inst_executed.sum": count("warp_instructions"),
    }
    for verb, mode in _VERBS.items():
        private = _accesses(mode, where=lambda op: op.tensor in local)
        whole[f"l1tex__t_sectors_pipe_lsu_mem_local_op_{verb}.sum"] = count("sectors", private)
        shared = functools.partial(_is_shared, stores=verb == "st")
        suffix = f"mem_shared_op_{verb}.sum"
        whole[f"l1tex__data_pipe_lsu_wavefronts_{suffix}"] = count("wavefronts", shared) + sum(
            _replays(launch, shared, arch) for launch in launches
        )
        whole[f"l1tex__data_bank_conflicts_pipe_lsu_{suffix}"] = count("conflicts", shared)
    if arch.tmem:
        whole["l1tex__data_pipe_tc_wavefronts_mem_shared.sum"] = count("port", among("tcgen05"))
        for verb, kind in (("ldt", "tmem_load"), ("stt", "tmem_store")):
            name = f"sm__sass_inst_executed_op_tmem_{verb}.sum"
            whole[name] = count("warp_instructions", among(kind))
    if len(launches) == 1:
        trace = launches[0].trace
        limits = launches[0].occupancy.limits
        whole |= {
            "launch__grid_size": trace.ctas,
            "launch__block_size": trace.warps * arch.sm.warp_size,
            "launch__registers_per_thread": trace.registers,
            "launch__shared_mem_per_block_dynamic": trace.shared_bytes,
            "launch__cluster_size": trace.cluster if trace.cluster > 1 else 0,
            **{f"launch__occupancy_limit_{key}": limits[name] for key, name in _LIMITS.items()},
        }
    return {
        TIME: sum(launch.time_ps for launch in launches) / 1e3,
        "sm__cycles_elapsed.avg.per_second": ratio(sm_cycles / arch.sm.count, seconds),
        "lts__cycles_elapsed.avg.per_second": arch.l2.clock_mhz * 1e6,
        "lts__t_sector_hit_rate.pct": 100 * ratio(hits, reads + writes + fabric),
        "sm__warps_active.avg.pct_of_peak_sustained_active": (
            100 * ratio(sum(launch.warp_ps for launch in launches), warp_slots)
        ),
        "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed": (
            100 * ratio(tensor, sm_cycles)
        ),
        "smsp__issue_active.avg.pct_of_peak_sustained_elapsed": (
            100 * ratio(count("warp_instructions") / arch.sm.schedulers, sm_cycles)
        ),
        **{name: round(value) for name, value in whole.items()},
    }


def _replays(launch: LaunchRecord, where: Callable[[OpRecord], bool], arch: Arch) -> float:
    """Estimate the wavefronts that are run again, since a copy or a wgmma had the port."""
    if not (arch.warp and launch.trace.machine):
        return 0
    copied = total([launch], "delivered_bytes", lambda record: record.kind != "lane_load")
    filling = ratio(copied / LINE_BYTES, launch.sm_cycles)
    beside_fills = filling * total([launch], "wavefronts", where)
    beside_wgmma = total([launch], "beside_wgmma", where)
    return beside_fills * arch.warp.fill_replays + beside_wgmma * arch.warp.operand_replays


def _accesses(mode: Mode, where: Callable[[OpRecord], bool]) -> Callable[[OpRecord], bool]:
    has_mode = by_lsu(mode)
    return lambda record: has_mode(record) and where(record)


def _is_synchronous(record: OpRecord) -> bool:
    """Whether the op works on registers, as mma.sync does, and not from a queue."""
    return record.traits is not None and isinstance(record.traits.effect, UseValues)


def _is_shared(record: OpRecord, stores: bool) -> bool:
    """Whether the op is the threads' own load from, or store to, shared memory."""
    if record.traits and isinstance(record.traits.effect, AtAddress):
        return record.traits.effect.writes == stores
    uses = record.traits.uses if record.traits and record.mover == "threads" else ()
    return any(use.writes == stores for use in uses)
