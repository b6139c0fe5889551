"""One launch of a workload beside its profiled runs, and how their counters are printed."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.calibration import gaps
from gpusim.calibration.identity import Profiled
from gpusim.calibration.metrics import METRICS
from gpusim.support.text.tables import Table
from gpusim.support.text.words import duration, scaled


@dataclass(frozen=True)
class Pair:
    """One launch of the workload, and the profiled runs of it."""

    name: str
    runs: list[Profiled]
    measured: dict[str, float]
    """The median of each metric over the runs."""
    simulated: dict[str, float]

    @property
    def gaps(self) -> list[gaps.Gap]:
        return gaps.gaps(self.measured, self.simulated)

    @property
    def counters(self) -> dict[str, tuple[float, float]]:
        """The measured and the simulated value of each compared metric that the profile has."""
        return {
            name: (self.measured[name], ours)
            for name in METRICS
            if name in self.measured
            and (ours := gaps.simulated_value(self.simulated, name)) is not None
        }

    @property
    def title(self) -> str:
        runs = f", the median of {len(self.runs)} runs" if len(self.runs) > 1 else ""
        return f"{self.name} against the profile's {short_name(self.runs[0].kernel)}{runs}"


def medians(runs: Sequence[Profiled]) -> dict[str, float]:
    """Return the median of each metric that every run has."""
    names = [name for name in runs[0].known if "_" in name and all(name in x.known for x in runs)]
    return {name: statistics.median(run.known[name] for run in runs) for name in names}


def side_by_side(pair: Pair) -> Table:
    """Tabulate a launch's measured and simulated counters, and mark the gaps."""
    off = {gap.metric for gap in pair.gaps}
    rows = [
        (
            METRICS[name].label,
            formatted(name, real),
            formatted(name, ours),
            formatted_error(name, real, ours),
            "gap" if name in off else "",
        )
        for name, (real, ours) in pair.counters.items()
    ]
    return Table(pair.title, ("", "measured", "estimated", "error", ""), rows)


def short_name(kernel: str) -> str:
    return kernel if len(kernel) <= 40 else f"{kernel[:37]}..."


def formatted(name: str, value: float) -> str:
    """Return a metric's value with its unit."""
    unit = METRICS[name].unit
    if unit == "ns":
        return duration(value / 1e3)
    if unit == "%":
        return f"{value:.1f}%"
    if unit == "sectors":
        return scaled(value * METRICS[name].bytes)
    return scaled(value, unit) if unit in ("B", "Hz") else f"{value:,.0f}"


def formatted_error(name: str, real: float, ours: float) -> str:
    """Return the relative error, or for a percentage the difference in points."""
    if METRICS[name].unit == "%":
        return f"{ours - real:+.1f} points"
    return f"{ours / real - 1:+.1%}" if real else ""
