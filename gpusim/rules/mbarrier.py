"""The mbarrier, as the PTX ISA defines it. The engine compiles these very functions."""

from typing import Protocol

LIMIT = (1 << 20) - 1


class State(Protocol):
    expected: int
    pending: int
    tx: int
    phase: int


def init(barrier: State, count: int) -> None:
    barrier.expected = barrier.pending = count
    barrier.tx = barrier.phase = 0


def update(barrier: State, arrivals: int, tx: int) -> bool:
    """Add `tx` expected bytes (delivered ones are negative), then arrive.

    Returns whether the counts stayed in range; if not, the barrier is left as it was.
    """
    if not (0 <= barrier.pending - arrivals <= LIMIT and -LIMIT <= barrier.tx + tx <= LIMIT):
        return False
    barrier.tx += tx
    barrier.pending -= arrivals
    if barrier.pending == 0 and barrier.tx == 0:
        barrier.phase += 1
        barrier.pending = barrier.expected
    return True


def passes(barrier: State, parity: int) -> bool:
    """A wait passes once the phase of that parity is over, so a new barrier passes parity 1."""
    return barrier.phase & 1 != parity & 1
