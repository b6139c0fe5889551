"""The values that a compiled kernel is given, and those that it writes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from gpusim.arch import Arch
from gpusim.capturing.virtual import values
from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.values import Known, Snapshot, Step
from gpusim.engine import stored_values
from gpusim.kernels.programs.compiled import Buffer
from gpusim.support.diagnostics import GpusimError
from gpusim.trace import Trace

_MOST_VALUE_BYTES = 1 << 27
"""A kernel is not given the values of a larger storage."""


def with_contents(device: VirtualDevice, kernel: str, buffer: Buffer, tensor: Any) -> Buffer:
    """Evaluate a buffer that steers. Large floats stay unknown, as the engine then says."""
    if device.snapshot(tensor).is_large or buffer.size_bytes > _MOST_VALUE_BYTES:
        return buffer
    device.read(tensor, f"{kernel}.{buffer.name}", by_host=False)
    return _filled(buffer, device.memory_of(tensor).contents.known().data)


def _filled(buffer: Buffer, data: Any) -> Buffer:
    contents = data.numpy().tobytes().ljust(buffer.size_bytes, b"\0")
    return buffer.model_copy(update={"contents": contents})


def _drawn(snapshot: Snapshot, positive: bool) -> Any:
    """Return plausible bytes for the whole of a tensor's storage."""
    count = snapshot.storage_bytes // snapshot.dtype.itemsize
    return values.plausible([count], snapshot.dtype, positive).view(torch.uint8)


def _doubt(kernel: str) -> str:
    return f"it depends on values that the kernel {kernel} computes, and that gpusim does not"


def unknown(kernel: str, targets: Sequence[Snapshot]) -> Step:
    shapes = [x._replace(contents=values.TOO_LARGE) for x in targets]
    return Step(lambda: [Known(_drawn(x, True), _doubt(kernel)) for x in shapes])


@dataclasses.dataclass
class Run:
    """Finds what a kernel writes by running its machine code, lane by lane, in the engine."""

    kernel: str
    buffers: Sequence[Buffer]
    launch: Callable[[tuple[Buffer, ...]], tuple[Trace, Arch]]
    """Makes the launch over filled buffers, so that it computes every store."""
    snapshots: dict[str, Snapshot]
    wanted: Sequence[str]

    def step(self) -> Step:
        return Step(self._compute, [x.contents.step for x in self.snapshots.values()])

    def _compute(self) -> list[Known]:
        earlier = {name: x.contents.known() for name, x in self.snapshots.items()}
        doubt = next((x.doubt for x in earlier.values() if x.doubt), "")
        try:
            stored = self._stored(earlier)
        except GpusimError:
            stored = {}
        found = []
        for name in self.wanted:
            drawn = _drawn(self.snapshots[name], True).numpy()
            if name not in stored:
                found.append(Known(torch.from_numpy(drawn), _doubt(self.kernel)))
                continue
            data, is_unknown = (x[: len(drawn)] for x in stored[name])
            own = _doubt(self.kernel) if is_unknown.any() else ""
            found.append(Known(torch.from_numpy(np.where(is_unknown, drawn, data)), doubt or own))
        return found

    def _stored(self, earlier: dict[str, Known]) -> dict[str, Any]:
        buffers = []
        for buffer in self.buffers:
            data = earlier[buffer.name].data
            if buffer.size_bytes <= _MOST_VALUE_BYTES and not (data is None and buffer.is_written):
                drawn = _drawn(self.snapshots[buffer.name], False) if data is None else data
                buffer = _filled(buffer, drawn)
            buffers.append(buffer)
        return stored_values(*self.launch(tuple(buffers)))
