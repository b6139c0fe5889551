"""Integers that are known only when the kernel runs. Using one writes the trace."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NoReturn, SupportsIndex

from gpusim.support.diagnostics import InputError
from gpusim.support.integers import is_power_of_two
from gpusim.trace import arithmetic
from gpusim.trace.arithmetic import OPERATORS, Operator
from gpusim.trace.emitter import Emitter

_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1, "|": 0, "^": 0, "<<": 0, ">>": 0}
_COMMUTATIVE = ("+", "*", "&", "|", "^")


def _method(symbol: Operator, swapped: bool = False) -> Any:
    if swapped:
        return lambda self, other: combine(symbol, other, self)
    return lambda self, other: combine(symbol, self, other)


class Value:
    """A register of the trace. It does integer arithmetic and comparisons, which give 0 or 1."""

    __array_ufunc__ = None

    def __init__(self, emitter: Emitter[Value], register: str, token: str | None = None) -> None:
        self.emitter = emitter
        self.register = register
        self.token = token
        """The load that brings the value: its first use waits for it."""

    __add__ = _method("+")
    __radd__ = _method("+", True)
    __sub__ = _method("-")
    __rsub__ = _method("-", True)
    __mul__ = _method("*")
    __rmul__ = _method("*", True)
    __floordiv__ = _method("//")
    __rfloordiv__ = _method("//", True)
    __mod__ = _method("%")
    __rmod__ = _method("%", True)
    __and__ = _method("&")
    __rand__ = _method("&", True)
    __or__ = _method("|")
    __ror__ = _method("|", True)
    __xor__ = _method("^")
    __rxor__ = _method("^", True)
    __lshift__ = _method("<<")
    __rlshift__ = _method("<<", True)
    __rshift__ = _method(">>")
    __rrshift__ = _method(">>", True)
    __lt__ = _method("<")
    __gt__ = _method("<", True)
    __le__ = _method("<=")
    __ge__ = _method("<=", True)
    __eq__ = _method("==")
    __ne__ = _method("!=")

    def __neg__(self) -> Int:
        return combine("-", 0, self)

    def __invert__(self) -> Int:
        return combine("-", -1, self)

    def __abs__(self) -> Int:
        return combine("max", self, -self)

    def __divmod__(self, other: Int) -> tuple[Int, Int]:
        return combine("//", self, other), combine("%", self, other)

    def __truediv__(self, other: object) -> NoReturn:
        raise InputError("traced values are integers: use //, * and <<, not / and **")

    __rtruediv__ = __pow__ = __rpow__ = __truediv__

    def __bool__(self) -> NoReturn:
        raise InputError(
            "this value is known only when the kernel runs: use `with k.when(...)` for `if`, "
            "& and | for `and` and `or`, and gpusim.minimum and gpusim.maximum for min and max"
        )

    def __index__(self) -> NoReturn:
        raise InputError(
            "this value is known only when the kernel runs: use k.range for `range` and k.table "
            "for a list, and keep sizes constant"
        )


Int = int | Value


def _in_place(symbol: Operator) -> Any:
    def update(self: Variable, other: Int) -> Variable:
        self.set(combine(symbol, self, other))
        return self

    return update


class Variable(Value):
    """A value that loops and branches may change, by `.set(...)` or by `+=` and its like."""

    __iadd__ = _in_place("+")
    __isub__ = _in_place("-")
    __imul__ = _in_place("*")
    __ifloordiv__ = _in_place("//")
    __imod__ = _in_place("%")
    __iand__ = _in_place("&")
    __ior__ = _in_place("|")
    __ixor__ = _in_place("^")
    __ilshift__ = _in_place("<<")
    __irshift__ = _in_place(">>")

    def set(self, value: Int) -> None:
        self.emitter.move(self.register, value)


class Indexed:
    """Takes traced indices. Python would iterate over it for ever, through `__getitem__`."""

    def __iter__(self) -> NoReturn:
        raise InputError(f"a {type(self).__name__} is not a list: index it in a loop")


def constant(value: SupportsIndex) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"expected a whole number, not {value!r}") from None


def extents(name: str, shape: SupportsIndex | Iterable[SupportsIndex]) -> tuple[int, ...]:
    """A shape, which may be given as one number."""
    sizes = tuple(map(constant, shape if isinstance(shape, Iterable) else [shape]))
    if min(sizes, default=1) < 1:
        raise InputError(f"{name}: every size must be at least 1, not {sizes}")
    return sizes


def current(value: Int) -> Int:
    """A variable's value now, which later changes to it leave alone."""
    return combine("+", value, 0) if isinstance(value, Variable) else value


def combine(symbol: Operator, a: Int, b: Int) -> Int:
    """`a symbol b`: folded where that is possible, else a new op."""
    if not isinstance(a, Value) and isinstance(b, Value) and symbol in _COMMUTATIVE:
        a, b = b, a
    if not isinstance(b, Value):
        b = constant(b)
        code = OPERATORS.index(symbol)
        if not arithmetic.defined(code, b):
            raise InputError(f"cannot compute x {symbol} {b}")
        if not isinstance(a, Value):
            return arithmetic.apply(code, constant(a), b)
        if b == _NEUTRAL.get(symbol) and not isinstance(a, Variable):
            return a
        if (symbol, b) in (("*", 0), ("&", 0), ("%", 1)):
            return 0
        if symbol in ("//", "%") and is_power_of_two(b):
            symbol, b = (">>", b.bit_length() - 1) if symbol == "//" else ("&", b - 1)
    emitter = next(side.emitter for side in (a, b) if isinstance(side, Value))
    return Value(emitter, emitter.arith(symbol, a, b))


def minimum(a: Int, b: Int) -> Int:
    return combine("min", a, b)


def maximum(a: Int, b: Int) -> Int:
    return combine("max", a, b)


def remap_xcd(index: Int, count: int, xcds: int) -> Int:
    """The tile for CTA `index` of `count`, such that each XCD gets one run of neighbours."""
    count, xcds = extents("remap_xcd's count and XCDs", (count, xcds))
    each, longer = divmod(count, xcds)
    xcd = index % xcds
    return combine("+", xcd * each + minimum(xcd, longer), index // xcds)


def where(condition: Int, yes: Int, no: Int) -> Int:
    return no + combine("!=", condition, 0) * (yes - no)
