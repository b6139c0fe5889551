"""The ops of a machine program, which each warp runs on its own, with a value in each lane.

A `Block` takes the time of some machine instructions, and computes those of their results that
steer. Whatever else an instruction does, such as a load or a branch, is an op after its block.
Memory is named by addresses, as the kernel itself computes them.
"""

from typing import Annotated, Literal, NamedTuple, final

from pydantic import Field

from gpusim.arch.schema import Feature
from gpusim.rules.eviction import Evict
from gpusim.trace.fields import AnyDtype, Offset, Size
from gpusim.trace.lane_arithmetic import TRUE, WORD, Operator, Reduction
from gpusim.trace.ops.base import Activity, TileOp, Traits
from gpusim.trace.ops.effects import AtAddress, Effect, GlobalUse, Mode, UseValues
from gpusim.trace.ops.shapes import Addressed

__all__ = [
    "AddressedCopy",
    "Block",
    "Branch",
    "Converge",
    "Exit",
    "IndirectBranch",
    "LaneAccess",
    "MachineOp",
    "MbarrierTest",
    "MbarrierUpdate",
    "ScoreboardWait",
    "WarpBarrier",
    "WarpMma",
]

SCOREBOARDS = 6
CONVERGENCE_BARRIERS = 16
RANK_SHIFT = 24
"""A shared address holds the rank of its CTA in the cluster from this bit on."""
SHARED_WINDOW = 0x10000
LOCAL_WINDOW = 0x10001
"""The high words of the generic addresses that mean shared memory and local memory."""

Value = Annotated[int, Field(ge=0, le=WORD)] | str
"""A constant, a register's name, or `c` and the number of a byte of constant memory, as `c528`."""
Guard = Annotated[int, Field(ge=0, le=WORD)] | str
"""A predicate that says which lanes take part. A `!` before its name negates it."""
Scoreboard = Annotated[int, Field(ge=0, lt=SCOREBOARDS)]
Pipe = Literal["none", "uniform", "fma", "imad", "wide imad", "alu", "mufu", "fp64", "port", "mma"]
Latency = Literal["arithmetic", "special register", "constant", "shared", "mbarrier", "fence"]
Space = Literal["global", "shared", "local", "generic"]
Ideal = Literal["free", "packed"]
"""A what-if, which no file holds. A `free` access moves its values but takes no time; in shared
memory, only its bank conflicts take none. A `packed` one is timed as if its tensor were laid out
so that its lanes are neighbours."""


class LaneOp(NamedTuple):
    """Set `target` to an operator's result, in the active lanes in which `guard` holds."""

    operator: Operator
    target: str
    a: Value = 0
    b: Value = 0
    c: Value = 0
    d: Value = 0
    guard: Guard = TRUE
    uniform: bool = False
    """Whether the target is one register for the whole warp, set if any lane takes part."""


class Instruction(NamedTuple):
    """One machine instruction, as far as its time and the listing need it."""

    address: Offset
    text: str
    source: str
    pipe: Pipe
    stall: Annotated[int, Field(ge=0, le=15)]
    """The cycles until the warp may issue its next instruction."""
    waits: Annotated[int, Field(ge=0, lt=1 << SCOREBOARDS)] = 0
    """A bit for each scoreboard that it waits for."""
    sets: Scoreboard | None = None
    """The scoreboard that its result releases, after the time that `latency` names."""
    latency: Latency = "arithmetic"
    flops: Offset = 0
    dtype: AnyDtype | None = None
    """For an MMA on registers, the type of its operands."""
    bank_reads: tuple[Offset, Offset] = (0, 0)
    """The even and the odd registers that it reads from the register file."""


def machine_traits(
    activity: Activity,
    features: tuple[Feature, ...] = (),
    tensor: GlobalUse | None = None,
    effect: Effect | None = None,
    mma_dtypes: tuple[str, ...] = (),
) -> Traits:
    """Machine ops read none of a team's scalar registers, and set no tokens."""
    return Traits(
        features=features,
        issuer="all warps",
        activity=activity,
        mma_dtypes=mma_dtypes,
        operands=(),
        token=None,
        tensor=tensor,
        effect=effect,
    )


@final
class Block(TileOp):
    """Issue instructions in a row, and compute the `values` among their results that steer."""

    op: Literal["block"] = "block"
    instructions: tuple[Instruction, ...] = Field(min_length=1)
    values: tuple[LaneOp, ...] = ()

    def line_shares(self) -> dict[str, float]:
        whole = sum(max(instruction.stall, 1) for instruction in self.instructions)
        shares: dict[str, float] = {}
        for instruction in self.instructions:
            share = max(instruction.stall, 1) / whole
            shares[instruction.source] = shares.get(instruction.source, 0) + share
        return shares

    def declare(self) -> Traits:
        dtypes = tuple({x.dtype: None for x in self.instructions if x.dtype})
        return machine_traits(Activity.ISSUING, effect=UseValues(), mma_dtypes=dtypes)


@final
class ScoreboardWait(TileOp):
    """Wait until the results behind some scoreboards have arrived."""

    op: Literal["scoreboard"] = "scoreboard"
    scoreboards: Annotated[int, Field(ge=1, lt=1 << SCOREBOARDS)]
    """A bit for each."""
    long: bool
    """Whether any of them may be set by an access to global or local memory."""

    def declare(self) -> Traits:
        return machine_traits(
            Activity.WAITING_FOR_LOADS if self.long else Activity.WAITING_FOR_RESULTS
        )


@final
class Branch(TileOp):
    """Send the lanes in which `guard` holds to op `to`. The warp may diverge."""

    op: Literal["branch"] = "branch"
    to: Offset
    guard: Guard = TRUE
    assume_taken: bool = False
    """What lanes do whose guard depends on data that is not known."""
    skips: bool = False
    """Whether it only stands for the guard of the next op. It then takes no time, and is taken
    only if the guard holds in all active lanes."""

    def declare(self) -> Traits:
        return machine_traits(Activity.BRANCHING)


@final
class IndirectBranch(TileOp):
    """Send each lane to the op that `targets` gives for its value of `address`."""

    op: Literal["indirect_branch"] = "indirect_branch"
    address: Value
    targets: dict[int, Offset] = Field(min_length=1)
    """A lane whose address is not known goes to the first."""

    def declare(self) -> Traits:
        return machine_traits(Activity.BRANCHING)


@final
class Converge(TileOp):
    """Bring a warp's lanes together again.

    `expect` makes a convergence barrier expect the active lanes, and `leave` takes lanes off it.
    `wait` waits for those that it expects. Without a barrier, it waits for the `lanes` of a mask.
    """

    op: Literal["converge"] = "converge"
    action: Literal["expect", "leave", "wait"]
    barrier: Annotated[int, Field(ge=0, lt=CONVERGENCE_BARRIERS)] | None = None
    lanes: Value = WORD
    guard: Guard = TRUE

    def declare(self) -> Traits:
        return machine_traits(Activity.BRANCHING)


@final
class Exit(TileOp):
    """End the lanes in which `guard` holds. With `trap`, that is a fault."""

    op: Literal["exit"] = "exit"
    guard: Guard = TRUE
    trap: bool = False

    def declare(self) -> Traits:
        return machine_traits(Activity.BRANCHING)


@final
class LaneAccess(TileOp):
    """A load, store or atomic in which each lane has its own address: `high:low + offset`.

    A `cp_async` also has a place in shared memory. With `matrices` it is ldmatrix or stmatrix.
    """

    op: Literal["lane_load", "lane_store", "lane_atomic", "lane_cp_async"]
    space: Space
    lane_bytes: Literal[1, 2, 4, 8, 16, 32]
    low: Value
    high: Value = 0
    offset: Annotated[int, Field(ge=-(1 << 31), lt=1 << 31)] = 0
    guard: Guard = TRUE
    done: Scoreboard | None = None
    taken: Scoreboard | None = None
    """The scoreboard that is held until the unit has read the registers of its operands."""
    cached: bool = False
    evict: Evict | None = None
    """The hint to L2 that is part of the opcode."""
    policy: Value = 0
    """The word of its descriptor that may hold an eviction policy. It need not be known."""
    fetch_bytes: Literal[0, 64, 128, 256] = 0
    """What a miss in L2 fetches, if more than usual."""
    matrices: Literal[0, 1, 2, 4] = 0
    targets: tuple[str | None, ...] = Field((), max_length=8)
    """The register that takes each word that is loaded, or None if that word steers nothing."""
    data: tuple[Value | None, ...] = Field((), max_length=8)
    """The words that are stored. Those that are missing or None are not known."""
    signed: bool = False
    reduction: Reduction | None = None
    """How an atomic changes its word by the first of `data`, if gpusim computes that. If there is a
    second, it does so only where the word has that value."""
    shared: Value = 0
    reads: Guard = TRUE
    """The lanes of a cp.async that read their source. The others write zeros."""
    ideal: Ideal | None = Field(default=None, exclude=True)

    @property
    def mode(self) -> Mode:
        if self.op == "lane_atomic":
            return "update"
        return "write" if self.op == "lane_store" else "read"

    def declare(self) -> Traits:
        in_shared = AtAddress(writes=self.mode != "read")
        if self.space == "shared":
            return machine_traits(Activity.SHARED_MEMORY, effect=in_shared)
        activity = Activity.ISSUING_LOADS if self.mode == "read" else Activity.STORES
        use = GlobalUse(Addressed("lsu", self.cached), self.mode)
        return machine_traits(
            activity, tensor=use, effect=in_shared if self.space == "generic" else None
        )


@final
class AddressedCopy(TileOp):
    """A TMA copy. With `start`, `high:low` is the address of a descriptor, and else of bytes.

    A `send` goes from `shared` to the address `low` in another CTA's shared memory.
    """

    op: Literal["copy_in", "copy_out", "copy_reduce", "copy_send"]
    shared: Value
    low: Value
    high: Value = 0
    start: tuple[Value, ...] = Field((), max_length=5)
    """The box's coordinates, innermost first."""
    size_bytes: Value = 0
    barrier: Value = 0
    multicast: Value = 0
    pair: bool = False
    policy: Value = 0
    """As for a `LaneAccess`."""

    def declare(self) -> Traits:
        if self.op == "copy_send":
            return machine_traits(Activity.STORES, ("tma", "clusters"))
        modes: dict[str, Mode] = {"copy_in": "read", "copy_out": "write", "copy_reduce": "update"}
        activity = Activity.ISSUING_LOADS if self.op == "copy_in" else Activity.STORES
        return machine_traits(
            activity, ("tma",), GlobalUse(Addressed("tma", False), modes[self.op])
        )


@final
class WarpBarrier(TileOp):
    """Arrive at a named barrier of so many `threads`, and wait there unless told not to."""

    op: Literal["warp_barrier"] = "warp_barrier"
    barrier: Value
    threads: Value = 0
    """Zero is all that are still running."""
    wait: bool = True

    def declare(self) -> Traits:
        return machine_traits(Activity.BARRIERS)


@final
class MbarrierUpdate(TileOp):
    """In each lane, start the mbarrier at `address` afresh, or expect `tx` bytes and arrive.

    `tx` is signed. The update takes effect at once, or when the warp's earlier work in the
    queue `after` has ended.
    """

    op: Literal["mbarrier_init", "mbarrier_update"]
    address: Value
    arrivals: Value = 0
    tx: Value = 0
    guard: Guard = TRUE
    after: Literal["cp_async", "mma"] | None = None
    multicast: Value = 0
    drops: bool = False
    """Whether later phases expect so many arrivals fewer."""
    phase: str | None = None
    """The register that takes the parity of the phase before the update, in its top bit."""
    parity: Value = 0
    """In its top bit, the parity of the phase that a new mbarrier starts in."""

    def declare(self) -> Traits:
        return machine_traits(Activity.BARRIERS, ("mbarrier",))


@final
class MbarrierTest(TileOp):
    """Set `target` to whether the phase whose parity is the top bit of `parity` is over."""

    op: Literal["mbarrier_test"] = "mbarrier_test"
    address: Value
    parity: Value
    target: str
    guard: Guard = TRUE
    waits: bool = False
    """Whether the kernel does nothing but ask again until then, so that the warp may sleep."""

    def declare(self) -> Traits:
        return machine_traits(Activity.WAITING_ON_MBARRIER, ("mbarrier",))


@final
class WarpMma(TileOp):
    """Queue this warp's quarter of a wgmma."""

    op: Literal["warp_mma"] = "warp_mma"
    m: Size
    n: Size
    k: Size
    dtype: AnyDtype
    a_in_registers: bool = False

    def declare(self) -> Traits:
        return machine_traits(Activity.TENSOR_CORES, ("wgmma",), mma_dtypes=(self.dtype,))


MachineOp = (
    Block
    | ScoreboardWait
    | Branch
    | IndirectBranch
    | Converge
    | Exit
    | LaneAccess
    | AddressedCopy
    | WarpBarrier
    | MbarrierUpdate
    | MbarrierTest
    | WarpMma
)
