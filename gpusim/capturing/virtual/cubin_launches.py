"""Records the launches of a call in CuTe DSL, TileLang or cuTile, and puts off what they write."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from gpusim.arch import Arch
from gpusim.capturing.allocator import GRANULE
from gpusim.capturing.recorder import Recorder
from gpusim.capturing.virtual import values
from gpusim.capturing.virtual.device import VirtualDevice, is_virtual
from gpusim.capturing.virtual.kernel_values import Run, with_contents
from gpusim.capturing.virtual.values import Contents, Known, Step
from gpusim.engine import Simulation
from gpusim.frontends.cuda.launch import DriverLaunch
from gpusim.frontends.cuda.names import short_name
from gpusim.frontends.languages.call import Call
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.kernels.programs.compiled import Buffer
from gpusim.kernels.programs.cubins import CubinLaunch
from gpusim.support.diagnostics import GpusimError, InputError
from gpusim.support.integers import round_up
from gpusim.trace import Trace
from gpusim.trace.workload import as_workload


@dataclass(frozen=True)
class _Storage:
    """The key of a virtual tensor's memory in a `TensorSpec`, which leads back to that tensor."""

    identity: int
    tensor: Any = field(compare=False, repr=False)


def spec_of(device: VirtualDevice, tensor: Any) -> TensorSpec:
    """Describe a tensor of the virtual GPU. Its values are read when it is launched."""
    if not is_virtual(tensor):
        raise InputError(f"a kernel was given a tensor on {tensor.device}; move it to the GPU")
    with torch._C.DisableTorchFunction():
        storage = _Storage(tensor.untyped_storage()._cdata, tensor)
        layout = tensor.shape, tensor.dtype, tensor.stride()
        return TensorSpec(*layout, storage=storage, offset=tensor.storage_offset())


def launch(device: VirtualDevice, call: Call, op: str) -> None:
    """Record a call. Its tensors that `spec_of` did not describe are workspace."""
    launches, placed = call.placed(device.recorder.arch)
    tensors = {}
    buffers = []
    for whole in placed:
        spec = call.tensors[whole.name]
        size = whole.size_bytes
        if isinstance(spec.storage, _Storage):
            tensors[whole.name] = spec.storage.tensor
            size = max(device.memory_of(spec.storage.tensor).size_bytes, size)
        buffer = Buffer(
            name=whole.name,
            size_bytes=round_up(size, GRANULE),
            viewed_bytes=min(spec.numel() * spec.element_size(), size),
            contents=whole.contents,
        )
        buffers.append((whole.address, buffer))
    for each in launches:
        described = _described(device.recorder, each, buffers)
        device.recorder.perform(functools.partial(_launch, device, described, tensors, op))


def _described(
    recorder: Recorder, launch: DriverLaunch, buffers: Sequence[tuple[int, Buffer]]
) -> CubinLaunch:
    key = hashlib.sha256(launch.cubin).hexdigest()
    recorder.cubins[key] = launch.cubin
    own = [
        (
            x.address,
            Buffer(name=x.name, size_bytes=x.size_bytes, viewed_bytes=0, contents=x.contents),
        )
        for x in launch.own_buffers
    ]
    return CubinLaunch(
        name=launch.name or short_name(launch.symbol),
        cubin=key,
        symbol=launch.symbol,
        grid=launch.shapes.grid,
        block=launch.shapes.block,
        cluster=launch.shapes.cluster,
        smem_bytes=launch.shapes.dynamic_smem_bytes,
        parameters=launch.parameters,
        buffers=(*buffers, *own),
        caveats=launch.caveats,
    )


def _launch(device: VirtualDevice, launch: CubinLaunch, tensors: dict[str, Any], op: str) -> None:
    recorder = device.recorder
    with torch._C.DisableTorchFunction():
        buffers = [
            with_contents(device, launch.name, x, tensors[x.name])
            if x.name in tensors and _may_steer(tensors[x.name])
            else x
            for _, x in launch.buffers
        ]
        steered = launch.over(buffers)
        addresses = {name: device.memory_of(x).address for name, x in tensors.items()}
        recorder.launched(steered, addresses, op, device.modules.current())
        if not recorder.is_trial:
            _put_off(device, steered, tensors)


def _may_steer(tensor: Any) -> bool:
    """Tell tables from data, which is floats, or bytes such as quantised weights."""
    return not values.is_float(tensor.dtype) and tensor.dtype not in (torch.int8, torch.uint8)


def _put_off(device: VirtualDevice, launch: CubinLaunch, tensors: dict[str, Any]) -> None:
    """Give each tensor its contents after the launch. Only a run can tell which are written."""
    cubin, arch = device.recorder.cubins[launch.cubin], device.recorder.arch
    written = device.recorder.written
    snapshots = {name: device.snapshot(tensor) for name, tensor in tensors.items()}
    names = [name for name, snapshot in snapshots.items() if not snapshot.is_large]

    def storing(filled: tuple[Buffer, ...]) -> tuple[Trace, Arch]:
        return launch.over(filled).plan(cubin, arch, every_store=True).traces[0], arch

    buffers = [x for _, x in launch.buffers if x.name in tensors]
    run = Run(launch.name, buffers, storing, snapshots, names).step()

    def after(name: str, earlier: Contents) -> list[Known]:
        if launch not in written:
            written[launch] = _written(launch, cubin, arch)
        return [run.results()[names.index(name)] if name in written[launch] else earlier.known()]

    for name in names:
        earlier = snapshots[name].contents
        device.write([tensors[name]], Step(functools.partial(after, name, earlier), [earlier.step]))


def _written(launch: CubinLaunch, cubin: bytes, arch: Arch) -> set[str]:
    try:
        result = Simulation(arch).run(as_workload(launch.plan(cubin, arch).traces))
    except GpusimError:
        return {buffer.name for _, buffer in launch.buffers}
    return {tensor.name for tensor in result.tensors if tensor.stored_bytes}
