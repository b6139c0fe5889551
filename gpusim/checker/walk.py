"""One pass over the scalar code of every CTA, shared by all checks that need its operands."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from gpusim.checker.effort import MORE_EFFORT, Effort
from gpusim.support.diagnostics import Finding, KernelError
from gpusim.support.progress import BRIEF_SECONDS, Advance, progress_bar
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep

MAX_TEAMS = 1 << 24
_OP_COST = 5.0
_INSPECTION_COST = 25.0
_TEAM_COST = 0.001
"""The work of an op, of showing it to an inspector, and of each team in either."""


class Inspector(Protocol):
    """A check that is shown the operands of every execution of the ops that it watches."""

    def watches(self, op: ops.Op) -> bool: ...
    def inspect(self, op: ops.Op, teams: Lockstep) -> None: ...


def walk(trace: Trace, effort: Effort, *inspectors: Inspector) -> Iterator[Finding]:
    """Run the launch past the inspectors. If a fault or a limit stops it, yield the reason."""
    with progress_bar(f"walking the ops of {trace.name}", delay=BRIEF_SECONDS) as advance:
        yield from _walk(trace, inspectors, effort, advance)


def _walk(
    trace: Trace, inspectors: Sequence[Inspector], effort: Effort, advance: Advance
) -> Iterator[Finding]:
    fix = f"{MORE_EFFORT}; `gpusim run` tells whether its loops end"
    for name, role in trace.roles.items():
        if trace.ctas * role.teams > MAX_TEAMS:
            message = f"{trace.name}, role {name}: over {MAX_TEAMS:,} teams, so none was checked"
            yield Finding("warning", "coverage", message, fix)
            continue
        watchers = {id(op): [x for x in inspectors if x.watches(op)] for op in role.program}
        teams = Lockstep(trace, name)
        try:
            for done, op in enumerate(teams):
                watching = watchers[id(op)]
                for watcher in watching:
                    watcher.inspect(op, teams)
                advance(done, None)
                passes = 1 + 4 * len(watching)
                effort.spend(
                    _OP_COST + _INSPECTION_COST * len(watching) + _TEAM_COST * passes * teams.count
                )
                if effort.is_spent:
                    message = (
                        f"{trace.name}, role {name}: stopped at {op.source} in CTA "
                        f"{teams.ctas[0]}, so later ops were not checked"
                    )
                    yield Finding("warning", "coverage", message, fix)
                    return
        except KernelError as error:
            yield from error.findings
