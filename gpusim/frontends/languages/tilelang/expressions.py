"""Evaluates the expressions of TileLang's host code."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusim.support.diagnostics import InputError


def _quotient(a: Any, b: Any) -> Any:
    """Divide as C does."""
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _quotient,
    "Mod": lambda a, b: a - _quotient(a, b) * b,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Min": min,
    "Max": max,
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "large_uint_imm": lambda low, high: high << 32 | low,
    "likely": bool,
    "isnullptr": lambda pointer: pointer is None,
    "fabs": abs,
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "exp2": lambda x: 2.0**x,
    **{
        x: getattr(math, x) for x in ("ceil", "floor", "trunc", "sqrt", "exp", "log", "log2", "pow")
    },
}


class Unbound(InputError):
    """An expression uses a variable that has no value."""

    def __init__(self, variable: Any) -> None:
        super().__init__(f"{variable.name} has no value")
        self.variable = variable


class Scope:
    """The values of variables, and of expressions over them."""

    def __init__(self) -> None:
        self.values: dict[Any, Any] = {}
        self.functions = dict(_FUNCTIONS)

    def value(self, node: Any) -> Any:
        """Return an expression's value. Raises Unbound, or InputError for an unknown operation."""
        kind = type(node).__name__
        match kind:
            case "IntImm" | "FloatImm" | "StringImm":
                return node.value
            case "Var" | "SizeVar":
                if node not in self.values:
                    raise Unbound(node)
                return self.values[node]
            case "Cast":
                return converted(self.value(node.value), str(node.dtype))
            case "And":
                return self.value(node.a) and self.value(node.b)
            case "Or":
                return self.value(node.a) or self.value(node.b)
            case "Not":
                return not self.value(node.a)
            case "Select":
                return self._chosen(node.condition, node.true_value, node.false_value)
            case "Let":
                self.values[node.var] = self.value(node.value)
                return self.value(node.body)
            case "BufferLoad":
                return self._loaded(node)
            case "Call":
                return self._called(node)
        if kind not in _BINARY:
            raise unsupported(kind)
        return _BINARY[kind](self.value(node.a), self.value(node.b))

    def _chosen(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        return self.value(if_true if self.value(condition) else if_false)

    def _loaded(self, load: Any) -> Any:
        """Read a tensor's sizes or strides, which are all that the host has in memory."""
        array = self.value(load.buffer.data)
        if type(array) is not tuple:
            raise unsupported(f"the contents of {load.buffer.name}")
        return array[self.value(load.indices[0])]

    def _called(self, call: Any) -> Any:
        name = str(getattr(call.op, "name", call.op)).rpartition(".")[2]
        if name == "if_then_else":
            return self._chosen(*call.args)
        if name == "reinterpret":
            (source,) = call.args
            return _reinterpreted(self.value(source), str(source.dtype), str(call.dtype))
        if name not in self.functions:
            raise unsupported(name)
        return self.functions[name](*map(self.value, call.args))


def converted(value: Any, dtype: str) -> Any:
    """Convert a number to a type as C does, though a float keeps its precision."""
    if dtype == "bool":
        return bool(value)
    if "float" in dtype:
        return float(value)
    if "int" not in dtype:
        return value
    bits = int(dtype.partition("int")[2])
    lowest = 0 if dtype.startswith("u") else -(1 << (bits - 1))
    return (int(value) - lowest) % (1 << bits) + lowest


def _reinterpreted(value: Any, dtype: str, wanted: str) -> Any:
    if wanted == "handle" and (dtype == "handle" or value == 0):
        return value or None
    if "handle" in (dtype, wanted):
        raise unsupported("an address as a number")
    return np.array(value, dtype).view(wanted).item()


def unsupported(what: str) -> InputError:
    return InputError(f"its host code uses {what}, which gpusim cannot evaluate")
