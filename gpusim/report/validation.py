"""Validation scores, as tables and as a scatter plot."""

from typing import TYPE_CHECKING, Any

from rich.console import Console

from gpusim.calibration import Validation
from gpusim.calibration.scoring import ALL
from gpusim.files import PathLike, write_atomically
from gpusim.report.figures import plot_format, rendered
from gpusim.report.text import percent, print_table
from gpusim.results.accuracy import TIME

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HEADLINE = {
    TIME: ("time (us)", 1e3),
    "l1tex__m_xbar2l1tex_read_bytes.sum": ("bytes delivered to the SMs (MB)", 1e6),
    "dram__bytes_read.sum": ("HBM bytes read (MB)", 1e6),
    "lts__t_sectors_srcunit_tex_op_read.sum": ("L2 sectors read (millions)", 1e6),
}


def print_validation(out: Console, validation: Validation, every_counter: bool = False) -> None:
    scores = validation.scores
    for arch, families in scores.items():
        if time := families[ALL].get(TIME):
            use = "the model was tuned on these" if time["tuned"] else "none was used for tuning"
            out.print(
                f"{arch}: mean time error {percent(time['mean'], 1)} over {time['count']} "
                f"launch{'es' * (time['count'] > 1)} ({use})",
                style="bold",
            )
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
    for arch, families in scores.items():
        detailed = [name for name in families[ALL] if every_counter or name in HEADLINE]
        for name in detailed:
            rows = ((f, *_cells(score[name])) for f, score in families.items() if name in score)
            print_table(out, f"{arch}: {name}", ("family", *columns), rows, left=(0, 5))
        rows = ((n, *_cells(score)[:-1]) for n, score in families[ALL].items() if n not in detailed)
        print_table(out, f"{arch}: other counters, all families", ("counter", *columns[:-1]), rows)


def _cells(score: dict[str, Any]) -> tuple[object, ...]:
    errors = (percent(score[key], 1) for key in ("mean", "p90", "worst"))
    return score["count"], *errors, score["worst_id"]


def save_scatter(validation: Validation, path: PathLike) -> None:
    """Simulated against measured, a panel for each headline counter."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 10), layout="constrained")
    for axes, name in zip(figure.subplots(2, 2).flat, HEADLINE, strict=True):
        _panel(axes, validation, name)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    write_atomically(path, rendered(figure, plot_format(path)))


def _panel(axes: "Axes", validation: Validation, name: str) -> None:
    title, scale = HEADLINE[name]
    frame = validation.to_frame()
    families, archs = sorted(set(frame["family"])), sorted(set(frame["arch"]))
    frame = frame[frame["counter"] == name]
    if frame.empty:
        axes.set_axis_off()
        return
    for (arch, family), rows in frame.groupby(["arch", "family"]):
        axes.scatter(
            rows["measured"] / scale, rows["simulated"] / scale, s=22, alpha=0.75, linewidths=0,
            color=f"C{families.index(family)}", marker="o^sD"[archs.index(arch) % 4],
            label=f"{arch} {family}".replace("$", r"\$"),
        )  # fmt: skip
    ends = [frame["measured"].min() / scale / 1.5, frame["measured"].max() / scale * 1.5]
    axes.fill_between(
        ends, [0.9 * e for e in ends], [1.1 * e for e in ends], color="0.88", zorder=0
    )
    axes.plot(ends, ends, color="0.4", linewidth=0.6, zorder=0)
    axes.set(xscale="log", yscale="log", xlabel="measured", ylabel="simulated")
    axes.set_title(
        f"{title}\nmean error {frame['error'].abs().mean():.1%}; the band is ±10%", size=10
    )
