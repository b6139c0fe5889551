"""The meanings of the instructions on floats. Only single precision is computed."""

import numpy as np

from gpusim.frontends.sass import expressions as x
from gpusim.frontends.sass import operands as o
from gpusim.frontends.sass.arithmetic import is_wide, outcomes, set_predicates, unknown
from gpusim.frontends.sass.expressions import A, B, Expression
from gpusim.frontends.sass.listing import Instruction
from gpusim.frontends.sass.meaning import Meaning
from gpusim.trace.lane_arithmetic import (
    GREATER,
    LESS,
    TRUE,
    UNORDERED,
    WORD,
    Function,
    Operator,
    Range,
    Rounding,
    float_word,
)

ONE = 0x3F800000
"""1.0, as a float's bits."""
_WHOLE = float_word(2.0**23, Rounding.NEAREST)
"""From this size on, every float is a whole number."""
_SCALES = {"D2": 1 / 2, "D4": 1 / 4, "D8": 1 / 8, "M2": 2, "M4": 4, "M8": 8}
_NARROW_BITS = {"U8": 8, "S8": 8, "U16": 16, "S16": 16}
_ROUNDINGS = {
    "RM": Rounding.DOWN,
    "FLOOR": Rounding.DOWN,
    "RP": Rounding.UP,
    "CEIL": Rounding.UP,
    "RZ": Rounding.TO_ZERO,
    "TRUNC": Rounding.TO_ZERO,
}
_FUNCTIONS = {
    "RCP": Function.RECIPROCAL,
    "SQRT": Function.SQUARE_ROOT,
    "RSQ": Function.RECIPROCAL_ROOT,
    "EX2": Function.EXP2,
    "LG2": Function.LOG2,
}


def _rounding(i: Instruction) -> int:
    return int(next((_ROUNDINGS[name] for name in i.modifiers if name in _ROUNDINGS), 0))


def _float_result(i: Instruction, a: Expression, b: Expression, c: Expression) -> Meaning:
    for name in _SCALES.keys() & i.modifiers:
        a = x.compute(Operator.FLOAT_MAD, a, float_word(_SCALES[name], Rounding.NEAREST), o.SIGN)
    value = x.compute(Operator.FLOAT_MAD, a, b, c, _rounding(i))
    if i.has("SAT"):
        value = _least(_least(value, 0, 0), ONE, TRUE)
    return Meaning().set(i.operands[0], value)


def _least(a: Expression, b: Expression, wants_least: Expression) -> Expression:
    is_less = x.compute(Operator.FLOAT_COMPARE, a, b, LESS)
    return x.choose(x.logic(A ^ B, is_less, wants_least), b, a)


def float_add(i: Instruction) -> Meaning:
    return _float_result(i, o.real(i.operands[1]), ONE, o.real(i.operands[2]))


def float_multiply(i: Instruction) -> Meaning:
    return _float_result(i, o.real(i.operands[1]), o.real(i.operands[2]), o.SIGN)


def float_multiply_add(i: Instruction) -> Meaning:
    return _float_result(i, *map(o.real, i.operands[1:4]))


def float_compare(i: Instruction) -> Meaning:
    a, b = map(o.real, i.operands[2:4])
    return set_predicates(i, x.compute(Operator.FLOAT_COMPARE, a, b, outcomes(i)))


def float_select(i: Instruction) -> Meaning:
    target, a, b, condition = i.operands
    return Meaning().set(target, x.choose(o.predicate(condition), o.real(a), o.real(b)))


def float_least(i: Instruction) -> Meaning:
    """FMNMX and FMNMX3."""
    target, first, *others, wants_least = i.operands
    value = o.real(first)
    for other in others:
        value = _least(value, o.real(other), o.predicate(wants_least))
    return Meaning().set(target, value)


def check_division(i: Instruction) -> Meaning:
    """FCHK, which sends a division down its slow path. Its limits are taken as 2**-63 and 2**63."""
    target, *sources = i.operands
    exponents = (x.both(x.shift_right(o.real(source), 23), 0xFF) for source in sources)
    extreme = (x.compare(GREATER, x.add(exponent, -64), 126) for exponent in exponents)
    return Meaning().set(target, x.logic(A | B, *extreme))


def round_to_whole(i: Instruction) -> Meaning:
    """FRND."""
    if i.has("F16", "BF16", "F64"):
        return convert(i)
    value = o.real(i.operands[1])
    whole = x.compute(Operator.TO_INTEGER, value, 0, int(Range.SIGNED_32), _rounding(i))
    rounded = x.compute(Operator.TO_FLOAT, whole, x.sign_of(whole), TRUE)
    is_whole = x.compute(
        Operator.FLOAT_COMPARE, x.both(value, o.SIGN - 1), _WHOLE, GREATER | UNORDERED
    )
    return Meaning().set(i.operands[0], x.choose(is_whole, value, rounded))


def float_function(i: Instruction) -> Meaning:
    if i.modifiers[0] not in _FUNCTIONS or len(i.modifiers) > 1:
        return unknown(1)(i)
    function = int(_FUNCTIONS[i.modifiers[0]])
    return Meaning().set(
        i.operands[0], x.compute(Operator.FLOAT_FUNCTION, o.real(i.operands[1]), function)
    )


def to_float(i: Instruction) -> Meaning:
    """I2F and I2FP."""
    target, source = i.operands
    if i.has("F16", "BF16", "F64"):
        return unknown(2 if i.has("F64") else 1)(i)
    is_signed = not i.has("U8", "U16", "U32", "U64")
    low = o.word(source)
    for name in _NARROW_BITS.keys() & i.modifiers:
        low = x.field(low, o.first_bit(source), _NARROW_BITS[name], is_signed)
    high = o.word(source, 1) if is_wide(i) else x.sign_of(low) if is_signed else 0
    value = x.compute(Operator.TO_FLOAT, low, high, TRUE if is_signed else 0, _rounding(i))
    return Meaning().set(target, value)


def to_integer(i: Instruction) -> Meaning:
    target, source = i.operands
    words = 2 if is_wide(i) else 1
    if i.has("F16", "BF16", "F64"):
        return unknown(words)(i)
    for name in _NARROW_BITS.keys() & i.modifiers:
        size = 1 << _NARROW_BITS[name]
        lowest = -size // 2 if name[0] == "S" else 0
        value = x.compute(
            Operator.TO_INTEGER, o.real(source), 0, int(Range.SIGNED_32), _rounding(i)
        )
        value = x.compute(Operator.MIN_SIGNED, value, lowest + size - 1, TRUE)
        return Meaning().set(target, x.compute(Operator.MIN_SIGNED, value, lowest & WORD, 0))
    limits = Range.UNSIGNED_32 if i.has("U32") else Range.SIGNED_32
    if is_wide(i):
        limits = Range.UNSIGNED_64 if i.has("U64") else Range.SIGNED_64
    return Meaning().set(
        target,
        *(
            x.compute(Operator.TO_INTEGER, o.real(source), at, int(limits), _rounding(i))
            for at in range(words)
        ),
    )


def half_multiply_add(i: Instruction) -> Meaning:
    """HFMA2. ptxas uses `-0 * 0 + (high, low)` to move a constant through an idle pipe."""
    target, *sources = i.operands
    halves = [o.number(source) for source in sources[2:]]
    if sources[:2] != ["-RZ", "RZ"] or len(halves) != 2 or None in halves or i.has("BF16_V2"):
        return unknown(1)(i)
    high, low = np.array(halves, np.float16).view(np.uint16).tolist()
    return Meaning().set(target, high << 16 | low)


def convert(i: Instruction) -> Meaning:
    """F2F, whose first type is the result's."""
    return unknown(2 if i.modifiers[:1] == ["F64"] else 1)(i)
