"""What is known of a value before the kernel runs: a formula, a place, or why nothing is."""

from dataclasses import dataclass

from gpusim.frontends.triton.ttgir.ir import Value
from gpusim.symbolic import Term


@dataclass(frozen=True)
class Unknown:
    cause: str
    """Follows "it depends on"."""


@dataclass(frozen=True)
class Floating(Unknown):
    value: float | Term | None = None
    """An argument's, or the bits that a load reads."""


@dataclass(frozen=True)
class Guarded(Unknown):
    """Read after a wait, from a tensor that other programs write."""


@dataclass(frozen=True)
class View:
    """Within an allocation: bytes of shared memory, or columns of tensor memory."""

    allocation: Value
    start: Term
    corner: int = 0
    """Of a slice: bytes that are XORed into its offsets."""


@dataclass(frozen=True)
class Map:
    """A tensor descriptor, innermost first. `strides` are in bytes, without the innermost."""

    address: Term
    dims: tuple[Term, ...]
    strides: tuple[Term, ...]


Fact = Term | Unknown | View | Map | None
"""None is a value that is never used: poison, or memory that nothing was written to."""
