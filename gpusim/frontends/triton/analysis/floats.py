"""Finds integers that come through floating point, from indices, arguments and small tensors.

Terms cannot express floating point. So the ops are run in NumPy for every value that their inputs
can take, and the resulting integers become a table.
"""

from collections.abc import Callable, Mapping

import numpy as np

from gpusim import symbolic
from gpusim.frontends.triton.analysis import formulas
from gpusim.frontends.triton.analysis.facts import Fact, Floating
from gpusim.frontends.triton.analysis.memory import Memory
from gpusim.frontends.triton.analysis.tables import Array, Cases
from gpusim.frontends.triton.backend.instructions import library_function
from gpusim.frontends.triton.ttgir.accesses import GLOBAL_OPS, access_of
from gpusim.frontends.triton.ttgir.ir import (
    CONSTANT,
    CONTROL,
    CONVERT,
    Module,
    Op,
    Value,
    reached,
    walk,
)
from gpusim.symbolic import Term

TO_INTEGERS = ("arith.fptosi", "arith.fptoui", "arith.cmpf")

Table = tuple[Cases, Array]
"""A value in each case of the integers that it depends on."""

TYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64}
_SAME_BITS = ("tt.bitcast", "tt.splat", CONVERT)
_MOVES = ("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.trans", CONVERT)
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("sitofp", "extf", "truncf", "fptosi", "fptoui"), np.asarray),
    "uitofp": np.asarray,
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "precise_divf": np.divide,
    "negf": np.negative,
    "absf": np.abs,
    "minnumf": np.fmin,
    "maxnumf": np.fmax,
    "minimumf": np.minimum,
    "maximumf": np.maximum,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "nearbyint": np.rint,
    "sqrt": np.sqrt,
    "precise_sqrt": np.sqrt,
    "select": np.where,
}
_RELATIONS: dict[str, Callable[..., Array]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


class _NoTableError(Exception):
    """A value cannot be tabulated, because of the fact `cause`."""

    def __init__(self, cause: Fact) -> None:
        self.cause = cause


def data(op: Op) -> Floating:
    """Return the fact of an op's floating-point result."""
    return Floating(f"floating-point data ({op.source})")


def integer(op: Op, facts: Mapping[Value, Fact], memory: Memory) -> Fact:
    """Return the result of one of `TO_INTEGERS` as a look-up, or the reason why it has none."""
    found: dict[Value, Table] = {}

    def table(value: Value) -> Table:
        if value not in found:
            given = _given(value, facts.get(value), op, memory)
            found[value] = given or _computed(value.op or op, table)
        return found[value]

    try:
        with np.errstate(all="ignore"):
            cases, values = _computed(op, table)
            return cases.tabulated(values, memory)
    except _NoTableError as error:
        return error.cause


def _given(value: Value, fact: Fact, user: Op, memory: Memory) -> Table | None:
    """Tabulate an integer, an argument or a load. Return None for the result of arithmetic."""
    if isinstance(fact, Term):
        cases = _few([fact], user)
        return cases, cases.of(fact)
    kind = TYPES.get(value.type.element)
    op = value.op
    if kind and op and op.name not in (*CONTROL, *GLOBAL_OPS):
        return None
    if not kind or value.sources or not isinstance(fact, Floating) or fact.value is None:
        raise _NoTableError(fact or data(user))
    if not isinstance(fact.value, Term):
        return Cases([]), np.asarray(fact.value, kind)
    cases = _few(symbolic.leaves(fact.value), user)
    bits = cases.values(fact.value, memory).astype(f"i{value.type.element_bytes}")
    return cases, bits.view(kind)


def _computed(op: Op, table: Callable[[Value], Table]) -> Table:
    """Tabulate an op's result from the tables of its operands."""
    kind = TYPES.get(op.result.type.element, np.int64)
    if op.name == CONSTANT:
        return Cases([]), _constant(op, np.dtype(kind))
    if op.name in _MOVES:
        cases, values = table(op.operands[0])
        moved = [new for key in cases.keys for new in formulas.formula(op, [key]) or ()]
        return Cases(moved), values
    function = function_of(op)
    if function is None:
        raise _NoTableError(data(op))
    given = [table(x) for x in op.operands]
    if op.name == "arith.uitofp" and given[0][1].min() < 0:
        raise _NoTableError(data(op))
    cases = _few([key for own, _ in given for key in own.keys], op)
    operands = [_aligned(own, values, cases) for own, values in given]
    return cases, np.asarray(function(*operands)).astype(kind)


def function_of(op: Op) -> Callable[..., Array] | None:
    """Return NumPy's form of a floating-point op, if it gives exactly what the GPU does."""
    if op.name == "tt.extern_elementwise":
        return _FUNCTIONS.get(library_function(op))
    if op.name != "arith.cmpf":
        return _FUNCTIONS.get(op.name.split(".")[-1])
    true_of_nan = op.keyword[0] == "u"  # as in `ult`, which is "unordered or less than"
    relation = _RELATIONS.get(op.keyword[1:3])
    if relation is None:
        return None
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), true_of_nan, relation(a, b))


def constant_bits(value: Value) -> Term | None:
    """Return the bits of a floating-point constant, or None for any other value."""
    if not (value.op and value.op.name == CONSTANT and value.type.element in TYPES):
        return None
    number = _constant(value.op, np.dtype(TYPES[value.type.element]))
    return symbolic.as_term(int(number.view(f"i{number.itemsize}")))


def _constant(op: Op, kind: np.dtype[np.generic]) -> Array:
    text = op.literal
    if text.startswith("0x"):
        return np.asarray(int(text, 16), f"u{kind.itemsize}").view(kind)
    return np.asarray(float(text), kind)


def _aligned(own: Cases, values: Array, cases: Cases) -> Array:
    """Reshape an array over its own cases so that it broadcasts over `cases`, which has more."""
    padded = values.reshape(values.shape + (1,) * (len(cases.keys) - len(own.keys)))
    return np.moveaxis(padded, range(len(own.keys)), [cases.keys.index(x) for x in own.keys])


def _few(keys: list[Term], op: Op) -> Cases:
    cases = Cases(keys)
    if not cases.are_few:
        raise _NoTableError(Floating(f"floating-point work on too many values ({op.source})"))
    return cases


def extremes(module: Module) -> set[Value]:
    """Return the floats of atomic maxima and minima, which Triton splits in two by their sign."""
    unsigned = [op for op in walk(module.body.ops) if op.keyword.startswith("um")]
    operands = [access.data for access in map(access_of, unsigned) if access and access.data]
    return {value for value in reached(operands, _SAME_BITS) if not value.type.is_integer}


def is_sign_of(op: Op, floats: set[Value]) -> bool:
    """Tell whether an op shifts all but the sign bit out of one of these floats."""
    if op.name != "arith.shrui" or op.operands[1].literal != str(op.result.type.bits - 1):
        return False
    return not floats.isdisjoint(reached(op.operands[:1], _SAME_BITS))
