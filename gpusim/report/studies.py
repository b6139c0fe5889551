"""The answers of sweep, tune, sensitivity and diff."""

import html
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gpusim.report.answer import Answer, counted
from gpusim.report.sweep_frames import label, named, require_figure, varied
from gpusim.report.text import Table, duration, percent, scaled
from gpusim.results.accuracy import UNVALIDATED, ranking_margin
from gpusim.study.difference import Change, Difference
from gpusim.study.levers import Sensitivity
from gpusim.study.tuning import FINALISTS, Tuning
from gpusim.support.diagnostics import unknown

if TYPE_CHECKING:
    import pandas as pd

TOP = 20
_MOST_REASONS = 8
_MOST_CHANGES = 8
_TELLING = 1 / 3
"""A unit is named as a cause if its work changes by this share of the time's change."""


def as_text(study: Tuning | Sensitivity | Difference) -> str:
    if isinstance(study, Tuning):
        return str(explain_tuning(study))
    return str(explain_levers(study) if isinstance(study, Sensitivity) else explain_diff(study))


def as_html(study: Tuning | Sensitivity | Difference) -> str:
    return f"<pre>{html.escape(as_text(study))}</pre>"


def explain_sweep(
    frame: "pd.DataFrame", top: int = TOP, show: Sequence[str] = (), by: Sequence[str] = ()
) -> Answer:
    """With `by`, points are ranked among those that share these parameters."""
    names = varied(frame)
    illegal = _illegal(frame, names)
    if frame["error"].notna().all():
        return Answer(f"No point is legal, of {len(frame):,}.", tables=[illegal])
    for column in show:
        require_figure(frame, column)
    for name in set(by) - set(frame.columns):
        raise unknown("parameter", name, names)
    groups: dict[str, list[Any]] = {}
    for row in _legal(frame):
        groups.setdefault(named(row, list(by)), []).append(row)
    ranks = [sorted(rows, key=lambda x: x["time_us"]) for rows in groups.values()]
    legal = [x for rows in ranks for x in rows]
    others = [x for x in names if x not in by]
    if len(ranks) == 1:
        lines = _best_and_worst(legal, names, len(frame))
    else:
        lines = [
            f"Fastest for {name}: {_timed(rows[0], others)}, bound by {rows[0]['bound_by']}."
            for name, rows in list(zip(groups, ranks, strict=True))[:top]
        ]
    lines.append(f"Accuracy of the first row: {legal[0]['accuracy']}.")
    ranking = _ranking(ranks, [*(x for x in by if x in names), *others], top, show)
    answer = Answer("\n".join(lines), tables=[ranking, illegal])
    if margins := [_margin(rows[0]) for rows in ranks if any(_is_tied(x, rows[0]) for x in rows)]:
        ends = " to ".join(dict.fromkeys(f"{x:.1%}" for x in (min(margins), max(margins))))
        answer.notes.append(f"a tie is slower than the fastest by less than the error, {ends}")
    if unvalidated := sum(x["accuracy"].startswith(UNVALIDATED) for x in legal[1:]):
        answer.notes.append(f"{unvalidated:,} of the other rows' times are {UNVALIDATED}")
    if reused := frame.attrs.get("reused"):
        answer.notes.append(f"{reused:,} of the points were already stored")
    return answer


def _best_and_worst(ranked: list[Any], names: list[str], points: int) -> list[str]:
    best = ranked[0]
    worst = ranked[-1]
    lines = [f"Fastest of {counted(points, 'point')}: {_timed(best, names)}.", best["bottleneck"]]
    if worst is not best:
        lines += [f"Slowest: {named(worst, names)}, {_against(worst, best)}.", worst["bottleneck"]]
    return lines


def _timed(row: Any, names: list[str]) -> str:
    return ", ".join(filter(None, [named(row, names), f"{duration(row['time_us'])} estimated"]))


def explain_tuning(it: Tuning, top: int = FINALISTS) -> Answer:
    frame = it.frame
    legal = _legal(it.frame)
    exact = [x for x in legal if not x["fast"]]
    best = legal[0]
    gain = ""
    if it.default_us:
        ratio = it.default_us / it.time_us
        gain = f", {ratio:.2f}x as fast as the default" if ratio >= 1.005 else ", as the default"
    lines = [
        f"Best for {it.workload} on {best['arch']}: {named(it.best, list(it.best))}",
        f"{duration(it.time_us)} estimated{gain}. {best['bottleneck']}",
    ]
    if it.tied:
        more = " or more" * (len(it.tied) == len(exact) - 1 and len(legal) > len(exact))
        others = counted(len(it.tied), "other") + more
        lines.append(f"Too close to call: {others} within the error of {it.margin:.1%}.")
    elif len(exact) > 1:
        lines.append(
            f"The next is {_against(exact[1], best)}: more than the error of {it.margin:.1%}."
        )
    lines.append(f"Accuracy: {best['accuracy']}.")
    answer = Answer("\n".join(lines), tables=[_ranking([legal], varied(frame), top, ())])
    refused = int(frame["error"].notna().sum())
    tried = len(frame) + it.repeats
    answer.notes.append(
        f"of {counted(tried, 'configuration')}, {refused:,} were illegal and {it.repeats:,} the "
        "same as another; the best passed gpusim check"
    )
    if len(legal) > len(exact):
        answer.notes.append(
            f"the first {len(exact)} rows are from exact mode, the rest from fast mode"
        )
    return answer


def explain_levers(it: Sensitivity) -> Answer:
    base = it.baseline
    legal = _legal(it.frame)
    helpful = [x for x in legal if x["speedup"] > 1 + it.noise]
    subject = f"{base.workload} on {base.arch.name}"
    verdict = f"No one part, made {it.factor:g} times as good, speeds up {subject}."
    if helpful:
        best = helpful[0]
        verdict = (
            f"{subject} gains most from better {best['lever']}: {best['speedup']:.2f}x as fast, "
            f"{duration(best['time_us'])} estimated, against {duration(base.time_us)}."
        )
    table = Table(
        f"Each part made {it.factor:g} times as good (estimated)",
        ("part", "time", "speed-up", "then bound by", "--set"),
        [
            (
                x["lever"],
                duration(x["time_us"]),
                f"{x['speedup']:.2f}x",
                x["bound_by"],
                x["changes"],
            )
            for x in legal
            if abs(x["speedup"] - 1) > it.noise
        ],
    )
    accuracy = f"Accuracy: changed GPUs are {UNVALIDATED}; as it is, {base.accuracy}."
    answer = Answer("\n".join([verdict, f"As it is: {base.bottleneck}", accuracy]), tables=[table])
    if idle := [x["lever"] for x in legal if abs(x["speedup"] - 1) <= it.noise]:
        answer.notes.append(f"within the noise of {it.noise:.0%}: {', '.join(idle)}")
    answer.notes += [
        f"{x['lever']} was not tried: {x['error']}" for x in _rows(it.frame) if x["error"]
    ]
    return answer


def explain_diff(it: Difference, counters: bool = False) -> Answer:
    before = it.before
    after = it.after
    ratio = it.speedup
    how = f"{ratio:.2f}x as fast" if ratio > 1 else f"{1 / ratio:.2f}x as slow"
    times = f"{duration(after.time_us)} estimated, against {duration(before.time_us)}"
    how = "as fast as the first" if abs(ratio - 1) < 0.005 else how
    lines = [f"The second is {how}: {times}."]
    change = abs(after.time_us - before.time_us)
    for x in it.activities[:1]:
        lines.append(f"Role {x.name} changes most, {_from_to(x)}.")
    for x in [x for x in it.units[:1] if abs(x.after - x.before) > change * _TELLING]:
        lines.append(f"The work of {x.name} goes {_from_to(x)} at its peak rate.")
    lines += [f"First: {before.bottleneck}", f"Second: {after.bottleneck}"]
    tables = [
        Table("Inputs", ("name", "first", "second"), _pairs(it.inputs, lambda x: label(x) or "-")),
        Table("Launches", ("name", "first", "second"), _pairs(it.launches, _fact)),
        _changes("Time at each unit's peak rate", it.units, duration),
        _changes("Where the roles' time went", it.activities, duration),
        _changes("Traffic", it.traffic, scaled),
        _changes("Counters", it.counters if counters else [], _figure, None),
    ]
    answer = Answer("\n".join(lines), tables=tables)
    if before.accuracy == after.accuracy:
        answer.notes.append(f"accuracy of both: {before.accuracy}")
    else:
        answer.notes += [
            f"accuracy of the first: {before.accuracy}",
            f"of the second: {after.accuracy}",
        ]
    margin = max(ranking_margin(x.expected_error) for x in (before, after))
    if 0 < abs(ratio - 1) < margin:
        answer.notes.append(f"the times differ by less than the error of {margin:.1%}")
    return answer


def _rows(frame: "pd.DataFrame") -> list[Any]:
    return frame.to_dict("records")


def _legal(frame: "pd.DataFrame") -> list[Any]:
    return _rows(frame[frame["error"].isna()])


def _margin(best: Any) -> float:
    return ranking_margin(best["expected_error"])


def _is_tied(row: Any, best: Any) -> bool:
    return row is not best and bool(row["time_us"] <= best["time_us"] * (1 + _margin(best)))


def _against(row: Any, best: Any) -> str:
    return f"{duration(row['time_us'])}, {_excess(row, best) or 'the same'}"


def _excess(row: Any, best: Any) -> str:
    return (
        f"{row['time_us'] / best['time_us'] - 1:+,.1%}"
        if best["time_us"] and row is not best
        else ""
    )


def _ranking(ranks: list[list[Any]], names: list[str], top: int, show: Sequence[str]) -> Table:
    rows = [
        (
            *(label(x[name]) for name in names),
            duration(x["time_us"]),
            _excess(x, ranked[0]),
            "tie" * _is_tied(x, ranked[0]),
            *(_cell(name, x[name]) for name in show),
            x["bound_by"],
        )
        for ranked in ranks
        for x in ranked[:top]
    ]
    count = sum(map(len, ranks))
    part = f", {len(rows):,} of {count:,}" * (count > len(rows))
    return Table(
        f"Ranked (estimated){part}", (*names, "time", "slower", "", *show, "bound by"), rows
    )


def _illegal(frame: "pd.DataFrame", names: list[str]) -> Table:
    """The first point of each of the commonest reasons."""
    rows = _rows(frame[frame["error"].notna()])
    first = {x["error"]: x for x in reversed(rows)}
    reasons = Counter(x["error"] for x in rows).most_common(_MOST_REASONS)
    part = f", with the first {_MOST_REASONS} reasons" * (len(first) > _MOST_REASONS)
    return Table(
        f"Illegal: {counted(len(rows), 'point')}{part}",
        ("point", "why"),
        [(named(first[x], names) + f" and {n - 1:,} more" * (n > 1), x) for x, n in reasons],
    )


def _cell(column: str, value: float) -> str:
    if value != value:
        return ""
    if "bytes" in column or column.endswith("_SIZE"):
        return scaled(value)
    return percent(value) if column.endswith(("share", "error")) else _figure(value)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _fact(value: Any) -> str:
    return _figure(value) if type(value) in (int, float) else label(value)


def _from_to(change: Change) -> str:
    return f"from {duration(change.before)} to {duration(change.after)}"


def _pairs(changes: list[Change], text: Callable[[Any], str]) -> list[tuple[str, str, str]]:
    return [(x.name, text(x.before), text(x.after)) for x in changes]


def _changes(
    title: str, changes: list[Change], text: Callable[[Any], str], most: int | None = _MOST_CHANGES
) -> Table:
    rows = [
        (*cells, f"{x.after / x.before - 1:+,.0%}" if x.before else "")
        for x, cells in zip(changes, _pairs(changes, text), strict=True)
    ]
    return Table(f"{title} (estimated)", ("name", "first", "second", "change"), rows[:most])
