"""The builder's integers, which are known only when the kernel runs. Using one adds ops."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NoReturn, SupportsIndex

from gpusim.support.diagnostics import InputError
from gpusim.trace import arithmetic
from gpusim.trace.arithmetic import OPERATORS, Operator
from gpusim.trace.emitter import Emitter, cheapest

_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1, "|": 0, "^": 0, "<<": 0, ">>": 0}
"""For each operator, the right operand that leaves the left one as it is."""
_COMMUTATIVE = ("+", "*", "&", "|", "^")


def _method(symbol: Operator, swapped: bool = False) -> Any:
    """Make the method of `Value` for an operator."""
    if swapped:
        return lambda self, other: combine(symbol, other, self)
    return lambda self, other: combine(symbol, self, other)


class Value:
    """An integer that is known only when the kernel runs, such as `k.block_id` or a loop's index.

    It has Python's integer operators, and each use of one adds an op to the kernel. Comparisons
    give 0 or 1. It cannot stand where Python needs a number at once, as in `if` or `range`: that
    raises InputError.
    """

    __array_ufunc__ = None  # so that NumPy's integers leave their operators to this class

    def __init__(self, emitter: Emitter[Value], register: str, token: str | None = None) -> None:
        self.emitter = emitter
        self.register = register
        self.token = token
        """The token of the load that brings the value, which its first use waits for."""

    __add__ = _method("+")
    __radd__ = _method("+", swapped=True)
    __sub__ = _method("-")
    __rsub__ = _method("-", swapped=True)
    __mul__ = _method("*")
    __rmul__ = _method("*", swapped=True)
    __floordiv__ = _method("//")
    __rfloordiv__ = _method("//", swapped=True)
    __mod__ = _method("%")
    __rmod__ = _method("%", swapped=True)
    __and__ = _method("&")
    __rand__ = _method("&", swapped=True)
    __or__ = _method("|")
    __ror__ = _method("|", swapped=True)
    __xor__ = _method("^")
    __rxor__ = _method("^", swapped=True)
    __lshift__ = _method("<<")
    __rlshift__ = _method("<<", swapped=True)
    __rshift__ = _method(">>")
    __rrshift__ = _method(">>", swapped=True)
    __lt__ = _method("<")
    __gt__ = _method("<", swapped=True)
    __le__ = _method("<=")
    __ge__ = _method("<=", swapped=True)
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
    """Make the method of `Variable` for an operator such as `+=`."""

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
        """Give the variable a new value, from this point of the kernel on."""
        self.emitter.move(self.register, value)


class Indexed:
    """A base for what takes traced indices. Python would iterate over such a thing for ever."""

    def __iter__(self) -> NoReturn:
        raise InputError(f"a {type(self).__name__} is not a list: index it in a loop")


def constant(value: SupportsIndex) -> int:
    """Return a whole number that is known now, or raise InputError."""
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"expected a whole number, not {value!r}") from None


def extents(name: str, shape: SupportsIndex | Iterable[SupportsIndex]) -> tuple[int, ...]:
    """Return a shape, which may be given as one number. `name` says whose it is in an error."""
    sizes = tuple(map(constant, shape if isinstance(shape, Iterable) else [shape]))
    if min(sizes, default=1) < 1:
        raise InputError(f"{name}: every size must be at least 1, not {sizes}")
    return sizes


def current(value: Int) -> Int:
    """Return a copy of a variable that later changes leave alone, and anything else as it is."""
    return combine("+", value, 0) if isinstance(value, Variable) else value


def combine(symbol: Operator, a: Int, b: Int) -> Int:
    """Return `a symbol b`. It adds an op only if the result cannot be told without one."""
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
        symbol, b = cheapest(symbol, b)
    emitter = next(side.emitter for side in (a, b) if isinstance(side, Value))
    return Value(emitter, emitter.arith(symbol, a, b))


def minimum(a: Int, b: Int) -> Int:
    """Return the smaller of two integers, either of which may be traced."""
    return combine("min", a, b)


def maximum(a: Int, b: Int) -> Int:
    """Return the larger of two integers, either of which may be traced."""
    return combine("max", a, b)


def remap_xcd(index: Int, count: int, xcds: int) -> Int:
    """Return the tile that a CTA should take, so that each XCD gets one run of neighbouring tiles.

    AMD's GPUs deal CTAs to their XCDs in turn, and each XCD has an L2 of its own.

    Args:
        index: The CTA's index, usually `k.block_id`.
        count: The number of CTAs, and of tiles.
        xcds: The number of XCDs.

    Raises:
        InputError: If `count` or `xcds` is traced, or below 1.
    """
    count, xcds = extents("remap_xcd's count and XCDs", (count, xcds))
    each, longer = divmod(count, xcds)
    xcd = index % xcds
    return combine("+", xcd * each + minimum(xcd, longer), index // xcds)


def where(condition: Int, yes: Int, no: Int) -> Int:
    """Return `yes` if `condition` is not 0, and else `no`. Any of the three may be traced."""
    return no + combine("!=", condition, 0) * (yes - no)
