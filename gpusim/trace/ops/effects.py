"""What an op can do to memory and to the order of events.

The set of effects is closed. The checker knows these and no ops, so an op that is described with
them is checked for hangs and races without any change there. The `operands` of an effect are
those that say which bytes, barrier, phase and CTA it means.
"""

from dataclasses import dataclass
from typing import Literal

from gpusim.rules.tensor_cores import Tcgen05Result
from gpusim.trace.fields import Operand
from gpusim.trace.ops.places import OWN_CTA, BarrierRef, Columns, Slot
from gpusim.trace.ops.shapes import GlobalShape, Shape, Span

Arriver = Literal["team", "warp", "thread"]
Mode = Literal["read", "write", "update"]
FenceKind = Literal["proxy_async", "mbarrier_init", "cluster"]
Queue = Literal["cp_async", "mma", "bulk"]
"""The queues whose work a kernel closes into groups, and waits for by group."""
AccessQueue = Queue | Literal["global", "shared", "tcgen05", "tmem"]
"""Every queue in which work ends in order. `global` and `shared` hold the threads' own accesses,
which s_waitcnt counts. Without s_waitcnt, a `global` one joins the open `cp_async` group and a
`shared` one ends at once."""

# Uses of memory


@dataclass(slots=True)
class GlobalUse:
    """A use of global memory. An update is an atomic or a reduction."""

    shape: GlobalShape
    mode: Mode


@dataclass(slots=True)
class SharedUse:
    """A read or a write of a shape at a place in shared memory."""

    slot: Slot
    shape: Shape
    writes: bool

    @property
    def operands(self) -> tuple[Operand, ...]:
        size = self.shape.bytes if isinstance(self.shape, Span) else 0
        return self.slot.stage, self.slot.offset, size


@dataclass(slots=True)
class TmemUse:
    """A read or a write of columns of tensor memory."""

    columns: Columns
    writes: bool
    instruction: Tcgen05Result | None = None
    """What each instruction adds to, if the columns are an MMA's accumulator."""

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (self.columns.first,)


# Effects on memory


@dataclass(slots=True)
class Access:
    """Join a queue, and use the SM's memories until that entry of the queue has ended."""

    queue: AccessQueue
    uses: tuple[SharedUse | TmemUse, ...]
    cta: Operand = OWN_CTA
    """The rank of the CTA whose memories are used."""
    pair: bool = False
    """Whether the memories of both CTAs of a pair are used."""

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (*(operand for use in self.uses for operand in use.operands), self.cta)


@dataclass(slots=True)
class Deliver:
    """Write to the shared memory of the ranks in a mask, and count the bytes on their mbarriers."""

    to: SharedUse
    source: SharedUse | None
    """What is read in the issuing CTA, if the bytes do not come from global memory."""
    barrier: BarrierRef
    multicast: Operand
    pair: bool
    """Whether each receiver's bytes count on the mbarrier of its pair's leader."""

    @property
    def uses(self) -> tuple[SharedUse, ...]:
        return (self.to, self.source) if self.source else (self.to,)

    @property
    def operands(self) -> tuple[Operand, ...]:
        places = (operand for use in self.uses for operand in use.operands)
        return (*places, self.multicast, self.barrier.index)


@dataclass(slots=True)
class Lease:
    """Take an allocation of tensor memory, waiting until it is free, or give it back.

    With `pair`, it may also wait until the other CTA of the pair does the same.
    """

    operands = ()
    allocation: str
    takes: bool
    pair: bool


# Effects on a team's queues


@dataclass(slots=True)
class CloseGroup:
    """Make a group of whatever has joined the queue since the last one."""

    operands = ()
    queue: Queue


@dataclass(slots=True)
class WaitGroups:
    """Wait until all but the newest `pending` groups of a queue have ended."""

    operands = ()
    queue: Queue
    pending: int


@dataclass(slots=True)
class WaitPending:
    """Wait until at most so many instructions are left in the `global` and `shared` queues."""

    operands = ()
    global_limit: int | None
    shared_limit: int | None


@dataclass(slots=True)
class WaitToken:
    """Wait until the op that set a token has ended."""

    token: Operand

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (self.token,)


@dataclass(slots=True)
class UseValues:
    """Compute with the values in registers, and so wait for earlier reads of shared memory."""

    operands = ()


# Effects on mbarriers


@dataclass(slots=True)
class Signal:
    """Expect `tx` more bytes and then arrive: at once, or when earlier cp.asyncs have landed."""

    barrier: BarrierRef
    count: int
    by: Arriver
    tx: Operand
    cta: Operand
    after_cp_async: bool

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.barrier.index, self.tx, self.cta

    def arrivals(self, warps: int, warp_size: int) -> int:
        """Return the number of arrivals that so many warps of a team make."""
        return self.count * {"team": 1, "warp": warps, "thread": warps * warp_size}[self.by]


@dataclass(slots=True)
class SignalAtEnd:
    """Arrive once in each rank of a mask, when the earlier work in a queue has ended."""

    barrier: BarrierRef
    queue: AccessQueue
    multicast: Operand

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.barrier.index, self.multicast


@dataclass(slots=True)
class WaitPhase:
    """Wait until an mbarrier's phase of this parity is over."""

    barrier: BarrierRef
    parity: Operand

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.barrier.index, self.parity


@dataclass(slots=True)
class Reset:
    """Start an mbarrier afresh, at phase 0, with `count` arrivals to each phase."""

    barrier: BarrierRef
    count: int

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (self.barrier.index,)


# Effects on the order between warps


@dataclass(slots=True)
class Meet:
    """Arrive at a named barrier of `warps` warps, or of all if that is 0, and perhaps wait."""

    operands = ()
    number: int
    warps: int
    waits: bool


@dataclass(slots=True)
class MeetCluster:
    """Either arrive at the cluster barrier, or wait for it."""

    operands = ()
    waits: bool


@dataclass(slots=True)
class Publish:
    """Make the team's earlier writes visible to the async proxy or to the cluster."""

    operands = ()
    kind: FenceKind


@dataclass(slots=True)
class AtAddress:
    """Read or write shared memory at addresses that a machine program computes.

    They name no buffer, so the checker cannot follow them.
    """

    operands = ()
    writes: bool


Effect = (
    Access
    | AtAddress
    | Deliver
    | Lease
    | CloseGroup
    | WaitGroups
    | WaitPending
    | WaitToken
    | UseValues
    | Signal
    | SignalAtEnd
    | WaitPhase
    | Reset
    | Meet
    | MeetCluster
    | Publish
)
