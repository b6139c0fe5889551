"""Tensor memory: its allocations, and the cells that a warp's access touches."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from gpusim.report.pictures.grid import ALARM, EMPTY, PALETTE, draw_cells, figure_of
from gpusim.rules.tmem import LANES, WARP_LANES, TmemAccess, TmemAllocation

_COLUMNS = 16


def allocation_picture(allocation: TmemAllocation) -> Figure:
    merged = allocation.merged if allocation.findings and len(allocation.requests) > 1 else None
    figure = figure_of(
        11, 5.6 if merged else 3.2, "Tensor memory; hatched columns are granted but unused"
    )
    panels = figure.subplots(2 if merged else 1, squeeze=False, sharex=True)[:, 0]
    _blocks(panels[0], allocation, "As allocated")
    if merged:
        _blocks(panels[1], merged, "In one allocation")
    panels[-1].set_xlabel("column")
    panels[0].set_xlim(0, max(allocation.columns, allocation.arch.sm.tmem_columns, 1) * 1.02)
    return figure


def _blocks(axes: Axes, allocation: TmemAllocation, title: str) -> None:
    first = 0
    limit = allocation.arch.sm.tmem_columns
    for number, (name, asked) in enumerate(allocation.requests.items()):
        granted = allocation.granted[name]
        axes.add_patch(
            Rectangle((first, 0), granted, LANES, fill=False, hatch="//", edgecolor="0.75")
        )
        axes.add_patch(
            Rectangle(
                (first, 0), asked, LANES, facecolor=PALETTE[number % len(PALETTE)], edgecolor="0.3"
            )
        )
        axes.text(
            first + granted / 2,
            LANES / 2,
            f"{name[:40]}: {asked} of {granted}",
            size=9,
            ha="center",
            va="center",
            rotation=90 if granted <= 64 else 0,
            parse_math=False,
            bbox={"facecolor": "white", "linewidth": 0, "pad": 1.5},
        )
        first += granted
    axes.axvline(limit, color=ALARM, linewidth=2)
    axes.set_title(
        f"{title}: {allocation.columns} columns; the red line is the limit of {limit}", size=9
    )
    starts = range(0, LANES, WARP_LANES)
    names = [f"warp {at // WARP_LANES}: lanes {at}-{at + WARP_LANES - 1}" for at in starts]
    axes.set_yticks([at + WARP_LANES / 2 for at in starts], names, size=8)
    axes.set_ylim(LANES, 0)


def access_picture(access: TmemAccess) -> Figure:
    cells = access.cells
    top, left = cells.min(axis=(0, 1))
    width = min(cells[..., 1].max() - left + 1, _COLUMNS)
    threads, registers = np.full((2, WARP_LANES, width), EMPTY)
    for (thread, register), lane in np.ndenumerate(cells[..., 0]):
        if (column := cells[thread, register, 1] - left) < width:
            threads[lane - top, column] = thread
            registers[lane - top, column] = register
    title = f"tcgen05.ld/st {access.shape}.x{access.repeats} by warp {access.warp}"
    figure = figure_of(max(0.55 * width + 1.2, 4.5), 7, title)
    draw_cells(
        figure.subplots(),
        threads,
        lambda r, c: f"{threads[r, c]}:{registers[r, c]}",
        title="thread:register",
        xlabel=f"column, from {left}",
        ylabel=f"lane, from {top}",
    )
    return figure
