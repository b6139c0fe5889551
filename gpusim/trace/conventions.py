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
    roles_are_in_warp_order: bool
    """Whether each role's warps follow those of the role before it. If not, the compiler has put
    them wherever their instructions need them."""
    from_source: bool
    """Whether the launch was compiled from the user's own source."""
    dialect: Dialect
    """The language in which the checker words its fixes."""


BUILT = Conventions(
    scalar_ops_take_time=True,
    buffers_are_tiles=True,
    outputs_are_declared=True,
    roles_are_in_warp_order=True,
    from_source=False,
    dialect="builder",
)
COMPILED = Conventions(
    scalar_ops_take_time=False,
    buffers_are_tiles=False,
    outputs_are_declared=False,
    roles_are_in_warp_order=False,
    from_source=True,
    dialect="triton",
)
