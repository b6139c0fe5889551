"""What follows from an op's traits: the rules that all ops share, its sizes and its bank costs."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.rules.banks import IDLE, WORD_BYTES, shared_instruction, total_cost
from gpusim.rules.tma.copies import buffer_finding, lies_within
from gpusim.rules.tma.formats import CHUNK_BYTES
from gpusim.support.diagnostics import Finding, InputError
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv, round_up
from gpusim.trace import ops
from gpusim.trace.model import Role, Trace
from gpusim.trace.ops import shapes
from gpusim.trace.ops.base import Site, TileOp, problem
from gpusim.trace.ops.effects import SharedUse, TmemUse

MAX_LANES = 1 << 20
_REMEMBERED = 512
_bank_costs: dict[object, tuple[int, int]] = {}


def op_problems(trace: Trace, role: Role, op: ops.Op, arch: Arch) -> Iterator[Finding]:
    """Yield what keeps an op from running: by its own rules, and then by those of all ops."""
    if not isinstance(op, TileOp):
        return
    yield from op.launch_problems(Site(trace, role.team, trace.warps, arch))
    if op.optional("pair") and trace.cluster % 2:
        message = f"it works on a CTA pair, in a cluster of {trace.cluster}"
        yield problem("cluster", message, "launch with an even cluster")
    for use in op.traits.uses:
        if isinstance(use, TmemUse):
            yield from _column_problems(trace, use.columns)
        else:
            yield from _shared_problems(trace, use)


def _column_problems(trace: Trace, place: ops.Columns) -> Iterator[Finding]:
    first = place.first if isinstance(place.first, int) else 0
    size = trace.tmem[place.allocation]
    if not 0 <= first <= size - place.count:
        message = f"{place.count} columns from {first} leave the {size} of {place.allocation}"
        yield problem("tmem.columns", message, "allocate more")


def _shared_problems(trace: Trace, use: SharedUse) -> Iterator[Finding]:
    name = use.slot.buffer
    buffer = trace.buffers[name]
    if use.shape.mover == "tma":
        address = use.slot.least_address(trace)
        grain = shapes.alignment(use.shape)
        if finding := buffer_finding(name, address, buffer.stages, buffer.stage_bytes, grain):
            yield finding
    size = shapes.tile_bytes(use.shape, trace)
    room = trace.room(use.slot)
    if size and not lies_within(0, size, room):
        message = f"it moves {size:,} B, and a stage of {name} has room for {room:,} B"
        yield problem("out-of-bounds", message, "make the buffer's shape match the copy")


def bytes_moved(trace: Trace, op: ops.Op) -> int:
    """Return the size of the tile of a tensor that the op moves, or 0 if it moves none."""
    shape = ops.traits(op).shape
    return shapes.tile_bytes(shape, trace) if shape else 0


def shared_alignment(op: ops.Op) -> int:
    """Return the number that the op's address in shared memory must be a multiple of."""
    shape = ops.traits(op).shape
    return shapes.alignment(shape) if shape else CHUNK_BYTES


def instructions_per_warp(trace: Trace, op: ops.Op, warps: int, arch: Arch) -> int:
    """Return the number of loads or stores that each warp of a team issues for the op."""
    shape = ops.traits(op).shape
    if isinstance(shape, shapes.Rows):
        lanes = cdiv(shapes.tile_bytes(shape, trace), shape.lane_bytes)
        return cdiv(lanes, warps * arch.sm.warp_size)
    if isinstance(shape, shapes.Lanes):
        used = shared_instruction(shape.instruction).lanes or arch.sm.warp_size
        return cdiv(cdiv(shape.layout.size, used), warps)
    return 1


def lane_offsets(
    trace: Trace, slot: ops.Slot, lanes: shapes.Lanes, arch: Arch
) -> NDArray[np.int64]:
    """Return each lane's shared address, with a row for each instruction of the team.

    Raises InputError if a lane reaches outside the buffer.
    """
    buffer = trace.buffers[slot.buffer]
    kind = shared_instruction(lanes.instruction)
    used = kind.lanes or arch.sm.warp_size
    if lanes.layout.size > MAX_LANES:
        raise InputError(f"above the limit of {MAX_LANES:,} lane accesses")
    elements = lanes.layout(np.arange(lanes.layout.size))
    within = buffer.layout(elements) * element_bytes(buffer.dtype)
    inside = elements.min() >= 0 and elements.max() < buffer.layout.size and within.min() >= 0
    if not inside or within.max() + kind.lane_bytes > trace.room(slot):
        raise InputError(f"{lanes.instruction} reaches outside {slot.buffer}")
    offsets = np.full(round_up(len(within), used), IDLE)
    offsets[: len(within)] = slot.least_address(trace) + within
    return offsets.reshape(-1, used)


def wavefronts_and_conflicts(trace: Trace, op: ops.SharedAccess, arch: Arch) -> tuple[int, int]:
    """Return what one execution by one team costs in the banks.

    The answers are remembered, since the points of a sweep share most of their accesses.
    """
    buffer = trace.buffers[op.shared.buffer]
    start = trace.buffer_addresses[op.shared.buffer]
    place = (start % (arch.smem.banks * WORD_BYTES) + op.shared.least_offset, trace.room(op.shared))
    gpu = (arch.smem, arch.sm.warp_size, arch.has("lds"))
    key = (op.instruction, op.lanes, buffer.layout, buffer.dtype, *place, *gpu)
    if key not in _bank_costs:
        if len(_bank_costs) >= _REMEMBERED:
            _bank_costs.clear()
        offsets = lane_offsets(trace, op.shared, shapes.Lanes(op.instruction, op.lanes), arch)
        cost = total_cost(arch, op.instruction, offsets)
        _bank_costs[key] = cost.wavefronts, cost.conflicts
    return _bank_costs[key]
