"""What changed from one result to another."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gpusim.results.breakdown import Activity, TensorTraffic, Unit
from gpusim.results.result import FORMAT, FORMAT_VERSION, Result, Waste
from gpusim.support.diagnostics import InputError
from gpusim.support.display import Answered
from gpusim.support.files import PathLike, check_version, read_json
from gpusim.support.files.validation import invalid

ResultLike = Result | Mapping[str, Any] | PathLike
NOTICEABLE = 0.02
_LAUNCH_FACTS = ("grid", "cluster", "warps", "registers", "smem_bytes", "ctas_per_sm", "waves")
_TRAFFIC = {
    "delivered_bytes": "to SMs",
    "l2_read_bytes": "from L2",
    "hbm_read_bytes": "from HBM",
    "stored_bytes": "stored",
}


class Saved(BaseModel):
    """What is used of `Result.to_dict()`."""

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
    tensors: list[TensorTraffic]
    roles: list[Activity]


class Change(NamedTuple):
    name: str
    before: Any
    after: Any


@dataclass(frozen=True, repr=False)
class Difference(Answered):
    """Each list holds only what changed noticeably, the largest change first."""

    before: Saved
    after: Saved

    @property
    def speedup(self) -> float:
        return self.before.time_us / self.after.time_us

    @property
    def inputs(self) -> list[Change]:
        """The workload, the GPU and their parameters."""
        before, after = (
            {"workload": x.workload, "arch": x.arch, "cache": x.cache} | x.parameters | x.overrides
            for x in (self.before, self.after)
        )
        return _unequal(before, after)

    @property
    def launches(self) -> list[Change]:
        """Their number, the arithmetic that they execute, and the shape of the longest."""

        def facts(it: Saved) -> dict[str, Any]:
            longest = max(it.launches, key=lambda x: x.get("time_us", 0), default={})
            flops = it.waste and it.waste.executed_flops
            shape = {name: longest.get(name) for name in _LAUNCH_FACTS}
            return {"launches": len(it.launches), "executed_flops": flops, **shape}

        return [x for x in _unequal(facts(self.before), facts(self.after)) if x not in self.inputs]

    @property
    def units(self) -> list[Change]:
        """Microseconds of work at the unit's peak rate."""
        before, after = (
            {x.name: x.utilisation * it.time_us for x in it.units}
            for it in (self.before, self.after)
        )
        return self._times(before, after)

    @property
    def activities(self) -> list[Change]:
        """Microseconds, as a role's share of its kernel's time; of the roles that both have."""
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
    def traffic(self) -> list[Change]:
        """Bytes."""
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
        """Those that both have."""
        shared = (
            Change(k, x, self.after.counters.get(k, x)) for k, x in self.before.counters.items()
        )
        return [x for x in shared if not math.isclose(x.before, x.after, rel_tol=NOTICEABLE)]

    def _times(self, before: dict[str, float], after: dict[str, float]) -> list[Change]:
        return _largest(before, after, NOTICEABLE * max(self.before.time_us, self.after.time_us))


def diff(before: ResultLike, after: ResultLike) -> Difference:
    """Each is a Result, its `to_dict()`, or a file from `gpusim run --json`."""
    return Difference(_saved(before, "the first result"), _saved(after, "the second result"))


def _saved(given: ResultLike, place: str) -> Saved:
    document: Any = given.to_dict() if isinstance(given, Result) else given
    if isinstance(given, str | os.PathLike):
        document = read_json(given)
        place = str(given)
    if not isinstance(document, Mapping) or document.get("format") != FORMAT:
        raise InputError(f"{place} is no result; save one with gpusim run --json")
    check_version(document.get("version"), FORMAT_VERSION, place)
    try:
        saved = Saved.model_validate(document)
    except ValidationError as error:
        raise invalid(error, place) from None
    if not saved.time_us:
        raise InputError(f"{place} launches nothing, so there is nothing to compare")
    return saved


def _unequal(before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
    changes = (Change(name, before.get(name), after.get(name)) for name in before | after)
    return [x for x in changes if x.before != x.after]


def _largest(before: dict[str, Any], after: dict[str, Any], least: float) -> list[Change]:
    changes = (Change(name, before.get(name, 0), after.get(name, 0)) for name in before | after)
    noticeable = (x for x in changes if abs(x.after - x.before) > least)
    return sorted(noticeable, key=lambda x: -abs(x.after - x.before))
