"""Each shared buffer's layout against the instructions that use it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpusim.arch import Arch
from gpusim.diagnostics import Finding, InputError
from gpusim.dtypes import element_bytes
from gpusim.integers import ranges
from gpusim.layout import injective
from gpusim.layout.convert import values
from gpusim.rules import banks
from gpusim.rules.mma_descriptor import readable_by_mma
from gpusim.rules.swizzles import Search, Side, check_operand
from gpusim.trace import Trace, ops
from gpusim.trace.legality import lane_offsets
from gpusim.trace.model import Buffer


def tile_findings(trace: Trace, arch: Arch) -> Iterator[Finding]:
    for name, buffer in trace.buffers.items():
        users = [op for _, op in trace.all_ops() if name in (x.buffer for x in ops.slots(op))]
        if buffer.stage_bytes > arch.smem.size_bytes:
            continue  # the budget has said so
        yield from _operand_findings(name, buffer, users, arch)
        for op in users:
            if isinstance(op, ops.SharedAccess) and banks.shared_instruction(
                op.instruction
            ).lds == arch.has("lds"):
                yield from _bank_findings(trace, op, users, arch)


def _operand_findings(
    name: str, buffer: Buffer, users: list[ops.Op], arch: Arch
) -> Iterator[Finding]:
    product = next((op for op in users if isinstance(op, ops.Mma)), None)
    if product is None or not arch.has("wgmma") or len(buffer.layout.extents) != 2:
        return
    if not readable_by_mma(arch, buffer.layout, 8 * element_bytes(buffer.dtype)):
        for finding in check_operand(arch, buffer.layout, buffer.dtype)[1]:
            yield replace(finding, message=f"wgmma at {product.source}, {name}: {finding.message}")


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
    size, table = element_bytes(buffer.dtype), values(buffer.layout)
    accesses = [op for op in users if isinstance(op, ops.SharedAccess)]
    if not injective(buffer.layout) or any(op.shared.offset != 0 for op in accesses):
        return ""
    element_at = np.full(buffer.layout.cosize + 16, -1)
    element_at[table] = np.arange(len(table))
    try:
        sides = []
        for op in accesses:
            kind, start = banks.instruction_on(arch, op.instruction), trace.buffer_addresses[name]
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
    best, current = report.best, report.current
    if best.wavefronts >= current.wavefronts:
        return ""
    boxes = f", copied as {best.tma}" if any(isinstance(op, ops.Copy) for op in users) else ""
    return (
        f"give {name} the layout {best.layout}{boxes}: its accesses then take {best.wavefronts:,} "
        f"wavefronts in place of {current.wavefronts:,}"
    )
