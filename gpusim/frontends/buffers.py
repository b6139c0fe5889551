"""Gives addresses to the tensors of a call, and their known contents to their buffers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpusim.frontends.sass.launch import Buffer
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.support.integers import round_up
from gpusim.trace.fields import MAX_CONTENTS_BYTES

_FIRST_ADDRESS = 0x7000 << 32
_PAGE_BYTES = 2 << 20


@dataclass
class _Storage:
    name: str
    address: int
    views: list[TensorSpec] = field(default_factory=list)


class Buffers:
    """The memory of one launch. Tensors that share their storage become one buffer."""

    def __init__(self, tensors: Sequence[TensorSpec]) -> None:
        """`tensors` are all that will be placed, since any view may be the one that ends last."""
        self._sizes: dict[object, int] = {}
        for tensor in tensors:
            self._sizes[tensor.storage] = max(self._sizes.get(tensor.storage, 1), tensor.end)
        self._storages: dict[object, _Storage] = {}
        self._end = _FIRST_ADDRESS

    def place(self, tensor: TensorSpec, name: str) -> int:
        """Return a tensor's address. A buffer takes the name of the first tensor in it."""
        if tensor.storage not in self._storages:
            self._storages[tensor.storage] = _Storage(name, self._end)
            size = self._sizes.setdefault(tensor.storage, tensor.end)
            # With a gap, an access just past one buffer does not land in the next.
            self._end += round_up(size, _PAGE_BYTES) + _PAGE_BYTES
        storage = self._storages[tensor.storage]
        storage.views.append(tensor)
        return storage.address + tensor.data_ptr()

    def placed(self) -> list[Buffer]:
        return [
            Buffer(x.name, x.address, self._sizes[key], _contents(x.views, self._sizes[key]))
            for key, x in self._storages.items()
        ]


def _contents(views: Sequence[TensorSpec], size_bytes: int) -> bytes | None:
    """Return the bytes under some views, if all of them have values."""
    if size_bytes > MAX_CONTENTS_BYTES or any(view.values is None for view in views):
        return None
    memory = bytearray(size_bytes)
    for view in views:
        if view.values is not None and view.numel():
            steps = [stride * view.element_size() for stride in view.strides]
            array = np.ndarray(view.shape, view.values.dtype, memory, view.data_ptr(), steps)
            array[...] = view.values
    return bytes(memory)
