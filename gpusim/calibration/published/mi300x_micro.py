"""RRZE-HPC's gpu-benches on the MI300X, and a copy under rocprofiler-compute, as kernels."""

from typing import Annotated, Literal

from pydantic import Field

from gpusim.arch import Arch
from gpusim.arch.counters import TIME
from gpusim.arch.schema import LINE_BYTES
from gpusim.calibration.published.table import (
    BANDWIDTH,
    CYCLES,
    Few,
    Figures,
    Positive,
    Row,
    growth,
)
from gpusim.engine import simulate
from gpusim.kernels import workload
from gpusim.kernels.common import parts
from gpusim.support.integers import cdiv, round_up
from gpusim.trace import Kernel

_DOUBLE = 8
_ARRAYS = {"read": (1, 0), "scale": (1, 1), "triad": (3, 1), "write": (0, 1)}
"""How many arrays each kernel reads, and how many it writes."""
_PRIME = 1_000_003

Kib = Annotated[float, Field(ge=1, le=1 << 26)]


def _beyond_the_caches(arch: Arch) -> int:
    """Return a working set that misses in every cache. Larger ones are cut to it."""
    return 3 * (arch.l3 or arch.l2).size_bytes // 2


def _stream(arch: Arch, kernel: str, threads: int, ctas_per_sm: int, size: int) -> float:
    """Return the GB/s when each thread handles one double of each array, wrapping round them."""
    reads, writes = _ARRAYS[kernel]
    size = min(size, _beyond_the_caches(arch))
    each = (reads + writes) * threads * _DOUBLE
    piece = 1 << 13
    blocks = round_up(max(size // each, 1), len(arch.gpc_sizes))

    def launch(ctas: int, elements: int, warps: int, smem_bytes: int) -> Kernel:
        k = Kernel(kernel, ctas, warps=warps, smem_bytes=smem_bytes)
        start = k.block_id % cdiv(blocks * threads, elements) * elements
        tiles = [
            k.tensor(f"x{i}", blocks * threads, "fp64").tile(start, elements)
            for i in range(reads + writes)
        ]
        parts.scalar_code(k, arch, tensors=len(tiles), divisions=1)
        k.wait_for(*[k.load(tile, _DOUBLE) for tile in tiles[:reads]])
        for tile in tiles[reads:]:
            k.store(tile, _DOUBLE)
        return k

    # An earlier launch fills the last cache. L2 starts empty, so the first pass does not count.
    more = round_up(min(3 * arch.l2.size_bytes // 4 // each, 1 << 14), len(arch.gpc_sizes))
    lead = max(blocks if size <= 2 * arch.l2.size_bytes else 0, more)
    shape = (threads, cdiv(threads, arch.sm.warp_size), arch.smem.size_bytes // ctas_per_sm)
    fill = launch(cdiv(blocks * threads, piece), piece, 16, 0)
    return each / growth(arch, lambda n: [fill, launch(n, *shape)], lead, lead + more)[TIME]


class Bandwidth(Row):
    """The bandwidth of a streaming kernel at one working set."""

    stem = "bandwidth_vs_working_set_gpubenches"
    arch = "mi300x"
    kind = "bandwidth"

    kernel: Literal["read", "scale", "triad", "write"]
    threads_per_block: Few
    blocks_per_cu: Few
    working_set_kib: Kib
    median_gb_per_s: Positive

    def measured(self) -> Figures:
        return {BANDWIDTH: self.median_gb_per_s}

    def simulated(self, arch: Arch) -> Figures:
        shape = (self.threads_per_block, self.blocks_per_cu, round(self.working_set_kib * 1024))
        return {BANDWIDTH: _stream(arch, self.kernel, *shape)}


class Occupancy(Row):
    """The HBM bandwidth of four streaming kernels at one occupancy."""

    stem = "bandwidth_vs_occupancy_gpubenches"
    arch = "mi300x"
    kind = "occupancy"

    threads_per_block: Few
    blocks_per_cu: Few
    read_gb_per_s: Positive
    scale_gb_per_s: Positive
    triad_gb_per_s: Positive
    write_gb_per_s: Positive

    def measured(self) -> Figures:
        return {f"{x} {BANDWIDTH}": getattr(self, f"{x}_gb_per_s") for x in _ARRAYS}

    def simulated(self, arch: Arch) -> Figures:
        shape = (self.threads_per_block, self.blocks_per_cu, 2 << 30)
        return {f"{x} {BANDWIDTH}": _stream(arch, x, *shape) for x in _ARRAYS}


class Latency(Row):
    """The latency of a dependent load at one working set."""

    stem = "latency_vs_working_set_gpubenches"
    arch = "mi300x"
    kind = "latency"

    working_set_kib: Kib
    median_cycles: Positive

    def measured(self) -> Figures:
        return {CYCLES: self.median_cycles}

    def simulated(self, arch: Arch) -> Figures:
        """One thread chases pointers, after a quick lap of the same chain."""
        lines = min(round(self.working_set_kib * 1024), _beyond_the_caches(arch)) // LINE_BYTES

        def chase(steps: int) -> Kernel:
            k = Kernel("chase", 1, warps=1)
            x = k.tensor("x", (lines, LINE_BYTES // _DOUBLE), "uint64")
            for first in k.range(0, lines, 64):
                lap = x.gather(64, lambda r: ((first + r) * _PRIME % lines, 0), 1, lines - first)  # noqa: B023
                k.wait_for(k.load(lap))
            for first in k.range(0, steps, 32):
                for step in range(32):
                    k.wait_for(k.load(x.tile(((first + step) * _PRIME % lines, 0), (1, 1))))
            return k

        return {CYCLES: growth(arch, chase, 64, 1088)[TIME] * arch.clock.max_mhz / 1e3}


class SharedBuffer(Row):
    """The bandwidth when every CU reads the same buffer."""

    stem = "bandwidth_shared_buffer_gpubenches"
    arch = "mi300x"
    kind = "shared_buffer"

    working_set_kib: Kib
    best_gb_per_s: Positive

    def family(self) -> str:
        return self.kind if self.working_set_kib <= 4096 else f"{self.kind} beyond L2"

    def measured(self) -> Figures:
        return {BANDWIDTH: self.best_gb_per_s}

    def simulated(self, arch: Arch) -> Figures:
        """Every CU reads the same buffer, again and again."""
        piece = 8192
        pieces = cdiv(round(self.working_set_kib * 1024), piece)

        def read(steps: int) -> Kernel:
            k = Kernel("read", arch.sm.count, warps=8, smem_bytes=arch.max_cta_smem)
            x = k.tensor("x", pieces * piece, "uint8")
            for i in k.range(steps):
                k.load(x.tile(i % pieces * piece, piece))
                k.waitcnt(vm=3)
            return k

        fits = pieces * piece <= arch.l2.size_bytes // arch.l2.partitions
        lead = max(pieces, 16) if fits else 16
        return {BANDWIDTH: arch.sm.count * piece / growth(arch, read, lead, lead + 48)[TIME]}


class Copy(Row):
    """A dispatch of `c[i] = a[i]` over 2^20 doubles. The file has a column for each."""

    stem = "counters_vcopy_rocprofiler_compute"
    arch = "mi300x"
    kind = "copy counters"

    counters: dict[str, float]

    def measured(self) -> Figures:
        return {
            TIME if x == "duration_ns" else x: n for x, n in self.counters.items() if x in _SCORED
        }

    def simulated(self, arch: Arch) -> Figures:
        return simulate(workload("copy", count=1 << 20, width=_DOUBLE), arch).counters


_SCORED = (
    "duration_ns",
    "SQ_WAVES",
    "SQ_INSTS_VMEM_RD",
    "SQ_INSTS_VMEM_WR",
    "TCP_TCC_READ_REQ_sum",
    "TCP_TCC_WRITE_REQ_sum",
    "TCC_REQ_sum",
    "TCC_READ_sum",
    "TCC_WRITE_sum",
    "TCC_HIT_sum",
    "TCC_MISS_sum",
    "TCC_EA0_RDREQ_sum",
    "TCC_BUBBLE_sum",
    "TCC_EA0_WRREQ_sum",
    "TCC_EA0_WRREQ_64B_sum",
)

TABLES = (Latency, Bandwidth, Occupancy, SharedBuffer, Copy)
