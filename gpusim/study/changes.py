"""Finds what changed from one result to another."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from gpusim.results.breakdown import Activity, TensorTraffic, Unit
from gpusim.results.lines import SourceLine
from gpusim.results.listing import ListedInstruction
from gpusim.results.program import Share
from gpusim.results.result import Waste
from gpusim.study.code_facts import CodeFacts, code_facts, opcode_counts
from gpusim.support.diagnostics import Finding
from gpusim.trace.resources import LOCAL

NOTICEABLE = 0.02
"""A change is listed if it is at least this share of the whole."""
_LARGE = 2
"""A cause is named if there is at least so many times as much of it in one of the results."""
_CAUSES = (("conflicts", "bank conflicts"), ("sectors_per_request", "sectors per request"))
_LAUNCH_FACTS = ("grid", "cluster", "warps", "registers", "smem_bytes", "ctas_per_sm", "waves")
_TRAFFIC = {
    "delivered_bytes": "to SMs",
    "l2_read_bytes": "from L2",
    "hbm_read_bytes": "from HBM",
    "stored_bytes": "stored",
}


class Saved(BaseModel):
    """The parts of `Result.to_dict()` that a difference uses."""

    model_config = ConfigDict(allow_inf_nan=False)

    workload: str
    arch: str
    cache: str
    parameters: dict[str, Any]
    overrides: dict[str, Any]
    time_us: float = Field(ge=0)
    accuracy: str
    expected_error: float | None = None
    bottleneck: str
    counters: dict[str, float]
    waste: Waste | None
    launches: list[dict[str, Any]]
    units: list[Unit]
    tensors: list[TensorTraffic] = []
    roles: list[Activity] = []
    by_op: list[Share] = []
    """A program has these in place of tensors, roles and lines."""
    source_lines: list[SourceLine] = []
    listing: list[ListedInstruction] = []
    """Only machine code has this."""
    limited_by: str = ""
    warnings: list[Finding] = []
    dirty_bytes: float = 0
    write_back_us: float = 0

    @property
    def longest(self) -> dict[str, Any]:
        return max(self.launches, key=lambda x: x.get("time_us", 0), default={})


class Change(NamedTuple):
    """One named quantity, in the first result and in the second."""

    name: str
    before: Any
    after: Any


@dataclass(frozen=True, repr=False)
class Changes:
    """What differs between two results."""

    before: Saved
    after: Saved

    @property
    def speedup(self) -> float:
        """How many times as fast the second result is as the first."""
        return self.before.time_us / self.after.time_us

    @property
    def inputs(self) -> list[Change]:
        """The changes to the workload, the GPU and their parameters."""
        before, after = (
            {"workload": x.workload, "arch": x.arch, "cache": x.cache} | x.parameters | x.overrides
            for x in (self.before, self.after)
        )
        return _unequal(before, after)

    @property
    def launches(self) -> list[Change]:
        """The changes to the number of launches, their FLOPs, and the longest one's shape."""

        def facts(it: Saved) -> dict[str, Any]:
            flops = it.waste and it.waste.executed_flops
            shape = {name: it.longest.get(name) for name in _LAUNCH_FACTS}
            return {"launches": len(it.launches), "executed_flops": flops, **shape}

        return [x for x in _unequal(facts(self.before), facts(self.after)) if x not in self.inputs]

    @property
    def units(self) -> list[Change]:
        """The changes to each unit's work, in microseconds at its peak rate."""
        before, after = (
            {x.name: x.utilisation * it.time_us for x in it.units}
            for it in (self.before, self.after)
        )
        return self._times(before, after)

    @property
    def activities(self) -> list[Change]:
        """The changes to the microseconds of each activity, in the roles that both have."""
        shared = {x.role for x in self.before.roles} & {x.role for x in self.after.roles}

        def times(it: Saved) -> dict[str, float]:
            found: dict[str, float] = {}
            for x in (x for x in it.roles if x.role in shared):
                spent = sum(y.get("time_us", 0) for y in it.launches if y.get("kernel") == x.kernel)
                name = f"{x.role}: {x.activity}"
                found[name] = found.get(name, 0) + x.share * spent
            return found

        return self._times(times(self.before), times(self.after))

    @property
    def lines(self) -> list[Change]:
        """The changes to the microseconds that each line of the source is to blame for."""
        if self._is_other_source:
            return []
        return self._times(*(self._by_line(it, "share") for it in self._both))

    @property
    def code(self) -> list[Change]:
        """The facts of the two machine codes, equal or not, if they come from different sources."""
        if not (self._is_other_source and self.before.listing and self.after.listing):
            return []
        facts = (code_facts(it.listing, it.longest) for it in self._both)
        return list(map(Change, CodeFacts._fields, *facts))

    @property
    def opcodes(self) -> list[Change]:
        """The changes to how often each opcode is executed, if there is `code` to compare."""
        if not self.code:
            return []
        before, after = (opcode_counts(it.listing) for it in self._both)
        return _largest(before, after, NOTICEABLE * max(before.total(), after.total()))

    @property
    def ops(self) -> list[Change]:
        """The changes to the microseconds of each op of a program."""
        return self._times(*({x.name: x.time_us for x in it.by_op} for it in self._both))

    @property
    def causes(self) -> list[Change]:
        """The large changes to spills, bank conflicts and sectors per request, each at its line."""
        found = []
        changed = {change.name for change in self.lines}
        for key, name in _CAUSES:
            before, after = (self._by_line(it, key) for it in self._both)
            for change in _largest(before, after, 0):
                low, high = sorted((change.before, change.after))
                is_comparable = low > 0 or key != "sectors_per_request"
                if change.name in changed and is_comparable and high >= _LARGE * low:
                    found.append(change._replace(name=f"{name} at {change.name}"))
        spilled = [sum(x.stored_bytes for x in it.tensors if x.name == LOCAL) for it in self._both]
        if max(spilled) > _LARGE * min(spilled):
            found.insert(0, Change("spilled bytes", *spilled))
        return found

    @property
    def _both(self) -> tuple[Saved, Saved]:
        return self.before, self.after

    @property
    def _is_other_source(self) -> bool:
        """Whether the two have lines, and none in common, as a kernel in two languages has."""
        first, second = (self._by_line(it, "share").keys() for it in self._both)
        return bool(first and second) and first.isdisjoint(second)

    def _by_line(self, it: Saved, key: str) -> dict[str, float]:
        """Return one field of each source line. A share is turned into microseconds.

        A line that an edit has moved is known by its code, and named as in the second result.
        """
        lines = self.after.source_lines
        codes = Counter(x.code for x in lines)
        places = {x.code: x.source for x in lines if x.code and codes[x.code] == 1}
        scale = it.time_us if key == "share" else 1
        found: dict[str, float] = defaultdict(float)
        for line in it.source_lines:
            found[places.get(line.code, line.source)] += (getattr(line, key) or 0) * scale
        return found

    @property
    def traffic(self) -> list[Change]:
        """The changes to the bytes that each tensor moves at each level."""
        before, after = (
            {
                f"{x.name} {way}": getattr(x, key)
                for x in it.tensors
                for key, way in _TRAFFIC.items()
            }
            for it in (self.before, self.after)
        )
        return _largest(before, after, NOTICEABLE * max([0, *before.values(), *after.values()]))

    @property
    def counters(self) -> list[Change]:
        """The changes to the counters that both results have."""
        shared = (
            Change(k, x, self.after.counters.get(k, x)) for k, x in self.before.counters.items()
        )
        return [x for x in shared if not math.isclose(x.before, x.after, rel_tol=NOTICEABLE)]

    def _times(self, before: dict[str, float], after: dict[str, float]) -> list[Change]:
        return _largest(before, after, NOTICEABLE * max(self.before.time_us, self.after.time_us))


def _unequal(before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
    changes = (Change(name, before.get(name), after.get(name)) for name in before | after)
    return [x for x in changes if x.before != x.after]


def _largest(before: dict[str, Any], after: dict[str, Any], least: float) -> list[Change]:
    """Return the changes that exceed `least`, the largest first."""
    changes = (Change(name, before.get(name, 0), after.get(name, 0)) for name in before | after)
    noticeable = (x for x in changes if abs(x.after - x.before) > least)
    return sorted(noticeable, key=lambda x: -abs(x.after - x.before))
