"""Packed rows of a, each times its own expert's b[n, k].T"""

from typing import Literal, Self

import numpy as np

from gpusim.arch import Arch
from gpusim.diagnostics import InputError
from gpusim.dtypes import element_bytes
from gpusim.integers import cdiv, next_power_of_two
from gpusim.kernels import gemm_tiled, parts
from gpusim.kernels.gemm_tiled import OUTPUT_BYTES, Tiling
from gpusim.kernels.parameters import AUTO, Compiled, Count, Edge, Lengths, Small, Warps, best_load
from gpusim.trace import Trace, Useful
from gpusim.trace.legality import MAX_GRID_YZ


class GroupedGemm(Compiled):
    """A mixture-of-experts product. `lengths` are the rows of each expert."""

    lengths: Lengths
    n: Count
    k: Count
    dtype: Literal["bf16", "fp16", "fp8"] = "bf16"
    block_m: Edge = AUTO
    block_n: Edge = 128
    block_k: Edge = AUTO
    stages: Small = 3
    warps: Warps = AUTO

    def _tiling(self, arch: Arch) -> Tiling:
        block, load = (self.block_m, self.block_n, self.block_k), best_load(arch, False)
        return Tiling(*block, self.dtype, self.stages, self.warps, load)

    def tuned(self, arch: Arch) -> Self:
        typical = sum(self.lengths) // np.count_nonzero(self.lengths)
        it = self._defaults(
            block_m=min(max(next_power_of_two(int(typical)), 16), 128),
            block_k=128 // element_bytes(self.dtype),
        )
        it = it._defaults(warps=8 if it.block_m * it.block_n >= 128 * 128 else 4)
        tiling = it._tiling(arch)
        return it._defaults(registers=tiling.registers(arch), smem_bytes=tiling.smem_bytes(arch))

    def family(self) -> str | None:
        return None if self.dtype == "fp8" else "grouped_gemm"

    def useful(self) -> Useful:
        rows, experts = sum(self.lengths), int(np.count_nonzero(self.lengths))
        operands = (rows + experts * self.n) * self.k * element_bytes(self.dtype)
        return Useful(2 * rows * self.n * self.k, operands + rows * self.n * OUTPUT_BYTES)

    def launches(self, arch: Arch) -> list[Trace]:
        tiling, rows = self._tiling(arch), sum(self.lengths)
        count = sum(cdiv(length, tiling.m) for length in self.lengths)
        if count > MAX_GRID_YZ:
            raise InputError(
                f"grouped_gemm: {count:,} row tiles are above {MAX_GRID_YZ:,}; raise block_m"
            )
        ends = np.cumsum(self.lengths).tolist()
        entries = [
            (expert, first, end)
            for expert, (length, end) in enumerate(zip(self.lengths, ends, strict=True))
            for first in range(end - length, end, tiling.m)
        ]
        k = gemm_tiled.kernel("grouped_gemm", (cdiv(self.n, tiling.n), count), arch, tiling, self)
        a = k.tensor("a", (rows, self.k), self.dtype)
        b = k.tensor("b", (len(self.lengths) * self.n, self.k), self.dtype)
        c = k.tensor("c", (rows, self.n), "fp16" if self.dtype == "fp16" else "bf16")
        tiles = k.table("tiles", entries)
        expert, row, end = (tiles[k.block_ids[1], field] for field in range(3))
        column = k.block_id * tiling.n
        weights = expert * self.n
        first, last = weights + column, weights + self.n
        gemm_tiled.multiply(
            k, arch, tiling,
            parts.Operand(a, (tiling.m, tiling.k), lambda step: (row, step * tiling.k), end),
            parts.Operand(b, (tiling.n, tiling.k), lambda step: (first, step * tiling.k), last),
            cdiv(self.k, tiling.k), self,
        )  # fmt: skip
        gemm_tiled.store(k, tiling, c, row, column, end)
        return [k.trace()]
