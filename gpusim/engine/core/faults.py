"""Faults: what stops a run because the kernel did something illegal."""

import zlib
from typing import NamedTuple

from gpusim.engine.core.native import compiled

NO_FAULT = 0


class Explanation(NamedTuple):
    """What the user is told. `cause` may mention `{value}` and the op's `{tensor}`."""

    rule: str
    cause: str
    fix: str


EXPLANATIONS: dict[int, Explanation] = {}


def fault(rule: str, cause: str, fix: str) -> int:
    """Declare a kind of fault, and return the code that compiled functions report it by."""
    # Cached machine code holds the codes, so they must not depend on the order of imports.
    code = zlib.crc32(cause.encode()) + 1
    EXPLANATIONS[code] = Explanation(rule, cause, fix)
    return code


class Fault:
    """The first fault of a run."""

    code: int
    team: int
    pc: int
    value: int


class Faults:
    fault: Fault


@compiled
def fail_at(g: Faults, code: int, team: int, pc: int, value: int) -> None:
    """End the run after this event, and blame a team's instruction."""
    if g.fault.code == NO_FAULT:
        g.fault.code = code
        g.fault.team = team
        g.fault.pc = pc
        g.fault.value = value
