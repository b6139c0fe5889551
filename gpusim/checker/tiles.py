"""Each shared buffer's layout against the instructions that use it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpusim.arch import Arch
from gpusim.layout import injective
from gpusim.layout.convert import values
from gpusim.rules import banks
from gpusim.rules.swizzles import Search, Side, check_operand, coalesced_writer
from gpusim.rules.tensor_cores import operand_bits
from gpusim.rules.tile_access import holds_vectors
from gpusim.rules.tma.formats import CHUNK_BYTES
from gpusim.support.diagnostics import Finding, InputError
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import ranges
from gpusim.trace import Trace, ops
from gpusim.trace.model import Buffer
from gpusim.trace.op_rules import lane_offsets


def tile_findings(trace: Trace, arch: Arch) -> Iterator[Finding]:
    for name, buffer in trace.buffers.items():
        users = [op for _, op in trace.all_ops() if name in (x.buffer for x in ops.slots(op))]
        if buffer.stage_bytes > arch.smem.size_bytes:
            continue  # the budget has said so
        for op in users:
            for slot in (x for x in ops.slots(op) if x.buffer == name):
                if (
                    isinstance(slot.stage, int)
                    and not 0 <= slot.stage < buffer.stages
                    and not isinstance(op, ops.Copy)
                ):
                    message = f"{op.op} at {op.source}: {name} has no stage {slot.stage}"
                    yield Finding("error", "out-of-bounds", message, "wrap the index")
                if isinstance(op, ops.Mma) and not trace.compiler:
                    for finding in _operand_findings(trace, op, slot, arch):
                        yield replace(
                            finding, message=f"{op.op} at {op.source}, {name}: {finding.message}"
                        )
            if isinstance(op, ops.GlobalAccess) and not trace.compiler:
                yield from _cp_async_findings(buffer, op, arch)
            elif isinstance(op, ops.SharedAccess):
                yield from _bank_findings(trace, op, users, arch)


def _operand_findings(trace: Trace, op: ops.Mma, slot: ops.Slot, arch: Arch) -> list[Finding]:
    buffer = trace.buffers[slot.buffer]
    start = trace.buffer_addresses[slot.buffer]
    if (start + slot.least_offset) % CHUNK_BYTES:
        message = f"it starts at byte {start + slot.least_offset:,}, no multiple of {CHUNK_BYTES}"
        return [Finding("error", "mma.descriptor", message, "align it")]
    if len(extents := buffer.layout.extents) != 2:
        return [Finding("note", "coverage", "the buffer is not 2-D, so its layout was not checked")]
    rows = (op.m if slot is op.a else op.n) // (1 + op.pair)
    depth = op.k * operand_bits(*op.dtypes) // (8 * element_bytes(buffer.dtype))
    possible = [k for k in (1, 0) if extents[k] >= depth and extents[1 - k] >= rows] or [1, 0]
    found = [check_operand(arch, buffer.layout, buffer.dtype, k, start)[1] for k in possible]
    return min(found, key=len)


def _copier(buffer: Buffer, op: ops.GlobalAccess, arch: Arch) -> Side:
    bits = 8 * element_bytes(buffer.dtype)
    instruction = str(banks.plain_instruction(arch, op.lane_bytes, stores=True))
    return coalesced_writer(buffer.layout, bits, arch.sm.warp_size, instruction)


def _cp_async_findings(buffer: Buffer, op: ops.GlobalAccess, arch: Arch) -> Iterator[Finding]:
    whole = arch.has("cp_async") and op.region.rows * op.region.columns == buffer.layout.size
    if whole and not holds_vectors(values(buffer.layout)[_copier(buffer, op, arch).elements]):
        message = f"cp_async at {op.source}: {buffer.layout} breaks up pieces of {op.lane_bytes} B"
        yield Finding("error", "cp_async.layout", message, "keep them whole, or copy smaller ones")


def _bank_findings(
    trace: Trace, op: ops.SharedAccess, users: list[ops.Op], arch: Arch
) -> Iterator[Finding]:
    place = f"{op.instruction} at {op.source}"
    try:
        cost = banks.total_cost(arch, op.instruction, lane_offsets(trace, op, arch))
    except InputError as error:
        yield Finding("error", "shared-access", f"{place}: {error}", "change its lanes or width")
        return
    if cost.conflicts:
        worst = max(cost.collisions, key=lambda collision: collision.ways)
        message = (
            f"{place} takes {cost.wavefronts:,} wavefronts for {cost.wavefronts - cost.conflicts:,}"
            f": lanes {ranges(worst.lanes)} collide in bank {worst.bank}"
        )
        yield Finding(
            "warning", "banks", message, _better_layout(trace, op.shared.buffer, users, arch)
        )


def _better_layout(trace: Trace, name: str, users: list[ops.Op], arch: Arch) -> str:
    """One that suits every access of the buffer; nothing if none is better."""
    buffer = trace.buffers[name]
    size = element_bytes(buffer.dtype)
    table = values(buffer.layout)
    accesses = [op for op in users if isinstance(op, ops.SharedAccess)]
    fixed = any(isinstance(op, ops.BulkCopy) for op in users)  # these keep the tensor's order
    if trace.compiler:
        return ""
    if fixed or not injective(buffer.layout) or any(op.shared.offset != 0 for op in accesses):
        return ""
    element_at = np.full(buffer.layout.cosize + 16, -1)
    element_at[table] = np.arange(len(table))
    try:
        sides = [_copier(buffer, op, arch) for op in users if isinstance(op, ops.GlobalAccess)]
        for op in accesses:
            kind = banks.instruction_on(arch, op.instruction)
            start = trace.buffer_addresses[name]
            offsets = lane_offsets(trace, op, arch)
            first = (np.where(offsets == banks.IDLE, offsets[:, :1], offsets) - start) // size
            elements = element_at[first[..., None] + np.arange(max(kind.lane_bytes // size, 1))]
            sides.append(Side(elements, kind.stores, op.instruction))
        if any(side.elements.min() < 0 for side in sides):
            return ""
        needs = (any(isinstance(op, kind) for op in users) for kind in (ops.Copy, ops.Mma))
        report = Search(arch, buffer.layout, 8 * size, sides, *needs).run()
    except InputError:
        return ""
    best = report.best
    current = report.current
    if best.wavefronts >= current.wavefronts:
        return ""
    boxes = f", copied as {best.tma}" if any(isinstance(op, ops.Copy) for op in users) else ""
    return (
        f"give {name} the layout {best.layout}{boxes}: its accesses then take {best.wavefronts:,} "
        f"wavefronts in place of {current.wavefronts:,}"
    )
