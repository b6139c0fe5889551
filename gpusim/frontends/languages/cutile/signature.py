"""What cuTile's launcher tells the compiler about the arguments.

cuTile's own function for this needs CUDA's driver. A test compares the two.
"""

import importlib
import itertools
from collections.abc import Sequence
from typing import Any

from gpusim.frontends.languages.cutile.arguments import (
    Argument,
    Array,
    Constant,
    Group,
    List,
    Scalar,
)
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.rules.tma.formats import MAX_RANK
from gpusim.support.diagnostics import InputError
from gpusim.trace.workload import ALIGNED

_NEWEST_CONVENTION = 3


def signature_of(name: str, arguments: Sequence[Argument]) -> Any:
    """Return the `KernelSignature`, in the oldest calling convention that can express it."""
    api = importlib.import_module("cuda.tile.compilation")
    constraints = [_constraint(api, argument) for argument in arguments]
    for version in range(1, _NEWEST_CONVENTION + 1):
        convention = getattr(api.CallingConvention, f"cutile_python_v{version}")()
        try:
            return api.KernelSignature(constraints, convention).with_mangled_symbol(name)
        except ValueError as error:
            problem = error
    raise problem


def _constraint(api: Any, argument: Argument) -> Any:
    match argument:
        case Constant(value):
            native = importlib.import_module("cuda.tile._cext").foreign_dtype_object_to_native
            return api.ConstantConstraint(native(value) or value)
        case Scalar(_, dtype):
            return api.ScalarConstraint(_type(dtype))
        case Array():
            return _array_constraint(api, [argument])
        case List(_, arrays):
            element = _array_constraint(api, arrays)
            return api.ListConstraint(element, alias_groups=(), elements_may_alias=True)
        case Group(kind, members):
            each = [_constraint(api, member) for member in members]
            if kind is tuple:
                return api.TupleConstraint(each)
            return api.DataclassConstraint(kind, each)


def _type(name: str) -> Any:
    tile = importlib.import_module("cuda.tile")
    found = getattr(tile, "bool_" if name == "bool" else name, None)
    if not isinstance(found, tile.DType):
        raise InputError(f"cuTile has no type {name}")
    return found


def _array_constraint(api: Any, arrays: Sequence[Array]) -> Any:
    """Return what holds for all these arrays."""
    first = arrays[0]
    tensors = [array.tensor for array in arrays]
    sizes = list(zip(*(x.shape for x in tensors), strict=True))
    strides = list(zip(*(x.strides for x in tensors), strict=True))
    static_sizes = first.annotation.static_shape_dims if first.annotation else ()
    static_strides = first.annotation.static_stride_dims if first.annotation else ()
    rank = len(sizes)
    is_inspected = rank <= MAX_RANK
    chunk = ALIGNED // first.tensor.element_size()
    return api.ArrayConstraint(
        _type(first.tensor.dtype),
        rank,
        index_dtype=_type(first.index_dtype),
        stride_lower_bound_incl=0,
        alias_groups=(),
        may_alias_internally=not all(map(_is_disjoint, tensors)),
        shape_constant=_constants(first.name, sizes, static_sizes, is_inspected),
        stride_constant=_constants(first.name, strides, static_strides, is_inspected),
        shape_divisible_by=[_divisor(x, ALIGNED) if is_inspected else 1 for x in sizes],
        stride_divisible_by=[_divisor(x, chunk) if is_inspected else 1 for x in strides],
        base_addr_divisible_by=_divisor([x.data_ptr() for x in tensors], ALIGNED),
    )


def _constants(
    name: str, axes: Sequence[Sequence[int]], static: Sequence[int], is_inspected: bool
) -> list[int | None]:
    """Return each axis's value if it is annotated as static, or if none is and the value is 1."""
    finds_ones = is_inspected and not static
    found: list[int | None] = []
    for axis, values in enumerate(axes):
        is_static = axis in static or axis - len(axes) in static
        if is_static and len(set(values)) > 1:
            raise InputError(f"{name} and the rest of its list differ along the static axis {axis}")
        found.append(values[0] if is_static or (finds_ones and set(values) == {1}) else None)
    return found


def _divisor(values: Sequence[int], wanted: int) -> int:
    return 1 if any(value % wanted for value in values) else wanted


def _is_disjoint(tensor: TensorSpec) -> bool:
    """Tell whether each stride steps over all that the smaller ones span."""
    axes = sorted(zip(tensor.strides, tensor.shape, strict=True))
    steps = itertools.pairwise(axes)
    return all(tensor.strides) and all(b >= a * size for (a, size), (b, _) in steps)
