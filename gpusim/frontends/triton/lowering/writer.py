"""Writes a role's program: control flow, warp specialisation, and each op by its handler."""

from collections import Counter
from collections.abc import Callable, Sequence

from gpusim import symbolic
from gpusim.frontends.triton.backend.instructions import instructions
from gpusim.frontends.triton.lowering import global_ops, product_ops, shared_ops, tma_ops, tma_rows
from gpusim.frontends.triton.lowering.context import TMEM, Launch
from gpusim.frontends.triton.lowering.role import Role
from gpusim.frontends.triton.ttgir.ir import (
    BARRIERS,
    CONTROL,
    FOR,
    HALF_BARRIER,
    IF,
    LOOPS,
    RESHAPES,
    SPECIALISE,
    TERMINATORS,
    VIEWS,
    Block,
    Op,
    Value,
    blaming,
    inside,
    reached,
    walk,
)
from gpusim.symbolic import ZERO, Term
from gpusim.trace import ops
from gpusim.trace.resources import LOCAL

_WHOLE_CTA = 1
"""The named barrier at which the partitions start and end. Each also has one of its own."""
_CLUSTER_BARRIER = "ttng.cluster_barrier"

_HANDLERS: dict[str, Callable[[Role, Op], None]] = {
    **global_ops.HANDLERS,
    **shared_ops.HANDLERS,
    **tma_ops.HANDLERS,
    **tma_rows.HANDLERS,
    **product_ops.HANDLERS,
    HALF_BARRIER: Role.sync_if_its_half,
}
_FREE = (
    *TERMINATORS,
    *BARRIERS,
    "ttg.local_dealloc",
    "ttng.inval_barrier",
    "ttg.global_scratch_alloc",
    "ttng.reinterpret_tensor_descriptor",
    "tt.assert",
    "llvm.intr.assume",
    "rocdl.s.setprio",
    "rocdl.sched.barrier",
    "rocdl.sched.group.barrier",
    "rocdl.iglp.opt",
    "rocdl.workitem.id.x",
    "amdg.instruction_sched_hint",
    "ttng.fence_mbarrier_init_release_cluster",
    "ttng.tmem_wait",
    "tt.grid_dependency_launch_dependents",
    "tt.grid_dependency_wait",
    "tt.print",
)
"""These need no handler: they take no time worth counting, or are barriers."""


Tokens = dict[int, str]
"""For the values that a branch or a loop passes on, by position: the registers of their tokens."""


class Writer:
    """Writes the program of one warp partition.

    Partition 0 runs the kernel's own code. The others are active only in their regions of a
    `ttg.warp_specialize`, and elsewhere just follow the control flow that leads to one.
    In AMD's ping-pong schedule, the two halves of the warps each run the kernel's own code.
    """

    def __init__(self, launch: Launch, name: str, warps: int, number: int) -> None:
        half, partition = (number, 0) if launch.module.has_halves else (None, number)
        self.role = Role(launch, name, warps, _WHOLE_CTA + partition if partition else 0, half)
        self._launch = launch
        self._emitter = self.role.emitter
        self._partition = partition
        self._active = partition == 0
        self._hottest = _hottest_loop(launch.module.body)

    def write(self) -> tuple[ops.Op, ...]:
        role = self.role
        body = self._launch.module.body
        owns_tmem = self._active and bool(self._launch.places["tmem"])
        self._emitter.source = body.ops[0].source if body.ops else ""
        if owns_tmem:
            role.emit(ops.TmemLease, op="tmem_alloc", allocation=TMEM)
            role.sync()
            role.sync()
        self._spill(looping=False)
        self._block(body)
        if owns_tmem:
            role.sync()
            role.emit(ops.TmemLease, op="tmem_free", allocation=TMEM)
        if role.reads_peers:
            role.cluster_sync()
        return self._emitter.program()

    def _block(self, block: Block) -> None:
        for op in block.ops:
            self._emitter.source = op.source
            with blaming(op):
                if op.name in CONTROL:
                    self._control(op)
                elif self._active:
                    self._order_before(op)
                    self._op(op)
                    if op in self._launch.hazards.barrier_after:
                        self.role.sync()
                elif op.name == _CLUSTER_BARRIER:  # it counts the idle partitions' warps too
                    self.role.cluster_sync(op.flag("relaxed"))
        self.role.settle()

    def _order_before(self, op: Op) -> None:
        """Write the fence and the barrier that come before an op, or that it is."""
        hazards = self._launch.hazards
        fenced = op in hazards.fence_before
        synced = op in hazards.barrier_before or op.name in BARRIERS
        if fenced or synced:
            self.role.settle(op.operands)
        if fenced:
            self.role.emit(ops.Fence)
        if op.name == _CLUSTER_BARRIER:
            self.role.cluster_sync(op.flag("relaxed"))
        elif synced:
            self.role.sync()

    def _op(self, op: Op) -> None:
        role = self.role
        handler = _HANDLERS.get(op.name)
        if handler:
            handler(role, op)
        if op in self._launch.exchanges:
            shared_ops.lower_exchange(role, op, self._launch.exchanges[op])
        elif op.name in VIEWS:
            additions = 1 if op.name == "ttg.memdesc_index" else 0
            role.compute(op, Counter(integer=additions), chain=0)
        elif not handler and op.name not in _FREE:
            counts = instructions(op, only_addresses=self._launch.data.isdisjoint(op.results))
            if counts is None:
                raise op.refusal("gpusim does not know this op")
            role.compute(op, counts)

    # Control flow

    def _control(self, op: Op) -> None:
        if not (self._active or self._must_follow(op)):
            return
        if op.name == SPECIALISE:
            self._specialise(op)
        elif op.name == IF:
            self._branch(op)
        elif op.name == FOR:
            self._for(op)
        else:
            self._while(op)

    def _must_follow(self, op: Op) -> bool:
        """Tell whether an idle partition has work within an op, or needs what a loop computes."""
        needed = self._launch.evaluation.needed
        return any(
            x.name in (SPECIALISE, _CLUSTER_BARRIER)
            or (x.name in LOOPS and needed.intersection(x.results))
            for x in walk([op])
        )

    def _condition(self, op: Op) -> Term:
        return self.role.known(op, self._launch.evaluation.conditions[op], Term, "condition")

    def _branch(self, op: Op) -> None:
        flag = self._condition(op)
        self.role.settle(op.operands)
        tokens = self._token_registers(op.results)
        for block, taken in zip(op.blocks, (flag, symbolic.negated(flag)), strict=False):
            work = block.ops[:-1] if block.yielded else block.ops
            if taken is not ZERO and (tokens or work):
                self._emitter.source = op.source
                with self._emitter.when(taken):
                    self._block(block)
                    self._hand_on(block.yielded, tokens)

    def _for(self, op: Op) -> None:
        role = self.role
        loop = self._launch.evaluation.loops[op]
        body = op.blocks[0]
        role.settle(op.bounds)
        tokens = self._token_registers(body.arguments[1:])
        for at, register in tokens.items():
            role.tokens[op.results[at]] = frozenset([register])
        self._hand_on(op.initial, tokens)
        for bound in op.bounds:
            role.term(op, bound, "bound")  # refuses the loop if one is unknown
        with self._emitter.for_loop(loop.trip, loop.trips, loop.carried):
            self._trip(op, body, tokens)

    def _while(self, op: Op) -> None:
        loop = self._launch.evaluation.loops[op]
        test, body = op.blocks
        self.role.settle(op.operands)
        tokens = self._token_registers(test.arguments)
        self._hand_on(op.initial, tokens)
        with self._emitter.while_loop(loop.carried) as end:
            self._block(test)
            self.role.settle(test.yielded)
            self._emitter.jump(end, unless=self._condition(op))
            self._trip(op, body, tokens)

    def _trip(self, loop: Op, body: Block, tokens: Tokens) -> None:
        if loop is self._hottest:
            self._spill(looping=True)
        self._block(body)
        self._hand_on(body.yielded, tokens)

    def _token_registers(self, values: Sequence[Value]) -> Tokens:
        """Give a register to each value that can be passed on while its load is still under way."""
        tokens = Tokens()
        for at, value in enumerate(values):
            if self._active and _is_loaded(value):
                tokens[at] = self._emitter.new_register()
                self.role.tokens[value] = frozenset([tokens[at]])
        return tokens

    def _hand_on(self, values: Sequence[Value], tokens: Tokens) -> None:
        """Move the token of the newest load behind each value into that value's register."""
        for at, register in tokens.items():  # in order: a later stage comes first in the list
            pending = self.role.pending([values[at]])
            self._emitter.move(register, max(pending, key=_register_number, default=0))

    def _specialise(self, op: Op) -> None:
        for inner in inside(op):
            if inner.name == _CLUSTER_BARRIER:  # Triton makes it of an mbarrier for that partition
                raise inner.refusal("within a partition it is only followed in machine code")
        role = self.role
        was_active = self._active
        role.settle(op.operands)
        role.emit(ops.Sync, barrier=_WHOLE_CTA)
        role.emit(ops.Sync, barrier=_WHOLE_CTA)
        if self._partition < len(op.blocks):
            self._active = True
            self._block(op.blocks[self._partition])
        self._active = was_active
        self._emitter.source = op.source
        role.emit(ops.Sync, barrier=_WHOLE_CTA)
        if self._partition and self._launch.evaluation.needed.intersection(op.results):
            self._block(op.blocks[0])  # only its loops, for the registers that steer what follows

    def _spill(self, looping: bool) -> None:
        """Write the spills of a loop's trip, or those outside loops.

        The compiler issues reloads long before their use, so nothing waits for them.
        """
        if not self._active:
            return
        spills = self._launch.resources.spills
        for kind in ("store", "load"):
            words = spills.get((kind, looping), 0)
            if not self._hottest:  # the loops are the machine code's own
                words += spills.get((kind, True), 0)
            if size := words * self.role.threads:
                region = ops.Region(
                    tensor=LOCAL, rows=1, columns=size, offset=0, valid_rows=1, valid_columns=size
                )
                self.role.emit(ops.GlobalAccess, op=kind, region=region, lane_bytes=4, cached=True)


def _hottest_loop(body: Block) -> Op | None:
    """Return the longest innermost loop, which is taken to hold all spills that are in loops."""
    loops = [op for op in walk(body.ops) if op.name in LOOPS]
    innermost = [loop for loop in loops if not any(op.name in LOOPS for op in inside(loop))]
    return max(innermost, key=lambda loop: len(inside(loop)), default=None)


def _is_loaded(value: Value) -> bool:
    """Tell whether a value can be a load's result that no instruction has used yet."""
    origins = (origin.op for origin in reached([value], RESHAPES))
    return any(op and op.name.endswith(("tt.load", "buffer_load")) for op in origins)


def _register_number(register: str) -> int:
    return int(register.removeprefix("r"))
