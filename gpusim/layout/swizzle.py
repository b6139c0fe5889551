"""XOR swizzles, alone and after a layout."""

from dataclasses import dataclass, replace
from typing import Any

from gpusim.layout.strided import Layout, Tiler
from gpusim.support.diagnostics import InputError
from gpusim.support.display import Pictured
from gpusim.support.integers import is_power_of_two, log2, round_up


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

    @property
    def period(self) -> int:
        """The pattern repeats after this many offsets."""
        return 1 << self.bits + self.base + abs(self.shift) if self.bits else 1

    def __call__(self, offset: Any) -> Any:
        mask = ((1 << self.bits) - 1) << self.base
        if self.shift >= 0:
            return offset ^ ((offset >> self.shift) & mask)
        return offset ^ ((offset & mask) << -self.shift)

    def __str__(self) -> str:
        return f"Sw<{self.bits},{self.base},{self.shift}>"


@dataclass(frozen=True)
class SwizzledLayout(Pictured):
    """`swizzle(offset + layout(coordinate))`, all in elements."""

    swizzle: Swizzle
    layout: Layout
    offset: int = 0

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def extents(self) -> tuple[int, ...]:
        return self.layout.extents

    @property
    def cosize(self) -> int:
        """An upper bound on the offsets: the swizzle stays within blocks of this grain."""
        swizzle = self.swizzle
        grain = 1 << swizzle.base + swizzle.bits - min(swizzle.shift, 0) if swizzle.bits else 1
        return round_up(self.offset + self.layout.cosize, grain)

    def __call__(self, *coordinate: Any) -> Any:
        return self.swizzle(self.offset + self.layout(*coordinate))

    def coalesce(self) -> "SwizzledLayout":
        return replace(self, layout=self.layout.coalesce())

    def compose(self, inner: Tiler) -> "SwizzledLayout":
        return replace(self, layout=self.layout.compose(inner))

    def logical_divide(self, tile: Tiler) -> "SwizzledLayout":
        return replace(self, layout=self.layout.logical_divide(tile))

    def __str__(self) -> str:
        return f"{self.swizzle} o {self.offset} o {self.layout}"


def on_elements(swizzle: Swizzle, bits: int) -> Swizzle:
    """A swizzle of bytes, as one of elements of that many bits."""
    if not is_power_of_two(bits) or (swizzle.bits and 8 << swizzle.base < bits):
        raise InputError(f"{swizzle} on bytes would split elements of {bits} bits")
    return Swizzle(swizzle.bits, max(swizzle.base + 3 - log2(bits), 0), swizzle.shift)
