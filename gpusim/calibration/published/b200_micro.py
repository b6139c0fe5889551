"""SemiAnalysis's microbenchmarks of the B200, as kernels."""

from abc import abstractmethod
from typing import Literal

from gpusim.arch import Arch, load_arch
from gpusim.arch.counters import TIME
from gpusim.calibration.metrics import HBM_READ, L2_READS
from gpusim.calibration.published.table import (
    BANDWIDTH,
    CYCLES,
    Count,
    Few,
    Figures,
    Positive,
    Row,
    growth,
    time_ns,
)
from gpusim.rules.tensor_cores import K_BYTES
from gpusim.support.integers import cdiv
from gpusim.trace import Kernel

_VOLUME = 2 << 30
_SIMULATED_BYTES = 96 << 20


def _steps(step_bytes: int) -> tuple[int, int]:
    """Return two lengths of a stream, both long enough to be past its start."""
    many = min(max(_SIMULATED_BYTES // step_bytes, 12), 96)
    return many // 3, many


class _Stream(Row):
    """A row of a benchmark that streams a buffer from HBM into shared memory."""

    @abstractmethod
    def stream(self, arch: Arch, stages: int, steps: int) -> Kernel: ...


class _Bandwidth(_Stream):
    """The HBM bandwidth that the stream reaches with several stages in flight."""

    stages: Few
    dram_read_gb_per_s: Positive

    @abstractmethod
    def rounds(self, arch: Arch) -> tuple[int, int]:
        """Return the two numbers of rounds through the stages whose difference is measured."""

    def measured(self) -> Figures:
        return {BANDWIDTH: self.dram_read_gb_per_s}

    def simulated(self, arch: Arch) -> Figures:
        def kernel(rounds: int) -> Kernel:
            return self.stream(arch, self.stages, rounds * self.stages)

        each = growth(arch, kernel, *self.rounds(arch))
        return {BANDWIDTH: each[HBM_READ] / each[TIME]}


class _Latency(_Stream):
    """The cycles that a single step of the stream takes."""

    median_cycles: Positive

    def measured(self) -> Figures:
        return {CYCLES: self.median_cycles}

    def simulated(self, arch: Arch) -> Figures:
        ns = growth(arch, lambda steps: self.stream(arch, 1, steps), 0, 1)[TIME]
        return {CYCLES: ns * arch.clock.max_mhz / 1e3}


class _Boxes(_Stream):
    arch = "b200"

    box_cols_fp32: Few
    box_rows: Few

    @property
    def box_bytes(self) -> int:
        return 4 * self.box_cols_fp32 * self.box_rows

    def stream(self, arch: Arch, stages: int, steps: int) -> Kernel:
        """Return a kernel in which one thread of each SM keeps `stages` boxes in flight."""
        k = Kernel("stream", arch.sm.count, warps=1, smem_bytes=arch.max_cta_smem)
        box = (self.box_rows, self.box_cols_fp32)
        stride = arch.sm.count * self.box_rows
        x = k.tensor("x", (stride * (steps + 1), box[1]), "fp32").tensor_map(box, l2_promotion=0)
        ring = k.shared("ring", box, "fp32", stages)
        full = k.mbarriers("full", stages)
        first = k.block_id * self.box_rows
        for i in k.range(steps):
            stage = i % stages
            k.wait(full[stage], parity=i // stages + 1)
            k.arrive_expect_tx(full[stage], ring.bytes)
            k.tma_load(ring[stage], x, (first + i * stride, 0), barrier=full[stage])
        return k


class TmaBandwidth(_Bandwidth, _Boxes):
    """The HBM bandwidth that TMA loads reach."""

    stem = "tma_bandwidth_semianalysis"
    kind = "tma_bandwidth"

    def rounds(self, arch: Arch) -> tuple[int, int]:
        return _steps(arch.sm.count * self.stages * self.box_bytes)


class TmaLatency(_Latency, _Boxes):
    """The latency of one TMA load."""

    stem = "tma_latency_semianalysis"
    kind = "tma_latency"


class Sharing(_Boxes):
    """The traffic when several CTAs load the same tile, by multicast or each for itself."""

    stem = "tma_sharing_counters_semianalysis"
    kind = "tma_sharing"

    mode: Literal["multicast", "same_tile_in_cluster", "same_tile_no_cluster"]
    ctas_sharing: Few
    time_us: Positive
    dram_read_bytes: Positive
    l2_sectors: Positive
    l2_read_sectors: Positive
    l2_read_sectors_from_sm: Positive
    l2_miss_sectors_from_sm: Positive

    def measured(self) -> Figures:
        return {
            TIME: self.time_us * 1e3,
            HBM_READ: self.dram_read_bytes,
            L2_READS: self.l2_read_sectors_from_sm,
            "lts__t_sectors.sum": self.l2_sectors,
            "lts__t_sectors_op_read.sum": self.l2_read_sectors,
            "lts__t_sectors_srcunit_tex_op_read_lookup_miss.sum": self.l2_miss_sectors_from_sm,
        }

    def simulated(self, arch: Arch) -> Figures:
        groups = arch.sm.count // self.ctas_sharing
        clustered = self.mode != "same_tile_no_cluster"
        ctas = groups * self.ctas_sharing
        step_bytes = 4 * self.box_bytes
        stride = ctas if clustered else groups  # clusters skip the tiles of their other CTAs

        def make(steps: int) -> Kernel:
            cluster = self.ctas_sharing if clustered else 1
            k = Kernel("share", ctas, cluster=cluster, smem_bytes=arch.max_cta_smem)
            box = (self.box_rows, self.box_cols_fp32)
            x = k.tensor("x", (steps * stride * 4 * box[0], box[1]), "fp32")
            source = x.tensor_map(box, l2_promotion=0)
            tiles = k.shared("tiles", box, "fp32", 4)
            full = k.mbarriers("full", 4)
            everyone = (1 << cluster) - 1 if self.mode == "multicast" else 0
            with k.role("warp", warps=4, team=1):
                me = k.warp_id
                group = k.block_id // self.ctas_sharing
                k.cluster_sync()
                for i in k.range(steps):
                    k.arrive_expect_tx(full[me], tiles.bytes)
                    with k.when(k.cluster_rank == 0 if everyone else 1):
                        start = (((i * stride + group) * 4 + me) * box[0], 0)
                        k.tma_load(tiles[me], source, start, barrier=full[me], multicast=everyone)
                    k.wait(full[me], parity=i)
                    k.cluster_sync()
            return k

        each = growth(arch, make, *_steps(ctas * step_bytes))
        return {name: each[name] * (_VOLUME // (stride * step_bytes)) for name in self.measured()}


class _CpAsync(_Stream):
    arch = "b200"

    ctas_per_sm: Few
    threads_per_cta: Few
    load_bytes: Literal[4, 8, 16]

    def stream(self, arch: Arch, stages: int, steps: int) -> Kernel:
        """Return a kernel in which each thread keeps `stages` loads in flight."""
        ctas = arch.sm.count * self.ctas_per_sm
        size = arch.sm.warp_size * self.load_bytes
        warps = cdiv(self.threads_per_cta, arch.sm.warp_size)
        k = Kernel("stream", ctas)
        x = k.tensor("x", (steps + 1) * ctas * warps * size, "uint8")
        ring = k.shared("ring", (size,), "uint8", warps * stages)
        with k.role("warp", warps=warps, team=1):
            me = k.block_id * warps + k.warp_id
            for i in k.range(steps):
                rows = x.tile((i * ctas * warps + me) * size, size)
                k.cp_async(ring[k.warp_id * stages + i % stages], rows, self.load_bytes)
                k.commit("cp_async")
                k.wait_group("cp_async", stages - 1)
        return k


class CpAsyncBandwidth(_Bandwidth, _CpAsync):
    """The HBM bandwidth that cp.async loads reach."""

    stem = "cp_async_bandwidth_semianalysis"
    kind = "cp_async_bandwidth"

    def rounds(self, arch: Arch) -> tuple[int, int]:
        return 4, 24


class CpAsyncLatency(_Latency, _CpAsync):
    """The latency of one cp.async load."""

    stem = "cp_async_latency_semianalysis"
    kind = "cp_async_latency"


class Tcgen05(Row):
    """The cycles of one tcgen05 MMA, alone and in a run of them."""

    stem = "tcgen05_mma_semianalysis"
    arch = "b200"
    kind = "tcgen05"

    format: Literal["bf16", "e4m3", "s8", "f4", "mxf8", "mxf4"]
    a_source: Literal["smem", "tmem"]
    cta_group: Literal[1, 2]
    m: Few
    n: Few
    k: Few
    latency_cycles: Positive
    burst_length: Few
    cycles_per_mma: Positive

    def measured(self) -> Figures:
        return {CYCLES: self.cycles_per_mma, "latency cycles": self.latency_cycles}

    def simulated(self, arch: Arch) -> Figures:
        """At 1 GHz a nanosecond is a cycle. The benchmark's loop keeps its code in the cache."""
        arch = load_arch(arch, {"clock.pinned_mhz": 1000, "launch.fetch_ns": 0})
        burst, lone = (growth(arch, self._burst, 0, n)[TIME] for n in (self.burst_length, 1))
        return {CYCLES: burst, "latency cycles": lone}

    def _burst(self, length: int) -> Kernel:
        dtype = {"bf16": "bf16", "s8": "int8", "f4": "fp4", "mxf4": "fp4"}.get(self.format, "fp8")
        pair = self.cta_group == 2
        k = Kernel("burst", self.cta_group, warps=1, cluster=self.cta_group)
        a, b = (k.shared(x, (256, K_BYTES), "uint8", swizzle=K_BYTES) for x in "ab")
        tmem = k.tmem("tmem", 512)
        done = k.mbarriers("done")
        k.tmem_alloc(tmem, pair=pair)
        k.cluster_sync(relaxed=True)
        with k.when(k.cluster_rank == 0):
            for _ in range(length):
                k.tcgen05(
                    self.m,
                    self.n,
                    self.k,
                    dtype,
                    b=b,
                    accumulator=tmem.at(0, 256),
                    pair=pair,
                    a=a if self.a_source == "smem" else tmem.at(256, 8),
                    scales=tmem.at(264, 8) if self.format.startswith("mx") else None,
                )
            if length:
                k.tcgen05_commit(done)
                k.wait(done, parity=0)
        k.cluster_sync(relaxed=True)
        k.tmem_free(tmem, pair=pair)
        return k


class OneCta(Row):
    """A CUTLASS GEMM of known tiles on a single CTA."""

    stem = "gemm_one_cta_cutlass_semianalysis"
    arch = "b200"
    kind = "gemm_one_cta"

    m: Count
    n: Count
    k: Count
    dtype: str
    tile_m: Few
    tile_n: Few
    tile_k: Few
    stages: Few
    time_us: Positive

    def measured(self) -> Figures:
        return {TIME: self.time_us * 1e3}

    def simulated(self, arch: Arch) -> Figures:
        tile = {"block_m": self.tile_m, "block_n": self.tile_n, "block_k": self.tile_k}
        problem = self.model_dump(include={"m", "n", "k", "dtype", "stages"})
        return {TIME: time_ns(arch, "gemm", 1, True, **problem, **tile)}


TABLES = (TmaBandwidth, TmaLatency, CpAsyncBandwidth, CpAsyncLatency, Tcgen05, Sharing, OneCta)
