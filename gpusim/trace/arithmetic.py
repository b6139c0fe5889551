"""The integer operators of a trace. The engine compiles `apply`; the stepper calls it as it is."""

from typing import Literal, get_args

Operator = Literal[
    "+", "-", "*", "//", "%", "min", "max", "<", "<=", "==", "!=", "&", "|", "^", "<<", ">>"
]
OPERATORS: tuple[Operator, ...] = get_args(Operator)
ADD, SUB, MUL, DIV, MOD, MIN, MAX, LT, LE, EQ, NE, AND, OR, XOR, SHL, SHR = range(len(OPERATORS))


def defined(operator: int, b: int) -> bool:
    """Tell whether `b` is a legal right operand: a divisor is positive, a shift is 0 to 62."""
    if operator in (DIV, MOD):
        return b > 0
    return operator < SHL or 0 <= b < 63


def apply(operator: int, a: int, b: int) -> int:
    """Return `a operator b`, for an index into `OPERATORS`. Division rounds down."""
    if operator == ADD:
        return a + b
    if operator == SUB:
        return a - b
    if operator == MUL:
        return a * b
    if operator == DIV:
        return a // b
    if operator == MOD:
        return a % b
    if operator == MIN:
        return min(a, b)
    if operator == MAX:
        return max(a, b)
    if operator == LT:
        return int(a < b)
    if operator == LE:
        return int(a <= b)
    if operator == EQ:
        return int(a == b)
    if operator == NE:
        return int(a != b)
    if operator == AND:
        return a & b
    if operator == OR:
        return a | b
    if operator == XOR:
        return a ^ b
    return a << b if operator == SHL else a >> b
