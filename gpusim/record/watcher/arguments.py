"""Reads a launch from the arguments of the driver's functions, as CUPTI passes them on."""

import ctypes
import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

_PER_THREAD_STREAM = 2
_CLUSTER_ATTRIBUTE = 4
_ATTRIBUTE_BYTES = 72
_BUFFER_POINTER = 1
"""The key in `extra` of a buffer that holds all the parameters."""


class Launch(NamedTuple):
    function: int
    grid: Sequence[int]
    block: Sequence[int]
    cluster: Sequence[int] | None
    smem_bytes: int
    stream: int
    pointers: int
    """The address of an array with a pointer to each parameter."""
    extra: int

    def parameters(self, places: Sequence[tuple[int, int]]) -> list[bytes]:
        """Return the bytes of the parameters that have these offsets and sizes."""
        if self.pointers or not places:
            pointers = unpack(f"{len(places)}P", self.pointers)
            return [
                ctypes.string_at(x, size) for x, (_, size) in zip(pointers, places, strict=True)
            ]
        entries = (self.extra + 16 * index for index in itertools.count())
        entry = next(at for at in entries if unpack("P", at) == (_BUFFER_POINTER,))
        (buffer,) = unpack("P", entry + 8)
        return [ctypes.string_at(buffer + offset, size) for offset, size in places]


def unpack(form: str, address: int) -> tuple[Any, ...]:
    """Read a C struct from the host's memory."""
    return struct.unpack(form, ctypes.string_at(address, struct.calcsize(form)))


def launch_of(call: str, arguments: int) -> Launch:
    """Return the launch that a call of `cuLaunchKernel` or of one of its variants makes."""
    cluster = None
    if call.startswith("cuLaunchKernelEx"):
        config, function, pointers, extra = unpack("4P", arguments)
        *sizes, stream, attributes, count = unpack("7I2PI", config)
        for index in range(count):
            key, _, *values = unpack("5I", attributes + index * _ATTRIBUTE_BYTES)
            if key == _CLUSTER_ATTRIBUTE and all(values):
                cluster = values
    elif call.startswith("cuLaunchCooperativeKernel"):
        function, *sizes, stream, pointers = unpack("P7I2P", arguments)
        extra = 0
    else:
        function, *sizes, stream, pointers, extra = unpack("P7I3P", arguments)
    if call.endswith("_ptsz"):
        stream = stream or _PER_THREAD_STREAM
    return Launch(function, sizes[:3], sizes[3:6], cluster, sizes[6], stream, pointers, extra)
