"""Where the elements of a type lie: in which threads, shared-memory bytes or TMEM columns."""

import functools
import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusim.frontends.triton.ttgir.ir import Type, Value
from gpusim.layout import LinearLayout
from gpusim.layout.encodings import CLUSTER_FIELDS, PADDING, Encoding
from gpusim.layout.linear import BLOCK, OFFSET, REGISTER
from gpusim.layout.triton_text import read_encoding
from gpusim.rules.tmem import LANES
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import cdiv

encoding_of = functools.lru_cache(maxsize=1024)(read_encoding)

_COLUMN_BITS = 32
_SCALE_BLOCK = (32, 4)
"""The rows and columns of the scale factors in one column of tensor memory."""


def held(kind: Type) -> LinearLayout:
    """Return the map from register, lane, warp and block to the element of a tensor held there."""
    return _held(kind.encoding, kind.shape)


@functools.lru_cache(maxsize=1024)
def _held(encoding: str, shape: tuple[int, ...]) -> LinearLayout:
    return encoding_of(encoding).layout(shape).without_spare_registers()


def bases(layout: LinearLayout, name: str) -> tuple[tuple[int, ...], ...]:
    """Return the step in coordinates that each bit of the input `name` stands for."""
    return dict(layout.bases).get(name, ())


def per_thread(value: Value) -> int:
    """Count the elements of a tensor that one thread holds, leaving out broadcast copies."""
    if not value.dims:
        return 1
    registers = bases(held(value.type), REGISTER)
    return 1 << sum(any(basis[dim] for dim in value.dims) for basis in registers)


def is_staged(kind: Type) -> bool:
    """Tell whether a buffer's first dimension counts stages, which its encoding leaves out."""
    return len(kind.shape) > _encoded_rank(kind)


def _encoded_rank(kind: Type) -> int:
    """Count the dimensions that an encoding lays out. Each encoding shows it in another field."""
    fields = encoding_of(kind.encoding).fields
    if fields.get("order"):
        return len(fields["order"])
    if OFFSET in fields:
        return len(fields[OFFSET][0] if fields[OFFSET] else kind.shape)
    if fields.get("CTAsPerCGA"):
        return len(fields["CTAsPerCGA"])
    if fields.get("CGALayout"):
        return len(fields["CGALayout"][0])
    return int(fields.get("rank", 2))


def tile_of(kind: Type) -> Type:
    """Return the type of one stage of a buffer."""
    return replace(kind, shape=kind.shape[1:], whole=kind.whole[1:]) if is_staged(kind) else kind


def stage_count(kind: Type) -> int:
    return kind.shape[0] if is_staged(kind) else 1


def cluster_bases(kind: Type) -> list[list[int]]:
    """Return, for each bit of the cluster rank, how far it moves a CTA's part of a buffer."""
    part = cta_shape(kind)
    steps = encoding_of(kind.encoding).cluster(len(part))
    return [
        [parts * size % whole for parts, size, whole in zip(step, part, kind.whole, strict=True)]
        for step in steps
    ]


def cta_shape(kind: Type) -> tuple[int, ...]:
    """Return the shape of one CTA's part of a tile in shared or tensor memory."""
    encoding = encoding_of(kind.encoding)
    rank = len(kind.whole)
    steps = encoding.cluster(rank)
    longest = [max((step[dim] for step in steps), default=0) for dim in range(rank)]
    splits = [1 << step.bit_length() for step in longest]
    if kind.kind == "tmem":
        splits = [n * encoding.size(f"CTASplit{x}", 1) for n, x in zip(splits, "MN", strict=True)]
    return tuple(max(size // split, 1) for size, split in zip(kind.whole, splits, strict=True))


def padding(kind: Type) -> int:
    """Return the bytes that a buffer takes for each byte of data: 2 for padded fp4, else 1."""
    return 2 if encoding_of(kind.encoding).fields.get("fp4Padded") else 1


def is_padded(kind: Type) -> bool:
    return PADDING in encoding_of(kind.encoding).fields


def padded(kind: Type, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return where elements lie once a tile's padding is put in, given where they lie without."""
    pads = encoding_of(kind.encoding).fields.get(PADDING, ())
    return sum((offsets // interval * pad for interval, pad in pads), offsets)


def extent(kind: Type) -> int:
    """Return a buffer's size in each CTA: bytes of shared memory, or columns of tensor memory."""
    stages = stage_count(kind)
    shape = cta_shape(tile_of(kind))
    encoding = encoding_of(kind.encoding)
    if kind.kind == "shared":
        last = int(padded(kind, np.array(math.prod(shape) - 1)))
        return stages * (last + 1) * kind.element_bytes * padding(kind)
    rows, columns = shape
    if "scales" in encoding.name:
        return stages * math.prod(map(cdiv, shape, _SCALE_BLOCK))
    block_m = encoding.size("blockM")
    block_n = min(encoding.size("blockN"), columns)
    blocks = cdiv(cdiv(rows, block_m) * cdiv(columns, block_n), LANES // block_m)
    bits = kind.bits * encoding.size("colStride", 1)
    return stages * cdiv(blocks * block_n * bits, _COLUMN_BITS)


def column_of(tile: Type, row: int, column: int) -> int:
    """Return the column of tensor memory, from a tile's first, where a slice of it starts."""
    return math.floor(_TmemBlocks.of(tile).place(row, column))


def column_runs(kind: Type) -> list[range]:
    """Return the columns of tensor memory behind a view, counted from its first.

    They have gaps if it leaves out part of each block, or some of the blocks down the tile.
    """
    if is_staged(kind) or kind.shape == kind.whole:
        return [range(extent(kind))]
    blocks = _TmemBlocks.of(kind)
    rows, columns = kind.shape
    width = min(blocks.columns, columns) * blocks.pitch
    runs = list[range]()
    for column in range(0, columns, blocks.columns):
        for row in range(0, rows, blocks.rows):
            start = blocks.place(row, column)
            joins = runs and runs[-1].stop >= start
            first = runs.pop().start if joins else math.floor(start)
            runs.append(range(first, math.ceil(start + width)))
    return runs


class _TmemBlocks(NamedTuple):
    """The blocks of a tile in tensor memory, which follow one another down it and then across.

    Two blocks of 64 rows really share their columns, and differ in their lanes. A trace names no
    lanes, so each gets half of those columns, which keeps them apart just as well.
    """

    rows: int
    columns: int
    down: int
    pitch: Fraction
    """The columns of tensor memory that one column of a block takes."""

    @classmethod
    def of(cls, tile: Type) -> "_TmemBlocks":
        """A block's rows and columns count those of all the CTAs that the tile is split over."""
        encoding = encoding_of(tile.encoding)
        scales = "scales" in encoding.name
        block = _SCALE_BLOCK if scales else (encoding.size("blockM"), encoding.size("blockN"))
        sizes = zip(block, cta_shape(tile), tile.whole, strict=True)
        rows, columns = (min(size, own) * whole // own for size, own, whole in sizes)
        down = cdiv(tile.whole[0], rows)
        return cls(rows, columns, down, Fraction(extent(tile), down * tile.whole[1]))

    def place(self, row: int, column: int) -> Fraction:
        across, within = divmod(column, self.columns)
        return ((across * self.down + row // self.rows) * self.columns + within) * self.pitch


@functools.lru_cache(maxsize=1024)
def offsets(kind: Type) -> LinearLayout:
    """Return the map from coordinates in a CTA's part of a shared tile to offsets in elements.

    Padding is left out, since it is not linear.
    """
    encoding = encoding_of(kind.encoding).without_padding()
    fields = {key: x for key, x in encoding.fields.items() if key not in (*CLUSTER_FIELDS, BLOCK)}
    layout = Encoding(encoding.name, fields).layout(cta_shape(kind))
    if OFFSET not in layout.inputs:
        raise InputError(f"{encoding.name} is no layout of shared memory")
    return LinearLayout({OFFSET: bases(layout, OFFSET)}, layout.shape).invert()


def offset_of(kind: Type, coordinates: tuple[int, ...]) -> int:
    """Return the offset, in elements, of a shared tile's element within the CTA that holds it."""
    layout = offsets(kind)
    own = tuple(at % size for at, size in zip(coordinates, layout.extents, strict=True))
    return int(layout(own))
