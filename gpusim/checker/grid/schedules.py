"""Runs programs side by side in one schedule, until they have ended or none can go on."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from gpusim.checker.effort import Effort
from gpusim.frontends.triton.concrete.events import Mark, Misled, Touch, Wait
from gpusim.frontends.triton.concrete.frame import Running, World
from gpusim.frontends.triton.concrete.program import run_program

ABREAST = 8
"""In a shuffled schedule, more programs start whenever fewer than so many can run."""
SEEDS = range(12)
"""The shuffled schedules that are tried, as far as the effort goes."""
_ODDS = ((0.5, 0.0), (0.9, 0.5), (0.5, 0.8), (0.2, 0.3))
"""For the seeds in turn: the odds that a woken program runs next, and that the last one goes on."""


class Observer(Protocol):
    def see(self, program: int, event: Touch | Misled | Mark) -> None: ...


class Schedule:
    """Programs start in the order given, as long as there are `slots`.

    Each runs until it ends or must wait. With a `seed`, a draw at each signal decides who goes on.
    The seed 0 has them take turns, which a draw would seldom keep up.
    """

    def __init__(
        self,
        world: World,
        programs: Iterable[int],
        seed: int | None = None,
        slots: float = math.inf,
    ) -> None:
        self._world = world
        self.started: list[int] = []
        self.ended: list[int] = []
        self.waiting: dict[int, Wait] = {}
        self._coming = iter(programs)
        self._draw = None if seed is None else random.Random(seed)
        self._eagerness, self._inertia = _ODDS[(seed or 0) % len(_ODDS)]
        self._takes_turns = seed == 0
        self._slots = slots
        self._running: dict[int, Running] = {}
        self._ready: list[int] = []
        self._woken: list[int] = []
        self._sleepers: dict[str, dict[int, list[int]]] = defaultdict(dict)
        """For each storage and offset, the programs that wait for a change there."""

    def run(self, effort: Effort, *observers: Observer) -> bool:
        """Run to the end or to a hang. Return False if the effort is spent before that."""
        with np.errstate(all="ignore"):
            while (program := self._next()) is not None:
                for event in self._running[program]:
                    if isinstance(event, float):
                        effort.spend(event)
                        if effort.is_spent:
                            return False
                    elif isinstance(event, Wait) or event is Mark.PAUSE:
                        self._set_aside(program, event)
                        break
                    else:
                        if isinstance(event, Touch):
                            self._wake(event)
                        for observer in observers:
                            observer.see(program, event)
                else:
                    del self._running[program]
                    self.ended.append(program)
        return True

    def _next(self) -> int | None:
        """In a plain schedule the woken go last, so that a crowd is not woken many times over."""
        draw = self._draw
        while len(self._ready) < (ABREAST if draw else 1) and len(self._running) < self._slots:
            if (program := next(self._coming, None)) is None:
                break
            self._running[program] = run_program(self._world, program)
            self.started.append(program)
            self._ready.insert(0, program)
        if self._woken and (not self._ready or (draw and draw.random() < self._eagerness)):
            return self._woken.pop(draw.randrange(len(self._woken)) if draw else 0)
        if self._ready and self._takes_turns:
            return self._ready.pop(0)
        if self._ready:
            goes_on = not draw or draw.random() < self._inertia
            return self._ready.pop(draw.randrange(len(self._ready)) if draw and not goes_on else -1)
        impatient = next((x for x, wait in self.waiting.items() if wait.may_give_up), None)
        if impatient is not None:
            del self.waiting[impatient]
        return impatient

    def _set_aside(self, program: int, event: Wait | Mark) -> None:
        if not isinstance(event, Wait):
            self._ready.append(program)
            return
        self.waiting[program] = event
        for touch in event.reads:
            sleepers = self._sleepers[touch.storage.name]
            for offset in touch.offsets.tolist():
                sleepers.setdefault(offset, []).append(program)

    def _wake(self, touch: Touch) -> None:
        sleepers = self._sleepers.get(touch.storage.name)
        if not sleepers or touch.site.kind == "load":
            return
        changes = np.broadcast_to(touch.changes, touch.offsets.shape)
        called = {x for offset in touch.offsets[changes].tolist() for x in sleepers.pop(offset, ())}
        self._woken += [program for program in sorted(called) if self.waiting.pop(program, None)]
