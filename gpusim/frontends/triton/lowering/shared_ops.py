"""Threads' accesses to shared memory: of buffers, and of the compiler's scratch."""

import functools
from collections import Counter

import numpy as np

from gpusim import symbolic
from gpusim.arch import Arch
from gpusim.frontends.triton.analysis.facts import View
from gpusim.frontends.triton.backend.exchanges import VECTOR_BYTES, Exchange, Step
from gpusim.frontends.triton.backend.instructions import instructions
from gpusim.frontends.triton.lowering.context import Role, bytes_buffer
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Op, Type, Value
from gpusim.layout import Layout, LinearLayout
from gpusim.layout.convert import values
from gpusim.layout.linear import LANE, REGISTER, WARP
from gpusim.rules.banks import plain_instruction
from gpusim.rules.tile_access import tile_access
from gpusim.trace import ops

_SAMPLE = 4
"""Instructions by which two ways to move a tile are compared."""


def _move(role: Role, op: Op, tensor: Value, view: Value, stores: bool) -> None:
    role.settle([tensor])
    corner = role.known(op, view, View, "buffer").corner
    instruction, lanes = _lanes(_Gpu(role.arch), tensor.type, view.type, corner, stores)
    role.emit(ops.SharedAccess, instruction=instruction, shared=role.slot(op, view), lanes=lanes)


class _Gpu:
    """Equal for GPUs whose shared memories behave alike."""

    def __init__(self, arch: Arch) -> None:
        self.arch = arch
        self._key = (arch.sm.warp_size, arch.smem.banks, arch.smem.write_banks)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Gpu) and self._key == other._key


@functools.lru_cache(maxsize=256)
def _lanes(
    gpu: _Gpu, tensor: Type, view: Type, corner: int, stores: bool
) -> tuple[str, LinearLayout]:
    """The instruction, and each lane's byte."""
    layout = tiles.held(tensor)
    size = tensor.element_bytes
    holders = {
        x: [[tiles.offset_of(view, b)] for b in tiles.bases(layout, x)]
        for x in (REGISTER, LANE, WARP)
    }
    placed = LinearLayout(holders, [tiles.offsets(view).size], [corner // size])
    access = tile_access(
        gpu.arch, values(placed).reshape(placed.extents[::-1]), 8 * size, stores, sample=_SAMPLE
    )
    starts = access.rows.ravel() * size
    steps = starts[1 << np.arange(len(starts).bit_length() - 1)] ^ starts[0]
    return access.instruction, LinearLayout({LANE: steps[:, None].tolist()}, origin=[starts[0]])


def _allocate(role: Role, op: Op) -> None:
    if op.operands:
        _move(role, op, op.operands[0], op.result, stores=True)


def lower_exchange(role: Role, op: Op, exchange: Exchange) -> None:
    if not exchange.steps:
        role.compute(op, Counter())
    for step in exchange.steps:
        if step.kind == "integer":
            role.compute(op, Counter(integer=step.count), 1)
        elif step.kind == "shuffle":
            slowness = role.arch.issue.shuffle / role.arch.issue.scalar
            role.compute(op, Counter(shuffle=step.count * step.rounds), step.rounds * slowness)
        elif step.kind == "combine":
            each = [instructions(x, False) or Counter() for x in op.blocks[0].ops[:-1]]
            counts = sum(each, Counter[str]())
            scaled = Counter({pipe: n * step.count for pipe, n in counts.items()})
            role.compute(op, scaled, step.rounds * min(len(each), 2))
        else:
            role.settle(op.operands if op.name != "tt.atomic_rmw" else op.results)
            _exchange_step(role, step)


def _exchange_step(role: Role, step: Step) -> None:
    if step.kind == "sync":
        role.sync()
    elif step.kind == "cluster sync":
        role.cluster_sync()
    else:
        lanes = role.launch.module.warp_size
        stores = step.kind == "store"
        name = f"scratch of {role.name}"
        half = lanes * VECTOR_BYTES
        # Loads have a half of their own: which bytes meet which is the compiler's business.
        role.launch.buffers[name] = bytes_buffer(2 * half)
        role.reads_peers |= step.kind == "peer load"
        peer = symbolic.bitwise("^", role.launch.rank, symbolic.ONE)
        role.emit(
            ops.SharedAccess,
            instruction=plain_instruction(role.arch, step.width, stores),
            shared=ops.Slot(buffer=name, offset=0 if stores else half),
            lanes=Layout((lanes, step.count * role.warps), (step.width, 0)),
            cta=peer if step.kind == "peer load" else ops.OWN_CTA,
        )


HANDLERS = {
    "ttg.local_alloc": _allocate,
    "ttg.local_store": lambda role, op: _move(role, op, op.operands[0], op.operands[1], True),
    "ttg.local_load": lambda role, op: _move(role, op, op.result, op.operands[0], False),
}
