"""What one op needs of a GPU and of its buffers."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.arch.schema import Feature
from gpusim.rules import tensor_cores
from gpusim.rules.banks import IDLE, WORD_BYTES, instruction_on, shared_instruction, total_cost
from gpusim.rules.tma.formats import CHUNK_BYTES, GATHERED_ROWS, SMEM_ALIGNMENT
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv, round_up
from gpusim.trace import ops
from gpusim.trace.model import Role, Trace

MAX_LANES = 1 << 20
_REMEMBERED = 512
_bank_costs: dict[object, tuple[int, int]] = {}

Problem = tuple[str, str, str]
"""A rule, a message and a fix."""

_FEATURES: dict[str, Feature] = {
    "cp_async": "cp_async",
    "lds_load": "lds_direct",
    "waitcnt": "waitcnt",
    "wgmma": "wgmma",
    "mma_sync": "mma_sync",
    "mfma": "mfma",
    "tcgen05": "tcgen05",
    "tcgen05_commit": "tcgen05",
    "tma_gather": "tma_gather",
    "arrive": "mbarrier",
    "wait": "mbarrier",
    "init": "mbarrier",
}


def features(op: ops.Op) -> Iterator[Feature]:
    if op.op in _FEATURES:
        yield _FEATURES[op.op]
    elif isinstance(op, ops.Copy):
        yield "tcgen05" if op.pair else "tma"
    elif isinstance(op, ops.TmemLease | ops.TmemTransfer):
        yield "tcgen05"
    if isinstance(op, ops.Mma) and set(op.dtypes) & set(tensor_cores.NARROW):
        yield "block_scale"


def op_problems(trace: Trace, role: Role, op: ops.Op, arch: Arch) -> Iterator[Problem]:
    if isinstance(op, ops.Mma):
        yield from _mma_problems(trace, role, op)
    if op.optional("pair") and trace.cluster % 2:
        message = f"it works on a CTA pair, in a cluster of {trace.cluster}"
        yield "cluster", message, "launch with an even cluster"
    for place in ops.columns(op):
        first = place.first if isinstance(place.first, int) else 0
        size = trace.tmem[place.allocation]
        if not 0 <= first <= size - place.count:
            message = f"{place.count} columns from {first} leave the {size} of {place.allocation}"
            yield "tmem.columns", message, "allocate more"
    if isinstance(op, ops.TensorGather):
        for finding in trace.descriptors[op.descriptor].map.check(arch, gather=True):
            if finding.rule == "tma.gather":
                yield finding.rule, finding.message, finding.fix
        if op.region.rows % GATHERED_ROWS:
            yield "tma.gather", f"it copies {op.region.rows} rows", "copy a multiple of 4"
    if op.op == "lds_load" and op.lane_bytes not in (1, 2, 4, arch.smem.direct_bytes):
        message = f"{op.lane_bytes} B a lane, and {arch.name} takes {arch.smem.direct_bytes}"
        yield "lds_load.size", message, "use that width, or load through registers"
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
            second = start + buffer.stage_bytes
            padded = round_up(buffer.stage_bytes, grain)
            message = f"stage 1 of {op.shared.buffer} is at byte {second:,}, no multiple of {grain}"
            yield "tma.smem-alignment", message, f"pad each stage to {padded:,} B"
    if isinstance(op, ops.SharedAccess):
        try:
            instruction_on(arch, op.instruction)
        except InputError as error:
            yield "feature", *str(error).split("; ")  # type: ignore[misc]
    if isinstance(op, ops.GlobalAccess) and op.op == "cp_async" and op.lane_bytes < 4:
        yield "cp_async.size", f"{op.lane_bytes} B a lane", "align rows to 4 B, or use k.load"
    if (size := bytes_moved(trace, op)) and (slot := op.optional("shared")):
        room = trace.room(slot)
        if size > room:
            message = f"it moves {size:,} B, and a stage of {slot.buffer} has room for {room:,} B"
            yield "out-of-bounds", message, "make the buffer's shape match the copy"


def _mma_problems(trace: Trace, role: Role, op: ops.Mma) -> Iterator[Problem]:
    problem = tensor_cores.shape_problem(op.op, op.m, op.n, op.k, op.dtypes, role.team)
    if op.accumulator and not problem:
        shape = tensor_cores.tcgen05_shape(op.m, op.n, op.pair)
        problem = tensor_cores.tcgen05_problem(
            *shape, op.dtype, pair=op.pair, scaled=bool(op.scales)
        )
        if op.m % shape[0]:
            problem = f"a pair's m is a multiple of {shape[0]}, not {op.m}"
        if (needed := tensor_cores.accumulator_columns(op.m, op.n, op.pair)) > op.accumulator.count:
            message = f"its accumulator takes {needed} columns, and is given {op.accumulator.count}"
            yield "tmem.columns", message, "give it more"
    if problem:
        yield "fit.mma", problem, "change the tile or the team's warps"
        return
    if op.op in ("wgmma", "tcgen05") and op.b is None:
        yield "mma.operand", "B is in registers", "keep B in shared memory"
    for slot, rows in ((op.a, op.m), (op.b, op.n)):
        size = operand_bytes(op, rows)
        if slot and size > (room := trace.room(slot)):
            message = f"it reads {size:,} B, and a stage of {slot.buffer} holds {room:,} B"
            yield "out-of-bounds", message, "make the buffer's shape match the product"


def operand_bytes(op: ops.Mma, rows: int) -> int:
    """What each CTA holds of an operand with so many rows."""
    return rows // (1 + op.pair) * op.k * tensor_cores.operand_bits(*op.dtypes) // 8


def bytes_moved(trace: Trace, op: ops.Op) -> int:
    if isinstance(op, ops.TensorCopy):
        tensor_map = trace.descriptors[op.descriptor].map
        return tensor_map.smem_bytes if all(tensor_map.element_strides) and tensor_map.dims else 0
    if isinstance(op, ops.RowAccess):
        region = op.region
        return region.rows * region.columns * element_bytes(trace.tensors[region.tensor].dtype)
    return 0


def shared_alignment(op: ops.Op) -> int:
    """What the op's address in shared memory must be a multiple of."""
    if isinstance(op, ops.GlobalAccess):
        return op.lane_bytes
    if isinstance(op, ops.SharedAccess):
        return shared_instruction(op.instruction).lane_bytes
    return SMEM_ALIGNMENT if isinstance(op, ops.TensorCopy | ops.TensorGather) else CHUNK_BYTES


def lane_offsets(trace: Trace, op: ops.SharedAccess, arch: Arch) -> NDArray[np.int64]:
    """Each lane's shared address, an instruction to a row."""
    buffer = trace.buffers[op.shared.buffer]
    kind = shared_instruction(op.instruction)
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


def wavefronts_and_conflicts(trace: Trace, op: ops.SharedAccess, arch: Arch) -> tuple[int, int]:
    """Remembered, since the points of a sweep share most of their accesses."""
    buffer = trace.buffers[op.shared.buffer]
    start = trace.buffer_addresses[op.shared.buffer]
    place = (start % (arch.smem.banks * WORD_BYTES) + op.shared.least_offset, trace.room(op.shared))
    gpu = (arch.smem, arch.sm.warp_size, arch.has("lds"))
    key = (op.instruction, op.lanes, buffer.layout, buffer.dtype, *place, *gpu)
    if (cost := _bank_costs.get(key)) is None:
        if len(_bank_costs) >= _REMEMBERED:
            _bank_costs.clear()
        found = total_cost(arch, op.instruction, lane_offsets(trace, op, arch))
        cost = _bank_costs[key] = found.wavefronts, found.conflicts
    return cost


def instructions_per_warp(
    trace: Trace, op: ops.GlobalAccess | ops.SharedAccess, warps: int, arch: Arch
) -> int:
    if isinstance(op, ops.GlobalAccess):
        return cdiv(cdiv(bytes_moved(trace, op), op.lane_bytes), warps * arch.sm.warp_size)
    lanes = shared_instruction(op.instruction).lanes or arch.sm.warp_size
    return cdiv(cdiv(op.lanes.size, lanes), warps)
