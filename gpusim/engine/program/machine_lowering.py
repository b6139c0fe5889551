"""Lowers the ops of a machine program. mypy checks that it misses none."""

import math

from gpusim.arch.schema import LINE_BYTES
from gpusim.engine.program import machine as m
from gpusim.engine.program import machine_memory
from gpusim.engine.program.assembler import Assembler, Lowered, Part
from gpusim.engine.program.instructions import Direction, Kind, Pairing, Queue, Transfer
from gpusim.engine.program.machine import NO_SCOREBOARD, NO_VALUE, Step
from gpusim.engine.program.machine_pricing import MachinePricer
from gpusim.engine.program.machine_tmem import TmemLowering
from gpusim.engine.program.pricing import Price
from gpusim.rules.eviction import policy_of
from gpusim.support.diagnostics import InputError
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import LANES, TRUE, Operator
from gpusim.trace.ops.machine import CONVERGENCE_BARRIERS, LaneOp
from gpusim.trace.resources import LOCAL

_MAX_REGISTERS = 1024
_MOST_BOX_REQUESTS = 1 << 15
"""A box fits in shared memory, and each of its rows has at least 16 B."""
_HINTED_STEPS = 4
_FREE = Price(size=0)
_DIRECTIONS = {"read": Direction.READ, "write": Direction.WRITE, "update": Direction.ATOMIC}
_QUEUES = {None: Queue.NONE, "cp_async": Queue.CP_ASYNC, "mma": Queue.MMA}
_CONVERGENCE = {"expect": Step.EXPECT, "leave": Step.LEAVE, "wait": Step.CONVERGE}


class MachineLowering:
    """Lowers a program that starts at `entry`, and then describes what its warps share."""

    def __init__(self, asm: Assembler, entry: int) -> None:
        assert asm.trace.machine
        self._asm = asm
        self._machine = asm.trace.machine
        self._entry = entry
        self._pricer = MachinePricer(asm.arch)
        self._tmem = TmemLowering(asm, self._value)
        self._registers: dict[str, int] = {}
        self._followed: set[str] = set()
        self._read = self._written = 0
        self._uses: list[tuple[int, int]] = []
        """A bit for each register that an op reads before it sets it, and for each that it sets."""
        self._has_mbarriers = False
        self._indexes_constants = False

    def lower(self, op: ops.MachineOp | ops.TmemOp) -> Lowered:
        self._read = self._written = 0
        lowered = self._lower(op)
        self._uses.append((self._read, self._written))
        return lowered

    def pass_over(self) -> None:
        """Note an op of the program that is lowered elsewhere."""
        self._uses.append((0, 0))

    def soon_read(self) -> list[int]:
        """Return, for each op, the registers whose present values it or the next few need."""
        masks = []
        for at in range(len(self._uses)):
            needed = 0
            for read, written in reversed(self._uses[at : at + _HINTED_STEPS]):
                needed = read | needed & ~written
            masks.append(needed & ((1 << m.HINTED_REGISTERS) - 1))
        return masks

    def _lower(self, op: ops.MachineOp | ops.TmemOp) -> Lowered:
        warp = self._asm.arch.warp
        assert warp
        match op:
            case ops.Block():
                return self._block(op)
            case ops.ScoreboardWait():
                return self._step(Step.WAIT, m.Path(op.scoreboards))
            case ops.Branch():
                path = m.Path(self._entry + op.to, assume_taken=op.assume_taken, skips=op.skips)
                price = Price(size=0, latency=0 if op.skips else warp.branch)
                return self._step(Step.BRANCH, path, op.guard, price)
            case ops.IndirectBranch():
                table = [x for key, to in op.targets.items() for x in (key, self._entry + to)]
                first = self._asm.add_rows("tables", table)
                path = m.Path(value=self._value(op.address), first=first, end=first + len(table))
                return self._step(Step.INDIRECT_BRANCH, path, price=Price(0, latency=warp.branch))
            case ops.Converge():
                barrier = CONVERGENCE_BARRIERS if op.barrier is None else op.barrier
                price = Price(size=0, latency=0 if op.barrier is None else warp.reconverge)
                path = m.Path(barrier, self._value(op.lanes))
                return self._step(_CONVERGENCE[op.action], path, op.guard, price)
            case ops.Exit():
                return self._step(Step.TRAP if op.trap else Step.END_LANES, m.Path(), op.guard)
            case ops.LaneAccess():
                return self._access(op)
            case ops.AddressedCopy():
                return self._copy(op)
            case ops.WarpMma():
                lowered = self._step(Step.WGMMA, m.Path(), price=self._pricer.wgmma(op))
                return lowered._replace(queue=Queue.MMA)
            case ops.WarpBarrier():
                signal = m.Signal(self._value(op.barrier), self._value(op.threads), op.wait)
                return self._step(Step.BARRIER, signal)
            case ops.MbarrierUpdate():
                return self._mbarrier_update(op)
            case ops.MbarrierTest():
                return self._mbarrier_test(op)
            case _:
                return self._tmem.lower(op)

    def describe(self, exit_pc: int) -> m.Machine:
        asm = self._asm
        trace = asm.trace
        machine = self._machine
        if len(self._registers) > _MAX_REGISTERS:
            raise InputError(
                f"{trace.name} has more than the limit of {_MAX_REGISTERS:,} registers"
            )
        asm.most_requests = max(asm.most_requests, LANES)
        constants = machine_memory.as_words(machine.constants if self._indexes_constants else b"")
        mbarriers = m.MAX_MBARRIERS if self._has_mbarriers else 0
        has_stack = LOCAL in trace.tensors
        return m.Machine(
            math.prod(machine.block),
            *machine.cluster,
            registers=len(self._registers),
            exit_pc=exit_pc,
            first_thread_id=asm.add_rows("thread_ids", machine_memory.thread_ids(machine.block)),
            first_region=asm.add_rows("tensor_regions", list(machine_memory.regions(asm))),
            regions=len(trace.tensors),
            first_constant=asm.add_rows("words", constants),
            constants=len(constants),
            shared_bytes=asm.arch.smem.reserved_bytes + trace.shared_bytes,
            local_region=list(trace.tensors).index(LOCAL) if has_stack else 0,
            stack_bytes=trace.tensors[LOCAL].bytes // LANES if has_stack else 0,
            follows_shared=bool(self._followed & {"shared", "generic"}),
            follows_local=bool(self._followed & {"local", "generic"}),
            mbarriers=mbarriers,
            first_mbarrier=asm.add_rows("tables", [0] * (1 + mbarriers)),
        )

    def _register(self, name: str | None) -> int:
        return NO_VALUE if name is None else self._registers.setdefault(name, len(self._registers))

    def _value(self, operand: int | str | None) -> m.Value:
        if isinstance(operand, int):
            return ~operand
        if operand and operand[0] == "c" and operand[1:].isdecimal():
            at = int(operand[1:])
            return ~int.from_bytes(self._machine.constants[at : at + 4], "little")
        register = self._register(operand)
        if operand:
            self._read |= 1 << register & ~self._written
        return register

    def _guard(self, guard: int | str) -> tuple[m.Value, bool]:
        if isinstance(guard, str) and guard.startswith("!"):
            return self._value(guard[1:]), True
        return self._value(guard), False

    def _step(
        self, step: Step, part: Part, guard: int | str = TRUE, price: Price = _FREE
    ) -> Lowered:
        return Lowered(Kind.MACHINE, price, [m.Action(step, *self._guard(guard)), part])

    def _lane_op(self, op: LaneOp) -> m.LaneOp:
        self._indexes_constants |= op.operator == Operator.CONSTANT
        a, b, c, d = map(self._value, (op.a, op.b, op.c, op.d))
        target = self._register(op.target)
        guard = self._guard(op.guard)
        if op.guard == TRUE:
            self._written |= 1 << target
        return m.LaneOp(op.operator, target, a, b, c, d, *guard, op.uniform)

    def _block(self, op: ops.Block) -> Lowered:
        price, bookings, releases, contention = self._pricer.block(op.instructions)
        bounds: list[int] = []
        for array, rows in (
            ("lane_ops", [self._lane_op(lane_op) for lane_op in op.values]),
            ("bookings", bookings),
            ("releases", releases),
        ):
            first = self._asm.add_rows(array, rows) if rows else 0
            bounds += [first, first + len(rows)]
        return self._step(Step.BLOCK, m.Block._make([*bounds, contention]), price=price)

    def _access(self, op: ops.LaneAccess) -> Lowered:
        asm = self._asm
        if op.targets:
            self._followed.add(op.space)
        is_copy = op.op == "lane_cp_async"
        reads, reads_negated = self._guard(op.reads)
        only_forgets = op.op == "lane_store" and all(word is None for word in op.data)
        data = () if only_forgets else op.data
        access = m.Access(
            space=m.Space[op.space.upper()],
            lane_bytes=op.lane_bytes,
            low=self._value(op.low),
            high=self._value(op.high),
            offset=op.offset,
            scoreboard=NO_SCOREBOARD if op.done is None else op.done,
            taken=NO_SCOREBOARD if op.taken is None else op.taken,
            matrices=op.matrices,
            signed=op.signed,
            reduction=-1 if op.reduction is None else op.reduction,
            copies=is_copy,
            shared=self._value(op.shared),
            reads=reads,
            reads_negated=reads_negated,
            first_target=asm.add_rows("tables", [self._register(x) for x in op.targets]),
            targets=len(op.targets),
            first_word=asm.add_rows("tables", [self._value(x) for x in data]),
            words=len(data),
            policy=self._value(op.policy),
            is_free=op.ideal == "free",
            is_packed=op.ideal == "packed",
        )
        transfer = Transfer(
            _DIRECTIONS[op.mode],
            row_bytes=LINE_BYTES,
            warp_bytes=op.lane_bytes * LANES,
            fetch_bytes=max(op.fetch_bytes, asm.arch.hbm.atom_bytes),
            cached=op.cached,
            policy=policy_of(op.evict),
        )
        lowered = self._step(Step.ACCESS, access, op.guard, Price(size=0, weight=1))
        queue = Queue.CP_ASYNC if is_copy else Queue.NONE
        return lowered._replace(parts=[*lowered.parts, transfer], queue=queue)

    def _copy(self, op: ops.AddressedCopy) -> Lowered:
        asm = self._asm
        asm.expect_requests(op, _MOST_BOX_REQUESTS)
        use = op.traits.tensor
        direction = _DIRECTIONS[use.mode] if use else Direction.SEND
        lands = direction in (Direction.READ, Direction.SEND)
        self._has_mbarriers |= lands
        copy = m.Copy(
            shared=self._value(op.shared),
            low=self._value(op.low),
            high=self._value(op.high),
            first_start=asm.add_rows("tables", [self._value(x) for x in op.start]),
            rank=len(op.start),
            size_bytes=self._value(op.size_bytes),
            barrier=self._value(op.barrier),
            multicast=self._value(op.multicast),
            policy=self._value(op.policy),
        )
        transfer = Transfer(direction, LINE_BYTES, fetch_bytes=asm.arch.hbm.atom_bytes)
        lowered = self._step(Step.COPY, copy)
        parts = [*lowered.parts, transfer, Pairing(op.pair)]
        return lowered._replace(parts=parts, queue=Queue.TMA_LOAD if lands else Queue.BULK)

    def _mbarrier_update(self, op: ops.MbarrierUpdate) -> Lowered:
        self._has_mbarriers = True
        signal = m.Signal(
            place=self._value(op.address),
            amount=self._value(op.arrivals),
            tx=self._value(op.parity if op.op == "mbarrier_init" else op.tx),
            after=_QUEUES[op.after],
            multicast=self._value(op.multicast),
            target=self._register(op.phase),
            drops=op.drops,
        )
        step = Step.MBARRIER_INIT if op.op == "mbarrier_init" else Step.MBARRIER_UPDATE
        return self._step(step, signal, op.guard)

    def _mbarrier_test(self, op: ops.MbarrierTest) -> Lowered:
        assert self._asm.arch.mbarrier
        self._has_mbarriers = True
        place = self._value(op.address)
        signal = m.Signal(place, self._value(op.parity), op.waits, target=self._register(op.target))
        price = Price(size=0, latency=self._asm.arch.mbarrier.wake)
        return self._step(Step.MBARRIER_TEST, signal, op.guard, price)
