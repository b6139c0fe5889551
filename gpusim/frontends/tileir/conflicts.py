"""Which two executions of memory operations may touch one element. In doubt, they may."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpusim.frontends.tileir.accesses import ANYWHERE, Access, Accesses
from gpusim.frontends.tileir.program import Program
from gpusim.frontends.tileir.terms import Sum, Symbol
from gpusim.support.diagnostics import unknown

SAME_TRIP = 0
ALL = "all"
_MOST_TRIES = 50_000
_SAMPLES = 4


class Pair(NamedTuple):
    """An execution of the op at line `first`, and a later one of that at line `second`."""

    first: int
    loop: int
    far: bool
    """`loop` is the outermost that has gone round between them: once, or more often if `far`."""
    second: int


@dataclass(frozen=True)
class Assumptions:
    aliases: tuple[tuple[str, ...], ...] = ()
    """Groups of pointer parameters that may overlap. No others do."""
    given: Mapping[str, int] = field(default_factory=dict)

    def in_words(self) -> list[str]:
        groups = "; ".join(", ".join(group) for group in self.aliases)
        given = ", ".join(f"{name}={value}" for name, value in self.given.items())
        return [
            "distinct pointer parameters do not overlap" + f", except: {groups}" * bool(groups),
            "a view does not overlap itself unless constant strides show it, nor does a scatter",
            "index arithmetic does not overflow, any branch can be taken, and masks are ignored",
            "tokens order one tile block; races between blocks are not checked",
            *[f"the parameters are {given}"] * bool(given),
        ]


class Conflicts:
    def __init__(self, program: Program, assumptions: Assumptions) -> None:
        found = Accesses(program, assumptions.given)
        self.accesses = found.of
        self.loops = found.loops
        pointers = [name[1:] for name, kind in program.parameters.items() if "ptr" in kind]
        self._groups = [pointers if ALL in group else group for group in assumptions.aliases]
        for name in {name for group in self._groups for name in group} - {*pointers}:
            raise unknown("pointer parameter", name, pointers)

    def excuse(self, pair: Pair) -> str | None:
        """Why the two cannot race, if they cannot."""
        first = self.accesses[pair.first]
        second = self.accesses[pair.second]
        if not (first.writes or second.writes):
            return "neither writes"
        if not self.may_alias(first, second):
            return "distinct arrays"
        if "weak" not in (first.ordering, second.ordering):
            return "both atomic"
        if (
            pair.loop
            and (trips := self.loops[pair.loop].trips) is not None
            and trips < 2 + pair.far
        ):
            return "too few trips"
        if any(gap.never_zero() for gap in self._gaps(pair, self._stepped_back(pair))):
            return "distinct indices"
        if self._is_exhaustive(pair) and self.example(pair) is None:
            return "distinct indices, by enumeration"
        return None

    def may_alias(self, first: Access, second: Access) -> bool:
        a, b = ({name.lstrip("%") for name in x.bases} for x in (first, second))
        grouped = any(a & {*group} and b & {*group} for group in self._groups)
        return bool(a and b) and (bool(a & b) or ANYWHERE in a | b or grouped)

    def example(self, pair: Pair) -> dict[Symbol, int] | None:
        """Values at which they meet. Those that only the first execution has end in '."""
        gaps = self._gaps(pair, self._primed(pair))
        loop = self.loops.get(pair.loop)
        indices = [loop.index, _prime(loop.index)] if loop and loop.index else []
        symbols = sorted({*indices, *(x for gap in gaps for x in gap.symbols())})
        for tried in itertools.islice(itertools.product(*map(_domain, symbols)), _MOST_TRIES):
            values = dict(zip(symbols, tried, strict=True))
            if loop and indices:
                apart = values[indices[0]] - values[indices[1]]
                step = loop.step or 1
                if not (apart > step if pair.far else apart == step):
                    continue
            try:
                if not any(gap.value(values) for gap in gaps):
                    return values
            except ZeroDivisionError:
                continue
        return None

    def comparable(self, pair: Pair) -> bool:
        """Whether both index one and the same view."""
        first = self.accesses[pair.first]
        second = self.accesses[pair.second]
        if first.view is None or first.view != second.view:
            return False
        parts = (first.view.base, *first.view.shape, *first.view.strides)
        same_array = len(first.bases | second.bases) == 1 and ANYWHERE not in first.bases
        return same_array and all(x.substituted(self._primed(pair)) == x for x in parts)

    def _gaps(self, pair: Pair, earlier: Callable[[Symbol], Sum]) -> list[Sum]:
        """They touch one element only where all of these are 0."""
        first = self.accesses[pair.first]
        second = self.accesses[pair.second]
        if not (first.view and self.comparable(pair)):
            return []
        gaps = []
        for dim, stride in enumerate(first.view.strides):
            a = first.index[dim]
            b = second.index[dim]
            if first.tile[dim] != second.tile[dim]:
                a, b = (_coordinate(x, dim) for x in (first, second))
            gaps += [a.substituted(earlier) - b] * (stride != Sum(0))
        return gaps

    def _primed(self, pair: Pair) -> Callable[[Symbol], Sum]:
        return lambda x: Sum.of(_prime(x) if x.per_element or pair.loop in x.loops else x)

    def _stepped_back(self, pair: Pair) -> Callable[[Symbol], Sum]:
        loop = self.loops.get(pair.loop)
        primed = self._primed(pair)
        if not (loop and loop.index):
            return primed
        back = Sum.of(Symbol("distance", least=1 + pair.far, most=(loop.trips or math.inf) - 1))
        if loop.step:
            back = (back if pair.far else Sum(1)) * loop.step
        return lambda x: Sum.of(x) - back if x == loop.index else primed(x)

    def _is_exhaustive(self, pair: Pair) -> bool:
        loop = self.loops.get(pair.loop)
        symbols = {x for gap in self._gaps(pair, self._primed(pair)) for x in gap.symbols()}
        symbols |= {loop.index, _prime(loop.index)} if loop and loop.index else set()
        counts = ((x.most - x.least) / x.step + 1 for x in symbols)
        return not any(x.per_element for x in symbols) and math.prod(counts) <= _MOST_TRIES


def overlapping_stores(accesses: Collection[Access]) -> Iterator[Access]:
    """Weak stores that write an element several times, which no token can order."""
    for x in accesses:
        edges = zip(x.view.strides, x.tile, strict=True) if x.view else ()
        if x.writes and x.ordering == "weak" and any(s == Sum(0) and n > 1 for s, n in edges):
            yield x


def _prime(symbol: Symbol) -> Symbol:
    return replace(symbol, name=f"{symbol.name}'")


def _coordinate(access: Access, dim: int) -> Sum:
    within = Symbol(f"element {dim}", (), True, 0, access.tile[dim] - 1)
    return access.index[dim] * access.tile[dim] + Sum.of(within)


def _domain(symbol: Symbol) -> Sequence[int]:
    """All its values if they are few, and else some."""
    first = 0 if symbol.least == -math.inf else int(symbol.least)
    if symbol.most == math.inf:
        return range(first, first + _SAMPLES * symbol.step, symbol.step)
    every = range(first, int(symbol.most) + 1, symbol.step)
    return [first, int(symbol.most)] if symbol.per_element else every[:_MOST_TRIES]
