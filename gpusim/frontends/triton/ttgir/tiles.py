"""Where a type's elements lie: in which threads, bytes of shared memory or TMEM columns."""

import functools
import math
from dataclasses import replace

from gpusim.frontends.triton.ttgir.ir import Type, Value
from gpusim.layout import LinearLayout
from gpusim.layout.encodings import CLUSTER_FIELDS, Encoding
from gpusim.layout.linear import BLOCK, OFFSET, REGISTER
from gpusim.layout.triton_text import read_encoding
from gpusim.rules.tmem import LANES
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import cdiv

encoding_of = functools.lru_cache(maxsize=1024)(read_encoding)

_COLUMN_BITS = 32


def held(kind: Type) -> LinearLayout:
    """From register, lane, warp and block to an element of a tensor."""
    return _held(kind.encoding, kind.shape)


@functools.lru_cache(maxsize=1024)
def _held(encoding: str, shape: tuple[int, ...]) -> LinearLayout:
    return encoding_of(encoding).layout(shape).without_spare_registers()


def bases(layout: LinearLayout, name: str) -> tuple[tuple[int, ...], ...]:
    return dict(layout.bases).get(name, ())


def per_thread(value: Value) -> int:
    """The different values of it that a thread holds."""
    if not value.dims:
        return 1
    registers = bases(held(value.type), REGISTER)
    return 1 << sum(any(basis[dim] for dim in value.dims) for basis in registers)


def is_staged(kind: Type) -> bool:
    """Whether a buffer's first dimension counts tiles, and is none of its encoding's."""
    fields = encoding_of(kind.encoding).fields
    offsets = fields.get(OFFSET) or [[0] * len(kind.shape)]
    rank = len(fields.get("order") or (offsets[0] if OFFSET in fields else ()))
    clustered = fields.get("CTAsPerCGA") or next(iter(fields.get("CGALayout") or [()]))
    return len(kind.shape) > (rank or len(clustered) or fields.get("rank", 2))


def tile_of(kind: Type) -> Type:
    return replace(kind, shape=kind.shape[1:], whole=kind.whole[1:]) if is_staged(kind) else kind


def stage_count(kind: Type) -> int:
    return kind.shape[0] if is_staged(kind) else 1


def cluster_bases(kind: Type) -> list[list[int]]:
    """For each bit of the cluster rank, where that CTA's part of a buffer starts."""
    part = cta_shape(kind)
    steps = encoding_of(kind.encoding).cluster(len(part))
    return [[x * n % size for x, n, size in zip(s, part, kind.whole, strict=True)] for s in steps]


def cta_shape(kind: Type) -> tuple[int, ...]:
    """One CTA's part of a tile in shared or tensor memory."""
    encoding = encoding_of(kind.encoding)
    rank = len(kind.whole)
    splits = [
        1 << max((x[d] for x in encoding.cluster(rank)), default=0).bit_length()
        for d in range(rank)
    ]
    if kind.kind == "tmem":
        splits = [n * encoding.size(f"CTASplit{x}", 1) for n, x in zip(splits, "MN", strict=True)]
    return tuple(max(size // split, 1) for size, split in zip(kind.whole, splits, strict=True))


def padding(kind: Type) -> int:
    """Padded fp4 takes twice its bytes."""
    return 1 + bool(encoding_of(kind.encoding).fields.get("fp4Padded"))


def extent(kind: Type) -> int:
    """What a buffer takes in each CTA: bytes of shared memory, or columns of tensor memory."""
    stages = stage_count(kind)
    tile = tile_of(kind)
    shape = cta_shape(tile)
    encoding = encoding_of(kind.encoding)
    if kind.kind == "shared":
        return stages * math.prod(shape) * kind.element_bytes * padding(kind)
    rows, columns = shape
    if "scales" in encoding.name:
        return stages * cdiv(rows, 32) * cdiv(columns, 4)
    block_m = encoding.size("blockM")
    block_n = min(encoding.size("blockN"), columns)
    blocks = cdiv(cdiv(rows, block_m) * cdiv(columns, block_n), LANES // block_m)
    bits = kind.bits * encoding.size("colStride", 1)
    return stages * cdiv(blocks * block_n * bits, _COLUMN_BITS)


@functools.lru_cache(maxsize=1024)
def offsets(kind: Type) -> LinearLayout:
    """From the coordinates of a CTA's part of a shared tile to its element's offset."""
    encoding = encoding_of(kind.encoding)
    fields = {key: x for key, x in encoding.fields.items() if key not in (*CLUSTER_FIELDS, BLOCK)}
    layout = Encoding(encoding.name, fields).layout(cta_shape(kind))
    if OFFSET not in layout.inputs:
        raise InputError(f"{encoding.name} is no layout of shared memory")
    return LinearLayout({OFFSET: bases(layout, OFFSET)}, layout.shape).invert()


def offset_of(kind: Type, coordinates: tuple[int, ...]) -> int:
    layout = offsets(kind)
    return int(layout(tuple(x % size for x, size in zip(coordinates, layout.extents, strict=True))))
