"""Compares two results, and says why the time changed."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gpusim.results.accuracy import ranking_margin
from gpusim.results.result import FORMAT, FORMAT_VERSION, Result
from gpusim.study.changes import Change, Changes, Saved
from gpusim.study.frames import label
from gpusim.study.write_backs import Ending, borrowed_gain
from gpusim.support.diagnostics import Finding, InputError
from gpusim.support.files import PathLike, check_version, read_json
from gpusim.support.files.validation import validated
from gpusim.support.text.answer import Answer, Answered
from gpusim.support.text.tables import Table
from gpusim.support.text.words import duration, figure, scaled

ResultLike = Result | Mapping[str, Any] | PathLike
_MOST_CHANGES = 8
_MOST_CAUSES = 2
_TELLING = 1 / 3
"""A unit is named as a cause if its work changes by this share of the time's change."""
_OTHER_COUNT = 0.1
_CODE_SENTENCES = {
    "instructions": "It executes {} instructions, against {}.",
    "spill_instructions": "It executes {} loads and stores of local memory, against {}.",
    "occupancy": "An SM holds {}, against {}.",
    "loads": "It loads by {}, and the first by {}.",
}


@dataclass(frozen=True, repr=False)
class Difference(Changes, Answered):
    """What `diff` found. It prints as `gpusim diff` does.

    Each list holds only what changed noticeably. Times and traffic have the largest change first.
    """

    @property
    def warnings(self) -> list[Finding]:
        """The two results' own warnings, and one if the gain comes from writes left in L2."""
        first, second = (
            Ending(name, x.time_us, x.dirty_bytes, x.write_back_us)
            for name, x in (("the first", self.before), ("the second", self.after))
        )
        # A result that was saved without `limited_by` does not say what it left either.
        is_known = all(x.cache == "cold" and x.limited_by for x in self._both)
        own = {x.fix: x for result in self._both for x in result.warnings}
        return [*own.values(), *(borrowed_gain(first, second) if is_known else ())]

    def _answer(self) -> Answer:
        return explain_diff(self)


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
    saved = validated(Saved, document, place)
    if not saved.time_us:
        raise InputError(f"{place} launches nothing, so there is nothing to compare")
    return saved


def explain_diff(difference: Difference, counters: bool = False) -> Answer:
    """Say how the time changed and what changed most. With `counters`, list those too."""
    before = difference.before
    after = difference.after
    header = ("name", "first", "second")
    tables = [
        Table("Inputs", header, _cells(difference.inputs, lambda value: label(value) or "-")),
        Table("Launches", header, _cells(difference.launches, _fact)),
        Table("Machine code", header, _cells(difference.code, _fact)),
        _table("Executed instructions", difference.opcodes[:_MOST_CHANGES], figure),
        _table("Source lines", difference.lines[:_MOST_CHANGES], duration),
        _table("Ops", difference.ops[:_MOST_CHANGES], duration),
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
    return Answer(_verdict(difference), tables=tables, findings=difference.warnings, notes=notes)


def _verdict(difference: Difference) -> str:
    before = difference.before
    after = difference.after
    times = f"{duration(after.time_us)} estimated, against {duration(before.time_us)}"
    lines = [f"The second is {_how_fast(difference.speedup)}: {times}."]
    lines += filter(None, map(_code_sentence, difference.code))
    for cause in (causes := difference.causes[:_MOST_CAUSES]):
        text = scaled if cause.name.endswith("bytes") else figure
        lines.append(f"The {cause.name} go from {text(cause.before)} to {text(cause.after)}.")
    if changed := difference.lines or difference.ops:
        lines.append(f"The time of {changed[0].name} changes most, {_from_to(changed[0])}.")
    elif not causes and (activities := difference.activities):
        lines.append(f"Role {activities[0].name} changes most, {_from_to(activities[0])}.")
    if units := difference.units:
        unit = units[0]
        if abs(unit.after - unit.before) > abs(after.time_us - before.time_us) * _TELLING:
            lines.append(f"The work of {unit.name} goes {_from_to(unit)} at its peak rate.")
    return "\n".join([*lines, f"First: {before.bottleneck}", f"Second: {after.bottleneck}"])


def _code_sentence(change: Change) -> str:
    """Say how two compilers' codes differ in one respect. Small differences get no sentence."""
    name, before, after = change
    if name not in _CODE_SENTENCES or before == after:
        return ""
    if isinstance(before, int) and abs(after - before) < _OTHER_COUNT * max(before, after):
        return ""
    return _CODE_SENTENCES[name].format(_fact(after), _fact(before))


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
