"""Finds where the compiler adds barriers and proxy fences after TTGIR.

It keeps the accesses since the last barrier, and adds one before an access that overlaps any of
them, unless both only read. Proxy fences follow the same plan. The compiler sees whole buffers:
it tells two stages apart only where both indices are constants.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from gpusim.frontends.triton.backend.exchanges import Exchange
from gpusim.frontends.triton.backend.placement import Places, overlap
from gpusim.frontends.triton.ttgir.accesses import POLL, access_of
from gpusim.frontends.triton.ttgir.ir import (
    BARRIERS,
    IF,
    IM2COL,
    LOOPS,
    SPECIALISE,
    Block,
    Module,
    Op,
    Value,
    allocations_of,
)

_COPY_WAITS = ("ttg.async_wait", "amdg.async_wait", "ttng.async_tma_store_wait")
_TMA_LOADS = ("ttng.async_tma_copy_global_to_local", "ttng.async_tma_gather", IM2COL)
_PRODUCTS = (
    "ttng.warp_group_dot",
    "ttng.tc_gen5_mma",
    "ttng.tc_gen5_mma_scaled",
    "ttng.tmem_copy",
    "ttng.tc_gen5_commit",
)
_TMA_STORES = (
    "ttng.async_tma_copy_local_to_global",
    "ttng.async_tma_reduce",
    "ttng.async_tma_scatter",
)
_ASYNC_READERS = (*_PRODUCTS, *_TMA_STORES)
_SETUP = ("ttng.init_barrier", "ttng.inval_barrier")
_WAIT = "ttng.wait_barrier"
_ARRIVE = "ttng.arrive_barrier"
_EXPECT = "ttng.barrier_expect"
_READERS = ("ttg.local_load", "ttng.tmem_load", *_ASYNC_READERS)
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
    """An op's access to a span of `shared` or `tmem`."""

    op: Op
    space: str
    span: range
    writes: bool
    stage: str | None = None
    """The stage's index, where the compiler can tell."""

    def clashes(self, other: "Touch") -> bool:
        """Tell whether the two may reach the same bytes, and one of them writes."""
        if self.space != other.space or not overlap(self.span, other.span):
            return False
        if self.span == other.span and self.stage and other.stage and self.stage != other.stage:
            return False
        return self.writes or other.writes


Pending = frozenset[Touch]
"""The accesses that no barrier, or no fence, has yet ordered before what follows."""
Rule = Callable[[Op, Pending], Pending]
"""From an op and what is pending before it, to what is pending after it."""

_NOTHING = Pending()


def is_mbarrier(view: Value) -> bool:
    return view.type.kind == "shared" and view.type.element == "i64" and len(view.type.shape) == 1


class Hazards:
    """The ops of a kernel beside which the compiler puts a barrier or a proxy fence."""

    def __init__(
        self, module: Module, places: Mapping[str, Places], exchanges: Mapping[Op, Exchange]
    ) -> None:
        self.fence_before = set[Op]()
        self.barrier_before = set[Op]()
        self.barrier_after = set[Op]()
        self._early = module.early
        self._guards_atomics = module.guards_atomics
        self._places = places
        self._exchanges = exchanges
        self._touched: dict[Op, Pending] = {}
        self._next: dict[Op, Op] = {}
        self._follow(module.body, _NOTHING, self._add_barriers)
        if not module.is_amd:
            self._follow(module.body, _NOTHING, self._add_fences)

    def _follow(self, block: Block, pending: Pending, rule: Rule) -> Pending:
        """Apply a rule to the ops along every path through a block."""
        self._next.update(itertools.pairwise(block.ops))
        for op in block.ops:
            if op.name in LOOPS:
                pending = self._follow_loop(op, pending, rule)
            elif op.name == SPECIALISE and rule == self._add_barriers:
                pending = _NOTHING  # all warps meet where partitions start, and where they end
                for partition in op.blocks:
                    self._follow(partition, pending, rule)
            elif op.name in (IF, SPECIALISE):
                sides = [self._follow(side, pending, rule) for side in op.blocks]
                skipped = pending if len(sides) < 2 else _NOTHING
                pending = skipped.union(*sides)
            else:
                pending = rule(op, pending)
        return pending

    def _follow_loop(self, loop: Op, entered: Pending, rule: Rule) -> Pending:
        """Go round a loop until a trip leaves nothing pending that was not so at its top."""
        while True:
            pending = entered
            for block in loop.blocks:
                pending = self._follow(block, pending, rule)
            if pending <= entered:
                return entered
            entered |= pending

    def _add_barriers(self, op: Op, pending: Pending) -> Pending:
        touches = self._touches(op)
        if op.name in BARRIERS or op.name == "ttng.tensormap_fenceproxy_acquire":
            return _NOTHING
        if op.name in _COPY_WAITS:
            if not self._next_op_has_barrier(op):
                self.barrier_after.add(op)
            return _NOTHING
        if self._guards_atomics and (access := access_of(op)):
            if access.releases:
                self.barrier_before.add(op)
                pending = _NOTHING
            if (access.acquires or op.name == POLL) and op not in self._exchanges:
                self.barrier_after.add(op)
                return _NOTHING
        clashes = any(self._needs_barrier(old, new) for old in pending for new in touches)
        if clashes or (pending and self._signals(op)):
            self.barrier_before.add(op)
        writes_tmem = any(touch.space == "tmem" and touch.writes for touch in touches)
        if self._early and writes_tmem and op.name not in _PRODUCTS:
            self.barrier_after.add(op)
            return _NOTHING
        if op in self.barrier_before or (op in self._exchanges and self._exchanges[op].has_barrier):
            return touches
        return pending | touches

    def _next_op_has_barrier(self, wait: Op) -> bool:
        """Tell whether a barrier follows anyway. Later releases give a run of waits just one."""
        name = self._next[wait].name if wait in self._next else ""
        return name in BARRIERS or (name in _COPY_WAITS and not self._early)

    def _signals(self, op: Op) -> bool:
        """Tell whether one thread arrives on an mbarrier for all, who must therefore meet first."""
        commits = op.name in _PRODUCTS and any(map(is_mbarrier, op.operands))
        return op.name == _ARRIVE or ((op.name == _EXPECT or commits) and not self._early)

    def _needs_barrier(self, old: Touch, new: Touch) -> bool:
        first = old.op.name
        second = new.op.name
        if old.space == "tmem":  # each warp keeps to its lanes, and MMAs end on an mbarrier
            return first not in _PRODUCTS and second in _PRODUCTS and old.clashes(new)
        ends_on_mbarrier = first in _PRODUCTS or (first in _TMA_LOADS and not self._early)
        return old.clashes(new) and not (ends_on_mbarrier and second == _WAIT)

    def _add_fences(self, op: Op, pending: Pending) -> Pending:
        """Fence the threads' own accesses to shared memory from asynchronous ones that follow."""
        if op.name == "ttng.fence_async_shared":
            return _NOTHING
        if op.name in _TMA_LOADS or (op.name in _ASYNC_READERS and not self._early):
            tiles = [view for view in op.of_kind("shared") if not is_mbarrier(view)]
            touches = [touch for view in tiles for touch in self._through(op, view)]
            if any(old.clashes(new) for old in pending for new in touches):
                self.fence_before.add(op)
            return _NOTHING if op in self.fence_before else pending
        if op.name in (*_ASYNC_READERS, *_SETUP, _WAIT, _ARRIVE):
            return pending
        return pending | {touch for touch in self._touches(op) if touch.space == "shared"}

    def _touches(self, op: Op) -> Pending:
        if op not in self._touched:
            self._touched[op] = frozenset(self._all_touches(op))
        return self._touched[op]

    def _all_touches(self, op: Op) -> Iterator[Touch]:
        """Yield an op's accesses through its operands, and to the memory that it owns."""
        if op.name in _READERS or op.name in _WRITERS:
            views = op.of_kind("shared", "tmem")
            if op.name == _WAIT:
                views = views[:1]  # the rest only tell the compiler what is waited for
            for view in views:
                yield from self._through(op, view)
        only_allocates = op.results and not op.operands
        for space, places in self._places.items():
            if op in places and not only_allocates:
                yield Touch(op, space, places[op], writes=True)

    def _through(self, op: Op, view: Value) -> Iterator[Touch]:
        """Yield an op's access to each allocation that one of its operands may point into."""
        space = view.type.kind
        accumulates = space == "tmem" and op.name in _PRODUCTS
        writes = op.name in _WRITERS or is_mbarrier(view) or accumulates
        stage = None
        if view.op and view.op.name == "ttg.memdesc_index" and not self._early:
            stage = view.op.operands[1].literal
        for allocation in allocations_of(view):
            if allocation.op:
                yield Touch(op, space, self._places[space][allocation.op], writes, stage)
