"""What is known of a value before the kernel runs: a formula, a place, or why nothing is."""

from dataclasses import dataclass

from gpusim.frontends.triton.ttgir.ir import Value
from gpusim.symbolic import Term


@dataclass(frozen=True)
class Unknown:
    """A value with no formula. That is an error only if an address or a branch needs it."""

    cause: str
    """The words that complete "it depends on ..." in that error."""


@dataclass(frozen=True)
class NotGiven(Unknown):
    """A value from a tensor of which the user gave only the shape."""


@dataclass(frozen=True)
class Floating(Unknown):
    """A floating-point value. It never has a formula, but integers may be tabulated from it."""

    value: float | Term | None = None
    """The number, if it is an argument; or its bits, if it is loaded from known values."""


@dataclass(frozen=True)
class Guarded(Unknown):
    """A value that is read after a wait, from a tensor that other programs write."""


@dataclass(frozen=True)
class View:
    """A place in an allocation, in bytes of shared memory or in columns of tensor memory."""

    allocation: Value
    start: Term
    corner: int = 0
    """For a slice of a swizzled tile, the bytes that are XORed into each element's offset."""


@dataclass(frozen=True)
class PixelWalk:
    """The corners of an im2col descriptor's box, and its strides in pixels. W comes first."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Map:
    """A tensor descriptor, innermost first. `strides` are in bytes, without the innermost."""

    address: Term
    dims: tuple[Term, ...]
    strides: tuple[Term, ...]
    walk: PixelWalk | None = None

    @property
    def terms(self) -> list[Term]:
        return [self.address, *self.dims, *self.strides]

    @classmethod
    def of(cls, terms: list[Term]) -> "Map":
        """Make a descriptor from its address, dims and strides in one list."""
        rank = len(terms) // 2
        return cls(terms[0], tuple(terms[1 : rank + 1]), tuple(terms[rank + 1 :]))


Fact = Term | Unknown | View | Map | None
"""None is a value that is never used: poison, or memory that nothing was written to."""
