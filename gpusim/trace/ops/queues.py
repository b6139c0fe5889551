"""The ops with which a team waits for its own asynchronous work."""

from typing import Annotated, Literal, final

from pydantic import Field

from gpusim.trace.fields import Operand
from gpusim.trace.ops.base import Activity, TileOp, Traits, uniform
from gpusim.trace.ops.effects import CloseGroup, Queue, WaitGroups, WaitPending, WaitToken

__all__ = ["MAX_PENDING_GROUPS", "Await", "Commit", "Queue", "QueueOp", "WaitCount", "WaitGroup"]

MAX_PENDING_GROUPS = 63

_WAITING_FOR: dict[Queue, Activity] = {
    "cp_async": Activity.WAITING_FOR_LOADS,
    "mma": Activity.TENSOR_CORES,
    "bulk": Activity.STORES,
}


@final
class Await(TileOp):
    """Wait for the load, atomic, MMA or transfer that set a token."""

    op: Literal["await"] = "await"
    token: Operand

    def declare(self) -> Traits:
        return uniform(Activity.WAITING_FOR_LOADS, WaitToken(self.token))


@final
class Commit(TileOp):
    """Close the open group of a queue."""

    op: Literal["commit"] = "commit"
    queue: Queue

    def declare(self) -> Traits:
        return uniform(Activity.CONTROL, CloseGroup(self.queue))


@final
class WaitGroup(TileOp):
    """Wait for all but the newest `pending` groups of a queue."""

    op: Literal["wait_group"] = "wait_group"
    queue: Queue
    pending: Annotated[int, Field(ge=0, le=MAX_PENDING_GROUPS)]
    read: bool = False
    """For bulk groups, whether to wait only until the source may be reused."""

    def declare(self) -> Traits:
        return uniform(_WAITING_FOR[self.queue], WaitGroups(self.queue, self.pending))


@final
class WaitCount(TileOp):
    """s_waitcnt: wait until a wave has at most `vm` global and `lgkm` LDS instructions pending."""

    op: Literal["waitcnt"] = "waitcnt"
    vm: Annotated[int, Field(ge=0, le=63)] | None = None
    lgkm: Annotated[int, Field(ge=0, le=15)] | None = None

    def declare(self) -> Traits:
        return uniform(Activity.WAITING_FOR_LOADS, WaitPending(self.vm, self.lgkm), "waitcnt")


QueueOp = Await | Commit | WaitGroup | WaitCount
