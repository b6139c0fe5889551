"""Findings, each with the shortest schedule that was seen to show it."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from gpusim.checker.order.agents import ORDER, Agent, Moment
from gpusim.checker.order.steps import Step
from gpusim.support.diagnostics import Finding, Severity
from gpusim.trace import ops

MAX_SCHEDULE = 200
MAX_FINDINGS = 12


def barrier_name(step: Step, barrier: ops.BarrierRef) -> str:
    return f"{barrier.barriers}[{step[barrier.index]}]"


def action(step: Step) -> str:
    """A step in the words of the builder."""
    op = step.op
    words = [op.instruction if isinstance(op, ops.SharedAccess) else op.op]
    if isinstance(op, ops.Arrive) and step[op.tx]:
        words = [f"{'arrive_' * bool(op.count)}expect_tx of {step[op.tx]:,} B on"]
    words += [f"{slot.buffer}[{step[slot.stage]}]" for slot in ops.slots(op)]
    words += [x.allocation for x in ([op] if isinstance(op, ops.TmemLease) else ops.columns(op))]
    if isinstance(barrier := getattr(op, "barrier", None), ops.BarrierRef):
        words += ["->"] * isinstance(op, ops.Copy) + [barrier_name(step, barrier)]
    if isinstance(op, ops.Wait):
        words.append(f"parity {step[op.parity] & 1}")
    if isinstance(op, ops.WaitGroup | ops.Commit):
        words.append(op.queue + (f", {op.pending}" if isinstance(op, ops.WaitGroup) else ""))
    return f"{' '.join(dict.fromkeys(words))} at {op.source}"


def told(moment: Moment) -> str:
    step = moment.step
    agent = moment.agent
    earlier = sum(x.op is step.op for x in agent.steps[: moment.at])
    return f"{action(step)} ({agent.name}{f', trip {earlier}' * bool(earlier)})"


class Witnesses:
    def __init__(self, kernel: str) -> None:
        self._kernel = kernel
        self._found: dict[Hashable, tuple[int, Finding]] = {}
        self.log: list[tuple[Agent, int]] = []
        """The steps of the run at hand."""

    @property
    def findings(self) -> list[Finding]:
        """A fault of a barrier is the likely cause of any race."""
        found = (finding for _, finding in self._found.values())
        return sorted(found, key=lambda finding: finding.rule.startswith("race"))

    def add(
        self,
        rule: str,
        moments: Sequence[Moment],
        explain: Callable[[], tuple[str, str]],
        severity: Severity = "error",
    ) -> None:
        """The schedule is whatever must come before the moments, and then those, in order."""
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
