"""The virtual GPU's tensors: how they are made, where they lie, and how their values are read."""

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from gpusim.capturing.recorder import Recorder
from gpusim.capturing.virtual import backend, scopes, values
from gpusim.capturing.virtual.values import Contents, Known, Snapshot
from gpusim.support.diagnostics import InputError
from gpusim.support.text.words import scaled
from gpusim.trace.model import MAX_ADDRESS
from gpusim.trace.program import Guess

CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
"""The CPU's kernels for views only touch sizes and strides, and so serve any device."""
_point = torch.ops.aten.set_.source_Storage_storage_offset
_FIRST_POINTER = 0x7000 << 32
_bases = itertools.cycle(range(_FIRST_POINTER, _FIRST_POINTER + 8 * MAX_ADDRESS, MAX_ADDRESS))
_storages: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""The storages that are alive by their pointers, also those of earlier virtual GPUs."""


@dataclass
class Memory:
    """What the virtual GPU keeps with each storage."""

    owner: object
    """The allocator that gave it its address."""
    address: int
    size_bytes: int
    contents: Contents
    dtype: Any = None
    """The type that it was allocated for."""

    @property
    def is_large(self) -> bool:
        return self.contents is values.TOO_LARGE


def is_virtual(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def tensor_around(pointer: int) -> Any:
    """Return all of the storage that a pointer leads into as a flat tensor, or else None."""
    if pointer < _FIRST_POINTER:
        return None
    start = pointer if pointer in _storages else max(filter(pointer.__gt__, _storages), default=0)
    storage = _storages.get(start)
    if storage is None or pointer >= start + storage.nbytes():
        return None
    dtype = storage.gpusim.dtype
    tensor = backend.blank(dtype)
    _point.redispatch(CPU_KERNELS, tensor, storage, 0, [storage.nbytes() // dtype.itemsize], [1])
    return tensor


class VirtualDevice:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.modules = scopes.Modules()
        self.generator = torch._C.Generator().manual_seed(torch.initial_seed())
        self.restored: tuple[str, ...] | None = None
        """While a Triton autotuner is at work, what it puts back after each trial."""
        self._base = next(_bases)

    def empty_like(self, meta: Any) -> Any:
        """Allocate a tensor with the shape, the strides and the type of another."""
        tensor = backend.blank(meta.dtype)
        self.reallocate(tensor, meta)
        return tensor

    def reallocate(self, tensor: Any, meta: Any) -> None:
        """Give a tensor new memory, and the shape and the strides of another."""
        pairs = zip(meta.shape, meta.stride(), strict=True)
        span = sum((size - 1) * stride for size, stride in pairs) + 1 if meta.numel() else 0
        size = span * meta.element_size()
        block = self._block(size) if size else None
        storage = backend.storage_at(self._base + block.address if block else 0, size)
        is_large = values.is_float(meta.dtype) and size > values.MOST_FLOAT_BYTES
        contents = values.TOO_LARGE if is_large else values.zeros(size)
        allocator = self.recorder.allocator
        storage.gpusim = Memory(
            allocator, block.address if block else 0, size, contents, meta.dtype
        )
        if block:
            weakref.finalize(storage, allocator.free, block)
            _storages[storage.data_ptr()] = storage
        _point.redispatch(CPU_KERNELS, tensor, storage, 0, meta.shape, meta.stride())

    def _block(self, size: int) -> Any:
        recorder = self.recorder
        if (block := recorder.allocator.allocate(size)) is None:
            raise torch.OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {scaled(size)} on the virtual "
                f"{recorder.arch.name}, of whose {scaled(recorder.arch.hbm.capacity_bytes)} "
                f"{scaled(recorder.allocated())} are in use."
            )
        recorder.note_memory()
        return block

    def memory_of(self, tensor: Any) -> Memory:
        """Return a tensor's memory. One that an earlier virtual GPU made is given a place here."""
        storage = tensor.untyped_storage()
        memory: Memory | None = getattr(storage, "gpusim", None)
        if memory is None:
            if storage.nbytes():
                raise InputError("a tensor of a real GPU cannot be used on the virtual one")
            return Memory(None, 0, 0, values.zeros(0))
        if memory.owner is not self.recorder.allocator:
            block = self._block(memory.size_bytes)
            weakref.finalize(storage, self.recorder.allocator.free, block)
            memory.owner = self.recorder.allocator
            memory.address = block.address
        return memory

    def address_of(self, tensor: Any) -> int:
        return self.memory_of(tensor).address + int(tensor.storage_offset() * tensor.element_size())

    def snapshot(self, tensor: Any) -> Snapshot:
        memory = self.memory_of(tensor)
        layout = (tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
        return Snapshot(
            memory.contents,
            memory.size_bytes,
            tensor.dtype,
            *layout,
            tensor.is_conj(),
            tensor.is_neg(),
        )

    def write(self, tensors: Sequence[Any], step: values.Step) -> None:
        """Make a step's results the contents of these tensors, unless they are too large."""
        for position, tensor in enumerate(tensors):
            memory = self.memory_of(tensor)
            if not memory.is_large:
                memory.contents = Contents(step, position)

    def read(self, tensor: Any, name: str = "", by_host: bool = True) -> Any:
        """Return a tensor's values on the CPU. If they are in doubt, that is noted under `name`.

        The name is by default that of the program's line. The user may supply values for it.
        """
        found, doubt = self.snapshot(tensor).read()
        if not doubt or not found.numel():
            return found
        name = name or scopes.line()
        self.recorder.asked.add(name)
        if name in self.recorder.supplied:
            return self._supplied(tensor, name)
        with values.on_cpu():
            self.recorder.guessed(Guess(name, doubt, _described(found)), by_host)
        return found

    def _supplied(self, tensor: Any, name: str) -> Any:
        """Return the user's values for a tensor, which also keeps them for its later uses."""
        snapshot = self.snapshot(tensor)
        with values.on_cpu():
            try:
                supplied = torch.as_tensor(self.recorder.supplied[name]).to(tensor.dtype)
                fits = supplied.numel() == tensor.numel()
                supplied = supplied.reshape(tensor.shape) if fits else supplied.expand(tensor.shape)
            except (RuntimeError, TypeError, ValueError):
                raise InputError(
                    f"the value for {name} must be one number, or {tensor.numel():,} numbers for "
                    f"the shape {list(tensor.shape)}"
                ) from None
            data, doubt = snapshot.contents.known()
            if data is not None and 0 not in snapshot.strides:
                data = data.clone()
                snapshot.within(data).copy_(supplied)
                known = Known(data, "" if snapshot.is_whole else doubt)
                self.memory_of(tensor).contents = values.given(known)
        return supplied


def _described(found: Any) -> str:
    if found.numel() == 1:
        value = found.item()
        return f"{value:.4g}" if isinstance(value, float) else str(value)
    if values.is_float(found.dtype):
        return f"{found.numel():,} random numbers"
    low, high = found.long().aminmax()
    return f"{found.numel():,} values from {int(low)} to {int(high)}"
