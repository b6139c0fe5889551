"""The raw counts of a launch, op by op."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from gpusim.rules.occupancy import Occupancy
from gpusim.trace import Trace, ops

_WRITES = ("store", "atomic", "tma_store", "tma_reduce", "bulk_store")


@dataclass(frozen=True)
class OpRecord:
    role: str
    op: ops.Op | None
    """None is the role's exit."""
    tensor: str | None
    counts: Mapping[str, float]
    """Totals over all executions: the fields of the engine's Tally and Price."""

    @property
    def kind(self) -> str:
        return self.op.op if self.op else "exit"

    @property
    def writes(self) -> bool:
        return self.kind in _WRITES

    @property
    def reads(self) -> bool:
        return self.tensor is not None and not self.writes


@dataclass(frozen=True)
class Recording:
    """The engine's spans on one SM, whose `pc` is an index of `LaunchRecord.ops`, and samples."""

    sm: int
    spans: NDArray[Any]
    truncated: bool
    samples: NDArray[Any]


@dataclass(frozen=True)
class LaunchRecord:
    trace: Trace = field(repr=False)
    occupancy: Occupancy
    start_ps: int
    end_ps: int
    cycles: int
    """Of the GPC with the fastest clock."""
    sm_cycles: float
    sm_active_ps: int
    warp_ps: int
    """These three are sums over the SMs."""
    written_sectors: Mapping[str, int]
    """Written back to HBM, by tensor."""
    ops: list[OpRecord] = field(repr=False)
    recording: Recording | None = field(repr=False, compare=False)

    @property
    def time_ps(self) -> int:
        return self.end_ps - self.start_ps


def total(
    launches: Iterable[LaunchRecord], name: str, where: Callable[[OpRecord], bool] = lambda _: True
) -> float:
    return sum(op.counts[name] for launch in launches for op in launch.ops if where(op))


def among(*kinds: str) -> Callable[[OpRecord], bool]:
    return lambda record: record.kind in kinds


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
