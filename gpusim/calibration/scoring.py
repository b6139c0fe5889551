"""Simulates measured launches, and scores the difference."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusim.arch import ArchLike, load_arch
from gpusim.arch.counters import TIME
from gpusim.calibration.compiled import TUNED_SETS, compiled_rows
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
from gpusim.results.accuracy import ALL, HELD_OUT, WARM
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_FLOORS = {HBM_WRITTEN: METRICS[HBM_WRITTEN].floor}
_WARM_FLOORS = _FLOORS | {HBM_READ: _FLOORS[HBM_WRITTEN]}
"""The profiler itself evicts a few MB between two launches."""


def scored(row: Measurement) -> Iterator[tuple[str, float]]:
    """The counters that were measured above their noise."""
    floors = _WARM_FLOORS if row.cache == "warm" else _FLOORS
    for name, value in row.counters.items():
        if value is not None and value > floors.get(name, 0) and not name.startswith("launch__"):
            yield name, value


def error_of(name: str, measured: float, simulated: float) -> float:
    """Relative; but a hit rate is compared in points."""
    return (simulated - measured) / (100 if name == HIT_RATE else measured)


@dataclass(frozen=True)
class Outcome:
    measurement: Measurement
    arch: str
    """The GPU, and the set if gpusim ships several for it."""
    tuned: bool
    """Whether the model's constants were fitted to this launch."""
    simulated: dict[str, float]
    error: str = ""

    def pairs(self) -> Iterator[tuple[str, float, float]]:
        """Each counter that can be scored, with its measured and simulated values."""
        for name, measured in scored(self.measurement):
            if name in self.simulated:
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
                row = outcome.measurement
                for family in {row.family, ALL, WARM if row.cache == WARM else ALL}:
                    group = groups.setdefault((outcome.arch, family, name), [])
                    group.append((abs(error_of(name, measured, simulated)), outcome))
        scores: dict[str, dict[str, dict[str, dict[str, Any]]]] = {}
        for arch, family, name in sorted(
            groups, key=lambda k: (k[0], k[1] == ALL, k[1] == WARM, k[1], k[2] != TIME)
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

    @property
    def picks(self) -> dict[str, float]:
        """For each study, how much slower than the best the fastest simulated one really is."""
        studies: dict[str, list[tuple[float, float]]] = {}
        for o in self.outcomes:
            if o.measurement.study and (real := o.measurement.counters.get(TIME)) and not o.error:
                studies.setdefault(f"{o.arch} {o.measurement.study}", []).append(
                    (o.simulated[TIME], real)
                )
        best = {name: min(real for _, real in times) for name, times in studies.items()}
        return {
            name: round(min(times)[1] / best[name] - 1, 5)
            for name, times in studies.items()
            if len(times) > 1
        }

    @property
    def sources(self) -> dict[str, dict[str, str]]:
        """By GPU and family: who measured the public tables."""
        sources: dict[str, dict[str, str]] = {}
        for o in self.outcomes:
            if table := TABLES.get(o.measurement.workload):
                sources.setdefault(o.arch, {})[o.measurement.family] = table.source()
        return sources

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": "gpusim-validation",
            "version": FORMAT_VERSION,
            "launches": len(self.outcomes),
            "failures": [{"id": o.measurement.id, "error": o.error} for o in self.failures],
            "archs": self.scores,
            "picks": self.picks,
            "sources": self.sources,
        }

    def to_frame(self) -> "pd.DataFrame":
        """A row for each launch and counter."""
        import pandas as pd

        return pd.DataFrame(
            [
                (
                    o.measurement.id,
                    o.arch,
                    o.measurement.family,
                    name,
                    real,
                    ours,
                    error_of(name, real, ours),
                )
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
    triton: bool = False,
    jobs: int | None = 1,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Validation:
    """Score the launches in `data`, by default those that ship with gpusim.

    `data` are files of measured launches or public tables, or their folders.
    Each runs on the GPU that its line names, or on `arch`. `jobs=None` uses every core.
    With `triton`, it scores the measured Triton kernels instead, from their compiled files.
    """
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if triton and paths:
        raise InputError("the Triton launches are gpusim's own; give no files with them")
    labelled = _chosen(list(compiled_rows()) if triton else _rows(paths, arch), arch, families)
    rows = [row for _, row in labelled]
    archs = {name: load_arch(arch or name, overrides) for name in {row.arch for row in rows}}
    gpus = [archs[row.arch] for row in rows]
    outcomes = list[Outcome]()
    digests = tuned_digests()
    progress(0, len(rows))
    with running(jobs) as runner:
        for (label, row), gpu, run in zip(labelled, gpus, runner(rows, gpus), strict=True):
            tuned = row.digest in digests or label in TUNED_SETS
            name = f"{gpu.name} {HELD_OUT}" if row.workload in TABLES and not tuned else gpu.name
            outcomes.append(Outcome(row, label or name, tuned, *run))
            progress(len(outcomes), len(rows))
    return Validation(outcomes)


def _rows(paths: Sequence[PathLike], arch: ArchLike | None) -> list[tuple[str, Measurement]]:
    """Each with the label of its set, if that ships with gpusim."""
    files: list[tuple[str, PathLike]] = [("", path) for path in paths]
    if not paths:
        name = None if arch is None else load_arch(arch).name
        files = [(x, path) for x, path in bundled_files().items() if name in (None, x.split()[0])]
        if not files:
            raise InputError(f"no measurements of {name} ship with gpusim; give a file of them")
    return [(label, row) for label, path in files for row in _read(path, arch)]


def _chosen(
    rows: list[tuple[str, Measurement]], arch: ArchLike | None, families: Collection[str]
) -> list[tuple[str, Measurement]]:
    known = sorted({row.family for _, row in rows})
    for family in set(families) - set(known):
        raise unknown("family", family, known)
    for _, row in rows:
        if not (row.arch or arch):
            raise InputError(f'{row.id} names no GPU: add "arch" to it, or choose one')
    return [(label, row) for label, row in rows if not families or row.family in families]


def _read(path: PathLike, arch: ArchLike | None) -> list[Measurement]:
    """Of a folder with tables of several GPUs, only those of `arch` if it has any."""
    tables = list(read_tables(path))
    name = None if arch is None else load_arch(arch).name
    tables = [row for row in tables if row.arch == name] or tables
    has_own = os.path.isfile(os.path.join(path, FILE_NAME))
    if os.path.isdir(path) and not (tables or has_own):
        raise InputError(f"{path} holds neither {FILE_NAME} nor a public table that gpusim knows")
    return [*tables, *(read_measurements(path) if has_own or not tables else ())]
