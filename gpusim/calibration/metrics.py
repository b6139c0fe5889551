"""The counters that a comparison sets side by side, and what a gap in each suggests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpusim.arch.counters import TIME
from gpusim.arch.schema import SECTOR_BYTES

CLOCK = "sm__cycles_elapsed.avg.per_second"
CYCLES = "sm__cycles_elapsed.max"
HBM_READ = "dram__bytes_read.sum"
HBM_WRITTEN = "dram__bytes_write.sum"
L2_READS = "lts__t_sectors_srcunit_tex_op_read.sum"
L2_WRITES = "lts__t_sectors_srcunit_tex_op_write.sum"
DELIVERED = "l1tex__m_xbar2l1tex_read_bytes.sum"
LOCAL_LOADS = "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum"
LOCAL_STORES = "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum"
TENSOR = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
HIT_RATE = "lts__t_sector_hit_rate.pct"
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"


@dataclass(frozen=True)
class Metric:
    """A compared counter: how it is shown, when it counts as a gap, and what a gap suggests."""

    label: str
    unit: str
    tolerance: float
    """The relative difference that still counts as agreement, above the usual error."""
    floor: float
    """A smaller difference is noise, whatever the ratio."""
    more: str
    """The likely cause where the GPU shows more than the simulation."""
    less: str
    """The likely cause where it shows less."""

    @property
    def bytes(self) -> int:
        """The bytes that one count of this traffic stands for."""
        return {"B": 1, "sectors": SECTOR_BYTES}[self.unit]


_WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared"
_SIZES = "check the workload's sizes and types against the kernel's"
_TILES = "the kernel's tiles, or its sizes, are not the workload's"
_SLOWER = "the kernel stalls on something that the workload does not describe"
_FASTER = "the kernel overlaps more work than the workload says; check its stages and warps"
_LOCAL = Metric(
    "",
    "sectors",
    0.5,
    3e4,
    "the kernel uses local memory",
    "the workload spills more than the compiled kernel; give it the compiler's register count",
)
_SHARED = Metric(
    "",
    "wavefronts",
    0.6,
    1e5,
    "bank conflicts, or a trip through shared memory that the workload lacks; see gpusim layout",
    "the kernel's shared-memory layout has fewer conflicts than the workload's",
)

_NSIGHT = {
    CYCLES: Metric("SM cycles", "cycles", 0.15, 2000, _SLOWER, _FASTER),
    CLOCK: Metric(
        "SM clock",
        "Hz",
        0.08,
        0,
        "this GPU holds a higher clock under load; pin the model's with --set clock.pinned_mhz=",
        "the profiler locked the clock, or the GPU throttled; profile with --clock-control none, "
        "or pin the model's with --set clock.pinned_mhz=",
    ),
    HBM_READ: Metric(
        "HBM reads",
        "B",
        0.15,
        1e6,
        "the kernel reuses less in L2 (another tile order), or reads data that the workload lacks",
        "the data was already in L2; try --cache warm, or profile with --cache-control all",
    ),
    # A profile shows a few MB of writes even for a kernel that makes none.
    HBM_WRITTEN: Metric(
        "HBM writes",
        "B",
        0.3,
        16e6,
        "the kernel writes more than its output, or L2 held the dirty lines of an earlier kernel",
        "more of the output stayed in L2, or the output is smaller than the workload's",
    ),
    L2_READS: Metric(
        "L2 reads",
        "sectors",
        0.25,
        3e4,
        "fewer reads merge on their way to L2 (CTAs out of step), or the tiles are smaller",
        "more reads merge on their way to L2, or the kernel multicasts",
    ),
    L2_WRITES: Metric(
        "L2 writes",
        "sectors",
        0.1,
        3e4,
        "stores that fill only part of a sector, or stores that the workload lacks",
        _SIZES,
    ),
    HIT_RATE: Metric(
        "L2 hit rate",
        "%",
        0.15,
        12,
        "a warm L2, or a tile order with more reuse",
        "a tile order with less reuse, or another program shared the GPU",
    ),
    DELIVERED: Metric("bytes to the SMs", "B", 0.05, 1e6, _TILES, _TILES),
    LOCAL_LOADS: replace(_LOCAL, label="local loads"),
    LOCAL_STORES: replace(_LOCAL, label="local stores"),
    f"{_WAVEFRONTS}_op_ld.sum": replace(_SHARED, label="shared loads"),
    f"{_WAVEFRONTS}_op_st.sum": replace(_SHARED, label="shared stores"),
    "smsp__inst_executed.sum": Metric(
        "warp instructions",
        "instructions",
        0.6,
        1e5,
        "arithmetic that the workload lacks, or warps that spin on a barrier",
        "the compiler needs fewer instructions than the workload states",
    ),
    TENSOR: Metric(
        "tensor pipe busy",
        "%",
        0.3,
        10,
        "the kernel multiplies more padding, or in a wider type",
        "the tensor cores wait longer for their operands",
    ),
    OCCUPANCY: Metric(
        "achieved occupancy",
        "%",
        0.25,
        10,
        "more CTAs fit an SM; give the workload the kernel's registers and smem_bytes",
        "fewer CTAs fit an SM; give the workload the kernel's registers and smem_bytes",
    ),
}
_LEAVING_READS = Metric(
    "reads leaving L2",
    "B",
    0.15,
    1e6,
    "the kernel reuses less in each XCD's L2; try xcd_remap=false, or another tile order",
    "the kernel reuses more in each XCD's L2; try xcd_remap=true, or another tile order",
)
_LEAVING_WRITES = replace(_NSIGHT[L2_WRITES], label="writes leaving L2", unit="B", floor=1e6)
_ROCPROF = {
    "FETCH_SIZE": _LEAVING_READS,
    "WRITE_SIZE": _LEAVING_WRITES,
    "TCC_EA0_RDREQ_sum": replace(_LEAVING_READS, label="fabric reads", unit="requests", floor=1e4),
    "TCC_EA0_WRREQ_sum": replace(
        _LEAVING_WRITES, label="fabric writes", unit="requests", floor=1e4
    ),
    "TCP_TCC_READ_REQ_sum": Metric("L2 reads", "requests", 0.1, 1e4, _TILES, _TILES),
    "TCP_TCC_WRITE_REQ_sum": replace(_NSIGHT[L2_WRITES], unit="requests", floor=1e4),
    "TCC_MISS_sum": replace(_LEAVING_READS, label="L2 misses", unit="requests", floor=1e4),
    "SQ_LDS_BANK_CONFLICT": replace(_SHARED, label="LDS conflicts", unit="cycles"),
}
_TIME = {TIME: Metric("time", "ns", 0.15, 1000, _SLOWER, _FASTER)}
METRICS = _TIME | _NSIGHT | _ROCPROF
BY_PROFILER = {"nsight": _TIME | _NSIGHT, "rocprof": _TIME | _ROCPROF}

ALIASES = {
    TIME: ("gpu__time_duration.avg",),
    CYCLES: ("gpc__cycles_elapsed.max",),
    CLOCK: ("gpc__cycles_elapsed.avg.per_second",),
    HBM_READ: ("dram__bytes_op_read.sum",),
    HBM_WRITTEN: ("dram__bytes_op_write.sum",),
    "launch__sm_count": ("device__attribute_multiprocessor_count",),
}
"""Other names of the same quantities, on the details page or on other chips."""


def numbers(row: Mapping[str, Any]) -> dict[str, float]:
    """Return a launch's numeric metrics, also under the names that gpusim uses. NaN is `n/a`."""
    found = {name: float(value) for name, value in row.items() if isinstance(value, int | float)}
    for name, others in ALIASES.items():
        for other in others:
            if other in found and math.isnan(found.get(name, math.nan)):
                found[name] = found[other]
    return found


def total(launches: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Sum the counters of launches in sequence. Rates and ratios do not add, and are left out."""
    if len(launches) == 1:
        return dict(launches[0])
    return {
        name: sum(launch[name] for launch in launches)
        for name in launches[0]
        if (name.endswith(".sum") or name == CYCLES) and all(name in x for x in launches)
    }
