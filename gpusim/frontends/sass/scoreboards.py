"""Follows what each of a warp's six scoreboards may be held for, at each instruction.

A result of variable latency holds a scoreboard, and the first instruction that needs the result
waits for it. The same counters serve the groups of cp.async and of TMA stores, for which DEPBAR
waits until only some are left. An access also holds one until its operands have been read.
"""

import enum
from typing import Any

from gpusim.frontends.sass.flow import Flow
from gpusim.frontends.sass.listing import Instruction
from gpusim.trace import ops
from gpusim.trace.ops.machine import SCOREBOARDS

_ALL = (1 << SCOREBOARDS) - 1


class Hold(enum.IntEnum):
    """What holds a scoreboard. A set of holds is an integer with six bits for each kind."""

    SHORT = 0
    LONG = 1
    """An access to global or local memory."""
    CP_ASYNC = 2
    BULK_READ = 3
    BULK = 4

    def boards(self, holds: int) -> int:
        """Return a bit for each scoreboard that a set of holds has in this way."""
        return holds >> (self * SCOREBOARDS) & _ALL

    def of(self, boards: int) -> int:
        return boards << (self * SCOREBOARDS)


GROUPS: dict[Hold, dict[str, Any]] = {
    Hold.CP_ASYNC: {"queue": "cp_async"},
    Hold.BULK_READ: {"queue": "bulk", "read": True},
    Hold.BULK: {"queue": "bulk"},
}
"""The fields of the op that waits for each kind of group."""


def counted_wait(i: Instruction) -> tuple[int, int]:
    """Return the bit of the scoreboard that a DEPBAR waits for, and how many holds may stay."""
    if i.opcode != "DEPBAR" or not i.has("LE"):
        return 0, 0
    return 1 << int(i.operands[0][2:]), int(i.operands[1], 16)


def released(holds: int, boards: int) -> int:
    """Return the holds that are left after a wait for some scoreboards."""
    return holds & ~sum(kind.of(boards) for kind in Hold) if boards else holds


def holds_before(flow: Flow) -> dict[int, int]:
    """Return, for each instruction, the holds that there may be when it is about to wait."""

    def holds_after(at: int, holds: int) -> int:
        i = flow.listing.instructions[at]
        meaning = flow.steps[at].meaning
        board, pending = counted_wait(i)
        holds = released(holds, i.waits | (0 if pending else board))
        if i.opcode == "UTMACMDFLUSH" and i.reads is not None:
            holds |= Hold.BULK_READ.of(1 << i.reads)
        kind = Hold.SHORT
        if meaning.action is ops.Commit:
            kind = Hold.CP_ASYNC if meaning.fields["queue"] == "cp_async" else Hold.BULK
        elif meaning.action is ops.LaneAccess:
            kind = Hold.SHORT if meaning.fields["space"] == "shared" else Hold.LONG
            holds |= 0 if i.reads is None else kind.of(1 << i.reads)
        return holds if i.writes is None else holds | kind.of(1 << i.writes)

    return flow.forward(holds_after)
