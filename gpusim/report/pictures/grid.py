"""A grid of coloured, labelled cells."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

EMPTY = -1
ALARM = "#c62828"
PALETTE = np.array([colormaps["Set3"](n)[:3] for n in (0, 5, 2, 6, 4, 1, 7, 9)])


def figure_of(width: float, height: float, title: str) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, size=11, parse_math=False)
    return figure


def draw_cells(
    axes: Axes,
    groups: NDArray[Any],
    label: Callable[[int, int], object] | None = None,
    size: float = 7,
    **names: str,
) -> None:
    """Draw a grid in which the cells of one group share a colour, and EMPTY ones are white."""
    colours = np.where((groups == EMPTY)[..., None], 1.0, PALETTE[groups % len(PALETTE)])
    rows, columns = groups.shape
    axes.imshow(colours, aspect="auto", interpolation="nearest")
    if label:
        axes.hlines(np.arange(rows) + 0.5, -0.5, columns - 0.5, color="0.85", linewidth=0.5)
        axes.vlines(np.arange(columns) + 0.5, -0.5, rows - 0.5, color="0.85", linewidth=0.5)
        for row, column in np.argwhere(groups != EMPTY).tolist():
            axes.text(column, row, str(label(row, column)), ha="center", va="center", size=size)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 4, 8], min_n_ticks=1))
    axes.set_title(names.pop("title", ""), size=9, parse_math=False)
    axes.set(**names)
    axes.tick_params(labelsize=8, length=2)
