"""Binds a launch's tensors, numbers and descriptors to the kernel's parameters, as facts."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpusim import symbolic
from gpusim.frontends.tensor_spec import TensorSpec, row_major, whole_numbers
from gpusim.frontends.triton.analysis.facts import Fact, Floating, Map, PixelWalk, Unknown
from gpusim.frontends.triton.analysis.memory import Allocation, Memory, targets
from gpusim.frontends.triton.concrete.launch import Pointer
from gpusim.frontends.triton.ttgir.ir import Value
from gpusim.support.diagnostics import InputError
from gpusim.symbolic import ZERO, Term


@dataclass(frozen=True)
class HostDescriptor:
    """A tensor descriptor that is made on the host. Its shape and strides are outermost first."""

    base: TensorSpec
    shape: Sequence[int]
    strides: Sequence[int]
    walk: PixelWalk | None = None

    @classmethod
    def of(cls, given: Any, base: TensorSpec) -> "HostDescriptor":
        """Take one of Triton's or Gluon's descriptors, which lies on the tensor `base`."""
        if not hasattr(given, "pixel_box_lower_corner"):
            return cls(base, given.shape, given.strides)
        strides = given.element_strides or [1] * len(given.shape)
        lists = given.pixel_box_lower_corner, given.pixel_box_upper_corner, strides[:-1]
        walk = PixelWalk(*(tuple(reversed(x)) for x in lists))
        return cls(base, given.shape, given.strides, walk)


def is_descriptor(given: object) -> bool:
    """Tell whether an argument is one of Triton's or Gluon's `TensorDescriptor`s."""
    return hasattr(given, "block_shape") and hasattr(given, "base")


def grid_of(given: Any) -> tuple[int, int, int]:
    """Return a grid of one to three sizes as three, or raise InputError."""
    sizes = whole_numbers("the grid", [given] if isinstance(given, Integral) else given)
    if not 1 <= len(sizes) <= 3:
        raise InputError(f"the grid has 1 to 3 sizes, not {sizes}")
    if max(sizes) >= 1 << 31:
        raise InputError(f"the grid's sizes must fit 31 bits, and {max(sizes):,} does not")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def bind(
    parameters: Sequence[Value], given: Sequence[tuple[str, Any]]
) -> tuple[list[Fact], Memory]:
    """Return a fact for each parameter, and the memory that the tensors lie in.

    `given` has each argument's name and value, in the kernel's order. A descriptor fills several
    parameters. Tensors that share their storage become one allocation, named after the first.
    """
    names: dict[object, str] = {}
    views: dict[str, list[TensorSpec]] = {}
    for name, value in given:
        tensor = value.base if isinstance(value, HostDescriptor) else value
        if isinstance(tensor, TensorSpec):
            owner = names.setdefault(tensor.storage, name)
            views.setdefault(owner, []).append(tensor)
    memory = Memory({name: _allocation(tensors) for name, tensors in views.items()})

    def address(tensor: TensorSpec) -> Term:
        return symbolic.base(names[tensor.storage]) + tensor.data_ptr()

    facts = list[Fact]()
    for name, value in given:
        rest = parameters[len(facts) :]
        if not rest:
            raise InputError(f"the kernel has no place for the argument {name}")
        if isinstance(value, HostDescriptor):
            facts += _descriptor(value, address(value.base), rest)
        elif rest[0].type.is_pointer != isinstance(value, TensorSpec):
            wanted = "a tensor" if rest[0].type.is_pointer else "a number"
            raise InputError(f"{name} must be {wanted}, not {value!r}")
        elif isinstance(value, TensorSpec):
            facts.append(address(value))
        else:
            facts.append(_number(name, value, rest[0]))
    if len(facts) != len(parameters):
        raise InputError(
            f"the kernel takes {len(parameters)} values, and the arguments give {len(facts)}"
        )
    return facts, memory


def plain_values(
    facts: Sequence[Fact], given: Sequence[tuple[str, Any]]
) -> list[Pointer | int | float | None]:
    """Return the facts that `bind` made of these arguments as numbers and tensors."""
    named = ((name, x.base if isinstance(x, HostDescriptor) else x) for name, x in given)
    tensors = (pair for pair in named if isinstance(pair[1], TensorSpec))

    def plain(fact: Fact) -> Pointer | int | float | None:
        if isinstance(fact, Floating):
            return fact.value if isinstance(fact.value, float) else None
        if isinstance(fact, Map):
            dims, strides = (tuple(x.constant for x in part) for part in (fact.dims, fact.strides))
            return Pointer(*next(tensors), next(iter(targets(fact.address).flags)), dims, strides)
        if not isinstance(fact, Term):
            return None
        storages = targets(fact).flags
        return Pointer(*next(tensors), next(iter(storages))) if storages else fact.constant

    return list(map(plain, facts))


def _number(name: str, value: Any, parameter: Value) -> Fact:
    if isinstance(value, Unknown):
        return value
    if not parameter.type.is_integer:
        if not isinstance(value, Real):
            raise InputError(f"{name} must be a number, not {value!r}")
        return Floating(f"the floating-point argument {name}", float(value))
    if not isinstance(value, Integral) or not -(1 << 63) <= int(value) < 1 << 64:
        raise InputError(f"{name} must be a whole number of up to 64 bits, not {value!r}")
    number = int(value)
    multiple = int(parameter.attributes.get("tt.divisibility", "1").split()[0])
    if number % multiple:
        raise InputError(
            f"this kernel was compiled for {name} a multiple of {multiple}, not {value}"
        )
    if abs(number) >= 1 << 63:  # such as a seed
        return Unknown(f"the argument {name}, which is too large to steer")
    return symbolic.as_term(number)


def _descriptor(given: HostDescriptor, address: Term, parameters: Sequence[Value]) -> list[Fact]:
    """Return the facts of the parameters that a descriptor fills, which are the first of these.

    With TMA it is a tensor map; without, it is a pointer, its shape and strides, and some flags.
    Either way its shape and strides follow.
    """
    shape = [symbolic.as_term(int(size)) for size in given.shape]
    strides = [symbolic.as_term(int(stride)) for stride in given.strides]
    sizes = shape + strides
    if parameters[0].type.kind == "descriptor":
        outer = [stride * given.base.dtype.itemsize for stride in strides[:-1]]
        return [Map(address, tuple(reversed(shape)), tuple(reversed(outer)), given.walk), *sizes]
    flags = itertools.takewhile(lambda x: x.type.element == "i1", parameters[1 + len(sizes) :])
    return [address, *sizes, *(ZERO for _ in flags), *sizes]


def _allocation(views: Sequence[TensorSpec]) -> Allocation:
    """Return the memory under tensors of one storage. It has values if all do, of one type."""
    size = max(view.end for view in views)
    arrays = [view.values for view in views if view.values is not None and view.numel()]
    if len(arrays) < len(views) or len({view.dtype for view in views}) != 1:
        return Allocation(size)
    first = arrays[0]
    as_integers = f"i{first.itemsize}" if first.dtype.kind == "f" else first.dtype
    is_whole = len(views) == 1 and first.nbytes == size
    if is_whole and first.flags.c_contiguous and views[0].strides == row_major(first.shape):
        return Allocation(size, first.ravel().view(as_integers))
    flat = np.zeros(size // first.itemsize, first.dtype)
    for view, array in zip(views, arrays, strict=True):
        steps = [stride * flat.itemsize for stride in view.strides]
        np.lib.stride_tricks.as_strided(flat[view.offset :], view.shape, steps)[...] = array
    return Allocation(size, flat.view(as_integers))
