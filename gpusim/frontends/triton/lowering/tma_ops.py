"""TMA copies, their descriptors, mbarriers and fences."""

import itertools
import math
from typing import Any

from gpusim import symbolic
from gpusim.frontends.triton.analysis import formulas
from gpusim.frontends.triton.analysis.facts import Map, View
from gpusim.frontends.triton.analysis.memory import targets
from gpusim.frontends.triton.lowering.context import Role
from gpusim.frontends.triton.lowering.global_ops import region
from gpusim.frontends.triton.lowering.regions import Rows, cluster_corner
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Op, Type
from gpusim.rules.tma.formats import CHUNK_BYTES, MAX_BOX, swizzle_name
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.integers import round_up
from gpusim.symbolic import Term
from gpusim.trace import ops
from gpusim.trace.resources import Descriptor

_DTYPES = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64"}
_KINDS = {
    "ttng.async_tma_copy_global_to_local": "tma_load",
    "ttng.async_tma_copy_local_to_global": "tma_store",
    "ttng.async_tma_reduce": "tma_reduce",
}


def _box(tile: Type, rank: int) -> tuple[list[int], list[int], int]:
    """A CTA's part of the tile and the box that covers it, innermost first; and the swizzle."""
    span = tiles.encoding_of(tile.encoding).fields.get("swizzlingByteWidth", 0)
    part = [*tiles.cta_shape(tile)[::-1], *[1] * rank][:rank]
    box = [min(size, MAX_BOX) for size in part]
    box[0] = span // tile.element_bytes // tiles.padding(tile) if span else box[0]
    return part, box, span


def _described(role: Role, op: Op, box: list[int], span: int) -> tuple[str, str, Map, Any]:
    """The descriptor's name, its tensor, its formulas, and its window if those are not constant."""
    it = role.known(op, op.of_kind("descriptor")[0], Map, "descriptor")
    flags, start = targets(it.address)
    if len(flags) != 1 or any(x.parts for x in it.strides[1:]):
        raise op.refusal("its descriptor's tensor or outer strides vary")
    (tensor,) = flags
    size = op.of_kind("descriptor")[0].type.element_bytes
    window = None
    dims = [x.constant for x in it.dims]
    strides = [x.constant for x in it.strides]
    if any(x.parts for x in (start, *it.dims, *it.strides)):
        window = role.program.make(
            ops.Window,
            address=start,
            dims=tuple(map(role.program.operand, it.dims)),
            pitch=next(iter(it.strides), 0),
        )
        dims = [least if x.parts else x.constant for x, least in zip(it.dims, box, strict=True)]
        if strides and it.strides[0].parts:
            strides[0] = round_up(dims[0] * size, CHUNK_BYTES)
    tensor_map = TensorMap(
        _DTYPES[size],
        tuple(dims),
        tuple(strides),
        tuple(box),
        0 if window else start.constant,
        swizzle=swizzle_name(span),
        l2_promotion="128B",
    )
    known = role.launch.descriptors
    wanted = Descriptor(tensor=tensor, map=tensor_map)
    name = next((x for x in known if known[x] == wanted), f"{tensor}.map{len(known)}")
    known[name] = wanted
    return name, tensor, Map(start, it.dims, it.strides), window


def _refuse_sharing(op: Op) -> None:
    if op.flag("multicast") or "im2col" in op.form or "offsets" in op.form:
        raise op.refusal("multicast and im2col copies are unsupported")


def _copy(role: Role, op: Op) -> None:
    _refuse_sharing(op)
    role.settle(op.operands)
    view, *barrier = op.of_kind("shared")
    start = [role.term(op, x, "coordinate") for x in op.picked(r"\[(.*?)\]")][::-1]
    corner = cluster_corner(tiles.cluster_bases(view.type), role.launch.rank, len(view.type.shape))
    start = [x + y for x, y in itertools.zip_longest(start, corner[::-1], fillvalue=symbolic.ZERO)]
    part, box, span = _box(view.type, len(start))
    if view.type.shape != view.type.whole:
        part = [*view.type.shape[::-1], *[1] * len(start)][: len(start)]
        box = list(map(min, box, part))
    size = math.prod(box) * view.type.element_bytes * tiles.padding(view.type)
    first = role.known(op, view, View, "buffer").corner
    with role.program.when(role.predicate(op)):
        name, _, _, window = _described(role, op, box, span)
        signal = role.mbarrier(op, barrier[0]) if barrier else None
        steps = itertools.product(*map(range, [0] * len(box), part, box))
        for number, step in enumerate(steps):
            role.emit(
                ops.TensorCopy,
                op=_KINDS[op.name],
                descriptor=name,
                window=window,
                barrier=signal,
                start=tuple(role.program.operand(x + y) for x, y in zip(start, step, strict=True)),
                shared=role.slot(op, view, first + number * size),
                abreast=number % role.warps > 0,
            )
    if not barrier:
        role.emit(ops.Commit, queue="bulk")


def _gather(role: Role, op: Op) -> None:
    _refuse_sharing(op)
    role.settle(op.operands)
    (view, barrier) = op.of_kind("shared")
    (rows, column) = op.picked(r"\[(.*?)\]")
    (across, count), (box, _), span = _box(view.type, 2)
    row = symbolic.axis("row", count)
    size = view.type.element_bytes
    index = formulas.at(role.term(op, rows, "rows"), rows.type.shape, [row])
    with role.program.when(role.predicate(op)):
        name, tensor, it, _ = _described(role, op, [box, 1], span)
        inside = symbolic.less(-1, index) * symbolic.less(index, it.dims[1])
        for strip in range(across // box):
            first = role.term(op, column, "coordinate") + strip * box
            start = it.address + index * it.strides[0] + first * size
            width = (it.dims[0] - first) * size * inside
            gathered = Rows(count, box * size, start, 0, symbolic.as_term(count), width, row, size)
            role.emit(
                ops.TensorGather,
                descriptor=name,
                region=region(role, tensor, gathered),
                shared=role.slot(op, view, strip * count * box * size),
                barrier=role.mbarrier(op, barrier),
            )


def _scatter(role: Role, op: Op) -> None:
    raise op.refusal("TMA scatters are unsupported")


def _constant(op: Op) -> int:
    return int(op.form.split(",")[1])


def _initialise(role: Role, op: Op) -> None:
    role.settle(only_needed=True)
    role.emit(ops.Init, barrier=role.mbarrier(op, op.operands[0]), count=_constant(op))


def _arrive(role: Role, op: Op) -> None:
    _refuse_sharing(op)
    role.settle(op.operands)
    expects = op.name == "ttng.barrier_expect"
    amounts = {"tx": _constant(op)} if expects else {"count": _constant(op)}
    with role.program.when(role.predicate(op)):
        role.emit(ops.Arrive, barrier=role.mbarrier(op, op.operands[0]), **amounts)


def _arrive_after_copies(role: Role, op: Op) -> None:
    barrier = role.mbarrier(op, op.operands[0])
    if op.flag("noIncrement"):
        role.emit(ops.Arrive, barrier=barrier, by="thread", after_cp_async=True)
    else:  # it holds the phase open until they land, as expected bytes would
        role.emit(ops.Arrive, barrier=barrier, count=0, tx=1)
        role.emit(ops.Arrive, barrier=barrier, count=0, tx=-1, after_cp_async=True)


def _wait(role: Role, op: Op) -> None:
    role.settle(op.operands)
    parity: Term = role.term(op, op.operands[1], "phase")
    with role.program.when(role.predicate(op)):
        role.emit(ops.Wait, barrier=role.mbarrier(op, op.operands[0]), parity=parity)


def _wait_for_stores(role: Role, op: Op) -> None:
    role.settle()
    sources_only = role.launch.module.early or op.flag("read_only")
    role.emit(ops.WaitGroup, queue="bulk", pending=op.number("pendings"), read=sources_only)


def _fence(role: Role, op: Op) -> None:
    role.settle()
    role.emit(ops.Fence)


def _publish_descriptor(role: Role, op: Op) -> None:
    """It goes to global memory behind a fence over the whole GPU."""
    role.emit(ops.Fence, kind="cluster")
    role.sync()


HANDLERS = {
    **dict.fromkeys(_KINDS, _copy),
    "ttng.async_tma_gather": _gather,
    "ttng.async_tma_scatter": _scatter,
    "ttng.async_tma_store_wait": _wait_for_stores,
    "ttng.init_barrier": _initialise,
    "ttng.barrier_expect": _arrive,
    "ttng.arrive_barrier": _arrive,
    "ttng.async_copy_mbarrier_arrive": _arrive_after_copies,
    "ttng.wait_barrier": _wait,
    "ttng.fence_async_shared": _fence,
    "ttng.tensormap_fenceproxy_acquire": _publish_descriptor,
}
