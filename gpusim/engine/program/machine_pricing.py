"""What a block of machine instructions costs a warp, worked out once before the run."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpusim.arch import Arch
from gpusim.engine.program.machine import Booking, Pipe, Release
from gpusim.engine.program.pricing import Price
from gpusim.rules import banks, tensor_cores
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import LANES
from gpusim.trace.ops import machine

_DMMA = 2 * 16 * 8 * 4
"""A product of doubles takes at least the time of these FLOPs: 8 rows cost as much as 16."""


class BlockPrice(NamedTuple):
    price: Price
    bookings: list[Booking]
    releases: list[Release]
    contention: float


class MachinePricer:
    def __init__(self, arch: Arch) -> None:
        warp = arch.warp
        assert warp
        self._arch = arch
        self._slot = warp.slot
        self._register_read = warp.register_read
        self._contended_read = warp.contended_read
        lanes = LANES * arch.sm.schedulers
        fma = lanes / arch.pipes.fma
        imad = lanes / warp.imad
        self._cycles: dict[machine.Pipe, dict[Pipe, float]] = {
            "none": {},
            "port": {},
            "mma": {},
            "uniform": {Pipe.UNIFORM: warp.uniform},
            "fma": {Pipe.FMA: fma},
            "imad": {Pipe.FMA: fma, Pipe.IMAD: imad},
            "wide imad": {Pipe.FMA: 2 * fma, Pipe.IMAD: 2 * imad},
            "alu": {Pipe.ALU: lanes / arch.pipes.alu},
            "mufu": {Pipe.MUFU: lanes / arch.pipes.mufu},
            "fp64": {Pipe.FP64: lanes / arch.pipes.fp64},
        }
        """The cycles that one instruction takes of each pipe of its sub-core."""
        self._latencies: dict[machine.Latency, float] = {
            "arithmetic": warp.arithmetic_latency,
            "special register": warp.special_latency,
            "constant": warp.constant_latency,
            "shared": warp.shared_latency,
            "mbarrier": warp.mbarrier_latency,
            "fence": arch.issue.fence,
        }

    def block(self, instructions: Sequence[machine.Instruction]) -> BlockPrice:
        """Schedule a block as if its warp were alone, and total what it takes of each pipe."""
        arch = self._arch
        time = 0.0
        arrivals: dict[int, float] = {}
        busy: dict[Pipe, float] = defaultdict(float)
        shuffles = flops = further_reads = 0
        for instruction in instructions:
            for board in [board for board in arrivals if instruction.waits >> board & 1]:
                time = max(time, arrivals.pop(board))
            if instruction.sets is not None:
                arrivals[instruction.sets] = time + self._latencies[instruction.latency]
            time += max(instruction.stall, 1)
            for pipe, cycles in self._cycles[instruction.pipe].items():
                busy[pipe] += cycles
            even, odd = instruction.bank_reads
            busy[Pipe.EVEN_REGISTERS] += even * self._register_read
            busy[Pipe.ODD_REGISTERS] += odd * self._register_read
            further_reads += max(even + odd - 1, 0)
            shuffles += instruction.pipe == "port"
            if instruction.flops:
                flops += instruction.flops
                rate = tensor_cores.sync_flops_per_cycle(arch, instruction.dtype or "fp64")
                timed = instruction.flops if instruction.dtype else max(instruction.flops, _DMMA)
                busy[Pipe.TENSOR] += timed / rate * arch.sm.schedulers
        of_sm = {pipe: busy[pipe] / arch.sm.schedulers for pipe in Pipe}
        price = Price(
            size=len(instructions),
            issue=len(instructions) * self._slot,
            cycles=time,
            fma=of_sm[Pipe.FMA],
            alu=of_sm[Pipe.ALU],
            mufu=of_sm[Pipe.MUFU],
            tensor=of_sm[Pipe.TENSOR],
            port=shuffles,
            flops=flops,
        )
        bookings = [Booking(pipe, cycles) for pipe, cycles in busy.items() if cycles]
        releases = [Release(board, arrival - time) for board, arrival in arrivals.items()]
        return BlockPrice(price, bookings, releases, further_reads * self._contended_read)

    def wgmma(self, op: ops.WarpMma) -> Price:
        """Price one warp's quarter. Its latency is the work that may stay queued behind it."""
        arch = self._arch
        flops = 2 * op.m * op.n * op.k // tensor_cores.WARPGROUP
        busy = flops / tensor_cores.flops_per_cycle(arch, op.dtype)
        rows = op.n if op.a_in_registers else op.m + op.n
        port = rows * tensor_cores.K_BYTES / (arch.smem.banks * banks.WORD_BYTES)
        queued = arch.tensor.queue * max(busy * arch.sm.schedulers, port)
        share = port / tensor_cores.WARPGROUP
        return Price(size=0, latency=queued, tensor=busy, port=share, flops=flops)
