"""The warps that run apart, and what each knows to have happened: its vector clock."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpusim.checker.order.steps import Step

ORDER, VISIBLE, FENCED, CP_ASYNC, MMA, BULK, TCGEN05, TMEM, VM, LDS, ROWS = range(11)
"""A clock has a column for each agent. The first rows count its steps that are over, whose writes
can be seen, and that a proxy fence has followed. The others count what has ended in its queues."""
GROUPED = {"cp_async": CP_ASYNC, "mma": MMA, "bulk": BULK}

Clock = NDArray[np.int32]
Mark = tuple[int, int, int]
"""A row, an agent and a count."""
Ends = list[list[Mark]]
"""Something is over for whoever knows any one of these. The inner lists may grow."""


def order_only(clock: Clock) -> Clock:
    """What a signal without release semantics tells."""
    told = clock.copy()
    told[VISIBLE] = 0
    return told


def knows(clock: Clock, marks: Iterable[Mark]) -> bool:
    return any(clock[row, agent] >= count for row, agent, count in marks)


@dataclass(eq=False)
class Agent:
    number: int
    rank: int
    team: str
    """Names the CTA too."""
    part: str
    warps: int
    leads: bool
    steps: list[Step]
    clock: Clock
    """Replaced, never changed. Its own steps are counted in `at`."""
    team_number: int
    """Among the teams of its role."""
    at: int = 0
    exited: bool = False
    sibling: "Agent | None" = None
    issued: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    groups: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """For each queue, how much had been issued at each commit."""
    tokens: dict[int, tuple[int, int]] = field(default_factory=dict)
    multiplied: "list[Moment]" = field(default_factory=list)
    last_read: int = 0
    """In the LDS queue."""

    @property
    def name(self) -> str:
        return f"{self.team}{self.part}"

    @property
    def team_warps(self) -> int:
        return self.warps + (self.sibling.warps if self.sibling else 0)

    @property
    def step(self) -> Step:
        return self.steps[self.at]

    def now(self) -> "Moment":
        return Moment(self, self.at, self.clock)

    def mark(self, row: int = ORDER) -> Mark:
        """The end of the step at hand."""
        return row, self.number, self.at + 1

    def issue(self, queue: int, count: int = 1) -> Mark:
        self.issued[queue] += count
        return queue, self.number, self.issued[queue]

    def learn(self, clock: Clock) -> None:
        self.clock = np.maximum(self.clock, clock)

    def retire(self, queue: int, count: int) -> None:
        if count > self.clock[queue, self.number]:
            self.clock = self.clock.copy()
            self.clock[queue, self.number] = count

    def fence(self) -> None:
        self.clock = self.now().told()
        self.clock[FENCED] = self.clock[ORDER]

    def follows(self, ends: Ends) -> bool:
        for marks in ends:
            for row, agent, count in marks:
                if (row <= VISIBLE and agent == self.number) or self.clock[row, agent] >= count:
                    return True
        return False


@dataclass(slots=True)
class Moment:
    """An agent at one of its steps."""

    agent: Agent
    at: int
    clock: Clock

    @property
    def step(self) -> Step:
        return self.agent.steps[self.at]

    @property
    def mark(self) -> Mark:
        return ORDER, self.agent.number, self.at + 1

    def told(self) -> Clock:
        """What a signal sent by this step tells."""
        clock = self.clock.copy()
        clock[: VISIBLE + 1, self.agent.number] = self.at + 1
        return clock
