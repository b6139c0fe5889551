"""Whether a GPU can launch a trace at all: its features, its resources, its descriptors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.arch.schema import Feature
from gpusim.diagnostics import DoesNotFitError, Finding, InputError, KernelError, errors
from gpusim.dtypes import element_bytes
from gpusim.integers import round_up
from gpusim.rules import tensor_cores
from gpusim.rules.banks import IDLE, instruction_on, shared_instruction
from gpusim.rules.budget import Budget, RoleItem, SharedItem
from gpusim.rules.occupancy import largest_cluster
from gpusim.rules.tma.formats import CHUNK_BYTES, SMEM_ALIGNMENT
from gpusim.rules.tmem import TmemAllocation
from gpusim.trace import ops
from gpusim.trace.model import BARRIER_BYTES, Role, Trace
from gpusim.trace.workload import footprint

MAX_GRID_YZ = 65535
MAX_LANES = 1 << 20


def trace_budget(trace: Trace, arch: Arch) -> Budget:
    buffers = [SharedItem(name, x.stage_bytes, x.stages) for name, x in trace.buffers.items()]
    if count := sum(array.size for array in trace.barriers.values()):
        buffers.append(SharedItem("mbarriers", count * BARRIER_BYTES))
    roles = [RoleItem(name, role.warps, role.registers) for name, role in trace.roles.items()]
    used = [op.barrier + 1 for _, op in trace.all_ops() if isinstance(op, ops.Sync)]
    return Budget(
        arch, trace.name, buffers, roles, trace.registers, TmemAllocation(arch, {}),
        named_barriers=max(used, default=1), requested_bytes=trace.shared_bytes,
    )  # fmt: skip


def require_launchable(traces: Sequence[Trace], arch: Arch) -> None:
    """Raise with every error if a launch would fail."""
    found = errors(launch_findings(traces, arch))
    if any(finding.rule.startswith("fit.") for finding in found):
        raise DoesNotFitError(found)
    if found:
        raise KernelError(found)


def launch_findings(traces: Sequence[Trace], arch: Arch) -> list[Finding]:
    found = [finding for trace in traces for finding in _resource_findings(trace, arch)]
    if (size := sum(footprint(traces).values())) > arch.hbm.capacity_bytes:
        message = f"the tensors take {size:,} B, and {arch.name} has {arch.hbm.capacity_bytes:,} B"
        found.append(Finding("error", "fit.memory", message, "use a smaller problem"))
    return found + [finding for trace in traces for finding in op_findings(trace, arch)]


def _resource_findings(trace: Trace, arch: Arch) -> Iterator[Finding]:
    yield from trace_budget(trace, arch).findings
    for rule, what, asked, limit, fix in (
        ("cluster", "CTAs in a cluster", trace.cluster, largest_cluster(arch), "use fewer"),
        ("grid", "CTAs along y or z", max(trace.grid[1:]), MAX_GRID_YZ, "put that axis on x"),
    ):
        if asked > limit:
            message = f"{trace.name} needs {asked:,} {what}, {asked - limit:,} over the {limit:,}"
            yield Finding("error", f"fit.{rule}", f"{message} that {arch.name} allows", fix)


def op_findings(trace: Trace, arch: Arch) -> Iterator[Finding]:
    for name, descriptor in trace.descriptors.items():
        for finding in descriptor.map.check(arch):
            yield replace(finding, message=f"descriptor {name}: {finding.message}")
    seen = set()
    for role, op in trace.all_ops():
        for rule, message, fix in op_problems(trace, trace.roles[role], op, arch):
            if (rule, op.source) not in seen:
                seen.add((rule, op.source))
                yield Finding("error", rule, f"{op.op} at {op.source}: {message}", fix)


def op_problems(trace: Trace, role: Role, op: ops.Op, arch: Arch) -> Iterator[tuple[str, str, str]]:
    features: dict[str, Feature] = {
        "cp_async": "cp_async",
        "wgmma": "wgmma",
        "mma_sync": "mma_sync",
    }
    feature = "tma" if isinstance(op, ops.Copy) else features.get(op.op)
    if feature and not arch.has(feature):
        others = ", ".join([*arch.sm.features, "plain loads"])
        yield "feature", f"{arch.name} has no {feature}", f"use what it has: {others}"
    if isinstance(op, ops.Mma):
        if problem := tensor_cores.shape_problem(op.op, op.m, op.n, op.k, op.dtype, role.team):
            yield "fit.mma", problem, "change the tile or the team's warps"
        if op.op == "wgmma" and op.b is None:
            yield "mma.operand", "B is in registers", "keep B in shared memory"
        for slot, rows in ((op.a, op.m), (op.b, op.n)):
            size = rows * op.k * element_bytes(op.dtype)
            if slot and size > (room := trace.room(slot)):
                message = f"it reads {size:,} B, and a stage of {slot.buffer} holds {room:,} B"
                yield "out-of-bounds", message, "make the buffer's shape match the product"
    if isinstance(op, ops.Sync) and op.warps and not role.team <= op.warps <= trace.warps:
        message = f"it counts {op.warps} warps, in a team of {role.team} and a CTA of {trace.warps}"
        yield "sync", message, "count the warps that come"
    if isinstance(op, ops.Copy):
        buffer = trace.buffers[op.shared.buffer]
        grain = shared_alignment(op)
        start = trace.buffer_addresses[op.shared.buffer] + op.shared.least_offset
        if start % grain:
            message = f"its place in {op.shared.buffer} is byte {start:,}, no multiple of {grain}"
            yield "tma.smem-alignment", message, f"move it to byte {round_up(start, grain):,}"
        elif buffer.stages > 1 and buffer.stage_bytes % grain:
            second, padded = start + buffer.stage_bytes, round_up(buffer.stage_bytes, grain)
            message = f"stage 1 of {op.shared.buffer} is at byte {second:,}, no multiple of {grain}"
            yield "tma.smem-alignment", message, f"pad each stage to {padded:,} B"
    if isinstance(op, ops.SharedAccess):
        try:
            instruction_on(arch, op.instruction)
        except InputError as error:
            yield "feature", *str(error).split("; ")  # type: ignore[misc]
    if isinstance(op, ops.GlobalAccess) and op.op == "cp_async" and op.lane_bytes < 4:
        yield "cp_async.size", f"{op.lane_bytes} B a lane", "align rows to 4 B, or use k.load"
    if (size := bytes_moved(trace, op)) and (slot := getattr(op, "shared", None)):
        room = trace.room(slot)
        if size > room:
            message = f"it moves {size:,} B, and a stage of {slot.buffer} has room for {room:,} B"
            yield "out-of-bounds", message, "make the buffer's shape match the copy"


def bytes_moved(trace: Trace, op: ops.Op) -> int:
    if isinstance(op, ops.TensorCopy):
        tensor_map = trace.descriptors[op.descriptor].map
        return tensor_map.smem_bytes if all(tensor_map.element_strides) and tensor_map.dims else 0
    if isinstance(op, ops.GlobalAccess):
        region = op.region
        return region.rows * region.columns * element_bytes(trace.tensors[region.tensor].dtype)
    return 0


def shared_alignment(op: ops.Op) -> int:
    """What the op's address in shared memory must be a multiple of."""
    if isinstance(op, ops.GlobalAccess):
        return op.lane_bytes
    if isinstance(op, ops.SharedAccess):
        return shared_instruction(op.instruction).lane_bytes
    return SMEM_ALIGNMENT if isinstance(op, ops.TensorCopy) else CHUNK_BYTES


def lane_offsets(trace: Trace, op: ops.SharedAccess, arch: Arch) -> NDArray[np.int64]:
    """Each lane's shared address, an instruction to a row."""
    buffer, kind = trace.buffers[op.shared.buffer], shared_instruction(op.instruction)
    lanes = kind.lanes or arch.sm.warp_size
    if op.lanes.size > MAX_LANES:
        raise InputError(f"above the limit of {MAX_LANES:,} lane accesses")
    elements = op.lanes(np.arange(op.lanes.size))
    within = buffer.layout(elements) * element_bytes(buffer.dtype)
    inside = elements.min() >= 0 and elements.max() < buffer.layout.size and within.min() >= 0
    if not inside or within.max() + kind.lane_bytes > trace.room(op.shared):
        raise InputError(f"{op.instruction} reaches outside {op.shared.buffer}")
    offsets = np.full(round_up(len(within), lanes), IDLE)
    offsets[: len(within)] = (
        trace.buffer_addresses[op.shared.buffer] + op.shared.least_offset + within
    )
    return offsets.reshape(-1, lanes)
