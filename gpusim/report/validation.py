"""Shows validation scores as tables and as a scatter plot."""

from typing import TYPE_CHECKING, Any

from rich.console import Console

from gpusim.arch.counters import TIME
from gpusim.calibration.published.table import BANDWIDTH, CYCLES
from gpusim.calibration.scoring import Validation
from gpusim.report.figures import plot_format, rendered
from gpusim.results.accuracy import ALL, HELD_OUT
from gpusim.support.files import PathLike, write_atomically
from gpusim.support.integers import cdiv
from gpusim.support.text.tables import Table, print_table
from gpusim.support.text.words import percent

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

HEADLINE = {
    TIME: ("time (us)", 1e3),
    "l1tex__m_xbar2l1tex_read_bytes.sum": ("bytes delivered to the SMs (MB)", 1e6),
    "dram__bytes_read.sum": ("HBM bytes read (MB)", 1e6),
    "lts__t_sectors_srcunit_tex_op_read.sum": ("L2 sectors read (millions)", 1e6),
    BANDWIDTH: ("bandwidth (GB/s)", 1),
    CYCLES: ("cycles", 1),
}
"""The counters that are shown in detail, each with its label and the divisor to its unit."""


def print_validation(out: Console, validation: Validation, every_counter: bool = False) -> None:
    scores = validation.scores
    own = {arch: families for arch, families in scores.items() if arch not in validation.sources}
    for arch, sources in validation.sources.items():
        _print_published(out, arch, scores.get(arch, {}), sources)
    for arch, families in own.items():
        if time := families[ALL].get(TIME):
            use = "the model was tuned on these" if time["tuned"] else "none was used for tuning"
            launches = "1 launch" if time["count"] == 1 else f"{time['count']} launches"
            error = percent(time["mean"], 1)
            out.print(f"{arch}: mean time error {error} over {launches} ({use})", style="bold")
    for arch, found in validation.intervals.items():
        width = percent(found["median_half_width"], 1)
        held = f"{found['held']} of {found['count']}"
        out.print(f"{arch}: the interval held {held} times; its median half-width is {width}")
    if failures := validation.failures:
        out.print(
            f"{len(failures)} of {len(validation.outcomes)} launches failed:", style="bold red"
        )
        for failure in failures:
            out.print(f"  {failure.measurement.id}: {failure.error}")
    out.print("Errors are |simulated - measured| / measured; for hit rates, points.", style="dim")
    for study, loss in validation.picks.items():
        out.print(f"{study}: the fastest simulated is {percent(loss, 1)} slower than the best")
    columns = ("launches", "mean", "90th pct", "worst", "worst launch")
    for arch, families in own.items():
        detailed = [name for name in families[ALL] if every_counter or name in HEADLINE]
        for name in detailed:
            rows = ((f, *_cells(score[name])) for f, score in families.items() if name in score)
            print_table(out, Table(f"{arch}: {name}", ("family", *columns), [*rows]))
        rows = ((n, *_cells(score)[:-1]) for n, score in families[ALL].items() if n not in detailed)
        title = f"{arch}: other counters, all families"
        print_table(out, Table(title, ("counter", *columns[:-1]), [*rows]))


def _print_published(
    out: Console, arch: str, families: dict[str, dict[str, Any]], sources: dict[str, str]
) -> None:
    """Print the public tables' scores one by one: a mean over them all would say nothing."""
    rows = (
        (family, "time" if name == TIME else name, *_cells(score)[:-1], sources.get(family, ""))
        for family, scores in families.items()
        for name, score in scores.items()
        if family != ALL
    )
    use = "none was used for tuning" if arch.endswith(HELD_OUT) else "the model was tuned on these"
    header = ("family", "figure", "rows", "mean", "90th pct", "worst", "measured by")
    print_table(out, Table(f"{arch} ({use})", header, [*rows]))


def _cells(score: dict[str, Any]) -> tuple[object, ...]:
    errors = (percent(score[key], 1) for key in ("mean", "p90", "worst"))
    return score["count"], *errors, score["worst_id"]


def save_scatter(validation: Validation, path: PathLike) -> None:
    """Plot simulated against measured values, with a panel for each headline counter."""
    from matplotlib.figure import Figure

    frame = validation.to_frame()
    names = [name for name in HEADLINE if (frame["counter"] == name).any()]
    down = max(cdiv(len(names), 2), 1)
    figure = Figure(figsize=(10, 1 + 4.5 * down), layout="constrained")
    legend: dict[str, Any] = {}
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(down, min(len(names), 2), place)
        _panel(axes, frame, name)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    if legend:
        figure.legend(
            legend.values(), [*legend], loc="outside lower center", ncols=3, frameon=False
        )
    write_atomically(path, rendered(figure, plot_format(path)))


def _panel(axes: "Axes", frame: "pd.DataFrame", name: str) -> None:
    from matplotlib import colormaps

    title, scale = HEADLINE[name]
    families = sorted(set(frame["family"]))
    archs = sorted(set(frame["arch"]))
    frame = frame[frame["counter"] == name]
    colours = colormaps["tab20" if len(families) > 10 else "tab10"]
    for (arch, family), rows in frame.groupby(["arch", "family"]):
        axes.scatter(
            rows["measured"] / scale,
            rows["simulated"] / scale,
            s=22,
            alpha=0.75,
            linewidths=0,
            color=colours(families.index(family) % colours.N),
            marker="o^sD"[archs.index(arch) % 4],
            label=f"{arch} {family}".replace("$", r"\$"),
        )
    ends = [frame["measured"].min() / scale / 1.5, frame["measured"].max() / scale * 1.5]
    axes.fill_between(
        ends, [0.9 * e for e in ends], [1.1 * e for e in ends], color="0.88", zorder=0
    )
    axes.plot(ends, ends, color="0.4", linewidth=0.6, zorder=0)
    axes.set(xscale="log", yscale="log", xlabel="measured", ylabel="simulated")
    axes.tick_params(which="minor", labelsize=7)
    axes.set_title(
        f"{title}\nmean error {frame['error'].abs().mean():.1%}; the band is ±10%", size=10
    )
