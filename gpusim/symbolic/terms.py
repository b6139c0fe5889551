"""Terms and atoms, and the sums, products, quotients and remainders of terms.

Every constructor simplifies as far as the ranges allow, and returns the existing object if an equal
term is alive. Division rounds down, and takes a divisor below 1 as 1, so it is defined everywhere.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import weakref
from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from contextvars import ContextVar
from typing import Any

from gpusim.symbolic import ranges
from gpusim.symbolic.ranges import ANY, Range

_serials = itertools.count()
_known: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
_atoms: ContextVar[MutableMapping[object, Any]] = ContextVar("atoms", default=_known)


@contextlib.contextmanager
def fresh_atoms() -> Iterator[None]:
    """Make atoms anew within the block, and keep them all until it ends.

    A sum lists its atoms by age. Within the block, that order depends neither on earlier work nor
    on when garbage is collected. Do not mix its terms with others, except for constants.
    """
    token = _atoms.set({})
    try:
        yield
    finally:
        _atoms.reset(token)


class Atom:
    """What a sum cannot take apart: a leaf, or an operator applied to terms.

    Attributes:
        kind: For a leaf, `register`, `variable`, `axis` or `base`. Otherwise the operator.
        name: What tells apart the atoms of one kind, such as an axis's number.
        arguments: The operator's arguments. A leaf has none.
        low, high: Its inclusive bounds.
        serial: Its place in the order of creation, which is also its place in a sum.
        leaves: The serials of the leaves that it depends on.
        varies: Whether it depends on an axis or a base, so that one register cannot hold it.
    """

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
        self.low = ranges.saturated(low)
        self.high = ranges.saturated(high)
        self.serial = next(_serials)
        self.leaves: frozenset[int] = _leaves(arguments) if arguments else frozenset([self.serial])
        self.varies: bool = kind in ("axis", "base") or any(x.varies for x in arguments)

    @property
    def term(self) -> Term:
        """The term that is this atom alone."""
        return summed(0, [(self, 1)])

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep equal atoms one object, and serials unique, across pickling and copying."""
        fields = self.kind, self.name, self.arguments, self.low, self.high
        return (Atom if self.kind == "register" else _interned), fields


class Term:
    """A constant plus a sum of atoms, each times a coefficient. `summed` makes one.

    Attributes:
        constant: The constant.
        parts: Each atom with its coefficient, which is never 0. A constant term has no parts.
        low, high, leaves, varies: As for an `Atom`.
    """

    __slots__ = ("__weakref__", "constant", "high", "leaves", "low", "parts", "varies")

    def __init__(self, constant: int, parts: tuple[tuple[Atom, int], ...]) -> None:
        self.constant = constant
        self.parts = parts
        scaled = [((atom.low, atom.high), times) for atom, times in parts]
        self.low, self.high = ranges.of_sum(constant, scaled) if parts else (constant, constant)
        self.leaves: frozenset[int] = _leaves(atom for atom, _ in parts)
        self.varies: bool = any(atom.varies for atom, _ in parts)

    @property
    def range(self) -> Range:
        return self.low, self.high

    @property
    def is_atom(self) -> bool:
        """Whether the term is one atom, with no constant and a coefficient of 1."""
        return not self.constant and len(self.parts) == 1 and self.parts[0][1] == 1

    @property
    def atom(self) -> Atom:
        """The atom of a term that has just one."""
        return self.parts[0][0]

    @property
    def is_flag(self) -> bool:
        """Whether the term is always 0 or 1."""
        return self.low >= 0 and self.high <= 1

    @property
    def is_never_zero(self) -> bool:
        """Whether its range, or the common divisor of its coefficients, rules out 0."""
        if self.low > 0 or self.high < 0:
            return True
        divisor = math.gcd(*(times for _, times in self.parts))
        return divisor > 0 and self.constant % divisor != 0

    @property
    def grain(self) -> int:
        """The number that the term is always a multiple of."""
        return math.gcd(self.constant, *(times for _, times in self.parts))

    def uses(self, other: Term) -> bool:
        """Return whether the two terms have a leaf in common."""
        return not self.leaves.isdisjoint(other.leaves)

    def __reduce__(self) -> tuple[Any, ...]:
        return summed, (self.constant, self.parts)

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
        other = as_term(other)
        if not self.parts:
            return _scaled(other, self.constant)
        if not other.parts:
            return _scaled(self, other.constant)
        if self is other and self.is_flag:
            return self
        a, b = sorted((self // self.grain, other // other.grain), key=_canonical_order)
        product = operator("*", (a, b), *ranges.of_product(a.range, b.range))
        return product * (self.grain * other.grain)

    __rmul__ = __mul__

    def __floordiv__(self, other: Term | int) -> Term:
        divisor = maximum(as_term(other), ONE)
        if divisor is ONE:
            return self
        if divisor.parts:
            return operator("//", (self, divisor), min(self.low, 0), max(self.high, 0))
        by = divisor.constant
        whole, rest = _multiples(self, by)
        if rest.low // by == rest.high // by:
            return whole + rest.low // by
        if (step := carry_free_factor(rest, by)) > 1:
            return whole + rest // step // (by // step)
        return whole + operator("//", (rest, divisor), *ranges.of_quotient(rest.range, by))

    def __mod__(self, other: Term | int) -> Term:
        divisor = maximum(as_term(other), ONE)
        if divisor.parts:
            return operator("%", (self, divisor), 0, divisor.high - 1)
        by = divisor.constant
        _, rest = _multiples(self, by)
        if rest.low // by == rest.high // by:
            return rest - rest.low // by * by
        if (step := carry_free_factor(rest, by)) > 1:
            return rest // step % (by // step) * step + rest % step
        return operator("%", (rest, divisor), 0, by - 1)


def _leaves(items: Iterable[Atom | Term]) -> frozenset[int]:
    return frozenset[int]().union(*(x.leaves for x in items))


def summed(constant: int, parts: Iterable[tuple[Atom, int]]) -> Term:
    """Return the term for a constant plus atoms times coefficients. An atom may be repeated."""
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
    """Return an operator applied to terms, whose result the caller knows to be within bounds.

    Nothing is simplified, except that a range of one value gives that constant.
    """
    if low == high and abs(low) < ANY:
        return as_term(low)
    return _interned(kind, name, arguments, low, high).term


def register(low: int = -ANY, high: int = ANY, name: str = "") -> Term:
    """Return a new unknown, distinct from all others, that the running program keeps."""
    return as_term(low) if low == high else Atom("register", name, (), low, high).term


def variable(name: Hashable, low: int = -ANY, high: int = ANY) -> Term:
    """Return the unknown with this name and range. It stays a leaf even if it has one value."""
    return _interned("variable", name, (), low, high).term


def axis(name: int | str, size: int) -> Term:
    """Return an element's coordinate along one dimension of a tensor."""
    return operator("axis", (), 0, size - 1, name)


def base(tensor: str) -> Term:
    """Return the leaf that stands for a tensor's address in a pointer."""
    return operator("base", (), 0, 1, tensor)


def maximum(a: Term, b: Term) -> Term:
    if a.low >= b.high:
        return a
    if a is b or b.low >= a.high:
        return b
    return operator("max", (a, b), max(a.low, b.low), max(a.high, b.high))


def carry_free_factor(term: Term, divisor: int) -> int:
    """Return the largest factor of `divisor` by which the term divides with no `//` left over.

    For `16*a + b` with b below 16, and a divisor of 64, that is 16. Every number is a factor of 0.
    """
    for step in sorted({math.gcd(divisor, times) for _, times in term.parts}, reverse=True):
        _, rest = _multiples(term, step)
        if rest.low // step == rest.high // step:
            return step
    return 1


def _interned(kind: str, name: Any, arguments: tuple[Term, ...], low: int, high: int) -> Atom:
    key = kind, name, arguments, low, high
    atoms = _atoms.get()
    atom: Atom | None = atoms.get(key)
    if atom is None:
        atom = atoms[key] = Atom(*key)
    return atom


def _scaled(term: Term, factor: int) -> Term:
    if factor == 1:
        return term
    return summed(term.constant * factor, [(atom, times * factor) for atom, times in term.parts])


def _canonical_order(term: Term) -> list[tuple[int, int]]:
    """Return a key that sorts a product's two sides, so that `a * b` is `b * a`."""
    return [*((atom.serial, times) for atom, times in term.parts), (-1, term.constant)]


def _multiples(term: Term, of: int) -> tuple[Term, Term]:
    """Split a term into `whole` and `rest`, such that it equals `whole * of + rest`."""
    whole = [(atom, times // of) for atom, times in term.parts if times % of == 0]
    rest = [(atom, times) for atom, times in term.parts if times % of]
    return summed(term.constant // of, whole), summed(term.constant % of, rest)
