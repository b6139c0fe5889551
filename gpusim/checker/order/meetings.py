"""Named barriers and the cluster barrier, as rounds in which warps meet."""

from dataclasses import dataclass, field

import numpy as np

from gpusim.checker.order.agents import Agent, Clock, Moment, order_only, relaxed
from gpusim.checker.order.witness import Witnesses, told


@dataclass(eq=False)
class Round:
    """One use of a barrier, from its first arrival until it opens."""

    meeting: "Meeting"
    clock: Clock
    arrivals: list[Moment] = field(default_factory=list)
    warps: int = 0
    """The number of warps that it needs, or 0 for all that have not exited."""
    over: bool = False

    @property
    def arrived(self) -> int:
        return sum(moment.agent.warps for moment in self.arrivals)

    @property
    def absent(self) -> list[Agent]:
        here = {moment.agent for moment in self.arrivals}
        return [agent for agent in self.meeting.members if agent not in here]


class Meeting:
    """A barrier of warps. It reports arrivals that could fall into another round."""

    def __init__(self, name: str, members: list[Agent], blank: Clock, found: Witnesses) -> None:
        self.name = name
        self.members = members
        self._blank = blank
        self._found = found
        self._last = Round(self, blank)
        self._open = Round(self, blank)

    def arrive(self, agent: Agent, warps: int = 0, releases: bool = True) -> Round:
        """Join the open round, and return it. Unless it `releases`, it orders no accesses."""
        moment = agent.now()
        joined = self._open
        rivals = [x for x in self._last.arrivals if not agent.follows([[x.mark]])]
        rivals += [x for x in joined.arrivals if x.agent is agent or joined.warps != warps]
        if rivals:
            both = (moment, rivals[0])
            self._found.add("barrier.mixed", both, lambda: self._mixed(*both))
        joined.arrivals.append(moment)
        clock = moment.told() if releases else relaxed(moment.told())
        joined.warps = warps
        joined.clock = np.maximum(joined.clock, clock)
        self.open_if_full()
        return joined

    def _mixed(self, moment: Moment, rival: Moment) -> tuple[str, str]:
        message = (
            f"at {self.name}, {told(moment)} can take the place of {told(rival)}, or counts other "
            "warps"
        )
        return message, "give each group of warps a barrier of its own, and count them all"

    def open_if_full(self) -> None:
        """End the open round if all the warps that it needs have arrived or exited."""
        joined = self._open
        if joined.warps:
            joined.over = joined.arrived >= joined.warps
        elif joined.arrivals and all(agent.exited for agent in joined.absent):
            joined.over = True
            across_ctas = self.members[0].rank != self.members[-1].rank
            for agent in joined.absent:  # an exit publishes writes only within its CTA
                clock = agent.now().told()
                joined.clock = np.maximum(joined.clock, order_only(clock) if across_ctas else clock)
        if joined.over:
            self._last = joined
            self._open = Round(self, self._blank)
