"""Finds one formula for a value that has two, from two branches or from two trips of a loop.

A scalar is a term that is the same for all elements of a tile. Where two formulas differ only in
scalars, a register takes the place of each difference: `p + axis` and `p + 64 + axis` become
`p + r + axis`. So a trace never carries a tensor, only registers.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from gpusim import symbolic
from gpusim.frontends.triton.analysis.facts import Fact, Map, Unknown, View
from gpusim.support.diagnostics import InputError
from gpusim.symbolic import ANY, ONE, ZERO, Atom, Term, ranges
from gpusim.trace.term_emitter import Carried

Join = Callable[[Term | None, Term | None], Term]
"""Makes one scalar of two. One of them may be None, where its value does not matter."""

MAX_GROWTH = 4
"""The rounds in which a carried tensor's formula may grow before it counts as having none."""
MAX_ROUNDS = 64
_MOST_GRAIN = 1 << 12


def either(flag: Term, yes: Fact, no: Fact) -> Fact:
    """Return the fact that is `yes` where a scalar flag is set, and else `no`."""

    def chosen(a: Term | None, b: Term | None) -> Term:
        return symbolic.select(flag, a, b) if a and b else a or b or ZERO

    return merged(yes, no, chosen)


def merged(a: Fact, b: Fact, join: Join) -> Fact:
    """Line up two facts, and make one of them by joining each pair of their scalars."""
    if isinstance(a, Unknown):
        return a
    if isinstance(b, Unknown):
        return b
    if isinstance(a, Term | None) and isinstance(b, Term | None):
        return _merged_terms(a, b, join) if a or b else None
    if isinstance(a, View | None) and isinstance(b, View | None):
        views = [view for view in (a, b) if view]
        if len({(view.allocation, view.corner) for view in views}) == 1:
            return replace(views[0], start=join(a.start if a else None, b.start if b else None))
    if isinstance(a, Map | None) and isinstance(b, Map | None) and (one := a or b):
        absent = [None] * len(one.terms)
        pairs = zip(a.terms if a else absent, b.terms if b else absent, strict=True)
        return Map.of([_merged_terms(x, y, join) for x, y in pairs])
    return Unknown("a choice between different buffers")


def _split(term: Term) -> tuple[Term, dict[Atom, Term]]:
    """Return a term's scalar part, and the scalar factor of each atom that varies."""
    scalar = symbolic.summed(term.constant, [(x, times) for x, times in term.parts if not x.varies])
    factors: dict[Atom, Term] = {}
    for atom, times in term.parts:
        if not atom.varies:
            continue
        inner = {atom: ONE}
        scale = symbolic.as_term(times)
        if atom.kind == "*" and not all(x.varies for x in atom.arguments):
            multiplier, varying = sorted(atom.arguments, key=lambda x: x.varies)
            rest, inner = _split(varying)
            scale = multiplier * times
            scalar += rest * scale
        for each, factor in inner.items():
            factors[each] = factors.get(each, ZERO) + factor * scale
    return scalar, factors


def _outline(atom: Atom) -> Hashable:
    """Return a key that is equal for atoms that differ only in their scalars."""
    if not atom.arguments:
        return atom
    inner = [_outlines(argument) for argument in atom.arguments]
    return atom.kind, atom.name, frozenset(inner) if atom.kind == "*" else tuple(inner)


def _outlines(term: Term) -> frozenset[Hashable]:
    _, factors = _split(term)
    return frozenset(map(_outline, factors))


def _merged_terms(a: Term | None, b: Term | None, join: Join) -> Term:
    a_scalar, a_factors = _split(a) if a else (None, {})
    b_scalar, b_factors = _split(b) if b else (None, {})
    a_missing = ZERO if a else None
    b_missing = ZERO if b else None
    whole = join(a_scalar, b_scalar)
    for x, y in _twins(list(a_factors), list(b_factors)):
        factor = join(a_factors[x] if x else a_missing, b_factors[y] if y else b_missing)
        whole += factor * _merged_atoms(x, y, join)
    return whole


def _twins(first: list[Atom], second: list[Atom]) -> list[tuple[Atom | None, Atom | None]]:
    """Pair each atom with itself, or else with one of the same outline, or else with None."""
    spare = [atom for atom in second if atom not in first]
    pairs: list[tuple[Atom | None, Atom | None]] = []
    for atom in first:
        alike = (other for other in spare if _outline(other) == _outline(atom))
        twin = atom if atom in second else next(alike, None)
        pairs.append((atom, twin))
        if twin and twin in spare:
            spare.remove(twin)
    return [*pairs, *((None, atom) for atom in spare)]


def _merged_atoms(a: Atom | None, b: Atom | None, join: Join) -> Term:
    one = a or b
    assert one
    if not one.arguments:
        return one.term
    absent = (None,) * len(one.arguments)
    first = a.arguments if a else absent
    second = b.arguments if b else absent
    if a and b and a.kind == "*" and _outlines(a.arguments[0]) != _outlines(b.arguments[0]):
        second = second[::-1]  # the factors of a product come in either order
    pairs = zip(first, second, strict=True)
    return symbolic.rebuilt(one, [_merged_terms(x, y, join) for x, y in pairs])


def carry(
    start: Mapping[Hashable, Fact], trip: Callable[[dict[Hashable, Fact]], Mapping[Hashable, Fact]]
) -> list[Carried]:
    """Widen the facts at a loop's start until they hold for every trip, and return their registers.

    `trip` evaluates the body: from the facts at its top, it gives those at its end. Its last call
    is with the facts that hold for every trip.
    """
    state = dict(start)
    firsts = dict[Term, Term]()
    growth = dict.fromkeys(start, 0)
    for _ in range(MAX_ROUNDS):
        after = trip(state)
        attempt = _Attempt(firsts)
        wider = {key: merged(state[key], after[key], attempt.join) for key in state}
        if not attempt.widened and all(type(wider[key]) is type(state[key]) for key in state):
            return list(attempt.kept.values())
        for key, fact in wider.items():
            if _size(fact) > _size(state[key]):
                growth[key] += 1
            if growth[key] > MAX_GROWTH:
                wider[key] = Unknown("a tensor that a loop computes from its own earlier value")
        state = wider
    raise InputError("the values that it carries settle on no formula")


def _size(fact: Fact) -> int:
    """Count the atoms of a formula that vary within a tile."""
    return sum(atom.varies for atom in symbolic.atoms(fact)) if isinstance(fact, Term) else 0


class _Attempt:
    """One round of `carry`: it keeps each register that can hold its next value, or replaces it.

    `firsts` has the value in the first trip of every register that has been made so far.
    """

    def __init__(self, firsts: dict[Term, Term]) -> None:
        self.kept: dict[Term, Carried] = {}
        self.widened = False
        self._firsts = firsts
        self._made = dict[tuple[Term | None, Term], Term]()
        self._registers = frozenset(register.atom.serial for register in firsts)

    def join(self, now: Term | None, following: Term | None) -> Term:
        """Return a scalar that can be both its value in this trip and in the following one."""
        following = following or now or ZERO
        if now is following and not self._is_carried(now):
            return now
        if now and now.parts and self._keep(now, following):
            return now
        if (now, following) not in self._made:
            self._made[now, following] = self._roomier(now, following)
        return self._made[now, following]

    def _is_carried(self, term: Term) -> bool:
        return not self._registers.isdisjoint(term.leaves)

    def _keep(self, now: Term, following: Term) -> bool:
        """Keep the register that `now` is a multiple of, if there is one and it has the room."""
        register = now // now.grain
        if register not in self._firsts:
            return False
        in_range = now.low <= following.low and following.high <= now.high
        fits = in_range and following.grain % now.grain == 0
        wanted = Carried(register, self._firsts[register], following // now.grain)
        return fits and self.kept.setdefault(register, wanted) == wanted

    def _roomier(self, now: Term | None, following: Term) -> Term:
        """Make a register for both values. A bound that is outgrown twice is given up."""
        self.widened = True
        now = now or symbolic.as_term(min(max(0, following.low), following.high))
        grain = math.gcd(now.grain, following.grain, _MOST_GRAIN)
        low = min(now.low, following.low)
        high = max(now.high, following.high)
        if self._is_carried(now) and low < now.low:
            low = 0 if low >= 0 else -ANY
        if self._is_carried(now) and high > now.high:
            high = ANY
        register = symbolic.register(*ranges.of_quotient((low, high), grain))
        if register.parts:
            self._firsts[register] = symbolic.substituted(now, self._firsts) // grain
        return register * grain
