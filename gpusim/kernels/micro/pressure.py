"""Register pressure: what a cap on registers costs, and a workload that shows it."""

from gpusim.arch import Arch
from gpusim.kernels.common.parameters import AUTO, Amount, Count, Description, Small
from gpusim.kernels.common.spills import REGISTER_BYTES, spilled_words
from gpusim.rules.budget import register_cap
from gpusim.support.integers import round_up
from gpusim.trace import Kernel, Trace

_THREADS = 256
_OTHER_REGISTERS = 6


class RegisterLadder(Description):
    """Each thread updates `live` values on every trip, under an occupancy target."""

    live: Small
    min_ctas: Small = 1
    indexed: bool = False
    ctas: Count = AUTO
    trips: Amount = 64

    def tuned(self, arch: Arch) -> "RegisterLadder":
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
        source, out = (k.tensor(name, self.ctas * _THREADS, "fp32") for name in ("in", "out"))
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
