"""The algebra of integer terms and their ranges, which the front ends share.

A term is a formula for an integer that is not known yet. `pid * 128 + arange(128)` is the term
`128*pid + axis0`. It knows its range, and so `(128*pid + axis0) // 128` simplifies to `pid`.
Equal terms are one object: compare them with `is`.

`ranges` has the arithmetic of bounds, and `terms` the sums, products and quotients. `operators`
builds comparisons, choices and bitwise operations. `traversal` looks inside a term, substitutes in
it and evaluates it.
"""

from gpusim.symbolic.operators import (
    applied,
    bitwise,
    clamped,
    equal,
    less,
    minimum,
    negated,
    power_of_two,
    select,
)
from gpusim.symbolic.ranges import ANY
from gpusim.symbolic.terms import (
    ONE,
    ZERO,
    Atom,
    Term,
    as_term,
    axis,
    base,
    fresh_atoms,
    maximum,
    operator,
    register,
    summed,
    variable,
)
from gpusim.symbolic.traversal import atoms, evaluated, factors, leaves, rebuilt, substituted

__all__ = [
    "ANY",
    "ONE",
    "ZERO",
    "Atom",
    "Term",
    "applied",
    "as_term",
    "atoms",
    "axis",
    "base",
    "bitwise",
    "clamped",
    "equal",
    "evaluated",
    "factors",
    "fresh_atoms",
    "leaves",
    "less",
    "maximum",
    "minimum",
    "negated",
    "operator",
    "power_of_two",
    "rebuilt",
    "register",
    "select",
    "substituted",
    "summed",
    "variable",
]
