"""Simplifying a formula never changes its value, nor does a value leave its range."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from gpusim import symbolic

RANGES = [(0, 63), (-20, 20), (0, 1)]
LEAVES = [symbolic.register(*ends) for ends in RANGES]
BINARY = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (symbolic.minimum, min),
    (symbolic.maximum, max),
    (symbolic.less, operator.lt),
    (symbolic.equal, operator.eq),
    (lambda a, b: symbolic.bitwise("&", a, b), operator.and_),
    (lambda a, b: symbolic.bitwise("^", a, b), operator.xor),
]


def pairs(values):
    """A formula, and what plain integers make of it."""
    leaves = st.sampled_from(list(zip(LEAVES, values, strict=True)))
    constants = st.integers(-9, 64).map(lambda x: (symbolic.as_term(x), x))

    def grown(parts):
        def joined(how, a, b):
            return how[0](a[0], b[0]), int(how[1](a[1], b[1]))

        def divided(how, a, n):
            return how(a[0], n), how(a[1], n)

        divisions = st.sampled_from([operator.floordiv, operator.mod])
        return st.builds(joined, st.sampled_from(BINARY), parts, parts) | st.builds(
            divided, divisions, parts, st.sampled_from([1, 2, 3, 4, 12, 16, 64])
        )

    return st.recursive(leaves | constants, grown, max_leaves=8)


@settings(max_examples=200)
@given(st.data(), st.tuples(*(st.integers(*ends) for ends in RANGES)))
def test_a_formula_equals_plain_arithmetic(data, values):
    formula, expected = data.draw(pairs(values))
    changes = {leaf: symbolic.as_term(x) for leaf, x in zip(LEAVES, values, strict=True)}
    assert symbolic.substituted(formula, changes) is symbolic.as_term(expected)
    assert formula.low <= expected <= formula.high
