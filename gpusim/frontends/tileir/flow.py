"""Follows tokens through branches and loops, to find unordered pairs and the longest chain."""

import abc
import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Generic, TypeVar

from gpusim.frontends.tileir.accesses import Loop
from gpusim.frontends.tileir.conflicts import SAME_TRIP, Execution, Pair
from gpusim.frontends.tileir.program import LOOPS, ORDERED, TOKEN, TOKEN_OPS, Op, Program, every_op

V = TypeVar("V")
NO_TOKEN = ""
NOMINAL_TRIPS = 4

State = dict[str, V]
"""A value for each token in scope. NO_TOKEN has the value of a new token."""
Exits = defaultdict[str, list[tuple[Op, State[V]]]]
"""For each kind of exit, the exits that were reached, each with the state there."""
Earlier = frozenset[Execution]


class _Flow(abc.ABC, Generic[V]):
    """A forward dataflow analysis over tokens. A subclass says what a token's value is."""

    def __init__(self, loops: Mapping[int, Loop]) -> None:
        self._loops = loops

    @abc.abstractmethod
    def accessed(self, op: Op, state: State[V]) -> State[V]:
        """Return the state after an ordered op."""

    @abc.abstractmethod
    def joined(self, a: V, b: V) -> V:
        """Return the value of the join of two tokens."""

    @abc.abstractmethod
    def either(self, a: V, b: V) -> V:
        """Return the value of a token that is one of two, depending on the path taken."""

    @abc.abstractmethod
    def next_head(self, loop: Op, head: State[V], again: State[V], trips: int) -> State[V] | None:
        """Return the state for another pass over a loop's body, or None if none is needed.

        The latest of `trips` passes started from `head`, and came round with `again`.
        """

    def left(self, loop: Op, state: State[V]) -> State[V]:
        """Return the state after a loop, given that at one of its exits."""
        return state

    def merged(self, states: list[State[V]]) -> State[V]:
        """Return the state where several paths meet."""
        return {x: functools.reduce(self.either, (s[x] for s in states)) for x in states[0]}

    def walk(self, block: list[Op], state: State[V], exits: Exits[V]) -> None:
        """Follow a block from a state, and add the exits that it reaches to `exits`."""
        state = dict(state)
        for op in block:
            if op.name in ORDERED:
                state = self.accessed(op, state)
            elif op.name in TOKEN_OPS:
                inputs = [state[x] for x in op.tokens or [NO_TOKEN]]
                state[op.results[0]] = functools.reduce(self.joined, inputs)
            elif op.regions:
                ends = self._loop(op, state) if op.name in LOOPS else self._branch(op, state, exits)
                if not ends:
                    return
                state = self.merged(ends)
        exits[block[-1].name].append((block[-1], state))

    def _branch(self, op: Op, state: State[V], exits: Exits[V]) -> list[State[V]]:
        """Return the states after an `if`. Its continues and breaks go to the enclosing `exits`."""
        inner = defaultdict(list, {kind: exits[kind] for kind in ("continue", "break")})
        for region in op.regions:
            self.walk(region, state, inner)
        return [_passed(*leaving, state, op.results) for leaving in inner["yield"]]

    def _loop(self, op: Op, state: State[V]) -> list[State[V]]:
        """Return the states after a loop, one for each way out."""
        head: State[V] | None = _passed(op, state, state, op.arguments)
        trips = 0
        exits: Exits[V] = defaultdict(list)
        while head is not None:
            exits.clear()
            self.walk(op.regions[0], head, exits)
            again = [_passed(*x, state, op.arguments) for x in exits["continue"]]
            trips += 1
            head = self.next_head(op, head, self.merged(again), trips) if again else None
        ways_out = exits["continue" if op.name == "for" else "break"]
        if op.name == "for" and not self._loops[op.line].trips:
            ways_out.append((op, state))  # it may make no trip at all
        return [self.left(op, _passed(*x, state, op.results)) for x in ways_out]


def _passed(giver: Op, state: State[V], scope: State[V], names: list[str]) -> State[V]:
    """Return the state of the tokens in `scope`, and of those that `giver` passes on as `names`."""
    passed = zip(names, giver.values, giver.types, strict=True)
    return {x: state[x] for x in scope} | {to: state[x] for to, x, kind in passed if kind == TOKEN}


class Order(_Flow[Earlier]):
    """Finds the unordered pairs. A token's value is the executions that it may not come after."""

    def __init__(self, program: Program, loops: Mapping[int, Loop]) -> None:
        super().__init__(loops)
        self.possible: set[Pair] = set()
        """The pairs of executions that can both happen, in that order."""
        self.unordered: set[Pair] = set()
        """Those of them that the tokens may leave unordered."""
        self.heads: dict[int, State[Earlier]] = {}
        """For each loop, the state at its head that holds on every trip."""
        self.walk(program.body, {NO_TOKEN: frozenset()}, defaultdict(list))

    def accessed(self, op: Op, state: State[Earlier]) -> State[Earlier]:
        missed = functools.reduce(self.joined, (state[x] for x in op.tokens or [NO_TOKEN]))
        self.possible.update(Pair(*x, op.line) for x in state[NO_TOKEN])
        self.unordered.update(Pair(*x, op.line) for x in missed)
        now = {(op.line, SAME_TRIP, False)}
        return {token: value | now for token, value in state.items()} | {op.results[-1]: missed}

    def joined(self, a: Earlier, b: Earlier) -> Earlier:
        return a & b

    def either(self, a: Earlier, b: Earlier) -> Earlier:
        return a | b

    def _loop(self, op: Op, state: State[Earlier]) -> list[State[Earlier]]:
        self.heads[op.line] = _passed(op, state, state, op.arguments)
        return super()._loop(op, state)

    def next_head(
        self, loop: Op, head: State[Earlier], again: State[Earlier], trips: int
    ) -> State[Earlier] | None:
        """Make the body's executions one trip older, and add them until the head stays the same."""
        inside = {op.line for op in every_op(loop.regions[0])}

        def aged(line: int, of: int, far: bool) -> Execution:
            if line in inside and of in (SAME_TRIP, loop.line):
                return line, loop.line, of == loop.line
            return line, of, far

        self.heads[loop.line] = {x: head[x] | {aged(*e) for e in again[x]} for x in head}
        return None if self.heads[loop.line] == head else self.heads[loop.line]

    def left(self, loop: Op, state: State[Earlier]) -> State[Earlier]:
        """Forget in which trip an execution was, since that no longer matters after the loop."""
        return {
            token: frozenset((x[0], SAME_TRIP, False) if x[1] == loop.line else x for x in value)
            for token, value in state.items()
        }


class Depth(_Flow[int]):
    """Finds the longest chain of ordered ops, taking at most NOMINAL_TRIPS trips of each loop."""

    def __init__(self, program: Program, loops: Mapping[int, Loop]) -> None:
        super().__init__(loops)
        self.longest = 0
        self.walk(program.body, {NO_TOKEN: 0}, defaultdict(list))

    def accessed(self, op: Op, state: State[int]) -> State[int]:
        depth = 1 + max(state[x] for x in op.tokens or [NO_TOKEN])
        self.longest = max(self.longest, depth)
        return state | {op.results[-1]: depth}

    def joined(self, a: int, b: int) -> int:
        return max(a, b)

    either = joined

    def next_head(
        self, loop: Op, head: State[int], again: State[int], trips: int
    ) -> State[int] | None:
        most = min(self._loops[loop.line].trips or NOMINAL_TRIPS, NOMINAL_TRIPS)
        return again if trips < most else None
