"""The mbarrier, as the PTX ISA defines it.

The engine compiles these functions and the checker calls them, so the two always agree.
"""

from typing import Protocol

LIMIT = (1 << 20) - 1
"""The largest count of arrivals or of bytes that an mbarrier holds."""


class State(Protocol):
    """The counts of one mbarrier."""

    expected: int
    """The arrivals that each phase needs."""
    pending: int
    """The arrivals that the current phase still needs."""
    tx: int
    """The bytes that were announced and have not been delivered."""
    phase: int
    """How many phases have ended."""


def init(barrier: State, count: int) -> None:
    """Start the barrier's first phase, which needs `count` arrivals."""
    barrier.expected = count
    barrier.pending = count
    barrier.tx = 0
    barrier.phase = 0


def update(barrier: State, arrivals: int, tx: int) -> bool:
    """Announce `tx` bytes (or deliver them, if negative), and arrive `arrivals` times.

    The phase ends once no arrival and no byte is outstanding. Returns whether the counts stayed
    in range; if not, the barrier is left as it was.
    """
    pending = barrier.pending - arrivals
    outstanding = barrier.tx + tx
    if not (0 <= pending <= LIMIT and -LIMIT <= outstanding <= LIMIT):
        return False
    barrier.pending = pending
    barrier.tx = outstanding
    if barrier.pending == 0 and barrier.tx == 0:
        barrier.phase += 1
        barrier.pending = barrier.expected
    return True


def passes(barrier: State, parity: int) -> bool:
    """Return whether the phase of that parity is over. A new barrier passes parity 1."""
    return barrier.phase & 1 != parity & 1
