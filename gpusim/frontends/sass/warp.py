"""The meanings of the instructions that look beyond one lane, or that multiply matrices."""

import re

from gpusim.frontends.sass import expressions as x
from gpusim.frontends.sass import operands as o
from gpusim.frontends.sass.constants import SHARED_SIZE
from gpusim.frontends.sass.expressions import UNKNOWN, A, B, Expression
from gpusim.frontends.sass.listing import Instruction
from gpusim.frontends.sass.meaning import Meaning
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import (
    EQUAL,
    GREATER,
    LANES,
    LESS,
    TRUE,
    Given,
    Operator,
    Reduction,
)
from gpusim.trace.ops.machine import LOCAL_WINDOW, SHARED_WINDOW

ACTIVE = x.compute(Operator.BALLOT, TRUE)
"""A bit for each lane that runs the instruction."""
_LANE = x.given(Given.LANE)
IS_FIRST_LANE = x.compare(EQUAL, _LANE, x.compute(Operator.FIRST, _LANE))
_OWN_BIT = x.shift_left(1, _LANE)
_BELOW = x.add(_OWN_BIT, -1)
_SPECIAL: dict[str, Expression] = {
    "SRZ": 0,
    "SR_CgaSize": 0,  # This picks the preferred shape of cluster over the fallback.
    "SR_VIRTCFG": 64 << 8,
    "SR_SMEMSZ": f"c{SHARED_SIZE}",
    "SR_TID.X": x.given(Given.THREAD_X),
    "SR_TID.Y": x.given(Given.THREAD_Y),
    "SR_TID.Z": x.given(Given.THREAD_Z),
    "SR_CTAID.X": x.given(Given.CTA_X),
    "SR_CTAID.Y": x.given(Given.CTA_Y),
    "SR_CTAID.Z": x.given(Given.CTA_Z),
    "SR_CgaCtaId": x.given(Given.CLUSTER_RANK),
    "SR_VIRTUALSMID": x.given(Given.SM),
    "SR_VIRTID": x.shift_left(x.given(Given.WARP_SLOT), 8),
    "SR_CLOCKLO": x.given(Given.CYCLES),
    "SR_LANEID": _LANE,
    "SR_EQMASK": _OWN_BIT,
    "SR_LTMASK": _BELOW,
    "SR_LEMASK": x.logic(A | B, _BELOW, _OWN_BIT),
    "SR_GEMASK": x.invert(_BELOW),
    "SR_GTMASK": x.logic(~(A | B), _BELOW, _OWN_BIT),
    "SR_SWINHI": SHARED_WINDOW,
    "SR_LWINHI": LOCAL_WINDOW,
}
_DTYPES = {
    "BF16": "bf16",
    "TF32": "tf32",
    "E4M3": "fp8",
    "E5M2": "fp8",
    "E3M2": "fp6",
    "E2M3": "fp6",
    "E2M1": "fp4",
    "S8": "int8",
    "U8": "int8",
}


def special_register(i: Instruction) -> Meaning:
    """S2R, S2UR and CS2R, which reads a pair unless it is marked 32."""
    target, name = i.operands
    value = _SPECIAL.get(name, UNKNOWN)
    if i.opcode.startswith("CS2") and not i.has("32"):
        return Meaning().set(target, value, UNKNOWN if value == UNKNOWN else 0)
    return Meaning().set(target, value)


def to_uniform(i: Instruction) -> Meaning:
    *differ, target, source = i.operands
    meaning = Meaning().set(target, x.compute(Operator.FIRST, o.word(source)))
    return meaning.set(differ[0], 0) if differ else meaning


def shuffle(i: Instruction) -> Meaning:
    """SHFL, as the PTX ISA defines shfl.sync."""
    in_range, target, value, amount, control = i.operands
    step = x.both(o.word(amount), 31)
    segment = x.both(x.shift_right(o.word(control), 8), 31)
    edge = x.choose(segment, _LANE, x.both(o.word(control), 31))
    source = {
        "IDX": x.choose(segment, _LANE, step),
        "UP": x.add(_LANE, x.negate(step)),
        "DOWN": x.add(_LANE, step),
        "BFLY": x.logic(A ^ B, _LANE, step),
    }[i.modifiers[0]]
    is_valid = x.compare(EQUAL | (GREATER if i.has("UP") else LESS), source, edge, signed=True)
    if edge == 31 and i.has("IDX", "BFLY"):
        is_valid = TRUE
    taken = x.compute(Operator.SHUFFLE, o.word(value), x.choose(is_valid, source, _LANE))
    return Meaning().set(in_range, is_valid).set(target, taken)


def _ballot(i: Instruction, predicate: Expression = TRUE) -> Expression:
    """Return a bit for each lane in which both a predicate and the instruction's guard hold."""
    return x.compute(Operator.BALLOT, x.both(predicate, o.predicate(i.guard)))


def vote(i: Instruction) -> Meaning:
    *bits, verdict, voter = i.operands
    ballot = _ballot(i, o.predicate(voter))
    anyone = x.is_nonzero(ballot)
    everyone = x.compare(EQUAL, ballot, _ballot(i))
    agree = x.logic(A | ~B, everyone, anyone)
    meaning = Meaning().set(verdict, {"ANY": anyone, "ALL": everyone, "EQ": agree}[i.modifiers[0]])
    return meaning.set(bits[0], ballot) if bits else meaning


def elect(i: Instruction) -> Meaning:
    chosen, leader = i.operands[:2]
    if i.guard == "PT":
        return Meaning().set(chosen, IS_FIRST_LANE).set(leader, x.compute(Operator.FIRST, _LANE))
    first = x.compute(Operator.HIGHEST_BIT, x.both(_ballot(i), x.negate(_ballot(i))))
    return Meaning().set(chosen, x.compare(EQUAL, _LANE, first)).set(leader, first)


def match(i: Instruction) -> Meaning:
    """MATCH, which finds the lanes that have the same value."""
    *verdict, target, source = i.operands
    words = [o.word(source, at) for at in range(2 if i.has("U64") else 1)]

    def equals_that_of(operator: Operator, *lane: int) -> Expression:
        same = [x.compare(EQUAL, word, x.compute(operator, word, *lane)) for word in words]
        return x.both(same[0], same[-1]) if same[1:] else same[0]

    if i.has("ALL"):
        agree = x.compare(EQUAL, _ballot(i, equals_that_of(Operator.FIRST)), _ballot(i))
        return Meaning().set(verdict[0], agree).set(target, x.both(agree, _ballot(i)))
    bits = (x.both(equals_that_of(Operator.SHUFFLE, lane), 1 << lane) for lane in range(LANES))
    return Meaning().set(target, x.both(x.add(*bits), _ballot(i)))


def reduction_of(i: Instruction, default: Reduction) -> Reduction:
    """Return the reduction that an instruction's modifiers name."""
    signed = "_SIGNED" if i.has("S32") else ""
    names = {
        "SUM": "ADD",
        "MIN": f"MIN{signed}",
        "MAX": f"MAX{signed}",
        "EXCH": "EXCHANGE",
        "CAS": "EXCHANGE",
        "CAST": "EXCHANGE",
        "INC": "INCREMENT",
        "DEC": "DECREMENT",
    }
    named = (names.get(name, name) for name in i.modifiers)
    return next((Reduction[name] for name in named if name in Reduction.__members__), default)


def reduce(i: Instruction) -> Meaning:
    target, source = i.operands
    if i.has("F32"):
        return Meaning().set(target, UNKNOWN)
    reduction = int(reduction_of(i, Reduction.AND))
    return Meaning().set(target, x.compute(Operator.REDUCE, o.word(source), reduction))


def _dtype(i: Instruction) -> str:
    return next((_DTYPES[name] for name in i.modifiers if name in _DTYPES), "fp16")


def _accumulator_words(i: Instruction, elements: int) -> int:
    """Return the registers in which each lane holds its share of so many accumulators."""
    halves = i.has("F16") and not i.has("F32")
    return elements // 32 // (2 if halves else 1)


def mma(i: Instruction) -> Meaning:
    """HMMA, IMMA, QMMA, OMMA and BMMA, whose shape is written as 16816 for m16 n8 k16."""
    shape = next(filter(None, (re.fullmatch(r"(16|8)8(\d+)", name) for name in i.modifiers)), None)
    if not shape:
        raise ValueError("it has no shape that gpusim knows")
    m = int(shape[1])
    k = int(shape[2]) // (2 if i.has("SP") else 1)  # A sparse product takes a dense half's time.
    dtype = _dtype(i)
    if i.opcode == "QMMA":  # Narrower types run at the rate of fp8 here.
        dtype = "fp8"
    elif i.opcode == "BMMA":  # Eight bits are counted as one int8.
        dtype = "int8"
        k //= 8
    meaning = Meaning(flops=2 * m * 8 * k, dtype=dtype)
    return meaning.set(i.operands[0], *[UNKNOWN] * _accumulator_words(i, m * 8))


def double_mma(i: Instruction) -> Meaning:
    m, n, k = map(int, i.modifiers[0].split("x"))
    return Meaning(flops=2 * m * n * k).set(i.operands[0], *[UNKNOWN] * (2 * m * n // LANES))


def warpgroup_mma(i: Instruction) -> Meaning:
    m, n, k = map(int, next(name for name in i.modifiers if "x" in name).split("x"))
    fields = {
        "m": m,
        "n": n,
        "k": k // (2 if i.has("SP") else 1),
        "dtype": _dtype(i),
        "a_in_registers": not i.operands[1].startswith("gdesc"),
    }
    meaning = Meaning(action=ops.WarpMma, fields=fields, closes_mma_group=i.operands[-1] == "gsb0")
    return meaning.set(i.operands[0], *[UNKNOWN] * _accumulator_words(i, m * n // 4))
