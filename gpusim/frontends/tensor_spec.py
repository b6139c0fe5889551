"""`TensorSpec`, the one form that a kernel's tensors are given, however the user passes them."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bits
from gpusim.trace.fields import MAX_TABLE_ENTRIES

MAX_STEERING_FLOATS = 1 << 16
"""A larger tensor of floats is data, whose values are not worth copying."""

_TORCH_NAMES = (
    (r"(?:f|fp)(16|32|64)", r"float\1"),
    ("bf16", "bfloat16"),
    (r"i(8|16|32|64)", r"int\1"),
    (r"ui?(8|16|32|64)", r"uint\1"),
    ("i1|u1|bool_", "bool"),
    ("fp8|f8e4m3fn|fp8e4nv", "float8_e4m3fn"),
    ("f8e5m2|fp8e5", "float8_e5m2"),
    ("f8e4m3fnuz|fp8e4b8", "float8_e4m3fnuz"),
    ("f8e5m2fnuz|fp8e5b16", "float8_e5m2fnuz"),
)
"""The spellings of types in Triton, MLIR, NumPy and gpusim, and PyTorch's names for them."""
_TYPE_NAME = re.compile(r"int|float|complex|^b?fp?\d|^[iu]\d|bool")


class Dtype(str):
    """An element type under PyTorch's name, with the attributes that Triton asks of a type."""

    def __new__(cls, given: object) -> "Dtype":
        name = getattr(given, "__name__", None) or str(given)
        name = name.lower().removeprefix("torch.")
        for pattern, replacement in _TORCH_NAMES:
            if found := re.fullmatch(pattern, name):
                name = found.expand(replacement)
        return super().__new__(cls, name)

    @property
    def itemsize(self) -> int:
        return 1 if self == "bool" or self.startswith("float8") else max(element_bits(self) // 8, 1)

    @property
    def is_floating_point(self) -> bool:
        return "float" in self


@dataclass(frozen=True, eq=False, init=False)
class TensorSpec:
    """A tensor without memory, to pass to a kernel: `TensorSpec((4096, 128), "bf16")`.

    It has the methods of a PyTorch tensor that launch code commonly calls, so heuristics, grid
    functions and Triton's `TensorDescriptor.from_tensor` accept it.
    """

    shape: tuple[int, ...]
    """The size along each dimension."""
    dtype: Dtype
    """The type of its elements, as a string with PyTorch's name for it."""
    strides: tuple[int, ...]
    """The distance in elements between neighbours along each dimension."""
    values: NDArray[Any] | None = field(repr=False)
    """Its contents, if they were given and could steer a kernel."""
    storage: object = field(repr=False)
    """A key that is equal for tensors that share their memory."""
    offset: int = field(repr=False)
    """The number of elements before its first one in that memory."""

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: object,
        strides: Sequence[int] | None = None,
        values: Any = None,
        *,
        storage: object = None,
        offset: int = 0,
    ) -> None:
        """Describe a tensor.

        Args:
            shape: The size along each dimension, or one size.
            dtype: The type of its elements: a name such as "bf16", or NumPy's, PyTorch's or
                Triton's type.
            strides: The strides in elements. By default the tensor is contiguous and row-major.
            values: Its contents, as anything that NumPy reads. They are needed only if they steer
                addresses or control, as a page table's do. Floats are kept only for fp16, fp32 and
                fp64 tensors of up to 65,536 elements.
            storage: Any hashable key. Tensors with equal keys are views of the same memory. By
                default the tensor has memory of its own.
            offset: The number of elements before its first one in that memory.

        Raises:
            InputError: If a size is negative or not whole, the type is unknown, or the strides or
                the values do not fit the shape and the type.
        """
        sizes = whole_numbers("a shape", [shape] if isinstance(shape, Integral) else shape)
        steps = whole_numbers("strides", row_major(sizes) if strides is None else strides)
        if len(steps) != len(sizes):
            raise InputError(f"the shape {sizes} needs {len(sizes)} strides, not {steps}")
        kind = Dtype(dtype)
        steers = values is not None and _can_steer(kind, math.prod(sizes))
        vars(self).update(  # the class is frozen
            shape=sizes,
            dtype=kind,
            strides=steps,
            values=_contents(values, sizes, kind) if steers else None,
            storage=storage or object(),
            offset=whole_numbers("an offset", [offset])[0],
        )
        self.element_size()  # refuses an unknown type

    @classmethod
    def of(cls, given: Any) -> "TensorSpec":
        """Describe an existing tensor. Arrays and PyTorch tensors keep their values and storage.

        Args:
            given: A NumPy array, a PyTorch tensor, a (shape, dtype) pair, a mapping with those two
                keys and perhaps `strides` and `values`, or any object with `shape` and `dtype`.

        Raises:
            InputError: If it is sparse, or for the reasons that the constructor gives.
        """
        if isinstance(given, TensorSpec):
            return given
        if isinstance(given, Mapping):
            return cls(given["shape"], given["dtype"], given.get("strides"), given.get("values"))
        if isinstance(given, tuple):
            return cls(*given)
        if isinstance(given, np.ndarray):
            return cls._of_array(given)
        if getattr(given, "is_sparse", False):
            raise InputError("a sparse tensor is no argument of a kernel")
        if hasattr(given, "untyped_storage"):
            return cls._of_torch(given)
        wrapped = getattr(given, "base", None)  # triton.reinterpret wraps a tensor
        strides = given.stride() if callable(getattr(given, "stride", None)) else None
        return cls(getattr(wrapped, "shape", None) or given.shape, given.dtype, strides)

    @classmethod
    def _of_array(cls, array: NDArray[Any]) -> "TensorSpec":
        owner = array.base if isinstance(array.base, np.ndarray) else array
        start, _ = np.lib.array_utils.byte_bounds(owner)
        offset = (array.ctypes.data - start) // array.itemsize
        strides = [stride // array.itemsize for stride in array.strides]
        return cls(array.shape, array.dtype, strides, array, storage=id(owner), offset=offset)

    @classmethod
    def _of_torch(cls, tensor: Any) -> "TensorSpec":
        has_values = not (tensor.is_meta or "Fake" in type(tensor).__name__)
        size = tensor.numel()
        worth_copying = _can_steer(Dtype(tensor.dtype), size) and size <= MAX_TABLE_ENTRIES
        return cls(
            tensor.shape,
            tensor.dtype,
            tensor.stride(),
            tensor.detach().cpu().numpy() if has_values and worth_copying else None,
            storage=tensor.untyped_storage()._cdata,
            offset=tensor.storage_offset(),
        )

    @property
    def end(self) -> int:
        """The number of bytes from the start of its storage to the end of its last element."""
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        span = last + 1 if all(self.shape) else 0
        return (self.offset + span) * self.dtype.itemsize

    def stride(self, dim: int | None = None) -> Any:
        """Return the stride in elements along `dim`, or all strides."""
        return self.strides if dim is None else self.strides[dim]

    def size(self, dim: int | None = None) -> Any:
        """Return the size along `dim`, or the whole shape."""
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        """Return the number of dimensions."""
        return len(self.shape)

    def element_size(self) -> int:
        """Return the bytes in one element."""
        return self.dtype.itemsize

    def numel(self) -> int:
        """Return the number of elements."""
        return math.prod(self.shape)

    def data_ptr(self) -> int:
        """Return its address as if its storage began at 0. Triton reads the alignment from it."""
        return self.offset * self.dtype.itemsize

    def zero_(self) -> "TensorSpec":
        """Return the tensor unchanged. An autotuner's hooks may call this."""
        return self

    def ptr_range(self) -> int:
        """Return `end`. Triton asks for it to choose AMD's buffer instructions."""
        return self.end


def is_tensor(given: object) -> bool:
    """Tell whether an argument is a tensor, in any form that `TensorSpec.of` takes."""
    if isinstance(given, Mapping):
        return "shape" in given and "dtype" in given
    if isinstance(given, tuple):
        return len(given) == 2 and _is_type(given[1])
    if isinstance(given, type | np.generic):
        return False
    return hasattr(given, "dtype") and hasattr(given, "shape")


def _is_type(given: object) -> bool:
    if isinstance(given, Real | tuple) or is_tensor(given):
        return False
    return _TYPE_NAME.search(str(given)) is not None


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the strides of a contiguous tensor."""
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def whole_numbers(what: str, numbers: Any) -> tuple[int, ...]:
    """Return numbers that are whole and not negative, or raise an InputError about `what`."""
    try:
        found = tuple(map(operator.index, numbers))
    except TypeError:
        raise InputError(f"{what} must be whole numbers, not {numbers!r}") from None
    if min(found, default=0) < 0:
        raise InputError(f"{what} cannot be negative: {found}")
    return found


def _can_steer(kind: Dtype, size: int) -> bool:
    if kind.is_floating_point:
        return kind in ("float16", "float32", "float64") and size <= MAX_STEERING_FLOATS
    return "int" in kind or kind == "bool"


def _contents(given: Any, shape: tuple[int, ...], kind: Dtype) -> NDArray[Any]:
    """Return the given values in a tensor's shape and type, if they fit those."""
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError("its rows of values differ in length") from None
    if values.size != math.prod(shape):
        raise InputError(f"{values.size:,} values do not fill the shape {shape}")
    if kind.is_floating_point and values.dtype.kind not in "iubf":
        raise InputError("its values must be numbers")
    if not kind.is_floating_point and values.dtype.kind not in "iub":
        raise InputError("its values must be whole numbers")
    held = values.astype("uint8" if kind == "bool" else kind, copy=False)
    if "int" in kind and held.itemsize < values.itemsize and not _fit(values, 8 * held.itemsize):
        raise InputError(f"its values do not fit {kind}")
    return held.reshape(shape)


def _fit(values: NDArray[Any], bits: int) -> bool:
    """Tell whether integers fit, signed or unsigned: those of TTGIR have no sign."""
    return (
        int(values.min(initial=0)) >= -(1 << (bits - 1)) and int(values.max(initial=0)) < 1 << bits
    )
