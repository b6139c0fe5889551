"""What a survey says about a launch: its loops, and how much work the whole grid has."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim.arch.schema import LINE_BYTES
from gpusim.engine.core.scale import GOLDEN
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.instructions import Kind
from gpusim.engine.program.loading import Program

USUAL_CTAS = 16
_OP_COST = 40
"""An op with an event costs the simulator as much as so many scalar ones. A request costs one."""
BUDGET = 100_000_000
"""A launch is cut down to about this cost, which takes about half a second."""


@dataclass(frozen=True)
class Loop:
    """The instructions from `top` to the jump back at `edge`."""

    role: str
    top: int
    edge: int

    @property
    def body(self) -> slice:
        return slice(self.top, self.edge)

    def holds(self, other: "Loop") -> bool:
        return self != other and self.top <= other.top and other.edge <= self.edge


class Outline:
    """Surveys one launch. `walk` runs the compiled survey, which fills in `seen`."""

    def __init__(self, storage: Storage, program: Program, walk: Callable[[], None]) -> None:
        self.storage = storage
        self.program = program
        self._walk = walk
        pcs = np.arange(program.pcs.start, program.pcs.stop)
        tops = storage["jumps"]["to"][pcs]
        is_back = (storage["code"]["kind"][pcs] == Kind.JUMP) & (tops <= pcs)
        self.loops = [
            Loop(program.steps[at].role, int(tops[at]), int(pcs[at]))
            for at in np.flatnonzero(is_back)
        ]
        self._brief()
        self.survey()

    def _brief(self) -> None:
        briefs = self.storage["briefs"]
        pcs = self.program.pcs
        is_work = self.storage["code"]["kind"][pcs] > Kind.JUMP
        regions = self.storage["regions"][pcs]
        by_row = (regions["end_pc"] - regions["first_pc"]) * self.storage["transfers"]["rows"][pcs]
        briefs["cost"][pcs] = 1 + _OP_COST * is_work + self._lines + by_row
        for loop in self.loops:
            briefs["starts"][loop.top] = loop.edge
            briefs["is_outermost"][loop.edge] = self.is_outermost(loop)

    def survey(self, ctas: int = USUAL_CTAS, watched: Iterable[Loop] | None = None) -> None:
        """Walk so many CTAs. By default, each instruction is watched over its innermost loop."""
        storage = self.storage
        if watched is None:
            watched = (x for x in self.loops if not any(map(x.holds, self.loops)))
        storage["briefs"]["loop"][self.program.pcs] = 0
        for loop in watched:
            storage["briefs"]["loop"][loop.body] = loop.edge
        storage["sightings"][self.program.pcs] = 0
        storage["round_costs"][:] = 0
        storage.set("surveyor", wanted=ctas, step=_spreading_step(self.program.trace.ctas))
        self._walk()
        self.seen: NDArray[Any] = storage["sightings"].copy()
        self.visits: NDArray[Any] = storage["visits"][: storage["surveyor"]["visited"][0]].copy()
        self.round_costs: NDArray[np.int64] = storage["round_costs"].copy()

    def is_outermost(self, loop: Loop) -> bool:
        return not any(other.holds(loop) for other in self.loops)

    @property
    def growth(self) -> float:
        """The grid's CTAs for each one that was walked. It is 0 if the survey failed."""
        return self.program.trace.ctas / len(self.visits) if len(self.visits) else 0.0

    @property
    def cost(self) -> float:
        """What the whole launch would cost the simulator."""
        return float(self.visits["cost"].sum() * self.growth)

    @property
    def runs(self) -> NDArray[np.float64]:
        """How often each instruction runs in the whole launch."""
        return np.asarray(self.seen["runs"][self.program.pcs] * self.growth)

    @property
    def requests(self) -> NDArray[np.float64]:
        """How many requests each instruction makes in the whole launch."""
        return self.runs * self._lines

    @property
    def _lines(self) -> NDArray[np.float64]:
        transfers = self.storage["transfers"][self.program.pcs]
        rows = np.maximum(transfers["rows"], 1)
        return np.asarray(rows * np.ceil(transfers["row_bytes"] / LINE_BYTES))

    def pacer(self, loops: Iterable[Loop]) -> str:
        """Return the role that multiplies in these loops, or else the last. Others run ahead."""
        loops = list(loops)
        multiplying = [x for x in loops if self.storage["demands"]["tensor"][x.body].any()]
        if not loops:
            return self.program.steps[-1].role
        return max(multiplying or loops, key=lambda loop: loop.edge).role

    def strides(self, loops: Iterable[Loop]) -> dict[Loop, int]:
        """Return how many trips of the longest loop pass in one of each. Teams may take turns."""
        trips = {loop: int(self.seen["most"][loop.edge]) for loop in loops}
        return {loop: round(max(trips.values()) / own) for loop, own in trips.items()}


def _spreading_step(ctas: int) -> int:
    """Return a step that visits every CTA once, and spreads any number of first visits evenly."""
    step = round(ctas * GOLDEN)
    while math.gcd(step, ctas) > 1:
        step += 1
    return step
