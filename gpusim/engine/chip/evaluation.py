"""Runs a machine program for the values that it stores, and not for its time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.engine.chip.device import Device
from gpusim.engine.warps.values import UNKNOWN_SHIFT
from gpusim.trace import Trace


class Stored(NamedTuple):
    """A tensor's bytes after a launch, and which of them are not known."""

    data: NDArray[np.uint8]
    is_unknown: NDArray[np.bool_]


def stored_values(trace: Trace, arch: Arch) -> dict[str, Stored]:
    """Run a launch, and return what is then in each tensor whose contents were given."""
    device = Device(arch)
    try:
        device.env.run(device.stream().launch(trace))
        (program,) = device._programs.values()
        assert program.machine
        regions = device._storage["tensor_regions"][program.machine.first_region :]
        return {
            name: _stored(device._storage["words"][x["first_word"] :][: x["words"]], tensor.bytes)
            for (name, tensor), x in zip(trace.tensors.items(), regions, strict=False)
            if tensor.contents is not None
        }
    finally:
        device._release()


def _stored(cells: NDArray[np.int64], size_bytes: int) -> Stored:
    data = cells.astype("<u4").view(np.uint8)
    is_unknown = (cells[:, None] >> (UNKNOWN_SHIFT + np.arange(4)) & 1).astype(bool).ravel()
    return Stored(data[:size_bytes], is_unknown[:size_bytes])
