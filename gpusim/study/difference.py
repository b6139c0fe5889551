"""Finds what changed from one result to another, and says why the time did."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gpusim.results.accuracy import ranking_margin
from gpusim.results.breakdown import Activity, TensorTraffic, Unit
from gpusim.results.result import FORMAT, FORMAT_VERSION, Result, Waste
from gpusim.study.frames import label
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, check_version, read_json
from gpusim.support.files.validation import invalid
from gpusim.support.text.answer import Answer, Answered
from gpusim.support.text.tables import Table
from gpusim.support.text.words import duration, figure, scaled

ResultLike = Result | Mapping[str, Any] | PathLike
NOTICEABLE = 0.02
"""A change is listed if it is at least this share of the whole."""
_MOST_CHANGES = 8
_TELLING = 1 / 3
"""A unit is named as a cause if its work changes by this share of the time's change."""
_LAUNCH_FACTS = ("grid", "cluster", "warps", "registers", "smem_bytes", "ctas_per_sm", "waves")
_TRAFFIC = {
    "delivered_bytes": "to SMs",
    "l2_read_bytes": "from L2",
    "hbm_read_bytes": "from HBM",
    "stored_bytes": "stored",
}


class Saved(BaseModel):
    """The parts of `Result.to_dict()` that a difference uses."""

    model_config = ConfigDict(allow_inf_nan=False)

    workload: str
    arch: str
    cache: str
    parameters: dict[str, Any]
    overrides: dict[str, Any]
    time_us: float = Field(ge=0)
    accuracy: str
    expected_error: float | None = None
    bottleneck: str
    counters: dict[str, float]
    waste: Waste | None
    launches: list[dict[str, Any]]
    units: list[Unit]
    tensors: list[TensorTraffic]
    roles: list[Activity]


class Change(NamedTuple):
    """One named quantity, in the first result and in the second."""

    name: str
    before: Any
    after: Any


@dataclass(frozen=True, repr=False)
class Difference(Answered):
    """What `diff` found. It prints as `gpusim diff` does.

    Each list holds only what changed noticeably. Times and traffic have the largest change first.
    """

    before: Saved
    after: Saved

    @property
    def speedup(self) -> float:
        """How many times as fast the second result is as the first."""
        return self.before.time_us / self.after.time_us

    @property
    def inputs(self) -> list[Change]:
        """The changes to the workload, the GPU and their parameters."""
        before, after = (
            {"workload": x.workload, "arch": x.arch, "cache": x.cache} | x.parameters | x.overrides
            for x in (self.before, self.after)
        )
        return _unequal(before, after)

    @property
    def launches(self) -> list[Change]:
        """The changes to the number of launches, their FLOPs, and the longest one's shape."""

        def facts(it: Saved) -> dict[str, Any]:
            longest = max(it.launches, key=lambda x: x.get("time_us", 0), default={})
            flops = it.waste and it.waste.executed_flops
            shape = {name: longest.get(name) for name in _LAUNCH_FACTS}
            return {"launches": len(it.launches), "executed_flops": flops, **shape}

        return [x for x in _unequal(facts(self.before), facts(self.after)) if x not in self.inputs]

    @property
    def units(self) -> list[Change]:
        """The changes to each unit's work, in microseconds at its peak rate."""
        before, after = (
            {x.name: x.utilisation * it.time_us for x in it.units}
            for it in (self.before, self.after)
        )
        return self._times(before, after)

    @property
    def activities(self) -> list[Change]:
        """The changes to the microseconds of each activity, in the roles that both have."""
        shared = {x.role for x in self.before.roles} & {x.role for x in self.after.roles}

        def times(it: Saved) -> dict[str, float]:
            found: dict[str, float] = {}
            for x in (x for x in it.roles if x.role in shared):
                spent = sum(y.get("time_us", 0) for y in it.launches if y.get("kernel") == x.kernel)
                name = f"{x.role}: {x.activity}"
                found[name] = found.get(name, 0) + x.share * spent
            return found

        return self._times(times(self.before), times(self.after))

    @property
    def traffic(self) -> list[Change]:
        """The changes to the bytes that each tensor moves at each level."""
        before, after = (
            {
                f"{x.name} {way}": getattr(x, key)
                for x in it.tensors
                for key, way in _TRAFFIC.items()
            }
            for it in (self.before, self.after)
        )
        return _largest(before, after, NOTICEABLE * max([0, *before.values(), *after.values()]))

    @property
    def counters(self) -> list[Change]:
        """The changes to the counters that both results have."""
        shared = (
            Change(k, x, self.after.counters.get(k, x)) for k, x in self.before.counters.items()
        )
        return [x for x in shared if not math.isclose(x.before, x.after, rel_tol=NOTICEABLE)]

    def _answer(self) -> Answer:
        return explain_diff(self)

    def _times(self, before: dict[str, float], after: dict[str, float]) -> list[Change]:
        return _largest(before, after, NOTICEABLE * max(self.before.time_us, self.after.time_us))


def diff(before: ResultLike, after: ResultLike) -> Difference:
    """Compare two results, and find what changed most.

    Args:
        before: A `Result`, its `to_dict()`, or the path of a file from `gpusim run --json`.
        after: The result to compare with it, in any of those forms.

    Raises:
        InputError: One of them is no result, or launches nothing.
    """
    return Difference(_saved(before, "the first result"), _saved(after, "the second result"))


def _saved(given: ResultLike, place: str) -> Saved:
    document: Any = given.to_dict() if isinstance(given, Result) else given
    if isinstance(given, str | os.PathLike):
        document = read_json(given)
        place = str(given)
    if not isinstance(document, Mapping) or document.get("format") != FORMAT:
        raise InputError(f"{place} is no result; save one with gpusim run --json")
    check_version(document.get("version"), FORMAT_VERSION, place)
    try:
        saved = Saved.model_validate(document)
    except ValidationError as error:
        raise invalid(error, place) from None
    if not saved.time_us:
        raise InputError(f"{place} launches nothing, so there is nothing to compare")
    return saved


def _unequal(before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
    changes = (Change(name, before.get(name), after.get(name)) for name in before | after)
    return [x for x in changes if x.before != x.after]


def _largest(before: dict[str, Any], after: dict[str, Any], least: float) -> list[Change]:
    """Return the changes that exceed `least`, the largest first."""
    changes = (Change(name, before.get(name, 0), after.get(name, 0)) for name in before | after)
    noticeable = (x for x in changes if abs(x.after - x.before) > least)
    return sorted(noticeable, key=lambda x: -abs(x.after - x.before))


def explain_diff(difference: Difference, counters: bool = False) -> Answer:
    """Say how the time changed and what changed most. With `counters`, list those too."""
    before = difference.before
    after = difference.after
    header = ("name", "first", "second")
    tables = [
        Table("Inputs", header, _cells(difference.inputs, lambda value: label(value) or "-")),
        Table("Launches", header, _cells(difference.launches, _fact)),
        _table("Time at each unit's peak rate", difference.units[:_MOST_CHANGES], duration),
        _table("Where the roles' time went", difference.activities[:_MOST_CHANGES], duration),
        _table("Traffic", difference.traffic[:_MOST_CHANGES], scaled),
        _table("Counters", difference.counters if counters else [], figure),
    ]
    if before.accuracy == after.accuracy:
        notes = [f"accuracy of both: {before.accuracy}"]
    else:
        notes = [f"accuracy of the first: {before.accuracy}", f"of the second: {after.accuracy}"]
    margin = max(ranking_margin(before.expected_error), ranking_margin(after.expected_error))
    if 0 < abs(difference.speedup - 1) < margin:
        notes.append(f"the times differ by less than the error of {margin:.1%}")
    return Answer(_verdict(difference), tables=tables, notes=notes)


def _verdict(difference: Difference) -> str:
    before = difference.before
    after = difference.after
    times = f"{duration(after.time_us)} estimated, against {duration(before.time_us)}"
    lines = [f"The second is {_how_fast(difference.speedup)}: {times}."]
    if activities := difference.activities:
        lines.append(f"Role {activities[0].name} changes most, {_from_to(activities[0])}.")
    if units := difference.units:
        unit = units[0]
        if abs(unit.after - unit.before) > abs(after.time_us - before.time_us) * _TELLING:
            lines.append(f"The work of {unit.name} goes {_from_to(unit)} at its peak rate.")
    return "\n".join([*lines, f"First: {before.bottleneck}", f"Second: {after.bottleneck}"])


def _how_fast(speedup: float) -> str:
    if abs(speedup - 1) < 0.005:
        return "as fast as the first"
    return f"{speedup:.2f}x as fast" if speedup > 1 else f"{1 / speedup:.2f}x as slow"


def _from_to(change: Change) -> str:
    return f"from {duration(change.before)} to {duration(change.after)}"


def _fact(value: Any) -> str:
    return figure(value) if type(value) in (int, float) else label(value)


def _cells(changes: list[Change], text: Callable[[Any], str]) -> list[tuple[str, str, str]]:
    return [(change.name, text(change.before), text(change.after)) for change in changes]


def _table(title: str, changes: list[Change], text: Callable[[Any], str]) -> Table:
    rows = [
        (*cells, f"{change.after / change.before - 1:+,.0%}" if change.before else "")
        for change, cells in zip(changes, _cells(changes, text), strict=True)
    ]
    return Table(f"{title} (estimated)", ("name", "first", "second", "change"), rows)
