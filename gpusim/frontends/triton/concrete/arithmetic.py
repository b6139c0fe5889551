"""The ops that compute each element by itself, with integers that wrap as the GPU's do."""

import operator
from collections.abc import Callable

import numpy as np

from gpusim.frontends.triton.analysis import floats
from gpusim.frontends.triton.concrete.values import (
    Numbers,
    Overflow,
    Tile,
    all_known,
    fingerprint,
    salt,
    settled,
    unsigned,
    wrapped,
)
from gpusim.frontends.triton.ttgir.ir import Op, Type

Formula = Callable[..., Numbers]

_GROWING = ("arith.addi", "arith.subi", "arith.muli", "arith.shli")
_OF_QUANTITIES = (
    "arith.divsi",
    "arith.ceildivsi",
    "arith.minsi",
    "arith.maxsi",
    "arith.extsi",
    "arith.extui",
    "arith.select",
    "tt.addptr",
)
"""These make sense only of sizes and offsets, and not of hashes."""
_SIGN = np.int64(-1 << 63)


def elementwise(op: Op) -> Callable[..., Tile]:
    """Return a function from an op's operands to its result, which may be a fingerprint."""
    seed = salt(f"{op.name} {op.form} {op.attributes.get('symbol')} {op.result.type.element}")
    formula = _integer_formula(op) or _float_formula(op)
    if formula is None:
        return lambda *given: Tile(fingerprint(seed, *(x.data for x in given)), False)
    bits = op.result.type.bits
    may_wrap = can_overflow(op)
    hashes = _hashes(op)

    def compute(*given: Tile) -> Tile:
        numbers = [x.data for x in given]
        known = all_known(given)
        if known is not True:
            known = settled(known | _known_anyway(op, *given))
        exact = formula(*numbers)
        data = wrapped(exact, bits)
        overflow = None
        if wraps := [x.overflow for x in given if x.overflow]:
            is_hashed = hashes or any(x.is_hashed for x in wraps)
            overflow = Overflow(wraps[0].op, formula(*(x.meant for x in given)), is_hashed)
        elif may_wrap:
            overflow = Overflow(op, exact)
        if overflow and not np.count_nonzero((overflow.meant != data) & known):
            overflow = None
        if known is not True:
            data = np.where(known, data, _unknown_result(op, seed, given))
        return Tile(data, known, overflow)

    return compute


def can_overflow(op: Op) -> bool:
    """Tell whether an op may wrap by mistake. A cast to under 32 bits is taken to be meant."""
    if op.name == "arith.trunci":
        return op.result.type.bits == 32
    return op.name in _GROWING and 1 < op.result.type.bits <= 32


def _hashes(op: Op) -> bool:
    if op.name == "arith.cmpi":
        return op.keyword in ("eq", "ne")
    is_logic = op.name in ("arith.andi", "arith.ori") and op.result.type.bits == 1
    return not (is_logic or op.name in _GROWING or op.name in _OF_QUANTITIES)


def constant(op: Op) -> Tile:
    if op.literal in ("true", "false"):
        return Tile(np.int64(op.literal == "true"))
    if op.result.type.is_integer and op.literal.lstrip("-").isdigit():
        return Tile(np.int64(op.literal))
    if "[" not in op.literal and (bits := floats.constant_bits(op.result)) is not None:
        return Tile(np.int64(bits.constant))
    return Tile(fingerprint(salt(op.literal)), False)


def float_bits(number: Numbers, kind: Type) -> Numbers:
    rounded = np.asarray(number).astype(floats.TYPES[kind.element])
    return rounded.view(f"i{kind.element_bytes}").astype(np.int64)


def _known_anyway(op: Op, *given: Tile) -> Numbers:
    """Return where an op's result follows from only some of its operands."""
    if op.name == "arith.select":
        flag, yes, no = given
        return flag.known & np.where(flag.data, yes.known, no.known)
    if op.name in ("arith.andi", "arith.muli"):
        deciding = 0
    elif op.name == "arith.ori" and op.result.type.bits == 1:
        deciding = 1
    else:
        return False
    a, b = (x.known & (x.data == deciding) for x in given)
    return a | b


def _unknown_result(op: Op, seed: Numbers, given: tuple[Tile, ...]) -> Numbers:
    mixed = fingerprint(seed, *(x.data for x in given))
    if op.name != "arith.select":
        return mixed
    flag, yes, no = given
    return np.where(flag.known, np.where(flag.data, yes.data, no.data), mixed)


def _quotient(a: Numbers, b: Numbers) -> Numbers:
    """Divide, rounding towards zero."""
    return (a - np.fmod(a, b)) // b


def _integer_formula(op: Op) -> Formula | None:
    if op.name in _SIGNED:
        return _SIGNED[op.name]
    if not op.operands or not op.operands[0].type.element:
        return None
    kind = op.operands[0].type
    bits = kind.bits
    if op.name in _UNSIGNED:
        function = _UNSIGNED[op.name]
        return lambda *given: function(*(_natural(x, bits) for x in given)).astype(np.int64)
    match op.name:
        case "tt.addptr":
            size = kind.pointee_bytes
            return lambda pointer, offset: pointer + offset * size
        case "tt.mulhiui" if bits == 32:
            return lambda a, b: unsigned(a, 32) * unsigned(b, 32) >> 32
        case "arith.extsi":
            return operator.neg if bits == 1 else operator.pos
        case "arith.extui":
            return lambda x: _not_negative(x, bits)
        case "arith.cmpi":
            relation = getattr(operator, op.keyword[-2:])
            if op.keyword[0] != "u":
                return lambda a, b: relation(a, b).astype(np.int64)
            return lambda *pair: relation(*(_not_negative(x, bits) ^ _SIGN for x in pair)).astype(
                np.int64
            )
    return None


def _not_negative(numbers: Numbers, bits: int) -> Numbers:
    """Read numbers as unsigned. Those above the type's range have overflowed, and stay."""
    return np.where(numbers < 0, unsigned(numbers, bits), numbers)


def _natural(numbers: Numbers, bits: int) -> Numbers:
    return unsigned(numbers, bits).astype(np.uint64)


def _float_formula(op: Op) -> Formula | None:
    kinds = [x.type for x in op.operands]
    result = op.result.type
    function = floats.function_of(op)
    if not function or not all(x.is_integer or x.element in floats.TYPES for x in (*kinds, result)):
        return None

    def number(data: Numbers, kind: Type) -> Numbers:
        if kind.is_integer:
            return unsigned(data, kind.bits) if op.name == "arith.uitofp" else data
        return data.astype(f"i{kind.element_bytes}").view(floats.TYPES[kind.element])

    def formula(*given: Numbers) -> Numbers:
        found = np.asarray(function(*map(number, given, kinds)))
        return found.astype(np.int64) if result.is_integer else float_bits(found, result)

    return formula


_SIGNED: dict[str, Formula] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": _quotient,
    "arith.remsi": np.fmod,
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": lambda a, b: -(-a // b),
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.shli": operator.lshift,
    "arith.shrsi": operator.rshift,
    "arith.trunci": operator.pos,
    "arith.select": np.where,
    "math.absi": np.abs,
}
_UNSIGNED: dict[str, Formula] = {
    "arith.divui": operator.floordiv,
    "arith.remui": operator.mod,
    "arith.minui": np.minimum,
    "arith.maxui": np.maximum,
    "arith.shrui": operator.rshift,
}
