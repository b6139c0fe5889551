"""One formula for a value that has two, from two branches or two trips of a loop.

Where they differ only in scalars, a register takes the place of each difference: `p + axis` and
`p + 64 + axis` become `p + r + axis`. So no tensor is ever carried, only registers.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from gpusim import symbolic
from gpusim.frontends.triton.analysis.facts import Fact, Map, Unknown, View
from gpusim.support.diagnostics import InputError
from gpusim.symbolic import ANY, ONE, ZERO, Atom, Term
from gpusim.trace.term_emitter import Carried

Join = Callable[[Term | None, Term | None], Term]
"""Of two scalars, at least one of which is there."""

MAX_GROWTH = 4
"""Rounds in which a carried tensor's formula may grow before it counts as recurrent."""
MAX_ROUNDS = 64
_MOST_GRAIN = 1 << 12


def either(flag: Term, yes: Fact, no: Fact) -> Fact:
    return merged(yes, no, lambda a, b: symbolic.select(flag, a, b) if a and b else a or b or ZERO)


def merged(a: Fact, b: Fact, join: Join) -> Fact:
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return a if isinstance(a, Unknown) else b
    if isinstance(a, Term | None) and isinstance(b, Term | None):
        return _term(a, b, join) if a or b else None
    if isinstance(a, View | None) and isinstance(b, View | None):
        views = [x for x in (a, b) if x]
        if len({(x.allocation, x.corner) for x in views}) == 1:
            return replace(views[0], start=join(a.start if a else None, b.start if b else None))
    if isinstance(a, Map | None) and isinstance(b, Map | None) and (one := a or b):
        mine, theirs = ([x.address, *x.dims, *x.strides] if x else None for x in (a, b))
        rank = len(one.dims)
        both = [
            _term(mine[at] if mine else None, theirs[at] if theirs else None, join)
            for at in range(2 * rank)
        ]
        return Map(both[0], tuple(both[1 : rank + 1]), tuple(both[rank + 1 :]))
    return Unknown("a choice between different buffers")


def _split(term: Term) -> tuple[Term, dict[Atom, Term]]:
    """The scalar part, and the scalar factor of each atom that varies."""
    scalar = symbolic.summed(term.constant, [x for x in term.parts if not x[0].varies])
    factors: dict[Atom, Term] = {}
    for atom, times in (x for x in term.parts if x[0].varies):
        inner = {atom: ONE}
        scale = symbolic.as_term(times)
        if atom.kind == "*" and not all(x.varies for x in atom.arguments):
            factor, varying = sorted(atom.arguments, key=lambda x: x.varies)
            rest, inner = _split(varying)
            scale = factor * times
            scalar += rest * scale
        for each, factor in inner.items():
            factors[each] = factors.get(each, ZERO) + factor * scale
    return scalar, factors


def _outline(atom: Atom) -> Hashable:
    """The atom without its scalars."""
    inner = [frozenset(map(_outline, _split(x)[1])) for x in atom.arguments]
    if not inner:
        return atom
    return atom.kind, atom.name, frozenset(inner) if atom.kind == "*" else tuple(inner)


def _term(a: Term | None, b: Term | None, join: Join) -> Term:
    (first, mine), (second, theirs) = (_split(x) if x else (None, {}) for x in (a, b))
    whole = join(first, second)
    spare = [x for x in theirs if x not in mine]
    pairs: list[tuple[Atom | None, Atom | None]] = []
    for atom in mine:
        alike = (x for x in spare if _outline(x) == _outline(atom))
        pairs.append((atom, twin := atom if atom in theirs else next(alike, None)))
        spare = [x for x in spare if x is not twin]
    for x, y in [*pairs, *((None, atom) for atom in spare)]:
        factor = join(mine[x] if x else a and ZERO, theirs[y] if y else b and ZERO)
        whole += factor * _atom(x, y, join)
    return whole


def _atom(a: Atom | None, b: Atom | None, join: Join) -> Term:
    one = a or b
    assert one
    if not one.arguments:
        return symbolic.summed(0, [(one, 1)])
    absent = (None,) * len(one.arguments)
    mine = a.arguments if a else absent
    theirs = b.arguments if b else absent
    if a and b and a.kind == "*":
        outlines = [{*map(_outline, _split(x.arguments[0])[1])} for x in (a, b)]
        theirs = theirs[:: 1 if outlines[0] == outlines[1] else -1]
    return symbolic.rebuilt(one, [_term(x, y, join) for x, y in zip(mine, theirs, strict=True)])


def carry(
    start: Mapping[Hashable, Fact], trip: Callable[[dict[Hashable, Fact]], Mapping[Hashable, Fact]]
) -> tuple[dict[Hashable, Fact], list[Carried]]:
    """Formulas that hold at the top of every trip, and their registers.

    `trip` gives the values at the end of the body. Its last call is with the formulas returned.
    """
    state = dict(start)
    firsts = dict[Term, Term]()
    growth = dict.fromkeys(start, 0)
    for _ in range(MAX_ROUNDS):
        after = trip(state)
        attempt = _Attempt(firsts)
        wider = {key: merged(state[key], after[key], attempt.join) for key in state}
        if not attempt.widened and all(type(wider[key]) is type(state[key]) for key in state):
            return state, list(attempt.kept.values())
        for key, fact in wider.items():
            growth[key] += _size(fact) > _size(state[key])
            if growth[key] > MAX_GROWTH:
                wider[key] = Unknown("a tensor that a loop computes from its own earlier value")
        state = wider
    raise InputError("the values that it carries settle on no formula")


def _size(fact: Fact) -> int:
    return sum(x.varies for x in symbolic.atoms(fact)) if isinstance(fact, Term) else 0


class _Attempt:
    """Checks that each register can hold its next value, and else makes a roomier one."""

    def __init__(self, firsts: dict[Term, Term]) -> None:
        self._firsts = firsts
        self._made = dict[tuple[Term | None, Term], Term]()
        self._leaves = frozenset(x.atom.serial for x in firsts)
        self.kept: dict[Term, Carried] = {}
        self.widened = False

    def join(self, now: Term | None, then: Term | None) -> Term:
        then = then or now or ZERO
        if now is then and self._leaves.isdisjoint(now.leaves):
            return now
        if now and now.parts and (own := now // now.grain) in self._firsts:
            fits = then.grain % now.grain == 0 and now.low <= then.low and then.high <= now.high
            wanted = Carried(own, self._firsts[own], then // now.grain)
            if fits and self.kept.setdefault(own, wanted) == wanted:
                return now
        if (now, then) not in self._made:
            self._made[now, then] = self._roomier(now, then)
        return self._made[now, then]

    def _roomier(self, now: Term | None, then: Term) -> Term:
        self.widened = True
        now = now or symbolic.as_term(min(max(0, then.low), then.high))
        grain = math.gcd(now.grain, then.grain, _MOST_GRAIN)
        low = min(now.low, then.low)
        high = max(now.high, then.high)
        if not self._leaves.isdisjoint(now.leaves):  # it has outgrown a register once
            low = low if low == now.low else 0 if low >= 0 else -ANY
            high = high if high == now.high else ANY
        low, high = (x if abs(x) == ANY else x // grain for x in (low, high))
        fresh = symbolic.register(low, high)
        if fresh.parts:
            self._firsts[fresh] = symbolic.substituted(now, self._firsts) // grain
        return fresh * grain
