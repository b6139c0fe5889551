"""Findings, each with the shortest schedule that was seen to show it."""

from collections.abc import Callable, Hashable, Sequence
from typing import assert_never

import numpy as np

from gpusim.checker.order.agents import ORDER, Agent, Moment
from gpusim.checker.order.steps import Step
from gpusim.support.diagnostics import Finding, Severity
from gpusim.trace import ops
from gpusim.trace.ops import effects

MAX_SCHEDULE = 200
MAX_FINDINGS = 12


def barrier_name(step: Step, barrier: ops.BarrierRef) -> str:
    return f"{barrier.barriers}[{step[barrier.index]}]"


def action(step: Step) -> str:
    """Describe a step in the words of the builder, with its source line."""
    words = [lanes.instruction for _, lanes in step.traits.lane_accesses] or [step.op.op]
    if isinstance(signal := step.effect, effects.Signal) and step[signal.tx]:
        call = "arrive_expect_tx" if signal.count else "expect_tx"
        words = [f"{call} of {step[signal.tx]:,} B on"]
    words += [f"{x.slot.buffer}[{step[x.slot.stage]}]" for x in step.traits.shared_uses]
    words += [x.columns.allocation for x in step.traits.uses if isinstance(x, effects.TmemUse)]
    words += _details(step, step.effect)
    return f"{' '.join(dict.fromkeys(words))} at {step.op.source}"


def _details(step: Step, effect: effects.Effect) -> list[str]:
    """Return the words for the barrier, the allocation or the queue that an effect is on."""
    match effect:
        case effects.Deliver():
            return ["->", barrier_name(step, effect.barrier)]
        case effects.Signal() | effects.SignalAtEnd() | effects.Reset():
            return [barrier_name(step, effect.barrier)]
        case effects.WaitPhase():
            return [barrier_name(step, effect.barrier), f"parity {step[effect.parity] & 1}"]
        case effects.Lease():
            return [effect.allocation]
        case effects.CloseGroup():
            return [effect.queue]
        case effects.WaitGroups():
            return [f"{effect.queue}, {effect.pending}"]
        case (
            effects.Access()
            | effects.WaitPending()
            | effects.WaitToken()
            | effects.UseValues()
            | effects.Meet()
            | effects.MeetCluster()
            | effects.Publish()
            | effects.AtAddress()
        ):
            return []
        case _:
            assert_never(effect)


def told(moment: Moment) -> str:
    """Describe a step together with the agent that takes it, and the trip of its loop."""
    step = moment.step
    agent = moment.agent
    earlier = sum(x.op is step.op for x in agent.steps[: moment.at])
    trip = f", trip {earlier}" if earlier else ""
    return f"{action(step)} ({agent.name}{trip})"


class Witnesses:
    """Collects a launch's findings of hangs and races: one for each rule and set of ops."""

    def __init__(self, kernel: str) -> None:
        self._kernel = kernel
        self._found: dict[Hashable, tuple[int, Finding]] = {}
        self.log: list[tuple[Agent, int]] = []
        """The steps of the current run, in the order that they were taken."""

    @property
    def findings(self) -> list[Finding]:
        """The findings, with races last, since a fault of a barrier is their likely cause."""
        found = (finding for _, finding in self._found.values())
        return sorted(found, key=lambda finding: finding.rule.startswith("race"))

    def add(
        self,
        rule: str,
        moments: Sequence[Moment],
        explain: Callable[[], tuple[str, str]],
        severity: Severity = "error",
    ) -> None:
        """Keep a finding, unless the same one is known with a schedule that is no longer.

        `explain` gives its message and fix. Its schedule is the steps that must come before the
        moments, and then the moments in order.
        """
        key = (rule, frozenset((x.step.op.op, x.step.op.source) for x in moments))
        needed = np.max([moment.told()[ORDER] for moment in moments], axis=0)
        if key in self._found:
            if needed.sum() >= self._found[key][0]:
                return
        elif len(self._found) >= MAX_FINDINGS:
            return
        last = [(x.agent, x.at) for x in moments if needed[x.agent.number] == x.at + 1]
        steps = [x for x in self.log if x[1] < needed[x[0].number] and x not in last] + last
        lines = [f"{agent.name}: {action(agent.steps[at])}" for agent, at in steps[-MAX_SCHEDULE:]]
        if len(steps) > MAX_SCHEDULE:
            lines[0] = f"({len(steps) - MAX_SCHEDULE + 1:,} earlier steps)"
        message, fix = explain()
        finding = Finding(severity, rule, f"{self._kernel}: {message}", fix, tuple(lines))
        self._found[key] = (int(needed.sum()), finding)
