"""AITER's kernels on the MI300X."""

from typing import Any

from gpusim.arch import Arch
from gpusim.arch.counters import TIME
from gpusim.calibration.published.table import (
    MOST_FLOPS,
    Count,
    Few,
    Figures,
    Prefill,
    Timed,
    cut_down,
    time_ns,
)

_WAVES = 12
"""Rows are cut only while so many tiles for each CU remain."""


class _Gemm(Timed):
    arch = "mi300x"

    m: Count
    n: Count
    k: Count
    tile_m: Few
    tile_n: Few
    tile_k: Few
    threads: Few
    ck_pipeline: str

    def _tiled(self, arch: Arch, batch: int) -> tuple[int, float, dict[str, Any]]:
        """Return the rows to simulate, the scale up to all rows, and the kernel's parameters."""

        def too_large(m: int) -> bool:
            tiles = batch * m * self.n / (self.tile_m * self.tile_n)
            return (
                2 * batch * m * self.n * self.k > MOST_FLOPS / 4 and tiles >= _WAVES * arch.sm.count
            )

        cut, scale = cut_down({"m": self.m}, [("m", 8 * self.tile_m)], too_large)
        return (
            cut["m"],
            scale,
            {
                "n": self.n,
                "k": self.k,
                "block_m": self.tile_m,
                "block_n": self.tile_n,
                "block_k": self.tile_k,
                "warps": max(self.threads // arch.sm.warp_size, 1),
                "stages": 2 if self.ck_pipeline.endswith("v1") else 3,  # v1 loads one step ahead
            },
        )


class ScaledGemm(_Gemm):
    """An fp8 GEMM with a scale for each block."""

    stem = "gemm_fp8_blockscale_aiter"
    kind = "gemm fp8"

    def simulated(self, arch: Arch) -> Figures:
        m, scale, tiles = self._tiled(arch, 1)
        return {TIME: time_ns(arch, "gemm", scale, m=m, dtype="fp8", scale_block=128, **tiles)}


class BatchedGemm(_Gemm):
    """A batch of bf16 GEMMs, simulated as a grouped one."""

    stem = "gemm_bf16_batched_aiter"
    kind = "gemm"

    batch: Few

    def simulated(self, arch: Arch) -> Figures:
        m, scale, tiles = self._tiled(arch, self.batch)
        return {TIME: time_ns(arch, "grouped_gemm", scale, lengths=[m] * self.batch, **tiles)}


class DensePrefill(Prefill):
    """Prefill attention without a paged cache."""

    stem = "attention_prefill_aiter"
    arch = "mi300x"

    def simulated(self, arch: Arch) -> Figures:
        return {TIME: self.attention_ns(arch)}


TABLES = (ScaledGemm, BatchedGemm, DensePrefill)
