"""Draws which thread holds each element of a tile, or at which offset the element lies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gpusim.layout import AnyLayout, LinearLayout
from gpusim.layout.convert import values
from gpusim.layout.linear import LANE
from gpusim.layout.tiles import MAX_TILE, Ownership, as_memory, is_distributed, offsets, ownership
from gpusim.report.pictures.grid import EMPTY, draw_cells, figure_of
from gpusim.support.diagnostics import InputError
from gpusim.support.text.words import by

_CORNER = (16, 32)


def picture(layout: AnyLayout, shape: Sequence[int] | None) -> Figure:
    if isinstance(layout, LinearLayout):
        if is_distributed(layout):
            return _owners(ownership(layout, None, layout.inputs.get(LANE, 1)))
        if "col" in layout.inputs:
            return _tensor_memory(layout)
    elif shape is not None:
        return _owners(ownership(layout, shape, 32))
    table = _plane(offsets(as_memory(layout)))
    corner = table[: _CORNER[0], : 2 * _CORNER[1] if table.max() < 1000 else _CORNER[1]]
    rows, columns = corner.shape
    part = f", the first {by(corner.shape)}" if corner.shape != table.shape else ""
    figure = figure_of(
        max(min(0.42 * columns + 1, 15), 5), 0.3 * rows + 1.4, f"Offsets of {by(table.shape)}{part}"
    )
    draw_cells(
        figure.subplots(),
        corner // 8 % 8,
        lambda r, c: corner[r, c],
        7 if columns <= 32 else 5.5,
        title="a colour for each run of 8 offsets, repeating every 64",
        xlabel="mode 1",
        ylabel="mode 0",
    )
    return figure


def _owners(held: Ownership) -> Figure:
    if np.prod(held.shape) > MAX_TILE:
        raise InputError(f"a picture shows at most {MAX_TILE:,} elements")
    first = np.full(int(np.prod(held.shape)), EMPTY)
    elements, holders = np.unique(held.elements, return_index=True)
    first[elements] = holders
    first = _plane(first.reshape(held.shape, order="F"))
    parts = np.unravel_index(np.maximum(first, 0), held.elements.shape)
    warp, lane, register = (np.where(first == EMPTY, EMPTY, part) for part in parts)
    copies = held.elements.size // len(elements)
    note = f" (the first of {copies} copies)" if copies > 1 else ""
    figure = figure_of(15, 5.2, f"Who holds each element of {by(held.shape)}{note}")
    left, right = figure.subplots(1, 2, width_ratios=(1, 3))
    draw_cells(left, warp, title="by warp", xlabel="dimension 1", ylabel="dimension 0")
    for number in np.unique(warp[warp != EMPTY]).tolist():
        row, column = np.argwhere(warp == number)[0] - 0.5
        left.annotate(f"w{number}", (column, row), (2, -9), textcoords="offset points", size=8)
    corner = lane[: _CORNER[0], : _CORNER[1]]
    draw_cells(
        right,
        np.where(corner == EMPTY, EMPTY, corner + corner // 8),
        lambda r, c: f"{lane[r, c]}:{register[r, c]}",
        6.5,
        title=f"the first {by(corner.shape)}, as lane:register",
        xlabel="dimension 1",
    )
    return figure


def _tensor_memory(layout: LinearLayout) -> Figure:
    if len(layout.shape) != 2 or layout.size > MAX_TILE:
        raise InputError(f"a picture shows two dimensions, and at most {MAX_TILE:,} elements")
    rows = values(layout).reshape(layout.extents[0], -1, order="F") % layout.shape[0]
    figure = figure_of(9, 5, f"A {by(layout.shape)} tile in tensor memory")
    axes = figure.subplots()
    draw_cells(
        axes, rows // 16, title="the tile's rows", xlabel="position in the lane", ylabel="lane"
    )
    for lane in range(0, len(rows), 16):
        for column in np.flatnonzero(np.diff(rows[lane], prepend=-1)).tolist():
            axes.text(
                column,
                lane + 8,
                f" rows {rows[lane, column]}..{rows[lane, column] + 15}",
                va="center",
                size=8,
            )
    return figure


def _plane(table: NDArray[Any]) -> NDArray[Any]:
    """Flatten a table to two dimensions, with its first mode down and all others across."""
    table = table.reshape(table.shape[0] if table.ndim > 1 else 1, -1, order="F")
    return table.T if table.shape[1] == 1 else table
