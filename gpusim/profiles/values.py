"""Turns a launch's readings into its row: numbers in base units, and NaN for what is missing."""

import math
import re
from typing import Any

from gpusim.profiles.launches import IDENTITY, Launch, Reading
from gpusim.profiles.numbers import number
from gpusim.profiles.units import is_time, scale
from gpusim.support.diagnostics import InputError

_MISSING = re.compile(r"(?i)|-|#?n/?a|-?nan|-?inf|null|none|no data|\(!\).*")
_INSTANCES = re.compile(r"(?<=\d) (\{[^{}]*\}|\(.*\))$")
"""Matches what follows the total in `27770 {929}` or `64 (32; 32)`."""
_NUMERIC = re.compile(r"\.(sum|avg|min|max|pct|ratio)\b")
_LISTS = ("launch__tpc_enabled",)
"""Metrics whose `1,2` is a list, and no number."""


def bare(reading: Reading) -> Reading | None:
    """Return a reading without its list of instances, or None if it is never a number."""
    if reading.metric in _LISTS:
        return None
    if isinstance(text := reading.value, str) and text.endswith(("}", ")")):
        return reading._replace(value=_INSTANCES.sub("", text))
    return reading


def row(launch: Launch, mark: str, path: str) -> dict[str, Any]:
    """Return a launch's row. Where sections repeat a metric, the first with a value counts."""
    metrics: dict[str, float | str] = {}
    for reading in launch.readings:
        if metrics.get(reading.metric, math.nan) is math.nan and reading.metric not in IDENTITY:
            metrics[reading.metric] = _value(reading, mark, path)
    return _identity(launch, metrics) | metrics


def _value(reading: Reading, mark: str, path: str) -> float | str:
    metric, unit, value, line = bare(reading) or reading
    if not isinstance(value, str):
        return value * float(scale(unit)) if math.isfinite(value) else math.nan
    if _MISSING.fullmatch(value):
        return math.nan
    if metric.startswith("gpu__time_duration") and not is_time(unit):
        raise InputError(f"{path}, line {line}: {metric} has {unit!r} for a unit, which is no time")
    if metric not in _LISTS and (digits := number(value, mark)) is not None:
        return float(digits * scale(unit))
    if unit or _NUMERIC.search(metric):
        raise InputError(f"{path}, line {line}: {metric} is {value[:40]!r}, which is no number")
    return value.strip()


def _identity(launch: Launch, metrics: dict[str, float | str]) -> dict[str, Any]:
    """Return the columns that say what ran, filled in from metrics where the format lacks them."""

    def whole(*names: str) -> tuple[int, ...] | None:
        values = [metrics.get(name) for name in names]
        known = tuple(int(x) for x in values if isinstance(x, float) and not math.isnan(x))
        return known if len(known) == len(names) else None

    version = whole(*(f"device__attribute_compute_capability_{x}" for x in ("major", "minor")))
    name = metrics.get("device__attribute_display_name")
    implied = {
        "grid": whole(*(f"launch__grid_dim_{axis}" for axis in "xyz")),
        "block": whole(*(f"launch__block_dim_{axis}" for axis in "xyz")),
        "device": name if isinstance(name, str) else None,
        "compute_capability": version and "{}.{}".format(*version),
    }
    stated = {column: getattr(launch, column) for column in IDENTITY}
    return stated | {column: stated[column] or value for column, value in implied.items()}
