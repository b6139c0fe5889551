"""Integers that come through floating point from indices, arguments and small tensors."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from gpusim import symbolic
from gpusim.frontends.triton.analysis import formulas
from gpusim.frontends.triton.analysis.facts import Fact, Floating, Unknown
from gpusim.frontends.triton.analysis.memory import Memory
from gpusim.frontends.triton.analysis.tables import Array, Cases
from gpusim.frontends.triton.backend.instructions import library_function
from gpusim.frontends.triton.ttgir.accesses import GLOBAL_OPS
from gpusim.frontends.triton.ttgir.ir import CONTROL, CONVERT, Op, Value
from gpusim.symbolic import Term

TO_INTEGERS = ("arith.fptosi", "arith.fptoui", "arith.cmpf")

Table = tuple[Cases, Array]

_TYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64}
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
    """Its argument is the Unknown that stands in the way."""


def integer(op: Op, facts: Mapping[Value, Fact], memory: Memory) -> Fact:
    """The result of one of TO_INTEGERS."""
    found: dict[Value, Table] = {}

    def table(value: Value) -> Table:
        if value not in found:
            found[value] = _given(value, facts.get(value), op, memory) or _computed(
                value.op or op, table
            )
        return found[value]

    try:
        with np.errstate(all="ignore"):
            cases, values = _computed(op, table)
            return cases.tabulated(values, memory)
    except _NoTableError as error:
        cause: Unknown = error.args[0]
        return cause


def _given(value: Value, fact: Fact, user: Op, memory: Memory) -> Table | None:
    if isinstance(fact, Term):
        cases = _few([fact], user)
        return cases, cases.of(fact)
    kind = _TYPES.get(value.type.element)
    op = value.op
    if kind and op and op.name not in (*CONTROL, *GLOBAL_OPS):
        return None
    if not kind or value.sources or not isinstance(fact, Floating) or fact.value is None:
        raise _NoTableError(fact or data(user))
    if not isinstance(fact.value, Term):
        return Cases([]), np.asarray(fact.value, kind)
    cases = _few(symbolic.leaves(fact.value), user)
    return cases, cases.values(fact.value, memory).astype(f"i{value.type.element_bytes}").view(kind)


def _computed(op: Op, table: Callable[[Value], Table]) -> Table:
    kind = _TYPES.get(op.result.type.element, np.int64)
    if op.name == "arith.constant":
        return Cases([]), _constant(op, np.dtype(kind))
    if op.name in _MOVES:
        cases, values = table(op.operands[0])
        return Cases(y for x in cases.keys for y in formulas.formula(op, [x]) or ()), values
    if not (function := _function(op)):
        raise _NoTableError(data(op))
    given = [table(x) for x in op.operands]
    if op.name == "arith.uitofp" and given[0][1].min() < 0:
        raise _NoTableError(data(op))
    cases = _few([key for x, _ in given for key in x.keys], op)
    return cases, np.asarray(function(*(_aligned(*x, cases) for x in given))).astype(kind)


def _function(op: Op) -> Callable[..., Array] | None:
    if op.name == "tt.extern_elementwise":
        return _FUNCTIONS.get(library_function(op))
    if op.name != "arith.cmpf":
        return _FUNCTIONS.get(op.name.split(".")[-1])
    order = op.form.strip()[0]
    relation = _RELATIONS.get(op.form.strip()[1:3])
    if relation is None:
        return None
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), order == "u", relation(a, b))


def constant_bits(value: Value) -> Term | None:
    if not (value.op and value.op.name == "arith.constant" and value.type.element in _TYPES):
        return None
    number = _constant(value.op, np.dtype(_TYPES[value.type.element]))
    return symbolic.as_term(int(number.view(f"i{number.itemsize}")))


def _constant(op: Op, kind: np.dtype[np.generic]) -> Array:
    text = re.sub(r"dense<(.*)>", r"\1", op.form.strip())
    if text.startswith("0x"):
        return np.asarray(int(text, 16), f"u{kind.itemsize}").view(kind)
    return np.asarray(float(text), kind)


def _aligned(own: Cases, values: Array, cases: Cases) -> Array:
    padded = values.reshape(values.shape + (1,) * (len(cases.keys) - len(own.keys)))
    return np.moveaxis(padded, range(len(own.keys)), [cases.keys.index(x) for x in own.keys])


def _few(keys: list[Term], op: Op) -> Cases:
    if not (cases := Cases(keys)).are_few:
        raise _NoTableError(Floating(f"floating-point work on too many values ({op.source})"))
    return cases


def data(op: Op) -> Floating:
    return Floating(f"floating-point data ({op.source})")
