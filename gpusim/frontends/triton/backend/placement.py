"""Places buffers and scratch memory as the compiler does: those not live together may overlap."""

from collections.abc import Mapping

from gpusim.frontends.triton.backend.exchanges import Exchange
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import (
    ALLOCATIONS,
    LOOPS,
    SPECIALISE,
    Module,
    Op,
    allocations_of,
    blaming,
    walk,
)
from gpusim.rules.tma.formats import PERIOD, SMEM_ALIGNMENT
from gpusim.support.integers import round_up

Places = dict[Op, range]
"""By the op that allocates, or that needs scratch memory."""


def place(module: Module, exchanges: Mapping[Op, Exchange]) -> dict[str, Places]:
    """For `shared` in bytes, and for `tmem` in columns."""
    ops = list(walk(module.body.ops))
    order = {op: at for at, op in enumerate(ops)}
    sizes = {op: x.scratch_bytes for op, x in exchanges.items() if x.scratch_bytes}
    for op in (op for op in ops if op.name in ALLOCATIONS):
        with blaming(op):
            sizes[op] = tiles.extent(op.result.type)
    lives = {op: range(order[op], order[op] + 1) for op in sizes}
    for op in ops:
        for view in op.of_kind("shared", "tmem"):
            for owner in (x.op for x in allocations_of(view) if x.op):
                lives[owner] = range(lives[owner].start, order[op] + 1)
    for op in (op for op in reversed(ops) if op.name in (*LOOPS, SPECIALISE)):
        start = order[op]
        end = order[op] + len(list(walk([op])))
        for owner, life in lives.items():
            at_once = op.name == SPECIALISE and start <= life.start < end
            if at_once or life.start < start < life.stop:
                lives[owner] = range(min(life.start, start), max(life.stop, end))
    places: dict[str, Places] = {"shared": {}, "tmem": {}}
    for op in sorted(sizes, key=lambda op: (-sizes[op], order[op])):
        space = "tmem" if op.name == "ttng.tmem_alloc" else "shared"
        taken = [x for other, x in places[space].items() if overlap(lives[other], lives[op])]
        start = 0
        for other in sorted(taken, key=lambda x: x.start):
            if overlap(other, range(start, start + sizes[op])):
                start = round_up(other.stop, _alignment(op, sizes[op]))
        places[space][op] = range(start, start + sizes[op])
    return places


def overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def _alignment(op: Op, size: int) -> int:
    if op.name not in ALLOCATIONS:
        return SMEM_ALIGNMENT
    if op.result.type.kind == "tmem":
        return 4
    return PERIOD if "nvmma" in op.result.type.encoding else min(size & -size, 16)
