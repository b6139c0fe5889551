"""The ops of a trace: an integer register machine around tile-sized accesses.

The warps of a team share out each tile op, and elect one thread for the single-thread ops (TMA,
mbarrier arrivals). Registers are named by strings and hold one value for the whole team.
"""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from gpusim.rules import mbarrier
from gpusim.trace.arithmetic import Operator
from gpusim.trace.fields import AnyDtype, LayoutField, Node, Offset, Operand, Size, Whole

BLOCK = ("block_x", "block_y", "block_z")
CLUSTER_RANK = "cluster_rank"
TEAM = "team"
ROW = "row"
GIVEN_REGISTERS = (*BLOCK, CLUSTER_RANK, TEAM, ROW)

MAX_PENDING_GROUPS = 63
OWN_CTA = -1

Arriver = Literal["team", "warp", "thread"]
Queue = Literal["cp_async", "mma", "bulk"]
Math = Literal[
    "add",
    "multiply",
    "fma",
    "max",
    "compare",
    "select",
    "integer",
    "convert",
    "exp",
    "log",
    "divide",
    "special",
    "shuffle",
]


class Located(Node):
    source: str = ""

    def reads(self) -> Iterator[Operand]:
        """Every operand whose value the op needs, but those of its slots and columns."""
        yield from ()


class Arith(Located):
    op: Literal["arith"] = "arith"
    target: str
    operator: Operator
    a: Operand
    b: Operand

    def reads(self) -> Iterator[Operand]:
        yield from (self.a, self.b)


class Lookup(Located):
    """A table's value. It takes no time: a load beside it stands for the access."""

    op: Literal["lookup"] = "lookup"
    target: str
    table: str
    index: Operand

    def reads(self) -> Iterator[Operand]:
        yield self.index


class Jump(Located):
    """Go to op `to`, unless the operand is non-zero. One past the last op is the exit."""

    op: Literal["jump"] = "jump"
    to: Offset
    unless: Operand = 0

    def reads(self) -> Iterator[Operand]:
        yield self.unless


class Region(Node):
    """`rows` runs of `columns` elements, run r at element `offset + r * pitch` of a tensor.

    Only the first `valid_rows`, and of each the first `valid_columns`, are touched. `per_row` runs
    before each row with the register `row` set, and may compute `offset` and `valid_columns`.
    """

    tensor: str
    rows: Size
    columns: Size
    offset: Operand
    pitch: Whole = 0
    valid_rows: Operand
    valid_columns: Operand
    per_row: tuple[Annotated[Arith | Lookup, Field(discriminator="op")], ...] = ()


class Slot(Node):
    """A place in shared memory: a buffer's stage, and bytes into it."""

    buffer: str
    stage: Operand = 0
    offset: Operand = 0

    @property
    def least_offset(self) -> int:
        """The offset where it is a constant, else 0."""
        return 0 if isinstance(self.offset, str) else self.offset


class BarrierRef(Node):
    barriers: str
    index: Operand = 0


class Columns(Node):
    """A place in tensor memory: `count` columns of an allocation, in every lane."""

    allocation: str
    first: Operand = 0
    count: Size


class RowAccess(Located):
    region: Region

    def reads(self) -> Iterator[Operand]:
        region = self.region
        yield from (*super().reads(), region.offset, region.valid_rows, region.valid_columns)
        for op in region.per_row:
            yield from op.reads()


class GlobalAccess(RowAccess):
    """Consecutive lanes take consecutive `lane_bytes` of the region, row after row."""

    op: Literal["load", "store", "atomic", "cp_async", "lds_load"]
    lane_bytes: Literal[1, 2, 4, 8, 16]
    aligned: bool = False
    """Whether rows that start between lanes fault. Otherwise a compiler would narrow the lanes."""
    cached: bool = False
    shared: Slot | None = None
    token: str | None = None


class Copy(Located):
    """Work for the TMA engine. Loads finish on `barrier`, stores in bulk groups."""

    shared: Slot
    barrier: BarrierRef | None = None
    multicast: Operand = 0
    """A bit for each cluster rank that receives the data; 0 is the issuing CTA alone."""
    pair: bool = False
    """Each receiver's bytes count on the barrier of its pair's leader, the even rank."""

    def reads(self) -> Iterator[Operand]:
        yield self.multicast
        if self.barrier:
            yield self.barrier.index


class Window(Node):
    """What the kernel itself put into a descriptor, in place of the map's own values."""

    address: Operand
    dims: tuple[Operand, ...]
    pitch: Operand
    """The first stride."""


class TensorCopy(Copy):
    op: Literal["tma_load", "tma_store", "tma_reduce"]
    descriptor: str
    start: tuple[Operand, ...]
    """Innermost first, as in the descriptor."""
    window: Window | None = None
    abreast: bool = False
    """Another warp issues it, at the same time as the copy before."""

    def reads(self) -> Iterator[Operand]:
        yield from (*super().reads(), *self.start)
        if self.window:
            yield from (self.window.address, *self.window.dims, self.window.pitch)


class TensorGather(RowAccess, Copy):
    """gather4, repeated: the descriptor's one-row box at each row of the region."""

    op: Literal["tma_gather"] = "tma_gather"
    descriptor: str


class BulkCopy(Copy):
    """Contiguous bytes from or to a tensor; `bulk_send` goes to the CTAs in `multicast`."""

    op: Literal["bulk_load", "bulk_store", "bulk_send"]
    tensor: str | None = None
    offset: Operand = 0
    bytes: Operand

    def reads(self) -> Iterator[Operand]:
        yield from (*super().reads(), self.offset, self.bytes)


class SharedAccess(Located):
    """`lanes` maps lane + warp size * instruction, over the team, to an index of the buffer."""

    op: Literal["shared"] = "shared"
    instruction: str
    shared: Slot
    lanes: LayoutField
    cta: Operand = OWN_CTA

    def reads(self) -> Iterator[Operand]:
        yield self.cta


class Mma(Located):
    """The team's (m, n) accumulators over k. An operand without a slot is in registers."""

    op: Literal["wgmma", "mma_sync", "mfma", "tcgen05"]
    m: Size
    n: Size
    k: Size
    dtype: AnyDtype
    b_dtype: AnyDtype | None = None
    a: Slot | None = None
    b: Slot | None = None
    token: str | None = None
    a_columns: Columns | None = None
    scales: Columns | None = None
    accumulator: Columns | None = None
    """The last three are tcgen05's, in tensor memory."""
    pair: bool = False
    """Issued by an even rank for itself and the next. Each holds half of a, of b and of m."""

    @property
    def dtypes(self) -> tuple[str, str]:
        return self.dtype, self.b_dtype or self.dtype


class MmaCommit(Located):
    """One arrival, when the team's earlier tcgen05 MMAs and copies have ended."""

    op: Literal["tcgen05_commit"] = "tcgen05_commit"
    barrier: BarrierRef
    multicast: Operand = 0

    def reads(self) -> Iterator[Operand]:
        yield from (self.barrier.index, self.multicast)


class TmemLease(Located):
    """An allocation waits until the SM has the columns. With `pair`, both CTAs must do it."""

    op: Literal["tmem_alloc", "tmem_free"]
    allocation: str
    pair: bool = False


class TmemTransfer(Located):
    """Each warp loads or stores its own lanes; a copy from shared memory runs among the MMAs."""

    op: Literal["tmem_load", "tmem_store", "tmem_copy"]
    columns: Columns
    shared: Slot | None = None
    token: str | None = None
    pair: bool = False


class Compute(Located):
    """So many operations of each kind on each of `elements` values in registers."""

    op: Literal["compute"] = "compute"
    elements: Size
    counts: dict[Math, Annotated[float, Field(ge=0, le=1e6)]]
    chained: bool = False
    """Each operation needs the one before, as in address and control code."""
    depth: Offset = 0
    """The longest path through it, in instructions that each wait for the one before."""
    lines: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    """Each source line's share, where several are interleaved."""


class Shuffle(Located):
    """`steps` dependent rounds in which each thread exchanges `values` registers."""

    op: Literal["shuffle"] = "shuffle"
    values: Size
    steps: Size


class Delay(Located):
    op: Literal["delay"] = "delay"
    cycles: Operand

    def reads(self) -> Iterator[Operand]:
        yield self.cycles


class Await(Located):
    op: Literal["await"] = "await"
    token: Operand

    def reads(self) -> Iterator[Operand]:
        yield self.token


class Commit(Located):
    op: Literal["commit"] = "commit"
    queue: Queue


class WaitGroup(Located):
    op: Literal["wait_group"] = "wait_group"
    queue: Queue
    pending: Annotated[int, Field(ge=0, le=MAX_PENDING_GROUPS)]
    read: bool = False
    """For bulk groups: wait only until the source may be reused."""


class WaitCount(Located):
    """s_waitcnt: until each wave has at most so many global (`vm`) or LDS instructions pending."""

    op: Literal["waitcnt"] = "waitcnt"
    vm: Annotated[int, Field(ge=0, le=63)] | None = None
    lgkm: Annotated[int, Field(ge=0, le=15)] | None = None


class Arrive(Located):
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

    def reads(self) -> Iterator[Operand]:
        yield from (self.barrier.index, self.tx, self.cta)

    def arrivals(self, warps: int, warp_size: int) -> int:
        return self.count * {"team": 1, "warp": warps, "thread": warps * warp_size}[self.by]


class Init(Located):
    """Start an mbarrier afresh, at phase 0."""

    op: Literal["init"] = "init"
    barrier: BarrierRef
    count: Annotated[int, Field(ge=1, le=mbarrier.LIMIT)]

    def reads(self) -> Iterator[Operand]:
        yield self.barrier.index


class Wait(Located):
    op: Literal["wait"] = "wait"
    barrier: BarrierRef
    parity: Operand
    diverged: bool = False
    """One thread waits, on a branch that the rest of its warp did not take."""

    def reads(self) -> Iterator[Operand]:
        yield from (self.barrier.index, self.parity)


class Sync(Located):
    """A named barrier of `warps` warps; 0 is every warp that is still running."""

    op: Literal["sync"] = "sync"
    barrier: Annotated[int, Field(ge=0, le=15)] = 0
    warps: Offset = 0
    wait: bool = True


class ClusterSync(Located):
    op: Literal["cluster_arrive", "cluster_wait"]


class Fence(Located):
    op: Literal["fence"] = "fence"
    kind: Literal["proxy_async", "mbarrier_init", "cluster"] = "proxy_async"


Op = Annotated[
    Arith
    | Lookup
    | Jump
    | GlobalAccess
    | TensorCopy
    | BulkCopy
    | SharedAccess
    | Mma
    | Compute
    | Shuffle
    | Delay
    | Await
    | Commit
    | WaitGroup
    | Arrive
    | Wait
    | Sync
    | ClusterSync
    | Fence
    | TensorGather
    | MmaCommit
    | TmemLease
    | TmemTransfer
    | WaitCount
    | Init,
    Field(discriminator="op"),
]


def slots(op: Op) -> list[Slot]:
    """The places in shared memory that an op touches."""
    return [value for value in op.__dict__.values() if type(value) is Slot]


def columns(op: Op) -> list[Columns]:
    """The places in tensor memory that an op touches."""
    return [value for value in op.__dict__.values() if type(value) is Columns]


def written(op: Op) -> Iterator[str]:
    """The registers that an op sets."""
    if isinstance(op, Arith | Lookup):
        yield op.target
    if isinstance(op, GlobalAccess | Mma | TmemTransfer) and op.token:
        yield op.token
    if isinstance(op, RowAccess):
        yield from (inner.target for inner in op.region.per_row)
