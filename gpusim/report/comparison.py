"""A comparison with a profile: the verdict, the counters side by side, and a plot."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpusim.arch.counters import TIME
from gpusim.calibration.comparison import Comparison, Pair
from gpusim.calibration.identity import gpu_evidence
from gpusim.calibration.local_memory import local_memory
from gpusim.calibration.metrics import METRICS
from gpusim.profiles.launches import NSIGHT_SYSTEMS
from gpusim.report.answer import Answer
from gpusim.report.figures import plot_format, rendered
from gpusim.report.text import Table, duration, scaled
from gpusim.support.files import PathLike, write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = 12
"""Of launches in a plot, and of kinds of excluded launches."""
_RESOURCES = {
    "launch__registers_per_thread": ("registers", 0),
    "launch__shared_mem_per_block_dynamic": ("smem_bytes", 500),  # exports round it
}


def answer(comparison: Comparison) -> Answer:
    rows = comparison.rows
    excluded = comparison.excluded
    cases = Counter((row.reason, _short(row.kernel), row.detail) for row in excluded)
    reasons = Counter(row.reason for row in excluded)
    why = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
    facts = {
        "launches": f"{len(rows) - len(excluded)} used, {len(excluded)} excluded"
        + (f" ({why})" if why else ""),
        "GPU checked by": ", ".join(
            fact for fact, _ in gpu_evidence(comparison.pairs[0].runs[0], comparison.result.arch)
        )
        or "nothing: the profile does not say which it was",
        "model's accuracy": comparison.result.accuracy,
    }
    left_out = [(count, *case) for case, count in cases.most_common(_SHOWN)]
    available = [(f"{n} of {len(rows)}", name) for name, n in comparison.availability.items()]
    tables = [
        *map(_side_by_side, comparison.pairs),
        Table("Excluded", ("launches", "reason", "kernel", "detail"), left_out),
        Table("Metrics available", ("launches", "metric"), available),
    ]
    return Answer(verdict(comparison), facts, tables, notes=list(_notes(comparison)))


def verdict(comparison: Comparison) -> str:
    return f"{_headline(comparison)}\n{_diagnosis(comparison)}."


def _headline(comparison: Comparison) -> str:
    result = comparison.result
    pairs = comparison.pairs
    subject = f"{result.workload} on {result.arch.name}"
    if comparison.absent:
        subject += f", {len(pairs)} of its {len(comparison.plan.traces)} launches"
    ours = comparison.simulated[TIME]
    if (real := comparison.measured.get(TIME)) is None:
        return f"{subject}: {_shown(TIME, ours)} estimated; the profile has no time"
    times = f"{_shown(TIME, ours)} estimated, {_shown(TIME, real)} measured"
    return f"{subject}: {times} ({_error(TIME, real, ours)})"


def _diagnosis(comparison: Comparison) -> str:
    if reason := comparison.unexplained:
        return f"Unexplained {reason}. Calibration leaves such a launch out"
    if (largest := comparison.largest_gap) is None:
        count = len(comparison.pairs[0].counters)
        known = len(comparison.availability)
        return f"No gap beyond the model's usual error; metrics compared: {count} of {known}"
    pair, gap = largest
    where = f" of {pair.name}" if len(comparison.pairs) > 1 else ""
    real = _shown(gap.metric, gap.measured)
    ours = _shown(gap.metric, gap.simulated)
    return (
        f"Largest unexplained gap: {METRICS[gap.metric].label}{where}, {real} measured against "
        f"{ours}.\nLikely cause: {gap.cause}"
    )


def _side_by_side(pair: Pair) -> Table:
    off = {gap.metric for gap in pair.gaps}
    rows = [
        (
            METRICS[name].label,
            _shown(name, real),
            _shown(name, ours),
            _error(name, real, ours),
            "gap" if name in off else "",
        )
        for name, (real, ours) in pair.counters.items()
    ]
    return Table(_title(pair), ("", "measured", "estimated", "error", ""), rows)


def _title(pair: Pair) -> str:
    runs = f", the median of {len(pair.runs)} runs" if len(pair.runs) > 1 else ""
    return f"{pair.name} against the profile's {_short(pair.runs[0].kernel)}{runs}"


def _short(kernel: str) -> str:
    return kernel if len(kernel) <= 40 else f"{kernel[:37]}..."


def _notes(comparison: Comparison) -> Iterator[str]:
    result = comparison.result
    if comparison.absent:
        yield f"the profile has no usable launch of {', '.join(comparison.absent)}"
    traced = comparison.pairs[0].runs[0].text("profiler") == NSIGHT_SYSTEMS
    if traced and result.cache == "cold":
        yield "Nsight Systems does not empty the caches; for a kernel in a loop, try --cache warm"
    for pair in comparison.pairs:
        if (local := local_memory(pair.measured)).used:
            yield f"{pair.name} has {local.explanation}"
    if compiled := " ".join(_compiled_otherwise(comparison)):
        yield f"the kernel ran with {compiled}; give that to the workload"


def _compiled_otherwise(comparison: Comparison) -> Iterator[str]:
    """What the compiler chose for the first launch, where the workload assumes something else."""
    first = comparison.pairs[0]
    for name, (parameter, rounding) in _RESOURCES.items():
        real = first.measured.get(name)
        settable = first.runs[0].launch == 0 and parameter in comparison.result.parameters
        if settable and real and abs(real - first.simulated[name]) > rounding:
            yield f"{parameter}={real:.0f}"


def _shown(name: str, value: float) -> str:
    unit = METRICS[name].unit
    if unit == "ns":
        return duration(value / 1e3)
    if unit == "%":
        return f"{value:.1f}%"
    if unit == "sectors":
        return scaled(value * METRICS[name].bytes)
    return scaled(value, unit) if unit in ("B", "Hz") else f"{value:,.0f}"


def _error(name: str, real: float, ours: float) -> str:
    if METRICS[name].unit == "%":
        return f"{ours - real:+.1f} points"
    return f"{ours / real - 1:+.1%}" if real else ""


def save_plot(comparison: Comparison, path: PathLike) -> None:
    """A panel for each launch: how far each estimate is from its measurement."""
    from matplotlib.figure import Figure

    pairs = comparison.pairs[:_SHOWN]
    heights = [1.2 + 0.32 * len(pair.counters) for pair in pairs]
    figure = Figure(figsize=(9, 0.5 + sum(heights)), layout="constrained")
    panels = figure.subplots(len(pairs), squeeze=False, height_ratios=heights)
    for axes, pair in zip(panels.flat, pairs, strict=True):
        _panel(axes, pair)
    figure.suptitle(_headline(comparison), parse_math=False)
    write_atomically(path, rendered(figure, plot_format(path)))


def _panel(axes: "Axes", pair: Pair) -> None:
    off = {gap.metric for gap in pair.gaps}
    counters = pair.counters
    edge = 4
    for y, (name, (real, ours)) in enumerate(counters.items()):
        metric = METRICS[name]
        low = min(real / (1 + metric.tolerance), real - metric.floor)
        high = max(real * (1 + metric.tolerance), real + metric.floor)
        left, right, ratio = (
            min(max(x / real, 1 / edge), edge) if real else edge if x else 1
            for x in (low, high, ours)
        )
        if real:
            axes.barh(y, right - left, left=left, height=0.8, color="0.9")
        color = "C3" if name in off else "C0"
        marker = {edge: ">", 1 / edge: "<"}.get(ratio, "o")
        axes.plot([1, ratio], [y, y], color=color)
        axes.plot(ratio, y, marker, color=color, clip_on=False)
    axes.axvline(1, color="0.3", linewidth=0.8)
    axes.set(xscale="log", xlim=(1 / edge, edge), ylim=(len(counters) - 0.5, -0.5))
    axes.set_xlabel("estimated / measured; grey is the model's usual error, or noise")
    axes.set_xticks([0.25, 0.5, 0.75, 1, 1.5, 2, 4], ["1/4", "1/2", "3/4", "1", "1.5", "2", "4"])
    axes.minorticks_off()
    axes.set_yticks(range(len(counters)), [METRICS[name].label for name in counters])
    values = [f"{_shown(name, ours)} / {_shown(name, x)}" for name, (x, ours) in counters.items()]
    axes.secondary_yaxis("right").set_yticks(range(len(counters)), values)
    axes.set_title(_title(pair), size=10, parse_math=False)
