"""Writes a role's program: control flow, warp specialisation, and each op by its handler."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from gpusim import symbolic
from gpusim.frontends.triton.backend.instructions import instructions
from gpusim.frontends.triton.lowering import global_ops, product_ops, shared_ops, tma_ops
from gpusim.frontends.triton.lowering.context import TMEM, Launch, Role
from gpusim.frontends.triton.ttgir.ir import (
    BARRIERS,
    CONTROL,
    LOOPS,
    RESHAPES,
    SPECIALISE,
    TERMINATORS,
    VIEWS,
    Block,
    Op,
    Value,
    blaming,
    reached,
    walk,
)
from gpusim.trace import ops
from gpusim.trace.resources import LOCAL

WHOLE_CTA = 1
"""The named barrier at which the partitions start and end."""

_HANDLERS: dict[str, Callable[[Role, Op], None]] = {
    **global_ops.HANDLERS,
    **shared_ops.HANDLERS,
    **tma_ops.HANDLERS,
    **product_ops.HANDLERS,
}
_NOTHING = (
    *TERMINATORS,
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
    "amdg.cond_barrier",
    "amdg.instruction_sched_hint",
    "ttng.fence_mbarrier_init_release_cluster",
    "ttng.tmem_wait",
    "tt.grid_dependency_launch_dependents",
    "tt.grid_dependency_wait",
    "tt.print",
)
"""These take no time worth counting, and order nothing in one launch."""


def partition_warps(block: Block) -> int:
    return int(re.findall(r"num_warps\((\d+)\)", block.label)[0])


class Writer:
    """Partition 0 runs the kernel's own code. The others only follow its control flow there."""

    def __init__(self, launch: Launch, name: str, warps: int, partition: int) -> None:
        self.role = Role(launch, name, warps, partition + (partition > 0))
        self._launch = launch
        self._program = self.role.program
        self._partition = partition
        self._active = partition == 0
        loops = [op for op in walk(launch.module.body.ops) if op.name in LOOPS]
        inner = [x for x in loops if not any(y.name in LOOPS for y in [*walk([x])][1:])]
        self._hottest = max(inner, key=lambda x: len([*walk([x])]), default=None)

    def write(self) -> tuple[ops.Op, ...]:
        role = self.role
        body = self._launch.module.body
        leases = self._active and bool(self._launch.places["tmem"])
        self._program.source = body.ops[0].source if body.ops else ""
        if leases:
            role.emit(ops.TmemLease, op="tmem_alloc", allocation=TMEM)
            role.sync()
            role.sync()
        self._spill(looping=False)
        self._block(body)
        if leases:
            role.sync()
            role.emit(ops.TmemLease, op="tmem_free", allocation=TMEM)
        if role.reads_peers:
            role.cluster_sync()
        return self._program.program()

    def _block(self, block: Block) -> None:
        for op in block.ops:
            self._program.source = op.source
            with blaming(op):
                if op.name in CONTROL:
                    self._control(op)
                elif self._active:
                    self._op(op)
        self.role.settle()

    def _op(self, op: Op) -> None:
        role = self.role
        launch = self._launch
        if (
            op in launch.hazards.fence_before
            or op in launch.hazards.barrier_before
            or op.name in BARRIERS
        ):
            role.settle(op.operands)
        if op in launch.hazards.fence_before:
            role.emit(ops.Fence)
        if op.name == "ttng.cluster_barrier":
            role.cluster_sync()
        elif op in launch.hazards.barrier_before or op.name in BARRIERS:
            role.sync()
        if op.name in _HANDLERS:
            _HANDLERS[op.name](role, op)
        if op in launch.exchanges:
            shared_ops.lower_exchange(role, op, launch.exchanges[op])
        elif op.name in VIEWS:
            role.compute(op, Counter(integer=op.name == "ttg.memdesc_index"), 0)
        elif op.name not in (*_HANDLERS, *_NOTHING, *BARRIERS):
            if (counts := instructions(op, launch.data.isdisjoint(op.results))) is None:
                raise op.refusal("gpusim does not know this op")
            role.compute(op, counts)
        if op in launch.hazards.barrier_after:
            role.sync()

    def _control(self, op: Op) -> None:
        if op.name == SPECIALISE:
            self._specialise(op)
        elif self._active or self._must_follow(op):
            (self._branch if op.name == "scf.if" else self._loop)(op)

    def _must_follow(self, op: Op) -> bool:
        needed = self._launch.evaluation.needed
        return any(
            x.name == SPECIALISE or (x.name in LOOPS and needed.intersection(x.results))
            for x in walk([op])
        )

    def _condition(self, op: Op) -> symbolic.Term:
        return self.role.known(
            op, self._launch.evaluation.conditions[op], symbolic.Term, "condition"
        )

    def _branch(self, op: Op) -> None:
        role = self.role
        flag = self._condition(op)
        role.settle(op.operands)
        tokens = self._token_registers(op.results)
        for block, taken in zip(op.blocks, (flag, symbolic.negated(flag)), strict=False):
            if taken is not symbolic.ZERO and (
                tokens or block.ops[: -1 if block.yielded else None]
            ):
                self._program.source = op.source
                with self._program.when(taken):
                    self._block(block)
                    self._hand_on(block.yielded, tokens)

    def _loop(self, op: Op) -> None:
        role = self.role
        loop = self._launch.evaluation.loops[op]
        counted = op.name == "scf.for"
        first = op.blocks[0]
        body = op.blocks[-1]
        starts = op.operands[3 * counted :]
        role.settle(op.operands[: 3 if counted else None])
        tokens = self._token_registers(first.arguments[counted:])
        role.tokens.update((op.results[at], frozenset([x])) for at, x in tokens.items() if counted)
        self._hand_on(starts, tokens)
        if counted:
            for bound in op.operands[:3]:
                role.term(op, bound, "bound")
            with self._program.for_loop(loop.trip, loop.trips, loop.carried):
                self._trip(op, body, tokens)
            return
        with self._program.while_loop(loop.carried) as end:
            self._block(first)
            role.settle(first.yielded)
            self._program.jump(end, unless=self._condition(op))
            self._trip(op, body, tokens)

    def _trip(self, loop: Op, body: Block, tokens: dict[int, str]) -> None:
        if loop is self._hottest:
            self._spill(looping=True)
        self._block(body)
        self._hand_on(body.yielded, tokens)

    def _token_registers(self, values: Sequence[Value]) -> dict[int, str]:
        """For each value that can arrive while its load is still on its way, by its position."""
        loaded = {
            at: self._program.new_register()
            for at, x in enumerate(values)
            if self._active and _is_loaded(x)
        }
        self.role.tokens.update((values[at], frozenset([x])) for at, x in loaded.items())
        return loaded

    def _hand_on(self, values: Sequence[Value], tokens: dict[int, str]) -> None:
        for at, register in tokens.items():  # in order: a later stage comes first in the list
            pending = self.role.awaited([values[at]])
            self._program.move(register, max(pending, key=lambda x: int(x[1:]), default=0))

    def _specialise(self, op: Op) -> None:
        role = self.role
        outside = self._active
        role.settle(op.operands)
        for _ in range(2):
            role.emit(ops.Sync, barrier=WHOLE_CTA)
        if self._partition < len(op.blocks):
            self._active = True
            self._block(op.blocks[self._partition])
        self._active = outside
        self._program.source = op.source
        role.emit(ops.Sync, barrier=WHOLE_CTA)
        if self._partition and self._launch.evaluation.needed.intersection(op.results):
            self._block(op.blocks[0])

    def _spill(self, looping: bool) -> None:
        """The compiler issues reloads long before their use, so nothing waits for them."""
        for kind in ("store", "load") if self._active else ():
            spills = self._launch.resources.spills
            words = spills.get((kind, looping), 0)
            words += spills.get((kind, True), 0) * (not looping and not self._hottest)
            if size := words * self.role.threads:
                region = ops.Region(
                    tensor=LOCAL, rows=1, columns=size, offset=0, valid_rows=1, valid_columns=size
                )
                self.role.emit(ops.GlobalAccess, op=kind, region=region, lane_bytes=4, cached=True)


def _is_loaded(value: Value) -> bool:
    return any(
        x.op and x.op.name.endswith(("tt.load", "buffer_load")) for x in reached([value], RESHAPES)
    )
