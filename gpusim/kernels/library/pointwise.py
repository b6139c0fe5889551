"""Kernels in which each thread takes elements of its own: elementwise ops, copies and gathers."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from gpusim.arch import Arch
from gpusim.kernels.library.base import (
    RAW_TYPES,
    ElementBytes,
    Extent,
    Math,
    StandIn,
    Stride,
    Threads,
    arithmetic,
    chain,
    in_lanes,
    warps_of,
)
from gpusim.support.integers import cdiv
from gpusim.trace import Int, Kernel, Trace, Useful, minimum
from gpusim.trace.fields import Contents, Node, Offset, Size
from gpusim.trace.tensors import GlobalTensor, Tile


class Operand(Node):
    """How a tensor is laid over the shape of a part."""

    name: str
    element_bytes: ElementBytes
    strides: tuple[Stride, ...]
    mode: Literal["read", "write", "update"] = "read"
    starts: Contents | None = Field(default=None, repr=False)
    """For an indexed tensor, the int64 element at which each index of the first dimension lies."""


class Part(Node):
    """The elements that one row of the grid works on."""

    shape: tuple[Extent, ...] = Field(min_length=1)
    operands: tuple[Operand, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Pointwise(StandIn):
    """Threads walk a shape in order. On each trip they load, wait, compute and store."""

    kind: Literal["pointwise"] = "pointwise"
    parts: tuple[Part, ...] = Field(min_length=1)
    threads: Threads = 128
    vector: Size = 1
    """The neighbouring elements that a thread moves in one access."""
    unroll: Size = 1
    """The accesses to each tensor that a thread makes on one trip."""
    trips: Size = 1
    ctas_per_sm: Offset = 0
    """If it is set, the grid has at most so many CTAs for each SM, and they make more trips."""
    setup: Offset = 0
    """The instructions with which a thread finds its addresses on each trip."""
    prologue: Offset = 0
    """The instructions that a thread runs once, such as to seed its random numbers."""
    math: Math = {}
    registers: Size = 32

    @property
    def _block(self) -> int:
        return self.threads * self.vector * self.unroll

    def useful(self) -> Useful:
        sizes = (x.element_bytes * part.elements for part in self.parts for x in part.operands)
        return Useful(0, sum(sizes))

    def launches(self, arch: Arch) -> list[Trace]:
        ctas = cdiv(max(part.elements for part in self.parts), self._block * self.trips)
        if self.ctas_per_sm:
            ctas = min(ctas, self.ctas_per_sm * arch.sm.count)
        grid = (ctas, len(self.parts))
        k = Kernel(self.name, grid, warps=warps_of(self.threads, arch), registers=self.registers)
        arithmetic(k, self.threads, {"integer": self.prologue} if self.prologue else {})
        for number, part in enumerate(self.parts):
            with k.when(k.block_ids[1] == number):
                self._walk(k, part)
        return [k.trace()]

    def _walk(self, k: Kernel, part: Part) -> None:
        block = self._block
        walks = [_Walk(k, operand, part.shape, block, self.vector) for operand in part.operands]
        first = k.block_id * (block * self.trips)
        if self.ctas_per_sm:
            starts = k.range(first, part.elements, k.grid[0] * block)
        else:
            starts = k.range(first, minimum(first + block * self.trips, part.elements), block)
        for start in starts:
            chain(k, self.setup)
            loads = [k.load(x.tile(start)) for x in walks if x.operand.mode == "read"]
            if loads:
                k.wait_for(*loads)
            arithmetic(k, min(block, max(part.elements, self.threads)), self.math)
            for walk in walks:
                if walk.operand.mode == "write":
                    k.store(walk.tile(start))
                elif walk.operand.mode == "update":
                    k.atomic(walk.tile(start), walk.operand.element_bytes)


def merged(shape: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """Return the sizes and strides that are left once neighbouring dimensions are merged."""
    found: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if found and size > 1 and found[-1][1] == size * stride:
            found[-1] = (found[-1][0] * size, stride)
        elif size > 1:
            found.append((size, stride))
    return found or [(1, 0)]


class _Walk:
    """Makes the tiles of one operand, for `block` elements of the shape at a time."""

    def __init__(
        self, k: Kernel, operand: Operand, shape: Sequence[int], block: int, vector: int
    ) -> None:
        self.operand = operand
        self._block = block
        self._vector = vector
        self._elements = math.prod(shape)
        self._starts: GlobalTensor | None = None
        if operand.starts is None:
            self._dims = merged(shape, operand.strides)
            furthest = 0
        else:
            self._dims = merged(shape[1:], operand.strides[1:])
            starts = np.frombuffer(operand.starts, np.int64)
            self._starts = k.table(f"{operand.name} index", starts, "int64")
            furthest = int(starts.max())
        size = furthest + sum((extent - 1) * stride for extent, stride in self._dims) + 1
        self._tensor = k.tensor(operand.name, size, RAW_TYPES[operand.element_bytes], "accumulated")

    def tile(self, start: Int) -> Tile:
        extent, stride = self._dims[-1]
        size = self.operand.element_bytes
        if len(self._dims) == 1 and stride <= 1 and self._starts is None:
            whole = self._tensor.tile(start * stride, self._block if stride else 1)
            return in_lanes(whole, size * (self._vector if stride else 1))
        # Threads are grouped in runs that touch neighbouring elements, or the same one.
        run = math.gcd(extent, self._block) if stride <= 1 else 1
        rows = self._tensor.gather(
            self._block // run,
            lambda row: self._offset(start + row * run),
            columns=run if stride == 1 else 1,
            valid_rows=(self._elements - start) // run,
        )
        return in_lanes(rows, size * (math.gcd(run, self._vector) if stride == 1 else 1))

    def _offset(self, index: Int) -> Int:
        offset: Int = 0
        for extent, stride in reversed(self._dims):
            if stride:
                offset = offset + index % extent * stride
            index = index // extent
        return offset if self._starts is None else offset + self._starts[index]
