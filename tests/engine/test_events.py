"""The calendar of events, against sorting."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpusim.engine.core import events
from gpusim.engine.core.state import dtype_of

DELAYS = st.one_of(st.integers(0, 3), st.integers(0, 5000), st.integers(0, 10**7), st.just(1 << 21))


def records(kind, count):
    return [SimpleNamespace(**dict.fromkeys(dtype_of(kind).names, 0)) for _ in range(count)]


@given(st.lists(st.lists(DELAYS, max_size=4), min_size=1, max_size=25))
def test_events_come_by_time_and_then_by_insertion(batches):
    """The same functions, run as plain Python."""
    g = SimpleNamespace(
        agenda=records(events.Agenda, 1)[0],
        events=records(events.Event, 128),
        buckets=records(events.Bucket, events.BUCKETS),
        occupied=[0] * events.BUCKETS,
    )
    g.agenda.tick_bits = events.TICK_BITS
    g.agenda.buckets = events.BUCKETS
    waiting, now, serial = [], 0, 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(events, "lowest_bit", lambda x: (x & -x).bit_length() - 1)
        while batches or waiting:
            for delay in batches.pop() if batches else ():
                serial += 1
                waiting.append((now + delay, serial))
                events.schedule(g, now + delay, events.EventKind.TEAM, 0, serial)
            if waiting:
                first = events.upcoming(g)
                assert (first.time, first.data) == min(waiting)
                now = waiting.pop(waiting.index(min(waiting)))[0]
                events.remove_upcoming(g)
    assert g.agenda.count == 0 and not any(g.occupied)
