"""XOR swizzles, alone and after a layout."""

from dataclasses import dataclass
from typing import Any

from gpusim.diagnostics import InputError
from gpusim.integers import round_up
from gpusim.layout.strided import Layout


@dataclass(frozen=True)
class Swizzle:
    """CuTe's Swizzle<B,M,S>: XOR the `bits` bits from `base + shift` up into those from `base`."""

    bits: int
    base: int
    shift: int

    def __post_init__(self) -> None:
        if self.bits < 0 or self.base < 0 or abs(self.shift) < self.bits:
            raise InputError(f"{self}: B and M must not be negative, and |S| must be at least B")
        if self.bits + self.base + abs(self.shift) > 62:
            raise InputError(f"{self} reaches beyond 62 bits")

    def __call__(self, offset: Any) -> Any:
        mask = ((1 << self.bits) - 1) << self.base
        if self.shift >= 0:
            return offset ^ ((offset >> self.shift) & mask)
        return offset ^ ((offset & mask) << -self.shift)

    def __str__(self) -> str:
        return f"Sw<{self.bits},{self.base},{self.shift}>"


@dataclass(frozen=True)
class SwizzledLayout:
    """`swizzle(offset + layout(coordinate))`, all in elements."""

    swizzle: Swizzle
    layout: Layout
    offset: int = 0

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def cosize(self) -> int:
        """An upper bound on the offsets: the swizzle stays within blocks of this grain."""
        swizzle = self.swizzle
        grain = 1 << swizzle.base + swizzle.bits - min(swizzle.shift, 0)
        return round_up(self.offset + self.layout.cosize, grain)

    def __call__(self, *coordinate: Any) -> Any:
        return self.swizzle(self.offset + self.layout(*coordinate))

    def compose(self, inner: Layout) -> "SwizzledLayout":
        return SwizzledLayout(self.swizzle, self.layout.compose(inner), self.offset)

    def __str__(self) -> str:
        return f"{self.swizzle} o {self.offset} o {self.layout}"
