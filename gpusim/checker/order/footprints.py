"""The bytes of a stage that an op touches, and whether two ops give each byte to one warp."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.rules.banks import IDLE, shared_instruction
from gpusim.rules.tma.formats import GATHERED_ROWS, SPANS
from gpusim.support.dtypes import element_bytes
from gpusim.trace import Trace, ops
from gpusim.trace.fields import Operand
from gpusim.trace.op_rules import lane_offsets
from gpusim.trace.ops import shapes
from gpusim.trace.ops.effects import SharedUse

UNTOUCHED = -1
SEVERAL = -2

Owners = NDArray[np.int64]
"""For each byte, the number of the team's instruction that touches it."""
_FixedShape = (
    shapes.Lanes
    | shapes.Rows
    | shapes.GatheredRows
    | shapes.Matrix
    | shapes.Box
    | shapes.RestOfStage
)


@dataclass(frozen=True, eq=False)
class Footprint:
    """The bytes from `start` to `end`, counted from the op's place, and who touches each."""

    start: int
    end: int
    find_owners: Callable[[], Owners] | None = None
    one_warp: bool = False
    """Whether the op is a single instruction, which the team's first warp issues."""

    @functools.cached_property
    def owners(self) -> Owners:
        return self.find_owners() if self.find_owners else np.full(self.end, SEVERAL)


@functools.lru_cache(maxsize=4096)
def overlap(a: Footprint, b: Footprint, shift: int, across_warps: bool) -> tuple[int, int] | None:
    """Return the first and last byte of `a` that `b` touches too, if `b` lies `shift` further on.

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
    """Return the footprint of contiguous bytes that no one warp owns."""
    return Footprint(0, size)


class Footprints:
    """The footprints of a launch's uses of shared memory, each worked out once."""

    def __init__(self, trace: Trace, arch: Arch) -> None:
        self._trace = trace
        self._arch = arch
        self._known: dict[int, Footprint] = {}
        self._tx_bytes = {name: x.map.tx_bytes for name, x in trace.descriptors.items()}

    def of(self, use: SharedUse, value: Callable[[Operand], int]) -> Footprint:
        """Return the footprint of a use, whose operands have the values that `value` gives."""
        shape = use.shape
        if isinstance(shape, shapes.Span):
            return run_of(value(shape.bytes))
        assert not isinstance(shape, shapes.Addressed)  # Such a shape is never in a buffer.
        if id(use) not in self._known:
            self._known[id(use)] = self._find(use.slot, shape)
        return self._known[id(use)]

    def tx_bytes(self, descriptor: str) -> int:
        """Return the bytes that one box of a descriptor adds to an mbarrier."""
        return self._tx_bytes[descriptor]

    def _find(self, slot: ops.Slot, shape: _FixedShape) -> Footprint:
        match shape:
            case shapes.Lanes():
                return self._lanes(slot, shape)
            case shapes.Rows() | shapes.GatheredRows():
                return self._rows(slot, shape)
            case shapes.Matrix():
                return run_of(self._operand_reach(slot, shape))
            case shapes.Box() | shapes.RestOfStage():
                return run_of(shapes.tile_bytes(shape, self._trace) or self._trace.room(slot))
            case _:
                assert_never(shape)

    def _lanes(self, slot: ops.Slot, lanes: shapes.Lanes) -> Footprint:
        offsets = lane_offsets(self._trace, slot, lanes, self._arch)
        numbers = np.nonzero(offsets != IDLE)[0]
        starts = offsets[offsets != IDLE] - slot.least_address(self._trace)
        size = shared_instruction(lanes.instruction).lane_bytes
        end = int(starts.max()) + size
        owners = functools.partial(_owners, starts, numbers, size, end)
        return Footprint(int(starts.min()), end, owners, len(offsets) == 1)

    def _rows(self, slot: ops.Slot, shape: shapes.Rows | shapes.GatheredRows) -> Footprint:
        """A whole tile lands by the buffer's layout, and anything else in the order it comes."""
        buffer = self._trace.buffers[slot.buffer]
        size = shapes.tile_bytes(shape, self._trace)
        element = element_bytes(buffer.dtype)
        if isinstance(shape, shapes.Rows):
            each = shape.lane_bytes * self._arch.sm.warp_size
            whole = size == buffer.layout.size * element
        else:
            each = size // shape.region.rows * GATHERED_ROWS
            whole = False
        end = buffer.stage_bytes if whole else size

        def owners() -> Owners:
            extents = buffer.layout.extents
            order = np.arange(size // element)
            places = buffer.layout(order.reshape(extents[::-1]).T.ravel()) if whole else order
            return _owners(places * element, order * element // each, element, end)

        return Footprint(0, end, owners, size <= each)

    def _operand_reach(self, slot: ops.Slot, matrix: shapes.Matrix) -> int:
        """Return how far an MMA reads. In a tile, only whole rows of one strip are contiguous."""
        buffer = self._trace.buffers[slot.buffer]
        room = self._trace.room(slot)
        width = buffer.layout.extents[-1] * element_bytes(buffer.dtype)
        one_strip = matrix.row_bits // 8 == width <= max(SPANS)
        if one_strip or not self._trace.conventions.buffers_are_tiles:
            return min(matrix.bytes, room)
        return room


def _owners(starts: NDArray[np.int64], numbers: NDArray[np.int64], size: int, end: int) -> Owners:
    places = (starts[:, None] + np.arange(size)).ravel()
    numbers = np.repeat(numbers, size)
    owners = np.full(end, UNTOUCHED)
    owners[places] = numbers
    owners[places[owners[places] != numbers]] = SEVERAL
    return owners
