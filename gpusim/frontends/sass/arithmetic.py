"""The meanings of the instructions on integers. Each serves its uniform twin too.

NVIDIA documents no semantics for SASS. These follow from what ptxas makes of PTX, and the tests
hold them against the PTX's own results and against counters measured on an H100.
"""

from collections.abc import Callable

from gpusim.frontends.sass import expressions as x
from gpusim.frontends.sass import operands as o
from gpusim.frontends.sass.expressions import UNKNOWN, A, B, Expression, Pair
from gpusim.frontends.sass.listing import Instruction
from gpusim.frontends.sass.meaning import Meaning
from gpusim.trace.lane_arithmetic import (
    EQUAL,
    GREATER,
    LESS,
    TRUE,
    UNORDERED,
    WORD,
    Operator,
)

_OUTCOMES = {
    "F": 0,
    "LT": LESS,
    "EQ": EQUAL,
    "LE": LESS | EQUAL,
    "GT": GREATER,
    "NE": LESS | GREATER,
    "GE": GREATER | EQUAL,
    "NUM": LESS | EQUAL | GREATER,
    "NAN": UNORDERED,
    "T": LESS | EQUAL | GREATER | UNORDERED,
}
_JOINS = {"AND": A & B, "OR": A | B, "XOR": A ^ B}
_PACKED = ("16x2", "U16x2", "S16x2", "U8x4", "S8x4")


def _split(i: Instruction) -> tuple[list[str], list[str], list[str]]:
    """Return what follows the result: predicates that are set, values, predicates that are read."""
    rest = i.operands[1:]
    values = [at for at, operand in enumerate(rest) if not o.is_predicate(operand)]
    return rest[: values[0]], rest[values[0] : values[-1] + 1], rest[values[-1] + 1 :]


def is_wide(i: Instruction) -> bool:
    return i.has("64", "U64", "S64")


def _sum(
    i: Instruction, terms: list[Expression], ones: int, outs: list[str], ins: list[str]
) -> Meaning:
    """Add three terms, `ones` and the carries that come in, and set the carries that go out."""
    carries = [carry for carry in map(o.predicate, ins) if carry != 0]
    terms = terms + [0] * (3 - len(terms))
    extra = x.add(ones, *(x.both(carry, 1) for carry in carries))
    if len(carries) == 1 and not ones:
        total = x.compute(Operator.ADD_CARRY, *terms, carries[0])
    else:
        total = x.add(*terms, extra)
    meaning = Meaning()
    for out, operator in zip(outs, (Operator.CARRY, Operator.SECOND_CARRY), strict=False):
        meaning.set(out, x.compute(operator, *terms, extra))
    return meaning.set(i.operands[0], total)


def add(i: Instruction) -> Meaning:
    """IADD3, IADD and VIADD."""
    outs, values, ins = _split(i)
    ones = sum(map(o.is_negated, values))
    if i.has(*_PACKED):
        return unknown(1)(i)
    if not is_wide(i):
        return _sum(i, [o.addend(value) for value in values], ones, outs, ins)
    pairs = [(o.addend(value), o.addend(value, 1)) for value in values]
    if any(o.predicate(carry) != 0 for carry in ins) or any(map(o.register, outs)):
        return unknown(2)(i)
    return Meaning().set(i.operands[0], *x.add_pairs(*pairs, carry=ones))


def shift_add(i: Instruction) -> Meaning:
    """LEA: a, shifted left, plus b. With HI it is the high word of a 64-bit shift."""
    outs, (a, b, *rest), ins = _split(i)
    count = o.word(rest[-1])
    if i.has("HI"):
        high = x.sign_of(o.word(a)) if i.has("SX32") else o.word(rest[0])
        shifted = x.compute(Operator.FUNNEL_LEFT, o.word(a), high, count)
    elif not (any(map(o.register, outs)) or ins or a[0] in "-~"):
        value = x.compute(Operator.SHIFT_ADD, o.word(a), count, o.integer(b))
        return Meaning().set(i.operands[0], value)
    else:
        shifted = x.shift_left(o.word(a), count)
    terms = [x.invert(shifted) if a[0] in "-~" else shifted, o.addend(b)]
    return _sum(i, terms, o.is_negated(a) + o.is_negated(b), outs, ins)


def multiply_add(i: Instruction) -> Meaning:
    """IMAD. With WIDE or HI, the addend is a pair, and the result is one or its high word."""
    outs, (a, b, c), ins = _split(i)
    first = o.integer(a)
    second = o.integer(b)
    carry = o.predicate(ins[0]) if ins else 0
    if not i.has("WIDE", "HI"):
        addend = (
            o.integer(c) if carry == 0 else x.compute(Operator.ADD_CARRY, o.addend(c), 0, 0, carry)
        )
        return Meaning().set(i.operands[0], x.multiply_add(first, second, addend))
    low, high = o.pair(c)
    if carry != 0:
        low, high = x.add_pairs((low, high), (x.both(carry, 1), 0))
    operator = Operator.MAD_HIGH if i.has("U32") else Operator.MAD_HIGH_SIGNED
    top = x.compute(operator, first, second, low, high)
    meaning = Meaning()
    for out in outs:
        meaning.set(out, x.compute(Operator.MAD_CARRY, first, second, low, high))
    if i.has("HI"):
        return meaning.set(i.operands[0], top)
    return meaning.set(i.operands[0], x.multiply_add(first, second, low), top)


def multiply(i: Instruction) -> Meaning:
    target, a, b = i.operands
    if i.has("WIDE", "HI"):
        return unknown(2 if i.has("WIDE") else 1)(i)
    return Meaning().set(target, x.multiply_add(o.integer(a), o.integer(b), 0))


def funnel_shift(i: Instruction) -> Meaning:
    """SHF: one word of the pair `high:low`, shifted."""
    target, low, count, high = i.operands[0], *map(o.word, i.operands[1:])
    bits = 64 if is_wide(i) else 32
    count = x.both(count, bits - 1) if i.has("W") else x.at_most(count, bits)
    if i.has("L"):
        wide = x.compute(Operator.FUNNEL_LEFT, low, high, count)
        return Meaning().set(target, wide if i.has("HI") else x.shift_left(low, count))
    operator = Operator.FUNNEL_RIGHT_SIGNED if i.has("S32", "S64") else Operator.FUNNEL_RIGHT
    if i.has("HI"):
        return Meaning().set(target, x.compute(operator, 0, high, x.add(count, 32)))
    return Meaning().set(target, x.compute(operator, low, high, count))


def bitwise(i: Instruction) -> Meaning:
    """LOP3, which can also say whether its result is other than zero."""
    *outs, a, b, c, table, other = i.operands
    value = x.logic(int(table, 16), o.integer(a), o.integer(b), o.integer(c))
    meaning = Meaning()
    if len(outs) == 2:
        join = A & B if i.has("PAND") else A | B
        meaning.set(outs[0], x.logic(join, x.is_nonzero(value), o.predicate(other)))
    return meaning.set(outs[-1], value)


def predicate_logic(i: Instruction) -> Meaning:
    """PLOP3. An operand such as `R4.SIGN` is the register's top bit."""
    first, second, *inputs, first_table, second_table = i.operands
    values = [x.sign_of(o.word(a)) if a.endswith(".SIGN") else o.predicate(a) for a in inputs]
    meaning = Meaning().set(first, x.logic(int(first_table, 16), *values))
    return meaning.set(second, x.logic(int(second_table, 16), *values))


def outcomes(i: Instruction) -> int:
    """Return the outcomes for which an instruction's comparison holds."""
    for name in i.modifiers:
        if name in _OUTCOMES:
            return _OUTCOMES[name]
        if name.endswith("U") and name[:-1] in _OUTCOMES:
            return _OUTCOMES[name[:-1]] | UNORDERED
    raise ValueError("it names no comparison")


def _join(i: Instruction, verdict: Expression, other: str) -> Expression:
    return x.logic(
        next(_JOINS[name] for name in i.modifiers if name in _JOINS), verdict, o.predicate(other)
    )


def set_predicates(i: Instruction, verdict: Expression) -> Meaning:
    first, second, _, _, other = i.operands[:5]
    meaning = Meaning().set(first, _join(i, verdict, other))
    return meaning.set(second, _join(i, x.invert(verdict), other))


def _compare_pairs(i: Instruction, holds: int, a: Pair, b: Pair) -> Expression:
    return x.compare(holds, a[1], b[1], not i.has("U64"), x.compare(holds, a[0], b[0]))


def compare(i: Instruction) -> Meaning:
    """ISETP. With EX it compares high words, and a further predicate has the low words' verdict."""
    a, b = i.operands[2:4]
    if is_wide(i):
        return set_predicates(i, _compare_pairs(i, outcomes(i), o.pair(a), o.pair(b)))
    if_equal = o.predicate(i.operands[5]) if i.has("EX") else None
    verdict = x.compare(outcomes(i), o.integer(a), o.integer(b), not i.has("U32"), if_equal)
    return set_predicates(i, verdict)


def select(i: Instruction) -> Meaning:
    target, a, b, condition = i.operands
    words = range(2 if is_wide(i) else 1)
    chosen = (x.choose(o.predicate(condition), o.word(a, at), o.word(b, at)) for at in words)
    return Meaning().set(target, *chosen)


def move(i: Instruction) -> Meaning:
    target, source = i.operands[:2]
    return Meaning().set(target, *(o.word(source, at) for at in range(2 if is_wide(i) else 1)))


def least(i: Instruction) -> Meaning:
    """VIMNMX, VIMNMX3, IMNMX and VIADDMNMX, which adds its first two operands beforehand."""
    registers = [operand for operand in i.operands if not o.is_predicate(operand)]
    target, *sources = registers
    at = max(at for at, operand in enumerate(i.operands) if not o.is_predicate(operand))
    wants_least = o.predicate(i.operands[at + 1])
    if i.has("U16x2", "S16x2") and i.opcode == "VIMNMX" and not i.has("RELU"):
        halves = [[x.field(o.word(a), at, 16, i.has("S16x2")) for a in sources] for at in (0, 16)]
        low, high = (x.compute(Operator.MIN_SIGNED, *half, wants_least) for half in halves)
        return Meaning().set(target, x.choose(0xFFFF, low, x.shift_left(high, 16)))
    if i.has(*_PACKED):
        return Meaning().set(target, UNKNOWN)
    if is_wide(i):
        a, b = map(o.pair, sources)
        second = x.logic(A ^ B, _compare_pairs(i, LESS, a, b), wants_least)
        return Meaning().set(target, x.choose(second, b[0], a[0]), x.choose(second, b[1], a[1]))
    values = [o.integer(source) for source in sources]
    if "ADD" in i.opcode:
        values = [x.add(*values[:2]), values[2]]
    operator = Operator.MIN if i.has("U32") else Operator.MIN_SIGNED
    result = values[0]
    for value in values[1:]:
        result = x.compute(operator, result, value, wants_least)
    if i.has("RELU"):
        result = x.compute(Operator.MIN_SIGNED, result, 0, 0)
    return Meaning().set(target, result)


def unary(operator: Operator) -> Callable[[Instruction], Meaning]:
    return lambda i: Meaning().set(i.operands[0], x.compute(operator, o.integer(i.operands[-1])))


def highest_bit(i: Instruction) -> Meaning:
    """FLO. With SH, the result is the shift that would bring that bit to the top."""
    value = o.integer(i.operands[-1])
    if not i.has("U32"):
        value = x.logic(A ^ B, value, x.sign_of(value))
    position = x.compute(Operator.HIGHEST_BIT, value)
    if i.has("SH"):
        position = x.logic(A ^ (B & ~x.C), position, 31, x.sign_of(position))
    return Meaning().set(i.operands[0], position)


def extend(i: Instruction) -> Meaning:
    """SGXT: the low bits of a word, widened."""
    target, value, bits = i.operands[0], *map(o.word, i.operands[1:])
    spare = x.add(32, x.negate(x.both(bits, 31) if i.has("W") else x.at_most(bits, 32)))
    back = x.shift_right if i.has("U32") else x.shift_right_signed
    return Meaning().set(target, back(x.shift_left(value, spare), spare))


def bit_mask(i: Instruction) -> Meaning:
    target, position, width = i.operands[0], *map(o.word, i.operands[1:])
    if i.has("W"):
        position = x.both(position, 31)
        width = x.both(width, 31)
    return Meaning().set(target, x.shift_left(x.invert(x.shift_left(WORD, width)), position))


def permute(i: Instruction) -> Meaning:
    target, a, selectors, b = i.operands[0], *map(o.word, i.operands[1:])
    if i.modifiers:
        return unknown(1)(i)
    if isinstance(selectors, int):  # An operand of which no byte is taken need not be known.
        a = a if ~selectors & 0x4444 else 0
        b = b if selectors & 0x4444 else 0
    return Meaning().set(target, x.compute(Operator.PERMUTE, a, b, selectors))


def distance(i: Instruction) -> Meaning:
    """VABSDIFF: how far apart a and b are, plus c."""
    target, a, b, c = i.operands[0], *map(o.integer, i.operands[-3:])
    operator = Operator.MIN if i.has("U32") else Operator.MIN_SIGNED
    greater = x.compute(operator, a, b, 0)
    return Meaning().set(target, x.add(greater, x.negate(x.compute(operator, a, b, TRUE)), c))


def dot_product(i: Instruction) -> Meaning:
    """IDP: four bytes of a times four of b, or its two halves times two bytes of b, plus c."""
    target, a, b, total = i.operands[0], *map(o.word, i.operands[1:])
    a_type, b_type = i.modifiers[-2:]
    bits = int(a_type[1:])
    for at in range(32 // bits):
        left = x.field(a, bits * at, bits, a_type[0] == "S")
        right = x.field(b, 8 * at + (16 if i.has("HI") else 0), 8, b_type[0] == "S")
        total = x.multiply_add(left, right, total)
    return Meaning().set(target, total)


def pack_predicates(i: Instruction) -> Meaning:
    """P2R: the predicates of a mask, as bits of a register."""
    target, source, rest, mask = i.operands
    shift = next((8 * int(name[1]) for name in i.modifiers if name.startswith("B")), 0)
    value = o.word(rest)
    for bit in range(7):
        if int(mask, 16) >> bit & 1:
            value = x.choose(1 << (bit + shift), f"{source[:-1]}{bit}", value)
    return Meaning().set(target, value)


def unpack_predicates(i: Instruction) -> Meaning:
    target, source, *mask = i.operands
    meaning = Meaning()
    for bit in range(7):
        if not mask or int(mask[0], 16) >> bit & 1:
            held = x.is_nonzero(x.both(o.word(source), 1 << (bit + o.first_bit(source))))
            meaning.set(f"{target[:-1]}{bit}", held)
    return meaning


def unknown(words: int) -> Callable[[Instruction], Meaning]:
    """Return the meaning of an instruction whose result, of so many words, is not computed."""

    def meaning(i: Instruction) -> Meaning:
        result = Meaning()
        for operand in i.operands:
            if not o.is_predicate(operand):
                return result.set(operand, *[UNKNOWN] * words) if words else result
            result.set(operand, UNKNOWN)
        return result

    return meaning
