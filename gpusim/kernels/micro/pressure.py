"""A workload that shows what a cap on registers costs."""

from typing import Self

from gpusim.arch import Arch
from gpusim.kernels.common.parameters import AUTO, Amount, Count, Description, Small
from gpusim.kernels.common.spills import REGISTER_BYTES, spilled_words
from gpusim.rules.budget import register_cap
from gpusim.support.integers import round_up
from gpusim.trace import Kernel, Trace

_THREADS = 256
_OTHER_REGISTERS = 6
"""What a thread needs beside its live values, for addresses and the loop."""


class RegisterLadder(Description):
    """Each thread updates `live` values on every trip, under an occupancy target."""

    live: Small
    min_ctas: Small = 1
    indexed: bool = False
    ctas: Count = AUTO
    trips: Amount = 64

    def tuned(self, arch: Arch) -> Self:
        return self._defaults(ctas=12 * arch.sm.count)

    def family(self, arch: Arch) -> str:
        return "register_ladder"

    def launches(self, arch: Arch) -> list[Trace]:
        cap = register_cap(arch, _THREADS, self.min_ctas)
        needed = self.live + _OTHER_REGISTERS
        local = self.live if self.indexed else spilled_words(needed, cap)
        registers = min(round_up(needed, 8), cap)
        size = arch.sm.warp_size
        k = Kernel("ladder", self.ctas, warps=_THREADS // size, registers=registers, warp_size=size)
        source = k.tensor("in", self.ctas * _THREADS, "fp32")
        out = k.tensor("out", self.ctas * _THREADS, "fp32")
        k.wait_for(k.load(source.tile(k.block_id * _THREADS, _THREADS), lane_bytes=REGISTER_BYTES))
        k.compute(self.live * _THREADS, add=1)
        for _ in k.range(self.trips):
            if local:
                k.local_store(local)
                k.wait_for(k.local_load(local))
            k.compute(self.live * _THREADS, fma=1)
        k.compute(_THREADS, add=self.live, chained=True)
        k.store(out.tile(k.block_id * _THREADS, _THREADS), lane_bytes=REGISTER_BYTES)
        return [k.trace()]
