"""The search for a workload's fastest configuration."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gpusim.arch import ArchLike, as_arch
from gpusim.checker import check
from gpusim.results.accuracy import ranking_margin
from gpusim.study.points import Grid, Point, axes_of, grids_of
from gpusim.study.sweeping import as_frame, as_outcome, workers_for
from gpusim.study.trials import Outcome, Subject, Task, Trial
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import Finding, InputError, errors
from gpusim.support.display import Answered
from gpusim.support.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

EXHAUSTIVE = 256
"""A space of no more points is searched whole."""
SEEDED_KEYS = 3
MOST_SEEDS = 128
BEAM = 3
MOST_ROUNDS = 8
FINALISTS = 8

Values = dict[str, Any]
Tried = list[tuple[Values, Outcome]]


@dataclass(frozen=True, repr=False)
class Tuning(Answered):
    """`frame` has every configuration that was tried, the fastest first and the illegal last."""

    workload: str
    best: Values
    time_us: float
    tied: list[Values]
    """Those that are slower than the best by less than `margin`."""
    margin: float
    default_us: float | None
    repeats: int
    """Configurations that are not in `frame`, because they run just as one that is."""
    frame: "pd.DataFrame" = field(compare=False)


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
    """Search in fast mode, run the finalists in exact mode, and check the winner.

    A built-in workload brings its own space: the tuning parameters that were not given. In
    `space`, a parameter with one value is fixed, and those with several are searched instead.
    """
    gpu = as_arch(arch)
    trial = Trial(work)
    axes = axes_of(space or {})
    if "arch" in axes:
        raise InputError("tune works on one GPU; compare several with sweep")
    fixed = {key: x[0] for key, x in axes.items() if len(x) == 1}
    choices: Mapping[str, Sequence[Any]] = {key: x for key, x in axes.items() if len(x) > 1}

    def point(values: Values) -> Point:
        return Point(gpu, fixed | values, cache)

    checked: dict[str, list[Finding]] = {}

    def fault(values: Values) -> list[Finding]:
        if (key := repr(values)) not in checked:
            checked[key] = errors(check(trial.workload(point(values)), point(values).arch()))
        return checked[key]

    trial.require_sense(grids_of(gpu, axes, cache)[0])
    own = not choices
    if own and not (choices := trial.workload(point({})).choices(gpu)):
        raise InputError("there is nothing to tune; give the values to try, as in KEY=2,3,4")
    with (
        workers_for(trial, jobs, scheduler) as workers,
        progress_bar("tuning", progress) as advance,
    ):
        done = 0

        def run(batch: list[Values], fast: bool = True) -> Tried:
            nonlocal done
            found = {}
            total = done + len(batch)
            for at, outcome in workers.run([Task(point(x), fast) for x in batch]):
                found[at] = as_outcome(outcome)
                done = done + 1
                advance(done, total)
            return [(values, found[at]) for at, values in enumerate(batch)]

        default = [x for x in run([{}] * own, fast=False) if not x[1].error]
        tried = _distinct(_search(run, choices, [_named(x, choices) for x in default]), choices)
        exact = _distinct(default, choices)
        for _ in range(MOST_ROUNDS):
            known = [values for values, _ in exact]
            leaders = _ranked([*exact, *(x for x in tried if x[0] not in known)])[:FINALISTS]
            if not (batch := [values for values, _ in leaders if values not in known]):
                break
            exact += run(batch, fast=False)
            exact = _without_faulty_winners(exact, fault)
    exact = _without_faulty_winners(exact, fault)
    if not (ranked := _ranked(exact)):
        raise InputError(f"no configuration is legal; the first: {[*exact, *tried][0][1].error}")
    known = [values for values, _ in exact]
    rest = [x for x in tried if x[0] not in known]
    slower = [x for x in _ranked(rest) if _time(x) not in map(_time, ranked)]
    every = [*ranked, *slower, *(x for x in (*exact, *rest) if x[1].error)]
    frame = as_frame([Point(gpu, x, cache) for x, _ in every], [x for _, x in every])
    frame.insert(len(frame.columns) - 1, "fast", [x not in known for x, _ in every])
    best = ranked[0][0]
    figures = ranked[0][1].figures
    default_us = _time(default[0]) if default else None
    margin = ranking_margin(figures["expected_error"])
    return Tuning(
        trial.workload(point(best)).name,
        best,
        figures["time_us"],
        [x[0] for x in ranked[1:] if _time(x) <= figures["time_us"] * (1 + margin)],
        margin,
        default_us,
        len(exact) + len(rest) - len(every),
        frame,
    )


def _search(
    run: Callable[[list[Values]], Tried], choices: Mapping[str, Sequence[Any]], known: list[Values]
) -> Tried:
    """From many seeds, then one change at a time from the best few, while that helps."""
    if math.prod(map(len, choices.values())) <= EXHAUSTIVE:
        return run(_combinations(choices))
    seeds = _combinations(dict(itertools.islice(choices.items(), SEEDED_KEYS)))
    if not known:  # no defaults are known to fill in the rest
        pick = random.Random(0).choice
        seeds = [{key: pick(x) for key, x in choices.items()} for _ in range(MOST_SEEDS)]
    tried = run(_new([*known, *seeds], []))
    for _ in range(MOST_ROUNDS):
        beam = [(x[0], _named(x, choices)) for x in _ranked(tried)[:BEAM]]
        moves = (
            given | {key: value}
            for given, named in beam
            for key, values in choices.items()
            for value in values
            if key in named and value != named[key]
        )
        if not (batch := _new(moves, [x for x, _ in tried])):
            break
        tried += run(batch)
    return tried


def _combinations(choices: Mapping[str, Sequence[Any]]) -> list[Values]:
    return [dict(zip(choices, x, strict=True)) for x in itertools.product(*choices.values())]


def _new(candidates: Iterable[Values], old: list[Values]) -> list[Values]:
    fresh = {repr(sorted(x.items())): x for x in candidates}
    seen = {repr(sorted(x.items())) for x in old}
    return [x for key, x in fresh.items() if key not in seen]


def _named(trial: tuple[Values, Outcome], choices: Mapping[str, Sequence[Any]]) -> Values:
    """With the defaults that were chosen, so that it can be given back as it is."""
    every = trial[0] | trial[1].settings
    return {key: every[key] for key in choices if every.get(key) is not None}


def _distinct(tried: Tried, choices: Mapping[str, Sequence[Any]]) -> Tried:
    named = [(_named(x, choices), x[1]) for x in tried]
    return list({repr(x[0]): x for x in named}.values())


def _time(trial: tuple[Values, Outcome]) -> float:
    return float(trial[1].figures["time_us"])


def _ranked(tried: Tried) -> Tried:
    """The legal ones. Of those that differ only in what has no effect, the first."""
    legal = [x for x in reversed(tried) if not x[1].error]
    return sorted({repr(x[1].figures): x for x in legal}.values(), key=_time)


def _without_faulty_winners(tried: Tried, faults: Callable[[Values], list[Finding]]) -> Tried:
    """A kernel that races can well be the fastest."""
    while (ranked := _ranked(tried)) and (found := faults(ranked[0][0])):
        refused = Outcome(error=found[0].message)
        tried = [(x, refused if x == ranked[0][0] else outcome) for x, outcome in tried]
    return tried
