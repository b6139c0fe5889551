"""A whole program set beside a profiler's trace of it, launch by launch."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpusim.arch.counters import TIME
from gpusim.calibration.alignment import MOST_PAIRS, aligned, period, unqualified
from gpusim.calibration.comparison import Comparison, headline
from gpusim.calibration.identity import Profiled, doubts
from gpusim.calibration.pairs import Pair, formatted, formatted_error, medians, short_name
from gpusim.profiles.launches import TRACERS
from gpusim.results.program import ProgramResult
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike
from gpusim.support.text.answer import Answer
from gpusim.support.text.tables import Table
from gpusim.support.text.words import counted, duration

_MOST_ROWS = 15
_MOST_ABSENT = 1 / 3
"""With more launches absent than this, for each that matches, the matches are in doubt."""
_NO_KERNEL = re.compile("Memset|Memcpy")
_UNMATCHED = "unmatched"


def compare_program(
    result: ProgramResult, rows: list[Profiled], pattern: re.Pattern[str] | None
) -> "ProgramComparison":
    """Give each row its launch, or the reason why it has none. Repeated calls are merged."""
    for row in rows:
        found = [x for x in doubts(row, result.arch, pattern) if x[0] != "unknown grid"]
        if found or TIME not in row.known:
            row.exclude(*(found[0] if found else ("n/a metrics", "it has no time")))
    usable = [row for row in rows if not row.reason]
    traces = result.traces
    ours = [at for at, trace in enumerate(traces) if not _NO_KERNEL.match(trace.name)]
    length = period([row.kernel for row in usable], len(ours))
    if length * len(ours) > MOST_PAIRS:
        raise InputError(f"the profile's {length:,} launches are too many; profile fewer calls")
    theirs = [(row.kernel, math.prod(row.shape("grid"))) for row in usable[:length]]
    for row in usable:
        row.exclude(_UNMATCHED, "no launch of the program is of its kind, in its place")
    pairs = []
    for own, other in aligned([(traces[at].name, traces[at].ctas) for at in ours], theirs):
        runs = usable[other::length]
        for run in runs:
            run.admit(ours[own])
        simulated = result._placed[ours[own]].run.counters
        pairs.append(Pair(traces[ours[own]].name, runs, medians(runs), simulated))
    return ProgramComparison(
        result, result._plan, rows, pairs, max(len(usable) // max(length, 1), 1)
    )


@dataclass(frozen=True, repr=False)
class ProgramComparison(Comparison):
    """A Comparison that sums its many launches by kernel."""

    calls: int = 1
    """How many times the profile repeats the program."""

    @property
    def absent(self) -> list[str]:
        """The kernels that the profile lacks. A profile's reader keeps no memsets or copies."""
        return [name for name in super().absent if not _NO_KERNEL.match(name)]

    def save(self, path: PathLike) -> str:
        raise InputError("a program's measurement cannot be saved for calibration; a kernel's can")

    def __repr__(self) -> str:
        ours = sum(pair.simulated[TIME] for pair in self.pairs)
        kernels = [x for x in self.result.launches if not _NO_KERNEL.match(x["kernel"])]
        ours_alone = sum(x["time_us"] for x in kernels) - ours / 1e3
        alone = [row for row in self.rows if row.reason == _UNMATCHED]
        theirs_alone = sum(row.known[TIME] for row in alone) / 1e3 / self.calls
        facts = {
            "matched": f"{len(self.pairs):,} of {counted(len(kernels), 'kernel')}"
            + (f", each the median of {self.calls} calls" if self.calls > 1 else ""),
            "only simulated": f"{len(self.absent):,}, {duration(abs(ours_alone))}",
            "only measured": f"{len(alone) // self.calls:,}, {duration(theirs_alone)}",
            "model's accuracy": self.result.accuracy,
        }
        tables = [self._by_kernel(), self._largest(), _unmatched(self.excluded)]
        return str(Answer(self.verdict, facts, tables, notes=list(self._notes())))

    @property
    def verdict(self) -> str:
        """The two times of the launches that match, and the kernel on which they differ most."""
        if len(self.absent) > _MOST_ABSENT * len(self.pairs):
            lacking = f"The profile lacks {len(self.absent):,} of the program's kernels"
            return f"{headline(self)}\n{lacking}, so it may be that of another program."
        name, pairs = self._groups()[0]
        real, ours = _times(pairs)
        times = f"{formatted(TIME, ours)} estimated against {formatted(TIME, real)}"
        return f"{headline(self)}\nThe largest difference is in {name}: {times}."

    def _groups(self) -> list[tuple[str, list[Pair]]]:
        groups = defaultdict(list)
        for pair in self.pairs:
            groups[pair.name].append(pair)
        return sorted(groups.items(), key=lambda group: -_difference(group[1]))

    def _by_kernel(self) -> Table:
        rows = [
            (short_name(name), _named(pairs[0].runs[0]), len(pairs), *_cells(pairs))
            for name, pairs in self._groups()[:_MOST_ROWS]
        ]
        header = ("kernel", "in the profile", "launches", "measured", "estimated", "error")
        return Table("By kernel, the largest differences first", header, rows)

    def _largest(self) -> Table:
        launches = self.result.launches
        rows = []
        for pair in sorted(self.pairs, key=lambda pair: -_difference([pair]))[:_MOST_ROWS]:
            index = pair.runs[0].launch or 0
            rows.append(
                (f"#{index}", short_name(pair.name), launches[index]["op"], *_cells([pair]))
            )
        header = ("launch", "kernel", "op", "measured", "estimated", "error")
        return Table("By launch, the largest differences first (--json has all)", header, rows)

    def _notes(self) -> Iterator[str]:
        profiler = self.pairs[0].runs[0].text("profiler")
        if profiler not in TRACERS:
            yield f"{profiler} may time each launch apart, and the program's run in their places"
        elif self.result.cache == "cold":
            yield "for a call that follows another, try --cache warm"
        if any(_NO_KERNEL.match(trace.name) for trace in self.plan.traces):
            yield "memsets and copies are left out on both sides"


def _named(row: Profiled) -> str:
    return short_name(unqualified(row.kernel))


def _times(pairs: Sequence[Pair]) -> tuple[float, float]:
    return sum(x.measured[TIME] for x in pairs), sum(x.simulated[TIME] for x in pairs)


def _difference(pairs: Sequence[Pair]) -> float:
    real, ours = _times(pairs)
    return abs(ours - real)


def _cells(pairs: Sequence[Pair]) -> tuple[str, str, str]:
    real, ours = _times(pairs)
    return formatted(TIME, real), formatted(TIME, ours), formatted_error(TIME, real, ours)


def _unmatched(rows: Sequence[Profiled]) -> Table:
    groups = defaultdict(list)
    for row in rows:
        groups[_named(row), row.reason].append(row.known.get(TIME, 0.0))
    longest = sorted(groups.items(), key=lambda group: -sum(group[1]))[:_MOST_ROWS]
    cells = [(name, len(x), formatted(TIME, sum(x)), reason) for (name, reason), x in longest]
    return Table("In the profile alone", ("kernel", "launches", "measured", "reason"), cells)
