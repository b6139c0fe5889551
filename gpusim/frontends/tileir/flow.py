"""Follows tokens through branches and loops: what each may not follow, and the longest chain."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Generic, TypeVar

from gpusim.frontends.tileir.accesses import Loop
from gpusim.frontends.tileir.conflicts import SAME_TRIP, Pair
from gpusim.frontends.tileir.program import LOOPS, ORDERED, TOKEN, Op, Program, every_op

V = TypeVar("V")
NO_TOKEN = ""
NOMINAL_TRIPS = 4

Earlier = frozenset[tuple[int, int, bool]]
"""Executions so far, as the first three fields of a Pair."""


class _Flow(Generic[V]):
    """A state gives each token in scope a value; NO_TOKEN stands for a new one."""

    def __init__(self, loops: Mapping[int, Loop]) -> None:
        self._loops = loops

    def accessed(self, op: Op, state: dict[str, V]) -> dict[str, V]:
        raise NotImplementedError

    def joined(self, a: V, b: V) -> V:
        raise NotImplementedError

    def either(self, a: V, b: V) -> V:
        raise NotImplementedError

    def next_head(
        self, loop: Op, head: dict[str, V], again: dict[str, V], trips: int
    ) -> dict[str, V] | None:
        """The state for another pass over the loop's body, if one is needed."""
        raise NotImplementedError

    def left(self, loop: Op, state: dict[str, V]) -> dict[str, V]:
        return state

    def merged(self, states: list[dict[str, V]]) -> dict[str, V]:
        return {x: functools.reduce(self.either, (s[x] for s in states)) for x in states[0]}

    def walk(
        self, block: list[Op], state: dict[str, V], exits: dict[str, list[tuple[Op, dict[str, V]]]]
    ) -> None:
        state = dict(state)
        for op in block:
            if op.name in ORDERED:
                state = self.accessed(op, state)
            elif op.name in ("make_token", "join_tokens"):
                inputs = [state[x] for x in op.tokens or [NO_TOKEN]]
                state[op.results[0]] = functools.reduce(self.joined, inputs)
            elif op.regions:
                ends = self._loop(op, state) if op.name in LOOPS else self._branch(op, state, exits)
                if not ends:
                    return
                state = self.merged(ends)
        exits[block[-1].name].append((block[-1], state))

    def _branch(
        self, op: Op, state: dict[str, V], exits: dict[str, list[tuple[Op, dict[str, V]]]]
    ) -> list[dict[str, V]]:
        inner = defaultdict(list, {kind: exits[kind] for kind in ("continue", "break")})
        for region in op.regions:
            self.walk(region, state, inner)
        return [_passed(*leaving, state, op.results) for leaving in inner["yield"]]

    def _loop(self, op: Op, state: dict[str, V]) -> list[dict[str, V]]:
        head: dict[str, V] | None = _passed(op, state, state, op.arguments)
        trips = 0
        exits = defaultdict[str, list[tuple[Op, dict[str, V]]]](list)
        while head is not None:
            exits.clear()
            self.walk(op.regions[0], head, exits)
            again = [_passed(*x, state, op.arguments) for x in exits["continue"]]
            trips = trips + 1
            head = self.next_head(op, head, self.merged(again), trips) if again else None
        ways_out = exits["break"]
        if op.name == "for":
            ways_out = exits["continue"] + [(op, state)] * (not self._loops[op.line].trips)
        return [self.left(op, _passed(*x, state, op.results)) for x in ways_out]


def _passed(giver: Op, state: dict[str, V], scope: dict[str, V], names: list[str]) -> dict[str, V]:
    """The state outside, with the tokens that an exit passes on under their new names."""
    passed = zip(names, giver.values, giver.types, strict=True)
    return {x: state[x] for x in scope} | {to: state[x] for to, x, kind in passed if kind == TOKEN}


class Order(_Flow[Earlier]):
    """A token's value is the executions that it may not come after."""

    def __init__(self, program: Program, loops: Mapping[int, Loop]) -> None:
        super().__init__(loops)
        self.possible: set[Pair] = set()
        self.unordered: set[Pair] = set()
        self.heads: dict[int, dict[str, Earlier]] = {}
        """The invariant of each loop."""
        self.walk(program.body, {NO_TOKEN: frozenset()}, defaultdict(list))

    def accessed(self, op: Op, state: dict[str, Earlier]) -> dict[str, Earlier]:
        missed = functools.reduce(self.joined, (state[x] for x in op.tokens or [NO_TOKEN]))
        self.possible.update(Pair(*x, op.line) for x in state[NO_TOKEN])
        self.unordered.update(Pair(*x, op.line) for x in missed)
        now = {(op.line, SAME_TRIP, False)}
        return {token: value | now for token, value in state.items()} | {op.results[-1]: missed}

    def joined(self, a: Earlier, b: Earlier) -> Earlier:
        return a & b

    def either(self, a: Earlier, b: Earlier) -> Earlier:
        return a | b

    def _loop(self, op: Op, state: dict[str, Earlier]) -> list[dict[str, Earlier]]:
        self.heads[op.line] = _passed(op, state, state, op.arguments)
        return super()._loop(op, state)

    def next_head(
        self, loop: Op, head: dict[str, Earlier], again: dict[str, Earlier], trips: int
    ) -> dict[str, Earlier] | None:
        inside = {op.line for op in every_op(loop.regions[0])}

        def aged(line: int, of: int, far: bool) -> tuple[int, int, bool]:
            if line in inside and of in (SAME_TRIP, loop.line):
                return line, loop.line, of == loop.line
            return line, of, far

        self.heads[loop.line] = {x: head[x] | {aged(*e) for e in again[x]} for x in head}
        return None if self.heads[loop.line] == head else self.heads[loop.line]

    def left(self, loop: Op, state: dict[str, Earlier]) -> dict[str, Earlier]:
        return {
            token: frozenset((x[0], SAME_TRIP, False) if x[1] == loop.line else x for x in value)
            for token, value in state.items()
        }


class Depth(_Flow[int]):
    """The longest chain of ordered operations, with loops of at most NOMINAL_TRIPS."""

    def __init__(self, program: Program, loops: Mapping[int, Loop]) -> None:
        super().__init__(loops)
        self.longest = 0
        self.walk(program.body, {NO_TOKEN: 0}, defaultdict(list))

    def accessed(self, op: Op, state: dict[str, int]) -> dict[str, int]:
        depth = 1 + max(state[x] for x in op.tokens or [NO_TOKEN])
        self.longest = max(self.longest, depth)
        return state | {op.results[-1]: depth}

    def joined(self, a: int, b: int) -> int:
        return max(a, b)

    either = joined

    def next_head(
        self, loop: Op, head: dict[str, int], again: dict[str, int], trips: int
    ) -> dict[str, int] | None:
        most = min(self._loops[loop.line].trips or NOMINAL_TRIPS, NOMINAL_TRIPS)
        return again if trips < most else None
