"""Lowers TMA copies, their descriptors, mbarriers and proxy fences."""

import itertools
import math
from typing import NamedTuple

from gpusim.frontends.triton.analysis.facts import Map
from gpusim.frontends.triton.analysis.memory import targets
from gpusim.frontends.triton.backend.tensor_maps import box_of, innermost_first, tensor_map
from gpusim.frontends.triton.lowering.regions import cluster_corner
from gpusim.frontends.triton.lowering.role import Role
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Op, Type
from gpusim.rules.tma.formats import CHUNK_BYTES
from gpusim.support.integers import round_up
from gpusim.symbolic import ZERO, Term
from gpusim.trace import ops
from gpusim.trace.resources import Descriptor

_KINDS = {
    "ttng.async_tma_copy_global_to_local": "tma_load",
    "ttng.async_tma_copy_local_to_global": "tma_store",
    "ttng.async_tma_reduce": "tma_reduce",
}


class Described(NamedTuple):
    """The descriptor of a copy, as the trace declares it."""

    name: str
    tensor: str
    map: Map
    """Its formulas, with the address counted from the start of the tensor."""
    window: ops.Window | None
    """The same as operands, if the kernel computes any of them."""


def described(role: Role, op: Op, tile: Type, box: list[int]) -> Described:
    """Declare an op's descriptor. Sizes that only the kernel knows are declared as one box."""
    descriptor = op.of_kind("descriptor")[0]
    whole = role.known(op, descriptor, Map, "descriptor")
    flags, start = targets(whole.address)
    if len(flags) != 1 or any(stride.parts for stride in whole.strides[1:]):
        raise op.refusal("its descriptor's tensor or outer strides vary")
    (tensor,) = flags
    known = Map(start, whole.dims, whole.strides)
    window = None
    if any(term.parts for term in known.terms):
        window = role.emitter.make(
            ops.Window,
            address=start,
            dims=tuple(map(role.emitter.operand, known.dims)),
            pitch=known.strides[0] if known.strides else 0,
        )
    size = descriptor.type.element_bytes
    dims = [box[at] if dim.parts else dim.constant for at, dim in enumerate(known.dims)]
    strides = [
        round_up(dims[0] * size, CHUNK_BYTES) if stride.parts else stride.constant
        for stride in known.strides
    ]
    declared = tensor_map(tile, dims, strides, box, 0 if window else start.constant)
    name = role.launch.declare_descriptor(Descriptor(tensor=tensor, map=declared))
    return Described(name, tensor, known, window)


def refuse_multicast(op: Op) -> None:
    if op.flag("multicast"):
        raise op.refusal("multicast is only followed in machine code")


def _first_coordinates(role: Role, op: Op, tile: Type) -> list[Term]:
    """Return where this CTA's part of a copy starts in the tensor, innermost first."""
    start = [role.term(op, index, "coordinate") for index in op.indices]
    corner = cluster_corner(tiles.cluster_bases(tile), role.launch.rank, len(tile.shape))
    return [x + y for x, y in itertools.zip_longest(start[::-1], corner[::-1], fillvalue=ZERO)]


def _copy(role: Role, op: Op) -> None:
    """Write a copy for each box of the tile. The role's warps take turns to issue them."""
    refuse_multicast(op)
    role.settle(op.operands)
    view, *barrier = op.of_kind("shared")
    tile = view.type
    start = _first_coordinates(role, op, tile)
    part = innermost_first(tiles.cta_shape(tile), len(start))
    box = box_of(tile, len(start))
    if tile.shape != tile.whole:  # a slice of a buffer
        part = innermost_first(tile.shape, len(start))
        box = list(map(min, box, part))
    box_bytes = math.prod(box) * tile.element_bytes * tiles.padding(tile)
    first_byte = role.view(op, view).corner
    with role.predicated(op):
        declared = described(role, op, tile, box)
        signal = role.mbarrier(op, barrier[0]) if barrier else None
        steps = [range(0, size, step) for size, step in zip(part, box, strict=True)]
        for number, step in enumerate(itertools.product(*steps)):
            role.emit(
                ops.TensorCopy,
                op=_KINDS[op.name],
                descriptor=declared.name,
                window=declared.window,
                barrier=signal,
                start=tuple(role.emitter.operand(x + y) for x, y in zip(start, step, strict=True)),
                shared=role.slot(op, view, first_byte + number * box_bytes),
                abreast=number % role.warps > 0,
            )
    if not barrier:
        role.emit(ops.Commit, queue="bulk")


def _amount(op: Op) -> int:
    """Return the number after an op's mbarrier: its arrivals, or its bytes."""
    return int(op.form.split(",")[1])


def _initialise(role: Role, op: Op) -> None:
    barrier = op.operands[0].type
    shared = not all(map(any, tiles.cluster_bases(barrier)))
    if shared and not role.launch.module.early:  # early releases give each CTA its own anyway
        raise op.refusal("an mbarrier of several CTAs is only followed in machine code")
    role.settle(only_needed=True)
    role.emit(ops.Init, barrier=role.mbarrier(op, op.operands[0]), count=_amount(op))


def _arrive(role: Role, op: Op) -> None:
    own = role.launch.module.ctas - 1  # the mask that keeps every bit of a CTA's rank
    if op.number("fromCTA", own) != own or op.number("multicastCTA", 0):
        raise op.refusal("arrivals in other CTAs are only followed in machine code")
    role.settle(op.operands)
    amounts = {"tx" if op.name == "ttng.barrier_expect" else "count": _amount(op)}
    with role.predicated(op):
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
    parity = role.term(op, op.operands[1], "phase")
    with role.predicated(op):
        role.emit(ops.Wait, barrier=role.mbarrier(op, op.operands[0]), parity=parity)


def _wait_for_stores(role: Role, op: Op) -> None:
    role.settle()
    sources_only = role.launch.module.early or op.flag("read_only")
    role.emit(ops.WaitGroup, queue="bulk", pending=op.number("pendings"), read=sources_only)


def _fence(role: Role, op: Op) -> None:
    role.settle()
    role.emit(ops.Fence)


def _publish_descriptor(role: Role, op: Op) -> None:
    """A descriptor that the kernel makes goes to global memory behind a GPU-wide fence."""
    role.emit(ops.Fence, kind="cluster")
    role.sync()


HANDLERS = {
    **dict.fromkeys(_KINDS, _copy),
    "ttng.async_tma_store_wait": _wait_for_stores,
    "ttng.init_barrier": _initialise,
    "ttng.barrier_expect": _arrive,
    "ttng.arrive_barrier": _arrive,
    "ttng.async_copy_mbarrier_arrive": _arrive_after_copies,
    "ttng.wait_barrier": _wait,
    "ttng.fence_async_shared": _fence,
    "ttng.tensormap_fenceproxy_acquire": _publish_descriptor,
}
