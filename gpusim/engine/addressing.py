"""From an access or a box to requests: a line's number, then a bit for each sector wanted."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch.schema import LINE_BYTES
from gpusim.engine import events
from gpusim.engine.native import compiled, inlined
from gpusim.engine.records import Instruction, Tally
from gpusim.engine.tags import ALL_SECTORS, SECTORS
from gpusim.engine.teams import ROW, evaluate_in, value
from gpusim.rules.coalescing import sector_mask
from gpusim.rules.tma.formats import CHUNK_BYTES

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

inlined(sector_mask)

_COUNT_BITS = 9


class Axis:
    """One dimension of a TMA box. The first two fields are registers."""

    start: int
    size: int
    stride: int
    count: int
    step: int


class Copy:
    """An operation in a port's queue. A box is cut down to its part in bounds."""

    team: int
    pc: int
    address: int
    row_bytes: int
    pitch: int
    counts: int
    """Rows along each outer axis, packed."""
    bytes: int
    fill_bytes: int
    barrier: int
    multicast: int
    earliest: int
    submitted: int


@inlined
def _append(g: Gpu, start: int, end: int, at: int) -> int:
    line = start // LINE_BYTES
    last = (end - 1) // LINE_BYTES
    whole = (start | end) % LINE_BYTES == 0
    while True:
        g.requests[at] = line << SECTORS | (ALL_SECTORS if whole else sector_mask(line, start, end))
        if line == last:
            return at + 1
        line = line + 1
        at = at + 1


@compiled
def _append_rows(g: Gpu, start: int, rows: int, pitch: int, row_bytes: int, at: int) -> int:
    first = at
    at = _append(g, start, start + row_bytes, at)
    if pitch % LINE_BYTES == 0 and at == first + 1:  # the usual case, which vectorises
        request = g.requests[first]
        step = pitch // LINE_BYTES << SECTORS
        for row in range(rows):
            g.requests[first + row] = request + row * step
        return first + rows
    for row in range(1, rows):
        at = _append(g, start + row * pitch, start + row * pitch + row_bytes, at)
    return at


@inlined
def _never_share_lines(op: Instruction, start: int) -> bool:
    """Whether rows lie apart and are split only between lines, so that nothing coalesces."""
    grain = min(op.row_bytes & -op.row_bytes, LINE_BYTES)
    tidy = (start | op.pitch | op.warp_bytes) % grain == 0 and grain in (op.row_bytes, LINE_BYTES)
    return tidy and op.pitch >= max(op.row_bytes, LINE_BYTES)


@inlined
def _coalesce(g: Gpu, first: int, fresh: int, end: int) -> int:
    """Fold requests from `fresh` on into those of the same instruction that share their line."""
    kept = fresh
    for at in range(fresh, end):
        request = g.requests[at]
        twin = kept - 1
        while twin >= first and g.requests[twin] >> SECTORS != request >> SECTORS:
            twin -= 1
        if twin >= first:
            g.requests[twin] |= request
        else:
            g.requests[kept] = request
            kept += 1
    return kept


@compiled
def expand_access(g: Gpu, index: int, op: Instruction, at: int, tally: Tally) -> int:
    """Write the requests of a team's access from `at` on. Returns where they end."""
    team = g.teams[index]
    rows = min(op.rows, value(g, team, op.b))
    base = op.address + index * op.frame_bytes
    start = base + value(g, team, op.a) * op.element_bytes
    whole_rows = op.count == 0 and value(g, team, op.c) * op.element_bytes >= op.row_bytes
    aligned = (start | op.pitch) & op.lane_bytes - 1 == 0
    if whole_rows and aligned and rows > 0 and _never_share_lines(op, start):
        if op.address <= start <= op.end - (rows - 1) * op.pitch - op.row_bytes:
            tally.instructions += (rows * op.row_bytes - 1) // op.warp_bytes + 1
            return _append_rows(g, start, rows, op.pitch, op.row_bytes, at)
    instruction = -1
    first = at
    highest = 0
    registers = team.registers
    for row in range(rows):
        g.registers[registers + ROW] = row
        for pc in range(op.first, op.first + op.count):
            evaluate_in(g, index, registers, team.pc, g.code[pc])
        start = base + value(g, team, op.a) * op.element_bytes + row * op.pitch
        size = min(max(value(g, team, op.c), 0), op.row_bytes) * op.element_bytes
        end = start + min(size, op.row_bytes)
        position = row * op.row_bytes
        if size > 0 and not op.address <= start <= op.end - (end - start):
            events.fail(g, events.ADDRESS, index, start - op.address)
            break
        if size > 0 and start & op.lane_bytes - 1:
            events.fail(g, events.MISALIGNED, index, start - op.address)
            break
        while start < end:
            if position & -op.warp_bytes != instruction:
                instruction = position & -op.warp_bytes
                first = at
                highest = 0
                tally.instructions += 1
            piece = min(end - start, instruction + op.warp_bytes - position)
            fresh = at
            at = _append(g, start, start + piece, at)
            if start // LINE_BYTES <= highest:
                at = _coalesce(g, first, fresh, at)
            start = start + piece
            position = position + piece
            highest = max(highest, (start - 1) // LINE_BYTES)
    return at


@compiled
def clip_box(g: Gpu, index: int, op: Instruction, copy: Copy, store: bool) -> None:
    """Read a tensor copy's coordinates, and keep the part of its box that is in bounds."""
    team = g.teams[index]
    base = value(g, team, op.a)
    copy.pitch = value(g, team, op.b)
    copy.address = op.address + base
    copy.counts = 0
    rows = 1
    if base < 0 or copy.pitch < 0 or (base | copy.pitch) % CHUNK_BYTES:
        events.fail(g, events.MISALIGNED, index, base)
    for dim in range(op.count):
        axis = g.axes[op.first + dim]
        start = value(g, team, axis.start)
        size = value(g, team, axis.size)
        misaligned = dim == 0 and start * axis.stride % CHUNK_BYTES != 0
        if misaligned or start < (0 if store else -(1 << 31)) or start >= 1 << 31:
            events.fail(g, events.TMA_START, index, start)
            start = size
        low = max(-start, 0)
        high = size - start
        if axis.step > 1:
            low = (low + axis.step - 1) // axis.step
            high = (high + axis.step - 1) // axis.step
        inside = max(min(high, axis.count) - low, 0)
        copy.address += (start + low * axis.step) * (copy.pitch if dim == 1 else axis.stride)
        if dim == 0:
            copy.row_bytes = inside * axis.stride
        else:
            copy.counts |= inside << _COUNT_BITS * (dim - 1)
            rows *= inside
    copy.fill_bytes = copy.bytes - rows * copy.row_bytes


@compiled
def expand_copy(g: Gpu, op: Instruction, copy: Copy, at: int) -> int:
    """Write the requests of a TMA copy from `at` on. Returns where they end."""
    if copy.fill_bytes == copy.bytes:
        return at
    field = (1 << _COUNT_BITS) - 1
    run = 1
    pitch = 0
    if op.count > 1:
        run = copy.counts & field
        pitch = copy.pitch * g.axes[op.first + 1].step
    for plane in range((copy.bytes - copy.fill_bytes) // (run * copy.row_bytes)):
        start = copy.address
        rest = plane
        for dim in range(2, op.count):
            axis = g.axes[op.first + dim]
            count = (copy.counts >> _COUNT_BITS * (dim - 1)) & field
            start = start + rest % count * axis.stride * axis.step
            rest = rest // count
        if start + (run - 1) * pitch + copy.row_bytes > op.end:
            events.fail_at(g, events.ADDRESS, copy.team, copy.pc, start - op.address)
            break
        at = _append_rows(g, start, run, pitch, copy.row_bytes, at)
    return at
