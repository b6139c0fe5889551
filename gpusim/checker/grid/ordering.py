"""The happens-before order of one run, across warps and programs.

A program's barriers cut its life into epochs. An access is ordered before all that the program does
in later epochs, and before what its own warp does later. A release covers just those accesses, and
an acquire that reads from it, or from a later atomic at the same place, learns of that release.
Sets of releases are the bits of an integer.
"""

import functools
import operator
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpusim.checker.effort import Effort
from gpusim.frontends.triton.concrete.events import Mark, Misled, Touch
from gpusim.frontends.triton.concrete.warps import SEVERAL

_ENTRY_COST = 0.25
_SIGNAL_COST = 2.0
"""The work of judging an element that was touched, and of following a signal at one."""


class Event(NamedTuple):
    touch: Touch
    program: int
    epoch: int
    time: int
    known: tuple[int, ...]
    """For each warp of the program, the releases that it has learnt of."""


class _Release(NamedTuple):
    bit: int
    epoch: int
    warp: int
    time: int


@dataclass
class _Life:
    known: tuple[int, ...]
    epoch: int = 0
    releases: list[_Release] = field(default_factory=list)


class History:
    """An observer that keeps the accesses to the `watched` storages, with their order."""

    def __init__(self, warps: int, watched: set[str], signalled: set[str], effort: Effort) -> None:
        self.events: dict[str, list[Event]] = defaultdict(list)
        self.signalled = signalled
        self._watched = watched
        self._effort = effort
        self._lives: dict[int, _Life] = defaultdict(lambda: _Life((0,) * warps))
        self._published: dict[tuple[str, int], int] = {}
        self._releases = 0
        self._time = 0
        self._covers: dict[tuple[int, int], int] = {}

    @property
    def has_releases(self) -> bool:
        return self._releases > 0

    def see(self, program: int, event: Touch | Misled | Mark) -> None:
        if isinstance(event, Touch):
            self._touch(program, event)
        elif event is Mark.BARRIER:
            self._barrier(program)

    def _barrier(self, program: int) -> None:
        life = self._lives[program]
        life.epoch += 1
        if any(life.known):
            life.known = (functools.reduce(operator.or_, life.known),) * len(life.known)

    def _touch(self, program: int, touch: Touch) -> None:
        name = touch.storage.name
        if name not in self._watched:
            return
        self._time += 1
        life = self._lives[program]
        if name in self.signalled:
            self._signal(life, touch)
        self._effort.spend(_ENTRY_COST * len(touch.offsets))
        self.events[name].append(Event(touch, program, life.epoch, self._time, life.known))

    def orders(self, first: Event, first_warp: int, second: Event, second_warp: int) -> bool:
        """Tell whether signals order one warp's part of an event before another's."""
        known = second.known[second_warp]
        if second_warp == SEVERAL:
            known = functools.reduce(operator.and_, second.known)
        return bool(known and known & self._cover(first, first_warp))

    def _cover(self, event: Event, warp: int) -> int:
        """Return the releases that publish one warp's part of an event."""
        if (key := (event.time, warp)) not in self._covers:
            self._covers[key] = sum(
                release.bit
                for release in self._lives[event.program].releases
                if release.epoch > event.epoch
                or (release.warp == warp and release.time >= event.time)
            )
        return self._covers[key]

    def _signal(self, life: _Life, touch: Touch) -> None:
        site = touch.site
        access = site.access
        is_wide = access is not None and site.scope != "cta"
        acquires = is_wide and access and access.acquires
        releases = is_wide and access and access.releases
        if site.kind == "load" and not acquires:
            return
        self._effort.spend(_SIGNAL_COST * len(touch.offsets))
        known = list(life.known)
        bits: dict[int, int] = {}
        writes = np.broadcast_to(touch.writes, touch.offsets.shape).tolist()
        for offset, warp, wrote in zip(
            touch.offsets.tolist(), touch.warps.tolist(), writes, strict=True
        ):
            place = (touch.storage.name, offset)
            if acquires:
                known[warp] |= self._published.get(place, 0)
            if site.kind == "store":  # only atomics pass on what others have released
                self._published.pop(place, None)
            if releases and (wrote or not site.op.name.endswith("cas")):
                if warp not in bits:
                    bits[warp] = 1 << self._releases
                    self._releases += 1
                    life.releases.append(_Release(bits[warp], life.epoch, warp, self._time))
                self._published[place] = self._published.get(place, 0) | known[warp] | bits[warp]
        life.known = tuple(known)
