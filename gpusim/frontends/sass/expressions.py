"""Formulas for an instruction's results, which are simplified as they are built."""

from collections.abc import Iterator
from typing import NamedTuple

from gpusim.trace import lane_arithmetic as lanes
from gpusim.trace.lane_arithmetic import TRUE, WORD, Given, Operator

A = 0xF0
B = 0xCC
C = 0xAA
"""A function of these three numbers is its own truth table."""
_NOT = ~A & 0xFF


class Node(NamedTuple):
    operator: Operator
    operands: "tuple[Expression, ...]"


Expression = int | str | Node
"""A constant word, the name of a register or of a word of constant memory, or an operation."""
Pair = tuple[Expression, Expression]
"""A 64-bit value, as its low and its high word."""

UNKNOWN = Node(Operator.UNKNOWN, ())


def compute(operator: Operator, *operands: Expression) -> Expression:
    """Apply an operator. Missing operands are zero."""
    words = [operand for operand in operands if isinstance(operand, int)]
    if len(words) < len(operands) or operator > lanes.LAST_OF_ONE_LANE:
        return Node(operator, operands)
    words += [0] * (4 - len(words))
    function = lanes.apply if operator <= lanes.LAST_AT_ONCE else lanes.apply_to_one
    return int(function(operator, *words)) & WORD


def given(value: Given) -> Expression:
    return compute(Operator.GIVEN, int(value))


def add(*terms: Expression) -> Expression:
    constant = sum(term for term in terms if isinstance(term, int)) & WORD
    rest = [term for term in terms if not isinstance(term, int)] + ([constant] if constant else [])
    if len(rest) > 4:
        return add(add(*rest[:4]), *rest[4:])
    return rest[0] if len(rest) == 1 else compute(Operator.ADD, *rest)


def multiply_add(a: Expression, b: Expression, c: Expression) -> Expression:
    if a == 0 or b == 0:
        return c
    return add(a, c) if b == 1 else compute(Operator.MAD, a, b, c)


def negate(a: Expression) -> Expression:
    return compute(Operator.MAD, a, WORD)


def logic(table: int, a: Expression, b: Expression = 0, c: Expression = 0) -> Expression:
    """Apply a bitwise function, whose table is written in terms of A, B and C."""
    operands = [a, b, c]
    columns = [A, B, C]
    for at, operand in enumerate(operands):
        if isinstance(operand, Node) and operand.operands[1:] == (0, 0, _NOT):
            if operand.operator == Operator.LOGIC:
                operands[at] = operand.operands[0]
                columns[at] ^= 0xFF
        elif operand in (0, TRUE):
            columns[at] = 0xFF if operand else 0
    table = lanes.logic(columns[0], columns[1], columns[2], table & 0xFF) & 0xFF
    if table in (0, 0xFF):
        return TRUE if table else 0
    for at, (column, distance) in enumerate(((A, 4), (B, 2), (C, 1))):
        if table == column:
            return operands[at]
        if (table & column) >> distance == table & ~column:  # The result does not depend on it.
            operands[at] = 0
    return compute(Operator.LOGIC, *operands, table)


def invert(a: Expression) -> Expression:
    return logic(~A, a)


def both(a: Expression, b: Expression) -> Expression:
    return logic(A & B, a, b)


def choose(condition: Expression, if_so: Expression, if_not: Expression) -> Expression:
    """Take each bit from `if_so` where `condition` has it, and else from `if_not`."""
    return logic(A & B | ~A & C, condition, if_so, if_not)


def shift_left(a: Expression, count: Expression) -> Expression:
    return a if count == 0 else compute(Operator.SHIFT_ADD, a, count)


def shift_right(a: Expression, count: Expression) -> Expression:
    return a if count == 0 else compute(Operator.FUNNEL_RIGHT, a, 0, count)


def shift_right_signed(a: Expression, count: Expression) -> Expression:
    return compute(Operator.FUNNEL_RIGHT_SIGNED, 0, a, add(count, 32))


def field(a: Expression, first: int, bits: int, signed: bool = False) -> Expression:
    """Return so many bits of a word, from bit `first` on, widened."""
    top = shift_left(a, 32 - first - bits)
    return (shift_right_signed if signed else shift_right)(top, 32 - bits)


def sign_of(a: Expression) -> Expression:
    """Return the high word of a signed word that is widened."""
    return shift_right_signed(a, 31)


def at_most(a: Expression, limit: int) -> Expression:
    return compute(Operator.MIN, a, limit, TRUE)


def compare(
    outcomes: int,
    a: Expression,
    b: Expression,
    signed: bool = False,
    if_equal: Expression | None = None,
) -> Expression:
    """Say whether a and b compare in one of these ways. `if_equal` is the lower words' verdict."""
    if if_equal is None:
        if_equal = TRUE if outcomes & lanes.EQUAL else 0
    return compute(
        Operator.COMPARE_SIGNED if signed else Operator.COMPARE, a, b, outcomes, if_equal
    )


def is_nonzero(a: Expression) -> Expression:
    return compare(lanes.GREATER, a, 0)


def add_pairs(*pairs: Pair, carry: int = 0) -> Pair:
    """Add up to three 64-bit values, and a small constant."""
    lows = [*(low for low, _ in pairs), carry]
    carries = [compute(Operator.CARRY, *lows)]
    if sum(low != 0 for low in lows[:-1]) > 2 or carry > 1:
        carries.append(compute(Operator.SECOND_CARRY, *lows))
    high = add(*(high for _, high in pairs))
    for predicate in carries:
        high = compute(Operator.ADD_CARRY, high, 0, 0, predicate)
    return add(*lows), high


def names_in(expression: Expression) -> Iterator[str]:
    """Yield the registers and the words of constant memory that an expression reads."""
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Node):
        for operand in expression.operands:
            yield from names_in(operand)
