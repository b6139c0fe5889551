"""What takes the place of a launch that cannot be modelled, so that it is never free."""

from typing import Literal

from gpusim.arch import Arch
from gpusim.kernels.library import Pointwise, StandIn
from gpusim.kernels.library.base import Stride
from gpusim.kernels.library.pointwise import Operand, Part
from gpusim.support.integers import cdiv
from gpusim.trace import Trace, Useful
from gpusim.trace.fields import Node
from gpusim.trace.tensors import MAX_LANE_BYTES


class Span(Node):
    """A tensor that is read, or written, once from end to end."""

    name: str
    size_bytes: Stride
    is_written: bool = False


class Unmodelled(StandIn):
    """A launch that reads its inputs and writes its outputs once, with no arithmetic."""

    kind: Literal["unmodelled"] = "unmodelled"
    reason: str
    spans: tuple[Span, ...]

    def useful(self) -> Useful:
        return Useful(0, sum(span.size_bytes for span in self.spans))

    def launches(self, arch: Arch) -> list[Trace]:
        parts = tuple(
            Part(
                shape=(max(cdiv(span.size_bytes, MAX_LANE_BYTES), 1),),
                operands=(
                    Operand(
                        name=span.name,
                        element_bytes=MAX_LANE_BYTES,
                        strides=(1,),
                        mode="write" if span.is_written else "read",
                    ),
                ),
            )
            for span in self.spans or (Span(name="nothing", size_bytes=0),)
        )
        return Pointwise(name=self.name, parts=parts, unroll=4, ctas_per_sm=16).launches(arch)
