"""Turns a user's arguments into those of a call on a GPU, whose tensors have given addresses."""

import copy
import ctypes
import dataclasses
import inspect
import struct
from collections.abc import Callable, Mapping
from typing import Any

import cutlass
import numpy as np
from cuda.bindings.driver import CUstream  # type: ignore[import-untyped, import-not-found, unused-ignore]
from cutlass import cute
from cutlass._mlir import ir
from cutlass.base_dsl.runtime.jit_arg_adapters import is_arg_annotation_constexpr
from cutlass.cute import runtime

from gpusim.frontends.languages.cute import tensors
from gpusim.frontends.tensor_spec import TensorSpec, is_tensor
from gpusim.support.diagnostics import InputError

_ALIGNMENT = 16
"""What TMA and the widest accesses need."""
_POINTER_BYTES = 1 << 32
"""The size that is given to the memory behind a bare pointer."""


class Arguments:
    """The arguments of one call of a `cute.jit` function."""

    def __init__(self, bound: inspect.BoundArguments) -> None:
        self.tensors: dict[str, TensorSpec] = {}
        self.caveats: list[str] = []
        self._bound = copy.copy(bound)
        self._bound.arguments = {}
        self._wrapped: dict[str, Any] = {}
        self._dynamic: list[str] = []
        for number, (name, value) in enumerate(bound.arguments.items()):
            annotation = bound.signature.parameters[name].annotation
            if not is_arg_annotation_constexpr(annotation, name, number, None):
                self._dynamic.append(name)
                value = self._argument(name, value, annotation)
            self._bound.arguments[name] = value
        self.tensors.update(tensors.specs_of_wrapped(self._wrapped))

    def at(self, addresses: Mapping[str, int]) -> inspect.BoundArguments:
        """Return the arguments with each tensor at its address."""
        placed = copy.copy(self._bound)
        placed.arguments = dict(self._bound.arguments)
        for name in self._dynamic:
            placed.arguments[name] = _mapped(
                name,
                placed.arguments[name],
                lambda _, x: x.at(addresses) if type(x) is _Place else x,
            )
        return placed

    def at_run_time(self, placed: inspect.BoundArguments) -> inspect.BoundArguments:
        """Leave out the arguments that are compiled in."""
        kept = [placed.signature.parameters[name] for name in self._dynamic]
        arguments = {name: placed.arguments[name] for name in self._dynamic}
        return inspect.BoundArguments(inspect.Signature(kept), arguments)

    def _argument(self, name: str, value: Any, annotation: Any) -> Any:
        if value is None and _is_annotated(annotation, "CUstream"):
            return CUstream(0)
        is_pointer = _is_annotated(annotation, "Pointer")
        return _mapped(name, value, lambda name, x: self._leaf(name, x, is_pointer))

    def _leaf(self, name: str, value: Any, is_pointer: bool) -> Any:
        try:
            return self._converted(name, value, is_pointer)
        except InputError as error:
            raise InputError(f"argument {name}: {error}") from None

    def _converted(self, name: str, value: Any, is_pointer: bool) -> Any:
        if isinstance(value, runtime._FakeStream):
            return CUstream(0)
        if isinstance(value, runtime._Pointer):
            self.tensors[name] = TensorSpec(_POINTER_BYTES, "uint8")
            self.caveats.append(
                f"The pointer {name} is taken to lead to 4 GiB of its own, with unknown contents. "
                "Pass a tensor in its place to say more."
            )
            return _pointer(name, value.dtype, value.memspace, value._assumed_align)
        if isinstance(value, cute.Tensor):
            self._wrapped[name] = value
            return _Place(name, lambda address: _OnDevice(value, address))
        if not is_tensor(value):
            return value
        self.tensors[name] = spec = TensorSpec.of(value)
        alignment = int(np.gcd(spec.data_ptr(), _ALIGNMENT))
        if is_pointer:
            return _pointer(name, tensors.element_type(spec), cutlass.AddressSpace.gmem, alignment)
        if hasattr(value, "__dlpack__"):  # This is what the compiler makes of an array.
            wrapped = tensors.wrapped(spec, None).mark_layout_dynamic()
        else:
            wrapped = tensors.wrapped(spec, alignment)
        return _Place(name, lambda address: _OnDevice(wrapped, address))


@dataclasses.dataclass
class _Place:
    """An argument that awaits the address of a tensor."""

    tensor: str
    make: Callable[[int], Any]

    def at(self, addresses: Mapping[str, int]) -> Any:
        return self.make(addresses[self.tensor])


def _pointer(name: str, dtype: Any, space: Any, alignment: int) -> _Place:
    return _Place(name, lambda address: runtime.make_ptr(dtype, address, space, alignment))


def _is_annotated(annotation: Any, name: str) -> bool:
    """Tell whether an annotation is the class of this name. It may still be text."""
    text = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    return text.rpartition(".")[2] == name


def _mapped(name: str, value: Any, change: Callable[[str, Any], Any]) -> Any:
    """Change each leaf of an argument, which may be made of sequences and of objects."""
    if isinstance(value, _Place | type | cute.Tensor | cute.Pointer) or is_tensor(value):
        return change(name, value)
    if isinstance(value, dict):
        return {key: _mapped(f"{name}.{key}", x, change) for key, x in value.items()}
    if hasattr(value, "_asdict"):
        return type(value)(**_mapped(name, value._asdict(), change))
    if isinstance(value, tuple | list):
        return type(value)(_mapped(f"{name}[{at}]", x, change) for at, x in enumerate(value))
    is_record = dataclasses.is_dataclass(value) or hasattr(value, "__get_mlir_types__")
    if is_record and not isinstance(value, cutlass.Numeric | runtime._FakeStream):
        changed = copy.copy(value)
        for field in _fields(value):
            member = _mapped(f"{name}.{field}", getattr(value, field), change)
            object.__setattr__(changed, field, member)  # It may be frozen.
        return changed
    return change(name, value)


def _fields(record: Any) -> list[str]:
    if dataclasses.is_dataclass(record):
        return [field.name for field in dataclasses.fields(record)]
    return list(getattr(record, "__dict__", ()))


class _OnDevice(runtime._FakeTensor):  # type: ignore[misc]
    """A tensor in global memory, with the type and the sizes of one that may lie anywhere."""

    def __init__(self, like: Any, address: int) -> None:
        super().__init__(like.element_type, tuple(like.shape), stride=tuple(like.stride))
        self._like = like
        # The host code takes the address, and then the sizes and the strides that are dynamic.
        sizes = [x for x, kept in zip(like.shape, like.dynamic_shapes_mask, strict=True) if kept]
        steps = [x for x, kept in zip(like.stride, like.dynamic_strides_mask, strict=True) if kept]
        layout = f"P{len(sizes)}i{len(steps)}{'i' if like._use_32bit_stride else 'q'}"
        self._description = ctypes.create_string_buffer(
            struct.pack(layout, address, *sizes, *steps)
        )

    @property
    def mlir_type(self) -> Any:
        return ir.Type.parse(str(self._like.mlir_type).replace(", generic", ", gmem", 1))

    def __get_mlir_types__(self) -> list[Any]:
        return [self.mlir_type]

    def __c_pointers__(self) -> list[int]:
        return [ctypes.addressof(self._description)]
