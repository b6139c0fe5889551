"""Work on the values in registers, which takes time but touches no memory."""

from typing import Annotated, Literal, final

from pydantic import Field

from gpusim.trace.fields import Offset, Operand, Size
from gpusim.trace.ops.base import Activity, TileOp, Traits, uniform
from gpusim.trace.ops.effects import UseValues

__all__ = ["Compute", "ComputeOp", "Delay", "Math", "Shuffle"]

Math = Literal[
    "add",
    "multiply",
    "fma",
    "double",
    "max",
    "compare",
    "select",
    "integer",
    "convert",
    "exp",
    "log",
    "divide",
    "special",
    "shuffle",
]


@final
class Compute(TileOp):
    """Apply so many operations of each kind to each of `elements` values in registers."""

    op: Literal["compute"] = "compute"
    elements: Size
    counts: dict[Math, Annotated[float, Field(ge=0, le=1e6)]]
    chained: bool = False
    """Whether each operation needs the one before, as in address and control code."""
    depth: Offset = 0
    """The longest path through it, in instructions that each wait for the one before."""
    lines: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    """Each source line's share of the work, where several lines are interleaved."""

    def line_shares(self) -> dict[str, float]:
        return self.lines or super().line_shares()

    def declare(self) -> Traits:
        return Traits(
            issuer="uniform" if self.chained else "all warps",
            activity=Activity.CONTROL if self.chained else Activity.ARITHMETIC,
            tensor=None,
            effect=UseValues(),
        )


@final
class Shuffle(TileOp):
    """Run `steps` dependent rounds, in each of which a thread exchanges `values` registers."""

    op: Literal["shuffle"] = "shuffle"
    values: Size
    steps: Size

    def declare(self) -> Traits:
        return uniform(Activity.SHARED_MEMORY, None)


@final
class Delay(TileOp):
    """Keep the team busy for a number of cycles, without using any pipe."""

    op: Literal["delay"] = "delay"
    cycles: Operand

    def declare(self) -> Traits:
        return Traits(
            issuer="all warps",
            activity=Activity.ARITHMETIC,
            operands=(self.cycles,),
            tensor=None,
            effect=None,
        )


ComputeOp = Compute | Shuffle | Delay
