"""The grouped_gemm workload: packed rows of a, each times its own expert's b[n, k].T."""

from typing import Literal, Self

import numpy as np

from gpusim.arch import Arch
from gpusim.kernels.common import parts
from gpusim.kernels.common.parameters import (
    AUTO,
    Choices,
    Compiled,
    Count,
    Edge,
    Lengths,
    Small,
    Warps,
    best_load,
)
from gpusim.kernels.gemm import tiled, tmem, tmem_shape
from gpusim.kernels.gemm.formats import Formats
from gpusim.kernels.gemm.tiled import OUTPUT_BYTES, Tiling, Work
from gpusim.kernels.gemm.tmem_shape import TmemShape
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv, next_power_of_two
from gpusim.trace import Int, Trace, Useful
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
    stages: Small = AUTO
    warps: Warps = AUTO
    xcd_remap: bool | None = None

    @classmethod
    def choices(cls, arch: Arch) -> Choices:
        return {
            "block_m": (16, 32, 64, 128),
            "block_n": (32, 64, 128, 256),
            "block_k": (32, 64, 128),
            "stages": (2, 3, 4, 5, 6),
            "warps": (4, 8),
        }

    def _tiling(self, arch: Arch) -> Tiling:
        block = (self.block_m, self.block_n, self.block_k)
        formats = Formats(self.dtype, self.dtype)
        load = best_load(arch, tma_possible=False)
        return Tiling(arch, *block, formats, self.stages, self.warps, load)

    def tuned(self, arch: Arch) -> Self:
        typical = sum(self.lengths) // np.count_nonzero(self.lengths)
        it = self._defaults(
            block_m=min(max(next_power_of_two(int(typical)), 16), 128),
            block_k=128 // element_bytes(self.dtype),
        )
        it = it._with(xcd_remap=parts.remaps(arch, self.xcd_remap))
        if arch.has("tcgen05"):
            it = it._defaults(warps=4, stages=6)
            smem_bytes = TmemShape(it._tiling(arch)).smem_bytes
            return it._defaults(registers=tmem_shape.REGISTERS, smem_bytes=smem_bytes)
        wide = it.block_m * it.block_n >= 128 * 128 and arch.sm.warp_size == 32
        it = it._defaults(warps=8 if wide else 4, stages=3)
        tiling = it._tiling(arch)
        return it._defaults(registers=tiling.registers, smem_bytes=tiling.smem_bytes)

    def family(self, arch: Arch) -> str | None:
        return None if self.dtype == "fp8" else "grouped_gemm"

    def useful(self, arch: Arch) -> Useful:
        rows = sum(self.lengths)
        experts = int(np.count_nonzero(self.lengths))
        operands = (rows + experts * self.n) * self.k * element_bytes(self.dtype)
        return Useful(2 * rows * self.n * self.k, operands + rows * self.n * OUTPUT_BYTES)

    def _row_tiles(self) -> list[tuple[int, int, int]]:
        """Return each tile of rows as its expert, its first row, and the end of the expert's."""
        count = sum(cdiv(length, self.block_m) for length in self.lengths)
        if count > MAX_GRID_YZ:
            raise InputError(
                f"grouped_gemm: {count:,} row tiles are above {MAX_GRID_YZ:,}; raise block_m"
            )
        ends = np.cumsum(self.lengths).tolist()
        return [
            (expert, first, end)
            for expert, (length, end) in enumerate(zip(self.lengths, ends, strict=True))
            for first in range(end - length, end, self.block_m)
        ]

    def launches(self, arch: Arch) -> list[Trace]:
        tiling = self._tiling(arch)
        rows = sum(self.lengths)
        row_tiles = self._row_tiles()
        count = len(row_tiles)
        across = cdiv(self.n, tiling.n)
        steps = cdiv(self.k, tiling.k)
        shape = TmemShape(tiling) if arch.has("tcgen05") else None
        if shape:
            k = shape.kernel("grouped_gemm", across * count, self, persistent=True)
        else:
            k = tiling.kernel("grouped_gemm", (across, count), self)
        a = k.tensor("a", (rows, self.k), self.dtype)
        b = k.tensor("b", (len(self.lengths) * self.n, self.k), self.dtype)
        c = k.tensor("c", (rows, self.n), tiling.formats.output)
        tiles = k.table("tiles", row_tiles)

        def work(x: Int, y: Int) -> Work:
            expert, row, end = (tiles[y, field] for field in range(3))
            column = x * tiling.n
            weights = expert * self.n
            return Work(row, weights + column, column, 0, steps, a_end=end, b_end=weights + self.n)

        if shape:
            program = tmem.Program(
                shape, k, across * count, lambda i: work(i % across, i // across)
            )
            program.write(a, b, c)
        else:
            mine = work(*parts.block_ids(k, arch, self.xcd_remap)[:2])
            tiled.multiply(k, tiling, a, b, mine, self)
            tiled.store(k, tiling, c, mine)
        return [k.trace()]
