"""Records a launch of a Triton kernel, and puts off the values that it writes."""

import functools
from collections.abc import Sequence
from numbers import Integral
from typing import Any, get_args

import torch

from gpusim.arch import Arch, load_arch
from gpusim.capturing.allocator import GRANULE
from gpusim.capturing.virtual import scopes, values
from gpusim.capturing.virtual.device import VirtualDevice, is_virtual
from gpusim.capturing.virtual.kernel_values import Run, unknown, with_contents
from gpusim.frontends.triton.analysis.effects import Effects, effects
from gpusim.frontends.triton.launch.arguments import HostDescriptor
from gpusim.frontends.triton.launch.compiled import SUFFIXES, target_of
from gpusim.frontends.triton.launch.compiler import files_of, passed_of
from gpusim.kernels.programs.compiled import Binary, Buffer, Option, Pointer, TritonLaunch
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import GpusimError
from gpusim.support.integers import round_up
from gpusim.trace import Trace

_Grid = tuple[int, int, int]


class Kernel:
    """One of Triton's compiled kernels, which is called as its launcher would be."""

    def __init__(self, device: VirtualDevice, compiled: Any) -> None:
        self._device = device
        self._key = compiled.hash
        self._signature = dict(compiled.src.signature)
        self._names = getattr(getattr(compiled.src, "fn", None), "arg_names", list(self._signature))
        options = {name: getattr(compiled.metadata, name, None) for name in get_args(Option)}
        self._binary = device.recorder.binaries[self._key] = Binary(
            name=compiled.name,
            target=target_of(device.recorder.arch),
            options=tuple((name, x) for name, x in options.items() if x is not None),
            files=tuple(files_of(compiled, (*SUFFIXES, ".ttir")).items()),
        )
        try:
            module = self._binary.compiled(self._binary.target).module
            self._effects: Effects | None = effects(module)
            self._parameters = module.body.arguments
        except GpusimError:
            self._effects = None

    def __call__(self, *given: Any) -> None:
        """Take the grid, six arguments of the launcher's own, and then the kernel's."""
        grid = (int(given[0]), int(given[1]), int(given[2]))
        names = self._names if len(given) - 9 == len(self._names) else list(self._signature)
        with torch._C.DisableTorchFunction():
            arguments = [
                pair
                for name, value in zip(names, given[9:], strict=True)
                for pair in passed_of(str(name), self._signature.get(name, "constexpr"), value)
            ]
        if all(grid):
            self._device.recorder.perform(lambda: self._launch(grid, arguments))

    def _launch(self, grid: _Grid, arguments: Sequence[tuple[str, Any]]) -> None:
        device = self._device
        recorder = device.recorder
        with torch._C.DisableTorchFunction():
            launch, tensors, steering = self._described(grid, arguments)
            if recorder.takes:
                buffers = tuple(
                    with_contents(device, launch.name, x, tensors[x.name])
                    if x.name in steering
                    else x
                    for x in launch.buffers
                )
                addresses = {name: device.memory_of(x).address for name, x in tensors.items()}
                op = "torch.compile" if scopes.is_compiled() else "triton"
                steered = launch.model_copy(update={"buffers": buffers})
                recorder.launched(steered, addresses, op, device.modules.current())
            if not recorder.is_trial:
                self._put_off(launch, tensors)

    def _described(
        self, grid: _Grid, arguments: Sequence[tuple[str, Any]]
    ) -> tuple[TritonLaunch, dict[str, Any], set[str]]:
        """Return the launch without contents, a tensor of each buffer, and those that steer."""
        device = self._device
        owners: dict[int, str] = {}
        tensors: dict[str, Any] = {}
        viewed: dict[str, int] = {}
        steering = set()
        written = set()
        passed: list[tuple[str, Any]] = []
        for (name, value), position in zip(arguments, self._positions(arguments), strict=True):
            tensor = _tensor_of(name, value)
            if tensor is None:
                passed.append((name, int(value) if isinstance(value, Integral) else float(value)))
                continue
            owner = owners.setdefault(
                id(device.memory_of(tensor)) if tensor.numel() else -position - 1, name
            )
            tensors.setdefault(owner, tensor)
            viewed[owner] = max(viewed.get(owner, 0), tensor.numel() * tensor.element_size())
            if self._effects and position in self._effects.steering:
                steering.add(owner)
            if self._effects is None or position in self._effects.written:
                written.add(owner)
            size = min(tensor.element_size(), 8)
            offset = tensor.storage_offset() * tensor.element_size()
            view = tuple(zip(tensor.shape, tensor.stride(), strict=True))
            pointer = Pointer(buffer=owner, offset_bytes=offset, element_bytes=size, view=view)
            if isinstance(value, HostDescriptor):
                sizes = {"shape": tuple(value.shape), "strides": tuple(value.strides)}
                pointer = pointer.model_copy(update=sizes)
            passed.append((name, pointer))
        buffers = (
            Buffer(
                name=name,
                size_bytes=round_up(max(size := device.memory_of(tensor).size_bytes, 1), GRANULE),
                viewed_bytes=min(viewed[name], size),
                is_written=name in written,
            )
            for name, tensor in tensors.items()
        )
        launch = TritonLaunch(
            name=self._binary.name,
            binary=self._key,
            grid=grid,
            buffers=tuple(buffers),
            arguments=tuple(passed),
            restored=device.restored,
        )
        return launch, tensors, steering

    def _positions(self, arguments: Sequence[tuple[str, Any]]) -> list[int]:
        """Return each argument's first parameter. A descriptor's sizes and flags follow it."""
        if self._effects is None:
            return list(range(len(arguments)))
        pointers = (
            at
            for at, parameter in enumerate(self._parameters)
            if parameter.type.is_pointer or parameter.type.kind == "descriptor"
        )
        return [-1 if _tensor_of(*pair) is None else next(pointers, -1) for pair in arguments]

    def _put_off(self, launch: TritonLaunch, tensors: dict[str, Any]) -> None:
        """Give each buffer that is written its contents. Integers are worth more effort."""
        device = self._device
        snapshots = {name: device.snapshot(tensor) for name, tensor in tensors.items()}
        written = [
            x.name for x in launch.buffers if x.is_written and not snapshots[x.name].is_large
        ]
        multiplies = self._effects is None or self._effects.multiplies
        has_large = any(x.is_large for x in snapshots.values())
        for floats in (True, False):
            names = [x for x in written if values.is_float(snapshots[x].dtype) == floats]
            if not names:
                continue
            if floats and (multiplies or has_large):
                step = unknown(launch.name, [snapshots[name] for name in names])
            else:
                run = functools.partial(_storing, self._binary, launch)
                step = Run(launch.name, launch.buffers, run, snapshots, names).step()
            device.write([tensors[name] for name in names], step)


def _storing(
    binary: Binary, launch: TritonLaunch, buffers: tuple[Buffer, ...]
) -> tuple[Trace, Arch]:
    launch = launch.model_copy(update={"buffers": buffers})
    arch = load_arch(DEFAULT_ARCH)
    planned = binary.compiled(target_of(arch)).machine_launch(arch, launch.grid, launch.passed)
    return planned(every_store=True).traces[0], arch


def _tensor_of(name: str, value: Any) -> Any:
    """Return the tensor behind an argument, or None if it is a number."""
    tensor = value.base if isinstance(value, HostDescriptor) else value
    if not isinstance(tensor, torch.Tensor):
        tensor = getattr(tensor, "base", None)  # `triton.reinterpret` wraps a tensor.
    if tensor is not None and not is_virtual(tensor):
        raise ValueError(f"Pointer argument {name} cannot be accessed from Triton (cpu tensor?)")
    return tensor
