"""The barriers and proxy fences that the compiler adds after TTGIR.

It keeps the accesses since the last barrier, and adds one before an access that overlaps any of
them, unless both only read. Proxy fences follow the same plan. It sees whole buffers, not stages.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from gpusim.frontends.triton.backend.exchanges import Exchange
from gpusim.frontends.triton.backend.placement import Places, overlap
from gpusim.frontends.triton.ttgir.ir import (
    BARRIERS,
    CONTROL,
    LOOPS,
    SPECIALISE,
    Block,
    Module,
    Op,
    Value,
    allocations_of,
)

_WAITS = ("ttg.async_wait", "amdg.async_wait", "ttng.async_tma_store_wait")
_TMA_LOADS = ("ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather")
_PRODUCTS = (
    "ttng.warp_group_dot",
    "ttng.tc_gen5_mma",
    "ttng.tc_gen5_mma_scaled",
    "ttng.tmem_copy",
    "ttng.tc_gen5_commit",
)
_TMA_STORES = ("ttng.async_tma_copy_local_to_global", "ttng.async_tma_reduce")
_SETUP = ("ttng.init_barrier", "ttng.inval_barrier")
_WAIT = "ttng.wait_barrier"
_ARRIVE = "ttng.arrive_barrier"
_EXPECT = "ttng.barrier_expect"
_READERS = ("ttg.local_load", "ttng.tmem_load", *_PRODUCTS, *_TMA_STORES)
_WRITERS = (
    "ttg.local_store",
    "ttg.async_copy_global_to_local",
    "amdg.buffer_load_to_local",
    "ttng.tmem_store",
    "ttng.async_copy_mbarrier_arrive",
    *_TMA_LOADS,
    *_SETUP,
    _WAIT,
    _ARRIVE,
    _EXPECT,
)


@dataclass(frozen=True)
class Touch:
    op: Op
    space: str
    span: range
    writes: bool
    stage: str | None = None
    """Where the compiler can tell."""

    def clashes(self, other: "Touch") -> bool:
        apart = self.span == other.span and self.stage and other.stage and self.stage != other.stage
        near = self.space == other.space and overlap(self.span, other.span) and not apart
        return near and (self.writes or other.writes)


Pending = frozenset[Touch]


def is_mbarrier(view: Value) -> bool:
    return view.type.kind == "shared" and view.type.element == "i64" and len(view.type.shape) == 1


class Hazards:
    """`fenced` and `synced` are the ops before which one stands, `followed` those after which."""

    def __init__(
        self, module: Module, places: Mapping[str, Places], exchanges: Mapping[Op, Exchange]
    ) -> None:
        self._module = module
        self._places = places
        self._exchanges = exchanges
        self.fenced = set[Op]()
        self.synced = set[Op]()
        self.followed = set[Op]()
        self._known: dict[Op, Pending] = {}
        self._next: dict[Op, str] = {}
        self._follow(module.body, frozenset(), self._barrier)
        if not module.is_amd:
            self._follow(module.body, frozenset(), self._fence)

    def _follow(
        self, block: Block, pending: Pending, step: Callable[[Op, Pending], Pending]
    ) -> Pending:
        self._next.update(zip(block.ops, (x.name for x in block.ops[1:]), strict=False))
        for op in block.ops:
            if op.name in LOOPS:
                entered = None
                while entered is None or not pending <= entered:
                    pending = entered = pending | (entered or pending)
                    for part in op.blocks:
                        pending = self._follow(part, pending, step)
                pending = entered
            elif op.name in CONTROL:
                entry = frozenset() if op.name == SPECIALISE and step == self._barrier else pending
                sides = [
                    self._follow(x, entry, step)
                    for x in (*op.blocks, Block())[: max(len(op.blocks), 2)]
                ]
                met = op.name == SPECIALISE and step == self._barrier
                pending = entry if met else frozenset[Touch]().union(*sides)
            else:
                pending = step(op, pending)
        return pending

    def _barrier(self, op: Op, pending: Pending) -> Pending:
        early = self._module.early
        touches = self._touches(op)
        if op.name in BARRIERS or op.name == "ttng.tensormap_fenceproxy_acquire":
            return frozenset()
        if op.name in _WAITS:
            if self._next.get(op) not in (*BARRIERS, *_WAITS * (not early)):
                self.followed.add(op)
            return frozenset()
        commits = op.name in _PRODUCTS and any(map(is_mbarrier, op.operands))
        signals = op.name == _ARRIVE or ((op.name == _EXPECT or commits) and not early)
        if (signals and pending) or any(
            self._needs_barrier(x, y) for x in pending for y in touches
        ):
            self.synced.add(op)
        if op in self.synced or (op in self._exchanges and self._exchanges[op].meets):
            pending = frozenset()
        if (
            early
            and any(x.space == "tmem" and x.writes for x in touches)
            and op.name not in _PRODUCTS
        ):
            self.followed.add(op)
            return frozenset()
        return pending | touches

    def _needs_barrier(self, old: Touch, new: Touch) -> bool:
        first = old.op.name
        second = new.op.name
        if old.space == "tmem":  # each warp keeps to its lanes, and MMAs end on an mbarrier
            return first not in _PRODUCTS and second in _PRODUCTS and old.clashes(new)
        signalled = second == _WAIT and (
            first in _PRODUCTS or (first in _TMA_LOADS and not self._module.early)
        )
        return old.clashes(new) and not signalled

    def _fence(self, op: Op, pending: Pending) -> Pending:
        if op.name == "ttng.fence_async_shared":
            return frozenset()
        touches = frozenset(x for x in self._touches(op) if x.space == "shared")
        readers = (*_PRODUCTS, *_TMA_STORES)
        if op.name in (*_TMA_LOADS, *readers * (not self._module.early)):
            tiles = [y for x in op.of_kind("shared") if not is_mbarrier(x) for y in self._of(op, x)]
            if any(old.clashes(new) for old in pending for new in tiles):
                self.fenced.add(op)
            return frozenset() if op in self.fenced else pending
        return pending if op.name in (*readers, *_SETUP, _WAIT, _ARRIVE) else pending | touches

    def _touches(self, op: Op) -> Pending:
        if op not in self._known:
            views = op.of_kind("shared", "tmem")[: 1 if op.name == _WAIT else None]
            found = [
                x for view in views for x in self._of(op, view) if op.name in _READERS + _WRITERS
            ]
            if op.operands or not op.results:
                found += [
                    Touch(op, space, x[op], True) for space, x in self._places.items() if op in x
                ]
            self._known[op] = frozenset(found)
        return self._known[op]

    def _of(self, op: Op, view: Value) -> Iterator[Touch]:
        space = view.type.kind
        writes = (
            op.name in _WRITERS or is_mbarrier(view) or (space == "tmem" and op.name in _PRODUCTS)
        )
        index = view.op.operands[1].op if view.op and view.op.name == "ttg.memdesc_index" else None
        known = index and index.name == "arith.constant" and not self._module.early
        for owner in (x.op for x in allocations_of(view) if x.op):
            stage = index.form if index and known else None
            yield Touch(op, space, self._places[space][owner], writes, stage)
