"""Plots a comparison with a profile."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpusim.arch.counters import TIME
from gpusim.calibration.alignment import KINDS, kind_of
from gpusim.calibration.comparison import Comparison, headline
from gpusim.calibration.metrics import METRICS
from gpusim.calibration.pairs import Pair, formatted
from gpusim.calibration.programs import ProgramComparison
from gpusim.report.figures import plot_format, rendered
from gpusim.support.files import PathLike, write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 12
_EDGE = 4
"""The plot shows estimates up to this factor off, either way."""


def save_plot(comparison: Comparison, path: PathLike) -> None:
    """Draw how far each estimate is from its measurement: a panel or, in a program, a dot each."""
    from matplotlib.figure import Figure

    if isinstance(comparison, ProgramComparison):
        figure = Figure(figsize=(9, 6.5), layout="constrained")
        _scatter(figure.subplots(), comparison.pairs)
    else:
        pairs = comparison.pairs[:_MOST_PANELS]
        heights = [1.2 + 0.32 * len(pair.counters) for pair in pairs]
        figure = Figure(figsize=(9, 0.5 + sum(heights)), layout="constrained")
        panels = figure.subplots(len(pairs), squeeze=False, height_ratios=heights)
        for axes, pair in zip(panels.flat, pairs, strict=True):
            _panel(axes, pair)
    figure.suptitle(headline(comparison), parse_math=False)
    write_atomically(path, rendered(figure, plot_format(path)))


def _scatter(axes: "Axes", pairs: Sequence[Pair]) -> None:
    points = defaultdict(list)
    for pair in pairs:
        kind = kind_of(pair.name)
        points[kind if kind in KINDS else "Triton"].append([x / 1e3 for x in pair.counters[TIME]])
    for at, (kind, times) in enumerate(points.items()):
        measured, estimated = zip(*times, strict=True)
        axes.scatter(measured, estimated, s=18, marker="os"[at // 10], label=kind, alpha=0.7)
    axes.set(xscale="log", yscale="log", xlabel="measured (us)", ylabel="estimated (us)")
    axes.axline((1, 1), (10, 10), color="0.3", linewidth=0.8)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.legend()


def _clipped_ratio(value: float, measured: float) -> float:
    if not measured:
        return _EDGE if value else 1
    return min(max(value / measured, 1 / _EDGE), _EDGE)


def _panel(axes: "Axes", pair: Pair) -> None:
    off = {gap.metric for gap in pair.gaps}
    counters = pair.counters
    for y, (name, (real, ours)) in enumerate(counters.items()):
        metric = METRICS[name]
        low = min(real / (1 + metric.tolerance), real - metric.floor)
        high = max(real * (1 + metric.tolerance), real + metric.floor)
        ratio = _clipped_ratio(ours, real)
        if real:
            left = _clipped_ratio(low, real)
            right = _clipped_ratio(high, real)
            axes.barh(y, right - left, left=left, height=0.8, color="0.9")
        color = "C3" if name in off else "C0"
        marker = {_EDGE: ">", 1 / _EDGE: "<"}.get(ratio, "o")
        axes.plot([1, ratio], [y, y], color=color)
        axes.plot(ratio, y, marker, color=color, clip_on=False)
    axes.axvline(1, color="0.3", linewidth=0.8)
    axes.set(xscale="log", xlim=(1 / _EDGE, _EDGE), ylim=(len(counters) - 0.5, -0.5))
    axes.set_xlabel("estimated / measured; grey is the model's usual error, or noise")
    axes.set_xticks([0.25, 0.5, 0.75, 1, 1.5, 2, 4], ["1/4", "1/2", "3/4", "1", "1.5", "2", "4"])
    axes.minorticks_off()
    axes.set_yticks(range(len(counters)), [METRICS[name].label for name in counters])
    values = [
        f"{formatted(name, ours)} / {formatted(name, x)}" for name, (x, ours) in counters.items()
    ]
    axes.secondary_yaxis("right").set_yticks(range(len(counters)), values)
    axes.set_title(pair.title, size=10, parse_math=False)
