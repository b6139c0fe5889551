"""Lets a long loop leave out trips, where all that it carries moves by equal steps."""

from collections.abc import Sequence, Set
from typing import Any

from gpusim.frontends.triton.concrete.arithmetic import elementwise
from gpusim.frontends.triton.concrete.values import Tile
from gpusim.frontends.triton.ttgir.ir import Op, Value, inside


def advanced(
    loop: Op, carried: Sequence[Any], trips: int, values: dict[Value, Any], needed: Set[Value]
) -> list[Any] | None:
    """Return what a `for` carries so many trips later, or None if only running it can tell."""
    body = loop.blocks[0]
    changing = {value for op in (loop, *inside(loop)) for value in op.defined}
    found = list(carried)
    for at, (argument, following) in enumerate(zip(body.arguments[1:], body.yielded, strict=True)):
        if argument not in needed:
            continue
        op = following.op
        if not op or op.name not in ("arith.addi", "tt.addptr") or argument not in op.operands:
            return None
        step = op.operands[op.operands[0] is argument]
        tile: Tile = values[step]
        if step in changing or tile.known is not True:
            return None
        found[at] = elementwise(op)(carried[at], tile.moved(lambda x: x * trips))
    return found
