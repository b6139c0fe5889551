"""The handles with which a kernel's function names an SM's memories, and their usual layouts."""

import functools
import math
from dataclasses import dataclass, replace

from gpusim.layout import AnyLayout, Layout, SwizzledLayout
from gpusim.rules.tma.formats import CHUNK_BYTES, PERIOD, SPANS, strips
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv
from gpusim.trace.values import Indexed, Int, current


@dataclass(frozen=True, eq=False)
class SharedTile(Indexed):
    """A handle to a buffer in shared memory. `buffer[s]` is its stage s."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    stage: Int = 0
    offset: Int = 0

    @property
    def bytes(self) -> int:
        """The size of one tile's elements, without any padding."""
        return math.prod(self.shape) * element_bytes(self.dtype)

    def __getitem__(self, stage: Int) -> "SharedTile":
        return replace(self, stage=current(stage))

    def at(self, byte_offset: Int) -> "SharedTile":
        """Return the place so many bytes into this stage, for a copy of part of a tile."""
        return replace(self, offset=self.offset + byte_offset)


@dataclass(frozen=True, eq=False)
class Mbarrier(Indexed):
    """A handle to an array of mbarriers. `barriers[i]` is one of them."""

    name: str
    index: Int = 0

    def __getitem__(self, index: Int) -> "Mbarrier":
        return replace(self, index=current(index))


@dataclass(frozen=True, eq=False)
class TmemTile(Indexed):
    """A handle to columns of tensor memory. `tile[s]` is its stage s."""

    name: str
    columns: int
    first: Int = 0

    def __getitem__(self, stage: Int) -> "TmemTile":
        return replace(self, first=self.first + stage * self.columns)

    def at(self, column: Int, columns: int) -> "TmemTile":
        """Return `columns` columns, starting at `column`. Their stages follow them directly."""
        return replace(self, first=self.first + column, columns=columns)


@functools.lru_cache(256)
def tile_layout(shape: tuple[int, ...], dtype: str, swizzle: int) -> Layout | SwizzledLayout:
    """Return a row-major layout, or that of TMA and wgmma: strips `swizzle` bytes wide."""
    if not swizzle:
        return Layout.row_major(shape)
    if swizzle not in SPANS or len(shape) != 2:
        raise InputError(f"a swizzle needs a 2-D tile and a span among {SPANS}")
    return strips(shape, 8 * element_bytes(dtype), swizzle)


def swizzle_period(layout: AnyLayout, dtype: str) -> int:
    """Return the bytes after which a layout's swizzle repeats, as far as it matters to TMA."""
    period = layout.swizzle.period if isinstance(layout, SwizzledLayout) else 1
    return min(period * element_bytes(dtype), PERIOD)


def row_lanes(tile: SharedTile, lane_bytes: int) -> Layout:
    """Return lanes that run along the tile's rows, each at the next `lane_bytes`."""
    *outer, columns = tile.shape
    step = max(lane_bytes // element_bytes(tile.dtype), 1)
    places = [math.prod(outer[:dim]) for dim in range(len(outer) + 1)]
    shape = (cdiv(columns, step), *outer[::-1])
    return Layout(shape, (step * places[-1], *places[-2::-1]))


def matrix_lanes(tile: SharedTile) -> Layout:
    """Return lanes as ldmatrix and stmatrix take them: down the rows, then at the next 16 B."""
    *outer, columns = tile.shape
    rows = math.prod(outer)
    step = CHUNK_BYTES // element_bytes(tile.dtype)
    return Layout((rows, cdiv(columns, step)), (1, rows * step))
