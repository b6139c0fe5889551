"""Whether a GPU can launch a trace at all: its features, its resources, its descriptors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpusim.arch import Arch
from gpusim.arch.schema import Feature
from gpusim.diagnostics import DoesNotFitError, Finding, KernelError, errors
from gpusim.dtypes import element_bytes
from gpusim.rules import tensor_cores
from gpusim.rules.banks import shared_instruction
from gpusim.rules.occupancy import Occupancy, largest_cluster, occupancy
from gpusim.rules.tensor_map import CHUNK_BYTES, SMEM_ALIGNMENT
from gpusim.trace import ops
from gpusim.trace.model import Role, Trace
from gpusim.trace.workload import footprint

MAX_GRID_YZ = 65535


def trace_occupancy(trace: Trace, arch: Arch) -> Occupancy:
    used = [op.barrier + 1 for _, op in trace.all_ops() if isinstance(op, ops.Sync)]
    threads = trace.warps * arch.sm.warp_size
    return occupancy(arch, threads, trace.registers, trace.shared_bytes, max(used, default=1))


def require_launchable(traces: Sequence[Trace], arch: Arch) -> None:
    """Raise with every finding if a launch would fail."""
    found = [finding for trace in traces for finding in resource_findings(trace, arch)]
    if (size := sum(footprint(traces).values())) > arch.hbm.capacity_bytes:
        message = f"the tensors take {size:,} B, and {arch.name} has {arch.hbm.capacity_bytes:,} B"
        found.append(Finding("error", "fit.memory", message, "use a smaller problem"))
    found += errors(finding for trace in traces for finding in op_findings(trace, arch))
    if any(finding.rule.startswith("fit.") for finding in found):
        raise DoesNotFitError(found)
    if found:
        raise KernelError(found)


def resource_findings(trace: Trace, arch: Arch) -> Iterator[Finding]:
    sm, threads = arch.sm, trace.warps * arch.sm.warp_size
    for rule, what, asked, limit, fix in (
        ("smem", "B of shared memory", trace.shared_bytes, arch.max_cta_smem, _less(trace, arch)),
        ("threads", "threads in a CTA", threads, sm.max_cta_threads, "use fewer warps"),
        ("registers", "registers a thread", trace.registers, sm.max_thread_registers,
         "use a smaller tile, or more warps to share it"),
        ("cluster", "CTAs in a cluster", trace.cluster, largest_cluster(arch), "use fewer"),
        ("grid", "CTAs along y or z", max(trace.grid[1:]), MAX_GRID_YZ, "put that axis on x"),
    ):  # fmt: skip
        if asked > limit:
            message = f"{trace.name} needs {asked:,} {what}, {asked - limit:,} over the {limit:,}"
            yield Finding("error", f"fit.{rule}", f"{message} that {arch.name} allows", fix)
    limits = trace_occupancy(trace, arch).limits
    for resource in ("registers", "warps", "named barriers", "shared memory"):
        reported = threads > sm.max_cta_threads or trace.shared_bytes > arch.max_cta_smem
        if not limits[resource] and not reported:
            message = (
                f"a CTA of {trace.name}, {threads} threads with {trace.registers} registers each, "
                f"needs more {resource} than an SM of {arch.name} has"
            )
            yield Finding("error", "fit.occupancy", message, "use fewer warps or a smaller tile")


def _less(trace: Trace, arch: Arch) -> str:
    rings = [buffer for buffer in trace.buffers.values() if buffer.stages > 1]
    if rings:
        stage = sum(buffer.stage_bytes for buffer in rings)
        fewer = -((arch.max_cta_smem - trace.shared_bytes) // stage)
        if fewer < min(buffer.stages for buffer in rings):
            return f"use {fewer} fewer stage{'s' * (fewer > 1)} of {stage:,} B, or a smaller tile"
    return "use a smaller tile"


def op_findings(trace: Trace, arch: Arch) -> Iterator[Finding]:
    for name, descriptor in trace.descriptors.items():
        for finding in descriptor.map.check(arch):
            yield replace(finding, message=f"descriptor {name}: {finding.message}")
    seen = set()
    for role, op in trace.all_ops():
        for rule, message, fix in _op_problems(trace, trace.roles[role], op, arch):
            if (rule, op.source) not in seen:
                seen.add((rule, op.source))
                yield Finding("error", rule, f"{op.op} at {op.source}: {message}", fix)


def _op_problems(
    trace: Trace, role: Role, op: ops.Op, arch: Arch
) -> Iterator[tuple[str, str, str]]:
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
        if start % grain or (buffer.stages > 1 and buffer.stage_bytes % grain):
            message = f"{op.shared.buffer} starts at {start}, in stages of {buffer.stage_bytes} B"
            yield "tma.smem-alignment", message, f"pad both to multiples of {grain} B"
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
