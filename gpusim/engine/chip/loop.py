"""The event loop, and the other ways into compiled code."""

from typing import Any, assert_never

from gpusim.engine import fast
from gpusim.engine.chip import dispatch
from gpusim.engine.chip.gpu import Gpu
from gpusim.engine.core import events
from gpusim.engine.core.events import EventKind
from gpusim.engine.core.hooks import on_tick
from gpusim.engine.core.native import state_view
from gpusim.engine.program.instructions import Kind
from gpusim.engine.sm import clock, execute, lookahead, mbarriers, ports, recorder
from gpusim.engine.warps.execute import run_warp

as_gpu = state_view(Gpu)
_tick_units = on_tick.joined()


def run(table: Any, until: int, budget: int) -> int:
    """Run at most `budget` events before the time `until`, or up to a launch's end or a fault.

    It pauses sooner if the events are costly. Returns the time of the next event, or NEVER.
    """
    g = as_gpu(table)
    g.ended.launch = g.ended.unspent = g.watchdog.effort = 0
    while g.agenda.count:
        first = events.upcoming(g)
        now = first.time
        kind = first.kind
        index = first.index
        data = first.data
        if budget == 0 or now >= until or g.ended.launch | g.fault.code:
            return now
        if lookahead.needs_pause(g):
            g.ended.unspent = budget
            return now
        events.remove_upcoming(g)
        g.agenda.now = now
        budget -= 1
        if now >= g.regulator.last_tick + clock.TICK:
            recorder.sample(g, now)
            clock.tick(g, now, fast.count_time(g, now))
            _tick_units(g, now)
        match kind:
            case EventKind.TEAM:
                if g.code[data].kind == Kind.MACHINE or g.warps[index].machine:
                    run_warp(g, index, now, fast.serve_burst, dispatch.retire)
                else:
                    execute.run(g, index, now, fast.count_trip, dispatch.retire)
            case EventKind.PORT:
                ports.pump(g, index, now, fast.serve_burst)
            case EventKind.SIGNAL:
                mbarriers.deliver(g, index, data, now)
            case EventKind.READY:
                dispatch.enqueue(g, index, now)
            case EventKind.FINISH:
                g.ended.launch = index + 1
            case _:
                assert_never(kind)
    return events.NEVER


def submit(table: Any, launch: int, time: int) -> None:
    events.schedule(as_gpu(table), time, EventKind.READY, launch, 0)


def survey(table: Any, launch: int) -> None:
    fast.survey(as_gpu(table), launch)
