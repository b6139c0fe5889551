"""An mbarrier with its ledger, and the proof that no schedule changes who meets in which phase."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gpusim.checker.order.agents import Agent, Clock, Ends, Mark, Moment, knows
from gpusim.checker.order.witness import Witnesses, told
from gpusim.rules import mbarrier


@dataclass(slots=True)
class Signal:
    """One change to an mbarrier: arrivals, and bytes expected (above 0) or delivered (below)."""

    moment: Moment
    clock: Clock
    arrivals: int
    tx: int
    ends: Ends


@dataclass(slots=True)
class Phase:
    """One phase of an mbarrier: the signals that it had, and the clock that they add up to."""

    clock: Clock
    signals: list[Signal] = field(default_factory=list)
    waits: list[Moment] = field(default_factory=list)
    """The waits that its end let pass."""
    marks: list[Mark] = field(default_factory=list)


class Barrier:
    """An mbarrier that reports signals and waits which could meet another phase.

    The functions of `rules.mbarrier` keep its counts.
    """

    expected: int
    pending: int
    tx: int
    phase: int

    def __init__(self, name: str, count: int, blank: Clock, found: Witnesses) -> None:
        mbarrier.init(self, count)
        self.name = name
        self._blank = blank
        self._found = found
        self._before = Phase(blank)
        self._last = Phase(blank)
        self.open = Phase(blank)
        self.sleepers: list[Agent] = []
        self._trusted = True

    def signal(self, signal: Signal) -> bool:
        """Apply a signal, and return whether the counts stayed in range."""
        phase = self.phase
        if phase and not knows(signal.clock, self._last.marks):
            self._report("mbarrier.phase", [signal.moment], lambda: self._early(signal))
        if not mbarrier.update(self, signal.arrivals, signal.tx):
            self._report("mbarrier.range", [signal.moment], lambda: self._too_many(signal))
            return False
        self.open.signals.append(signal)
        self.open.clock = np.maximum(self.open.clock, signal.clock)
        signal.ends.append(self.open.marks)
        if self.phase != phase:
            self._close(phase)
        return True

    def let_pass(self, agent: Agent) -> None:
        """End an agent's wait, and tell it what the last phase knew."""
        moment = agent.now()
        if self.phase > 1 and not agent.follows([self._before.marks]):
            unseen = next((x for x in self._before.signals if not agent.follows(x.ends)), None)
            if unseen:
                self._report("mbarrier.stale", [moment], lambda: self._stale(moment))
        self._last.waits.append(moment)
        self._last.marks.append(moment.mark)
        agent.learn(self._last.clock)

    def ledger(self, phase: Phase | None = None) -> str:
        """Describe a phase's arrivals and bytes, and who sent them. The default is the open one."""
        signals = (phase or self.open).signals
        parts = list[str]()
        for what, amounts in (
            (f"of {self.expected:,} arrivals", [x.arrivals for x in signals]),
            ("B expected", [max(x.tx, 0) for x in signals]),
            ("B delivered", [max(-x.tx, 0) for x in signals]),
        ):
            who = [f"{n:,} by {told(x.moment)}" for x, n in zip(signals, amounts, strict=True) if n]
            if who or not parts:
                shown = who if len(who) <= 8 else [*who[:7], f"and {len(who) - 7} more"]
                parts.append(f"\n  {sum(amounts):,} {what}" + "".join(f"\n    {x}" for x in shown))
        return "".join(parts)

    def _report(
        self, rule: str, moments: list[Moment], explain: Callable[[], tuple[str, str]]
    ) -> None:
        """Report only the first doubt about its phases, since the others follow from that."""
        if self._trusted or rule == "mbarrier.range":
            self._found.add(rule, moments, explain)
        self._trusted = False

    def _close(self, number: int) -> None:
        closed = self.open
        for wait in self._last.waits:
            if not knows(closed.clock, [wait.mark]):
                moments = [closed.signals[-1].moment, wait]
                self._report("mbarrier.skipped", moments, partial(self._skipped, wait, number))
        for signal in closed.signals:
            if signal.tx > 0 and not signal.arrivals and self._can_close_without(signal):
                self._report("mbarrier.phase", [signal.moment], partial(self._late, signal, number))
        self._before = self._last
        self._last = closed
        self.open = Phase(self._blank)

    def _can_close_without(self, expectation: Signal) -> bool:
        """Whether the open phase could end before an expect_tx that does not arrive."""
        free = [x for x in self.open.signals if not knows(x.clock, [expectation.moment.mark])]
        arrivals = [x for x in free if x.arrivals]
        needed = (x for x in free if any(knows(y.clock, [x.moment.mark]) for y in arrivals))
        owed = sum(max(x.tx, 0) for x in needed) + sum(min(x.tx, 0) for x in free)
        return sum(x.arrivals for x in arrivals) == self.expected and owed <= 0

    def _skipped(self, wait: Moment, number: int) -> tuple[str, str]:
        meant = f"phase {number - 1}" if number else "the new barrier"
        message = (
            f"{told(wait)} can miss {meant}: nothing keeps phase {number} from ending first, and "
            "it then hangs or takes a later phase"
        )
        sibling = wait.agent.sibling
        fix = f"let phase {number} need something that this warp does after its wait"
        if sibling and knows(
            self.open.clock, (x.mark for x in self._last.waits if x.agent is sibling)
        ):
            fix = 'let every warp release the stage (by="warp"), or k.sync() before one does'
        if any(x.agent is wait.agent and x.at < wait.at for x in self._last.waits):
            message = (
                f"{told(wait)} can pass at once on {meant}, an old phase that it has seen before; "
                f"and if phase {number} ends first, it hangs"
            )
            fix = f"flip the parity whenever {self.name} ends a phase"
        return message, fix

    def _late(self, signal: Signal, number: int) -> tuple[str, str]:
        message = f"phase {number} of {self.name} can end before {told(signal.moment)}"
        fix = "expect the bytes before one of the phase's arrivals, or use arrive_expect_tx"
        return message, fix

    def _early(self, signal: Signal) -> tuple[str, str]:
        message = (
            f"{told(signal.moment)} counts on phase {self.phase} of {self.name}, and can come "
            f"before any wait has seen phase {self.phase - 1} end. That phase had:"
        )
        fix = "match the barrier's count and bytes to one round, or wait before it is used again"
        return message + self.ledger(self._last), fix

    def _stale(self, wait: Moment) -> tuple[str, str]:
        old = f"phase {self.phase - 3}" if self.phase > 2 else "the new barrier"
        message = (
            f"{told(wait)} is meant for phase {self.phase - 1}, and can pass on {old}: nothing "
            f"tells this warp that phase {self.phase - 2} has ended"
        )
        return message, "wait for every phase in turn, with a parity that flips at each"

    def _too_many(self, signal: Signal) -> tuple[str, str]:
        message = (
            f"{told(signal.moment)} gives phase {self.phase} of {self.name} more arrivals than it "
            f"still expects, or over {mbarrier.LIMIT:,} B:"
        )
        return message + self.ledger(), "match its count to the arrivals"
