"""Works out what programs tell one another through global memory: locks, flags and counters.

That depends on the schedule, so one schedule that could happen is assumed. Nobody waits for a lock
or a flag, and programs reach a counter in the order of their ids.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpusim.frontends.triton.analysis import formulas
from gpusim.frontends.triton.analysis.facts import Fact, Unknown
from gpusim.frontends.triton.analysis.memory import Memory, targets
from gpusim.frontends.triton.analysis.tables import Array, Cases
from gpusim.frontends.triton.ttgir.accesses import Access, access_of
from gpusim.frontends.triton.ttgir.ir import WHILE, Op, computes_only, inside, reached, walk
from gpusim.symbolic import ONE, ZERO, Term


def polls(loop: Op) -> list[Op]:
    """Return the accesses of a loop that waits for another program, and none for any other op.

    Such a loop is a `while` that does nothing but read the same places until they change.
    """
    if loop.name != WHILE:
        return []
    found = [op for op in inside(loop) if not computes_only(op)]
    changing = {value for block in loop.blocks for value in block.arguments}
    changing.update(value for op in found for value in op.results)

    def is_poll(op: Op) -> bool:
        access = access_of(op)
        return (
            access is not None
            and ("atomic" in op.name or op.flag("isVolatile"))
            and decides(op, loop)
            and changing.isdisjoint(reached(access.steering))
        )

    return found if all(map(is_poll, found)) else []


def decides(op: Op, loop: Op) -> bool:
    """Tell whether the condition of a `while` depends on an op's result."""
    return not set(op.results).isdisjoint(reached(loop.blocks[0].yielded[:1]))


def undecided(op: Op) -> Unknown:
    """Return the fact of an atomic whose result the assumed schedule does not settle."""
    return Unknown(f"the result of an atomic ({op.source}), which the schedule decides")


@dataclass(frozen=True)
class Scope:
    """A branch or a loop that encloses an op. `entered` is set where its body runs."""

    op: Op
    entered: Fact = ONE
    trip: Term = ZERO


class Counters:
    """Tabulates what atomic additions return. All programs make one before any makes the next."""

    def __init__(self, program_ids: Sequence[Term], memory: Memory) -> None:
        self._ids = program_ids[::-1]
        self._memory = memory
        self._after: dict[str, dict[Op, Array | None]] = {}
        """For each tensor, what each op that writes it leaves there, where that is known."""
        self._repeated: dict[str, Op] = {}
        """For each tensor, the addition that a `while` repeats. No other may then add to it."""

    def overwrite(self, op: Op, name: str) -> None:
        """Note that an op writes a tensor. Its values are unknown until `add` works them out."""
        self._after.setdefault(name, {})[op] = None

    def add(
        self, access: Access, pointer: Term, amount: Fact, mask: Fact, scopes: Sequence[Scope]
    ) -> Fact:
        """Return what an atomic addition gives in each program, each trip and each element."""
        op = access.op
        flags, offset = targets(pointer)
        factors = [amount, mask, *(scope.entered for scope in scopes)]
        if unknown := [x for x in factors if not isinstance(x, Term)]:
            return unknown[0]
        added = math.prod((x for x in factors if isinstance(x, Term)), start=ONE)
        loops = [scope for scope in scopes if scope.trip.parts]
        endless = [loop for loop in loops if loop.op.name == WHILE]
        trips = [loop.trip for loop in loops if loop not in endless]
        cases = Cases([*self._ids, *trips, *formulas.axes(access.tile.shape)])
        # Only a loop that the counter itself ends is left by the programs in their order.
        in_turn = not endless or (len(loops) == 1 and decides(op, loops[0].op))
        decided = cases.are_few and cases.decide(offset) and cases.decide(added)
        if len(flags) != 1 or not in_turn or not decided:
            return undecided(op)
        (name,) = flags
        size = access.element_bytes
        initial = self._memory.read(name, offset, size)
        if isinstance(initial, Unknown):
            return initial
        before = self._before(op, name, loops[0].op if loops else op)
        if before is None or self._repeated.get(name, op) is not op:
            return undecided(op)
        places = cases.values(offset // size, self._memory).clip(0, len(before) - 1).ravel()
        amounts = cases.values(added, self._memory).ravel()
        totals = np.zeros_like(before)
        np.add.at(totals, places, amounts)
        self._after[name][op] = before + totals
        first = (before[places] + _earlier(places, amounts)).reshape(cases.shape)
        number = cases.tabulated(first, self._memory)
        if not endless:
            return number
        self._repeated[name] = op
        stride = cases.tabulated(totals[places].reshape(cases.shape), self._memory)
        return number + endless[0].trip * stride

    def _before(self, op: Op, name: str, loop: Op) -> Array | None:
        """Return a tensor's values before an op.

        They are unknown if the writer before it, or any other in its `loop`, leaves them so.
        """
        after = self._after[name]
        others = [other for other in walk([loop]) if other in after and other is not op]
        if any(after[other] is None for other in others):
            return None
        writers = list(after)
        at = writers.index(op)
        return after[writers[at - 1]] if at else self._memory.values_of(name).astype(np.int64)


def _earlier(places: Array, amounts: Array) -> Array:
    """Return, for each addition, the sum of those before it at the same place."""
    order = np.argsort(places, kind="stable")
    sums = np.cumsum(amounts[order]) - amounts[order]
    found = np.empty_like(amounts)
    found[order] = sums - sums[np.searchsorted(places[order], places[order])]
    return found
