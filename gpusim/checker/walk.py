"""One pass over the scalar code of every CTA, shared by all checks that need its operands."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from gpusim.support.diagnostics import Finding, KernelError
from gpusim.support.progress import BRIEF_SECONDS, Advance, progress_bar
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


def walk(trace: Trace, *inspectors: Inspector, most_work: int | None = None) -> Iterator[Finding]:
    """Run the launch past the inspectors. If a fault or a limit stops it, yield the reason."""
    with progress_bar(f"walking the ops of {trace.name}", delay=BRIEF_SECONDS) as advance:
        yield from _walk(trace, inspectors, most_work or MAX_WORK, advance)


def _walk(
    trace: Trace, inspectors: Sequence[Inspector], most_work: int, advance: Advance
) -> Iterator[Finding]:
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
                advance(work // _OVERHEAD, None)
                work += max(teams.count, _OVERHEAD)
                if work > most_work:
                    message = (
                        f"{trace.name}, role {name}: stopped at {op.source} in CTA "
                        f"{teams.ctas[0]}, so later ops were not checked"
                    )
                    yield Finding("warning", "coverage", message, fix)
                    break
        except KernelError as error:
            yield from error.findings
