"""A number for each lane of a warp, which compiled code works on with the host's SIMD units.

A `Vector` has the operators of an integer, and mixes with integers. A comparison gives 0 or 1 in
each lane. So a function that is written for Python's integers can be compiled for vectors as it is.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typeconv import Conversion
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, lower_cast, models, overload, register_model

from gpusim.engine.core.native import OPTIONS, element
from gpusim.engine.core.state import Rows, Word
from gpusim.trace.lane_arithmetic import LANES, where

Vector = Any

_WIDE = ir.VectorType(ir.IntType(64), LANES)
_STORED = ir.VectorType(ir.IntType(32), LANES)
_BITS = ir.VectorType(ir.IntType(1), LANES)
_ZEROS = ir.Constant(_WIDE, None)
_ARITHMETIC = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.lshift: "shl",
    operator.rshift: "ashr",
}
_COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.eq: "==",
    operator.ne: "!=",
    operator.ge: ">=",
    operator.gt: ">",
}


class _VectorType(types.Type):  # type: ignore[misc]
    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Integer) else None


_VECTOR = _VectorType("Vector")


@register_model(_VectorType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _WIDE)


@lower_cast(types.Integer, _VectorType)  # type: ignore[untyped-decorator]
@lower_cast(types.IntegerLiteral, _VectorType)  # type: ignore[untyped-decorator]
def _splat(context: Any, builder: Any, source: Any, _: Any, value: Any) -> Any:
    number = context.cast(builder, value, source, types.int64)
    first = builder.insert_element(_ZEROS, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, _ZEROS, ir.Constant(_STORED, None))


def _define(function: Any, arity: int, generate: Callable[..., Any]) -> None:
    """Give vectors an operator. `generate` takes LLVM's builder and the operands."""

    class Typing(templates.AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, _: Any) -> Any:
            return _VECTOR(*[_VECTOR] * arity) if _VECTOR in args else None

    templates.infer_global(function)(Typing)
    lower = lower_builtin(function, *[_VectorType] * arity)
    lower(lambda _, builder, __, args: generate(builder, *args))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.zext(builder.icmp_signed(sign, a, b), _WIDE)


for _function, _name in _ARITHMETIC.items():
    _define(_function, 2, _arithmetic(_name))
for _function, _sign in _COMPARISONS.items():
    _define(_function, 2, _comparison(_sign))
_define(operator.neg, 1, lambda builder, a: builder.sub(_ZEROS, a))
_define(operator.invert, 1, lambda builder, a: builder.not_(a))


def _choose(_: Any, condition: Any, if_so: Any, if_not: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.icmp_signed("!=", args[0], _ZEROS), args[1], args[2])

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate


_select = intrinsic(_choose)


@overload(where, jit_options=OPTIONS | {"forceinline": True})
def _where(condition, if_so, if_not):  # type: ignore[no-untyped-def]
    return lambda condition, if_so, if_not: _select(condition, if_so, if_not)


def _spread(_: Any, value: Any) -> Any:
    return _VECTOR(_VECTOR), lambda _, __, ___, args: args[0]


spread: Callable[[int], Vector] = intrinsic(_spread)
"""Return a vector with the same number in every lane."""


def _pointer(context: Any, builder: Any, rows: Any, args: Any) -> Any:
    return builder.bitcast(element(context, builder, rows.dtype, *args[:2]), _STORED.as_pointer())


def _load(_: Any, rows: Any, first: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.zext(builder.load(_pointer(context, builder, rows, args), align=4), _WIDE)

    return _VECTOR(rows, types.intp), generate


load: Callable[[Rows[Word], int], Vector] = intrinsic(_load)
"""Read a word for each lane, from row `first` on."""


def _store(_: Any, rows: Any, first: Any, value: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, rows, args)
        chosen = builder.bitcast(builder.trunc(args[3], ir.IntType(LANES)), _BITS)
        new = builder.trunc(args[2], _STORED)
        is_whole = builder.icmp_signed("==", args[3], ir.IntType(64)((1 << LANES) - 1))
        with builder.if_else(is_whole) as (whole, part):
            with whole:  # This need not wait for the old words.
                builder.store(new, pointer, align=4)
            with part:
                old = builder.load(pointer, align=4)
                builder.store(builder.select(chosen, new, old), pointer, align=4)
        return context.get_dummy_value()

    return types.none(rows, types.intp, _VECTOR, types.int64), generate


store: Callable[[Rows[Word], int, Vector, int], None] = intrinsic(_store)
"""Write the low word of each of the lanes in a mask, from row `first` on."""


def _nonzero(_: Any, value: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.icmp_signed("!=", args[0], _ZEROS), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(_VECTOR), generate


nonzero: Callable[[Vector], int] = intrinsic(_nonzero)
"""Return a bit for each lane that is not zero."""


def _of_lane(_: Any, value: Any, lane: Any) -> Any:
    return types.int64(_VECTOR, types.int64), lambda _, builder, __, args: builder.extract_element(
        *args
    )


of_lane: Callable[[Vector, int], int] = intrinsic(_of_lane)
"""Return the number in one lane."""
