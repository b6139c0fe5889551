"""Places buffers and scratch memory as the compiler does: those not live together may overlap."""

from collections.abc import Iterable, Mapping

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
    inside,
    walk,
)
from gpusim.rules.tma.formats import PERIOD, SMEM_ALIGNMENT
from gpusim.support.integers import round_up

Places = dict[Op, range]
"""Where each buffer lies, by the op that allocates it or that needs it as scratch memory."""

_TMEM_ALIGNMENT = 4
_PLAIN_ALIGNMENT = 16


def place(module: Module, exchanges: Mapping[Op, Exchange]) -> dict[str, Places]:
    """Return the places in `shared`, in bytes, and in `tmem`, in columns.

    The largest buffer goes first, each at the lowest address that is free for all of its life.
    """
    order = {op: at for at, op in enumerate(walk(module.body.ops))}
    sizes = {op: x.scratch_bytes for op, x in exchanges.items() if x.scratch_bytes}
    for op in order:
        if op.name in ALLOCATIONS:
            with blaming(op):
                sizes[op] = tiles.extent(op.result.type)
    lives = _lives(sizes, order)
    places: dict[str, Places] = {"shared": {}, "tmem": {}}
    for op in sorted(sizes, key=lambda op: (-sizes[op], order[op])):
        placed = places["tmem" if op.name == "ttng.tmem_alloc" else "shared"]
        taken = [span for other, span in placed.items() if overlap(lives[other], lives[op])]
        placed[op] = _first_fit(sizes[op], _alignment(op, sizes[op]), taken)
    return places


def overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def _lives(owners: Iterable[Op], order: Mapping[Op, int]) -> dict[Op, range]:
    """Return, for each buffer's owner, the positions of the ops during which it is live.

    A buffer that is live on entry to a loop stays so to the loop's end. Warp partitions run at the
    same time, so a buffer of one is live throughout them all.
    """
    lives = {op: range(order[op], order[op] + 1) for op in owners}
    for op, at in order.items():
        for view in op.of_kind("shared", "tmem"):
            for owner in (allocation.op for allocation in allocations_of(view) if allocation.op):
                lives[owner] = range(lives[owner].start, at + 1)
    regions = [op for op in order if op.name in (*LOOPS, SPECIALISE)]
    for op in reversed(regions):
        start = order[op]
        end = start + 1 + len(inside(op))
        for owner, life in lives.items():
            in_a_partition = op.name == SPECIALISE and start <= life.start < end
            if in_a_partition or life.start < start < life.stop:
                lives[owner] = range(min(life.start, start), max(life.stop, end))
    return lives


def _first_fit(size: int, alignment: int, taken: Iterable[range]) -> range:
    start = 0
    for other in sorted(taken, key=lambda span: span.start):
        if overlap(other, range(start, start + size)):
            start = round_up(other.stop, alignment)
    return range(start, start + size)


def _alignment(op: Op, size: int) -> int:
    if op.name not in ALLOCATIONS:
        return SMEM_ALIGNMENT
    if op.result.type.kind == "tmem":
        return _TMEM_ALIGNMENT
    if "nvmma" in op.result.type.encoding:
        return PERIOD
    lowest_bit = size & -size
    return min(lowest_bit, _PLAIN_ALIGNMENT)
