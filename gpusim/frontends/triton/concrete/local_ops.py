"""Runs the ops that stay within an SM, but need a program's ids, buffers or descriptors."""

from collections.abc import Callable, Sequence
from typing import Any

from gpusim.frontends.triton.concrete import shaping
from gpusim.frontends.triton.concrete.accesses import Descriptor
from gpusim.frontends.triton.concrete.frame import Frame
from gpusim.frontends.triton.concrete.values import ZERO, number
from gpusim.frontends.triton.ttgir.ir import ALLOCATIONS, VIEWS, Op, described_sizes

Results = Sequence[Any] | None
"""None stands for results that are all unknown."""


def run_locally(frame: Frame, op: Op) -> Sequence[Any]:
    """Return an op's results."""
    is_opaque = frame.world.code.is_opaque(op)
    results = None if is_opaque else _HANDLERS.get(op.name, _unknown_op)(frame, op)
    return results or frame.world.unknown(op.results)


def _unknown_op(frame: Frame, op: Op) -> Results:
    """Its results are a function of its operands, unless it has buffers, which it then spoils."""
    for view in op.of_kind("shared", "tmem"):
        frame.fill(view, frame.world.opaque(view.type.shape))
    if not op.operands or op.of_kind("scalar", "tensor") != op.operands:
        return None
    if any(x.type.kind not in ("scalar", "tensor") for x in op.results):
        return None
    given = list(map(frame.tile, op.operands))
    return [
        shaping.digested(f"{op.name} {at}", given, x.type.shape) for at, x in enumerate(op.results)
    ]


def _program_id(frame: Frame, op: Op) -> Results:
    return [number(frame.ids["xyz".index(op.keyword)])]


def _program_count(frame: Frame, op: Op) -> Results:
    return [number(frame.world.code.kernel.launch.grid["xyz".index(op.keyword)])]


def _describe(frame: Frame, op: Op) -> Results:
    place, address = op.operands[:2]
    dims, strides = ([frame.values[x] for x in sizes] for sizes in described_sizes(op))
    frame.values[place] = Descriptor(frame.values[address], dims, strides)
    return None


def _select(frame: Frame, op: Op) -> Results:
    flag, yes, no = (frame.values[x] for x in op.operands)
    return [yes if flag.data else no] if flag.known is True else None


def _allocate(frame: Frame, op: Op) -> Results:
    (buffer,) = frame.world.unknown(op.results[:1])
    for initial in op.operands:
        buffer.write(frame.tile(initial))
    return [buffer]


def _view(frame: Frame, op: Op) -> Results:
    buffer, *index = (frame.values[x] for x in op.operands)
    return [buffer.view(op, int(index[0].data) if index else 0)]


def _load(frame: Frame, op: Op) -> Results:
    return [frame.tile(op.operands[0]), *frame.world.unknown(op.results[1:])]


def _store(frame: Frame, op: Op) -> Results:
    if all(frame.values[flag].data for flag in op.of_kind("scalar")):
        frame.fill(op.operands[1], frame.tile(op.operands[0]))
    return None


def _product(frame: Frame, op: Op) -> Results:
    return [shaping.product(*map(frame.tile, op.operands[:3]))]


def _product_in_tmem(frame: Frame, op: Op) -> Results:
    a, b, accumulator = op.operands[:3]
    accumulates, is_enabled = (frame.values[x].data for x in op.of_kind("scalar")[:2])
    if is_enabled:
        before = frame.tile(accumulator) if accumulates else ZERO
        frame.fill(accumulator, shaping.product(frame.tile(a), frame.tile(b), before))
    return None


_HANDLERS: dict[str, Callable[[Frame, Op], Results]] = {
    "tt.get_program_id": _program_id,
    "tt.get_num_programs": _program_count,
    "ttng.tensormap_create": _describe,
    "ttng.reinterpret_tensor_descriptor": lambda frame, op: [frame.values[op.operands[0]]],
    "arith.select": _select,
    **dict.fromkeys(ALLOCATIONS, _allocate),
    **{name: _view for name in VIEWS if not name.endswith("reinterpret")},
    **dict.fromkeys(("ttg.local_load", "ttng.tmem_load"), _load),
    **dict.fromkeys(("ttg.local_store", "ttng.tmem_store"), _store),
    **dict.fromkeys(("tt.dot", "ttng.warp_group_dot"), _product),
    "ttng.tc_gen5_mma": _product_in_tmem,
}
