"""Lowers the threads' own accesses to shared memory: of buffers, and of the compiler's scratch."""

import functools
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gpusim import symbolic
from gpusim.arch import Arch
from gpusim.frontends.triton.backend.exchanges import VECTOR_BYTES, Exchange, Step
from gpusim.frontends.triton.backend.instructions import repeated
from gpusim.frontends.triton.lowering.role import Role
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Op, Type, Value
from gpusim.layout import Layout, LinearLayout
from gpusim.layout.convert import values
from gpusim.layout.linear import LANE, REGISTER, WARP
from gpusim.rules.banks import plain_instruction
from gpusim.rules.tile_access import Offsets, tile_access
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import log2
from gpusim.trace import ops

_SAMPLE = 4
"""The number of instructions by which two ways to move a tile are compared."""


@dataclass(frozen=True)
class _Banks:
    """A GPU as a key of the cache below: GPUs whose shared memories behave alike are equal."""

    arch: Arch = field(compare=False)
    behaviour: tuple[int, ...]


def _allocate(role: Role, op: Op) -> None:
    if op.operands:
        _move(role, op, op.operands[0], op.result, stores=True)


def _store(role: Role, op: Op) -> None:
    _move(role, op, op.operands[0], op.operands[1], stores=True)


def _load(role: Role, op: Op) -> None:
    _move(role, op, op.result, op.operands[0], stores=False)


def _move(role: Role, op: Op, tensor: Value, view: Value, stores: bool) -> None:
    role.settle([tensor])
    arch = role.arch
    banks = _Banks(arch, (arch.sm.warp_size, arch.smem.banks, arch.smem.write_banks))
    corner = role.view(op, view).corner
    instruction, starts = _lanes(banks, tensor.type, view.type, corner, stores)
    if role.half is not None:
        starts = starts.reshape(2, -1)[role.half]
    offset, lanes = _as_layout(view.type, starts)
    slot = role.slot(op, view, offset)
    role.emit(ops.SharedAccess, instruction=instruction, shared=slot, lanes=lanes)


def _as_layout(view: Type, starts: Offsets) -> tuple[int, Layout | LinearLayout]:
    """Return each lane's first byte as a layout, and the offset that it counts from."""
    bits = 1 << np.arange(log2(len(starts)))
    if not tiles.is_padded(view):
        steps = starts[bits] ^ starts[0]
        return 0, LinearLayout({LANE: steps[:, None].tolist()}, origin=[starts[0]])
    starts = tiles.padded(view, starts // view.element_bytes) * view.element_bytes
    lanes = Layout((2,) * len(bits), tuple((starts[bits] - starts[0]).tolist()))
    if (starts[0] + lanes(np.arange(len(starts))) != starts).any():
        raise InputError("a layout that is both padded and swizzled is unsupported")
    return int(starts[0]), lanes


@functools.lru_cache(maxsize=256)
def _lanes(
    banks: _Banks, tensor: Type, view: Type, corner: int, stores: bool
) -> tuple[str, Offsets]:
    """Choose the instruction that moves a tensor, and return it with each lane's first byte.

    The bytes are counted without padding, warp after warp.
    """
    layout = tiles.held(tensor)
    size = tensor.element_bytes
    holders = {
        name: [[tiles.offset_of(view, basis)] for basis in tiles.bases(layout, name)]
        for name in (REGISTER, LANE, WARP)
    }
    placed = LinearLayout(holders, [tiles.offsets(view).size], [corner // size])
    offsets = values(placed).reshape(placed.extents[::-1])
    access = tile_access(banks.arch, offsets, 8 * size, stores, sample=_SAMPLE)
    return access.instruction, access.rows.ravel() * size


def lower_exchange(role: Role, op: Op, exchange: Exchange) -> None:
    """Write the steps of an op that passes values between threads."""
    if not exchange.steps:
        role.compute(op, Counter())  # its result still waits for its operands' loads
    for step in exchange.steps:
        if step.kind == "integer":
            role.compute(op, Counter(integer=step.count), chain=1)
        elif step.kind == "shuffle":
            slowness = role.arch.issue.shuffle / role.arch.issue.scalar
            shuffles = Counter(shuffle=step.count * step.rounds)
            role.compute(op, shuffles, chain=step.rounds * slowness)
        elif step.kind == "combine":
            combiner = op.blocks[0].ops[:-1]
            chain = step.rounds * min(len(combiner), 2)
            role.compute(op, repeated(combiner, step.count), chain)
        else:
            role.settle(op.results if op.name == "tt.atomic_rmw" else op.operands)
            if step.kind == "sync":
                role.sync()
            elif step.kind == "cluster sync":
                role.cluster_sync()
            else:
                _access_scratch(role, step)


def _access_scratch(role: Role, step: Step) -> None:
    """Write accesses without bank conflicts to a buffer that stands in for the scratch memory.

    Stores and loads each have a half of it, since which bytes meet is the compiler's business.
    """
    lanes = role.launch.module.warp_size
    half = lanes * VECTOR_BYTES
    name = f"scratch of {role.name}"
    role.launch.declare_buffer(name, 2 * half)
    stores = step.kind == "store"
    cta = symbolic.as_term(ops.OWN_CTA)
    if step.kind == "peer load":
        cta = symbolic.bitwise("^", role.launch.rank, symbolic.ONE)
        role.reads_peers = True
    role.emit(
        ops.SharedAccess,
        instruction=plain_instruction(role.arch, step.width, stores),
        shared=ops.Slot(buffer=name, offset=0 if stores else half),
        lanes=Layout((lanes, step.count * role.warps), (step.width, 0)),
        cta=cta,
    )


HANDLERS = {
    "ttg.local_alloc": _allocate,
    "ttg.local_store": _store,
    "ttg.local_load": _load,
}
