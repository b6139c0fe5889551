"""Says, for every op of a trace, which instruction runs it and what that costs.

The ops of machine code are passed on to their own lowering. mypy checks that no op is missed.
"""

from typing import assert_never

from gpusim.engine.program import instructions as i
from gpusim.engine.program import transfers
from gpusim.engine.program.assembler import Assembler, Lowered, Part
from gpusim.engine.program.instructions import Direction, Kind, Queue
from gpusim.engine.program.machine_lowering import MachineLowering
from gpusim.engine.program.pricing import Price, Pricer
from gpusim.rules.banks import shared_instruction
from gpusim.rules.tmem import granted
from gpusim.trace import ops
from gpusim.trace.op_rules import bytes_moved, shared_alignment

_GROUPS = {"cp_async": Queue.CP_ASYNC, "mma": Queue.MMA, "bulk": Queue.BULK}


class Lowering:
    """Lowers the program of a role whose teams have `warps` warps and start at `entry`."""

    def __init__(self, asm: Assembler, warps: int, entry: int) -> None:
        self._asm = asm
        self._warps = warps
        self._entry = entry
        self._pricer = Pricer(asm.trace, warps, asm.arch)
        self.machine = MachineLowering(asm, entry) if asm.trace.machine else None
        self._scalar_price = self._pricer.issued(self._pricer.scalar())

    def lower(self, op: ops.Op) -> Lowered:
        if self.machine:
            return self._of_machine(op)
        if isinstance(op, ops.Arith | ops.Lookup):  # These are most of a trace, and cost the same.
            return self._asm.scalar(op, self._scalar_price)
        own = self._instruction(op)
        return own._replace(
            price=self._pricer.issued(own.price), parts=[*own.parts, *self._places(op)]
        )

    def _of_machine(self, op: ops.Op) -> Lowered:
        """A block has already issued the instruction behind any other op of a machine program."""
        own = self._instruction(op)
        if own.kind == Kind.MACHINE:
            return own
        assert self.machine
        if not isinstance(op, ops.TmemOp):  # Those have been noted already.
            self.machine.pass_over()
        cycles = own.price.cycles if own.kind == Kind.PAUSE else 0
        return own._replace(price=Price(size=0, cycles=cycles))

    def _instruction(self, op: ops.Op) -> Lowered:
        asm = self._asm
        pricer = self._pricer
        issue = asm.arch.issue
        match op:
            case ops.Arith() | ops.Lookup():
                return asm.scalar(op, pricer.scalar())
            case ops.Jump():
                jump = i.Jump(asm.register(op.unless), self._entry + op.to)
                return Lowered(Kind.JUMP, Price(cycles=issue.control, latency=issue.branch), [jump])
            case ops.Delay():
                return Lowered(Kind.DELAY, Price(), [i.Delay(asm.register(op.cycles))])

            case ops.GlobalAccess():
                return transfers.access(asm, op, pricer.access(op))
            case ops.TensorGather():
                price = pricer.copy(op.region.rows) if op.in_fours else pricer.copy()
                return transfers.gather(asm, op, price)
            case ops.TensorCopy():
                price = Price(size=0) if op.abreast else pricer.copy()
                return transfers.tensor_copy(asm, op, price)
            case ops.BulkCopy():
                return transfers.bulk_copy(asm, op, pricer.copy())
            case ops.SharedAccess():
                return self._shared_access(op)

            case ops.Compute():
                return Lowered(Kind.WORK, pricer.compute(op))
            case ops.Shuffle():
                return Lowered(Kind.WORK, pricer.shuffle(op))
            case ops.Mma():
                return self._mma(op)
            case ops.TmemTransfer():
                if op.op == "tmem_copy":
                    assert op.shared
                    price = pricer.tmem_copy(asm.trace.room(op.shared), op.pair)
                    return Lowered(Kind.TCGEN05, price, queue=Queue.MMA)
                price = pricer.tmem_access(op.op == "tmem_load", op.columns.count)
                return Lowered(Kind.TMEM_ACCESS, price, (), Queue.TMEM, op.token)
            case ops.TmemLease():
                return self._lease(op)

            case ops.Await():
                return Lowered(Kind.AWAIT, Price(size=0), [i.TokenWait(asm.register(op.token))])
            case ops.Commit():
                grouping = i.Grouping(_GROUPS[op.queue], Queue.NONE, 0)
                return Lowered(Kind.COMMIT, Price(cycles=issue.group), [grouping])
            case ops.WaitGroup():
                groups = _GROUPS[op.queue]
                ends = Queue.BULK_READ if op.read and groups == Queue.BULK else groups
                grouping = i.Grouping(groups, ends, op.pending)
                return Lowered(Kind.WAIT_GROUP, Price(cycles=issue.group), [grouping])
            case ops.WaitCount():
                if op.vm is None:  # Every instruction but arithmetic already waits for the LDS.
                    return Lowered(Kind.PAUSE, Price(cycles=issue.group))
                grouping = i.Grouping(Queue.LOAD, Queue.LOAD, op.vm)
                return Lowered(Kind.WAIT_COUNT, Price(cycles=issue.group), [grouping])

            case ops.Init():
                return Lowered(Kind.INIT, pricer.arrival(), [i.Arrival(op.count)])
            case ops.Arrive():
                arrivals = op.arrivals(self._warps, asm.arch.sm.warp_size)
                arrival = i.Arrival(arrivals, asm.register(op.tx), op.after_cp_async)
                peer = i.Peer(op.cta != ops.OWN_CTA, asm.register(op.cta))
                return Lowered(Kind.ARRIVE, pricer.arrival(), [arrival, peer])
            case ops.MmaCommit():
                multicast = i.Multicast(asm.register(op.multicast))
                return Lowered(Kind.MMA_COMMIT, pricer.arrival(), [multicast])
            case ops.Wait():
                return Lowered(Kind.WAIT, pricer.wait(op), [i.PhaseWait(asm.register(op.parity))])
            case ops.Sync():
                price = Price(cycles=issue.sync + issue.sync_per_warp * self._warps)
                if (op.warps or asm.trace.warps) == self._warps:  # The team meets only itself.
                    return Lowered(Kind.PAUSE, price)
                return Lowered(Kind.SYNC, price, [i.Meeting(op.barrier, op.warps, op.wait)])
            case ops.ClusterSync():
                kind = Kind.CLUSTER_WAIT if op.op == "cluster_wait" else Kind.CLUSTER_ARRIVE
                return Lowered(kind, Price())
            case ops.Fence():
                cycles = issue.cluster_fence if op.kind == "cluster" else issue.fence
                return Lowered(Kind.PAUSE, Price(cycles=cycles))
            case _:
                assert self.machine  # A Trace allows the remaining ops only in machine programs.
                return self.machine.lower(op)

    def _shared_access(self, op: ops.SharedAccess) -> Lowered:
        price = self._pricer.shared_access(op)
        stores = shared_instruction(op.instruction).stores
        if op.cta == ops.OWN_CTA:
            return Lowered(Kind.WORK if stores else Kind.SHARED_LOAD, price)
        transfer = i.Transfer(Direction.WRITE if stores else Direction.READ, price.shared_bytes)
        peer = i.Peer(remote=True, rank=self._asm.register(op.cta))
        return Lowered(Kind.PEER_ACCESS, price, [transfer, peer])

    def _mma(self, op: ops.Mma) -> Lowered:
        match op.op:
            case "mma_sync" | "mfma":
                return Lowered(Kind.WORK, self._pricer.mma(op))
            case "wgmma":
                return Lowered(Kind.WGMMA, self._pricer.mma(op), (), Queue.MMA, op.token)
            case "tcgen05":
                return Lowered(Kind.TCGEN05, self._pricer.tcgen05(op), queue=Queue.MMA)
            case _:
                assert_never(op.op)

    def _lease(self, op: ops.TmemLease) -> Lowered:
        asm = self._asm
        assert asm.arch.tmem
        kind = Kind.ALLOCATE if op.op == "tmem_alloc" else Kind.RELEASE
        lease = i.Lease(asm.allocation_bit(op.allocation), granted(asm.trace.tmem[op.allocation]))
        return Lowered(kind, Price(cycles=asm.arch.tmem.allocate), [lease])

    def _places(self, op: ops.Op) -> list[Part]:
        """Return the parts that name an op's buffer, tensor memory, mbarrier and CTA pair."""
        asm = self._asm
        trace = asm.trace
        parts: list[Part] = []
        if slots := ops.slots(op):
            slot = slots[-1]
            buffer = trace.buffers[slot.buffer]
            use = i.BufferUse(
                stage=asm.register(slot.stage),
                stages=buffer.stages,
                stage_bytes=buffer.stage_bytes,
                offset=asm.register(slot.offset),
                least_bytes=max(bytes_moved(trace, op), 1),
                alignment=shared_alignment(op),
            )
            parts.append(use)
        if places := ops.columns(op):
            written = places[-1]
            allocations = sum({asm.allocation_bit(place.allocation) for place in places})
            last_column = trace.tmem[written.allocation] - written.count
            parts.append(i.ColumnUse(allocations, asm.register(written.first), last_column))
        for barrier in ops.mbarriers(op):
            first = asm.barriers.index((barrier.barriers, 0))
            length = trace.barriers[barrier.barriers].size
            parts.append(i.BarrierUse(asm.register(barrier.index), first, length))
        if op.optional("pair"):
            parts.append(i.Pairing(pair=True))
        return parts
