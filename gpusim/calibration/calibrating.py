"""From probes and measured launches to an arch file."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpusim.arch import Arch, ArchLike, as_arch, load_arch
from gpusim.arch.counters import TIME
from gpusim.arch.keys import bounds, parameters
from gpusim.arch.saving import save_arch
from gpusim.arch.schema import Provenance
from gpusim.calibration.fitting import Vector, fit, held_out
from gpusim.calibration.gaps import unexplained
from gpusim.calibration.measurements import TUNED_ON, Measurement, read_measurements
from gpusim.calibration.metrics import CLOCK, HBM_READ, HBM_WRITTEN, L2_READS
from gpusim.calibration.probes import MANIFEST
from gpusim.calibration.readings import Probes
from gpusim.calibration.replays import REPLAYS
from gpusim.calibration.runner import Run, running
from gpusim.calibration.scoring import scored
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.files import PathLike

_WEIGHTS = {TIME: 1.0, CLOCK: 1.0, L2_READS: 0.25, HBM_READ: 0.25, HBM_WRITTEN: 0.1}


@dataclass(frozen=True)
class Errors:
    """The mean error in time."""

    rows: int
    before: float
    after: float


@dataclass(frozen=True)
class Calibration:
    base: Arch
    arch: Arch
    read: list[str]
    """The parameters that probes gave directly."""
    fitted: dict[str, float]
    """Those that were fitted, with their standard errors as factors."""
    undetermined: list[str]
    """Those that the data cannot determine. They keep their values."""
    errors: dict[str, Errors]
    """Of the rows that were "fitted" to, and of those "held out"."""
    excluded: dict[str, str]

    def save(self, path: PathLike) -> None:
        save_arch(self.arch, path, self.base, [*self.read, *self.fitted])


def calibrate(
    data: PathLike | Sequence[PathLike],
    arch: ArchLike = DEFAULT_ARCH,
    *,
    keys: Collection[str] | None = None,
    holdout: float = 0.3,
    rounds: int = 2,
    jobs: int | None = 1,
    progress: Callable[[int], None] = lambda simulations: None,
) -> Calibration:
    """Adjust `arch` to folders of probes and to files of measured launches.

    `keys` are the parameters to fit: by default those that were fitted for the H100.
    """
    if not (0 <= holdout < 1 and 0 <= rounds <= 100):
        raise InputError("holdout must be from 0 to below 1, and rounds from 0 to 100")
    base = as_arch(arch)
    readings, rows = _gather([data] if isinstance(data, str | os.PathLike) else data, base)
    start = load_arch(base, readings)
    limits = _limits(
        start, [key for key in _usual_keys(base) if key not in readings] if keys is None else keys
    )
    with running(jobs) as runner:

        def run(some: list[Measurement], gpu: Arch) -> list[Run]:
            runs = []
            for done in runner(some, [gpu] * len(some)):
                runs.append(done)
                progress(1)
            return runs

        reasons = [_unfit(row, done) for row, done in zip(rows, run(rows, start), strict=True)]
        usable = [row for row, reason in zip(rows, reasons, strict=True) if not reason]
        if not usable and not readings:
            raise InputError(
                f"no launch can be used. {rows[0].id}: {reasons[0]}" if rows else "no data"
            )
        apart = held_out([f"{row.family} {row.id}" for row in usable], holdout)
        groups = {
            name: [r for r, out in zip(usable, apart, strict=True) if out == kept_out]
            for name, kept_out in (("fitted", False), ("held out", True))
        }
        training = groups["fitted"]
        found = fit(
            lambda factors: _residuals(training, run(training, _scaled(start, factors))),
            limits if training else {},
            rounds,
        )
        tuned = _scaled(start, found.factors)
        errors = {
            name: Errors(len(some), *(_time_error(some, run(some, gpu)) for gpu in (base, tuned)))
            for name, some in groups.items()
            if some
        }
    origins = dict.fromkeys(readings, Provenance(origin="measured", source="gpusim probe"))
    origins |= dict.fromkeys(
        found.factors, Provenance(origin="fitted", source=f"{len(training)} launches")
    )
    return Calibration(
        base,
        tuned.model_copy(update={"provenance": tuned.provenance | origins}),
        [key for key in readings if key not in found.factors],
        found.errors,
        [key for key in limits if key not in found.factors],
        errors,
        {row.id: reason for row, reason in zip(rows, reasons, strict=True) if reason},
    )


def _gather(paths: Sequence[PathLike], base: Arch) -> tuple[dict[str, Any], list[Measurement]]:
    readings: dict[str, Any] = {}
    rows: list[Measurement] = []
    for path in map(Path, paths):
        if (path / MANIFEST).is_file():
            probes = Probes(path)
            readings = readings | probes.readings(base)
            rows = rows + probes.measurements()
        else:
            rows += read_measurements(path)
    if len(named := sorted({row.arch for row in rows} - {""})) > 1:
        raise InputError(
            f"the launches are from several GPUs ({', '.join(named)}); calibrate each alone"
        )
    return readings, rows


def _usual_keys(arch: Arch) -> list[str]:
    values = arch.values()
    origins = load_arch(TUNED_ON).provenance
    return [key for key, x in origins.items() if x.origin == "fitted" and values.get(key, 0) > 0]


def _limits(arch: Arch, keys: Collection[str]) -> dict[str, tuple[float, float]]:
    """The factors by which each parameter may change."""
    values = arch.values()
    limits = {}
    for key in keys:
        if key not in parameters() or key not in values:
            raise unknown("arch key", key, values)
        if not isinstance(values[key], int | float) or values[key] <= 0 or not bounds(key):
            raise InputError(f"{key} cannot be fitted: that needs a positive number with a range")
        least, most = bounds(key)
        limits[key] = (least / values[key], most / values[key])
    return limits


def _scaled(arch: Arch, factors: Mapping[str, float]) -> Arch:
    values = arch.values()
    changed = {}
    for key, factor in factors.items():
        value = values[key] * factor
        (least, most) = bounds(key)
        value = round(value) if isinstance(values[key], int) else float(f"{value:.4g}")
        changed[key] = min(max(value, least), most)
    return load_arch(arch, changed)


def _unfit(row: Measurement, run: Run) -> str | None:
    measured = {name: value for name, value in row.counters.items() if value is not None}
    if run.error or measured.get(TIME, 0) <= 0:
        return run.error or "it has no time"
    return None if row.workload in REPLAYS else unexplained(measured, run.counters)


def _residuals(rows: Sequence[Measurement], runs: Sequence[Run]) -> Vector:
    """A launch that no longer runs counts as far off."""
    return np.array(
        [
            _WEIGHTS[name] * np.log(np.clip(run.counters.get(name, 0) / measured, 0.1, 10))
            for row, run in zip(rows, runs, strict=True)
            for name, measured in scored(row)
            if name in _WEIGHTS and (name in run.counters or name != CLOCK)
        ]
    )


def _time_error(rows: Sequence[Measurement], runs: Sequence[Run]) -> float:
    ratios = [
        run.counters.get(TIME, 0) / (row.counters[TIME] or 1)
        for row, run in zip(rows, runs, strict=True)
    ]
    return float(np.abs(np.array(ratios) - 1).mean())
