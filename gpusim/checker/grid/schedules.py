"""Runs programs side by side in one schedule, until they have ended or none can go on."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from gpusim.checker.effort import Effort
from gpusim.frontends.triton.concrete.events import Mark, Touch, Wait
from gpusim.frontends.triton.concrete.frame import Running, World
from gpusim.frontends.triton.concrete.program import run_program

ABREAST = 8
"""So many programs take turns in a schedule that interleaves them."""


class Observer(Protocol):
    def touch(self, program: int, touch: Touch) -> None: ...
    def barrier(self, program: int) -> None: ...


class Schedule:
    """Programs start in the order given, and `abreast` of them take turns at each signal.

    One that waits makes room for the next to start, as long as there are `slots`.
    """

    def __init__(
        self, world: World, programs: Iterable[int], abreast: int = 1, slots: float = math.inf
    ) -> None:
        self.world = world
        self.started: list[int] = []
        self.ended: list[int] = []
        self.waiting: dict[int, Wait] = {}
        self._coming = iter(programs)
        self._abreast = abreast
        self._slots = slots
        self._running: dict[int, Running] = {}
        self._ready = deque[int]()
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
                    elif isinstance(event, Touch):
                        self._wake(event)
                        for observer in observers:
                            observer.touch(program, event)
                    elif event is Mark.BARRIER:
                        for observer in observers:
                            observer.barrier(program)
                    else:
                        self._set_aside(program, event)
                        break
                else:
                    del self._running[program]
                    self.ended.append(program)
        return True

    def _next(self) -> int | None:
        """New programs go before those that were woken, so that a crowd is not woken many times."""
        while len(self._ready) < self._abreast:
            program = next(self._coming, None) if len(self._running) < self._slots else None
            if program is not None:
                self._running[program] = run_program(self.world, program)
                self.started.append(program)
            elif self._woken:
                program = heapq.heappop(self._woken)
            else:
                break
            self._ready.append(program)
        if self._ready:
            return self._ready.popleft()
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
        for offset in touch.offsets[changes].tolist():
            for program in sleepers.pop(offset, ()):
                if self.waiting.pop(program, None):
                    heapq.heappush(self._woken, program)
