"""The paths through a kernel, and a solver for facts that flow along them."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from gpusim.frontends.sass import expressions as x
from gpusim.frontends.sass import operands
from gpusim.frontends.sass.expressions import Expression
from gpusim.frontends.sass.listing import INSTRUCTION_BYTES, Listing
from gpusim.frontends.sass.meaning import Meaning
from gpusim.frontends.sass.opcodes import meaning_of
from gpusim.support.diagnostics import InputError
from gpusim.trace.lane_arithmetic import TRUE, Operator

Transfer = Callable[[int, int], int]
"""Takes an instruction's position and the facts on one side of it, and returns the other side's."""


@dataclass(slots=True)
class Step:
    """An instruction that the kernel can reach."""

    meaning: Meaning
    guard: Expression
    """Its guard, together with any further condition."""
    jumps: list[int]
    """The positions that it can jump to."""
    successors: list[int]


class Flow:
    """A kernel's reachable instructions, by their positions in its listing.

    `tables` is the constant memory in which the targets of its jump tables lie.
    """

    def __init__(self, listing: Listing, tables: bytes) -> None:
        self.listing = listing
        self._tables = tables
        self._functions = sorted({at for name, at in listing.labels.items() if name[0] != "."})
        found: dict[int, Step] = {}
        waiting = [0]
        while waiting:
            at = waiting.pop()
            if at not in found:
                found[at] = self._step(at)
                waiting += found[at].successors
        self.steps = dict(sorted(found.items()))

    def last_write(self, register: str, at: int) -> int | None:
        """Return the last position before `at` in the listing that sets a register, if any does."""
        positions = self._writes.get(register, [])
        earlier = bisect.bisect_left(positions, at)
        return positions[earlier - 1] if earlier else None

    @functools.cached_property
    def _writes(self) -> dict[str | None, list[int]]:
        writes = defaultdict(list)
        for at, step in self.steps.items():
            for register in (*dict(step.meaning.results), *step.meaning.loaded):
                writes[register].append(at)
        return writes

    def _step(self, at: int) -> Step:
        if at >= len(self.listing.instructions):
            raise InputError("the cubin is damaged: its code runs past its end")
        instruction = self.listing.instructions[at]
        meaning = meaning_of(instruction)
        guard = operands.predicate(instruction.guard)
        if meaning.condition is not None:
            guard = x.both(guard, meaning.condition)
        if meaning.for_all_lanes and not isinstance(guard, int):
            guard = x.is_nonzero(x.compute(Operator.BALLOT, guard))
        jumps = self._jumps(at, meaning) if guard != 0 else []
        goes_on = meaning.flow == "next" or guard != TRUE
        return Step(meaning, guard, jumps, [*jumps, at + 1] if goes_on else jumps)

    def _jumps(self, at: int, meaning: Meaning) -> list[int]:
        listing = self.listing
        if meaning.flow == "return":
            start = self._functions[bisect.bisect(self._functions, at) - 1]
            return [
                position + 1
                for position, other in enumerate(listing.instructions)
                if other.opcode == "CALL" and listing.labels.get(other.operands[-1][2:-1]) == start
            ] or [at + 1]
        if meaning.flow == "table":
            words = memoryview(self._tables[: len(self._tables) & ~3]).cast("I")
            places = {divmod(word, INSTRUCTION_BYTES) for word in words}
            end = len(listing.instructions)
            targets = [to for to, rest in places if not rest and 0 < to < end]
            # These are the targets of all tables. The first is the guess, so it must lie ahead.
            return sorted(targets, key=lambda to: (to <= at, to)) or [at + 1]
        if meaning.destination and meaning.destination not in listing.labels:
            raise InputError(
                f"{meaning.destination} is called, but is not part of the kernel's code"
            )
        return [listing.labels[meaning.destination]] if meaning.destination else []

    def forward(self, transfer: Transfer) -> dict[int, int]:
        """Return the facts before each instruction: bits, which hold if any path has them."""
        before = dict.fromkeys(self.steps, 0)
        stale = set(self.steps)
        while stale:
            for at, step in self.steps.items():
                if at in stale:
                    stale.remove(at)
                    after = transfer(at, before[at])
                    for successor in step.successors:
                        if after & ~before[successor]:
                            before[successor] |= after
                            stale.add(successor)
        return before

    def backward(self, transfer: Transfer) -> dict[int, int]:
        """Return the facts after each instruction, which hold if they do on any path onward."""
        predecessors: dict[int, list[int]] = {at: [] for at in self.steps}
        for at, step in self.steps.items():
            for successor in step.successors:
                predecessors[successor].append(at)
        after = dict.fromkeys(self.steps, 0)
        stale = set(self.steps)
        while stale:
            for at in reversed(self.steps):
                if at in stale:
                    stale.remove(at)
                    before = transfer(at, after[at])
                    for predecessor in predecessors[at]:
                        if before & ~after[predecessor]:
                            after[predecessor] |= before
                            stale.add(predecessor)
        return after
