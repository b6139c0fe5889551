"""Kernels whose CTAs walk along a matrix and combine what they read: sums, norms and softmax."""

from typing import Literal

from pydantic import Field

from gpusim.arch import Arch
from gpusim.kernels.library.base import (
    RAW_TYPES,
    ElementBytes,
    Extent,
    Math,
    StandIn,
    Threads,
    arithmetic,
    chain,
    in_lanes,
    warps_of,
)
from gpusim.support.integers import cdiv
from gpusim.trace import Int, Kernel, Trace, Useful
from gpusim.trace.fields import Node, Offset, Size
from gpusim.trace.tensors import GlobalTensor, Tile

_WARP_STEPS = 5
_PARTIAL_BYTES = 4
_PARTS_AT_ONCE = 16
_ROUND_TRIPS = 3
"""A CTA waits for L2 to fence its partial result, to count itself in, and to fence again."""


class Matrix(Node):
    """A tensor of the reduction's shape, or a single row that serves for all."""

    name: str
    element_bytes: ElementBytes
    is_row: bool = False


class Pass(Node):
    """One walk along the reduced dimension."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    math: Math = {}
    setup: Offset = 0
    """The instructions of each trip that wait for one another."""
    barriers: Offset = 0
    """The times that the CTA's warps meet on each trip."""
    combines: Offset = 0
    """The values that the threads combine afterwards, one after another."""


class Reduction(StandIn):
    """Each CTA takes a band of a matrix, and walks along it a `tile` at a time, in several passes.

    With `splits`, so many CTAs take turns along a band, and the last adds up their partial results.
    """

    kind: Literal["reduction"] = "reduction"
    shape: tuple[Extent, Extent, Extent]
    """The number of matrices, and the rows and columns of each."""
    along: Literal["rows", "columns"]
    """A walk along "rows" gives one result for each row."""
    tile: tuple[Size, Size]
    threads: Threads
    vector: Size = 1
    matrices: tuple[Matrix, ...]
    passes: tuple[Pass, ...] = Field(min_length=1)
    result: Matrix | None = None
    splits: Size = 1
    prologue: Offset = 0
    """The instructions before the first pass, which wait for one another."""
    registers: Size = 32

    def useful(self) -> Useful:
        count, rows, columns = self.shape
        sizes = (x.element_bytes * (1 if x.is_row else count * rows) for x in self.matrices)
        return Useful(0, sum(sizes) * columns)

    def launches(self, arch: Arch) -> list[Trace]:
        count, rows, columns = self.shape
        kept = 0 if self.along == "rows" else 1
        band = self.tile[kept]
        bands = cdiv(self.shape[1 + kept], band)
        grid = (bands * count, self.splits)
        k = Kernel(self.name, grid, warps=warps_of(self.threads, arch), registers=self.registers)
        tensors = {
            x.name: _declared(k, x, (1 if x.is_row else count * rows, columns))
            for x in self.matrices
        }
        chain(k, self.prologue)
        for one in self.passes:
            self._walk(k, one, tensors, k.block_id // bands, k.block_id % bands * band)
            for _ in range(one.combines):
                self._combine(k, arch)
        if self.splits > 1:
            self._add_partials(k, arch, band)
        if self.result:
            result = _declared(k, self.result, (count, self.shape[1 + kept]))
            place = result.tile((k.block_id // bands, k.block_id % bands * band), (1, band))
            k.store(in_lanes(place, self.result.element_bytes))
        return [k.trace()]

    def _walk(
        self, k: Kernel, one: Pass, tensors: dict[str, GlobalTensor], matrix: Int, band: Int
    ) -> None:
        _, rows, columns = self.shape
        high, wide = self.tile
        length, step = (columns, wide) if self.along == "rows" else (rows, high)
        by_name = {x.name: x for x in self.matrices}

        def tile(name: str, at: Int) -> Tile:
            row, column = (band, at) if self.along == "rows" else (at, band)
            if by_name[name].is_row:
                found = tensors[name].tile((0, column), (1, wide))
            else:
                ends = ((matrix + 1) * rows, None)
                found = tensors[name].tile((matrix * rows + row, column), self.tile, ends)
            return in_lanes(found, by_name[name].element_bytes * self.vector)

        for at in k.range(k.block_ids[1] * step, length, self.splits * step):
            chain(k, one.setup)
            if one.reads:
                k.wait_for(*(k.load(tile(name, at)) for name in one.reads))
            arithmetic(k, max(min(high, rows) * min(wide, columns), self.threads), one.math)
            for _ in range(one.barriers):
                k.shuffle()  # It takes as long as a trip through shared memory.
                k.sync()
            for name in one.writes:
                k.store(tile(name, at))

    def _combine(self, k: Kernel, arch: Arch) -> None:
        """Combine one value within each warp and, if warps share a result, between them."""
        k.shuffle(steps=_WARP_STEPS)
        if self.along == "columns" or self.tile[0] < warps_of(self.threads, arch):
            k.sync()
            k.shuffle(steps=_WARP_STEPS)
            k.sync()

    def _add_partials(self, k: Kernel, arch: Arch, band: int) -> None:
        """Leave a partial result. The CTA that is last to count itself in reads them all."""
        partials = k.tensor("partials", (k.grid[0] * self.splits, band), "fp32", "accumulated")
        counters = k.tensor("counters", k.grid[0], "int32", "accumulated")
        first = k.block_id * self.splits
        k.store(partials.tile((first + k.block_ids[1], 0), (1, band)))
        for _ in range(_ROUND_TRIPS):
            k.sync()
            k.wait_for(k.atomic(counters.tile(k.block_id, 1)))
        k.sync()
        k.exit(when=k.block_ids[1] < self.splits - 1)
        at_once = max(self.threads * self.vector // band, 1)
        for row in k.range(first, first + self.splits, at_once):
            chain(k, 30)
            rows = partials.tile((row, 0), (at_once, band), (first + self.splits, None))
            k.wait_for(k.load(in_lanes(rows, _PARTIAL_BYTES * self.vector), cached=False))
        self._combine(k, arch)


def _declared(k: Kernel, matrix: Matrix, shape: tuple[int, int]) -> GlobalTensor:
    return k.tensor(matrix.name, shape, RAW_TYPES[matrix.element_bytes], "accumulated")


def sum_of_parts(name: str, parts: int, size: int, result: str, result_bytes: int) -> Reduction:
    """Return the second pass of a kernel that was split, which adds up its fp32 "partials"."""
    threads = 512
    return Reduction(
        name=name,
        shape=(1, parts, size),
        along="columns",
        tile=(min(parts, _PARTS_AT_ONCE), threads),
        threads=threads,
        matrices=(Matrix(name="partials", element_bytes=_PARTIAL_BYTES),),
        passes=(Pass(reads=("partials",), math={"add": 1}, setup=60),),
        result=Matrix(name=result, element_bytes=result_bytes),
    )
