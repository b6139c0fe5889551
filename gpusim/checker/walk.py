"""One pass over the scalar code of every CTA, shared by all checks that need its operands."""

from collections.abc import Iterator
from typing import Protocol

from gpusim.support.diagnostics import Finding, KernelError
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep

MAX_WORK = 4 << 30
"""The limit on ops times teams, where an op counts as at least `_OVERHEAD` teams."""
MAX_TEAMS = 1 << 24
_OVERHEAD = 2048


class Inspector(Protocol):
    """A check that is shown the operands of every execution of the ops that it watches."""

    def watches(self, op: ops.Op) -> bool: ...
    def inspect(self, op: ops.Op, teams: Lockstep) -> None: ...


def walk(trace: Trace, *inspectors: Inspector) -> Iterator[Finding]:
    """Run the launch past the inspectors. If a fault or a limit stops it, yield the reason."""
    fix = "check a smaller problem, and that its loops end"
    for name, role in trace.roles.items():
        if trace.ctas * role.teams > MAX_TEAMS:
            message = f"{trace.name}, role {name}: over {MAX_TEAMS:,} teams, so none was checked"
            yield Finding("warning", "coverage", message, fix)
            continue
        watchers = {id(op): [x for x in inspectors if x.watches(op)] for op in role.program}
        teams = Lockstep(trace, name)
        work = 0
        try:
            for op in teams:
                for watcher in watchers[id(op)]:
                    watcher.inspect(op, teams)
                work += max(teams.count, _OVERHEAD)
                if work > MAX_WORK:
                    message = (
                        f"{trace.name}, role {name}: stopped at {op.source} in CTA "
                        f"{teams.ctas[0]}, so later ops were not checked"
                    )
                    yield Finding("warning", "coverage", message, fix)
                    break
        except KernelError as error:
            yield from error.findings
