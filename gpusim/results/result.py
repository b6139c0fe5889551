"""The Result, which says how long a run took and why."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

from gpusim.arch import Arch
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.arch.ties import tie_findings
from gpusim.results import breakdown, nsight, rocprof
from gpusim.results.accuracy import Accuracy, Shortcuts, accuracy, shortcut_accuracy
from gpusim.results.assumptions import Assumption, assumptions
from gpusim.results.causes import Diagnosis, diagnose
from gpusim.results.kinds import Kind, kind_of
from gpusim.results.limits import Limit, limit_of
from gpusim.results.lines import SourceLine, source_lines
from gpusim.results.listing import ListedInstruction, Stall, listing, oversized, stalls
from gpusim.results.records import LaunchRecord, ratio, total
from gpusim.results.roofline import Roofline, roofline
from gpusim.results.shared import SharedUse, shared_uses
from gpusim.results.timeline import Timeline, timelines
from gpusim.results.verdict import Verdict, bottleneck
from gpusim.support.diagnostics import Finding, unknown
from gpusim.support.files import PathLike
from gpusim.trace import Trace
from gpusim.trace.workload import Plan, Workload

if TYPE_CHECKING:
    import pandas as pd

FORMAT = "gpusim-result"
FORMAT_VERSION = 1
_MOST_CAUSES = 2
Table = Literal[
    "counters",
    "units",
    "tensors",
    "roles",
    "source_lines",
    "launches",
    "listing",
    "stalls",
    "assumptions",
]


@dataclass(frozen=True)
class Waste:
    """The work that a run did beyond what its job needs.

    The bytes are those read from HBM plus those stored, and the shares are of what was done.
    """

    useful_flops: int
    executed_flops: int
    wasted_flops_share: float
    useful_bytes: int
    moved_bytes: int
    wasted_bytes_share: float


@dataclass(frozen=True, repr=False)
class Result:
    """A simulated run of a workload on a GPU, as `simulate` returns it.

    Times, hit rates and traffic beyond the SM are estimates, and `accuracy` says how good. Printing
    a result gives the text of `gpusim run`, and a notebook shows its report.
    """

    workload: str
    """The workload's name."""
    _plan: Plan
    arch: Arch
    """The GPU that it ran on."""
    cache: Literal["cold", "warm", "shared"]
    """The state of the caches at the start. "shared" is what other launches left on a Device."""
    _launches: list[LaunchRecord] = field(default_factory=list)
    shortcuts: Shortcuts | None = None
    """What the run left out, or None in exact mode if that was nothing."""
    _work: Workload | None = field(default=None, compare=False)
    """What was run, for advice to vary. It holds the user's code, so a pickle leaves it out."""
    _source: object = field(default=None, compare=False)
    """The `source` of its plan, for the report's checker. A pickle leaves it out too."""
    _findings: tuple[Finding, ...] = ()
    """The warnings about the way in which it was launched."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_work": None, "_source": None}

    @property
    def parameters(self) -> dict[str, Any]:
        """The workload's parameters as given, with the defaults that were chosen for this GPU."""
        return dict(self._plan.parameters)

    @property
    def overrides(self) -> dict[str, Any]:
        """The GPU's parameters that were changed for this run."""
        values = self.arch.values()
        provenance = self.arch.provenance
        return {key: values[key] for key in values if provenance[key].origin == "override"}

    @property
    def traces(self) -> list[Trace]:
        """The launches that were run, in order."""
        return list(self._plan.traces)

    @property
    def compiled(self) -> bool:
        """Whether a compiler made the launches from the user's own source."""
        return any(trace.conventions.from_source for trace in self._plan.traces)

    @property
    def time_us(self) -> float:
        """The time of all launches together in microseconds, with their launch overhead."""
        return sum(launch.time_ps for launch in self._launches) / 1e6

    @property
    def cycles(self) -> int:
        """The time of all launches together, in cycles of the fastest SM clock."""
        return sum(launch.cycles for launch in self._launches)

    @cached_property
    def counters(self) -> dict[str, float]:
        """The counters of all launches together, under the names of the GPU's own profiler.

        Those are Nsight Compute's for NVIDIA and rocprof's for AMD, in base units.
        """
        return self._counters(self._launches)

    def _counters(self, launches: list[LaunchRecord]) -> dict[str, float]:
        profiler = rocprof if self.arch.sm.counters == "rocprof" else nsight
        return dict(profiler.counters(launches, self.arch))

    @property
    def flops(self) -> int:
        """The floating-point operations that the tensor cores executed."""
        return round(total(self._launches, "flops"))

    @property
    def lines(self) -> int:
        """The number of cache-line requests that the SMs made."""
        return round(total(self._launches, "requests"))

    @property
    def bottleneck(self) -> str:
        """A sentence that says what limits the run, and one for each clear cause behind that."""
        causes = [
            cause
            for cause in self._diagnosis.causes
            if cause.is_clear and (cause.kind, self.bound_by) != ("idle SMs", "parallelism")
        ][:_MOST_CAUSES]
        # Spills make every unit's load misleading, so they are named before it.
        first = [cause.sentence for cause in causes if cause.kind == "spill"]
        others = [cause.sentence for cause in causes if cause.kind != "spill"]
        return " ".join([*first, self._verdict.sentence, *others])

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        return diagnose(self._launches, self._plan, self.arch)

    @property
    def bound_by(self) -> str:
        """The bottleneck in short: a unit, "translation", "latency", "parallelism" or "launch"."""
        return self._verdict.bound

    @cached_property
    def _verdict(self) -> Verdict:
        return bottleneck(self._launches, self.arch)

    @cached_property
    def limit(self) -> Limit | None:
        """The arch key that holds the run back most, and why. None if nothing was launched."""
        return limit_of(self._launches, self.arch)

    @property
    def limited_by(self) -> str:
        """That key alone, such as "l1.writes_in_flight"."""
        return self.limit.key if self.limit else ""

    @property
    def warnings(self) -> list[Finding]:
        """What may make the run another experiment than the one that was meant."""
        return [*tie_findings(self.arch), *self._findings, *oversized(self._launches, self.arch)]

    @property
    def dirty_bytes(self) -> int:
        """About how much of a cold run's output is still in the caches at its end, and not in HBM.

        It is 0 for any other run, which has paid for what was left before it.
        """
        if self.cache != "cold":
            return 0
        tensors = breakdown.tensors(self._launches)
        stored = sum(min(x.stored_bytes, x.size_bytes) for x in tensors)
        left = stored - sum(x.hbm_written_bytes for x in tensors)
        last = self.arch.l3 or self.arch.l2
        return max(min(left, last.size_bytes * min(last.dirty_ways, last.ways) // last.ways), 0)

    @property
    def write_back_us(self) -> float:
        """The time that `dirty_bytes` would take at HBM's peak, which `time_us` leaves out."""
        return self.dirty_bytes / self.arch.hbm.peak_bytes_per_second * 1e6

    @property
    def accuracy(self) -> str:
        """The measured error of the time for this GPU and kind of kernel, or "unvalidated"."""
        return "; ".join([*(x.text for x in self._errors), *self._plan.caveats])

    @property
    def expected_error(self) -> float | None:
        """The mean error that `accuracy` quotes, fast mode's included. None if unvalidated."""
        means = [x.mean for x in self._errors if x.mean is not None]
        return math.hypot(*means) if len(means) == len(self._errors) else None

    @property
    def interval_us(self) -> tuple[float, float] | None:
        """The (low, high) times meant to hold nine measurements in ten. None if unvalidated."""
        bounds = [x.bound for x in self._errors if x.bound is not None]
        if len(bounds) < len(self._errors):
            return None
        factor = math.exp(math.hypot(*bounds))
        return self.time_us / factor, self.time_us * factor

    @property
    def _gpu_alone(self) -> Arch:
        """The GPU on which to run it again by itself."""
        return self.arch

    @property
    def _kind(self) -> Kind:
        return kind_of(self._launches)

    @cached_property
    def _errors(self) -> list[Accuracy]:
        measured = accuracy(self.arch, self._plan.family, self._kind, self.cache, self.time_us)
        if self.shortcuts is None:
            return [measured]
        return [measured, shortcut_accuracy(self.arch, self.shortcuts, self.compiled)]

    @property
    def units(self) -> list[breakdown.Unit]:
        """The load on each hardware unit, from the SM's pipes down to HBM."""
        return breakdown.units(self._launches, self.arch)

    @property
    def tensors(self) -> list[breakdown.TensorTraffic]:
        """The traffic of each tensor at each level of memory."""
        return breakdown.tensors(self._launches)

    @property
    def roles(self) -> list[breakdown.Activity]:
        """The share of each role's time that each activity takes, the longest first."""
        return breakdown.roles(self._launches)

    @property
    def source_lines(self) -> list[SourceLine]:
        """The time, traffic and bank conflicts of each line of the kernel's source."""
        return source_lines(self._launches, self.arch)

    @cached_property
    def listing(self) -> list[ListedInstruction]:
        """For machine code, each instruction's executions, time, stall reasons and traffic."""
        return listing(self._launches, self.arch)

    @property
    def stalls(self) -> list[Stall]:
        """For machine code, why warps wait, in Nsight Compute's terms and the largest first."""
        return stalls(self.listing)

    @property
    def assumptions(self) -> list[Assumption]:
        """For machine code, the conditions that depended on unknown data, and what was assumed."""
        return assumptions(self._launches)

    @property
    def shared_accesses(self) -> list[SharedUse]:
        """The loads and stores of shared memory, those with the most bank conflicts first."""
        return shared_uses(self._launches, self.arch)

    @property
    def roofline(self) -> Roofline:
        """The run's rates beside the peaks of the tensor cores, of L2 and of HBM."""
        return roofline(self._launches, self.arch)

    @property
    def timeline(self) -> list[Timeline]:
        """A timeline for each launch, or an empty list if the run recorded none."""
        return timelines(self._launches, self.arch)

    @property
    def launches(self) -> list[dict[str, Any]]:
        """A dict for each launch, with its start, time, shape, resources and occupancy."""
        return [
            {
                "kernel": launch.trace.name,
                "start_us": (launch.start_ps - self._launches[0].start_ps) / 1e6,
                "time_us": launch.time_ps / 1e6,
                "grid": list(launch.trace.grid),
                "cluster": launch.trace.cluster,
                "warps": launch.trace.warps,
                "registers": launch.trace.registers,
                "smem_bytes": launch.trace.shared_bytes,
                "ctas_per_sm": launch.occupancy.ctas,
                "limiter": launch.occupancy.limiter,
                "waves": launch.trace.ctas / (launch.occupancy.ctas * self.arch.sm.count),
            }
            for launch in self._launches
        ]

    @property
    def waste(self) -> Waste | None:
        """The work beyond what the job needs, or None if the workload does not state that need."""
        if (useful := self._plan.useful) is None:
            return None
        sectors = total(self._launches, "hbm_reads") + total(self._launches, "l2_writes")
        moved = round(sectors) * SECTOR_BYTES
        flops = self.flops
        return Waste(
            useful.flops,
            flops,
            ratio(max(flops - useful.flops, 0), flops),
            useful.bytes,
            moved,
            ratio(max(moved - useful.bytes, 0), moved),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the result as the plain data that `gpusim run --json` prints."""
        return self._summary() | {
            "tensors": [asdict(tensor) for tensor in self.tensors],
            "roles": [asdict(activity) for activity in self.roles],
            "source_lines": [asdict(line) for line in self.source_lines],
            "stalls": [asdict(stall) for stall in self.stalls],
            "listing": [asdict(instruction) for instruction in self.listing],
        }

    def _summary(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "workload": self.workload,
            "parameters": self.parameters,
            "arch": self.arch.name,
            "overrides": self.overrides,
            "cache": self.cache,
            "time_us": self.time_us,
            "interval_us": self.interval_us and list(self.interval_us),
            "cycles": self.cycles,
            "accuracy": self.accuracy,
            "expected_error": self.expected_error,
            "shortcuts": self.shortcuts and asdict(self.shortcuts),
            "bound_by": self.bound_by,
            "bottleneck": self.bottleneck,
            "limited_by": self.limited_by,
            "limit": self.limit and asdict(self.limit),
            "warnings": [asdict(x) | {"schedule": list(x.schedule)} for x in self.warnings],
            "dirty_bytes": self.dirty_bytes,
            "write_back_us": self.write_back_us,
            "counters": self.counters,
            "waste": asdict(waste) if (waste := self.waste) else None,
            "launches": self.launches,
            "units": [asdict(unit) for unit in self.units],
            "assumptions": [asdict(assumption) for assumption in self.assumptions],
        }

    def to_frame(self, table: Table = "counters") -> "pd.DataFrame":
        """Return one of the result's tables as a pandas DataFrame.

        Args:
            table: "counters", which has a row for each launch; or "units", "tensors", "roles",
                "source_lines", "launches", "listing", "stalls" or "assumptions".

        Raises:
            InputError: If there is no such table.
        """
        import pandas as pd

        if table == "counters":
            return pd.DataFrame(
                [{"kernel": one.trace.name, **self._counters([one])} for one in self._launches]
            )
        if table not in get_args(Table):
            raise unknown("table", table, get_args(Table))
        return pd.DataFrame(getattr(self, table))

    # What a person looks at is made in gpusim.report, which lies above this package. The import
    # contract declares these upward imports as an exception.

    def to_html(self) -> str:
        """Return the report as one self-contained page. This runs `advise` and `check`."""
        from gpusim.report.page import as_page

        return as_page(self)

    def save_report(self, path: PathLike) -> None:
        """Write `to_html()` to an .html file."""
        from gpusim.report.page import save_report

        save_report(self, path)

    def save_timeline(self, path: PathLike) -> None:
        """Write the timeline to a .json file of trace events, which Perfetto opens."""
        from gpusim.report.trace_events import save_timeline

        save_timeline(self, path)

    def _repr_html_(self) -> str:
        from gpusim.report.page import as_fragment

        return as_fragment(self)

    def __str__(self) -> str:
        """Return the text that `gpusim run` prints."""
        from gpusim.report.result import as_text

        return as_text(self)

    def __repr__(self) -> str:
        return f"<{self.workload} on {self.arch.name}: {self.time_us:.1f} us. {self.bottleneck}>"
