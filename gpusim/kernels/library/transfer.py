"""A copy between the host and the GPU, which takes as long as their link needs."""

from typing import Literal

from gpusim.arch import Arch
from gpusim.kernels.library.base import Extent, StandIn
from gpusim.support.integers import cdiv
from gpusim.trace import Kernel, Trace, Useful

_PIECE_BYTES = 1 << 12
_CTAS = 64
"""So many take turns, that the time to issue a piece is nothing beside the wait for the link."""


class Transfer(StandIn):
    """A few warps stand for the copy engine, and touch the tensor at the link's pace."""

    kind: Literal["transfer"] = "transfer"
    size_bytes: Extent
    to_host: bool

    def useful(self) -> Useful:
        return Useful(0, self.size_bytes)

    def launches(self, arch: Arch) -> list[Trace]:
        piece = min(self.size_bytes, _PIECE_BYTES)
        ctas = min(cdiv(self.size_bytes, piece), _CTAS)
        turn_ns = ctas * piece / arch.launch.host_bytes_per_ns
        k = Kernel(self.name, ctas, warps=1)
        tensor = k.tensor("tensor", self.size_bytes, "uint8")
        if self.to_host:
            k.wait_for(k.load(tensor.tile(0, 1), cached=False))
        for at in k.range(k.block_id * piece, self.size_bytes, ctas * piece):
            if self.to_host:
                k.load(tensor.tile(at, piece), cached=False)
            else:
                k.store(tensor.tile(at, piece))
            k.delay(round(turn_ns * arch.clock.max_mhz / 1e3))
        return [k.trace()]
