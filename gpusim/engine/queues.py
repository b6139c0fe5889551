"""A team's asynchronous work, in order: one mechanism for tokens, vmcnt and every kind of group.

Each operation takes the next number of its queue. Its end time is known once it has been issued
in full, which can be long before it ends, so a waiter needs no event to learn it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine.native import compiled
from gpusim.trace.ops import MAX_PENDING_GROUPS

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

LOAD, CP_ASYNC, MMA, TMEM, TMA_LOAD, BULK_READ, BULK = range(7)
QUEUES = BULK + 1
DEPTH = MAX_PENDING_GROUPS + 1
UNKNOWN = -1


class Queue:
    issued: int
    known: int
    groups: int


@compiled
def _slot(queue: int, number: int) -> int:
    return queue * DEPTH + number % DEPTH


@compiled
def end_of(g: Gpu, queue: int, number: int) -> int:
    """When operation `number` and all before it end, or UNKNOWN."""
    state = g.queues[queue]
    number = min(number, state.issued)
    if number <= max(state.issued - DEPTH, 0):
        return 0
    return g.ends[_slot(queue, number)] if number <= state.known else UNKNOWN


@compiled
def end_of_all(g: Gpu, queue: int) -> int:
    return end_of(g, queue, g.queues[queue].issued)


@compiled
def room_at(g: Gpu, queue: int) -> int:
    """When the queue can take another operation, or UNKNOWN."""
    return end_of(g, queue, g.queues[queue].issued + 1 - DEPTH)


@compiled
def issue(g: Gpu, queue: int) -> int:
    """Number the next operation. Returns its token."""
    g.queues[queue].issued += 1
    return g.queues[queue].issued * QUEUES + queue % QUEUES


@compiled
def end_of_token(g: Gpu, team: int, token: int) -> int:
    return end_of(g, team * QUEUES + token % QUEUES, token // QUEUES)


@compiled
def settle(g: Gpu, queue: int, end: int) -> None:
    """Give the oldest operation without an end its own."""
    state = g.queues[queue]
    before = g.ends[_slot(queue, state.known)] if state.known else 0
    state.known += 1
    g.ends[_slot(queue, state.known)] = max(end, before)


@compiled
def postpone(g: Gpu, queue: int, delay: int) -> None:
    """Let the newest operation end later than was thought."""
    g.ends[_slot(queue, g.queues[queue].known)] += delay


@compiled
def commit(g: Gpu, queue: int) -> None:
    state = g.queues[queue]
    state.groups += 1
    g.group_ends[_slot(queue, state.groups)] = state.issued


@compiled
def weigh(g: Gpu, queue: int, instructions: int) -> None:
    """Note the newest operation's instructions, in a queue that has no groups."""
    g.group_ends[_slot(queue, g.queues[queue].issued)] = instructions


@compiled
def last_outside(g: Gpu, queue: int, instructions: int) -> int:
    """The last operation that is not wholly among the newest so many instructions."""
    number = g.queues[queue].issued
    while number > 0 and g.group_ends[_slot(queue, number)] <= instructions:
        number, instructions = number - 1, instructions - g.group_ends[_slot(queue, number)]
    return number


@compiled
def last_before(g: Gpu, queue: int, pending: int) -> int:
    """The last operation outside the newest `pending` groups."""
    group = g.queues[queue].groups - pending
    return g.group_ends[_slot(queue, group)] if group > 0 else 0
