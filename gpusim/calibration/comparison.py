"""A workload against a profile of the real kernel."""

import importlib
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from gpusim.arch import ArchLike, as_arch
from gpusim.calibration import gaps, metrics
from gpusim.calibration.identity import Profiled, identify, kernel_pattern
from gpusim.calibration.metrics import METRICS
from gpusim.calibration.saving import save_measurement
from gpusim.profiles import read_profile
from gpusim.profiles.launches import NSIGHT_SYSTEMS
from gpusim.results import Result
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike
from gpusim.trace import Workload, WorkloadLike, as_workload
from gpusim.trace.workload import Plan

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_SHOWN = 8


@dataclass(frozen=True)
class Pair:
    """One launch of the workload, and the profiled runs of it."""

    name: str
    runs: list[Profiled]
    measured: dict[str, float]
    """The median over the runs."""
    simulated: dict[str, float]

    @property
    def gaps(self) -> list[gaps.Gap]:
        return gaps.gaps(self.measured, self.simulated)

    @property
    def counters(self) -> dict[str, tuple[float, float]]:
        """Measured and simulated, for each compared metric that the profile has."""
        return {
            name: (self.measured[name], ours)
            for name in METRICS
            if name in self.measured
            and (ours := gaps.simulated_value(self.simulated, name)) is not None
        }


@dataclass(frozen=True, repr=False)
class Comparison:
    result: Result
    plan: Plan
    rows: list[Profiled]
    pairs: list[Pair]
    """The workload's launches that the profile has."""

    @property
    def absent(self) -> list[str]:
        """The workload's launches that it lacks."""
        found = {row.launch for row in self.rows}
        return [trace.name for at, trace in enumerate(self.plan.traces) if at not in found]

    @property
    def excluded(self) -> list[Profiled]:
        return [row for row in self.rows if row.reason]

    @property
    def measured(self) -> dict[str, float]:
        return metrics.total([pair.measured for pair in self.pairs])

    @property
    def simulated(self) -> dict[str, float]:
        return metrics.total([pair.simulated for pair in self.pairs])

    @property
    def largest_gap(self) -> tuple[Pair, gaps.Gap] | None:
        found = [(pair, gap) for pair in self.pairs for gap in pair.gaps]
        return max(found, key=lambda one: gaps.rank(one[1]), default=None)

    @property
    def unexplained(self) -> str | None:
        """Why calibration must leave this profile out, if it must."""
        reasons = (gaps.unexplained(pair.measured, pair.simulated) for pair in self.pairs)
        return next(filter(None, reasons), None)

    @property
    def availability(self) -> dict[str, int]:
        """For each compared metric, the profile's launches that have a value."""
        names = metrics.BY_PROFILER[self.result.arch.sm.counters]
        return {name: sum(name in row.known for row in self.rows) for name in names}

    def save(self, path: PathLike) -> str:
        """Adds the measurement to a file for `validate` and `calibrate`, and returns its id."""
        if self.absent:
            raise InputError(f"cannot save: the profile has no usable {', '.join(self.absent)}")
        kernels = [pair.runs[0].kernel for pair in self.pairs]
        return save_measurement(path, self.result, self.plan, kernels, self.measured)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each launch and counter. `error` is NaN where nothing was measured but 0."""
        import pandas as pd

        return pd.DataFrame(
            [
                (pair.name, name, real, ours, ours / real - 1 if real else float("nan"))
                for pair in self.pairs
                for name, (real, ours) in pair.counters.items()
            ],
            columns=["launch", "counter", "measured", "simulated", "error"],
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data: what `gpusim compare --json` prints after the verdict."""
        largest = self.largest_gap
        return {
            "format": "gpusim-comparison",
            "version": FORMAT_VERSION,
            "workload": self.result.workload,
            "parameters": self.result.parameters,
            "arch": self.result.arch.name,
            "overrides": self.result.overrides,
            "cache": self.result.cache,
            "largest_gap": largest and {"launch": largest[0].name, **asdict(largest[1])},
            "unexplained": self.unexplained,
            "launches": [
                {
                    "name": pair.name,
                    "kernel": pair.runs[0].kernel,
                    "ids": [run.row.get("id") for run in pair.runs],
                    "counters": {
                        name: {"measured": real, "simulated": ours}
                        for name, (real, ours) in pair.counters.items()
                    },
                }
                for pair in self.pairs
            ],
            "absent": self.absent,
            "profiled": len(self.rows),
            "excluded": [
                {"id": x.row.get("id"), "kernel": x.kernel, "reason": x.reason, "detail": x.detail}
                for x in self.excluded
            ],
            "availability": self.availability,
        }

    def __repr__(self) -> str:
        """The report, which lies above this package and so is imported late."""
        return str(importlib.import_module("gpusim.report.comparison").answer(self))


def compare(
    work: WorkloadLike,
    profile: "PathLike | pd.DataFrame",
    arch: ArchLike = DEFAULT_ARCH,
    cache: Literal["cold", "warm"] = "cold",
    *,
    kernel: str | None = None,
    tile: bool = False,
) -> Comparison:
    """Simulate `work`, and set it beside its launches in a file or a table of `read_profile`'s.

    `kernel` is a regular expression for their names; `tile` admits only CUDA Tile kernels.
    Launches in doubt are excluded, and if that leaves none, InputError says why.
    """
    import pandas as pd

    from gpusim.engine import simulate

    pattern = kernel_pattern(kernel)
    gpu = as_arch(arch)
    workload = as_workload(work)
    frame = profile if isinstance(profile, pd.DataFrame) else read_profile(profile)
    rows = [Profiled(_plain(row)) for row in frame.to_dict("records")]
    plan = workload.plan(gpu)
    result = simulate(Workload(workload.name, lambda _: plan), gpu, cache)
    flushed = cache == "cold" and all(row.text("profiler") != NSIGHT_SYSTEMS for row in rows)
    if flushed and len(plan.traces) > 1:  # Nsight Compute empties the caches before every launch
        simulated = [simulate(trace, gpu).counters for trace in plan.traces]
    else:
        simulated = [metrics.numbers(_plain(x)) for x in result.to_frame().to_dict("records")]
    identify(rows, plan.traces, simulated, gpu, pattern, tile)
    pairs = [
        Pair(trace.name, runs, _median([run.known for run in runs]), simulated[at])
        for at, trace in enumerate(plan.traces)
        if (runs := [row for row in rows if row.launch == at])
    ]
    comparison = Comparison(result, plan, rows, pairs)
    if not pairs:
        raise InputError(_nothing_usable(comparison))
    return comparison


def _plain(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name): value for name, value in row.items()}


def _median(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = [name for name in runs[0] if "_" in name and all(name in run for run in runs)]
    return {name: statistics.median(run[name] for run in runs) for name in names}


def _nothing_usable(comparison: Comparison) -> str:
    rows = comparison.rows
    result = comparison.result
    reasons = Counter(row.reason for row in rows)
    cases = Counter(f"{row.kernel[:60]}: {row.reason}: {row.detail}" for row in rows)
    available = {name: count for name, count in comparison.availability.items() if count}
    lacking = [METRICS[name].label for name in comparison.availability if name not in available]
    tally = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
    return "\n".join(
        [
            f"no usable launch of {result.workload} on {result.arch.name} in the profile; "
            f"{len(rows)} excluded ({tally})",
            *(f"  {count} x {case}" for case, count in cases.most_common(_SHOWN)),
            "Metrics available:",
            *(f"  {count} of {len(rows)}  {name}" for name, count in available.items()),
            *([f"  0 of {len(rows)}  {', '.join(lacking)}"] if lacking else []),
        ]
    )
