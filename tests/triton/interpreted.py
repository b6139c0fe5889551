"""Prints the bytes that Triton's interpreter reads and writes in each launch of the zoo.

It runs in a process of its own, with TRITON_INTERPRET=1.
"""

import json
import sys
from collections import defaultdict

import numpy as np
import triton
import zoo
from triton.runtime import interpreter

from gpusim import TensorSpec


class Backed(TensorSpec):
    def data_ptr(self):
        return self.storage[0].ctypes.data


def touched(launch):
    made = []
    found = defaultdict(list)

    def make(shape, dtype, values=None):
        size = TensorSpec(shape, dtype).end
        memory = np.zeros(size + 64, np.uint8)
        memory = memory[-memory.ctypes.data % 64 :][:size]
        if values is not None:
            memory[:] = np.asarray(values, dtype).ravel().view(np.uint8)
        made.append(Backed(shape, dtype, storage=[memory]))
        return made[-1]

    def note(direction, pointers, mask):
        size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        inside = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        found[direction].append((inside.astype(np.int64)[:, None] + np.arange(size)).ravel())

    kernel, grid, args, _ = launch(make)
    SEEN[:] = [note]
    kernel[grid](*args)
    tensors = {x: getattr(y, "base", y) for x, y in zip(kernel.arg_names, args, strict=True)}
    ranges = {x: (y.data_ptr(), y.end) for x, y in tensors.items() if isinstance(y, Backed)}
    every = {direction: np.unique(np.concatenate(parts)) for direction, parts in found.items()}
    return {
        f"{direction} {name}": runs(offsets)
        for direction, x in every.items()
        for name, (start, size) in ranges.items()
        if (offsets := x[(x >= start) & (x < start + size)] - start).size
    }


def runs(offsets):
    """The first and the last of each run in sorted, distinct numbers."""
    breaks = np.flatnonzero(np.diff(offsets) > 1)
    return np.column_stack([offsets[np.r_[0, breaks + 1]], offsets[np.r_[breaks, -1]]]).tolist()


def watch(method, direction, pointers_at, mask_at):
    original = getattr(interpreter.InterpreterBuilder, method)

    def watched(self, *args, **kwargs):
        SEEN[0](direction, args[pointers_at], args[mask_at])
        return original(self, *args, **kwargs)

    setattr(interpreter.InterpreterBuilder, method, watched)


SEEN = []

if __name__ == "__main__":
    watch("create_masked_load", "read", 0, 1)
    watch("create_masked_store", "write", 0, 2)
    watch("create_atomic_rmw", "write", 1, 3)
    if triton.__version__.startswith("3.6"):  # whose interpreter fails on it
        triton.language.dot_scaled = lambda *args: args[-1]
    interpreter.GridExecutor._init_args_hst = lambda _, args, kwargs: (args, kwargs)
    interpreter.GridExecutor._restore_args_dev = lambda *_: None
    with np.errstate(all="ignore"):
        json.dump({name: touched(zoo.LAUNCHES[name]) for name in sys.argv[1:]}, sys.stdout)
