"""Which two uses of tensor memory by one warp keep their order, with no wait between them.

The source is "Pipelined tcgen05 Instructions" in the PTX ISA. Its releases list different pairs,
and a pair counts here if 9.2 or 9.4 lists it. Scale factors count as operands of their MMA.
"""

from typing import NamedTuple

from gpusim.checker.order.agents import Moment
from gpusim.checker.order.steps import Step
from gpusim.trace.ops.effects import Access, TmemUse


class Issued(NamedTuple):
    """A use of tensor memory by an MMA or a copy, and the column at which it starts."""

    moment: Moment
    use: TmemUse
    first: int


def why_unordered(old: Issued, new: Issued) -> str | None:
    """Return why a thread's later MMA or copy may overtake its earlier one, or None if it cannot.

    The two share columns, and at least one of them writes.
    """
    if not old.use.writes:
        return None
    if instruction := old.use.instruction:
        if (
            new.use.instruction == instruction
            and (new.first - old.first) % instruction.columns == 0
        ):
            return None
        return "an MMA's result is in order only for an MMA of the same accumulator and shape"
    # An MMA follows the copies before it, and the copies after it follow its reads.
    since = old.moment.agent.steps
    if any(_multiplies(since[at]) for at in range(old.moment.at, new.moment.at + 1)):
        return None
    return "two copies to tensor memory may land in either order"


def _multiplies(step: Step) -> bool:
    uses = step.effect.uses if isinstance(step.effect, Access) else ()
    return any(isinstance(use, TmemUse) and use.instruction for use in uses)
