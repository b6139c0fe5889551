"""The activation workload: gated as FlashInfer has it, and plain as PyTorch has it."""

from typing import Literal

from gpusim.arch import Arch
from gpusim.kernels.common import parts
from gpusim.kernels.library import Pointwise, pytorch
from gpusim.kernels.library.base import arithmetic, in_lanes, warps_of
from gpusim.kernels.library.pointwise import Operand, Part
from gpusim.kernels.rowwise.rows import ELEMENT_BYTES, Rows, vector_of
from gpusim.trace import Int, Kernel, Trace, Useful

Function = Literal["silu", "gelu", "gelu_tanh", "relu"]
_FAST_MATH: dict[Function, pytorch.Work] = {
    "silu": {"exp": 1, "special": 1, "fma": 4},
    "gelu": {"exp": 1, "fma": 13, "select": 8},
    "gelu_tanh": {"special": 1, "fma": 8},
    "relu": {"max": 1, "fma": 1},
}
"""Each function with its product by the other half, in the GPU's approximate instructions."""
_REGISTERS = 32
_ERF_REGISTERS = 40


class Activation(Rows):
    """Applies `function` to a matrix. If `gated`, it multiplies that by a second, as in SwiGLU."""

    function: Function = "silu"
    gated: bool = True

    def family(self, arch: Arch) -> str | None:
        return "activation" if self.is_aligned and self.function != "relu" else None

    def useful(self, arch: Arch) -> Useful:
        return Useful(0, (3 if self.gated else 2) * self.rows * self.cols * ELEMENT_BYTES)

    def launches(self, arch: Arch) -> list[Trace]:
        return [self._gated(arch)] if self.gated else self._plain().launches(arch)

    def _plain(self) -> Pointwise:
        operands = (
            Operand(name="in", element_bytes=ELEMENT_BYTES, strides=(1,)),
            Operand(name="out", element_bytes=ELEMENT_BYTES, strides=(1,), mode="write"),
        )
        work = pytorch.work_of(self.function.removesuffix("_tanh"))
        return Pointwise(
            name="activation",
            parts=(Part(shape=(self.rows * self.cols,), operands=operands),),
            math=pytorch.with_conversions(work, len(operands)),
            **pytorch.vectorised_form(ELEMENT_BYTES),
        )

    def _gated(self, arch: Arch) -> Trace:
        """A CTA takes one row, whose two halves lie side by side as one product wrote them."""
        threads = self.threads(arch)
        vector = vector_of(self.cols)
        block = threads * vector
        registers = _ERF_REGISTERS if self.function == "gelu" else _REGISTERS
        warps = warps_of(threads, arch)
        k = Kernel("activation", self.rows, warps=warps, registers=registers, triggers=True)
        source = k.tensor("in", (self.rows, 2, self.cols), self.dtype)
        out = k.tensor("out", (self.rows, self.cols), self.dtype)
        lane_bytes = vector * ELEMENT_BYTES

        def trip(column: Int, width: int) -> None:
            halves = [source.tile((k.block_id, half, column), (1, 1, width)) for half in range(2)]
            k.wait_for(*(k.load(in_lanes(half, lane_bytes)) for half in halves))
            arithmetic(k, width, pytorch.with_conversions(_FAST_MATH[self.function], 3))
            k.store(in_lanes(out.tile((k.block_id, column), (1, width)), lane_bytes))

        parts.scalar_code(k, arch, tensors=3, divisions=1)
        whole = self.cols - self.cols % block
        for column in k.range(0, whole, block):
            trip(column, block)
        if whole < self.cols:
            trip(whole, self.cols - whole)
        return k.trace()
