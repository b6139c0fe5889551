"""The event loop, and its compilation."""

import functools
import hashlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, assert_never

import numba
from numba.core import event

from gpusim.engine import fast
from gpusim.engine.chip import dispatch
from gpusim.engine.chip.gpu import Gpu
from gpusim.engine.core import events
from gpusim.engine.core.events import EventKind
from gpusim.engine.core.hooks import on_tick
from gpusim.engine.core.native import OPTIONS, state_view
from gpusim.engine.program.instructions import Kind
from gpusim.engine.sm import clock, execute, mbarriers, ports, recorder
from gpusim.engine.warps.execute import run_warp
from gpusim.support.files import cache_folder
from gpusim.trace.ops import GIVEN_REGISTERS, MAX_PENDING_GROUPS

_COMPILED_SOURCES = (
    "engine/**/*.py",
    "rules/coalescing.py",
    "rules/mbarrier.py",
    "rules/occupancy.py",
    "rules/tma/copies.py",
    "rules/tma/encoding.py",
    "rules/tma/formats.py",
    "rules/tmem.py",
    "arch/schema.py",
    "trace/arithmetic.py",
    "trace/lane_arithmetic.py",
    "trace/ops/machine.py",
)
as_gpu = state_view(Gpu)
_tick_units = on_tick.joined()


def _run(table: Any, until: int, budget: int) -> int:
    """Run at most `budget` events before the time `until`, or up to a launch's end or a fault.

    Returns the time of the next event, or NEVER.
    """
    g = as_gpu(table)
    g.ended.launch = 0
    while g.agenda.count:
        first = events.upcoming(g)
        now = first.time
        kind = first.kind
        index = first.index
        data = first.data
        if budget == 0 or now >= until or g.ended.launch | g.fault.code:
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


def _submit(table: Any, launch: int, time: int) -> None:
    events.schedule(as_gpu(table), time, EventKind.READY, launch, 0)


def _survey(table: Any, launch: int) -> None:
    fast.survey(as_gpu(table), launch)


class Engine(NamedTuple):
    """The ways into compiled code. Each takes a `Storage.table` first."""

    run: Callable[[Any, int, int], int]
    submit: Callable[[Any, int, int], None]
    survey: Callable[[Any, int], None]


class _Announcer(event.Listener):  # type: ignore[misc]
    """Tells the user why nothing is happening, if numba has to compile."""

    told = False

    def on_start(self, _: object) -> None:
        if not self.told:
            print("gpusim: compiling the engine, once; this takes a minute or two", file=sys.stderr)
        self.told = True

    def on_end(self, _: object) -> None:
        pass


@functools.cache
def compile_engine() -> Engine:
    """Return the engine as machine code, from the cache on disk or compiled now."""
    table = numba.int64[::1]
    number = numba.int64
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder())
    try:
        jit = functools.partial(numba.njit, cache=True, **OPTIONS)
        with event.install_listener("numba:compile", _Announcer()):
            return Engine(
                run=jit((table, number, number))(_run),
                submit=jit((table, number, number))(_submit),
                survey=jit((table, number))(_survey),
            )
    finally:
        numba.config.CACHE_DIR = users_folder


def _cache_folder() -> Path:
    """Numba does not notice a change in a callee's file, so the folder is named after them all."""
    package = Path(__file__).parents[2]
    settings = (numba.__version__, numba.config.BOUNDSCHECK, GIVEN_REGISTERS, MAX_PENDING_GROUPS)
    digest = hashlib.sha256(repr(settings).encode())
    for path in sorted(path for pattern in _COMPILED_SOURCES for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    return cache_folder(digest.hexdigest()[:16]) or Path(tempfile.mkdtemp(prefix="gpusim-"))
