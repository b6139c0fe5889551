"""The two ways that a layout describes a tile: where its elements lie, and who holds them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpusim.layout.convert import AnyLayout, to_linear, to_strided, values
from gpusim.layout.linear import BLOCK, LANE, OFFSET, REGISTER, WARP, LinearLayout
from gpusim.layout.strided import Layout, coordinate_of
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import is_power_of_two, log2

MAX_TILE = 1 << 20
HOLDERS = (REGISTER, LANE, WARP, BLOCK)


def is_distributed(layout: object) -> bool:
    """Return whether this is a linear layout of a tile that threads hold in registers."""
    return isinstance(layout, LinearLayout) and bool({REGISTER, LANE} & set(layout.inputs))


def as_memory(layout: AnyLayout) -> AnyLayout:
    """Return a layout of memory from coordinates to offsets, as shape:stride if it has that form.

    Triton's shared encodings map offsets to coordinates, and so are inverted.
    """
    if not isinstance(layout, LinearLayout):
        return layout
    if OFFSET in layout.inputs:
        if layout.inputs.get(BLOCK, 1) > 1:
            raise InputError("this tile spans several CTAs; give the layout of one CTA's part")
        layout = LinearLayout({OFFSET: dict(layout.bases)[OFFSET]}, layout.shape, layout.origin)
        layout = layout.invert()
    elif len(layout.shape) != 1 or is_distributed(layout):
        raise InputError(f"expected a layout of memory, not one from {', '.join(layout.inputs)}")
    try:
        return to_strided(layout)
    except InputError:
        return layout


def as_tile(layout: AnyLayout) -> AnyLayout:
    """Do as `as_memory` does, and read CuTe's ((M,K), M tiles, K tiles, stages) as one M x K."""
    memory = as_memory(layout)
    if isinstance(memory, LinearLayout):
        return memory
    modes = (memory if isinstance(memory, Layout) else memory.layout).modes
    if len(modes) not in (3, 4) or len(modes[0].modes) != 2:
        return memory
    pairs = zip(modes[0].modes, modes[1:], strict=False)
    plain = Layout.of_modes([Layout.of_modes(pair).coalesce() for pair in pairs])
    return plain if isinstance(memory, Layout) else replace(memory, layout=plain)


def offsets(memory: AnyLayout) -> NDArray[np.int64]:
    """Return each element's offset, in an array of the tile's shape."""
    _require_small(memory.size)
    return values(memory).reshape(memory.extents, order="F")


@dataclass(frozen=True, eq=False)
class Ownership:
    """Which element of a tile each register of one CTA holds."""

    shape: tuple[int, ...]
    elements: NDArray[np.int64]
    """By warp, lane and register: the element's index, the first dimension varying fastest."""


def ownership(layout: AnyLayout, shape: Sequence[int] | None, warp_size: int) -> Ownership:
    """Tabulate a linear register layout, or CuTe's (thread, value) layout of a tile of `shape`."""
    _require_small(layout.size)
    if isinstance(layout, LinearLayout):
        layout = as_distributed(layout, shape, warp_size)
        registers, lanes, warps, _ = layout.extents
        elements = values(layout)[: warps * lanes * registers]  # of the first CTA
        return Ownership(layout.shape, elements.reshape(warps, lanes, registers))
    shape = _tile_of(layout, shape)
    table = offsets(layout)
    threads = layout.extents[0]
    if table.min() < 0 or table.max() >= math.prod(shape):
        raise InputError(f"{layout} reaches outside the tile {shape}")
    if threads > warp_size and threads % warp_size:
        raise InputError(f"{layout}: {threads} threads are no whole warps of {warp_size}")
    return Ownership(shape, table.reshape(-1, min(threads, warp_size), table.shape[1]))


def as_distributed(layout: AnyLayout, shape: Sequence[int] | None, warp_size: int) -> LinearLayout:
    """Return either kind of register layout with just the inputs register, lane, warp and block."""
    if isinstance(layout, LinearLayout):
        groups = dict(layout.bases)
        if not is_distributed(layout) or set(groups) - set(HOLDERS):
            raise InputError(f"expected a register layout, not one from {', '.join(groups)}")
        if (lanes := layout.inputs.get(LANE, 1)) != warp_size:
            raise InputError(f"the layout has {lanes} lanes, and this GPU's warps have {warp_size}")
        if shape is not None and tuple(shape) != layout.shape:
            raise InputError(f"the register layout covers {layout.shape}, not {tuple(shape)}")
        return LinearLayout({n: groups.get(n, ()) for n in HOLDERS}, layout.shape, layout.origin)
    shape = _tile_of(layout, shape)
    linear = to_linear(layout)
    if linear.cosize > math.prod(shape) or not is_power_of_two(math.prod(shape)):
        raise InputError(f"{layout} needs a tile of {linear.cosize} elements or more, a power of 2")
    threads, held = ([coordinate_of(x, shape) for x in linear.columns(n)] for n in linear.inputs)
    bases = {REGISTER: held, LANE: threads[: log2(warp_size)], WARP: threads[log2(warp_size) :]}
    origin = coordinate_of(linear(0), shape)
    return as_distributed(LinearLayout(bases, shape, origin), shape, warp_size)


def _tile_of(layout: AnyLayout, shape: Sequence[int] | None) -> tuple[int, ...]:
    """Return the tile's shape, which a layout with the modes (thread, value) must be given."""
    if len(layout.extents) != 2:
        raise InputError(f"a register layout has two modes, threads and values, unlike {layout}")
    if shape is None:
        raise InputError(f"give the shape of the tile that {layout} indexes")
    return tuple(shape)


def _require_small(size: int) -> None:
    if size > MAX_TILE:
        raise InputError(f"a tile of {size:,} elements is above the limit of {MAX_TILE:,}")


def strided_form(table: NDArray[np.int64]) -> Layout | None:
    """Return the layout that has these offsets, counted from the first, or None if none has."""
    table = table - table.flat[0]
    edges = (
        table[(0,) * dim + (slice(None),) + (0,) * (table.ndim - dim - 1)]
        for dim in range(table.ndim)
    )
    layout = Layout.of_modes([Layout.nearest(edge) for edge in edges])
    return layout if np.array_equal(offsets(layout), table) else None
