"""XOR swizzles, alone and after a layout."""

from dataclasses import dataclass, replace
from typing import Any

from gpusim.layout.strided import Layout, Tiler
from gpusim.support.diagnostics import InputError
from gpusim.support.display import Pictured
from gpusim.support.integers import is_power_of_two, log2, round_up


@dataclass(frozen=True)
class Swizzle:
    """CuTe's `Swizzle<B,M,S>`, which XORs one field of an offset's bits into another.

    Call it with an offset, or an array of them. `Swizzle(3, 3, 3)` XORs bits 6 to 8 into bits 3 to
    5, and so sends 64 to 72. Every swizzle is its own inverse.

    Args:
        bits: B, the width of both fields. With 0, nothing changes.
        base: M, the lowest bit of the lower field.
        shift: S, how far above it the upper field starts. The upper field is XORed into the lower,
            or the lower into the upper if S is negative.

    Raises:
        InputError: B or M is negative, or the fields overlap or reach beyond 62 bits.
    """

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
        """The number of offsets after which the pattern repeats."""
        return 1 << (self.bits + self.base + abs(self.shift)) if self.bits else 1

    def __call__(self, offset: Any) -> Any:
        mask = ((1 << self.bits) - 1) << self.base
        if self.shift >= 0:
            return offset ^ ((offset >> self.shift) & mask)
        return offset ^ ((offset & mask) << -self.shift)

    def __str__(self) -> str:
        return f"Sw<{self.bits},{self.base},{self.shift}>"


@dataclass(frozen=True)
class SwizzledLayout(Pictured):
    """A layout followed by a swizzle: `swizzle(offset + layout(coordinate))`.

    Call it as you call a `Layout`.

    Args:
        swizzle: The swizzle, which acts on offsets in elements.
        layout: The layout before the swizzle.
        offset: The elements that are added before the swizzle.
    """

    swizzle: Swizzle
    layout: Layout
    offset: int = 0

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return self.layout.size

    @property
    def extents(self) -> tuple[int, ...]:
        """The size of each mode."""
        return self.layout.extents

    @property
    def cosize(self) -> int:
        """A bound above every offset: the layout's, rounded up to the blocks that are permuted."""
        swizzle = self.swizzle
        grain = 1 << (swizzle.base + swizzle.bits - min(swizzle.shift, 0)) if swizzle.bits else 1
        return round_up(self.offset + self.layout.cosize, grain)

    def __call__(self, *coordinate: Any) -> Any:
        return self.swizzle(self.offset + self.layout(*coordinate))

    def coalesce(self) -> "SwizzledLayout":
        """Return the same function, with `Layout.coalesce` applied before the swizzle."""
        return replace(self, layout=self.layout.coalesce())

    def compose(self, inner: Tiler) -> "SwizzledLayout":
        """Return the layout of `self(inner(i))`, as `Layout.compose` does."""
        return replace(self, layout=self.layout.compose(inner))

    def logical_divide(self, tile: Tiler) -> "SwizzledLayout":
        """Split the layout into tiles, as `Layout.logical_divide` does, and keep the swizzle."""
        return replace(self, layout=self.layout.logical_divide(tile))

    def __str__(self) -> str:
        return f"{self.swizzle} o {self.offset} o {self.layout}"


def on_elements(swizzle: Swizzle, bits: int) -> Swizzle:
    """Convert a swizzle of byte offsets into the same one of elements that are `bits` wide."""
    if not is_power_of_two(bits) or (swizzle.bits and 8 << swizzle.base < bits):
        raise InputError(f"{swizzle} on bytes would split elements of {bits} bits")
    return Swizzle(swizzle.bits, max(swizzle.base + 3 - log2(bits), 0), swizzle.shift)
