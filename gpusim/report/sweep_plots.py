"""Plots a sweep as lines, bars or heat maps."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gpusim.arch.loading import MULTIPLE
from gpusim.report.figures import plot_format, rendered
from gpusim.study.frames import is_missing, label, named, require_figure, varied
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, write_atomically
from gpusim.support.integers import cdiv

if TYPE_CHECKING:
    import pandas as pd

MOST_SERIES = 10
MOST_PANELS = 12
_PANELS_ABREAST = 3
_MOST_TICKS = 16
_MOST_LABELLED = 200
_WIDE_RANGE = 8
_ILLEGAL = "#dddddd"
_MARKERS = "os^vD<>ph*"  # hollow, so that a line under another still shows
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_TITLES = {"time_us": "time (µs, estimated)"}


def plot_sweep(
    frame: "pd.DataFrame",
    path: PathLike | None = None,
    y: str = "time_us",
    *,
    heat_map: bool = False,
    title: str = "",
) -> Figure:
    """Plot a column of a sweep against the first parameter that varies.

    Further parameters make the lines, or the first of them the rows of a heat map. The rest, and
    the GPUs, make panels.

    Args:
        frame: A table from `sweep`, or some of its rows.
        path: A .png, .svg or .pdf file to write the plot to.
        y: The column to plot.
        heat_map: Whether to draw a heat map over the first two parameters.
        title: A title for the whole figure.

    Returns:
        The matplotlib figure.

    Raises:
        InputError: Too few parameters vary, or so many that the panels would not fit.
    """
    kind = path and plot_format(path)
    names = varied(frame)
    require_figure(frame, y)
    if len(names) < (2 if heat_map else 1):
        needed = "two parameters" if heat_map else "a parameter"
        raise InputError(f"to draw that, {needed} must vary")
    if frame[y].isna().all():
        raise InputError(f"no point has a {y}, so there is nothing to draw")
    inner = names[1:2] if heat_map else _series(frame, names[1:])
    panels = _groups(frame, [name for name in names[1:] if name not in inner])
    if len(panels) > MOST_PANELS:
        raise InputError(
            f"{', '.join(names)} would need {len(panels)} panels, above the limit of "
            f"{MOST_PANELS}; vary fewer, or draw a part of the table"
        )
    across = min(len(panels), 2 if len(panels) == 4 else _PANELS_ABREAST)
    down = cdiv(len(panels), across)
    with rc_context(_STYLE):
        figure = Figure(figsize=(3.4 + 4 * across, 0.6 + 3.3 * down), layout="constrained")
        grid = figure.subplots(down, across, squeeze=False).ravel()
        styles: dict[str, int] = {}
        for axes, (heading, part) in zip(grid, panels.items(), strict=False):
            if heat_map:
                _heat_map(axes, part, names[0], inner[0], y, frame[y].dropna().tolist())
            else:
                _lines(axes, part, names[0], [x for x in varied(part) if x in inner], y, styles)
                axes.set_ylim(0, max(frame[y].max(), 1e-9) * 1.1)
            axes.set_title(textwrap.fill(heading, 44), size=10)
        for axes in grid[len(panels) :]:
            axes.remove()
        if len(styles) > 1:
            keys = [Patch(color=f"C{x}", label=_folded(name)) for name, x in styles.items()]
            figure.legend(handles=keys, loc="outside right center", frameon=False, fontsize=9)
        if title:
            figure.suptitle(title)
        if path and kind:
            write_atomically(path, rendered(figure, kind))
    return figure


def _folded(name: str) -> str:
    return textwrap.fill(name, 24, break_long_words=False)


def _groups(frame: "pd.DataFrame", names: list[str]) -> dict[str, "pd.DataFrame"]:
    """Split the frame by the values of these parameters."""
    keys = np.array([named(row, names) for row in frame[[*names, "time_us"]].to_dict("records")])
    return {str(key): frame[keys == key] for key in dict.fromkeys(keys)}


def _series(frame: "pd.DataFrame", names: list[str]) -> list[str]:
    """Return as many of the parameters as colours can tell apart."""
    names = [name for name in names if name != "arch" or len(names) == 1]
    while len(_groups(frame, names)) > MOST_SERIES:
        names.pop()
    return names


def _number(value: Any) -> float | None:
    """Return a value's place on a numeric axis, reading `2x` as 2. None if it has none."""
    if isinstance(value, str) and (multiple := MULTIPLE.fullmatch(value)):
        return float(multiple[1])
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number and not is_missing(value) else None


def _ticks(column: "pd.Series") -> dict[str, float | None]:
    """Return each value's label and number, in order if all of them are numbers."""
    ticks = {label(x) or "default": _number(x) for x in column.tolist()}
    return ticks if None in ticks.values() else dict(sorted(ticks.items(), key=lambda x: x[1] or 0))


def _places(column: "pd.Series", ticks: dict[str, Any]) -> list[int]:
    order = {text: at for at, text in enumerate(ticks)}
    return [order[label(x) or "default"] for x in column.tolist()]


def _lines(
    axes: Axes, frame: "pd.DataFrame", x: str, inner: list[str], y: str, styles: dict[str, int]
) -> None:
    """Draw a line for each value of the `inner` parameters, or bars if `x` has no order."""
    ticks = _ticks(frame[x])
    series = _groups(frame, inner)
    ordered = None not in ticks.values()
    places = np.array(list(ticks.values()), float) if ordered else np.arange(len(ticks))
    width = 0.8 / len(series)
    for at, (name, part) in enumerate(series.items()):
        xs = places[_places(part[x], ticks)]
        ys = part[y].to_numpy(float)
        style = styles.setdefault(name or "default", len(styles))
        colour = f"C{style}"
        marker = _MARKERS[style % len(_MARKERS)]
        if ordered:
            axes.plot(np.sort(xs), ys[np.argsort(xs)], marker=marker, mfc="none", color=colour)
        else:
            xs = xs + (at - (len(series) - 1) / 2) * width
            axes.bar_label(axes.bar(xs, ys, width, color=colour), fmt=_short, size=8)
        for place in xs[np.isnan(ys)]:
            axes.plot(place, 0, "x", color=colour, clip_on=False)
    if ordered and places[0] > 0 and places[-1] / places[0] >= _WIDE_RANGE and not _even(places):
        axes.set_xscale("log")
        axes.minorticks_off()
    if len(ticks) <= _MOST_TICKS or not ordered:
        axes.set_xticks(places, list(ticks), **_slant(ticks))
    illegal = "  (a cross is an illegal point)" if frame[y].isna().any() else ""
    axes.set(xlabel=x + illegal, ylabel=textwrap.fill(_TITLES.get(y, y), 40))
    axes.grid(axis="y", alpha=0.3)
    axes.set_axisbelow(True)


def _even(places: Any) -> bool:
    return bool(np.allclose(np.diff(places), places[1] - places[0]))


def _slant(ticks: dict[str, Any]) -> dict[str, Any]:
    crowded = len(ticks) * (max(map(len, ticks)) + 1) > 50
    return {"rotation": 30, "ha": "right"} if crowded else {}


def _short(value: float) -> str:
    if is_missing(value):
        return ""
    return f"{value:,.0f}" if 100 <= value < 1e5 else f"{value:.3g}"


def _heat_map(
    axes: Axes, frame: "pd.DataFrame", x: str, down: str, y: str, known: list[float]
) -> None:
    """Draw one heat map. `known` holds the values of every panel, which share a scale."""
    columns = _ticks(frame[x])
    rows = _ticks(frame[down])
    cells = np.full((len(rows), len(columns)), np.nan)
    cells[_places(frame[down], rows), _places(frame[x], columns)] = frame[y].to_numpy(float)
    wide = min(known) > 0 and max(known) / min(known) >= _WIDE_RANGE
    scale = (LogNorm if wide else Normalize)(min(known), max(known))
    colours = colormaps["viridis_r"].with_extremes(bad=_ILLEGAL)
    image = axes.imshow(cells, colours, scale, aspect="auto", origin="lower")
    bar = axes.figure.colorbar(image, ax=axes, label=textwrap.fill(_TITLES.get(y, y), 40))
    if wide:
        marks = np.geomspace(min(known), max(known), 5)
        bar.set_ticks(marks.tolist(), labels=list(map(_short, marks)))
        bar.minorticks_off()
    for (row, column), value in np.ndenumerate(cells) if cells.size <= _MOST_LABELLED else ():
        dark = not is_missing(value) and scale(value) > 0.55
        axes.text(
            column,
            row,
            _short(value) or "illegal",
            ha="center",
            va="center",
            size=8,
            color="white" if dark else "black",
            weight="bold" if value == min(known) else "normal",
        )
    step_x, step_y = (cdiv(len(ticks), _MOST_TICKS) for ticks in (columns, rows))
    axes.set_xticks(range(len(columns))[::step_x], list(columns)[::step_x], **_slant(columns))
    axes.set_yticks(range(len(rows))[::step_y], list(rows)[::step_y])
    axes.set(xlabel=x, ylabel=down)
