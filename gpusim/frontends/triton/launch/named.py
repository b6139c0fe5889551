"""A cached kernel's arguments by name, as a command line or a description gives them."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpusim.arch import Arch
from gpusim.frontends.triton.analysis.facts import Unknown
from gpusim.frontends.triton.launch.arguments import (
    Described,
    TensorSpec,
    grid_of,
    is_descriptor,
    is_tensor,
)
from gpusim.frontends.triton.launch.compiled import Compiled
from gpusim.frontends.triton.ttgir.ir import Value
from gpusim.support.diagnostics import InputError, unknown
from gpusim.trace.workload import Plan, Workload

ReadValues = Callable[[str], Any]
"""From the name of a file to its whole numbers."""

_OWN = ("grid", "registers", "smem_bytes")
_TENSOR_KEYS = ("shape", "strides", "values", "storage", "offset", "dtype", "block_shape")


def parameters_of(compiled: Compiled) -> dict[str, list[Value]]:
    """A descriptor or a tuple has several."""
    groups = itertools.groupby(compiled.module.body.arguments, lambda x: x.name.split(".")[0])
    return {name: list(group) for name, group in groups}


def cached_workload(compiled: Compiled, given: Mapping[str, Any], read: ReadValues) -> Workload:
    name = compiled.module.name
    parameters = parameters_of(compiled)
    for key in given.keys() - {*parameters, *_OWN}:
        error = unknown(f"{name} argument", key, [*parameters, *_OWN])
        raise InputError(f"{error} (constexprs, and arguments that were 1, are compiled in)")
    needed = {"grid": "X,Y,Z"} | {
        key: "SHAPE" if first.type.is_pointer or first.type.kind == "descriptor" else "N"
        for key, (first, *_) in parameters.items()
        if first.users
        and (first.type.is_integer or first.type.kind != "scalar" or first.type.is_pointer)
    }
    if missing := [f"{key}={form}" for key, form in needed.items() if key not in given]:
        raise InputError(
            f"{name} also needs {' '.join(missing)}. A SHAPE is like 4096x128; for a tensor that "
            "steers addresses, give its values (0,7,12) or a .npy or .csv file"
        )
    arguments: list[tuple[str, Any]] = []
    for key, group in parameters.items():
        try:
            arguments += _arguments(key, group, given.get(key), read)
        except (InputError, TypeError, ValueError) as error:
            raise InputError(f"{key}: {error}") from None
    told = {key: given[key] for key in _OWN[1:] if key in given and key not in parameters}
    for key, value in told.items():
        if type(value) is not int or not (key == "registers") <= value < 1 << 24:
            raise InputError(f"{key} must be a whole number of a likely size, not {value!r}")
    resources = replace(compiled.resources, **told)
    shown = {key: x for key, x in given.items() if not isinstance(x, Mapping) and not is_tensor(x)}
    grid = grid_of(_sizes(given["grid"]))

    def build(arch: Arch) -> Plan:
        return replace(compiled, resources=resources).plan(arch, grid, arguments, shown)

    return Workload(name, build, lambda _, x: cached_workload(compiled, {**given, **x}, read))


def _sizes(given: Any) -> Any:
    is_text = isinstance(given, str) and re.fullmatch(r"\d{1,15}(x\d{1,15})*", given.lower())
    return [int(x) for x in given.lower().split("x")] if is_text else given


def _arguments(
    name: str, group: list[Value], given: Any, read: ReadValues
) -> Iterator[tuple[str, Any]]:
    kind = group[0].type
    describes = kind.kind == "descriptor" or (
        kind.is_pointer and any(x.type.element == "i1" for x in group)
    )
    if describes:
        whole = given if is_descriptor(given) else None
        given = [1] * len(kind.shape) if given is None else given  # the kernel never uses it
        base = _tensor(group[0], whole.base if whole else given, read, False)
        yield name, Described(base, (whole or base).shape, (whole or base).strides)
    elif len(group) > 1:
        if not isinstance(given, list | tuple) or len(given) != len(group):
            raise InputError(f"it is a tuple of {len(group)} values")
        for at, (parameter, part) in enumerate(zip(group, given, strict=True)):
            yield from _arguments(f"{name}.{at}", [parameter], part, read)
    elif kind.is_pointer:
        yield name, _tensor(group[0], 0 if given is None else given, read, "f" not in kind.element)
    else:
        yield name, Unknown(f"the argument {name}") if given is None else given


def _tensor(parameter: Value, given: Any, read: ReadValues, lists_are_values: bool) -> TensorSpec:
    if is_tensor(given) and not isinstance(given, Mapping):
        return TensorSpec.of(given)
    fields = _fields(given, lists_are_values)
    for key in fields.keys() - _TENSOR_KEYS:
        raise unknown("key", key, _TENSOR_KEYS)
    if isinstance(values := fields.get("values"), str):
        values = read(values)
    if values is None and "shape" not in fields:
        raise InputError("it needs a shape or values")
    return TensorSpec(
        _sizes(fields["shape"]) if "shape" in fields else np.asarray(values).shape,
        fields.get("dtype") or parameter.type.element.removeprefix("*"),
        fields.get("strides"),
        values,
        storage=fields.get("storage"),
        offset=fields.get("offset", 0),
    )


def _fields(given: Any, lists_are_values: bool) -> Mapping[str, Any]:
    """Text that is no shape names a file of values."""
    if isinstance(given, Mapping):
        return given
    is_file = isinstance(_sizes(given), str)
    is_values = is_file or (lists_are_values and isinstance(given, list))
    return {"values" if is_values else "shape": given}
