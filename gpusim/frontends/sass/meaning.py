"""What one instruction computes and does, before anything is known of the code around it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gpusim.frontends.sass import operands
from gpusim.frontends.sass.expressions import Expression
from gpusim.trace.ops.base import TileOp

Flow = Literal["next", "branch", "call", "return", "table", "exit"]


@dataclass(slots=True)
class Meaning:
    """The results of an instruction, and the op that follows its block if it needs one."""

    results: list[tuple[str, Expression]] = field(default_factory=list)
    """The registers that it sets, all at once, where its guard holds."""
    action: type[TileOp] | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    """The action's fields that are known as they are."""
    inputs: dict[str, Expression | tuple[Expression, ...]] = field(default_factory=dict)
    """Its fields that the warp must compute, and the mbarrier that an st.async `completes`."""
    stored: tuple[Expression, ...] = ()
    """The words that it writes to memory, which need computing only if a load of them steers."""
    loaded: tuple[str | None, ...] = ()
    """The registers that the action sets."""
    condition: Expression | None = None
    """A predicate that must hold besides the guard."""
    for_all_lanes: bool = False
    """Whether all lanes take part if the guard holds in any."""
    flow: Flow = "next"
    destination: str = ""
    """The label that it branches to or calls."""
    closes_mma_group: bool = False
    flops: int = 0
    dtype: str | None = None

    def set(self, operand: str, *words: Expression) -> "Meaning":
        """Add results for an operand's register and those after it. Returns this meaning."""
        for index, value in enumerate(words):
            if target := operands.register(operand, index):
                self.results.append((target, value))
        return self
