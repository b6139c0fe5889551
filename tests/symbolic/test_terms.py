"""Simplifying a formula never changes its value, nor does a value leave its range."""

import operator
import pickle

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
    (lambda a, b: symbolic.bitwise("|", a, b), operator.or_),
    (lambda a, b: symbolic.select(symbolic.less(a, 3), a, b), lambda a, b: a if a < 3 else b),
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
    assert symbolic.evaluated(formula, {x.atom: y.constant for x, y in changes.items()}) == expected
    assert not (formula.is_never_zero and expected == 0)


def test_ranges_take_a_tile_index_apart():
    block = symbolic.register(0, 99)
    element = symbolic.axis(0, 128)
    index = block * 128 + element
    assert index // 128 is block
    assert index % 128 is element
    assert symbolic.less(index, 12_800) is symbolic.ONE


def test_variables_are_known_by_name_and_registers_are_all_distinct():
    assert symbolic.variable("n", 0, 9) is symbolic.variable("n", 0, 9)
    assert symbolic.register(0, 9, "n") is not symbolic.register(0, 9, "n")


def test_bounds_and_divisibility_rule_out_zero():
    n = symbolic.variable("n")
    assert (2 * n + 1).is_never_zero
    assert not (2 * n + 4).is_never_zero
    assert symbolic.variable("positive", low=1).is_never_zero


def test_a_huge_coefficient_does_not_hide_an_endless_bound():
    huge = symbolic.variable("first", 1, 2) * symbolic.ANY
    assert (huge + symbolic.variable("second")).range == (-symbolic.ANY, symbolic.ANY)


def test_an_applied_function_is_opaque_until_its_arguments_are_known():
    n = symbolic.variable("n")
    square = symbolic.applied(pow, n, symbolic.as_term(2))
    assert square - symbolic.applied(pow, n, symbolic.as_term(2)) is symbolic.ZERO
    assert symbolic.substituted(square, {n: symbolic.as_term(-3)}) is symbolic.as_term(9)
    assert symbolic.evaluated(square + n, {n.atom: 4}) == 20
    assert symbolic.applied(operator.floordiv, symbolic.ONE, symbolic.ZERO).is_atom


def test_a_term_is_still_the_same_object_after_pickling():
    term = (symbolic.variable("n") + symbolic.axis(0, 8)) // 3 + 1
    assert pickle.loads(pickle.dumps(term)) is term
