"""Every point of a space, simulated on all cores or on a cluster."""

import contextlib
from typing import TYPE_CHECKING

from gpusim.study.cluster import Cluster
from gpusim.study.journal import Journal
from gpusim.study.points import Archs, Point, Space, grids_of
from gpusim.study.trials import Outcome, Subject, Task, Trial
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike
from gpusim.support.progress import progress_bar
from gpusim.support.workers import WorkerLostError, Workers

if TYPE_CHECKING:
    import pandas as pd

Pool = Workers[Task, Outcome] | Cluster[Task, Outcome]

_ALWAYS = ("time_us", "cycles", "bound_by", "bottleneck", "expected_error", "accuracy")


def sweep(
    work: Subject,
    arch: Archs = DEFAULT_ARCH,
    space: Space | None = None,
    cache: str = "cold",
    *,
    fast: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    store: PathLike | None = None,
    progress: bool = True,
) -> "pd.DataFrame":
    """A row for each point: its parameters, `arch`, `time_us`, counters and `error`.

    `space` gives the values to try, as in `{"stages": [2, 3], "l2.size_bytes": ["1x", "2x"]}`;
    `arch` may be a list. An illegal point is a row whose `error` says why. `store` names a file
    that takes each result as it finishes, and from which a later call takes what still holds.
    """
    trial = Trial(work)
    grids = grids_of(arch, {} if space is None else space, cache)
    for grid in grids:
        trial.require_sense(grid)
    points = [point for grid in grids for point in grid]
    outcomes = [Outcome()] * len(points)
    reused = 0
    with contextlib.ExitStack() as stack:
        stack.enter_context(workers := workers_for(trial, jobs, scheduler))
        journal = None if store is None else stack.enter_context(Journal(store))
        stored = [journal.get(point, fast) if journal else None for point in points]
        tasks = [
            Task(point, fast, known.digest if known else "" if journal else None)
            for point, known in zip(points, stored, strict=True)
        ]
        advance = stack.enter_context(progress_bar("sweeping", progress))
        advance(0, len(tasks))
        for done, (at, found) in enumerate(workers.run(tasks), 1):
            outcome = as_outcome(found)
            known = stored[at]
            if known and not outcome.figures and outcome.error == known.error:
                outcome = known
                reused = reused + 1
            elif journal:
                journal.add(points[at], fast, outcome)
            outcomes[at] = Outcome(outcome.figures, outcome.error)
            advance(done, len(tasks))
    frame = as_frame(points, outcomes)
    frame.attrs["reused"] = reused
    return frame


def workers_for(trial: Trial, jobs: int | None, scheduler: str | None) -> Pool:
    from gpusim.engine import compile_engine

    if scheduler is None:
        workers = Workers(trial, jobs)
        compile_engine()  # compile once, before the workers look for it
        return workers
    if jobs is not None:
        raise InputError("give jobs or a scheduler: a cluster's workers set their own number")
    return Cluster(trial.prepared, scheduler)


def as_outcome(found: Outcome | WorkerLostError) -> Outcome:
    return found if isinstance(found, Outcome) else Outcome(error=str(found))


def as_frame(points: list[Point], outcomes: list[Outcome]) -> "pd.DataFrame":
    """The columns up to `arch` name the point."""
    import pandas as pd

    names = dict.fromkeys(key for point in points for key in point.values)
    figures = dict.fromkeys([*_ALWAYS, *(key for x in outcomes for key in x.figures)])
    for name in names.keys() & {*figures, "error"}:
        raise InputError(f"a parameter called {name} would hide that column of the results")
    columns = {name: _column([point.values.get(name) for point in points]) for name in names}
    columns["arch"] = pd.Series([point.base.name for point in points])
    for name in figures:
        values = [x.figures.get(name) for x in outcomes]
        columns[name] = pd.Series(
            values, dtype=None if any(x is not None for x in values) else float
        )
    columns["error"] = pd.Series([x.error for x in outcomes], dtype=object)
    return pd.DataFrame(columns)


def _column(values: list[object]) -> "pd.Series":
    """Where a grid lacks a parameter, the others' whole numbers stay whole."""
    import pandas as pd

    return pd.Series(values, dtype=object if any(x is None for x in values) else None)
