"""Reads a launch's arguments as cuTile's launcher does, by their types and their annotations."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusim.frontends.tensor_spec import TensorSpec, is_tensor
from gpusim.support.diagnostics import InputError

Describe = Callable[[Any], TensorSpec]


@dataclass(frozen=True)
class Constant:
    value: object


@dataclass(frozen=True)
class Scalar:
    value: int | float
    dtype: str


@dataclass(frozen=True)
class Array:
    name: str
    tensor: TensorSpec
    annotation: Any
    """Its `ct.ArrayAnnotation`, or None."""

    @property
    def index_dtype(self) -> str:
        return str(self.annotation.index_dtype.name) if self.annotation else "int32"

    @property
    def numbers(self) -> tuple[int, ...]:
        """What the kernel is given after its address."""
        return *self.tensor.shape, *self.tensor.strides


@dataclass(frozen=True)
class List:
    name: str
    arrays: tuple[Array, ...]


@dataclass(frozen=True)
class Group:
    """A tuple, or an instance of a dataclass."""

    kind: type
    members: tuple["Argument", ...]


Passed = Scalar | Array | List
Argument = Passed | Constant | Group


def arguments_of(kernel: Any, given: Sequence[Any], describe: Describe) -> tuple[Argument, ...]:
    function = kernel._annotated_function
    names = list(inspect.signature(function.pyfunc).parameters)
    if len(given) != len(names):
        raise InputError(f"it takes {len(names)} arguments ({', '.join(names)}), not {len(given)}")
    reader = _Reader(describe)
    return tuple(map(reader.argument, names, given, function.parameter_annotations))


def passed(arguments: Sequence[Argument]) -> Iterator[Passed]:
    """Yield the arguments that become parameters of the cubin, in order."""
    for argument in arguments:
        if isinstance(argument, Group):
            yield from passed(argument.members)
        elif not isinstance(argument, Constant):
            yield argument


def arrays_in(argument: Passed) -> tuple[Array, ...]:
    if isinstance(argument, List):
        return argument.arrays
    return (argument,) if isinstance(argument, Array) else ()


class _Reader:
    def __init__(self, describe: Describe) -> None:
        self._describe = describe

    def argument(self, name: str, given: Any, annotation: Any) -> Argument:
        is_leaf = annotation.KIND == "leaf"
        is_constant = is_leaf and annotation.constant
        if is_leaf and not is_constant and is_tensor(given):
            return self._array(name, given, annotation.array)
        if isinstance(given, tuple):
            return self._tuple(name, given, annotation)
        if not is_leaf:
            raise InputError(f"{name} must be a tuple, not {type(given).__name__}")
        if dataclasses.is_dataclass(given) and not isinstance(given, type):
            fields = (field.name for field in dataclasses.fields(given))
            members = (self.argument(f"{name}.{x}", getattr(given, x), annotation) for x in fields)
            return Group(type(given), tuple(members))
        if isinstance(given, np.number | np.bool_):
            given = given.item()
        if is_constant:
            return Constant(_plain(given))
        if isinstance(given, list):
            return self._list(name, given, annotation.list and annotation.list.element)
        return _scalar(name, given, annotation.scalar)

    def _tuple(self, name: str, given: tuple[Any, ...], annotation: Any) -> Group:
        each = getattr(annotation, "each", annotation)
        annotations = getattr(annotation, "items", [each] * len(given))
        if len(annotations) != len(given):
            raise InputError(f"{name} must have {len(annotations)} items, not {len(given)}")
        names = (f"{name}[{index}]" for index in range(len(given)))
        return Group(tuple, tuple(map(self.argument, names, given, annotations)))

    def _array(self, name: str, given: Any, annotation: Any) -> Array:
        try:
            array = Array(name, self._describe(given), annotation)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        if max(array.numbers, default=0) > np.iinfo(array.index_dtype).max:
            raise InputError(
                f"a size or a stride of {name} does not fit {array.index_dtype}; "
                "annotate it with ct.IndexedWithInt64"
            )
        return array

    def _list(self, name: str, given: list[Any], annotation: Any) -> List:
        if not given or not all(map(is_tensor, given)):
            raise InputError(f"the list {name} must hold tensors, and at least one")
        arrays = [self._array(f"{name}[{at}]", x, annotation) for at, x in enumerate(given)]
        if len({(x.tensor.dtype, x.tensor.dim()) for x in arrays}) > 1:
            raise InputError(f"the tensors of {name} differ in their type or their rank")
        return List(name, tuple(arrays))


def _plain(value: object) -> object:
    """Return a number as its built-in type, such as an IntEnum's member as an int."""
    return next((kind(value) for kind in (bool, int, float) if isinstance(value, kind)), value)


def _scalar(name: str, given: object, annotation: Any) -> Scalar:
    if isinstance(given, bool):
        return Scalar(given, "bool_")
    if isinstance(given, float):
        return Scalar(given, "float32")
    if not isinstance(given, int):
        raise InputError(
            f"{name} must be a tensor, a number, a list of tensors or a tuple, not "
            f"{type(given).__name__}; other values need the annotation ct.Constant"
        )
    dtype = annotation.dtype.name if annotation else "int32"
    if not np.iinfo(dtype).min <= given <= np.iinfo(dtype).max:
        raise InputError(f"{name}={given} does not fit {dtype}; ct.ScalarInt64 takes 64 bits")
    return Scalar(int(given), dtype)
