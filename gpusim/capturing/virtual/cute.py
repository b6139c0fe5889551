"""Records what CuTe DSL's host code launches, however a program calls it.

That code is given only pointers, so the tensors are found from the bytes of the launch.
"""

import functools
import struct
import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from gpusim.arch import Arch
from gpusim.capturing.virtual import cubin_launches
from gpusim.capturing.virtual.device import VirtualDevice, tensor_around
from gpusim.capturing.virtual.patches import Patches
from gpusim.frontends.cuda.launch import DriverLaunch
from gpusim.frontends.languages.call import Call
from gpusim.frontends.languages.cute import COMPILER
from gpusim.support.diagnostics import GpusimWarning, InputError

_POINTER = struct.Struct("<Q")


class _Pointer(NamedTuple):
    """Where a launch has a pointer, and where that leads."""

    parameter: int
    at: int
    tensor: str
    offset: int


def install(patches: Patches, device: VirtualDevice) -> None:
    try:
        COMPILER.require()
    except InputError as error:  # A program may import the compiler and never use it.
        warnings.warn(f"CuTe DSL kernels cannot be captured: {error}", GpusimWarning, stacklevel=1)
        return
    from gpusim.frontends.languages.cute.target import targeting

    patches.enter_context(targeting(device.recorder.arch, functools.partial(_record, device)))
    # QuACK's cache on disk does not tell GPUs apart, so a real one would be given our code.
    patches.when_imported(
        "quack.cache", lambda: patches.set(sys.modules["quack.cache"], CACHE_ENABLED=False)
    )


def _record(device: VirtualDevice, launch: DriverLaunch) -> None:
    with torch._C.DisableTorchFunction():
        tensors, pointers = _pointers_of(launch)

    def moved(_: Arch, addresses: Mapping[str, int]) -> list[DriverLaunch]:
        parameters = list(map(bytearray, launch.parameters))
        for x in pointers:
            _POINTER.pack_into(parameters[x.parameter], x.at, addresses[x.tensor] + x.offset)
        return [replace(launch, parameters=tuple(map(bytes, parameters)))]

    specs = {name: cubin_launches.spec_of(device, x) for name, x in tensors.items()}
    cubin_launches.launch(device, Call(launch.name, specs, moved), "cute")


def _pointers_of(launch: DriverLaunch) -> tuple[dict[str, Any], list[_Pointer]]:
    """Return the storages that a launch points into, each named after its first parameter."""
    names: dict[int, str] = {}
    tensors = {}
    pointers = []
    for number, parameter in enumerate(launch.parameters):
        for at in range(0, len(parameter) - _POINTER.size + 1, _POINTER.size):
            (address,) = _POINTER.unpack_from(parameter, at)
            if (tensor := tensor_around(address)) is not None:
                start = tensor.data_ptr()
                name = names.setdefault(start, f"arg{number + 1}" + (f"+{at}" if at else ""))
                tensors[name] = tensor
                pointers.append(_Pointer(number, at, name, address - start))
    return tensors, pointers
