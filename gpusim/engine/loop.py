"""The event loop, and its compilation."""

import functools
import hashlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.core import event

from gpusim.engine import (
    barriers,
    caches,
    clock,
    dispatch,
    events,
    execute,
    ports,
    recorder,
    skipping,
    survey,
)
from gpusim.engine.native import OPTIONS, state_view
from gpusim.engine.state import Gpu
from gpusim.support.files import cache_folder
from gpusim.trace.ops import GIVEN_REGISTERS

_COMPILED_SOURCES = (
    "engine/*.py",
    "rules/coalescing.py",
    "rules/mbarrier.py",
    "rules/occupancy.py",
    "rules/tma/formats.py",
    "arch/schema.py",
    "trace/arithmetic.py",
)
_as_gpu = state_view(Gpu)


def _run(table: Any, until: int, budget: int) -> int:
    """Run at most `budget` events before time `until`; stop early when a launch ends or faults.

    Returns the time of the next event, or NEVER.
    """
    g = _as_gpu(table)
    agenda = g.agenda
    agenda.finished = 0
    while agenda.count:
        first = events.upcoming(g)
        now = first.time
        what = first.what
        data = first.data
        if budget == 0 or now >= until or agenda.finished | agenda.fault:
            return now
        kind = what & (1 << events.KIND_BITS) - 1
        index = what >> events.KIND_BITS
        events.remove_upcoming(g)
        agenda.now = now
        budget = budget - 1
        if now >= g.regulator.last_tick + clock.TICK:
            recorder.sample(g, now)
            skipping.count_time(g, now)
            clock.tick(g, now)
            caches.renew_epoch(g, now)
        if kind == events.TEAM:
            execute.run(g, index, now)
        elif kind == events.PORT:
            ports.pump(g, index, now)
        elif kind == events.SIGNAL:
            barriers.deliver(g, index, data, now)
        elif kind == events.READY:
            dispatch.enqueue(g, index, now)
        else:
            agenda.finished = index + 1
    return events.NEVER


def _submit(table: Any, launch: int, time: int) -> None:
    events.schedule(_as_gpu(table), time, events.READY, launch, 0)


def _survey(table: Any, launch: int, ctas: int) -> None:
    survey.survey(_as_gpu(table), launch, ctas)


class EntryPoints(NamedTuple):
    run: Callable[[Any, int, int], int]
    submit: Callable[[Any, int, int], None]
    survey: Callable[[Any, int, int], None]


class _Announcer(event.Listener):  # type: ignore[misc]
    told = False

    def on_start(self, _: object) -> None:
        if not self.told:
            print("gpusim: compiling the engine, once; this takes under a minute", file=sys.stderr)
        self.told = True

    def on_end(self, _: object) -> None:
        pass


@functools.cache
def entry_points() -> EntryPoints:
    """As machine code, from the cache or compiled now."""
    folder = _cache_folder()
    arguments = (numba.int64[::1], numba.int64, numba.int64)
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        jit = numba.njit(arguments, cache=True, **OPTIONS)
        with event.install_listener("numba:compile", _Announcer()):
            return EntryPoints(jit(_run), jit(_submit), jit(_survey))
    finally:
        numba.config.CACHE_DIR = users_folder


def _cache_folder() -> Path:
    """Numba does not notice a change in a callee's file, so the folder is named after them all."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(
        f"{numba.__version__} {numba.config.BOUNDSCHECK} {GIVEN_REGISTERS}".encode()
    )
    for path in sorted(path for pattern in _COMPILED_SOURCES for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    return cache_folder(digest.hexdigest()[:16]) or Path(tempfile.mkdtemp(prefix="gpusim-"))
