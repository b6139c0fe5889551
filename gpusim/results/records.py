"""The raw counts of a launch, op by op."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.rules.occupancy import Occupancy
from gpusim.trace import Trace, ops
from gpusim.trace.ops.effects import Mode
from gpusim.trace.ops.shapes import Mover, Shape


@dataclass(frozen=True)
class OpRecord:
    """What one op of a role's program did, over the whole launch."""

    role: str
    op: ops.Op | None
    """The op, or None for the role's exit."""
    tensor: str | None
    counts: Mapping[str, float]
    """Totals over all executions: the fields of the engine's Tally and Price."""

    @property
    def kind(self) -> str:
        return self.op.op if self.op else "exit"

    @cached_property
    def traits(self) -> ops.Traits | None:
        return ops.traits(self.op) if self.op else None

    @cached_property
    def mode(self) -> Mode | None:
        """What the op does to global memory, if anything."""
        return self.traits.tensor.mode if self.traits and self.traits.tensor else None

    @cached_property
    def shape(self) -> Shape | None:
        """The shape of the data that the op moves, if any."""
        return self.traits.shape if self.traits else None

    @cached_property
    def mover(self) -> Mover | None:
        """The unit that moves the op's data, if it moves any."""
        return self.shape.mover if self.shape else None

    @property
    def writes(self) -> bool:
        """Whether the op changes global memory, as stores and atomics do."""
        return self.mode in ("write", "update")

    @property
    def reads(self) -> bool:
        """Whether the op loads from global memory."""
        return self.mode == "read"


@dataclass(frozen=True)
class Recording:
    """The raw material of a timeline: the spans of one SM's ops, and samples of the whole GPU.

    A span's `pc` is an index of `LaunchRecord.ops`.
    """

    sm: int
    spans: NDArray[Any]
    truncated: bool
    samples: NDArray[Any]


@dataclass(frozen=True)
class LaunchRecord:
    """What the engine counted in one launch. Times are in picoseconds."""

    trace: Trace = field(repr=False)
    occupancy: Occupancy
    start_ps: int
    end_ps: int
    cycles: int
    """The launch's length in cycles of the GPC with the fastest clock."""
    sm_cycles: float
    """The cycles that passed, summed over the SMs."""
    sm_active_ps: int
    """The time for which an SM held any CTA, summed over the SMs."""
    warp_ps: int
    """The time for which a warp was resident, summed over the warps."""
    unevenness: float
    """How many times as long the longest CTA ran as the average one."""
    written_sectors: Mapping[str, int]
    """The sectors of each tensor that were written back to HBM."""
    ops: list[OpRecord] = field(repr=False)
    recording: Recording | None = field(repr=False, compare=False)

    @property
    def time_ps(self) -> int:
        return self.end_ps - self.start_ps

    def busy_ps(self, arch: Arch) -> float:
        """Return the time without the launch's fixed overhead."""
        return max(self.time_ps - (arch.launch.start_ns + arch.launch.end_ns) * 1e3, 1)

    def stretched(self, left_out_ps: float, written_growth: float, arch: Arch) -> "LaunchRecord":
        """Add the time of work that was left out. Its timeline would mislead, and is dropped."""
        whole = 1 + left_out_ps / max(self.time_ps, 1)
        busy = 1 + left_out_ps / self.busy_ps(arch)
        written = {name: round(x * written_growth) for name, x in self.written_sectors.items()}
        return replace(
            self,
            end_ps=self.end_ps + round(left_out_ps),
            cycles=round(self.cycles * whole),
            sm_cycles=self.sm_cycles * whole,
            sm_active_ps=round(self.sm_active_ps * busy),
            warp_ps=round(self.warp_ps * busy),
            written_sectors=written,
            recording=None,
        )


def total(
    launches: Iterable[LaunchRecord], name: str, where: Callable[[OpRecord], bool] = lambda _: True
) -> float:
    """Return the sum of one count over the ops that `where` selects."""
    return sum(op.counts[name] for launch in launches for op in launch.ops if where(op))


def among(*kinds: str) -> Callable[[OpRecord], bool]:
    """Select ops by name, for a counter that the vendor defines by naming instructions."""
    return lambda record: record.kind in kinds


def by_lsu(*modes: Mode) -> Callable[[OpRecord], bool]:
    """Select the threads' own accesses to global memory that have one of these modes."""
    return lambda record: record.mover == "lsu" and record.mode in modes


def ratio(part: float, whole: float) -> float:
    """Return `part / whole`, or 0 if the whole is 0."""
    return part / whole if whole else 0.0
