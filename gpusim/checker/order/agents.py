"""The warps that run apart, and what each knows to have happened: its vector clock."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpusim.checker.order.steps import Step
from gpusim.trace.ops.effects import AccessQueue

ORDER, READ, VISIBLE, FENCED, CP_ASYNC, MMA, BULK, TCGEN05, TMEM, VM, LDS, ROWS = range(12)
"""The rows of a clock, which has a column for each agent. ORDER counts the agent's steps that are
over, READ those whose reads have their values, VISIBLE those whose writes can be seen, and FENCED
those that a proxy fence has followed. Each of the others counts the entries that have ended in one
of the agent's queues."""
QUEUES: dict[AccessQueue, int] = {
    "cp_async": CP_ASYNC,
    "mma": MMA,
    "bulk": BULK,
    "tcgen05": TCGEN05,
    "tmem": TMEM,
    "global": VM,
    "shared": LDS,
}
"""The row of each queue."""

Clock = NDArray[np.int32]
Mark = tuple[int, int, int]
"""A point in a run: a row, an agent's number, and the count that the clock then has there."""
Ends = list[list[Mark]]
"""The end of an access: it is over for whoever knows any one mark. The inner lists may grow."""


def order_only(clock: Clock) -> Clock:
    """Return what a signal without release semantics tells: the order, but no writes."""
    told = clock.copy()
    told[VISIBLE] = 0
    return told


def relaxed(clock: Clock) -> Clock:
    """Return what a relaxed arrival tells: the order of steps, but not that of their accesses.

    A cp.async that has landed is then like any other write of its thread.
    """
    told = order_only(clock)
    told[[READ, CP_ASYNC]] = 0
    return told


def knows(clock: Clock, marks: Iterable[Mark]) -> bool:
    """Whether the clock has reached any of the marks."""
    return any(clock[row, agent] >= count for row, agent, count in marks)


@dataclass(eq=False)
class Agent:
    """Warps that the checker runs as one: a whole team, or its first warp, or its other warps."""

    number: int
    rank: int
    team: str
    """The team's name in a finding, which includes its CTA."""
    part: str
    warps: int
    leads: bool
    """Whether it has the team's first warp, and so the elected thread."""
    steps: list[Step]
    clock: Clock
    """What it knows. The array is replaced, never changed. `at` counts its own steps."""
    team_number: int
    """The team's number within its role."""
    quarters: frozenset[int]
    """The quarters of tensor memory's lanes that the warps of its team can load and store."""
    at: int = 0
    exited: bool = False
    sibling: "Agent | None" = None
    """The other part of its team."""
    issued: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    groups: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """For each queue, how much had been issued at each commit."""
    tokens: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each token, its queue and its entry there."""
    multiplied: "list[Moment]" = field(default_factory=list)
    """When it issued each wgmma."""
    last_read: int = 0
    """The entry of its latest read in the LDS queue."""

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
        """Return the mark of the end of the current step."""
        return row, self.number, self.at + 1

    def issue(self, queue: int, count: int = 1) -> Mark:
        """Add entries to a queue, and return the mark of the last one's end."""
        self.issued[queue] += count
        return queue, self.number, self.issued[queue]

    def learn(self, clock: Clock) -> None:
        self.clock = np.maximum(self.clock, clock)

    def retire(self, queue: int, count: int) -> None:
        """Know from now on that the first `count` entries of a queue have ended."""
        if count > self.clock[queue, self.number]:
            self.clock = self.clock.copy()
            self.clock[queue, self.number] = count

    def fence(self) -> None:
        self.clock = self.now().told()
        self.clock[FENCED] = self.clock[ORDER]

    def follows(self, ends: Ends) -> bool:
        """Whether the agent knows that an access with these ends is over."""
        for marks in ends:
            for row, agent, count in marks:
                if (row <= VISIBLE and agent == self.number) or self.clock[row, agent] >= count:
                    return True
        return False

    def follows_read(self, moment: "Moment") -> bool:
        """Whether the agent knows that a thread's read at that moment has its values."""
        return self.follows([[(READ, moment.agent.number, moment.at + 1)]])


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
        """Return the clock that a signal sent by this step carries."""
        clock = self.clock.copy()
        clock[: VISIBLE + 1, self.agent.number] = self.at + 1
        return clock
