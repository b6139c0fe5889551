"""Gives each parameter of a program its argument, and allocates the tensors that were left out."""

import contextlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from tilelang import language as T
from tilelang import tvm

from gpusim.frontends.languages.tilelang.expressions import Scope, Unbound
from gpusim.frontends.languages.tilelang.program import Program
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.support.diagnostics import InputError, unknown


def bind(program: Program, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a tensor, a number or None under each parameter's name, in order."""
    try:
        return _bound(program, args, kwargs)
    except InputError as error:
        raise program.error(error) from None


def _bound(program: Program, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    func = program.func
    parameters = dict(zip(_names(func), func.params, strict=True))
    buffers = {name: func.buffer_map[x] for name, x in parameters.items() if x in func.buffer_map}
    sizes = _dynamic_sizes(buffers)
    given = _by_name(list(parameters), program.outputs, args)
    for name, value in kwargs.items():
        if name not in parameters and name not in sizes:
            raise unknown("parameter", name, [*parameters, *sizes])
        if name in given:
            raise InputError(f"{name} is given twice")
        given[name] = value

    scope = Scope()
    for name, value in given.items():
        variable = parameters[name] if name in parameters else sizes[name]
        _check_kind(name, variable, value)
        if str(variable.dtype) != "handle":
            given[name] = scope.values[variable] = np.asarray(value).item()
    _learn_sizes(scope, [(x, given[name]) for name, x in buffers.items() if given.get(name)])
    for name, variable in parameters.items():
        if name not in given:
            given[name] = _left_out(name, variable, buffers.get(name), scope)
    return {name: given[name] for name in parameters}


def allocated(buffer: Any, scope: Scope) -> TensorSpec:
    """Return a tensor that suits a buffer. Elements of less than a byte are packed."""
    dtype = _storage_type(buffer)
    shape = [scope.value(size) for size in buffer.shape]
    strides = None
    if (packing := _packing(buffer, dtype.itemsize)) > 1:
        shape[-1] //= packing
    else:
        with contextlib.suppress(Unbound):  # Strides that are left open are row-major.
            strides = [scope.value(stride) for stride in buffer.strides] or None
    return TensorSpec(shape, dtype, strides)


def data_type(tensor: TensorSpec) -> Any:
    """Return a tensor's type as TileLang is given it."""
    try:
        return T.dtype(getattr(torch, tensor.dtype, str(tensor.dtype)))
    except (TypeError, ValueError):
        raise InputError(f"TileLang takes no tensor of {tensor.dtype}") from None


def declared(buffer: Any) -> str:
    sizes, strides = (", ".join(map(str, x)) for x in (buffer.shape, buffer.strides))
    return f"{buffer.dtype}[{sizes}]" + (f" with strides ({strides})" if strides else "")


def _names(func: Any) -> list[str]:
    names: list[str] = []
    for position, parameter in enumerate(func.params):
        name = str(parameter.name).removesuffix("_handle")
        names.append(name if name and name not in names else f"arg{position + 1}")
    return names


def _by_name(names: list[str], outputs: Sequence[int], args: Sequence[Any]) -> dict[str, Any]:
    inputs = [name for position, name in enumerate(names) if position not in outputs]
    if len(args) > len(inputs) and len(args) != len(names):
        raise InputError(f"it takes {len(inputs)} arguments ({', '.join(inputs)}), not {len(args)}")
    return dict(zip(inputs if len(args) <= len(inputs) else names, args, strict=False))


def _check_kind(name: str, variable: Any, value: Any) -> None:
    if str(variable.dtype) != "handle":
        if not isinstance(value, Real | np.bool_):
            raise InputError(f"{name} takes a number, not {type(value).__name__}")
    elif not isinstance(value, TensorSpec | None):
        raise InputError(f"{name} takes a tensor, not {type(value).__name__}")


def _dynamic_sizes(buffers: Mapping[str, Any]) -> dict[str, Any]:
    sizes = [size for buffer in buffers.values() for size in (*buffer.shape, *buffer.strides)]
    return {str(x.name): x for size in sizes for x in tvm.tirx.analysis.undefined_vars(size)}


def _learn_sizes(scope: Scope, tensors: list[tuple[Any, TensorSpec]]) -> None:
    """Find the dynamic sizes that given tensors imply. The host code checks that they agree."""
    equations: list[tuple[Any, int]] = []
    for buffer, tensor in tensors:
        packing = _packing(buffer, tensor.element_size())
        shape = [*tensor.shape[:-1], *(size * packing for size in tensor.shape[-1:])]
        equations += zip(buffer.shape, shape, strict=False)
        equations += zip(buffer.strides if packing == 1 else (), tensor.strides, strict=False)
    for size, value in sorted(equations, key=lambda x: not isinstance(x[0], tvm.tirx.Var)):
        unknowns = [x for x in tvm.tirx.analysis.undefined_vars(size) if x not in scope.values]
        if len(unknowns) == 1 and (line := tvm.arith.detect_linear_equation(size, unknowns)):
            slope, start = map(scope.value, line)
            scope.values[unknowns[0]] = (value - start) // (slope or 1)


def _left_out(name: str, variable: Any, buffer: Any, scope: Scope) -> Any:
    if buffer is None:
        if variable not in scope.values:
            raise InputError(f"the argument {name} is missing")
        return scope.values[variable]
    try:
        return allocated(buffer, scope)
    except Unbound as error:
        size = error.variable.name
        problem = f"{name} is {declared(buffer)}, and no argument gives {size}"
        raise InputError(f"{problem}; pass the tensor, or {size}=...") from None


def _storage_type(buffer: Any) -> Any:
    return T.dtype(buffer.dtype).as_torch()


def _packing(buffer: Any, element_bytes: int) -> int:
    """Return how many of a buffer's elements lie in one element of its tensor."""
    bits = int(buffer.dtype.bits * buffer.dtype.lanes)
    return 8 * element_bytes // bits if bits < 8 else 1
