"""Tensors in the host's own memory, where compiled host code can read them."""

import contextlib
import ctypes
import mmap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpusim.frontends.tensor_spec import TensorSpec

_NO_RESERVE = 0x4000
"""Linux's MAP_NORESERVE. Pages that are never touched then cost nothing."""

_libc = ctypes.CDLL(None)
_map = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_long] * 6)(("mmap", _libc))
_unmap = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_long, ctypes.c_long)(("munmap", _libc))


def array_at(address: int, layout: TensorSpec, dtype: DTypeLike) -> NDArray[Any]:
    """Return the memory from an address on, as an array with a tensor's sizes and strides."""
    memory = (ctypes.c_char * (layout.end - layout.data_ptr())).from_address(address)
    strides = [stride * layout.element_size() for stride in layout.strides]
    return np.ndarray(layout.shape, dtype, memoryview(memory), strides=strides)


@contextlib.contextmanager
def mapped(tensors: Mapping[str, TensorSpec], addresses: Mapping[str, int]) -> Iterator[None]:
    """Put memory at the tensors' addresses, with their values or zeros, if those are free."""
    start = min(addresses.values(), default=0) // mmap.PAGESIZE * mmap.PAGESIZE
    size = max((addresses[name] + x.end for name, x in tensors.items()), default=0) - start
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    given = _map(start, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    try:
        for name, tensor in tensors.items():
            if given == start and tensor.values is not None and tensor.numel():
                array_at(addresses[name], tensor, tensor.values.dtype)[...] = tensor.values
        yield
    finally:
        _unmap(given, size)
