"""Records what CuTe DSL's host code launches, however a program calls it.

That code is given only pointers, so the tensors are found from the bytes of the launch.
"""

import functools
import importlib
import itertools
import struct
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from gpusim.arch import Arch
from gpusim.capturing import timing
from gpusim.capturing.virtual import cubin_launches
from gpusim.capturing.virtual.cuda_api import nothing
from gpusim.capturing.virtual.device import VirtualDevice, tensor_around
from gpusim.capturing.virtual.patches import Patches
from gpusim.frontends.cuda.launch import DriverLaunch
from gpusim.frontends.languages.call import Call
from gpusim.frontends.languages.cute.target import targeting
from gpusim.rules.tma import encoding

_POINTER = struct.Struct("<Q")
_AUTOTUNE_OPTIONS = (
    "warmup_iterations",
    "iterations",
    "use_cold_l2",
    "print_verbose",
    "current_stream",
)


class _Pointer(NamedTuple):
    """Where a launch has a pointer, and where that leads."""

    parameter: int
    at: int
    tensor: str
    offset: int


def install(patches: Patches, device: VirtualDevice) -> None:
    patches.enter_context(targeting(device.recorder.arch, functools.partial(_record, device)))
    patches.set(sys.modules["cutlass"].cuda, initialize_cuda_context=nothing)
    _simulate_benchmarks(patches, device)
    # QuACK's cache on disk does not tell GPUs apart, so a real one would be given our code.
    patches.when_imported(
        "quack.cache", lambda: patches.set(sys.modules["quack.cache"], CACHE_ENABLED=False)
    )


def _simulate_benchmarks(patches: Patches, device: VirtualDevice) -> None:
    """Give the compiler's benchmark and its autotuner the simulated microseconds of one call."""

    def for_autotune(callable: Any, *args: Any, **kwargs: Any) -> float:
        own = {name: x for name, x in kwargs.items() if name not in _AUTOTUNE_OPTIONS}
        return 1e3 * timing.trial_ms(device.recorder, lambda: callable(*args, **own))

    def benchmark(
        callable: Any, *, kernel_arguments: Any = None, workspace_generator: Any = None, **_: Any
    ) -> float:
        given = workspace_generator() if workspace_generator else kernel_arguments
        return 1e3 * timing.trial_ms(device.recorder, lambda: callable(*given.args, **given.kwargs))

    testing = importlib.import_module("cutlass.testing")
    patches.set(testing, benchmark=benchmark, _benchmark_for_autotune=for_autotune)
    patches.set(importlib.import_module("cutlass.cute.testing"), benchmark=benchmark)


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
            if (tensor := _tensor_of(parameter, at)) is not None:
                start = tensor.data_ptr()
                name = names.setdefault(start, f"arg{number + 1}" + (f"+{at}" if at else ""))
                tensors[name] = tensor
                pointers.append(_Pointer(number, at, name, address - start))
    return tensors, pointers


def _tensor_of(parameter: bytes, at: int) -> Any:
    """Return the storage that some bytes of a parameter lead into, or None.

    A map for ragged rows has two dimensions with one stride, so that a kernel can choose where its
    boxes are clipped. It starts a whole dimension before its tensor, perhaps within another.
    """
    (address,) = _POINTER.unpack_from(parameter, at)
    tensor = tensor_around(address)
    if at or len(parameter) != encoding.MAP_BYTES:
        return tensor
    words = struct.unpack("<32I", parameter)
    if not encoding.is_tiled(words, 0):
        return tensor
    outer = range(1, encoding.rank(words, 0))
    dims = [(encoding.size(words, 0, x), encoding.stride_bytes(words, 0, x)) for x in outer]
    last = address + sum((size - 1) * stride for size, stride in dims)
    wraps = last >> 64  # Another kind of ragged map starts at its tensor, and wraps round to it.
    if not wraps and (tensor is None or last >= tensor.data_ptr() + tensor.nbytes):
        for (size, stride), (more, other) in itertools.combinations(dims, 2):
            ragged = tensor_around(address + size * stride)
            if stride == other and more > 1 and ragged is not None:
                return ragged
    return tensor
