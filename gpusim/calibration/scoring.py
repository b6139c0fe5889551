"""Simulates measured launches, and scores the difference."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusim.arch import ArchLike, load_arch
from gpusim.arch.counters import TIME
from gpusim.calibration.compiled import TUNED_SETS, compiled_rows
from gpusim.calibration.launches import ROWS, holds_launches, read_launches
from gpusim.calibration.measurements import (
    FILE_NAME,
    Measurement,
    bundled_files,
    read_measurements,
    tuned_digests,
)
from gpusim.calibration.metrics import HBM_READ, HBM_WRITTEN, HIT_RATE, METRICS
from gpusim.calibration.published import TABLES, read_tables
from gpusim.calibration.runner import running
from gpusim.results.accuracy import ALL, DEFAULT_TIME, HELD_OUT, WARM, bound_of
from gpusim.support.defaults import Timing
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_FLOORS = {HBM_WRITTEN: METRICS[HBM_WRITTEN].floor}
_WARM_FLOORS = _FLOORS | {HBM_READ: _FLOORS[HBM_WRITTEN]}
"""The profiler itself evicts a few MB between two launches."""


def scored(row: Measurement) -> Iterator[tuple[str, float]]:
    """Yield the counters that were measured above their noise, with their values."""
    floors = _WARM_FLOORS if row.cache == "warm" else _FLOORS
    for name, value in row.counters.items():
        if value is not None and value > floors.get(name, 0) and not name.startswith("launch__"):
            yield name, value


def error_of(name: str, measured: float, simulated: float) -> float:
    """Return the relative error, or for a hit rate the difference as a share of all accesses."""
    return (simulated - measured) / (100 if name == HIT_RATE else measured)


@dataclass(frozen=True)
class Outcome:
    """A measured launch and its simulation."""

    measurement: Measurement
    arch: str
    """The GPU's name, followed by the set's if gpusim ships several for that GPU."""
    tuned: bool
    """Whether the model's constants were fitted to this launch."""
    simulated: dict[str, float]
    error: str = ""
    kind: str = ""
    interval_us: tuple[float, float] | None = None
    """For a compiled kernel, these two are its kind and the interval that its result gave."""

    def pairs(self) -> Iterator[tuple[str, float, float]]:
        """Yield each counter that can be scored, with its measured and simulated values."""
        for name, measured in scored(self.measurement):
            if name in self.simulated:
                yield name, measured, self.simulated[name]


@dataclass(frozen=True)
class Validation:
    """What `validate` found: an outcome for each launch, and the scores that follow."""

    outcomes: list[Outcome]

    @property
    def failures(self) -> list[Outcome]:
        """The launches that could not be simulated."""
        return [outcome for outcome in self.outcomes if outcome.error]

    @property
    def scores(self) -> dict[str, dict[str, dict[str, dict[str, Any]]]]:
        """The statistics of |simulated - measured| / measured, by GPU, family and counter."""
        groups: dict[tuple[str, str, str], list[tuple[float, Outcome]]] = {}
        for outcome in self.outcomes:
            for name, measured, simulated in outcome.pairs():
                row = outcome.measurement
                families = {row.family, ALL, WARM} if row.cache == WARM else {row.family, ALL}
                for family in families:
                    group = groups.setdefault((outcome.arch, family, name), [])
                    group.append((abs(error_of(name, measured, simulated)), outcome))
        scores: dict[str, dict[str, dict[str, dict[str, Any]]]] = {}
        for arch, family, name in sorted(groups, key=lambda key: _listing_order(*key)):
            errors, outcomes = zip(*groups[arch, family, name], strict=True)
            scores.setdefault(arch, {}).setdefault(family, {})[name] = {
                "count": len(errors),
                "mean": round(float(np.mean(errors)), 5),
                "p90": round(float(np.percentile(errors, 90)), 5),
                "worst": round(max(errors), 5),
                "worst_id": outcomes[int(np.argmax(errors))].measurement.id,
                "tuned": any(outcome.tuned for outcome in outcomes),
                **({"bound": _bound(name, outcomes)} if name in (TIME, DEFAULT_TIME) else {}),
            }
        return scores

    @property
    def intervals(self) -> dict[str, dict[str, Any]]:
        """By GPU, how many of the compiled kernels' intervals held the measured time."""
        found: dict[str, list[tuple[bool, float]]] = {}
        for outcome in self.outcomes:
            measured = outcome.measurement.counters.get(TIME)
            if measured and outcome.interval_us:
                low, high = (1e3 * end for end in outcome.interval_us)
                half_width = (high - low) / 2 / outcome.simulated[TIME]
                found.setdefault(outcome.arch, []).append((low <= measured <= high, half_width))
        return {
            arch: {
                "count": len(rows),
                "held": sum(held for held, _ in rows),
                "median_half_width": round(float(np.median([width for _, width in rows])), 5),
            }
            for arch, rows in found.items()
        }

    @property
    def picks(self) -> dict[str, float]:
        """For each study, how much slower than the best the simulator's pick really is."""
        studies: dict[str, list[tuple[float, float]]] = {}
        for outcome in self.outcomes:
            row = outcome.measurement
            real = row.counters.get(TIME)
            if row.study and real and not outcome.error:
                times = studies.setdefault(f"{outcome.arch} {row.study}", [])
                times.append((outcome.simulated[TIME], real))
        best = {name: min(real for _, real in times) for name, times in studies.items()}
        return {
            name: round(min(times)[1] / best[name] - 1, 5)
            for name, times in studies.items()
            if len(times) > 1
        }

    @property
    def sources(self) -> dict[str, dict[str, str]]:
        """Who measured the public tables, by GPU and family."""
        sources: dict[str, dict[str, str]] = {}
        for outcome in self.outcomes:
            if table := TABLES.get(outcome.measurement.workload):
                sources.setdefault(outcome.arch, {})[outcome.measurement.family] = table.source()
        return sources

    def to_dict(self) -> dict[str, Any]:
        """Return what `gpusim validate --json` prints."""
        return {
            "format": "gpusim-validation",
            "version": FORMAT_VERSION,
            "launches": len(self.outcomes),
            "failures": [
                {"id": outcome.measurement.id, "error": outcome.error} for outcome in self.failures
            ],
            "archs": self.scores,
            "intervals": self.intervals,
            "picks": self.picks,
            "sources": self.sources,
        }

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each launch and counter."""
        import pandas as pd

        return pd.DataFrame(
            [
                (
                    outcome.measurement.id,
                    outcome.arch,
                    outcome.measurement.family,
                    name,
                    real,
                    ours,
                    error_of(name, real, ours),
                )
                for outcome in self.outcomes
                for name, real, ours in outcome.pairs()
            ],
            columns=["id", "arch", "family", "counter", "measured", "simulated", "error"],
        )


def _bound(name: str, outcomes: Sequence[Outcome]) -> float | None:
    ratios = [
        ours / real for x in outcomes for key, real, ours in x.pairs() if key == name and ours
    ]
    bound = bound_of(ratios)
    return bound and round(bound, 5)


def _listing_order(arch: str, family: str, counter: str) -> tuple[str, bool, bool, str, bool]:
    """List the totals after the families, and the time before the other counters."""
    return arch, family == ALL, family == WARM, family, counter != TIME


def validate(
    data: PathLike | Sequence[PathLike] = (),
    arch: ArchLike | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    families: Collection[str] = (),
    triton: bool = False,
    timing: Timing = "auto",
    jobs: int | None = 1,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Validation:
    """Simulate measured launches, and score the simulator against them.

    Args:
        data: Files of measured launches, public tables, folders of either, or folders of
            compiled launches with a `launches.jsonl`. By default, the measurements that ship with
            gpusim.
        arch: The GPU to simulate. By default, the one that each launch names.
        overrides: Changes to that GPU, by arch key.
        families: The families of kernels to score. By default, all.
        triton: Whether to score gpusim's measured Triton kernels instead, from their compiled
            files.
        timing: What times Triton kernels, as for `simulate`.
        jobs: The number of worker processes. None means one for each core.
        progress: Is called with the number of launches done and their total.

    Returns:
        The errors by GPU, family and counter. A launch that cannot be simulated is listed among the
            `failures`.

    Raises:
        InputError: A file cannot be read, a family is unknown, or a launch names no GPU.
    """
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if triton and paths:
        raise InputError("the Triton launches are gpusim's own; give no files with them")
    with tempfile.TemporaryDirectory() as scratch:
        found = list(compiled_rows()) if triton else _rows(paths, arch, Path(scratch))
        return _scored(_chosen(found, arch, families), arch, overrides, timing, jobs, progress)


def _scored(
    labelled: list[tuple[str, Measurement]],
    arch: ArchLike | None,
    overrides: Mapping[str, Any] | None,
    timing: Timing,
    jobs: int | None,
    progress: Callable[[int, int], None],
) -> Validation:
    rows = [row for _, row in labelled]
    archs = {name: load_arch(arch or name, overrides) for name in {row.arch for row in rows}}
    gpus = [archs[row.arch] for row in rows]
    outcomes = list[Outcome]()
    digests = tuned_digests()
    progress(0, len(rows))
    with running(jobs, timing) as runner:
        for (label, row), gpu, run in zip(labelled, gpus, runner(rows, gpus), strict=True):
            tuned = row.digest in digests or label in TUNED_SETS
            name = f"{gpu.name} {HELD_OUT}" if row.workload in TABLES and not tuned else gpu.name
            outcomes.append(Outcome(row, label or name, tuned, *run))
            progress(len(outcomes), len(rows))
    return Validation(outcomes)


def _rows(
    paths: Sequence[PathLike], arch: ArchLike | None, scratch: Path
) -> list[tuple[str, Measurement]]:
    """Return the launches to score, each with the label of its set if that ships with gpusim."""
    files: list[tuple[str, PathLike]] = [("", path) for path in paths]
    if not paths:
        name = None if arch is None else load_arch(arch).name
        files = [(x, path) for x, path in bundled_files().items() if name in (None, x.split()[0])]
        if not files:
            raise InputError(f"no measurements of {name} ship with gpusim; give a file of them")
    return [(label, row) for label, path in files for row in _read(path, arch, scratch)]


def _chosen(
    rows: list[tuple[str, Measurement]], arch: ArchLike | None, families: Collection[str]
) -> list[tuple[str, Measurement]]:
    """Return the rows of these families, after checking that every row has a GPU to run on."""
    known = sorted({row.family for _, row in rows})
    for family in set(families) - set(known):
        raise unknown("family", family, known)
    for _, row in rows:
        if not (row.arch or arch):
            raise InputError(f'{row.id} names no GPU: add "arch" to it, or choose one')
    return [(label, row) for label, row in rows if not families or row.family in families]


def _read(path: PathLike, arch: ArchLike | None, scratch: Path) -> list[Measurement]:
    """Read a path's launches. Of tables for several GPUs, keep those of `arch` if there are any."""
    if holds_launches(path):
        return read_launches(path, scratch)
    tables = list(read_tables(path))
    name = None if arch is None else load_arch(arch).name
    tables = [row for row in tables if row.arch == name] or tables
    has_own = os.path.isfile(os.path.join(path, FILE_NAME))
    if os.path.isdir(path) and not (tables or has_own):
        raise InputError(
            f"{path} holds neither {FILE_NAME}, {ROWS} nor a public table that gpusim knows"
        )
    return [*tables, *(read_measurements(path) if has_own or not tables else ())]
