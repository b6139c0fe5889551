"""What an op costs a team on a GPU, worked out once before the run."""

from dataclasses import dataclass, replace

from gpusim.arch import Arch
from gpusim.rules import banks, tensor_cores
from gpusim.rules.tma.formats import GATHERED_ROWS
from gpusim.rules.tmem import LANES, MAX_REGISTERS
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import cdiv
from gpusim.trace import ops
from gpusim.trace.model import Trace
from gpusim.trace.op_rules import instructions_per_warp, wavefronts_and_conflicts

_MATH: dict[ops.Math, dict[str, float]] = {
    "add": {"fma": 1},
    "multiply": {"fma": 1},
    "fma": {"fma": 1},
    "max": {"alu": 1},
    "compare": {"alu": 1},
    "select": {"alu": 1},
    "integer": {"alu": 1},
    "convert": {"alu": 0.5},  # one instruction packs two values
    "exp": {"mufu": 1},
    "log": {"mufu": 1},
    "special": {"mufu": 1},
    "shuffle": {"port": 1},
    "divide": {"mufu": 1, "fma": 1},
}


@dataclass(frozen=True)
class Price:
    """One execution by one team. Pipes are in cycles of the whole SM's pipe, summed over a pair."""

    size: float = 1
    """Machine instructions that each warp runs."""
    issue: float = 0
    """Cycles of the SM's schedulers."""
    cycles: float = 0
    latency: float = 0
    fma: float = 0
    alu: float = 0
    mufu: float = 0
    tensor: float = 0
    port: float = 0
    tmem: float = 0
    drain: float = 0
    weight: int = 0
    flops: int = 0
    wavefronts: int = 0
    conflicts: int = 0
    shared_bytes: int = 0


def price(op: ops.Op, trace: Trace, warps: int, arch: Arch) -> Price:
    """`cycles` is never below the time that the team needs to issue the op."""
    own = _Pricer(trace, warps, arch).price(op)
    fmas = own.fma * arch.pipes.fma / (warps * arch.sm.warp_size)
    schedulers = arch.sm.schedulers
    slots = (own.size - fmas) * arch.issue.slot + fmas * arch.issue.fma_slot
    cycles = max(own.cycles, own.size * arch.issue.vector, slots * cdiv(warps, schedulers))
    return replace(own, issue=slots * warps / schedulers, cycles=cycles)


@dataclass(frozen=True)
class _Pricer:
    trace: Trace
    warps: int
    arch: Arch

    def price(self, op: ops.Op) -> Price:
        arch = self.arch
        issue = self.arch.issue
        match op:
            case ops.Arith() | ops.Lookup():
                return Price(size=0) if self.trace.compiler else Price(cycles=issue.control)
            case ops.Jump():
                return Price(cycles=issue.control, latency=issue.branch)
            case ops.GlobalAccess():
                each = instructions_per_warp(self.trace, op, self.warps, arch)
                if self.trace.tensors[op.region.tensor].local:  # its addresses are constants
                    return Price(each, weight=each)
                spacing = each * arch.l1.access_cycles
                return Price(each * issue.memory_instructions, latency=spacing, weight=each)
            case ops.TensorCopy(abreast=True):
                return Price(size=0)
            case ops.Copy():
                assert arch.tma
                rows = op.region.rows if isinstance(op, ops.TensorGather) else 1
                each = cdiv(rows, GATHERED_ROWS * self.warps)
                return Price(each * arch.tma.setup_instructions, cycles=each * arch.tma.issue)
            case ops.SharedAccess():
                return self._shared(op)
            case ops.Mma(op="tcgen05"):
                return self._tcgen05(op)
            case ops.TmemTransfer():
                return self._transfer(op)
            case ops.TmemLease():
                assert arch.tmem
                return Price(cycles=arch.tmem.allocate)
            case ops.Mma():
                return self._mma(op)
            case ops.Compute():
                return self._compute(op)
            case ops.Shuffle():
                count = op.values * op.steps
                return Price(
                    count, cycles=op.steps * issue.shuffle + op.values, port=count * self.warps
                )
            case ops.Commit() | ops.WaitGroup() | ops.WaitCount():
                return Price(cycles=issue.group)
            case ops.Arrive() | ops.MmaCommit() | ops.Init():
                assert arch.mbarrier
                return Price(cycles=arch.mbarrier.arrive)
            case ops.Wait():
                assert arch.mbarrier
                wake = arch.mbarrier.diverged_wake if op.diverged else arch.mbarrier.wake
                return Price(size=2, cycles=arch.mbarrier.wait, latency=wake)
            case ops.Sync():
                return Price(cycles=issue.sync + issue.sync_per_warp * self.warps)
            case ops.Fence():
                return Price(cycles=issue.cluster_fence if op.kind == "cluster" else issue.fence)
            case ops.Await():
                return Price(size=0)
        return Price()

    def _per_thread(self, lanes: int) -> int:
        return cdiv(lanes, self.warps * self.arch.sm.warp_size)

    def _alone(self, pipe_cycles: float) -> float:
        """A team reaches only the sub-cores that its warps are on."""
        schedulers = self.arch.sm.schedulers
        return pipe_cycles * schedulers * cdiv(self.warps, schedulers) / self.warps

    def _compute(self, op: ops.Compute) -> Price:
        arch = self.arch
        threads = self.warps * self.arch.sm.warp_size
        counts = dict.fromkeys(("fma", "alu", "mufu", "port"), 0.0)
        for name, times in op.counts.items():
            for pipe, instructions in _MATH[name].items():
                counts[pipe] += self._per_thread(op.elements) * times * instructions
        size = sum(counts.values())
        port = counts.pop("port") * self.warps
        fma, alu, mufu = (n * threads / getattr(arch.pipes, pipe) for pipe, n in counts.items())
        cycles = max(self._alone(max(fma, alu, mufu)), op.depth * arch.issue.scalar)
        cycles = max(cycles, size * arch.issue.scalar * op.chained)
        latency = 0 if op.chained or op.depth else arch.issue.dependent
        return Price(size, 0, cycles, latency, fma, alu, mufu, port=port)

    def _shared(self, op: ops.SharedAccess) -> Price:
        kind = banks.shared_instruction(op.instruction)
        try:
            wavefronts, conflicts = wavefronts_and_conflicts(self.trace, op, self.arch)
        except InputError as error:
            raise InputError(f"{op.source}: {error}") from None
        sent = kind.stores * op.lanes.size * (banks.WORD_BYTES + kind.lane_bytes)
        port = max(wavefronts, sent / self.arch.smem.store_bytes)
        each = instructions_per_warp(self.trace, op, self.warps, self.arch)
        return Price(
            size=each,
            weight=each,
            cycles=port,
            latency=0 if kind.stores else self.arch.smem.latency,
            port=port,
            wavefronts=wavefronts,
            conflicts=conflicts,
            shared_bytes=op.lanes.size * kind.lane_bytes,
        )

    def _port_cycles(self, size_bytes: float) -> float:
        return size_bytes / (self.arch.smem.banks * banks.WORD_BYTES)

    def _mma(self, op: ops.Mma) -> Price:
        tensor = self.arch.tensor
        size = tensor_cores.operand_bits(*op.dtypes) / 8
        flops = 2 * op.m * op.n * op.k
        steps = op.k // tensor_cores.k_step(*op.dtypes)
        busy = flops / tensor_cores.flops_per_cycle(self.arch, *op.dtypes)
        down, across = tensor_cores.instruction_grid(op.op, op.m, op.n, self.warps)
        issuers = self.warps // tensor_cores.SHAPES[op.op].warps
        each = cdiv(down * across, issuers) * steps
        if op.op != "wgmma":
            busy /= tensor.sync_efficiency
            cycles = max(self._alone(busy), (steps - 1) * tensor.sync_latency)
            return Price(each, 0, cycles, tensor.sync_latency, tensor=busy, flops=flops)
        rows = down * op.n + (across * op.m if op.a else 0)
        port = self._port_cycles(rows * op.k * size)
        queued = tensor.queue * max(busy, port) / each
        instructions = each * tensor.setup_instructions
        return Price(instructions, latency=queued, tensor=busy, port=port, flops=flops)

    def _tcgen05(self, op: ops.Mma) -> Price:
        tensor = self.arch.tensor
        sms = 1 + op.pair
        depth = tensor_cores.k_step(*op.dtypes)
        m, n = tensor_cores.tcgen05_shape(op.m, op.n, op.pair)
        count = op.m // m * cdiv(op.n, n) * (op.k // depth)
        rate = tensor_cores.flops_per_cycle(self.arch, *op.dtypes)
        busy = 2 * max(m, LANES) * n * depth / rate / sms  # fewer rows leave lanes idle
        a, b = (self._port_cycles(x * tensor_cores.K_BYTES / sms) for x in (m * bool(op.a), n))
        interval = max(busy, a + b)
        return Price(
            count * tensor.setup_instructions,
            latency=tensor.queue * interval,
            tensor=count * sms * busy,
            port=count * sms * (a + b),
            flops=2 * op.m * op.n * op.k,
            drain=a + busy - interval + tensor.latency + op.pair * tensor.pair_latency,
        )

    def _transfer(self, op: ops.TmemTransfer) -> Price:
        tensor = self.arch.tensor
        tmem = self.arch.tmem
        columns = op.columns.count
        assert tmem
        if op.shared:
            port = self._port_cycles(self.trace.room(op.shared))
            size = tensor.setup_instructions
            queued = tensor.queue * port
            return Price(size, latency=queued, port=port * (1 + op.pair), drain=tensor.latency)
        rate = tmem.read_bytes if op.op == "tmem_load" else tmem.write_bytes
        alone = columns * LANES * banks.WORD_BYTES / rate
        shared = alone * min(self.warps / tensor_cores.WARPGROUP, 1)
        size = cdiv(columns, MAX_REGISTERS)
        return Price(size, latency=alone + tmem.latency, tmem=shared, drain=tmem.latency)
