"""Records a launch of a Triton kernel, and puts off the values that it writes."""

import dataclasses
from collections.abc import Sequence
from numbers import Integral
from typing import Any, get_args

import numpy as np
import torch

from gpusim.arch import load_arch
from gpusim.capturing.allocator import GRANULE
from gpusim.capturing.virtual import scopes, values
from gpusim.capturing.virtual.device import VirtualDevice, is_virtual
from gpusim.capturing.virtual.values import Known, Snapshot, Step
from gpusim.engine import stored_values
from gpusim.frontends.triton.analysis.effects import Effects, effects
from gpusim.frontends.triton.launch.arguments import HostDescriptor
from gpusim.frontends.triton.launch.compiled import SUFFIXES, target_of
from gpusim.frontends.triton.launch.compiler import files_of, passed_of
from gpusim.kernels.programs.compiled import Binary, Buffer, Option, Pointer, TritonLaunch
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import GpusimError
from gpusim.support.integers import round_up

_MOST_VALUE_BYTES = 1 << 27
"""A kernel is not given the values of a larger storage."""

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
                    self._with_contents(x, tensors[x.name]) if x.name in steering else x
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

    def _with_contents(self, buffer: Buffer, tensor: Any) -> Buffer:
        """Evaluate a buffer that steers. Large floats stay unknown, as the engine then says."""
        device = self._device
        if device.snapshot(tensor).is_large or buffer.size_bytes > _MOST_VALUE_BYTES:
            return buffer
        device.read(tensor, f"{self._binary.name}.{buffer.name}", by_host=False)
        return _filled(buffer, device.memory_of(tensor).contents.known().data)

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
                step = _unknown(launch.name, [snapshots[name] for name in names])
            else:
                run = _Run(self._binary, launch, snapshots, names)
                step = Step(run.compute, [x.contents.step for x in snapshots.values()])
            device.write([tensors[name] for name in names], step)


def _tensor_of(name: str, value: Any) -> Any:
    """Return the tensor behind an argument, or None if it is a number."""
    tensor = value.base if isinstance(value, HostDescriptor) else value
    if not isinstance(tensor, torch.Tensor):
        tensor = getattr(tensor, "base", None)  # `triton.reinterpret` wraps a tensor.
    if tensor is not None and not is_virtual(tensor):
        raise ValueError(f"Pointer argument {name} cannot be accessed from Triton (cpu tensor?)")
    return tensor


def _filled(buffer: Buffer, data: Any) -> Buffer:
    contents = data.numpy().tobytes().ljust(buffer.size_bytes, b"\0")
    return buffer.model_copy(update={"contents": contents})


def _drawn(snapshot: Snapshot, positive: bool) -> Any:
    """Return plausible bytes for the whole of a tensor's storage."""
    count = snapshot.storage_bytes // snapshot.dtype.itemsize
    return values.plausible([count], snapshot.dtype, positive).view(torch.uint8)


def _doubt(kernel: str) -> str:
    return f"it depends on values that the kernel {kernel} computes, and that gpusim does not"


def _unknown(kernel: str, targets: Sequence[Snapshot]) -> Step:
    shapes = [x._replace(contents=values.TOO_LARGE) for x in targets]
    return Step(lambda: [Known(_drawn(x, True), _doubt(kernel)) for x in shapes])


@dataclasses.dataclass
class _Run:
    """Finds what a kernel writes by running its machine code, lane by lane, in the engine."""

    binary: Binary
    launch: TritonLaunch
    snapshots: dict[str, Snapshot]
    wanted: Sequence[str]

    def compute(self) -> list[Known]:
        earlier = {name: x.contents.known() for name, x in self.snapshots.items()}
        doubt = next((x.doubt for x in earlier.values() if x.doubt), "")
        try:
            stored = self._stored(earlier)
        except GpusimError:
            stored = {}
        found = []
        for name in self.wanted:
            snapshot = self.snapshots[name]
            drawn = _drawn(snapshot, True).numpy()
            if name not in stored:
                found.append(Known(torch.from_numpy(drawn), _doubt(self.launch.name)))
                continue
            data, is_unknown = (x[: len(drawn)] for x in stored[name])
            own = _doubt(self.launch.name) if is_unknown.any() else ""
            found.append(Known(torch.from_numpy(np.where(is_unknown, drawn, data)), doubt or own))
        return found

    def _stored(self, earlier: dict[str, Known]) -> dict[str, Any]:
        buffers = []
        for buffer in self.launch.buffers:
            data = earlier[buffer.name].data
            if buffer.size_bytes <= _MOST_VALUE_BYTES and not (data is None and buffer.is_written):
                drawn = _drawn(self.snapshots[buffer.name], False) if data is None else data
                buffer = _filled(buffer, drawn)
            buffers.append(buffer)
        launch = self.launch.model_copy(update={"buffers": tuple(buffers)})
        arch = load_arch(DEFAULT_ARCH)
        compiled = self.binary.compiled(target_of(arch))
        plan = compiled.machine_launch(arch, launch.grid, launch.passed)(every_store=True)
        return stored_values(plan.traces[0], arch)
