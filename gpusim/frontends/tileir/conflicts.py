"""Decides which two executions of memory operations may touch one element. In doubt, they may.

The two are compared by the gaps between their indices. An unknown that can differ between them
gets a prime in the earlier one: with `%i'` for `%i`, stores to `x[%i]` have the gap `%i' - %i`.
"""

import functools
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpusim.frontends.tileir import indices
from gpusim.frontends.tileir.accesses import ANYWHERE, Access, Accesses, Loop, items_of
from gpusim.frontends.tileir.indices import Symbol, symbol_of, unknowns
from gpusim.frontends.tileir.program import Program
from gpusim.support.diagnostics import unknown
from gpusim.symbolic import ANY, ONE, ZERO, Atom, Term, evaluated, substituted

SAME_TRIP = 0
ALL = "all"
PRIME = "'"
_MOST_TRIES = 50_000
_SAMPLES = 4

Execution = tuple[int, int, bool]
"""An earlier execution of an op, as the first three fields of a Pair."""


class Pair(NamedTuple):
    """An execution of the op at line `first`, and a later one of the op at line `second`."""

    first: int
    loop: int
    """The line of the outermost loop that has gone round between them, or 0 if none has."""
    far: bool
    """Whether that loop has gone round more than once."""
    second: int


@dataclass(frozen=True)
class Assumptions:
    """What the user says about a kernel's parameters."""

    aliases: tuple[tuple[str, ...], ...] = ()
    """Groups of pointer parameters that may overlap. No others do."""
    given: Mapping[str, int] = field(default_factory=dict)
    """Values of scalar parameters."""
    lists: tuple[str, ...] = ()
    """Pointer parameters that list other arrays. Those count as one more parameter each."""

    def in_words(self) -> list[str]:
        """List these assumptions, and those that every analysis makes."""
        groups = "; ".join(", ".join(group) for group in self.aliases)
        exceptions = f", except: {groups}" if groups else ""
        words = [
            f"distinct pointer parameters do not overlap{exceptions}",
            "a view does not overlap itself unless constant strides show it, nor does a scatter",
            "index arithmetic does not overflow, any branch can be taken, and masks are ignored",
            "tokens order one tile block; races between blocks are not checked",
        ]
        if self.given:
            given = ", ".join(f"{name}={value}" for name, value in self.given.items())
            words.append(f"the parameters are {given}")
        return words


class Conflicts:
    """Answers, for the pairs of executions of one program, whether and where they meet."""

    def __init__(self, program: Program, assumptions: Assumptions) -> None:
        found = Accesses(program, assumptions.given, assumptions.lists)
        self.accesses = found.of
        self.loops = found.loops
        pointers = [name[1:] for name in program.pointers]
        pointers += map(items_of, assumptions.lists)
        self._groups = [pointers if ALL in group else group for group in assumptions.aliases]
        for name in itertools.chain(*self._groups):
            if name not in pointers:
                raise unknown("pointer parameter", name, pointers)

    def both(self, pair: Pair) -> tuple[Access, Access]:
        return self.accesses[pair.first], self.accesses[pair.second]

    def excuse(self, pair: Pair) -> str | None:
        """Return why the two cannot race, or None if they can. Certificates store these words."""
        first, second = self.both(pair)
        if not (first.writes or second.writes):
            return "neither writes"
        if not self.may_alias(first, second):
            return "distinct arrays"
        if "weak" not in (first.ordering, second.ordering):
            return "both atomic"
        loop = self._loop(pair)
        if loop.trips is not None and loop.trips < (3 if pair.far else 2):
            return "too few trips"
        gaps = self._gaps(pair)
        if any(indices.never_zero(_by_distance(gap, loop, pair.far)) for gap in gaps):
            return "distinct indices"
        if _can_try_all(self._unknowns(pair, gaps)) and self.example(pair) is None:
            return "distinct indices, by enumeration"
        return None

    def may_alias(self, first: Access, second: Access) -> bool:
        """Return whether two accesses may be to one array."""
        a, b = ({name.lstrip("%") for name in x.bases} for x in (first, second))
        grouped = any(a & {*group} and b & {*group} for group in self._groups)
        return bool(a and b) and (bool(a & b) or ANYWHERE in a | b or grouped)

    def comparable(self, pair: Pair) -> bool:
        """Return whether both index one view, which does not change between them."""
        first, second = self.both(pair)
        if first.view is None or first.view != second.view:
            return False
        if len(first.bases | second.bases) != 1 or ANYWHERE in first.bases:
            return False
        parts = (first.view.base, *first.view.shape, *first.view.strides)
        return all(_earlier(x, pair.loop) is x for x in parts)

    def example(self, pair: Pair) -> dict[Symbol, int] | None:
        """Search for values of the unknowns at which the two meet. The search has a limit."""
        gaps = self._gaps(pair)
        free = sorted(self._unknowns(pair, gaps), key=symbol_of)
        loop = self._loop(pair)
        step = loop.step or 1
        earlier = loop.index and _prime(loop.index).atom
        for tried in itertools.islice(itertools.product(*map(_candidates, free)), _MOST_TRIES):
            values = dict(zip(free, tried, strict=True))
            if loop.index and earlier:
                apart = values[loop.index] - values[earlier]
                if not (apart > step if pair.far else apart == step):
                    continue
            try:
                if not any(evaluated(gap, values) for gap in gaps):
                    return {symbol_of(x): value for x, value in values.items()}
            except ZeroDivisionError:
                continue
        return None

    def _loop(self, pair: Pair) -> Loop:
        return self.loops.get(pair.loop) or Loop()

    def _gaps(self, pair: Pair) -> list[Term]:
        """Return terms that must all be 0 for the two to touch one element."""
        first, second = self.both(pair)
        if not (first.view and self.comparable(pair)):
            return []
        gaps = []
        for dim, stride in enumerate(first.view.strides):
            if stride is ZERO:
                continue
            same_tiles = first.tile[dim] == second.tile[dim]
            a, b = (x.index[dim] if same_tiles else _coordinate(x, dim) for x in (first, second))
            gaps.append(_earlier(a, pair.loop) - b)
        return gaps

    def _unknowns(self, pair: Pair, gaps: list[Term]) -> set[Atom]:
        """Return the unknowns of the gaps, and the index of the loop in both executions."""
        found = {x for gap in gaps for x in unknowns(gap)}
        if index := self._loop(pair).index:
            found |= {index, _prime(index).atom}
        return found


def nearest(pairs: Iterable[Pair]) -> list[Pair]:
    """Return one pair for each two ops: the one with the fewest trips of loops between them."""
    found: dict[frozenset[int], Pair] = {}
    for pair in sorted(pairs, key=lambda x: (x.loop, x.far, x)):
        found.setdefault(frozenset((pair.first, pair.second)), pair)
    return list(found.values())


def overlapping_stores(accesses: Collection[Access]) -> Iterator[Access]:
    """Yield the weak stores that write an element several times, which no token can order."""
    for access in accesses:
        edges = zip(access.view.strides, access.tile, strict=True) if access.view else ()
        repeats = (stride is ZERO and edge > 1 for stride, edge in edges)
        if access.writes and access.ordering == "weak" and any(repeats):
            yield access


def _prime(unknown: Atom) -> Term:
    return indices.suffixed(unknown, PRIME)


@functools.lru_cache(maxsize=4096)
def _earlier(term: Term, loop: int) -> Term:
    """Return a term as the first execution sees it: with a prime on what can differ."""

    def earlier(x: Atom) -> Term:
        symbol = symbol_of(x)
        return _prime(x) if symbol.per_element or loop in symbol.loops else x.term

    return indices.replaced(term, earlier)


@functools.lru_cache(maxsize=4096)
def _by_distance(gap: Term, loop: Loop, far: bool) -> Term:
    """Return a gap with the loop's earlier index written as a distance back from the later one."""
    if not loop.index:
        return gap
    back = Symbol("distance").variable(2 if far else 1, loop.trips - 1 if loop.trips else ANY)
    if loop.step:
        back = (back if far else ONE) * loop.step
    return substituted(gap, {_prime(loop.index): loop.index.term - back})


def _coordinate(access: Access, dim: int) -> Term:
    """Return the place, along a dimension of the view, of any element of an access's tile."""
    within = Symbol(f"element {dim}", per_element=True).variable(0, access.tile[dim] - 1)
    return access.index[dim] * access.tile[dim] + within


def _can_try_all(free: Collection[Atom]) -> bool:
    """Return whether the search for an example covers every value of these unknowns."""
    if any(symbol_of(x).per_element or ANY in (-x.low, x.high) for x in free):
        return False
    return math.prod((x.high - x.low) // symbol_of(x).step + 1 for x in free) <= _MOST_TRIES


def _candidates(unknown: Atom) -> Sequence[int]:
    """Return the values to try for an unknown: all if they are few, and else some."""
    symbol = symbol_of(unknown)
    first = 0 if unknown.low == -ANY else unknown.low
    if unknown.high == ANY:
        return range(first, first + _SAMPLES * symbol.step, symbol.step)
    if symbol.per_element:
        return [first, unknown.high]
    return range(first, unknown.high + 1, symbol.step)[:_MOST_TRIES]
