"""Makes a copy of a trace with some ops replaced or taken out, and finds the ops of its loops."""

import itertools
from collections.abc import Mapping

from gpusim.trace import ops
from gpusim.trace.model import Trace


def edited(trace: Trace, changes: Mapping[tuple[str, int], ops.Op | None]) -> Trace:
    """Return the trace with each change made, and its jumps adjusted. It is not validated again.

    `changes` maps a role and a place in its program to a new op, or to None to remove the op.
    A machine program's ops can only be replaced.
    """
    roles = {}
    for name, role in trace.roles.items():
        changed = [changes.get((name, at), op) for at, op in enumerate(role.program)]
        places = [0, *itertools.accumulate(op is not None for op in changed)]
        program = tuple(
            op.model_copy(update={"to": places[op.to]}) if isinstance(op, ops.Jump) else op
            for op in changed
            if op is not None
        )
        roles[name] = role.model_copy(update={"program": program})
    return trace.model_copy(update={"roles": roles, "machine_code": None})


def looped(trace: Trace) -> list[bool]:
    """Say of each op, role by role and with one more for each exit, whether it is in a loop."""
    found = []
    for role in trace.roles.values():
        own = [False] * (len(role.program) + 1)
        for at, op in enumerate(role.program):
            if isinstance(op, ops.Jump | ops.Branch) and op.to <= at:
                own[op.to : at + 1] = [True] * (at + 1 - op.to)
        found += own
    return found
