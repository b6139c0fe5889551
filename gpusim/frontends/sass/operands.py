"""Reads the operands of an instruction, such as `-R4`, `c[0x0][0x210]` or `[R2.64+0x10]`."""

import re
from typing import NamedTuple

from gpusim.frontends.sass import expressions as x
from gpusim.frontends.sass.constants import BANK_BYTES
from gpusim.frontends.sass.expressions import A, B, Expression, Pair
from gpusim.trace.lane_arithmetic import TRUE, WORD, Operator, Rounding, float_word

SIGN = 1 << 31

_REGISTER = re.compile(r"(U?R)(\d+)")
_PREDICATE = re.compile(r"!?U?P[0-6T]")
_CONSTANT = re.compile(r"c\[(0x\w+)\]\[(.*)\]")
_ZEROS = ("RZ", "URZ", "SRZ")


class Address(NamedTuple):
    low: Expression
    high: Expression
    offset: int


def is_predicate(operand: str) -> bool:
    return _PREDICATE.fullmatch(operand) is not None


def predicate(operand: str) -> Expression:
    if not is_predicate(operand):
        raise ValueError(f"{operand} is no predicate")
    name = operand.lstrip("!")
    value = TRUE if name.endswith("T") else name
    return x.invert(value) if operand.startswith("!") else value


def register(operand: str, index: int = 0) -> str | None:
    """Name the register that is `index` after an operand's. None means that writes are dropped."""
    name = operand.partition(".")[0]
    if name in (*_ZEROS, "PT", "UPT"):
        return None
    if is_predicate(name):
        return name
    found = _REGISTER.fullmatch(name)
    if not found:
        raise ValueError(f"{operand} is no register")
    return f"{found[1]}{int(found[2]) + index}"


def word(operand: str, index: int = 0) -> Expression:
    """Return word `index` of an operand, without any sign or bars around it."""
    if operand.lstrip("-").startswith("0x"):
        return (int(operand, 16) >> (32 * index)) & WORD
    bare = operand.lstrip("-~").replace("|", "")
    if bare.startswith("c["):
        place = constant_place(bare)
        if isinstance(place, int):
            return f"c{(place & ~3) + 4 * index}"
        return x.compute(Operator.CONSTANT, x.add(place, 4 * index))
    return register(bare, index) or 0


def first_bit(operand: str) -> int:
    """Return where the part of a register starts that `R4.B1` or `R4.H1` names."""
    part = re.search(r"\.([BH])(\d)$", operand)
    return int(part[2]) * (8 if part[1] == "B" else 16) if part else 0


def constant_place(operand: str) -> Expression:
    """Return the byte of constant memory that `c[bank][...]` names."""
    found = _CONSTANT.match(operand)
    if not found:
        raise ValueError(f"{operand} is no constant")
    return x.add(int(found[1], 16) * BANK_BYTES, *map(word, found[2].split("+")))


def is_negated(operand: str) -> bool:
    """Say whether a register or a constant of memory has a minus sign."""
    return operand.startswith("-") and not operand.startswith("-0x")


def integer(operand: str) -> Expression:
    """Return an integer operand, with its `-` or `~` applied."""
    if operand.startswith("~"):
        return x.invert(word(operand))
    return x.negate(word(operand)) if is_negated(operand) else word(operand)


def addend(operand: str, index: int = 0) -> Expression:
    """Return a word as an adder gets it: inverted if it is negated, when the adder also adds 1."""
    value = word(operand, index)
    return x.invert(value) if operand.startswith("~") or is_negated(operand) else value


def pair(operand: str) -> Pair:
    """Return a 64-bit operand, with its `-` or `~` applied."""
    words = addend(operand), addend(operand, 1)
    return x.add_pairs(words, carry=1) if is_negated(operand) else words


def number(operand: str) -> float | None:
    """Return the value of a floating-point literal, or None if the operand is none."""
    if operand.lstrip("+-")[0].isdigit() or operand.endswith(("INF", "NAN")):
        return float("nan") if operand.endswith("NAN") else float(operand)
    return None


def real(operand: str) -> Expression:
    """Return the bits of a single-precision operand, with its `-` and `| |` applied."""
    if not operand.startswith("0x") and (literal := number(operand)) is not None:
        return float_word(literal, Rounding.NEAREST)
    value = word(operand)
    if "|" in operand:
        value = x.both(value, SIGN - 1)
    return x.logic(A ^ B, value, SIGN) if operand.startswith("-") else value


def address(operand: str, wide: bool = False) -> Address:
    """Read the last `[...]` of an operand. With `wide`, its registers are pairs unless marked."""
    offset = 0
    terms: list[Pair] = []
    for term in operand[operand.rindex("[") + 1 : -1].split("+"):
        name, _, suffix = term.partition(".")
        if "0x" in name:
            offset += int(name, 16)
        elif name not in _ZEROS:
            scale = int(suffix[1:]) if suffix.startswith("X") else 1
            is_pair = wide and suffix != "U32"
            terms.append((x.multiply_add(word(name), scale, 0), word(name, 1) if is_pair else 0))
    if not wide:
        return Address(x.add(*(low for low, _ in terms)), 0, offset)
    low, high = terms[0] if len(terms) == 1 else x.add_pairs(*terms)
    return Address(low, high, offset)


def shared_address(operand: str) -> Expression:
    low, _, offset = address(operand)
    return x.add(low, offset)


def first_register(operand: str) -> str:
    """Return the register in `[UR8]` or `gdesc[UR8]`, which is the first of several."""
    return operand[operand.index("[") + 1 : operand.index("]")]


def label(operand: str) -> str:
    """Return the name in "`(name)"."""
    if not operand.startswith("`("):
        raise ValueError(f"{operand} is no label")
    return operand[2:-1]
