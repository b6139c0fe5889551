"""What a trace's ops and declarations mean, where that depends on who wrote the trace."""

from dataclasses import dataclass
from typing import Literal

Dialect = Literal["builder", "triton"]


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """Passes ask for the one property that they need, and never for the compiler's name."""

    scalar_ops_take_time: bool
    """Whether `arith` and `lookup` ops stand for instructions. If not, they only steer, and
    `compute` ops state the instructions that the kernel really runs."""
    buffers_are_tiles: bool
    """Whether a buffer's layout describes the tile in it. If not, a buffer is plain bytes: its
    layout cannot be checked against copies and MMAs, and no better one can be proposed."""
    outputs_are_declared: bool
    """Whether the author could say, with `Tensor.writes`, that an element may be written twice.
    If not, two writes may well be meant, and are at most worth a warning."""
    from_source: bool
    """Whether the launch was compiled from the user's own source."""
    dialect: Dialect
    """The language in which the checker words its fixes."""


BUILT = Conventions(
    scalar_ops_take_time=True,
    buffers_are_tiles=True,
    outputs_are_declared=True,
    from_source=False,
    dialect="builder",
)
COMPILED = Conventions(
    scalar_ops_take_time=False,
    buffers_are_tiles=False,
    outputs_are_declared=False,
    from_source=True,
    dialect="triton",
)
