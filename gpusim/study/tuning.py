"""Finds a workload's fastest configuration."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpusim.arch import ArchLike, as_arch
from gpusim.checker import check
from gpusim.results.accuracy import ranking_margin
from gpusim.study.frames import Row, legal_rows, named, rows_of, varied
from gpusim.study.knobs import Knobs
from gpusim.study.points import Grid, Point, axes_of, grids_of
from gpusim.study.ranking import ranking_table, time_against
from gpusim.study.search import MOST_ROUNDS, Attempt, Choices, Values, distinct, ranked, search
from gpusim.study.sweeping import Pool, as_frame, as_outcome, workers_for
from gpusim.study.trials import Outcome, Subject, Task, Trial, TurningTrial
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import Finding, InputError, errors
from gpusim.support.progress import Advance, progress_bar
from gpusim.support.text.answer import Answer, Answered
from gpusim.support.text.tables import Table
from gpusim.support.text.words import counted, duration

if TYPE_CHECKING:
    import pandas as pd

FINALISTS = 8
"""This many of the fastest configurations are simulated again in exact mode."""
_LONGEST_REASON = 200


@dataclass(frozen=True, repr=False)
class Tuning(Answered):
    """What `tune` found. It prints as `gpusim tune` does."""

    workload: str
    """The workload's name."""
    best: Values
    """The searched parameters of the fastest configuration that passes `check`, and the `grid`
    if a Triton launch needs another with them."""
    time_us: float
    """The time of `best` in exact mode."""
    tied: list[Values]
    """The configurations that are slower than the best by less than `margin`."""
    margin: float
    """The model's error, as a share of the time."""
    default_us: float | None
    """The time of the workload's own choice of parameters, or None if that was not run."""
    repeats: int
    """How many configurations are left out of `frame` because they run just as one in it."""
    frame: "pd.DataFrame" = field(compare=False)
    """A row for each configuration that was tried, the fastest first and the illegal last."""

    def _answer(self) -> Answer:
        return explain_tuning(self)


def tune(
    work: Subject,
    arch: ArchLike = DEFAULT_ARCH,
    space: Grid | None = None,
    cache: str = "cold",
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Tuning:
    """Search for the fastest configuration of a workload on one GPU.

    The search runs in fast mode and its finalists in exact mode. The winner must pass `check`.

    Args:
        work: A workload, or a name or a file as `load_workload` takes them.
        arch: The GPU.
        space: The values of each parameter. One value fixes it, and several are searched. If
            none has several, a built-in workload's own tuning parameters are searched, or a Triton
            kernel's tiles, warps, stages, splits and tile order.
        cache: "cold", or "warm" for the second of two runs.
        jobs: The number of worker processes. None means one for each core.
        scheduler: The address of a Dask scheduler, whose workers are used instead.
        progress: Whether to show a progress bar.

    Returns:
        The best configuration, those tied with it, and a table of all that were tried.

    Raises:
        InputError: There is nothing to tune, or no configuration is legal.
    """
    gpu = as_arch(arch)
    trial = Trial(work)
    axes = axes_of(space or {})
    if "arch" in axes:
        raise InputError("tune works on one GPU; compare several with sweep")
    trial.require_sense(grids_of(gpu, axes, cache)[0])
    fixed = {key: values[0] for key, values in axes.items() if len(values) == 1}
    given: Choices = {key: values for key, values in axes.items() if len(values) > 1}

    def point(values: Values) -> Point:
        return Point(gpu, fixed | values, cache)

    choices = given or trial.workload(point({})).choices(gpu)
    if not choices:
        knobs = Knobs(trial.workload(point({})), gpu)
        if knobs.plan.compiled_with:
            trial = TurningTrial(knobs)
            choices = {key: x for key, x in knobs.choices().items() if key not in fixed}
    if not choices:
        raise InputError("there is nothing to tune; give the values to try, as in KEY=2,3,4")
    with workers_for(trial, jobs, scheduler) as pool, progress_bar("tuning", progress) as advance:
        bench = _Bench(trial, point, pool, advance)
        default = [] if given else ranked(bench.run([{}], fast=False))
        starts = [attempt.completed(choices) for attempt in default]
        sampled = distinct(
            search(bench.run, choices, starts, isinstance(trial, TurningTrial)), choices
        )
        exact = _run_finalists(bench, distinct(default, choices), sampled)

    leaders = ranked(exact)
    if not leaders:
        first = [*exact, *sampled][0]
        raise InputError(f"no configuration is legal; the first: {first.outcome.error}")
    best = leaders[0]
    only_sampled = _other_than(exact, sampled)
    listed = _listed(exact, only_sampled)
    frame = as_frame([Point(gpu, x.values, cache) for x in listed], [x.outcome for x in listed])
    exact_values = [attempt.values for attempt in exact]
    frame.insert(len(frame.columns) - 1, "fast", [x.values not in exact_values for x in listed])
    margin = ranking_margin(best.outcome.figures["expected_error"])
    turned = trial.turned(point(best.values))[0] if isinstance(trial, TurningTrial) else {}
    return Tuning(
        workload=trial.workload(point(best.values)).name,
        best=best.values | turned,
        time_us=best.time_us,
        tied=[x.values for x in leaders[1:] if x.time_us <= best.time_us * (1 + margin)],
        margin=margin,
        default_us=default[0].time_us if default else None,
        repeats=len(exact) + len(only_sampled) - len(listed),
        frame=frame,
    )


@dataclass
class _Bench:
    """Simulates and checks the configurations of one workload."""

    trial: Trial
    point: Callable[[Values], Point]
    pool: Pool
    advance: Advance
    done: int = 0
    checked: dict[str, list[Finding]] = field(default_factory=dict)

    def run(self, batch: list[Values], fast: bool = True) -> list[Attempt]:
        outcomes = {}
        total = self.done + len(batch)
        for at, outcome in self.pool.run([Task(self.point(values), fast) for values in batch]):
            outcomes[at] = as_outcome(outcome)
            self.done += 1
            self.advance(self.done, total)
        return [Attempt(values, outcomes[at]) for at, values in enumerate(batch)]

    def faults(self, values: Values) -> list[Finding]:
        key = repr(values)
        if key not in self.checked:
            point = self.point(values)
            self.checked[key] = errors(check(self.trial.workload(point), point.arch()))
        return self.checked[key]


def _run_finalists(bench: _Bench, exact: list[Attempt], sampled: list[Attempt]) -> list[Attempt]:
    """Add runs in exact mode to `exact` until the fastest few all have one."""
    for _ in range(MOST_ROUNDS):
        leaders = ranked([*exact, *_other_than(exact, sampled)])[:FINALISTS]
        batch = [attempt.values for attempt in _other_than(exact, leaders)]
        if not batch:
            break
        exact = _without_faulty_winners(bench, exact + bench.run(batch, fast=False))
    return _without_faulty_winners(bench, exact)


def _without_faulty_winners(bench: _Bench, tried: list[Attempt]) -> list[Attempt]:
    """Make the fastest illegal for as long as it fails `check`: a race can well be fast."""
    while leaders := ranked(tried):
        winner = leaders[0].values
        faults = bench.faults(winner)
        if not faults:
            break
        refused = Outcome(error=faults[0].message)
        tried = [x._replace(outcome=refused) if x.values == winner else x for x in tried]
    return tried


def _other_than(known: list[Attempt], tried: list[Attempt]) -> list[Attempt]:
    """Return the attempts in `tried` whose configuration is not in `known`."""
    known_values = [attempt.values for attempt in known]
    return [attempt for attempt in tried if attempt.values not in known_values]


def _listed(exact: list[Attempt], sampled: list[Attempt]) -> list[Attempt]:
    """Return the rows of the table: exact mode's, then fast mode's, then the illegal ones."""
    leaders = ranked(exact)
    times = {attempt.time_us for attempt in leaders}
    slower = [attempt for attempt in ranked(sampled) if attempt.time_us not in times]
    illegal = [attempt for attempt in (*exact, *sampled) if attempt.outcome.error]
    return [*leaders, *slower, *illegal]


def explain_tuning(tuning: Tuning, top: int = FINALISTS) -> Answer:
    """Say which configuration won and by how much, and rank the `top` fastest."""
    frame = tuning.frame
    legal = legal_rows(frame)
    exact = [row for row in legal if not row["fast"]]
    has_sampled = len(legal) > len(exact)
    best = legal[0]
    error = f"the error of {tuning.margin:.1%}"
    lines = [
        f"Best for {tuning.workload} on {best['arch']}: {named(tuning.best, list(tuning.best))}",
        f"{duration(tuning.time_us)} estimated{_gain(tuning)}. {best['bottleneck']}",
    ]
    if tuning.tied:
        others = counted(len(tuning.tied), "other")
        if has_sampled and len(tuning.tied) == len(exact) - 1:
            others += " or more"
        lines.append(f"Too close to call: {others} within {error}.")
    elif len(exact) > 1:
        lines.append(f"The next is {time_against(exact[1], best)}: more than {error}.")
    lines.append(f"Accuracy: {best['accuracy']}.")

    tried = counted(len(frame) + tuning.repeats, "configuration")
    notes = [
        f"of {tried}, {len(frame) - len(legal):,} were illegal and {tuning.repeats:,} the "
        "same as another; the best passed gpusim check"
    ]
    if has_sampled:
        notes.append(f"the first {len(exact)} rows are from exact mode, the rest from fast mode")
    table = ranking_table([legal], varied(frame), top, ("thread_registers", "spilled_bytes"))
    return Answer("\n".join(lines), tables=[table, _illegal(frame, top)], notes=notes)


def _illegal(frame: "pd.DataFrame", top: int) -> Table:
    """Group the illegal points by their reason, whatever its numbers, with an example of each."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows_of(frame[frame["error"].notna()]):
        groups[re.sub(r"[\d,]+", "", row["error"])].append(row)
    rows = [
        (len(group), named(group[0], varied(frame)), _first_line(group[0]["error"]))
        for group in sorted(groups.values(), key=len, reverse=True)[:top]
    ]
    return Table("Illegal", ("points", "for example", "why"), rows)


def _first_line(reason: str) -> str:
    """Shorten a reason. That of a compiler quotes the source, and has its point at the end."""
    first, *others = reason.strip().splitlines()
    return textwrap.shorten(
        " ... ".join([first, *others[-1:]]), _LONGEST_REASON, placeholder=" ..."
    )


def _gain(tuning: Tuning) -> str:
    if not tuning.default_us:
        return ""
    ratio = tuning.default_us / tuning.time_us
    return f", {ratio:.2f}x as fast as the default" if ratio >= 1.005 else ", as the default"
