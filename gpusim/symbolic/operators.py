"""Comparisons, choices, bitwise operations and arbitrary functions of terms.

A comparison gives a flag: a term that is 1 where it holds, and else 0.
"""

import math
from collections.abc import Callable
from operator import and_, or_, xor

from gpusim.symbolic.ranges import ANY
from gpusim.symbolic.terms import (
    ONE,
    ZERO,
    Term,
    as_term,
    carry_free_factor,
    maximum,
    operator,
    summed,
)

Function = Callable[[int, int], int]

_BITWISE: dict[str, Function] = {"&": and_, "|": or_, "^": xor}


def at_least_zero(term: Term) -> Term:
    if term.low >= 0:
        return ONE
    if term.high < 0:
        return ZERO
    if term.range == (-1, 0):
        return term + 1
    return operator(">=0", (term // carry_free_factor(term, 0),), 0, 1)


def less(a: Term | int, b: Term | int) -> Term:
    return at_least_zero(as_term(b) - a - 1)


def equal(a: Term | int, b: Term | int) -> Term:
    gap = as_term(a) - b
    if gap.high <= 0:
        return at_least_zero(gap)
    if gap.low >= 0:
        return at_least_zero(-gap)
    return operator("==0", (gap,), 0, 1)


def negated(flag: Term) -> Term:
    """Return the flag that is set where this one is not."""
    if flag.is_atom and flag.atom.kind == ">=0":
        return less(flag.atom.arguments[0], 0)
    return 1 - flag


def minimum(a: Term, b: Term) -> Term:
    if a.high <= b.low:
        return a
    if a is b or b.high <= a.low:
        return b
    return operator("min", (a, b), min(a.low, b.low), min(a.high, b.high))


def clamped(term: Term, low: int, high: int) -> Term:
    return minimum(maximum(term, as_term(low)), as_term(high))


def select(flag: Term, yes: Term, no: Term) -> Term:
    """Return `yes` where the flag is set, and else `no`.

    The axes and bases that both have, and their common factor, stay outside the choice. An address
    then still shows its tensor, its strides and its alignment.
    """
    if not flag.parts or yes is no:
        return yes if flag.constant else no
    if not (yes - no).parts or no is ZERO:
        return no + flag * (yes - no)
    common = summed(0, [x for x in set(yes.parts) & set(no.parts) if x[0].varies])
    yes -= common
    no -= common
    grain = math.gcd(yes.grain, no.grain)
    yes //= grain
    no //= grain
    either = operator("select", (flag, yes, no), min(yes.low, no.low), max(yes.high, no.high))
    return common + either * grain


def bitwise(symbol: str, a: Term, b: Term) -> Term:
    """Return `a & b`, `a | b` or `a ^ b` in two's complement, as arithmetic where that is equal."""
    if not a.parts:
        a, b = b, a
    if not a.parts:
        return as_term(_BITWISE[symbol](a.constant, b.constant))
    if a.is_flag and b.is_flag:
        return _logical(symbol, a, b)
    if symbol == "&" and _is_mask_of_low_bits(b):
        return a % (b.constant + 1)
    if min(a.low, b.low) < 0:
        bound = 1 << max(~a.low, ~b.low, a.high, b.high).bit_length()
        return operator(symbol, (a, b), -bound, bound - 1 if bound < ANY else bound)
    if _has_only_lower_bits(a, b) or _has_only_lower_bits(b, a):
        return ZERO if symbol == "&" else a + b
    return operator(symbol, (a, b), 0, (1 << max(a.high, b.high).bit_length()) - 1)


def _logical(symbol: str, a: Term, b: Term) -> Term:
    if symbol == "&":
        return a * b
    if symbol == "|":
        return negated(negated(a) * negated(b))
    return negated(a) if b is ONE else 1 - equal(a, b)


def _is_mask_of_low_bits(term: Term) -> bool:
    return not term.parts and term.constant >= 0 and term.constant & (term.constant + 1) == 0


def _has_only_lower_bits(a: Term, b: Term) -> bool:
    """Return whether `a` stays below the lowest bit that `b` can have."""
    return a.high < b.grain & -b.grain


def power_of_two(exponent: Term) -> Term:
    """Return `1 << exponent`, with the exponent clamped to between 0 and 62."""
    exponent = clamped(exponent, 0, 62)
    return operator("1<<", (exponent,), 1 << exponent.low, 1 << exponent.high)


def applied(function: Function, a: Term, b: Term) -> Term:
    """Return `function(a, b)` as an atom without bounds, which equals only the same application.

    Constant arguments give a constant, unless the second is 0: the function may divide by it.
    """
    if not a.parts and not b.parts and b is not ZERO:
        return as_term(function(a.constant, b.constant))
    return operator("function", (a, b), -ANY, ANY, function)
