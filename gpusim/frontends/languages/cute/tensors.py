"""Converts between `TensorSpec` and the tensors that CuTe DSL's `from_dlpack` makes."""

from collections.abc import Mapping
from typing import Any

import cutlass
import numpy as np
from cutlass.cute import runtime

from gpusim.frontends.languages.cute.memory import array_at
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.integers import cdiv

_TYPES = {
    "bool": cutlass.Boolean,
    "bfloat16": cutlass.BFloat16,
    "float8_e4m3fn": cutlass.Float8E4M3FN,
    "float8_e5m2": cutlass.Float8E5M2,
    "float8_e8m0fnu": cutlass.Float8E8M0FNU,
    **{f"float{bits}": getattr(cutlass, f"Float{bits}") for bits in (16, 32, 64)},
    **{f"int{bits}": getattr(cutlass, f"Int{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": getattr(cutlass, f"Uint{bits}") for bits in (8, 16, 32, 64)},
}
_NAMES = {kind: name for name, kind in _TYPES.items()} | {cutlass.TFloat32: "float32"}
_STORAGE_ALIGNMENT = 16


def element_type(spec: TensorSpec) -> Any:
    if spec.dtype not in _TYPES:
        raise unknown("CuTe DSL element type", spec.dtype, _TYPES)
    return _TYPES[spec.dtype]


def wrapped(spec: TensorSpec, alignment: int | None) -> Any:
    """Return `from_dlpack` of an array that has a tensor's layout, but no memory."""
    size = spec.element_size()
    strides = [stride * size for stride in spec.strides]
    array = np.lib.stride_tricks.as_strided(np.empty(1, f"u{size}"), spec.shape, strides)
    tensor = runtime.from_dlpack(array, alignment)
    tensor.element_type = element_type(spec)
    return tensor


def specs_of_wrapped(tensors: Mapping[str, Any]) -> dict[str, TensorSpec]:
    """Describe CuTe DSL's tensors. Those whose bytes overlap are views of one storage."""
    specs = {name: _layout(name, tensor) for name, tensor in tensors.items()}
    real = [name for name, tensor in tensors.items() if not isinstance(tensor, runtime._FakeTensor)]
    start = end = 0
    for name in sorted(real, key=lambda name: tensors[name].data_ptr):
        spec, address = specs[name], tensors[name].data_ptr
        if address >= end:
            start = address - address % _STORAGE_ALIGNMENT
        end = max(end, address + spec.end)
        is_on_host = tensors[name].memspace == cutlass.AddressSpace.generic
        specs[name] = TensorSpec(
            spec.shape,
            spec.dtype,
            spec.strides,
            _values(spec, address) if is_on_host else None,
            storage=("address", start),
            offset=(address - start) // spec.element_size(),
        )
    return specs


def _layout(name: str, tensor: Any) -> TensorSpec:
    if not all(isinstance(x, int) for x in (*tensor.shape, *tensor.stride)):
        raise InputError(
            f"argument {name} has symbolic sizes, and a launch needs numbers; pass a tensor like "
            "from_dlpack(torch.empty(...)).mark_layout_dynamic(), or use gpusim.capture"
        )
    if tensor.element_type in _NAMES:
        return TensorSpec(tensor.shape, _NAMES[tensor.element_type], tensor.stride)
    # Of a type that gpusim has no name for, such as one of 4 bits, only the bytes matter.
    elements = TensorSpec(tensor.shape, "uint8", tensor.stride).end
    return TensorSpec(cdiv(elements * tensor.element_type.width, 8), "float8_e5m2")


def _values(spec: TensorSpec, address: int) -> Any:
    """Return the host's memory as an array, if NumPy has its type."""
    if spec.dtype.startswith(("bfloat", "float8")) or not spec.numel():
        return None
    return array_at(address, spec, str(spec.dtype))
