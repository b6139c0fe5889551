"""The operators with which a machine program computes, in each lane of a warp.

Every operand and result is a 32-bit word, and a predicate is a word of all ones or all zeros. The
engine compiles these functions, and front ends call them as they are to fold constants.
"""

import enum
import math
from collections.abc import Callable
from typing import Any

import numpy as np

LANES = 32
WORD = (1 << 32) - 1
TRUE = WORD
_SIGN = 1 << 31

LESS = 1
EQUAL = 2
GREATER = 4
UNORDERED = 8
"""A comparison is a sum of the outcomes for which it holds."""

Words = Any
"""One integer, or the engine's vector of one for each lane."""


class Operator(enum.IntEnum):
    """What a lane op computes from its operands a, b, c and d. The order groups them."""

    # These are computed for all lanes at once, by `apply`.
    ADD = enum.auto()
    """a + b + c + d."""
    ADD_CARRY = enum.auto()
    """a + b + c, plus one if the predicate d holds."""
    CARRY = enum.auto()
    """Whether a + b + c + d overflows a word."""
    SECOND_CARRY = enum.auto()
    """Whether it overflows twice."""
    MAD = enum.auto()
    """a * b + c."""
    MAD_HIGH = enum.auto()
    """The high word of a * b + d:c."""
    MAD_HIGH_SIGNED = enum.auto()
    MAD_CARRY = enum.auto()
    """Whether the unsigned a * b + d:c overflows two words."""
    LOGIC = enum.auto()
    """Any bitwise function of a, b and c, whose truth table is d."""
    SHIFT_ADD = enum.auto()
    """(a << b) + c."""
    FUNNEL_LEFT = enum.auto()
    """The high word of b:a << c."""
    FUNNEL_RIGHT = enum.auto()
    """The low word of b:a >> c."""
    FUNNEL_RIGHT_SIGNED = enum.auto()
    COMPARE = enum.auto()
    """Whether the comparison c holds for a and b. If they are equal, the predicate d decides."""
    COMPARE_SIGNED = enum.auto()
    MIN = enum.auto()
    """The lesser of a and b, or the greater if the predicate c does not hold."""
    MIN_SIGNED = enum.auto()
    ABS = enum.auto()

    # These are computed lane by lane, by `apply_to_one`.
    PERMUTE = enum.auto()
    """The bytes of b:a that the nibbles of c select."""
    COUNT_BITS = enum.auto()
    HIGHEST_BIT = enum.auto()
    REVERSE_BITS = enum.auto()
    FLOAT_MAD = enum.auto()
    """a * b + c in single precision, rounded as d says."""
    FLOAT_COMPARE = enum.auto()
    FLOAT_FUNCTION = enum.auto()
    """The `Function` b of a."""
    TO_FLOAT = enum.auto()
    """The integer b:a as a float, rounded as d says. It is signed if the predicate c holds."""
    TO_INTEGER = enum.auto()
    """Word b of the float a as an integer, rounded as d says, and cut to the `Range` c."""

    # These look beyond their own lane, so only the engine can compute them.
    SHUFFLE = enum.auto()
    """The value of a in lane b."""
    FIRST = enum.auto()
    """The value of a in the first active lane."""
    BALLOT = enum.auto()
    """A bit for each active lane in which the predicate a holds."""
    REDUCE = enum.auto()
    """The `Reduction` b of a, over the active lanes."""
    GIVEN = enum.auto()
    """The `Given` value a."""
    CONSTANT = enum.auto()
    """The word of constant memory that holds byte a."""
    UNKNOWN = enum.auto()
    """A result that gpusim does not compute, such as a matrix product."""


LAST_AT_ONCE = Operator.ABS
LAST_OF_ONE_LANE = Operator.TO_INTEGER


class Rounding(enum.IntEnum):
    NEAREST = 0
    DOWN = 1
    UP = 2
    TO_ZERO = 3


class Function(enum.IntEnum):
    RECIPROCAL = 0
    SQUARE_ROOT = 1
    RECIPROCAL_ROOT = 2
    EXP2 = 3
    LOG2 = 4


class Range(enum.IntEnum):
    UNSIGNED_32 = 0
    SIGNED_32 = 1
    UNSIGNED_64 = 2
    SIGNED_64 = 3


class Reduction(enum.IntEnum):
    """How values are combined, across a warp or by an atomic."""

    ADD = 0
    MIN = 1
    MAX = 2
    MIN_SIGNED = 3
    MAX_SIGNED = 4
    AND = 5
    OR = 6
    XOR = 7
    EXCHANGE = 8
    INCREMENT = 9
    DECREMENT = 10


class Given(enum.IntEnum):
    """The values that a warp has without computing them."""

    THREAD_X = 0
    THREAD_Y = 1
    THREAD_Z = 2
    LANE = 3
    CTA_X = 4
    CTA_Y = 5
    CTA_Z = 6
    CLUSTER_RANK = 7
    SM = 8
    WARP_SLOT = 9
    LIVE_LANES = 10
    """A bit for each lane that has not exited."""
    CYCLES = 11


def where(condition: Words, if_so: Words, if_not: Words) -> Words:
    return if_so if condition else if_not


def signed(word: Words) -> Words:
    return (word ^ _SIGN) - _SIGN


def logic(a: Words, b: Words, c: Words, table: Words) -> Words:
    """Bit 4a + 2b + c of the table is the result for those bits of a, b and c."""
    neither = (c & -((table >> 1) & 1)) | (~c & -(table & 1))
    only_b = (c & -((table >> 3) & 1)) | (~c & -((table >> 2) & 1))
    only_a = (c & -((table >> 5) & 1)) | (~c & -((table >> 4) & 1))
    both = (c & -((table >> 7) & 1)) | (~c & -((table >> 6) & 1))
    return (a & ((b & both) | (~b & only_a))) | (~a & ((b & only_b) | (~b & neither)))


def compare(a: Words, b: Words, outcomes: Words, if_equal: Words) -> Words:
    return where(a == b, if_equal, -((outcomes & where(a < b, LESS, GREATER)) != 0))


def apply(operator: int, a: Words, b: Words, c: Words, d: Words) -> Words:
    """Compute an operator up to LAST_AT_ONCE. Only the low word of the result counts."""
    if operator == Operator.ADD:
        return a + b + c + d
    if operator == Operator.ADD_CARRY:
        return a + b + c - d
    if operator == Operator.CARRY:
        return -(a + b + c + d > WORD)
    if operator == Operator.SECOND_CARRY:
        return -(a + b + c + d > 2 * WORD + 1)
    if operator == Operator.MAD:
        return a * b + c
    if operator == Operator.MAD_HIGH:
        return ((a * b + c) >> 32) + d
    if operator == Operator.MAD_HIGH_SIGNED:
        return ((signed(a) * signed(b) + c) >> 32) + d
    if operator == Operator.MAD_CARRY:
        return -((((a * b + c) >> 32) & WORD) + d > WORD)
    if operator == Operator.LOGIC:
        return logic(a, b, c, d)
    if operator == Operator.SHIFT_ADD:
        return (a << where(b < 32, b, 32)) + c
    if operator == Operator.FUNNEL_LEFT:
        return where(c < 64, ((b << 32 | a) << (c & 63)) >> 32, 0)
    if operator == Operator.FUNNEL_RIGHT:
        return where(c <= 32, (b << 32 | a) >> (c & 63), where(c < 64, b >> (c & 31), 0))
    if operator == Operator.FUNNEL_RIGHT_SIGNED:
        return (signed(b) << 32 | a) >> where(c < 63, c, 63)
    if operator == Operator.COMPARE:
        return compare(a, b, c, d)
    if operator == Operator.COMPARE_SIGNED:
        return compare(signed(a), signed(b), c, d)
    if operator == Operator.MIN:
        return where((a < b) == (c != 0), a, b)
    if operator == Operator.MIN_SIGNED:
        return where((signed(a) < signed(b)) == (c != 0), a, b)
    return where(a >= _SIGN, -a, a)


def as_float(word: int) -> float:
    return float(np.uint32(word).view(np.float32))


def float_word(value: float, rounding: int) -> int:
    """Round a number to single precision, and return its bits."""
    word = int(np.int64(np.float32(value).view(np.uint32)))
    rounded = as_float(word)
    if rounding == Rounding.NEAREST or rounded == value or math.isnan(value):
        return word
    away = rounding == (Rounding.UP if value > 0 else Rounding.DOWN)
    if abs(rounded) > abs(value):
        return word if away else word - 1
    return word + 1 if away else word


def function_of(x: float, function: int) -> float:
    if function == Function.EXP2:
        return math.pow(2.0, min(x, 128.0))
    if function == Function.RECIPROCAL:
        return 1 / x if x else math.copysign(math.inf, x)
    if not x > 0:
        at_zero = (0.0, math.inf, 0.0, -math.inf)[function - Function.SQUARE_ROOT]
        return at_zero if x == 0 else math.nan
    if function == Function.LOG2:
        return math.log2(x)
    return math.sqrt(x) if function == Function.SQUARE_ROOT else 1 / math.sqrt(x)


def to_integer(x: float, word: int, limits: int, rounding: int) -> int:
    if math.isnan(x):
        return 0
    if rounding == Rounding.NEAREST:
        x = np.rint(x)
    elif rounding == Rounding.DOWN or (rounding == Rounding.TO_ZERO and x > 0):
        x = np.floor(x)
    else:
        x = np.ceil(x)
    is_signed = limits == Range.SIGNED_32 or limits == Range.SIGNED_64
    is_wide = limits >= Range.UNSIGNED_64
    end = 2.0 ** ((64 if is_wide else 32) - is_signed)
    if x >= end:
        return WORD >> 1 if is_signed and word == is_wide else WORD
    x = max(x, -end if is_signed else 0.0)
    high = np.floor(x / 2.0**32)
    return int(high if word else x - high * 2.0**32)


def apply_to_one(operator: int, a: int, b: int, c: int, d: int) -> int:
    """Compute an operator after LAST_AT_ONCE, up to LAST_OF_ONE_LANE."""
    result = 0
    if operator == Operator.PERMUTE:
        for position in range(4):
            selector = c >> (4 * position)
            byte = ((b if selector & 4 else a) >> (8 * (selector & 3))) & 0xFF
            result |= (0xFF * (byte >> 7) if selector & 8 else byte) << (8 * position)
    elif operator == Operator.COUNT_BITS:
        for bit in range(32):
            result += (a >> bit) & 1
    elif operator == Operator.HIGHEST_BIT:
        result = -1
        while a >> (result + 1):
            result += 1
    elif operator == Operator.REVERSE_BITS:
        for bit in range(32):
            result |= ((a >> bit) & 1) << (31 - bit)
    elif operator == Operator.FLOAT_MAD:
        result = float_word(as_float(a) * as_float(b) + as_float(c), d)
    elif operator == Operator.FLOAT_COMPARE:
        x = as_float(a)
        y = as_float(b)
        outcome = LESS if x < y else EQUAL if x == y else GREATER if x > y else UNORDERED
        result = TRUE if c & outcome else 0
    elif operator == Operator.FLOAT_FUNCTION:
        result = float_word(function_of(as_float(a), min(b, 4)), 0)
    elif operator == Operator.TO_FLOAT:
        result = float_word((signed(b) if c else b) * 2.0**32 + a, d)
    else:
        result = to_integer(as_float(a), b, c, d)
    return result


def combine(reduction: int, old: int, new: int) -> int:
    """Apply a `Reduction`. Only the low word of the result counts."""
    if reduction == Reduction.ADD:
        return old + new
    if reduction == Reduction.MIN or reduction == Reduction.MAX:
        return old if (old < new) == (reduction == Reduction.MIN) else new
    if reduction == Reduction.MIN_SIGNED or reduction == Reduction.MAX_SIGNED:
        return old if (signed(old) < signed(new)) == (reduction == Reduction.MIN_SIGNED) else new
    if reduction == Reduction.AND:
        return old & new
    if reduction == Reduction.OR:
        return old | new
    if reduction == Reduction.XOR:
        return old ^ new
    if reduction == Reduction.INCREMENT:
        return 0 if old >= new else old + 1
    if reduction == Reduction.DECREMENT:
        return new if old == 0 or old > new else old - 1
    return new


Functions = tuple[Callable[..., Any], ...]
FOR_VECTORS: Functions = (signed, logic, compare, apply)
FOR_ONE_LANE: Functions = (as_float, float_word, function_of, to_integer, apply_to_one, combine)
"""All of the above. They call one another, so the engine compiles them together."""
