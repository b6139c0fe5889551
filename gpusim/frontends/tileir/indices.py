"""Tile IR's index arithmetic as terms, whose unknowns know in which loops they change.

Sums and constant factors are simplified. Every other operation stays as it was written, so that a
certificate's reasons depend on the few rules of `never_zero` and not on a simplifier.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from gpusim import symbolic
from gpusim.symbolic import ANY, Atom, Term


@dataclass(frozen=True, order=True)
class Symbol:
    """What is known about an unknown, besides its range. It is the name of the unknown's atom."""

    name: str
    loops: tuple[int, ...] = ()
    """The lines of the loops in which it can change from trip to trip."""
    per_element: bool = False
    """Whether it can differ between the elements of a tile."""
    step: int = 1
    """The distance between its possible values."""

    def variable(self, low: int = -ANY, high: int = ANY) -> Term:
        return symbolic.variable(self, low, high)


def symbol_of(unknown: Atom) -> Symbol:
    symbol: Symbol = unknown.name
    return symbol


def unknowns(term: Term) -> Iterator[Atom]:
    """Yield an unknown for each place where one is written in the term, so with repeats."""
    for atom, _ in term.parts:
        if not atom.arguments:
            yield atom
        for argument in atom.arguments:
            if argument.leaves:
                yield from unknowns(argument)


def suffixed(unknown: Atom, suffix: str) -> Term:
    """Return an independent unknown of the same kind, with a longer name."""
    symbol = symbol_of(unknown)
    return replace(symbol, name=symbol.name + suffix).variable(unknown.low, unknown.high)


def replaced(term: Term, replacement: Callable[[Atom], Term]) -> Term:
    """Replace each unknown of a term by a function of it."""
    return symbolic.substituted(term, {x: replacement(x.atom) for x in symbolic.leaves(term)})


def product(a: Term, b: Term) -> Term:
    return symbolic.applied(operator.mul, a, b) if a.parts and b.parts else a * b


def ceiling(a: int, b: int) -> int:
    return -(-a // b)


def truncated(a: int, b: int) -> int:
    """Divide, and round towards zero."""
    quotient = abs(a) // abs(b)
    return quotient if (a < 0) == (b < 0) else -quotient


def remainder(a: int, b: int) -> int:
    """Return the remainder that has the sign of the dividend."""
    return a - truncated(a, b) * b


def never_zero(term: Term) -> bool:
    """Return whether bounds, divisibility or a pair of remainders show that the term is not 0."""
    return term.is_never_zero or _is_gap_of_distinct_remainders(term)


def _is_gap_of_distinct_remainders(term: Term) -> bool:
    """Recognise a multiple of `a % m - b % m`, where `a - b` is a constant that m does not divide.

    That is how the stages of a ring buffer differ.
    """
    if term.constant or len(term.parts) != 2:
        return False
    (first, times), (second, other_times) = term.parts
    if times != -other_times or first.name is not remainder or second.name is not remainder:
        return False
    a, modulus = first.arguments
    b, other_modulus = second.arguments
    if modulus is not other_modulus or modulus.parts or not modulus.constant:
        return False
    gap = a - b
    return not gap.parts and gap.constant % modulus.constant != 0
