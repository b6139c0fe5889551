"""The bytes of a stage that an op touches, and whether two ops give each byte to one warp."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.rules.banks import IDLE, shared_instruction
from gpusim.rules.tensor_cores import operand_bits
from gpusim.rules.tma.formats import GATHERED_ROWS, SPANS
from gpusim.support.dtypes import element_bytes
from gpusim.trace import Trace, ops
from gpusim.trace.op_rules import bytes_moved, lane_offsets, operand_bytes

UNTOUCHED = -1
SEVERAL = -2

Owners = NDArray[np.int64]
"""For each byte, the number of the team's instruction that touches it."""


@dataclass(frozen=True, eq=False)
class Footprint:
    """From `start` to `end`, counted from the op's place."""

    start: int
    end: int
    find_owners: Callable[[], Owners] | None = None
    one_warp: bool = False

    @functools.cached_property
    def owners(self) -> Owners:
        return self.find_owners() if self.find_owners else np.full(self.end, SEVERAL)


@functools.lru_cache(maxsize=4096)
def overlap(a: Footprint, b: Footprint, shift: int, across_warps: bool) -> tuple[int, int] | None:
    """The first and last byte of `a` that `b` touches too, if it lies `shift` further on.

    With `across_warps`, a byte does not count if it is in the same instruction of both.
    """
    start = max(a.start, b.start + shift)
    end = min(a.end, b.end + shift)
    mine = a.owners[start:end]
    theirs = b.owners[start - shift : end - shift]
    both = (mine != UNTOUCHED) & (theirs != UNTOUCHED)
    found = np.flatnonzero(both & ((mine != theirs) | (mine == SEVERAL)) if across_warps else both)
    return (start + int(found[0]), start + int(found[-1])) if len(found) else None


@functools.lru_cache(maxsize=4096)
def run_of(size: int) -> Footprint:
    return Footprint(0, size)


class Footprints:
    def __init__(self, trace: Trace, arch: Arch) -> None:
        self._trace = trace
        self._arch = arch
        self._known: dict[tuple[int, int], Footprint] = {}
        self._tx_bytes = {name: x.map.tx_bytes for name, x in trace.descriptors.items()}

    def of(self, op: ops.Op, slot: ops.Slot) -> Footprint:
        if (key := (id(op), id(slot))) not in self._known:
            self._known[key] = self._find(op, slot)
        return self._known[key]

    def tx_bytes(self, descriptor: str) -> int:
        return self._tx_bytes[descriptor]

    def _find(self, op: ops.Op, slot: ops.Slot) -> Footprint:
        if isinstance(op, ops.SharedAccess):
            return self._lanes(op)
        if isinstance(op, ops.RowAccess):
            return self._rows(op, slot)
        if isinstance(op, ops.Mma):
            return run_of(self._operand_reach(op, slot))
        return run_of(bytes_moved(self._trace, op) or self._trace.room(slot))

    def _lanes(self, op: ops.SharedAccess) -> Footprint:
        offsets = lane_offsets(self._trace, op, self._arch)
        numbers = np.nonzero(offsets != IDLE)[0]
        place = self._trace.buffer_addresses[op.shared.buffer] + op.shared.least_offset
        starts = offsets[offsets != IDLE] - place
        size = shared_instruction(op.instruction).lane_bytes
        end = int(starts.max()) + size
        owners = functools.partial(_owners, starts, numbers, size, end)
        return Footprint(int(starts.min()), end, owners, len(offsets) == 1)

    def _rows(self, op: ops.GlobalAccess | ops.TensorGather, slot: ops.Slot) -> Footprint:
        """A whole tile lands by the buffer's layout, anything else as it comes."""
        buffer = self._trace.buffers[slot.buffer]
        region = op.region
        size = bytes_moved(self._trace, op)
        element = element_bytes(buffer.dtype)
        each = size // region.rows * GATHERED_ROWS
        if isinstance(op, ops.GlobalAccess):
            each = op.lane_bytes * self._arch.sm.warp_size
        whole = isinstance(op, ops.GlobalAccess) and size == buffer.layout.size * element
        end = buffer.stage_bytes if whole else size

        def owners() -> Owners:
            extents = buffer.layout.extents
            order = np.arange(size // element)
            places = buffer.layout(order.reshape(extents[::-1]).T.ravel()) if whole else order
            return _owners(places * element, order * element // each, element, end)

        return Footprint(0, end, owners, size <= each)

    def _operand_reach(self, op: ops.Mma, slot: ops.Slot) -> int:
        """Only whole rows of a tile of one strip are contiguous."""
        buffer = self._trace.buffers[slot.buffer]
        rows = op.m if slot is op.a else op.n
        depth = op.k * operand_bits(*op.dtypes) // 8
        extents = buffer.layout.extents
        if self._trace.compiler or depth == extents[-1] * element_bytes(buffer.dtype) <= max(SPANS):
            return min(operand_bytes(op, rows), self._trace.room(slot))
        return self._trace.room(slot)


def _owners(starts: NDArray[np.int64], numbers: NDArray[np.int64], size: int, end: int) -> Owners:
    places = (starts[:, None] + np.arange(size)).ravel()
    numbers = np.repeat(numbers, size)
    owners = np.full(end, UNTOUCHED)
    owners[places] = numbers
    owners[places[owners[places] != numbers]] = SEVERAL
    return owners
