"""A GEMM's element types and scales, and who deals with them on a GPU."""

from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.rules.features import require
from gpusim.rules.tensor_cores import NARROW, operand_bits
from gpusim.support.diagnostics import DoesNotFitError, Finding, InputError
from gpusim.support.dtypes import element_bits
from gpusim.support.integers import cdiv
from gpusim.trace import Kernel
from gpusim.trace.tensors import GlobalTensor

MICROSCALE = 32
WIDE_SCALE = 128
"""An fp32 scale for so many values of a row of a, and for a square of that edge of b."""


@dataclass(frozen=True)
class Formats:
    a: str
    b: str
    scale_block: int = 0
    unpacked: bool = False
    """Whether b is widened to a's type in registers, and scaled there."""

    @classmethod
    def on(cls, arch: Arch, a: str, b: str | None, scale_block: int | None) -> "Formats":
        b = b or a
        if a != b and (b not in NARROW or element_bits(b) > element_bits(a)):
            raise InputError(f"gemm: weight_dtype={b} must be fp6 or fp4, and no wider than {a}")
        if scale_block is None:  # AMD's fp8 kernels were measured with scales
            scale_block = (
                MICROSCALE if b in NARROW else WIDE_SCALE * (a == "fp8" and arch.has("mfma"))
            )
        wide = element_bits(a) > 8
        if scale_block and wide and a == b:
            raise InputError(f"gemm: scale_block needs values of 8 bits or fewer, not {a}")
        unpacked = a != b and (wide or not arch.has("block_scale"))
        if a in NARROW:
            require(arch, "block_scale")
        if unpacked and b != "fp4":
            raise InputError(
                f"gemm: only fp4 weights are unpacked, and {a} on {arch.name} needs it"
            )
        if scale_block not in (0, WIDE_SCALE) and not (unpacked or arch.has("block_scale")):
            message = f"{arch.name} has no MMA with scales for every {scale_block} values"
            fix = f"use scale_block={WIDE_SCALE}, which is applied to the accumulators"
            raise DoesNotFitError([Finding("error", "feature", message, fix)])
        return cls(a, b, scale_block, unpacked)

    @property
    def multiplied(self) -> tuple[str, str]:
        """The types that the MMA sees."""
        return self.a, self.a if self.unpacked else self.b

    @property
    def bits(self) -> int:
        return operand_bits(*self.multiplied)

    @property
    def padded(self) -> bool:
        """Whether the MMA wants values further apart than they are in global memory."""
        return not self.unpacked and min(map(element_bits, (self.a, self.b))) < self.bits

    @property
    def output(self) -> str:
        return "fp16" if self.a == "fp16" else "bf16"

    def row_bytes(self, depth: int) -> tuple[int, int]:
        """Of a row of a and of b, packed as in global memory."""
        return cdiv(depth * element_bits(self.a), 8), cdiv(depth * element_bits(self.b), 8)

    def scale_bytes(self, m: int, n: int, depth: int) -> tuple[int, int]:
        """Of so many rows of a and of b. Beside unpacked weights, a has no scales."""
        blocks = cdiv(depth, self.scale_block) if self.scale_block else 0
        if self.scale_block == WIDE_SCALE and not self.unpacked:
            return 4 * m * blocks, 4 * cdiv(n, WIDE_SCALE) * blocks
        return m * blocks * (not self.unpacked), n * blocks


def stored(dtype: str, depth: int) -> tuple[str, int]:
    """The type and the elements in which `depth` values are kept: narrow ones, packed in bytes."""
    return ("uint8", cdiv(depth * element_bits(dtype), 8)) if dtype in NARROW else (dtype, depth)


def matrix(k: Kernel, name: str, rows: int, depth: int, dtype: str) -> GlobalTensor:
    kept, columns = stored(dtype, depth)
    return k.tensor(name, (rows, columns), kept)


def unpack(k: Kernel, values: int) -> None:
    """Shifts and masks that widen two 4-bit weights at a time, and their packed scaling."""
    k.compute(values, integer=0.75, multiply=0.5)
