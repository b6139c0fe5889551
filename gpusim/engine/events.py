"""The event queue, ordered by time in picoseconds and then by insertion.

It is a calendar: a ring of buckets, each a sorted list of the events of its ticks. Lists link
events by number, and 0 ends them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine.memory import Memory
from gpusim.engine.native import compiled, inlined, lowest_bit

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

TEAM, PORT, SIGNAL, READY, FINISH = range(5)
KIND_BITS = 3
NEVER = 1 << 62
CAPACITY = 1 << 20
_TICK_BITS, _BUCKETS, _WORD = 9, 4096, 32

(
    NO_FAULT, TABLE_INDEX, ARITHMETIC, ADDRESS, BARRIER_INDEX, BARRIER_RANGE, STAGE, PEER,
    PEER_GONE, MULTICAST, TMA_START, BULK_SIZE, ENDLESS, TOO_MANY_EVENTS, MISALIGNED, SHARED_OFFSET,
    TMEM_COLUMN, TMEM_NOT_HELD, TMEM_HELD, TMEM_LEAK, NOT_LEADER, UNEVEN,
) = range(22)  # fmt: skip


class Event:
    time: int
    following: int
    what: int
    """The kind, and above it the index of the team, port, barrier or launch."""
    data: int


class Bucket:
    first: int
    last: int


class Agenda:
    count: int
    spare: int
    """The first of the events that are free again."""
    tick: int
    """No event is earlier."""
    now: int
    finished: int
    """One more than the launch that has just ended."""
    fault: int
    fault_team: int
    fault_pc: int
    fault_value: int


def build(memory: Memory) -> None:
    memory.allocate("events", CAPACITY + 1)
    memory.allocate("buckets", _BUCKETS)
    memory.allocate("occupied", _BUCKETS // _WORD)


@compiled
def fail_at(g: Gpu, fault: int, team: int, pc: int, value: int) -> None:
    """End the run after this event; `faults` explains it."""
    agenda = g.agenda
    if agenda.fault == NO_FAULT:
        agenda.fault, agenda.fault_team, agenda.fault_pc = fault, team, pc
        agenda.fault_value = value


@compiled
def fail(g: Gpu, fault: int, team: int, value: int) -> None:
    fail_at(g, fault, team, g.teams[team].pc, value)


@inlined
def _bucket(tick: int) -> int:
    return tick & _BUCKETS - 1


@compiled
def schedule(g: Gpu, time: int, kind: int, index: int, data: int) -> None:
    agenda = g.agenda
    if agenda.count == CAPACITY:
        fail(g, TOO_MANY_EVENTS, 0, CAPACITY)
        return
    agenda.count += 1
    number = agenda.spare if agenda.spare else agenda.count
    event, tick = g.events[number], time >> _TICK_BITS
    agenda.spare, agenda.tick = event.following if agenda.spare else 0, min(agenda.tick, tick)
    event.time, event.what, event.data, event.following = time, index << KIND_BITS | kind, data, 0
    place = _bucket(tick)
    bucket = g.buckets[place]
    if bucket.first == 0:
        bucket.first = bucket.last = number
        g.occupied[place // _WORD] |= 1 << place % _WORD
    elif g.events[bucket.last].time <= time:
        g.events[bucket.last].following = number
        bucket.last = number
    elif g.events[bucket.first].time > time:
        event.following, bucket.first = bucket.first, number
    else:
        before = g.events[bucket.first]
        while g.events[before.following].time <= time:
            before = g.events[before.following]
        event.following, before.following = before.following, number


@inlined
def upcoming(g: Gpu) -> Event:
    """The first event, of which there must be one."""
    start = tick = g.agenda.tick
    earliest = NEVER
    while True:
        place = _bucket(tick)
        ahead = g.occupied[place // _WORD] >> place % _WORD
        if ahead:
            tick += lowest_bit(ahead)
            event = g.events[g.buckets[_bucket(tick)].first]
            if event.time >> _TICK_BITS == tick:
                g.agenda.tick = tick
                return event
            tick, earliest = tick + 1, min(earliest, event.time)
        else:
            tick += _WORD - place % _WORD
        if tick - start >= _BUCKETS:  # a whole turn, and all is for later turns
            start = tick = earliest >> _TICK_BITS


@inlined
def remove_upcoming(g: Gpu) -> None:
    agenda, place = g.agenda, _bucket(g.agenda.tick)
    bucket = g.buckets[place]
    number = bucket.first
    bucket.first = g.events[number].following
    g.occupied[place // _WORD] ^= (bucket.first == 0) << place % _WORD
    g.events[number].following, agenda.spare = agenda.spare, number
    agenda.count -= 1
