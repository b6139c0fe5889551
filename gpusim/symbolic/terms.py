"""Integers as formulas: sums of atoms, simplified by their ranges.

A tensor is a formula in its axes, so `pid * 128 + arange(128)` is `128*pid + axis0`. Equal
formulas are one object. Every formula is defined everywhere: divisors and indices are clamped.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

ANY = 1 << 62
"""A bound that stands for none."""

_serials = itertools.count()
_known: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()


class Atom:
    """A leaf (`register`, `axis` or `base`, a tensor's address), or an operator on terms."""

    __slots__ = (
        "__weakref__",
        "arguments",
        "high",
        "kind",
        "leaves",
        "low",
        "name",
        "serial",
        "varies",
    )

    def __init__(self, kind: str, name: Any, arguments: tuple[Term, ...], low: int, high: int):
        self.kind = kind
        self.name = name
        self.arguments = arguments
        self.serial = next(_serials)
        self.low, self.high = _bounded(low, high)
        self.leaves: frozenset[int] = frozenset([self.serial] * (not arguments)).union(
            *(x.leaves for x in arguments)
        )
        self.varies: bool = kind in ("axis", "base") or any(x.varies for x in arguments)
        """Whether one register cannot hold it."""


class Term:
    __slots__ = ("__weakref__", "constant", "high", "leaves", "low", "parts", "varies")

    def __init__(self, constant: int, parts: tuple[tuple[Atom, int], ...]) -> None:
        self.constant = constant
        self.parts = parts
        ends = [sorted((atom.low * times, atom.high * times)) for atom, times in parts]
        self.low, self.high = (_total(constant, [x[side] for x in ends]) for side in (0, 1))
        self.leaves: frozenset[int] = frozenset[int]().union(*(atom.leaves for atom, _ in parts))
        self.varies: bool = any(atom.varies for atom, _ in parts)

    @property
    def atom(self) -> Atom:
        """Of a term that is just one."""
        return self.parts[0][0]

    @property
    def is_atom(self) -> bool:
        return not self.constant and len(self.parts) == 1 and self.parts[0][1] == 1

    @property
    def is_flag(self) -> bool:
        return self.low >= 0 and self.high <= 1

    @property
    def grain(self) -> int:
        """What it is always a multiple of."""
        return math.gcd(self.constant, *(times for _, times in self.parts))

    def uses(self, other: Term) -> bool:
        return not self.leaves.isdisjoint(other.leaves)

    def __add__(self, other: Term | int) -> Term:
        other = as_term(other)
        return summed(self.constant + other.constant, (*self.parts, *other.parts))

    __radd__ = __add__

    def __neg__(self) -> Term:
        return self * -1

    def __sub__(self, other: Term | int) -> Term:
        return self + -other

    def __rsub__(self, other: int) -> Term:
        return -self + other

    def __mul__(self, other: Term | int) -> Term:
        a = self
        b = as_term(other)
        a, b = (a, b) if a.parts else (b, a)
        if not b.parts:
            times = b.constant
            return (
                a
                if times == 1
                else summed(a.constant * times, [(x, n * times) for x, n in a.parts])
            )
        if a is b and a.is_flag:
            return a
        scale = a.grain * b.grain
        (a, b) = sorted((a // a.grain, b // b.grain), key=_order)
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        return operator("*", (a, b), min(corners), max(corners)) * scale

    __rmul__ = __mul__

    def __floordiv__(self, other: Term | int) -> Term:
        if (divisor := maximum(as_term(other), ONE)) is ONE:
            return self
        if divisor.parts:
            return operator("//", (self, divisor), min(self.low, 0), max(self.high, 0))
        whole, rest = _multiples(self, by := divisor.constant)
        if rest.low // by == rest.high // by:
            return whole + rest.low // by
        if (step := _step(rest, by)) > 1:
            return whole + rest // step // (by // step)
        low, high = (x if abs(x) == ANY else x // by for x in (rest.low, rest.high))
        return whole + operator("//", (rest, divisor), low, high)

    def __mod__(self, other: Term | int) -> Term:
        divisor = maximum(as_term(other), ONE)
        if divisor.parts:
            return operator("%", (self, divisor), 0, divisor.high - 1)
        _, rest = _multiples(self, by := divisor.constant)
        if rest.low // by == rest.high // by:
            return rest - rest.low // by * by
        if (step := _step(rest, by)) > 1:
            return rest // step % (by // step) * step + rest % step
        return operator("%", (rest, divisor), 0, by - 1)


def _bounded(low: int, high: int) -> tuple[int, int]:
    return max(min(low, ANY), -ANY), min(max(high, -ANY), ANY)


def _total(constant: int, ends: list[int]) -> int:
    endless = [x for x in ends if abs(x) >= ANY]
    total = endless[0] if endless else constant + sum(ends)
    return max(min(total, ANY), -ANY) if ends else total


def _order(term: Term) -> list[tuple[int, int]]:
    return [*((atom.serial, times) for atom, times in term.parts), (-1, term.constant)]


def summed(constant: int, parts: Iterable[tuple[Atom, int]]) -> Term:
    totals: dict[Atom, int] = {}
    for atom, times in parts:
        totals[atom] = totals.get(atom, 0) + times
    key = constant, tuple(sorted((x for x in totals.items() if x[1]), key=lambda x: x[0].serial))
    term: Term | None = _known.get(key)
    if term is None:
        term = _known[key] = Term(*key)
    return term


def as_term(value: Term | int) -> Term:
    return value if isinstance(value, Term) else _constant(value)


@functools.lru_cache(maxsize=1024)
def _constant(value: int) -> Term:
    return summed(value, ())


ZERO = summed(0, ())
ONE = summed(1, ())


def operator(kind: str, arguments: tuple[Term, ...], low: int, high: int, name: Any = "") -> Term:
    if low == high and abs(low) < ANY:
        return as_term(low)
    atom = _known.get(key := (kind, name, arguments, low, high))
    if atom is None:
        atom = _known[key] = Atom(kind, name, arguments, low, high)
    return summed(0, [(atom, 1)])


def register(low: int = -ANY, high: int = ANY, name: str = "") -> Term:
    """A new unknown, which the running program keeps."""
    return as_term(low) if low == high else summed(0, [(Atom("register", name, (), low, high), 1)])


def axis(name: int | str, size: int) -> Term:
    return operator("axis", (), 0, size - 1, name)


def base(tensor: str) -> Term:
    return operator("base", (), 0, 1, tensor)


def _multiples(term: Term, of: int) -> tuple[Term, Term]:
    """`term` is `of` times the first, plus the second."""
    whole = [(atom, times // of) for atom, times in term.parts if times % of == 0]
    rest = [(atom, times) for atom, times in term.parts if times % of]
    return summed(term.constant // of, whole), summed(term.constant % of, rest)


def _step(term: Term, divisor: int) -> int:
    """The largest factor of `divisor` below which the term never carries."""
    for step in sorted({math.gcd(divisor, times) for _, times in term.parts}, reverse=True):
        rest = _multiples(term, step)[1]
        if rest.low // step == rest.high // step:
            return step
    return 1


def at_least_zero(term: Term) -> Term:
    if term.low >= 0 or term.high < 0:
        return as_term(int(term.low >= 0))
    if term.high - term.low == 1:
        return term + 1
    step = _step(term, 0)
    return operator(">=0", (term // step,), 0, 1)


def less(a: Term | int, b: Term | int) -> Term:
    return at_least_zero(as_term(b) - a - 1)


def equal(a: Term | int, b: Term | int) -> Term:
    gap = as_term(a) - b
    if gap.low >= 0 or gap.high <= 0:
        return at_least_zero(gap if gap.high <= 0 else -gap)
    return operator("==0", (gap,), 0, 1)


def negated(flag: Term) -> Term:
    if flag.is_atom and flag.atom.kind == ">=0":
        return less(flag.atom.arguments[0], 0)
    return 1 - flag


def minimum(a: Term, b: Term) -> Term:
    if a is b or a.high <= b.low or b.high <= a.low:
        return a if a.high <= b.low else b
    return operator("min", (a, b), min(a.low, b.low), min(a.high, b.high))


def maximum(a: Term, b: Term) -> Term:
    if a is b or a.low >= b.high or b.low >= a.high:
        return a if a.low >= b.high else b
    return operator("max", (a, b), max(a.low, b.low), max(a.high, b.high))


def select(flag: Term, yes: Term, no: Term) -> Term:
    if not flag.parts or yes is no:
        return yes if flag.constant else no
    if not (yes - no).parts or no is ZERO:
        return no + flag * (yes - no)
    common = summed(0, [x for x in set(yes.parts) & set(no.parts) if x[0].varies])
    yes = yes - common
    no = no - common
    grain = math.gcd(yes.grain, no.grain)
    yes = yes // grain
    no = no // grain
    either = operator("select", (flag, yes, no), min(yes.low, no.low), max(yes.high, no.high))
    return common + either * grain


def bitwise(symbol: str, a: Term, b: Term) -> Term:
    a, b = (a, b) if a.parts else (b, a)
    if not a.parts:
        x = a.constant
        y = b.constant
        return as_term({"&": x & y, "|": x | y, "^": x ^ y}[symbol])
    if a.is_flag and b.is_flag:
        if symbol == "^":
            return negated(a) if b is ONE else 1 - equal(a, b)
        return a * b if symbol == "&" else negated(negated(a) * negated(b))
    if symbol == "&" and not b.parts and b.constant >= 0 and not b.constant & b.constant + 1:
        return a % (b.constant + 1)
    if min(a.low, b.low) < 0:
        bound = 1 << max(~a.low, ~b.low, a.high, b.high).bit_length()
        return operator(symbol, (a, b), -bound, bound - (bound < ANY))
    if any(x.high < y.grain & -y.grain for x, y in ((a, b), (b, a))):  # no bit in common
        return ZERO if symbol == "&" else a + b
    return operator(symbol, (a, b), 0, (1 << max(a.high, b.high).bit_length()) - 1)


def power_of_two(exponent: Term) -> Term:
    exponent = clamped(exponent, 0, 62)
    return operator("1<<", (exponent,), 1 << exponent.low, 1 << exponent.high)


def clamped(term: Term, low: int, high: int) -> Term:
    return minimum(maximum(term, as_term(low)), as_term(high))


_REBUILD: dict[str, Callable[..., Term]] = {
    "*": Term.__mul__,
    "//": Term.__floordiv__,
    "%": Term.__mod__,
    ">=0": at_least_zero,
    "==0": lambda gap: equal(gap, 0),
    "min": minimum,
    "max": maximum,
    "select": select,
    "1<<": power_of_two,
    **{x: functools.partial(bitwise, x) for x in "&|^"},
}


def rebuilt(atom: Atom, arguments: Iterable[Term]) -> Term:
    if atom.kind == "lookup":
        return operator("lookup", tuple(arguments), atom.low, atom.high, atom.name)
    return _REBUILD[atom.kind](*arguments)


def substituted(term: Term, changes: Mapping[Term, Term]) -> Term:
    """With other terms in place of leaves, all at once."""
    done = {old.atom: new for old, new in changes.items() if old.parts and old is not new}
    touched = frozenset(atom.serial for atom in done)

    def whole(term: Term) -> Term:
        if touched.isdisjoint(term.leaves):
            return term
        constant = term.constant
        parts = list[tuple[Atom, int]]()
        for atom, times in term.parts:
            if touched.isdisjoint(atom.leaves):
                parts.append((atom, times))
                continue
            if atom not in done:
                done[atom] = rebuilt(atom, map(whole, atom.arguments))
            constant += done[atom].constant * times
            parts += [(inner, n * times) for inner, n in done[atom].parts]
        return summed(constant, parts)

    return whole(term)


def atoms(term: Term) -> list[Atom]:
    """All within a term, each after those that it needs."""
    found = set[Atom]()
    todo = [term]
    while todo:
        fresh = [atom for atom, _ in todo.pop().parts if atom not in found]
        found.update(fresh)
        todo += [x for atom in fresh for x in atom.arguments]
    return sorted(found, key=lambda atom: atom.serial)


def leaves(term: Term) -> list[Term]:
    return [summed(0, [(x, 1)]) for x in atoms(term) if not x.arguments]


def factors(flag: Term) -> list[Term]:
    """The conditions that must all hold."""
    if flag.is_atom and flag.atom.kind == "*" and all(x.is_flag for x in flag.atom.arguments):
        return [factor for side in flag.atom.arguments for factor in factors(side)]
    return [flag] * (flag is not ONE)
