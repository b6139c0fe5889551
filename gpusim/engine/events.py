"""The event queue: a binary heap ordered by time in picoseconds, then by insertion."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine.native import Memory, compiled, inlined

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

TEAM, PORT, SIGNAL, READY, FINISH = range(5)
KIND_BITS = 3
NEVER = 1 << 62
CAPACITY = 1 << 20

(
    NO_FAULT, TABLE_INDEX, ARITHMETIC, ADDRESS, BARRIER_INDEX, BARRIER_RANGE, STAGE, PEER,
    PEER_GONE, MULTICAST, TMA_START, BULK_SIZE, ENDLESS, TOO_MANY_EVENTS, MISALIGNED, SHARED_OFFSET,
    TMEM_COLUMN, TMEM_NOT_HELD, TMEM_HELD, TMEM_LEAK, NOT_LEADER,
) = range(21)  # fmt: skip


class Event:
    time: int
    order: int
    what: int
    """The kind, and above it the index of the team, port, barrier or launch."""
    data: int


class Agenda:
    count: int
    inserted: int
    now: int
    finished: int
    """One more than the launch that has just ended."""
    fault: int
    fault_team: int
    fault_pc: int
    fault_value: int


def build(memory: Memory) -> None:
    memory.allocate("events", CAPACITY + 1)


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
def _store(event: Event, time: int, order: int, what: int, data: int) -> None:
    event.time, event.order, event.what, event.data = time, order, what, data


@inlined
def _earlier(a: Event, b: Event) -> bool:
    return (a.time < b.time) | ((a.time == b.time) & (a.order < b.order))


@compiled
def schedule(g: Gpu, time: int, kind: int, index: int, data: int) -> None:
    agenda = g.agenda
    at = agenda.count
    if at == CAPACITY:
        fail(g, TOO_MANY_EVENTS, 0, CAPACITY)
        return
    agenda.count += 1
    agenda.inserted += 1
    while at > 0:
        parent = g.events[(at - 1) >> 1]
        if parent.time <= time:
            break
        _store(g.events[at], parent.time, parent.order, parent.what, parent.data)
        at = (at - 1) >> 1
    _store(g.events[at], time, agenda.inserted, index << KIND_BITS | kind, data)


@inlined
def remove_first(g: Gpu) -> None:
    g.agenda.count -= 1
    count = g.agenda.count
    last = g.events[count]
    at = 0
    while 2 * at + 1 < count:
        below = 2 * at + 1
        below += _earlier(g.events[below + 1], g.events[below])  # at worst `last`, which stops us
        child = g.events[below]
        if not _earlier(child, last):
            break
        _store(g.events[at], child.time, child.order, child.what, child.data)
        at = below
    _store(g.events[at], last.time, last.order, last.what, last.data)
