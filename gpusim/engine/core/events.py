"""The event queue, ordered by time in picoseconds and then by insertion.

It is a calendar: a ring of buckets, each a sorted list of the events of its ticks. The lists link
events by number, and 0 ends them.
"""

import enum

from gpusim.arch import Arch
from gpusim.engine.core.faults import Faults, fail_at, fault
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, inlined, lowest_bit
from gpusim.engine.core.state import Rows, Scratch
from gpusim.engine.core.storage import Storage

NEVER = 1 << 62
CAPACITY = 1 << 20
BUCKETS = 4096
TICK_BITS = 9
_FINER_BITS = 3
_BUCKETS_IN_WORD = 32

TOO_MANY_EVENTS = fault(
    "limit",
    "more than {value:,} copies and arrivals are in flight at once",
    "wait for some before issuing more",
)


class EventKind(enum.IntEnum):
    TEAM = 0
    """A team goes on with its program. The data is its next instruction."""
    PORT = 1
    """A port issues its next burst."""
    SIGNAL = 2
    """An arrival or a byte count reaches an mbarrier."""
    READY = 3
    """A launch may start its CTAs."""
    FINISH = 4
    """A launch has ended."""


class Event:
    time: int
    following: int
    kind: EventKind
    index: int
    """The team, port, barrier or launch."""
    data: int


class Bucket:
    first: int
    last: int


class Agenda:
    count: int
    spare: int
    """The first of the events that are free again."""
    tick: int
    """No event is earlier than this tick."""
    now: int
    tick_bits: int
    """A tick is 2^tick_bits ps."""
    buckets: int


class Events(Faults):
    agenda: Agenda
    events: Scratch[Event]
    buckets: Rows[Bucket]
    occupied: Rows[int]
    """A bit for each bucket that holds an event."""


@on_build
def _build(storage: Storage, _: Arch) -> None:
    storage.allocate("events", CAPACITY + 1)
    _make_ring(storage, TICK_BITS, BUCKETS)


def expect_crowds(storage: Storage) -> None:
    """Prepare an empty queue for dense events, with finer ticks. Only the host's speed changes."""
    if not storage["agenda"]["count"][0]:
        _make_ring(storage, TICK_BITS - _FINER_BITS, BUCKETS << _FINER_BITS)


def _make_ring(storage: Storage, tick_bits: int, buckets: int) -> None:
    storage.allocate("buckets", buckets)
    storage.allocate("occupied", buckets // _BUCKETS_IN_WORD)
    now = storage["agenda"]["now"][0]
    storage.set("agenda", tick_bits=tick_bits, buckets=buckets, tick=now >> tick_bits)


@inlined
def _bucket(g: Events, tick: int) -> int:
    return tick & (g.agenda.buckets - 1)


@compiled
def schedule(g: Events, time: int, kind: EventKind, index: int, data: int) -> None:
    """Add an event, behind all others of the same time."""
    agenda = g.agenda
    if agenda.count == CAPACITY:
        fail_at(g, TOO_MANY_EVENTS, 0, 0, CAPACITY)
        return
    agenda.count += 1
    number = agenda.count
    if agenda.spare:
        number = agenda.spare
        agenda.spare = g.events[number].following
    event = g.events[number]
    event.time = time
    event.following = 0
    event.kind = kind
    event.index = index
    event.data = data

    tick = time >> g.agenda.tick_bits
    agenda.tick = min(agenda.tick, tick)
    place = _bucket(g, tick)
    bucket = g.buckets[place]
    if bucket.first == 0:
        bucket.first = bucket.last = number
        g.occupied[place // _BUCKETS_IN_WORD] |= 1 << (place % _BUCKETS_IN_WORD)
    elif g.events[bucket.last].time <= time:
        g.events[bucket.last].following = number
        bucket.last = number
    elif g.events[bucket.first].time > time:
        event.following = bucket.first
        bucket.first = number
    else:
        before = g.events[bucket.first]
        while g.events[before.following].time <= time:
            before = g.events[before.following]
        event.following = before.following
        before.following = number


@inlined
def upcoming(g: Events) -> Event:
    """Return the first event. There must be one."""
    start = tick = g.agenda.tick
    earliest = NEVER
    while True:
        place = _bucket(g, tick)
        ahead = g.occupied[place // _BUCKETS_IN_WORD] >> (place % _BUCKETS_IN_WORD)
        if ahead:
            tick += lowest_bit(ahead)
            event = g.events[g.buckets[_bucket(g, tick)].first]
            if event.time >> g.agenda.tick_bits == tick:
                g.agenda.tick = tick
                return event
            earliest = min(earliest, event.time)
            tick += 1
        else:
            tick += _BUCKETS_IN_WORD - place % _BUCKETS_IN_WORD
        if tick - start >= g.agenda.buckets:  # Every event belongs to a later turn of the ring.
            start = tick = earliest >> g.agenda.tick_bits


@inlined
def remove_upcoming(g: Events) -> None:
    """Remove the event that `upcoming` has just returned."""
    agenda = g.agenda
    place = _bucket(g, agenda.tick)
    bucket = g.buckets[place]
    number = bucket.first
    bucket.first = g.events[number].following
    g.occupied[place // _BUCKETS_IN_WORD] ^= (bucket.first == 0) << (place % _BUCKETS_IN_WORD)
    g.events[number].following = agenda.spare
    agenda.spare = number
    agenda.count -= 1
