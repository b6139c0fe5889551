"""The register machine, which computes the operands of the other ops and steers a program."""

from typing import Literal, final

from gpusim.trace.arithmetic import Operator
from gpusim.trace.fields import Node, Offset, Operand

__all__ = [
    "BLOCK",
    "CLUSTER_RANK",
    "GIVEN_REGISTERS",
    "ROW",
    "TEAM",
    "Arith",
    "Jump",
    "Located",
    "Lookup",
    "ScalarOp",
]

BLOCK = ("block_x", "block_y", "block_z")
CLUSTER_RANK = "cluster_rank"
TEAM = "team"
ROW = "row"
GIVEN_REGISTERS = (*BLOCK, CLUSTER_RANK, TEAM, ROW)
"""The registers that have a value when a team starts."""


class Located(Node):
    """The base of every op. `source` is the file and line of the kernel that it came from."""

    source: str = ""

    def line_shares(self) -> dict[str, float]:
        """Return each source line's share of the op's time."""
        return {self.source: 1}


@final
class Arith(Located):
    """Set the register `target` to `a operator b`."""

    op: Literal["arith"] = "arith"
    target: str
    operator: Operator
    a: Operand
    b: Operand

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.a, self.b


@final
class Lookup(Located):
    """Set `target` to an entry of a table. A load beside it stands for the memory access."""

    op: Literal["lookup"] = "lookup"
    target: str
    table: str
    index: Operand

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (self.index,)


@final
class Jump(Located):
    """Go to op `to`, unless the operand is non-zero. One past the last op is the exit."""

    op: Literal["jump"] = "jump"
    to: Offset
    unless: Operand = 0

    @property
    def operands(self) -> tuple[Operand, ...]:
        return (self.unless,)


ScalarOp = Arith | Lookup | Jump
