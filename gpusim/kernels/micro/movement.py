"""Kernels that only move data: a strided copy, a gather and a transpose."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from gpusim.arch import Arch
from gpusim.kernels.common import parts
from gpusim.kernels.common.parameters import Choices, Count, Description
from gpusim.layout import AnyLayout, Layout, Swizzle, SwizzledLayout
from gpusim.support.integers import cdiv
from gpusim.trace import Kernel, Trace, Useful
from gpusim.trace.fields import MAX_TABLE_ENTRIES

THREADS = 256
_DTYPES = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64", 16: "b128"}


def _warps(arch: Arch) -> int:
    return THREADS // arch.sm.warp_size


class Copy(Description):
    """Thread i moves `width` bytes from in[i * stride] to out[i]."""

    count: Count
    width: Literal[1, 2, 4, 8, 16] = 16
    stride: Count = 1

    def family(self, arch: Arch) -> str | None:
        return "copy" if self.width >= 4 else None

    def useful(self, arch: Arch) -> Useful:
        return Useful(0, 2 * self.count * self.width)

    def launches(self, arch: Arch) -> list[Trace]:
        k = Kernel("copy", cdiv(self.count, THREADS), warps=_warps(arch), registers=16)
        source = k.tensor("in", Layout((self.count,), (self.stride,)), _DTYPES[self.width])
        out = k.tensor("out", (self.count,), _DTYPES[self.width])
        start = (k.block_id * THREADS,)
        parts.scalar_code(k, arch, tensors=2)
        k.wait_for(k.load(source.tile(start, (THREADS,)), self.width))
        k.store(out.tile(start, (THREADS,)), self.width)
        return [k.trace()]


class Gather(Description):
    """out[r] = table[index[r]] with random indices. Each thread moves 16 bytes."""

    table_rows: Count
    rows: Annotated[Count, Field(le=MAX_TABLE_ENTRIES)]
    row_bytes: Annotated[Count, Field(multiple_of=16)] = 256

    def family(self, arch: Arch) -> str:
        return "gather"

    def launches(self, arch: Arch) -> list[Trace]:
        per_row = self.row_bytes // parts.VECTOR_BYTES
        chunks = self.rows * per_row
        k = Kernel("gather", cdiv(chunks, THREADS), warps=_warps(arch), registers=16)
        table = k.tensor("table", (self.table_rows, per_row), "b128")
        index = k.table("index", np.random.RandomState(0).randint(self.table_rows, size=self.rows))
        out = k.tensor("out", (chunks,), "b128")
        first = k.block_id * THREADS
        parts.scalar_code(k, arch, tensors=3, divisions=1)
        rows = table.gather(
            THREADS,
            lambda thread: (index[(first + thread) // per_row], (first + thread) % per_row),
            valid_rows=chunks - first,
        )
        k.wait_for(k.load(rows))
        k.store(out.tile((first,), (THREADS,)))
        return [k.trace()]


class Transpose(Description):
    """An fp32 matrix, a 32 x 32 tile to a CTA, through plain, padded or swizzled shared memory."""

    rows: Count
    cols: Count
    smem: Literal["plain", "padded", "xor"] = "padded"

    @classmethod
    def choices(cls, arch: Arch) -> Choices:
        return {"smem": ("plain", "padded", "xor")}

    def family(self, arch: Arch) -> str:
        return "transpose"

    def launches(self, arch: Arch) -> list[Trace]:
        edge = 32
        box = (edge, edge)
        grid = (cdiv(self.cols, edge), cdiv(self.rows, edge))
        k = Kernel("transpose", grid, warps=_warps(arch), registers=24)
        source = k.tensor("in", (self.rows, self.cols), "fp32")
        out = k.tensor("out", (self.cols, self.rows), "fp32")
        layouts: dict[str, AnyLayout] = {
            "plain": Layout.row_major(box),
            "padded": Layout(box, (edge + 1, 1)),
            "xor": SwizzledLayout(Swizzle(5, 0, 5), Layout.row_major(box)),
        }
        tile = k.shared("tile", box, "fp32", layout=layouts[self.smem])
        row = k.block_ids[1] * edge
        column = k.block_id * edge
        loaded = k.load(source.tile((row, column), box), lane_bytes=4)
        if self.smem == "xor":
            k.compute(edge * edge, integer=5)
        k.wait_for(loaded)
        parts.write(k, arch, tile, 4)
        parts.meet(k, arch)
        parts.read(k, arch, tile, 4, Layout(edge * edge, 1))  # lanes down the columns
        k.store(out.tile((column, row), box), lane_bytes=4)
        return [k.trace()]
