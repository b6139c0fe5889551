"""Checks each shared buffer's layout against the instructions that use it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

import numpy as np

from gpusim.arch import Arch
from gpusim.checker.buffers import User, users_by_buffer
from gpusim.layout import injective
from gpusim.layout.convert import values
from gpusim.rules import banks
from gpusim.rules.swizzles import Search, Side, check_operand, coalesced_writer
from gpusim.rules.tile_access import holds_vectors
from gpusim.rules.tma.formats import CHUNK_BYTES
from gpusim.support.diagnostics import Finding, InputError
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import ranges
from gpusim.trace import Trace, ops
from gpusim.trace.op_rules import lane_offsets
from gpusim.trace.ops import shapes
from gpusim.trace.resources import Buffer


def tile_findings(trace: Trace, arch: Arch) -> Iterator[Finding]:
    """Yield bank conflicts, layouts that an instruction cannot use, and stages that are missing."""
    for name, users in users_by_buffer(trace).items():
        buffer = trace.buffers[name]
        if buffer.stage_bytes > arch.smem.size_bytes:
            continue  # the budget has said so
        for op, use in users:
            stage = use.slot.stage
            missing = isinstance(stage, int) and not 0 <= stage < buffer.stages
            if missing and use.shape.mover != "tma":  # `Copies` reports those
                message = f"{op.op} at {op.source}: {name} has no stage {stage}"
                yield Finding("error", "out-of-bounds", message, "wrap the index")
            yield from _layout_findings(trace, User(op, use), arch)


def _layout_findings(trace: Trace, user: User, arch: Arch) -> Iterator[Finding]:
    op, use = user
    slot = use.slot
    is_tile = trace.conventions.buffers_are_tiles
    match use.shape:
        case shapes.Lanes() as lanes:
            yield from _bank_findings(trace, op, slot, lanes, arch)
        case shapes.Matrix() as matrix:
            for finding in _operand_findings(trace, slot, matrix, arch) if is_tile else ():
                place = f"{op.op} at {op.source}, {slot.buffer}"
                yield replace(finding, message=f"{place}: {finding.message}")
        case shapes.Rows() as rows:
            if is_tile:
                yield from _cp_async_findings(trace.buffers[slot.buffer], op, rows, arch)
        case (
            shapes.Box()
            | shapes.GatheredRows()
            | shapes.Span()
            | shapes.RestOfStage()
            | shapes.Addressed()
        ):
            return
        case _:
            assert_never(use.shape)


def _operand_findings(
    trace: Trace, slot: ops.Slot, matrix: shapes.Matrix, arch: Arch
) -> list[Finding]:
    """Judge an MMA's operand. Either dimension may be k, so the better reading counts."""
    buffer = trace.buffers[slot.buffer]
    address = slot.least_address(trace)
    if address % CHUNK_BYTES:
        message = f"it starts at byte {address:,}, no multiple of {CHUNK_BYTES}"
        return [Finding("error", "mma.descriptor", message, "align it")]
    if len(extents := buffer.layout.extents) != 2:
        return [Finding("note", "coverage", "the buffer is not 2-D, so its layout was not checked")]
    depth = matrix.row_bits // (8 * element_bytes(buffer.dtype))
    fitting = [k for k in (1, 0) if extents[k] >= depth and extents[1 - k] >= matrix.rows]
    start = trace.buffer_addresses[slot.buffer]
    found = [
        check_operand(arch, buffer.layout, buffer.dtype, k, start)[1] for k in fitting or (1, 0)
    ]
    return min(found, key=len)


def _copier(buffer: Buffer, rows: shapes.Rows, arch: Arch) -> Side:
    """Return the stores with which cp.async fills a tile."""
    bits = 8 * element_bytes(buffer.dtype)
    instruction = str(banks.plain_instruction(arch, rows.lane_bytes, stores=True))
    return coalesced_writer(buffer.layout, bits, arch.sm.warp_size, instruction)


def _cp_async_findings(
    buffer: Buffer, op: ops.Op, rows: shapes.Rows, arch: Arch
) -> Iterator[Finding]:
    whole = arch.has("cp_async") and rows.region.rows * rows.region.columns == buffer.layout.size
    if whole and not holds_vectors(values(buffer.layout)[_copier(buffer, rows, arch).elements]):
        cause = f"{buffer.layout} breaks up pieces of {rows.lane_bytes} B"
        message = f"cp_async at {op.source}: {cause}"
        yield Finding("error", "cp_async.layout", message, "keep them whole, or copy smaller ones")


def _bank_findings(
    trace: Trace, op: ops.Op, slot: ops.Slot, lanes: shapes.Lanes, arch: Arch
) -> Iterator[Finding]:
    place = f"{lanes.instruction} at {op.source}"
    try:
        cost = banks.total_cost(arch, lanes.instruction, lane_offsets(trace, slot, lanes, arch))
    except InputError as error:
        yield Finding("error", "shared-access", f"{place}: {error}", "change its lanes or width")
        return
    if cost.conflicts:
        worst = max(cost.collisions, key=lambda collision: collision.ways)
        message = (
            f"{place} takes {cost.wavefronts:,} wavefronts for {cost.wavefronts - cost.conflicts:,}"
            f": lanes {ranges(worst.lanes)} collide in bank {worst.bank}"
        )
        yield Finding("warning", "banks", message, better_layout(trace, slot.buffer, arch))


def better_layout(trace: Trace, name: str, arch: Arch) -> str:
    """Word a layout that suits every user of the buffer better, or return "" if none does."""
    buffer = trace.buffers[name]
    users = users_by_buffer(trace)[name]
    used_as = [use.shape for _, use in users]
    accesses = [(use.slot, use.shape) for _, use in users if isinstance(use.shape, shapes.Lanes)]
    keeps_order = any(isinstance(shape, shapes.Span) for shape in used_as)  # of its tensor
    if keeps_order or not trace.conventions.buffers_are_tiles or not injective(buffer.layout):
        return ""
    if any(slot.offset != 0 for slot, _ in accesses):
        return ""
    by_tma = any(shape.mover == "tma" for shape in used_as)
    by_mma = any(isinstance(shape, shapes.Matrix) for shape in used_as)
    try:
        sides = [_copier(buffer, x, arch) for x in used_as if isinstance(x, shapes.Rows)]
        sides += [_side(trace, slot, lanes, arch) for slot, lanes in accesses]
        if any(side.elements.min() < 0 for side in sides):
            return ""
        bits = 8 * element_bytes(buffer.dtype)
        report = Search(arch, buffer.layout, bits, sides, by_tma, by_mma).run()
    except InputError:
        return ""
    best = report.best
    current = report.current
    if best.wavefronts >= current.wavefronts:
        return ""
    boxes = f", copied as {best.tma}" if by_tma else ""
    return (
        f"give {name} the layout {best.layout}{boxes}: its accesses then take {best.wavefronts:,} "
        f"wavefronts in place of {current.wavefronts:,}"
    )


def _side(trace: Trace, slot: ops.Slot, lanes: shapes.Lanes, arch: Arch) -> Side:
    """Return the elements of the tile that each lane touches, with -1 for padding."""
    buffer = trace.buffers[slot.buffer]
    size = element_bytes(buffer.dtype)
    table = values(buffer.layout)
    element_at = np.full(buffer.layout.cosize + 16, -1)  # a lane may reach 16 B past the end
    element_at[table] = np.arange(len(table))
    kind = banks.instruction_on(arch, lanes.instruction)
    offsets = lane_offsets(trace, slot, lanes, arch)
    addresses = np.where(offsets == banks.IDLE, offsets[:, :1], offsets)
    first = (addresses - trace.buffer_addresses[slot.buffer]) // size
    elements = element_at[first[..., None] + np.arange(max(kind.lane_bytes // size, 1))]
    return Side(elements, kind.stores, lanes.instruction)
