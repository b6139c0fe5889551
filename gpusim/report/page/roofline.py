"""Where the roofline's lines and points lie in its picture."""

import math
from dataclasses import dataclass

from gpusim.report.result_tables import Bar
from gpusim.results.breakdown import TENSOR_CORES
from gpusim.results.roofline import Level, Roofline
from gpusim.support.text.tables import Table
from gpusim.support.text.words import percent, scaled

WIDTH = 440
HEIGHT = 290
_MOST_TICKS = 7


@dataclass(frozen=True)
class Axis:
    """A logarithmic axis, on which 10^`least` lies at pixel `first` and 10^`most` at `last`."""

    least: float
    most: float
    first: float
    last: float

    def __call__(self, value: float) -> float:
        along = (math.log10(value) - self.least) / (self.most - self.least)
        return round(self.first + along * (self.last - self.first), 1)

    @property
    def ticks(self) -> list[float]:
        powers = range(math.ceil(self.least), math.floor(self.most) + 1)
        return [10.0**power for power in powers[:: math.ceil(len(powers) / _MOST_TICKS)]]


@dataclass(frozen=True)
class Roof:
    """A memory level's slope, from the picture's edge to the tensor peak, and the run's point."""

    level: Level
    start: tuple[float, float]
    ridge: float
    point: float | None


@dataclass(frozen=True)
class Plot:
    """The axes and the roofs, in pixels."""

    x: Axis
    y: Axis
    roofs: list[Roof]


def plot(line: Roofline) -> Plot:
    """Lay out the roofline of a run that uses the tensor cores."""
    peak = line.peak_flops_per_second
    ridges = [peak / level.peak_bytes_per_second for level in line.levels]
    across = [math.log10(x) for x in (*ridges, *(x.intensity for x in line.levels)) if x]
    top = math.log10(peak)
    x = Axis(math.floor(min(across) - 0.7), math.ceil(max(across) + 0.3), 62, WIDTH - 22)
    y = Axis(min(top - 2, math.log10(line.flops_per_second) - 0.5), top + 0.35, HEIGHT - 44, 8)
    roofs = []
    for level, ridge in zip(line.levels, ridges, strict=True):
        least = max(10**x.least, 10**y.least / level.peak_bytes_per_second)
        start = x(least), y(least * level.peak_bytes_per_second)
        roofs.append(Roof(level, start, x(ridge), x(level.intensity) if level.intensity else None))
    return Plot(x, y, roofs)


def tick(value: float) -> str:
    return f"{value:g}" if value < 1000 else scaled(value, "").replace(" ", "")


def table(line: Roofline) -> Table:
    def row(name: str, rate: float, peak: float, unit: str, intensity: float) -> list[object]:
        rates = scaled(rate, unit), scaled(peak, unit), percent(rate / peak), Bar(rate / peak)
        cells: list[object] = [name, *rates]
        if line.flops:
            cells.append(f"{intensity:,.1f}" if intensity else "")
        return cells

    rows = [
        row(x.name, x.bytes_per_second, x.peak_bytes_per_second, "B/s", x.intensity)
        for x in line.levels
    ]
    header = ["roof", "reached", "peak", "share", ""]
    if line.flops:
        header.append("FLOP/B")
        rows.insert(
            0, row(TENSOR_CORES, line.flops_per_second, line.peak_flops_per_second, "FLOP/s", 0)
        )
    return Table("Roofline (estimated)", header, rows)
