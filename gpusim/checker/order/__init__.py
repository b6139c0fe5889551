"""Hangs and races under every schedule, from one run and its happens-before order.

A cluster's warps run in some order, each with a vector clock. If every signal can count on only
one phase of its barrier, and every wait can match only one, then all schedules have the same
happens-before order. So this run hangs if any does, and accesses that it leaves unordered race.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.checker.effort import MORE_EFFORT, Effort
from gpusim.checker.order.run import Run
from gpusim.checker.order.steps import Script
from gpusim.checker.order.witness import Witnesses
from gpusim.support.diagnostics import Finding, KernelError, errors
from gpusim.trace import Trace

_STEP_COST = 25.0
"""The work of one step of one agent."""


@dataclass(frozen=True)
class Path:
    """A control path: clusters whose warps do the same to barriers and to the SMs' memories."""

    cluster: int
    """The first cluster that takes the path, which stands for them all."""
    clusters: int
    """The number of clusters that take it."""


@dataclass(frozen=True)
class Verdict:
    """The hangs and races of a launch, and the paths that were followed to their end."""

    findings: list[Finding]
    checked: list[Path]


def order_verdict(trace: Trace, arch: Arch, paths: list[Path], effort: Effort) -> Verdict:
    """Run one cluster of each path, until one has an error or the effort is spent."""
    script = Script(trace, arch)
    found = Witnesses(trace.name)
    checked = list[Path]()
    for path in paths:
        room = int(max(effort.left, 0) * effort.scale / _STEP_COST)
        try:
            run = Run(script, path.cluster, found, room)
        except KernelError as error:
            return Verdict([*found.findings, *error.findings], checked)
        run.finish(eagerly=False)
        effort.spend(run.length * _STEP_COST)
        if run.length > room:
            break
        checked.append(path)
        if errors(found.findings):  # the other extreme often shows the fault's other face
            Run(script, path.cluster, found, room).finish(eagerly=True)
            return Verdict(found.findings, checked)
    return Verdict([*found.findings, *_left_out(trace, paths[len(checked) :])], checked)


def _left_out(trace: Trace, paths: list[Path]) -> Iterator[Finding]:
    if paths:
        ctas = sum(path.clusters for path in paths) * trace.cluster
        message = (
            f"{trace.name}: the {len(paths):,} longest control paths, of {ctas:,} CTAs, were not "
            "followed to their end for hangs and races"
        )
        yield Finding("warning", "coverage", message, MORE_EFFORT)
