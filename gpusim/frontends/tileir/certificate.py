"""The file that proves a kernel free of races, and the small verifier that accepts it.

The verifier searches for nothing. It makes one pass with the given invariants, and shares only the
parser and the conflict model with the analysis.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict

from gpusim.frontends.tileir.conflicts import (
    SAME_TRIP,
    Assumptions,
    Conflicts,
    Execution,
    Pair,
    overlapping_stores,
)
from gpusim.frontends.tileir.program import MAKES_TOKEN, ORDERED, TOKEN, Op, Program, every_op

VERSION = 1

State = dict[str, set[Execution]]
"""For each token in scope, the executions that it may not come after. "" is a new token."""


class Certificate(BaseModel):
    """A certificate as it is stored. Its hash binds it to one kernel and its assumptions."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    format: Literal["gpusim-token-certificate"]
    version: int
    sha256: str
    aliases: tuple[tuple[str, ...], ...]
    given: dict[str, int]
    invariants: dict[int, dict[str, list[Execution]]]
    """For the loop at each line, the State at its head."""
    unordered: list[tuple[int, int, bool, int, str]]
    """Each pair that tokens leave unordered, and why it cannot race."""


def digest(program: Program, assumptions: Assumptions) -> str:
    claim = f"{program}{assumptions.aliases}{sorted(assumptions.given.items())}"
    return hashlib.sha256(claim.encode()).hexdigest()


class Rejected(Exception):
    """A certificate does not prove its claim. The message says why."""


def verify(program: Program, certificate: Certificate) -> None:
    """Raise Rejected unless the certificate proves that the program has no race."""
    assumptions = Assumptions(certificate.aliases, certificate.given)
    if certificate.sha256 != digest(program, assumptions):
        raise Rejected("it was made for another kernel, or under other assumptions")
    conflicts = Conflicts(program, assumptions)
    for store in overlapping_stores(conflicts.accesses.values()):
        raise Rejected(f"the {store} overlaps itself")
    walk = _Walk(certificate, {line for line, loop in conflicts.loops.items() if loop.trips})
    walk.block(program.body, {"": set()})
    if walk.loops != certificate.invariants.keys():
        raise Rejected("it has an invariant for what is no loop")
    excuses = {Pair(*entry[:4]): entry[4] for entry in certificate.unordered}
    for pair in sorted(walk.unordered | excuses.keys()):
        if pair not in walk.unordered or excuses.get(pair, "") != conflicts.excuse(pair):
            raise Rejected(f"what it says of lines {pair.first} and {pair.second} does not hold")


class _Walk:
    """One pass over a program that checks the loops' invariants and collects unordered pairs."""

    def __init__(self, certificate: Certificate, always_entered: set[int]) -> None:
        self._invariants = certificate.invariants
        self._always_entered = always_entered
        self.unordered: set[Pair] = set()
        self.loops: set[int] = set()

    def block(self, block: list[Op], state: State) -> list[tuple[Op, State]]:
        """Follow a block from a state, and return each exit that it reaches with its state."""
        ways = []
        for op in block:
            taken = set.intersection(*(state[token] for token in op.tokens or [""]))
            if op.name in ORDERED:
                self.unordered |= {Pair(*execution, op.line) for execution in taken}
                state = {x: missed | {(op.line, SAME_TRIP, False)} for x, missed in state.items()}
            if op.name in MAKES_TOKEN:
                state = state | {op.results[-1]: taken}
            elif op.name == "if":
                inner = [way for region in op.regions for way in self.block(region, state)]
                ways += [way for way in inner if way[0].name != "yield"]
                state = _union(state, op.results, [x for x in inner if x[0].name == "yield"])
            elif op.regions:
                state = self._loop(op, state)
            if not state:
                return ways
        return [*ways, (block[-1], state)]

    def _loop(self, loop: Op, state: State) -> State:
        """Check that the invariant is the entry state joined with one more trip, and go on."""
        self.loops.add(loop.line)
        entry = _union(state, loop.arguments, [(loop, state)])
        inside = every_op(loop.regions[0])
        head = {x: set(missed) for x, missed in self._invariants.get(loop.line, {}).items()}
        if head.keys() != entry.keys():
            raise Rejected(f"the invariant of the loop at line {loop.line} names other tokens")
        ways = self.block(loop.regions[0], head)
        repeats = [way for way in ways if way[0].name == "continue"]
        older = {(op.line, SAME_TRIP, False): (op.line, loop.line, False) for op in inside}
        older |= {near: (*near[:2], True) for near in older.values()}
        again = _renamed(_union(state, loop.arguments, repeats), older)
        if head != {token: missed | again.get(token, set()) for token, missed in entry.items()}:
            raise Rejected(f"the invariant of the loop at line {loop.line} does not hold")
        ends = [way for way in ways if way[0].name == "break"]
        if loop.name == "for":
            ends = repeats if loop.line in self._always_entered else [*repeats, (loop, state)]
        settled = {old: (old[0], SAME_TRIP, False) for old in older.values()}
        return _renamed(_union(state, loop.results, ends), settled)


def _union(outside: State, names: list[str], ways: Iterable[tuple[Op, State]]) -> State:
    """Merge the states at some exits: of the tokens `outside`, and those passed on as `names`."""
    merged: State = {}
    for giver, state in ways:
        passed = zip(names, giver.values, giver.types, strict=True)
        sources = {token: token for token in outside}
        sources |= {name: value for name, value, kind in passed if kind == TOKEN}
        for name, token in sources.items():
            merged[name] = merged.get(name, set()) | state[token]
    return merged


def _renamed(state: State, names: Mapping[Execution, Execution]) -> State:
    return {token: {names.get(x, x) for x in missed} for token, missed in state.items()}
