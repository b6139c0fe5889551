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
    "double": {"fp64": 1},
    "max": {"alu": 1},
    "compare": {"alu": 1},
    "select": {"alu": 1},
    "integer": {"alu": 1},
    "convert": {"alu": 0.5},  # One instruction packs two values.
    "exp": {"mufu": 1},
    "log": {"mufu": 1},
    "special": {"mufu": 1},
    "shuffle": {"port": 1},
    "divide": {"mufu": 1, "fma": 1},
}
"""The instructions that one operation on one element takes in each pipe."""


@dataclass(frozen=True)
class Price:
    """The cost of one execution of an op by one team, in cycles unless named otherwise.

    A pipe's cycles are those of the whole SM's pipe, and are summed over both SMs of a pair.
    """

    size: float = 1
    """The machine instructions that each warp runs."""
    issue: float = 0
    """The time that they take on the SM's schedulers."""
    cycles: float = 0
    """The team's own time, when it is alone on the SM."""
    latency: float = 0
    """A further time whose meaning depends on the kind, such as that of a taken branch."""
    fma: float = 0
    alu: float = 0
    mufu: float = 0
    tensor: float = 0
    port: float = 0
    """The time of the shared-memory port."""
    tmem: float = 0
    drain: float = 0
    """The time from an asynchronous op leaving its pipe to its end."""
    weight: int = 0
    """The memory instructions of each warp."""
    flops: int = 0
    wavefronts: int = 0
    conflicts: int = 0
    shared_bytes: int = 0


@dataclass(frozen=True)
class Pricer:
    """Prices the ops of a team that has `warps` warps."""

    trace: Trace
    warps: int
    arch: Arch

    def issued(self, own: Price) -> Price:
        """Add an op's issue slots to its price. It cannot end before it has been issued."""
        issue = self.arch.issue
        schedulers = self.arch.sm.schedulers
        fmas = min(own.fma * self.arch.pipes.fma / self._threads, own.size)
        slots = (own.size - fmas) * issue.slot + fmas * issue.fma_slot
        cycles = max(own.cycles, own.size * issue.vector, slots * cdiv(self.warps, schedulers))
        return replace(own, issue=slots * self.warps / schedulers, cycles=cycles)

    def scalar(self) -> Price:
        if self.trace.conventions.scalar_ops_take_time:
            return Price(cycles=self.arch.issue.control)
        return Price(size=0)

    def access(self, op: ops.GlobalAccess) -> Price:
        """Price a global access. Its latency is the least time that it spends in the unit."""
        each = instructions_per_warp(self.trace, op, self.warps, self.arch)
        if self.trace.tensors[op.region.tensor].local:  # Its addresses are constants.
            return Price(size=each, weight=each)
        size = each * self.arch.issue.memory_instructions
        return Price(size=size, latency=each * self.arch.l1.access_cycles, weight=each)

    def copy(self, gathered_rows: int = 1) -> Price:
        """Price the issue of a TMA copy."""
        tma = self.arch.tma
        assert tma
        each = cdiv(gathered_rows, GATHERED_ROWS * self.warps)
        return Price(size=each * tma.setup_instructions, cycles=each * tma.issue)

    def arrival(self) -> Price:
        assert self.arch.mbarrier
        return Price(cycles=self.arch.mbarrier.arrive)

    def wait(self, op: ops.Wait) -> Price:
        """Price a wait on an mbarrier. Its latency is the time to wake once the phase ends."""
        mbarrier = self.arch.mbarrier
        assert mbarrier
        wake = mbarrier.diverged_wake if op.diverged else mbarrier.wake
        return Price(size=2, cycles=mbarrier.wait, latency=wake)

    def shuffle(self, op: ops.Shuffle) -> Price:
        count = op.values * op.steps
        cycles = op.steps * self.arch.issue.shuffle + op.values
        return Price(size=count, cycles=cycles, port=count * self.warps)

    def compute(self, op: ops.Compute) -> Price:
        arch = self.arch
        per_thread = cdiv(op.elements, self._threads)
        counts = dict.fromkeys(("fma", "fp64", "alu", "mufu", "port"), 0.0)
        for name, times in op.counts.items():
            for pipe, instructions in _MATH[name].items():
                counts[pipe] += per_thread * times * instructions
        size = sum(counts.values())
        fma = counts["fma"] * self._threads / arch.pipes.fma
        fma += counts["fp64"] * self._threads / arch.pipes.fp64  # Tiles have no pipe for doubles.
        alu = counts["alu"] * self._threads / arch.pipes.alu
        mufu = counts["mufu"] * self._threads / arch.pipes.mufu
        cycles = max(self._alone(max(fma, alu, mufu)), op.depth * arch.issue.scalar)
        if op.chained:
            cycles = max(cycles, size * arch.issue.scalar)
        return Price(
            size=size,
            cycles=cycles,
            latency=0 if op.chained or op.depth else arch.issue.dependent,
            fma=fma,
            alu=alu,
            mufu=mufu,
            port=counts["port"] * self.warps,
        )

    def shared_access(self, op: ops.SharedAccess) -> Price:
        kind = banks.shared_instruction(op.instruction)
        try:
            wavefronts, conflicts = wavefronts_and_conflicts(self.trace, op, self.arch)
        except InputError as error:
            raise InputError(f"{op.source}: {error}") from None
        if op.ideal:
            wavefronts -= conflicts
            conflicts = 0
        # A store sends each lane's address and data to the port, which can be the slower step.
        sent_bytes = op.lanes.size * (banks.WORD_BYTES + kind.lane_bytes) if kind.stores else 0
        port = max(wavefronts, sent_bytes / self.arch.smem.store_bytes)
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

    def mma(self, op: ops.Mma) -> Price:
        """Price an mma.sync, MFMA or wgmma. A wgmma's latency is the work that may stay queued."""
        tensor = self.arch.tensor
        flops = 2 * op.m * op.n * op.k
        steps = op.k // tensor_cores.k_step(*op.dtypes)
        busy = flops / tensor_cores.flops_per_cycle(self.arch, *op.dtypes)
        down, across = tensor_cores.instruction_grid(op.op, op.m, op.n, self.warps)
        issuers = self.warps // tensor_cores.SHAPES[op.op].warps
        each = cdiv(down * across, issuers) * steps
        if op.op != "wgmma":
            busy = flops / tensor_cores.sync_flops_per_cycle(self.arch, *op.dtypes)
            cycles = max(self._alone(busy), (steps - 1) * tensor.sync_latency)
            return Price(each, cycles=cycles, latency=tensor.sync_latency, tensor=busy, flops=flops)
        operand_bytes = tensor_cores.operand_bits(*op.dtypes) / 8
        rows_read = down * op.n + (across * op.m if op.a else 0)
        port = self._port_cycles(rows_read * op.k * operand_bytes)
        return Price(
            size=each * tensor.setup_instructions,
            latency=tensor.queue * max(busy, port) / each,
            tensor=busy,
            port=port,
            flops=flops,
        )

    def tcgen05(self, op: ops.Mma) -> Price:
        depth = tensor_cores.k_step(*op.dtypes)
        m, n = tensor_cores.tcgen05_shape(op.m, op.n, op.pair)
        count = op.m // m * cdiv(op.n, n) * (op.k // depth)
        price = self.tcgen05_instructions(count, m, n, op.dtypes, op.pair, bool(op.a))
        return replace(price, flops=2 * op.m * op.n * op.k)

    def tcgen05_instructions(
        self, count: int, m: int, n: int, dtypes: tuple[str, ...], pair: bool, a_in_shared: bool
    ) -> Price:
        """Price so many instructions of one shape, without their FLOPs."""
        tensor = self.arch.tensor
        sms = 2 if pair else 1
        depth = tensor_cores.k_step(*dtypes)
        rate = tensor_cores.flops_per_cycle(self.arch, *dtypes)
        busy = 2 * max(m, LANES) * n * depth / rate / sms  # Fewer rows leave lanes idle.
        reading_a = self._port_cycles(m * tensor_cores.K_BYTES / sms) if a_in_shared else 0
        reading_b = self._port_cycles(n * tensor_cores.K_BYTES / sms)
        interval = max(busy, reading_a + reading_b)
        pair_latency = tensor.pair_latency if pair else 0
        return Price(
            size=count * tensor.setup_instructions,
            latency=tensor.queue * interval,
            tensor=count * sms * busy,
            port=count * sms * (reading_a + reading_b),
            drain=reading_a + busy - interval + tensor.latency + pair_latency,
        )

    def tmem_copy(self, size_bytes: int, pair: bool) -> Price:
        tensor = self.arch.tensor
        port = self._port_cycles(size_bytes)
        return Price(
            size=tensor.setup_instructions,
            latency=tensor.queue * port,
            port=2 * port if pair else port,
            drain=tensor.latency,
        )

    def tmem_access(self, loads: bool, columns: int) -> Price:
        tmem = self.arch.tmem
        assert tmem
        rate = tmem.read_bytes if loads else tmem.write_bytes
        alone = columns * LANES * banks.WORD_BYTES / rate
        return Price(
            size=cdiv(columns, MAX_REGISTERS),
            latency=alone + tmem.latency,
            tmem=alone * min(self.warps / tensor_cores.WARPGROUP, 1),
            drain=tmem.latency,
        )

    @property
    def _threads(self) -> int:
        return self.warps * self.arch.sm.warp_size

    def _alone(self, pipe_cycles: float) -> float:
        """Return the team's time for a pipe's work. It reaches only its own warps' sub-cores."""
        schedulers = self.arch.sm.schedulers
        return pipe_cycles * schedulers * cdiv(self.warps, schedulers) / self.warps

    def _port_cycles(self, size_bytes: float) -> float:
        return size_bytes / (self.arch.smem.banks * banks.WORD_BYTES)
