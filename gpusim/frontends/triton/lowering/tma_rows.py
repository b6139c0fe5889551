"""Lowers the TMA copies whose rows lie apart: gathers, scatters and im2col loads."""

import math
from collections.abc import Sequence

from gpusim import symbolic
from gpusim.frontends.triton.analysis import formulas
from gpusim.frontends.triton.analysis.facts import Map, PixelWalk
from gpusim.frontends.triton.backend.tensor_maps import box_of, innermost_first
from gpusim.frontends.triton.lowering.global_ops import region
from gpusim.frontends.triton.lowering.regions import Rows
from gpusim.frontends.triton.lowering.role import Role
from gpusim.frontends.triton.lowering.tma_ops import described, refuse_multicast
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import IM2COL, Op
from gpusim.symbolic import ONE, ZERO, Term
from gpusim.trace import ops


def _gather(role: Role, op: Op) -> None:
    rows, column = op.indices
    row = symbolic.axis("row", rows.type.size)
    index = formulas.at(role.term(op, rows, "rows"), rows.type.shape, [row])
    kind = "tma_gather" if op.name.endswith("gather") else "tma_scatter"
    _copy_rows(role, op, kind, role.term(op, column, "coordinate"), [index])
    if kind == "tma_scatter":
        role.emit(ops.Commit, queue="bulk")


def _im2col(role: Role, op: Op) -> None:
    whole = role.known(op, op.operands[0], Map, "descriptor")
    if whole.walk is None:
        raise op.refusal("its descriptor is not one of the kernel's arguments")
    given = [role.term(op, index, "coordinate") for index in op.indices]
    rank = len(whole.dims)
    channel, *start = reversed(given[:rank])
    offsets = [*reversed(given[rank:]), ZERO]
    _, count = innermost_first(tiles.cta_shape(op.of_kind("shared")[0].type), 2)
    pixel = _walked(whole.walk, whole.dims[1:], start, symbolic.axis("row", count))
    shifted = [at + offset for at, offset in zip(pixel, offsets, strict=True)]
    _copy_rows(role, op, "tma_im2col", channel, shifted)


def _walked(walk: PixelWalk, dims: Sequence[Term], start: list[Term], steps: Term) -> list[Term]:
    """Return the pixel so many steps after `start`. Each dimension wraps to the lower corner."""
    pixel = []
    for size, first, lower, upper, stride in zip(
        dims, start, walk.lower, walk.upper, walk.strides, strict=False
    ):
        before_wrap = (size + upper - first + stride - 1) // stride
        per_lap = (size + upper - lower + stride - 1) // stride
        wraps = 1 - symbolic.less(steps, before_wrap)
        beyond = symbolic.maximum(steps - before_wrap, ZERO)
        wrapped = lower + beyond % per_lap * stride
        pixel.append(wraps * wrapped + (1 - wraps) * (first + steps * stride))
        steps = wraps * (beyond // per_lap + 1)
    return [*pixel, start[-1] + steps * walk.strides[-1]]


def _copy_rows(role: Role, op: Op, kind: str, column: Term, place: Sequence[Term]) -> None:
    """Write a copy for each strip of the tile that is one box wide.

    `place` has each row's coordinates in the tensor's outer dimensions.
    """
    refuse_multicast(op)
    role.settle(op.operands)
    view, *barrier = op.of_kind("shared")
    columns, count = innermost_first(tiles.cta_shape(view.type), 2)
    box, _ = box_of(view.type, 2)
    size = view.type.element_bytes
    with role.predicated(op):
        name, tensor, known, _ = described(role, op, view.type, [box, *(1 for _ in place)])
        bounds = zip(place, known.dims[1:], strict=True)
        inside = math.prod(
            (symbolic.less(-1, at) * symbolic.less(at, end) for at, end in bounds), start=ONE
        )
        start = known.address + sum(map(Term.__mul__, place, known.strides))
        for strip in range(columns // box):
            first = column + strip * box
            rows = Rows(
                count=count,
                run=box * size,
                start=start + first * size,
                pitch=0,
                valid=symbolic.as_term(count),
                width=(known.dims[0] - first) * size * inside,
                lane_bytes=size,
            )
            role.emit(
                ops.TensorGather,
                op=kind,
                descriptor=name,
                region=region(role, tensor, rows),
                shared=role.slot(op, view, strip * count * box * size),
                barrier=role.mbarrier(op, barrier[0]) if barrier else None,
            )


HANDLERS = {
    "ttng.async_tma_gather": _gather,
    "ttng.async_tma_scatter": _gather,
    IM2COL: _im2col,
}
