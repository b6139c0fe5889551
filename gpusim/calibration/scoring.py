"""Simulates measured launches, and scores the difference."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusim.arch import Arch, ArchLike, load_arch
from gpusim.calibration.measurements import TUNED_ON, Measurement, bundled_files, read_measurements
from gpusim.diagnostics import GpusimError, InputError, unknown
from gpusim.files import PathLike
from gpusim.kernels import workload
from gpusim.results.accuracy import TIME

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
ALL = "all"
_FLOORS = {"dram__bytes_write.sum": 16e6}
"""A profile shows a few MB of writes even for a kernel that makes none."""


@dataclass(frozen=True)
class Outcome:
    measurement: Measurement
    arch: str
    tuned: bool
    """Whether the model's constants were fitted to this launch."""
    simulated: dict[str, float]
    error: str = ""

    def pairs(self) -> Iterator[tuple[str, float, float]]:
        """Each counter that can be scored, with its measured and simulated values."""
        for name, measured in self.measurement.counters.items():
            scorable = name in self.simulated and not name.startswith("launch__")
            if scorable and measured is not None and measured > _FLOORS.get(name, 0):
                yield name, measured, self.simulated[name]


@dataclass(frozen=True)
class Validation:
    outcomes: list[Outcome]

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]

    @property
    def scores(self) -> dict[str, dict[str, dict[str, dict[str, Any]]]]:
        """By GPU, family and counter: statistics of |simulated - measured| / measured."""
        groups: dict[tuple[str, str, str], list[tuple[float, Outcome]]] = {}
        for outcome in self.outcomes:
            for name, measured, simulated in outcome.pairs():
                for family in {outcome.measurement.family, ALL}:
                    group = groups.setdefault((outcome.arch, family, name), [])
                    group.append((abs(simulated - measured) / measured, outcome))
        scores: dict[str, dict[str, dict[str, dict[str, Any]]]] = {}
        for arch, family, name in sorted(
            groups, key=lambda k: (k[0], k[1] == ALL, k[1], k[2] != TIME)
        ):
            errors, outcomes = zip(*groups[arch, family, name], strict=True)
            scores.setdefault(arch, {}).setdefault(family, {})[name] = {
                "count": len(errors),
                "mean": round(float(np.mean(errors)), 5),
                "p90": round(float(np.percentile(errors, 90)), 5),
                "worst": round(max(errors), 5),
                "worst_id": outcomes[int(np.argmax(errors))].measurement.id,
                "tuned": any(outcome.tuned for outcome in outcomes),
            }
        return scores

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": "gpusim-validation",
            "version": FORMAT_VERSION,
            "launches": len(self.outcomes),
            "failures": [{"id": o.measurement.id, "error": o.error} for o in self.failures],
            "archs": self.scores,
        }

    def to_frame(self) -> "pd.DataFrame":
        """A row for each launch and counter."""
        import pandas as pd

        return pd.DataFrame(
            [
                (o.measurement.id, o.arch, o.measurement.family, name, real, ours, ours / real - 1)
                for o in self.outcomes
                for name, real, ours in o.pairs()
            ],
            columns=["id", "arch", "family", "counter", "measured", "simulated", "error"],
        )


def validate(
    data: PathLike | Sequence[PathLike] = (),
    arch: ArchLike | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    families: Collection[str] = (),
    jobs: int | None = 1,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Validation:
    """Score the launches in `data`, by default those that ship with gpusim.

    Each runs on the GPU that its line names, or on `arch`. `jobs=None` uses every core.
    """
    rows = _rows([data] if isinstance(data, str | os.PathLike) else data, arch, families)
    archs = {name: load_arch(arch or name, overrides) for name in {row.arch for row in rows}}
    tuned = {row.model_dump_json() for row in read_measurements(bundled_files()[TUNED_ON])}
    gpus, outcomes = [archs[row.arch] for row in rows], list[Outcome]()
    progress(0, len(rows))
    for row, gpu, (counters, error) in zip(
        rows, gpus, _simulate_all(rows, gpus, jobs), strict=True
    ):
        outcomes.append(Outcome(row, gpu.name, row.model_dump_json() in tuned, counters, error))
        progress(len(outcomes), len(rows))
    return Validation(outcomes)


def _rows(
    paths: Sequence[PathLike], arch: ArchLike | None, families: Collection[str]
) -> list[Measurement]:
    if not paths:
        files = bundled_files()
        if arch is not None and (name := load_arch(arch).name) not in files:
            raise InputError(f"no measurements of {name} ship with gpusim; give a file of them")
        paths = list(files.values()) if arch is None else [files[name]]
    rows = [row for path in paths for row in read_measurements(path)]
    known = sorted({row.family for row in rows})
    for family in set(families) - set(known):
        raise unknown("family", family, known)
    for row in rows:
        if not (row.arch or arch):
            raise InputError(f'{row.id} names no GPU: add "arch" to it, or choose one')
    return [row for row in rows if not families or row.family in families]


def _simulate_all(
    rows: list[Measurement], archs: list[Arch], jobs: int | None
) -> Iterator[tuple[dict[str, float], str]]:
    from gpusim.engine.loop import entry_points

    entry_points()  # compile once, before the workers look for it
    workers = min(jobs or os.cpu_count() or 1, len(rows))
    if workers <= 1:
        yield from map(_simulate, rows, archs)
        return
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, _leave_interrupts_to_the_parent)
    try:
        yield from pool.map(_simulate, rows, archs)
    finally:
        pool.shutdown(cancel_futures=True)


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _simulate(row: Measurement, arch: Arch) -> tuple[dict[str, float], str]:
    from gpusim.engine import simulate

    try:
        return simulate(workload(row.workload, **row.params), arch).counters, ""
    except GpusimError as error:
        return {}, str(error)
