"""What programs tell one another through global memory, under one schedule that could happen.

Nobody waits for a lock or a flag, and programs reach a counter in the order of their ids.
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
from gpusim.frontends.triton.ttgir.ir import Op, computes_only, reached, walk
from gpusim.symbolic import ONE, ZERO, Term


def polls(loop: Op) -> list[Op]:
    """The accesses of a `while` that only reads the same places until another program acts."""
    if loop.name != "scf.while":
        return []
    found = [op for op in [*walk([loop])][1:] if not computes_only(op)]
    changing = {x for block in loop.blocks for x in block.arguments}
    changing.update(x for op in found for x in op.results)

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
    """Whether a `while` ends by the op's result."""
    return not set(op.results).isdisjoint(reached(loop.blocks[0].yielded[:1]))


def undecided(op: Op) -> Unknown:
    return Unknown(f"the result of an atomic ({op.source}), which the schedule decides")


@dataclass(frozen=True)
class Scope:
    """A branch or a loop round an op."""

    op: Op
    entered: Fact = ONE
    trip: Term = ZERO


class Counters:
    """The results of atomic additions. All programs do one such op before any does the next."""

    def __init__(self, program_ids: Sequence[Term], memory: Memory) -> None:
        self._ids = program_ids[::-1]
        self._memory = memory
        self._after: dict[str, dict[Op, Array | None]] = {}
        """For each tensor, what each op that writes it leaves there, where that is known."""
        self._rounds: dict[str, Op] = {}
        """The addition that a `while` repeats, whose numbers no other may hand out again."""

    def overwrite(self, op: Op, name: str) -> None:
        self._after.setdefault(name, {})[op] = None

    def add(
        self, access: Access, pointer: Term, amount: Fact, mask: Fact, scopes: Sequence[Scope]
    ) -> Fact:
        op = access.op
        (flags, offset) = targets(pointer)
        factors = [amount, mask, *(x.entered for x in scopes)]
        if unknown := [x for x in factors if not isinstance(x, Term)]:
            return unknown[0]
        added = math.prod((x for x in factors if isinstance(x, Term)), start=ONE)
        loops = [x for x in scopes if x.trip.parts]
        endless = [x for x in loops if x.op.name == "scf.while"]
        trips = [x.trip for x in loops if x not in endless]
        cases = Cases([*self._ids, *trips, *formulas.axes(access.tile.shape)])
        # Only a loop that the counter itself ends is left by the programs in their order.
        in_turn = not endless or (len(loops) == 1 and decides(op, loops[0].op))
        decided = cases.are_few and cases.decide(offset) and cases.decide(added)
        if len(flags) != 1 or not in_turn or not decided:
            return undecided(op)
        (name,) = flags
        size = access.element_bytes
        if isinstance(unread := self._memory.read(name, offset, size), Unknown):
            return unread
        before = self._before(op, name, loops[0].op if loops else op)
        if before is None or self._rounds.get(name, op) is not op:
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
        self._rounds[name] = op
        stride = cases.tabulated(totals[places].reshape(cases.shape), self._memory)
        return number + endless[0].trip * stride

    def _before(self, op: Op, name: str, loop: Op) -> Array | None:
        """None if an earlier op, or any in the same loop, leaves unknown values."""
        if any(self._after[name].get(x, ()) is None for x in walk([loop]) if x is not op):
            return None
        writers = list(self._after[name])
        values = self._memory[name].values
        assert values is not None
        at = writers.index(op)
        return self._after[name][writers[at - 1]] if at else values.astype(np.int64)


def _earlier(places: Array, amounts: Array) -> Array:
    """For each addition, the sum of those before it at the same place."""
    order = np.argsort(places, kind="stable")
    sums = np.cumsum(amounts[order]) - amounts[order]
    found = np.empty_like(amounts)
    found[order] = sums - sums[np.searchsorted(places[order], places[order])]
    return found
