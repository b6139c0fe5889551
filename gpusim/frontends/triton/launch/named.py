"""Launches a kernel from Triton's cache, with arguments by name from a command or a file."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpusim.arch import Arch
from gpusim.frontends.tensor_spec import TensorSpec, is_tensor
from gpusim.frontends.triton.analysis.facts import Unknown
from gpusim.frontends.triton.launch.arguments import HostDescriptor, grid_of, is_descriptor
from gpusim.frontends.triton.launch.compiled import MAX_SIZE, Compiled
from gpusim.frontends.triton.ttgir.ir import Value
from gpusim.support.diagnostics import InputError, unknown
from gpusim.trace.workload import Plan, Workload

ReadValues = Callable[[str], Any]
"""Reads the whole numbers in a file, given its name."""

_RESOURCES = {"registers": 1, "smem_bytes": 0}
"""What may be given in place of the binary's own figures, and the least of each."""
_TENSOR_KEYS = ("shape", "strides", "values", "storage", "offset", "dtype", "block_shape")


def parameters_of(compiled: Compiled) -> dict[str, list[Value]]:
    """Return the TTGIR's parameters by the user's names. A descriptor or a tuple has several."""
    groups = itertools.groupby(compiled.module.body.arguments, lambda x: x.name.split(".")[0])
    return {name: list(group) for name, group in groups}


def cached_workload(compiled: Compiled, given: Mapping[str, Any], read: ReadValues) -> Workload:
    """Return the launch of a compiled kernel.

    `given` has the grid and the arguments, and may have `registers` and `smem_bytes`. Raises
    InputError for any that is unknown, missing or malformed.
    """
    name = compiled.module.name
    parameters = parameters_of(compiled)
    _check_names(name, parameters, given)
    arguments: list[tuple[str, Any]] = []
    for key, group in parameters.items():
        try:
            arguments += _arguments(key, group, given.get(key), read)
        except (InputError, TypeError, ValueError) as error:
            raise InputError(f"{key}: {error}") from None
    stated = {key: given[key] for key in _RESOURCES if key in given and key not in parameters}
    for key, value in stated.items():
        if type(value) is not int or not _RESOURCES[key] <= value < MAX_SIZE:
            raise InputError(f"{key} must be a whole number of a likely size, not {value!r}")
    kernel = replace(compiled, resources=replace(compiled.resources, **stated))
    shown = {key: x for key, x in given.items() if not isinstance(x, Mapping) and not is_tensor(x)}
    grid = grid_of(_sizes(given["grid"]))

    def build(arch: Arch) -> Plan:
        return kernel.plan(arch, grid, arguments, shown)

    def remake(_: Arch, changes: dict[str, Any]) -> Workload:
        return cached_workload(compiled, {**given, **changes}, read)

    return Workload(name, build, remake)


def _check_names(kernel: str, parameters: dict[str, list[Value]], given: Mapping[str, Any]) -> None:
    """Refuse unknown names, and missing ones. Floats and unused arguments may be left out."""
    known = [*parameters, "grid", *_RESOURCES]
    for key in given:
        if key not in known:
            error = unknown(f"{kernel} argument", key, known)
            raise InputError(f"{error} (constexprs, and arguments that were 1, are compiled in)")
    needed = {"grid": "X,Y,Z"}
    for key, (first, *_) in parameters.items():
        kind = first.type
        if first.users and (kind.is_pointer or kind.kind == "descriptor"):
            needed[key] = "SHAPE"
        elif first.users and (kind.is_integer or kind.kind != "scalar"):
            needed[key] = "N"
    if missing := [f"{key}={form}" for key, form in needed.items() if key not in given]:
        raise InputError(
            f"{kernel} also needs {' '.join(missing)}. A SHAPE is like 4096x128; for a tensor that "
            "steers addresses, give its values (0,7,12) or a .npy or .csv file"
        )


def _sizes(given: Any) -> Any:
    """Return text like `4096x128` as a list of sizes, and anything else as it is."""
    is_shape = isinstance(given, str) and re.fullmatch(r"\d{1,15}(x\d{1,15})*", given.lower())
    return [int(size) for size in given.lower().split("x")] if is_shape else given


def _arguments(
    name: str, group: list[Value], given: Any, read: ReadValues
) -> Iterator[tuple[str, Any]]:
    """Yield what `bind` takes for one of the user's arguments, which is None if it was left out."""
    kind = group[0].type
    has_flags = any(parameter.type.element == "i1" for parameter in group)
    if kind.kind == "descriptor" or (kind.is_pointer and has_flags):  # the latter is without TMA
        yield name, _descriptor(group[0], given, read)
    elif len(group) > 1:
        if not isinstance(given, list | tuple) or len(given) != len(group):
            raise InputError(f"it is a tuple of {len(group)} values")
        for at, (parameter, part) in enumerate(zip(group, given, strict=True)):
            yield from _arguments(f"{name}.{at}", [parameter], part, read)
    elif kind.is_pointer:
        of_integers = "f" not in kind.element
        yield name, _tensor(group[0], 0 if given is None else given, read, of_integers)
    else:
        yield name, Unknown(f"the argument {name}") if given is None else given


def _descriptor(parameter: Value, given: Any, read: ReadValues) -> HostDescriptor:
    """Take one of Triton's descriptors, or describe the whole of a tensor."""
    if is_descriptor(given):
        base = _tensor(parameter, given.base, read, lists_are_values=False)
        return HostDescriptor.of(given, base)
    if given is None:  # the kernel never uses it
        given = [1] * len(parameter.type.shape)
    base = _tensor(parameter, given, read, lists_are_values=False)
    return HostDescriptor(base, base.shape, base.strides)


def _tensor(parameter: Value, given: Any, read: ReadValues, lists_are_values: bool) -> TensorSpec:
    """Take a tensor, its shape, its values, the name of a file of values, or a table of keys."""
    if is_tensor(given) and not isinstance(given, Mapping):
        return TensorSpec.of(given)
    fields = _fields(given, lists_are_values)
    for key in fields:
        if key not in _TENSOR_KEYS:
            raise unknown("key", key, _TENSOR_KEYS)
    values = fields.get("values")
    if isinstance(values, str):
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
    """Return a tensor's table of keys. Text that is not a shape names a file of values."""
    if isinstance(given, Mapping):
        return given
    is_file = isinstance(_sizes(given), str)
    is_values = is_file or (lists_are_values and isinstance(given, list))
    return {"values" if is_values else "shape": given}
