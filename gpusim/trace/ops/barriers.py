"""The ops that order warps against one another: mbarriers, barriers of warps, and fences."""

from collections.abc import Iterator
from typing import Annotated, Literal, final

from pydantic import Field

from gpusim.rules import mbarrier
from gpusim.support.diagnostics import Finding
from gpusim.trace.fields import Offset, Operand
from gpusim.trace.ops.base import Activity, Site, TileOp, Traits, problem, uniform
from gpusim.trace.ops.effects import (
    Arriver,
    FenceKind,
    Meet,
    MeetCluster,
    Publish,
    Reset,
    Signal,
    WaitPhase,
)
from gpusim.trace.ops.places import OWN_CTA, BarrierRef

__all__ = ["Arrive", "Arriver", "BarrierOp", "ClusterSync", "Fence", "Init", "Sync", "Wait"]


@final
class Arrive(TileOp):
    """Expect `tx` more bytes, then arrive `count` times: now, or once earlier cp.asyncs land.

    `by` says who does so: one thread of the team, one of each warp, or every thread.
    """

    op: Literal["arrive"] = "arrive"
    barrier: BarrierRef
    count: Offset = 1
    by: Arriver = "team"
    tx: Operand = 0
    cta: Operand = OWN_CTA
    after_cp_async: bool = False

    def declare(self) -> Traits:
        return Traits(
            features=("mbarrier",),
            issuer="one thread" if self.by == "team" else "all warps",
            activity=Activity.BARRIERS,
            tensor=None,
            effect=self._signal(),
        )

    def arrivals(self, warps: int, warp_size: int) -> int:
        """Return the number of arrivals that a team of so many warps makes."""
        return self._signal().arrivals(warps, warp_size)

    def _signal(self) -> Signal:
        return Signal(self.barrier, self.count, self.by, self.tx, self.cta, self.after_cp_async)


@final
class Init(TileOp):
    """Start an mbarrier afresh, at phase 0."""

    op: Literal["init"] = "init"
    barrier: BarrierRef
    count: Annotated[int, Field(ge=1, le=mbarrier.LIMIT)]

    def declare(self) -> Traits:
        return Traits(
            features=("mbarrier",),
            issuer="one thread",
            activity=Activity.BARRIERS,
            tensor=None,
            effect=Reset(self.barrier, self.count),
        )


@final
class Wait(TileOp):
    """Wait until an mbarrier's phase of this parity is over."""

    op: Literal["wait"] = "wait"
    barrier: BarrierRef
    parity: Operand
    diverged: bool = False
    """Whether one thread waits, on a branch that the rest of its warp did not take."""

    def declare(self) -> Traits:
        return uniform(
            Activity.WAITING_ON_MBARRIER, WaitPhase(self.barrier, self.parity), "mbarrier"
        )


@final
class Sync(TileOp):
    """Arrive at a named barrier of `warps` warps. 0 means every warp that is still running."""

    op: Literal["sync"] = "sync"
    barrier: Annotated[int, Field(ge=0, le=15)] = 0
    warps: Offset = 0
    wait: bool = True

    def declare(self) -> Traits:
        return uniform(Activity.BARRIERS, Meet(self.barrier, self.warps, self.wait))

    def launch_problems(self, site: Site) -> Iterator[Finding]:
        if self.warps and not site.team_warps <= self.warps <= site.cta_warps:
            message = (
                f"it counts {self.warps} warps, in a team of {site.team_warps} and a CTA of "
                f"{site.cta_warps}"
            )
            yield problem("sync", message, "count the warps that come")


@final
class ClusterSync(TileOp):
    """One half of the barrier of all warps in the cluster."""

    op: Literal["cluster_arrive", "cluster_wait"]

    def declare(self) -> Traits:
        return uniform(Activity.BARRIERS, MeetCluster(waits=self.op == "cluster_wait"))


@final
class Fence(TileOp):
    """A memory fence. A `cluster` fence makes the cluster arrival right after it a release."""

    op: Literal["fence"] = "fence"
    kind: FenceKind = "proxy_async"

    def declare(self) -> Traits:
        return uniform(Activity.BARRIERS, Publish(self.kind))


BarrierOp = Arrive | Init | Wait | Sync | ClusterSync | Fence
