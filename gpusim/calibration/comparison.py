"""A workload set beside a profile of the real kernel, and the text that reports it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from gpusim.arch.counters import TIME
from gpusim.calibration import gaps, metrics
from gpusim.calibration.identity import Profiled, gpu_evidence
from gpusim.calibration.local_memory import local_memory
from gpusim.calibration.metrics import METRICS
from gpusim.calibration.pairs import Pair, formatted, formatted_error, short_name, side_by_side
from gpusim.calibration.saving import save_measurement
from gpusim.profiles.launches import TRACERS
from gpusim.results import Result
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike
from gpusim.support.text.answer import Answer
from gpusim.support.text.tables import Table
from gpusim.trace.workload import Plan

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_MOST_EXCLUDED = 12
_RESOURCES = {
    "launch__registers_per_thread": ("registers", 0),
    "launch__shared_mem_per_block_dynamic": ("smem_bytes", 500),  # exports round it
}


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. It prints as `gpusim compare` does."""

    result: Result
    """The simulated run."""
    plan: Plan
    rows: list[Profiled]
    """Every launch in the profile, used or excluded."""
    pairs: list[Pair]
    """The workload's launches that the profile has, each with its profiled runs."""

    @property
    def absent(self) -> list[str]:
        """The names of the workload's launches that the profile lacks."""
        found = {row.launch for row in self.rows}
        return [trace.name for at, trace in enumerate(self.plan.traces) if at not in found]

    @property
    def excluded(self) -> list[Profiled]:
        """The profiled launches that were left out, each with its reason."""
        return [row for row in self.rows if row.reason]

    @property
    def measured(self) -> dict[str, float]:
        """The measured counters, summed over the launches."""
        return metrics.total([pair.measured for pair in self.pairs])

    @property
    def simulated(self) -> dict[str, float]:
        """The simulated counters, summed over the same launches."""
        return metrics.total([pair.simulated for pair in self.pairs])

    @property
    def largest_gap(self) -> tuple[Pair, gaps.Gap] | None:
        """The most telling gap and its launch, or None if all counters agree."""
        found = [(pair, gap) for pair in self.pairs for gap in pair.gaps]
        return max(found, key=lambda one: gaps.rank(one[1]), default=None)

    @property
    def unexplained(self) -> str | None:
        """Why calibration must leave this profile out, or None if it need not."""
        reasons = (gaps.unexplained(pair.measured, pair.simulated) for pair in self.pairs)
        return next(filter(None, reasons), None)

    @property
    def availability(self) -> dict[str, int]:
        """For each compared metric, how many profiled launches have a value."""
        names = metrics.BY_PROFILER[self.result.arch.sm.counters]
        return {name: sum(name in row.known for row in self.rows) for name in names}

    def save(self, path: PathLike) -> str:
        """Add the measurement to a file for `validate` and `calibrate`, and return its id."""
        if self.absent:
            raise InputError(f"cannot save: the profile has no usable {', '.join(self.absent)}")
        kernels = [pair.runs[0].kernel for pair in self.pairs]
        return save_measurement(path, self.result, self.plan, kernels, self.measured)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each launch and counter. `error` is NaN where 0 was measured."""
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
        """Return what `gpusim compare --json` prints after the verdict."""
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

    @property
    def verdict(self) -> str:
        """The two times, and then the largest gap with its likely cause."""
        return f"{headline(self)}\n{_diagnosis(self)}."

    def __repr__(self) -> str:
        return str(explain_comparison(self))


def explain_comparison(comparison: Comparison) -> Answer:
    rows = comparison.rows
    excluded = comparison.excluded
    cases = Counter((row.reason, short_name(row.kernel), row.detail) for row in excluded)
    reasons = Counter(row.reason for row in excluded)
    why = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
    launches = f"{len(rows) - len(excluded)} used, {len(excluded)} excluded"
    evidence = gpu_evidence(comparison.pairs[0].runs[0], comparison.result.arch)
    checked_by = ", ".join(fact for fact, _ in evidence)
    facts = {
        "launches": f"{launches} ({why})" if why else launches,
        "GPU checked by": checked_by or "nothing: the profile does not say which it was",
        "model's accuracy": comparison.result.accuracy,
    }
    left_out = [(count, *case) for case, count in cases.most_common(_MOST_EXCLUDED)]
    available = [(f"{n} of {len(rows)}", name) for name, n in comparison.availability.items()]
    tables = [
        *map(side_by_side, comparison.pairs),
        Table("Excluded", ("launches", "reason", "kernel", "detail"), left_out),
        Table("Metrics available", ("launches", "metric"), available),
    ]
    return Answer(comparison.verdict, facts, tables, notes=list(_notes(comparison)))


def headline(comparison: Comparison) -> str:
    """Return the line that gives the estimated time and the measured one."""
    result = comparison.result
    pairs = comparison.pairs
    subject = f"{result.workload} on {result.arch.name}"
    if comparison.absent:
        subject += f", {len(pairs)} of its {len(comparison.plan.traces)} launches"
    ours = comparison.simulated[TIME]
    if (real := comparison.measured.get(TIME)) is None:
        return f"{subject}: {formatted(TIME, ours)} estimated; the profile has no time"
    times = f"{formatted(TIME, ours)} estimated, {formatted(TIME, real)} measured"
    return f"{subject}: {times} ({formatted_error(TIME, real, ours)})"


def _diagnosis(comparison: Comparison) -> str:
    if reason := comparison.unexplained:
        return f"Unexplained {reason}. Calibration leaves such a launch out"
    if (largest := comparison.largest_gap) is None:
        count = len(comparison.pairs[0].counters)
        known = len(comparison.availability)
        return f"No gap beyond the model's usual error; metrics compared: {count} of {known}"
    pair, gap = largest
    where = f" of {pair.name}" if len(comparison.pairs) > 1 else ""
    real = formatted(gap.metric, gap.measured)
    ours = formatted(gap.metric, gap.simulated)
    return (
        f"Largest unexplained gap: {METRICS[gap.metric].label}{where}, {real} measured against "
        f"{ours}.\nLikely cause: {gap.cause}"
    )


def _notes(comparison: Comparison) -> Iterator[str]:
    result = comparison.result
    if comparison.absent:
        yield f"the profile has no usable launch of {', '.join(comparison.absent)}"
    profiler = comparison.pairs[0].runs[0].text("profiler")
    if profiler in TRACERS and result.cache == "cold":
        yield f"{profiler} does not empty the caches; for a kernel in a loop, try --cache warm"
    for pair in comparison.pairs:
        if (local := local_memory(pair.measured)).used:
            yield f"{pair.name} has {local.explanation}"
    if compiled := " ".join(_compiled_otherwise(comparison)):
        yield f"the kernel ran with {compiled}; give that to the workload"


def _compiled_otherwise(comparison: Comparison) -> Iterator[str]:
    """Yield the resources of the first real launch that the workload has wrong."""
    first = comparison.pairs[0]
    for name, (parameter, rounding) in _RESOURCES.items():
        real = first.measured.get(name)
        settable = first.runs[0].launch == 0 and parameter in comparison.result.parameters
        if settable and real and abs(real - first.simulated[name]) > rounding:
            yield f"{parameter}={real:.0f}"
