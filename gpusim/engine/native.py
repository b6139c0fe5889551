"""What lets the units be written as plain Python and run as machine code.

All state lives in NumPy arrays. Compiled code gets one pointer, to a table that holds the single
records and the arrays' addresses. So calls are cheap, nothing is reference-counted, and Python
can swap in a larger array between two events. Compiled functions cannot allocate. Set
NUMBA_BOUNDSCHECK=1 to check every index.
"""

import functools
import operator
import typing
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, lower_getattr_generic, models
from numba.extending import register_jitable as _register_jitable
from numba.extending import register_model as _register_model

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_SCALARS = {int: np.int64, float: np.float64}
_WORD = ir.IntType(64)


def compiled(function: F) -> F:
    """Make a function callable from compiled code."""
    _register_jitable(**OPTIONS, forceinline=False)(function)
    return function


def inlined(function: F) -> F:
    """The same, for what runs once for every cache line."""
    _register_jitable(**OPTIONS, forceinline=True)(function)
    return function


class Rows(Protocol[T]):
    """The annotation of an array in the state. Indices do not wrap."""

    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...


@functools.cache
def dtype_of(kind: type) -> np.dtype[Any]:
    """A record with the class's `int` and `float` fields."""
    if kind in _SCALARS:
        return np.dtype(_SCALARS[kind])
    fields = typing.get_type_hints(kind).items()
    return np.dtype([(name, _SCALARS[hint]) for name, hint in fields if hint in (int, float)])


@functools.cache
def fields_of(layout: type) -> tuple[dict[str, tuple[int, np.dtype[Any], bool]], int]:
    """Each field's word in the table, type and whether it is an array; and the table's words."""
    fields = {}
    position = 0
    for name, hint in typing.get_type_hints(layout).items():
        many = typing.get_origin(hint) is Rows
        dtype = dtype_of(typing.get_args(hint)[0] if many else hint)
        fields[name] = (position, dtype, many)
        position += 2 if many else dtype.itemsize // 8
    return fields, position


class _RowsType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Rows({name})")


class _StateType(types.Type):  # type: ignore[misc]
    def __init__(self, layout: type) -> None:
        self.fields = {
            name: (position, _RowsType(name, from_dtype(dtype)) if many else from_dtype(dtype))
            for name, (position, dtype, many) in fields_of(layout)[0].items()
        }
        super().__init__(layout.__name__)


@_register_model(_RowsType)
@_register_model(_StateType)
class _Pointer(models.PrimitiveModel):  # type: ignore[misc]
    """Both are a pointer into the table: to its start, or to one array's address and length."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _WORD.as_pointer())


def state_view(layout: type[T]) -> Callable[[Any], T]:
    """A compiled function that reads a `Memory.table` as an instance of `layout`."""
    state = _StateType(layout)

    def view(_: Any, table: Any) -> Any:
        def generate(context: Any, builder: Any, __: Any, args: Any) -> Any:
            return context.make_array(table)(context, builder, args[0]).data

        return state(table), generate

    function: Callable[[Any], T] = intrinsic(view)
    return function


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):  # type: ignore[misc]
    key = _StateType

    def generic_resolve(self, state: _StateType, name: str) -> Any:
        return state.fields[name][1] if name in state.fields else None


@templates.infer_global(operator.getitem)
@templates.infer_global(operator.setitem)
class _Indexing(templates.AbstractTemplate):  # type: ignore[misc]
    def generic(self, args: Any, _: Any) -> Any:
        rows = args[0]
        if not isinstance(rows, _RowsType) or not isinstance(args[1], types.Integer):
            return None
        if len(args) == 2:
            return rows.dtype(rows, types.intp)
        return types.none(rows, types.intp, rows.dtype)


def _element(context: Any, builder: Any, dtype: Any, entry: Any, index: Any) -> Any:
    if context.enable_boundscheck:
        length = builder.load(builder.gep(entry, [_WORD(1)]))
        cgutils.do_boundscheck(context, builder, index, length)
    address = builder.load(entry)
    address.set_metadata("invariant.load", builder.module.add_metadata([]))
    data = builder.inttoptr(address, context.get_data_type(dtype).as_pointer())
    return builder.gep(data, [index])


@lower_getattr_generic(_StateType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, state: _StateType, table: Any, name: str) -> Any:
    position, kind = state.fields[name]
    entry = builder.gep(table, [_WORD(position)])
    if isinstance(kind, _RowsType):
        return entry
    return builder.bitcast(entry, context.get_value_type(kind))


@lower_builtin(operator.getitem, _RowsType, types.Integer)  # type: ignore[untyped-decorator]
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    dtype = signature.return_type
    return context.unpack_value(builder, dtype, _element(context, builder, dtype, *args))


@lower_builtin(operator.setitem, _RowsType, types.Integer, types.Any)  # type: ignore[untyped-decorator]
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    dtype = signature.args[2]
    context.pack_value(builder, dtype, args[2], _element(context, builder, dtype, *args[:2]))
    return context.get_dummy_value()


def _prefetch(_: Any, rows: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, __: Any, args: Any) -> Any:
        pointer = _element(context, builder, rows.dtype, *args)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [builder.bitcast(pointer, cgutils.voidptr_t), word(0), word(3), word(1)]
        )
        return context.get_dummy_value()

    return types.none(rows, types.intp), generate


prefetch: Callable[[Rows[Any], int], None] = intrinsic(_prefetch)
"""Ask the host's cache for a row that is about to be used."""


def _count_bits(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


count_bits: Callable[[int], int] = intrinsic(_count_bits)


@inlined
def lowest_bit(value: int) -> int:
    return count_bits((value & -value) - 1)


def _keep_apart(_: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none(), generate


keep_apart: Callable[[], None] = intrinsic(_keep_apart)
"""Keep the calling function out of its callers, whose loops then keep their registers."""
