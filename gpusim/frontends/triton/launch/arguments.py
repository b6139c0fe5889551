"""A launch's arguments: tensors however they are given, numbers, descriptors and the grid."""

import itertools
import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim import symbolic
from gpusim.frontends.triton.analysis.facts import Fact, Floating, Map, Unknown
from gpusim.frontends.triton.analysis.memory import Allocation, Memory
from gpusim.frontends.triton.ttgir.ir import Value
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


class Dtype(str):
    """Under PyTorch's name, with what Triton asks of a type."""

    def __new__(cls, given: object) -> "Dtype":
        name = getattr(given, "__name__", None) or str(given)
        name = name.lower().removeprefix("torch.")
        for pattern, replacement in _TORCH_NAMES:
            name = found.expand(replacement) if (found := re.fullmatch(pattern, name)) else name
        return super().__new__(cls, name)

    @property
    def itemsize(self) -> int:
        return 1 if self == "bool" or self.startswith("float8") else max(element_bits(self) // 8, 1)

    @property
    def is_floating_point(self) -> bool:
        return "float" in self


@dataclass(frozen=True, eq=False, init=False)
class TensorSpec:
    """A tensor without memory: `TensorSpec((4096, 128), "bf16")`. `strides` count elements.

    One that steers addresses or control needs `values`. Triton's `TensorDescriptor.from_tensor`
    takes it, and so does `TensorSpec.of(array)`.
    """

    shape: tuple[int, ...]
    dtype: Dtype
    strides: tuple[int, ...]
    values: NDArray[Any] | None = field(repr=False)
    storage: object = field(repr=False)
    """Equal for tensors that share their memory, in which this one starts at element `offset`."""
    offset: int = field(repr=False)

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
        sizes = _whole("a shape", [shape] if isinstance(shape, Integral) else shape)
        packed = [math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))]
        steps = _whole("strides", packed if strides is None else strides)
        if len(steps) != len(sizes):
            raise InputError(f"the shape {sizes} needs {len(sizes)} strides, not {steps}")
        kind = Dtype(dtype)
        steers = values is not None and _can_steer(kind, math.prod(sizes))
        values = _filling(values, sizes, kind) if steers else None
        given = (sizes, kind, steps, values, storage or object(), *_whole("an offset", [offset]))
        for name, value in zip(self.__annotations__, given, strict=True):
            object.__setattr__(self, name, value)
        _ = kind.itemsize

    @classmethod
    def of(cls, given: Any) -> "TensorSpec":
        """From a NumPy array, a PyTorch tensor, a (shape, dtype) pair, or what has those two."""
        if isinstance(given, TensorSpec):
            return given
        if isinstance(given, Mapping):
            return cls(given["shape"], given["dtype"], given.get("strides"), given.get("values"))
        if isinstance(given, tuple):
            return cls(*given)
        if isinstance(given, np.ndarray):
            owner = given.base if isinstance(given.base, np.ndarray) else given
            offset = (
                given.ctypes.data - np.lib.array_utils.byte_bounds(owner)[0]
            ) // given.itemsize
            strides = [x // given.itemsize for x in given.strides]
            return cls(given.shape, given.dtype, strides, given, storage=id(owner), offset=offset)
        if getattr(given, "is_sparse", False):
            raise InputError("a sparse tensor is no argument of a kernel")
        if not hasattr(given, "untyped_storage"):
            inner = getattr(given, "base", None)  # triton.reinterpret wraps a tensor
            steps = given.stride() if callable(getattr(given, "stride", None)) else None
            return cls(getattr(inner, "shape", None) or given.shape, given.dtype, steps)
        readable = not (given.is_meta or "Fake" in type(given).__name__)
        readable &= (
            _can_steer(Dtype(given.dtype), given.numel()) and given.numel() <= MAX_TABLE_ENTRIES
        )
        values = given.detach().cpu().numpy() if readable else None
        return cls(
            given.shape,
            given.dtype,
            given.stride(),
            values,
            storage=given.untyped_storage()._cdata,
            offset=given.storage_offset(),
        )

    @property
    def end(self) -> int:
        """The byte after its last element."""
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (self.offset + (last + 1) * all(self.shape)) * self.dtype.itemsize

    def stride(self, dim: int | None = None) -> Any:
        return self.strides if dim is None else self.strides[dim]

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return len(self.shape)

    def element_size(self) -> int:
        return self.dtype.itemsize

    def numel(self) -> int:
        return math.prod(self.shape)

    def data_ptr(self) -> int:
        return self.offset * self.dtype.itemsize

    def zero_(self) -> "TensorSpec":
        """For an autotuner's hooks. Data does not change a kernel's time here."""
        return self

    def ptr_range(self) -> int:
        return self.end


def _can_steer(kind: Dtype, size: int) -> bool:
    if kind.is_floating_point:
        return kind in ("float16", "float32", "float64") and size <= MAX_STEERING_FLOATS
    return "int" in kind or kind == "bool"


def _filling(given: Any, shape: tuple[int, ...], kind: Dtype) -> NDArray[Any]:
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError("its rows of values differ in length") from None
    if values.size != math.prod(shape):
        raise InputError(f"{values.size:,} values do not fill the shape {shape}")
    if values.dtype.kind not in "iub" + "f" * kind.is_floating_point:
        raise InputError(f"its values must be {'whole ' * (not kind.is_floating_point)}numbers")
    held = values.astype(kind.replace("bool", "uint8"), copy=False)
    if "int" in kind and held.itemsize < values.itemsize and _lost(values, 8 * held.itemsize):
        raise InputError(f"its values do not fit {kind}")
    return held.reshape(shape)


def _lost(values: NDArray[Any], bits: int) -> bool:
    """TTGIR's integers have no sign, so either reading will do."""
    return bool(values.min(initial=0) < -(1 << bits - 1) or values.max(initial=0) >> bits)


def _whole(what: str, numbers: Any) -> tuple[int, ...]:
    try:
        found = tuple(map(operator.index, numbers))
    except TypeError:
        raise InputError(f"{what} must be whole numbers, not {numbers!r}") from None
    if min(found, default=0) < 0:
        raise InputError(f"{what} cannot be negative: {found}")
    return found


def is_tensor(given: object) -> bool:
    if isinstance(given, Mapping):
        return "shape" in given and "dtype" in given
    if isinstance(given, tuple):
        named = len(given) == 2 and re.search(
            r"int|float|complex|^b?fp?\d|^[iu]\d|bool", str(given[1])
        )
        return bool(named) and not isinstance(given[1], Real | tuple) and not is_tensor(given[1])
    if isinstance(given, type | np.generic):
        return False
    return hasattr(given, "dtype") and hasattr(given, "shape")


def is_descriptor(given: object) -> bool:
    return hasattr(given, "block_shape") and hasattr(given, "base")


@dataclass(frozen=True)
class Described:
    """A descriptor made on the host, outermost first."""

    base: TensorSpec
    shape: Sequence[int]
    strides: Sequence[int]


def grid_of(given: Any) -> tuple[int, int, int]:
    sizes = _whole("the grid", [given] if isinstance(given, Integral) else given)
    if not 1 <= len(sizes) <= 3:
        raise InputError(f"the grid has 1 to 3 sizes, not {sizes}")
    if max(sizes) >> 31:
        raise InputError(f"the grid's sizes must fit 31 bits, and {max(sizes):,} does not")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def bind(
    parameters: Sequence[Value], given: Sequence[tuple[str, Any]]
) -> tuple[list[Fact], Memory]:
    """`given` has each name and value in the kernel's order. A descriptor fills several places."""
    bases = [(name, x.base if isinstance(x, Described) else x) for name, x in given]
    sharing: dict[object, list[tuple[str, TensorSpec]]] = {}
    for name, tensor in bases:
        if isinstance(tensor, TensorSpec):
            sharing.setdefault(tensor.storage, []).append((name, tensor))
    memory = Memory({views[0][0]: _allocation([x for _, x in views]) for views in sharing.values()})

    def address(tensor: TensorSpec) -> symbolic.Term:
        return symbolic.base(sharing[tensor.storage][0][0]) + tensor.data_ptr()

    facts = list[Fact]()
    for name, value in given:
        rest = parameters[len(facts) :]
        if not rest:
            raise InputError(f"the kernel has no place for the argument {name}")
        if isinstance(value, Described):
            facts += _descriptor(value, address(value.base), rest)
        elif rest[0].type.is_pointer != isinstance(value, TensorSpec):
            wanted = "a tensor" if rest[0].type.is_pointer else "a number"
            raise InputError(f"{name} must be {wanted}, not {value!r}")
        else:
            facts.append(
                address(value) if isinstance(value, TensorSpec) else _number(name, value, rest[0])
            )
    if len(facts) != len(parameters):
        raise InputError(
            f"the kernel takes {len(parameters)} values, and the arguments give {len(facts)}"
        )
    return facts, memory


def _number(name: str, value: Any, parameter: Value) -> Fact:
    if isinstance(value, Unknown):
        return value
    if not parameter.type.is_integer:
        if not isinstance(value, Real):
            raise InputError(f"{name} must be a number, not {value!r}")
        return Floating(f"the floating-point argument {name}", float(value))
    if not isinstance(value, Integral) or not -(1 << 63) <= int(value) < 1 << 64:
        raise InputError(f"{name} must be a whole number of up to 64 bits, not {value!r}")
    multiple = int(parameter.attributes.get("tt.divisibility", "1").split()[0])
    if int(value) % multiple:
        raise InputError(
            f"this kernel was compiled for {name} a multiple of {multiple}, not {value}"
        )
    if abs(int(value)) >> 63:  # such as a seed
        return Unknown(f"the argument {name}, which is too large to steer")
    return symbolic.as_term(int(value))


def _descriptor(
    it: Described, address: symbolic.Term, parameters: Sequence[Value]
) -> Iterator[Fact]:
    """With TMA it is a tensor map; without, a pointer, sizes, strides and flags. Sizes follow."""
    sizes = [symbolic.as_term(int(x)) for x in (*it.shape, *it.strides)]
    if parameters[0].type.kind == "descriptor":
        steps = [symbolic.as_term(int(x) * it.base.dtype.itemsize) for x in it.strides[-2::-1]]
        yield Map(address, tuple(sizes[len(it.shape) - 1 :: -1]), tuple(steps))
    else:
        flags = itertools.takewhile(lambda x: x.type.element == "i1", parameters[1 + len(sizes) :])
        yield from (address, *sizes, *(symbolic.ZERO for _ in flags))
    yield from sizes


def _allocation(views: Sequence[TensorSpec]) -> Allocation:
    size = max(x.end for x in views)
    tables = [x for x in views if x.values is not None and x.numel()]
    if len(tables) < len(views) or len({x.dtype for x in tables}) != 1:
        return Allocation(size)
    first = tables[0].values
    assert first is not None
    bits = f"i{first.itemsize}" if first.dtype.kind == "f" else first.dtype
    if (
        len(tables) == 1
        and first.nbytes == size
        and first.flags.c_contiguous
        and tables[0].strides == TensorSpec(first.shape, "int8").strides
    ):
        return Allocation(size, first.ravel().view(bits))
    flat = np.zeros(size // first.itemsize, first.dtype)
    for x in tables:
        steps = [step * flat.itemsize for step in x.strides]
        np.lib.stride_tricks.as_strided(flat[x.offset :], x.shape, steps)[...] = x.values
    return Allocation(size, flat.view(bits))
