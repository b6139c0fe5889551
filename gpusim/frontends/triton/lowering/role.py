"""The role that is being written: what the handlers of ops use to add to its program."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TypeVar

from gpusim.frontends.triton.analysis.facts import Fact, NotGiven, Unknown, View
from gpusim.frontends.triton.lowering.context import TMEM, Launch
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Op, Value
from gpusim.symbolic import ONE, Term
from gpusim.trace import ops
from gpusim.trace.resources import BARRIER_BYTES, Barriers
from gpusim.trace.term_emitter import TermEmitter

T = TypeVar("T")

_LOOSEST_CHAIN = 4
"""A long sequence, such as a division, has about so many instructions for each it waits on."""


@dataclass
class _Batch:
    """Arithmetic that has been met and not yet written. The compiler interleaves all of it."""

    counts: Counter[str] = field(default_factory=Counter)
    """Each thread's instructions, by pipe."""
    lines: Counter[str] = field(default_factory=Counter)
    """The same instructions, by source line."""
    depths: dict[Value, float] = field(default_factory=dict)
    """For each value, the longest chain of dependent instructions that leads to it."""
    depth: float = 0
    tokens: dict[str, str] = field(default_factory=dict)
    """The loads that it needs, each with the line that first does."""


class Role:
    """Warps that run one program, and meet at the named barrier `barrier`.

    Arithmetic is not written at once. It collects until `settle`, so that loads go ahead of the
    arithmetic that waits for other loads, as they do in the compiler's schedule.

    If `half` is 0 or 1, the role is that half of the kernel's warps, and does half of each op.
    """

    def __init__(
        self, launch: Launch, name: str, warps: int, barrier: int, half: int | None
    ) -> None:
        memory = launch.evaluation.memory
        self.launch = launch
        self.arch = launch.arch
        self.name = name
        self.warps = warps
        self.half = half
        self.threads = warps * launch.module.warp_size
        self.emitter = TermEmitter(table_size=lambda table: len(memory.values_of(table)))
        self.emit = self.emitter.emit
        self.tokens: dict[Value, frozenset[str]] = {}
        """The tokens of the loads that each value waits for."""
        self.reads_peers = False
        """Whether it reads the shared memory of other CTAs, which must then outlast it."""
        self._barrier = barrier
        self._ready = _Batch()
        self._waiting = _Batch()

    # Values

    def known(self, op: Op, fact: Fact | Value, kind: type[T], what: str) -> T:
        """Return a fact, or a value's fact, if it is of this kind. If not, refuse the op.

        `what` names the fact in the refusal, as "address" does in "its address depends on ...".
        """
        found = self.launch.evaluation.facts.get(fact) if isinstance(fact, Value) else fact
        if not isinstance(found, kind):
            cause = found.cause if isinstance(found, Unknown) else "a value that is never set"
            raise op.refusal(f"its {what} depends on {cause}", isinstance(found, NotGiven))
        return found

    def term(self, op: Op, value: Value, what: str) -> Term:
        return self.known(op, value, Term, what)

    def view(self, op: Op, value: Value) -> View:
        return self.known(op, value, View, "buffer")

    def predicated(self, op: Op) -> AbstractContextManager[object]:
        """Enclose code that runs only if the op's last flag, where it has one, is set."""
        flags = [value for value in op.of_kind("scalar") if value.type.element == "i1"]
        return self.emitter.when(self.term(op, flags[-1], "predicate") if flags else ONE)

    # Places

    def slot(self, op: Op, value: Value, offset: int = 0) -> ops.Slot:
        """Return the place `offset` bytes into a view of shared memory, and declare its buffer."""
        view = self.view(op, value)
        allocation = view.allocation
        name = self.launch.name_of(allocation, holds_data=True)
        whole = tiles.extent(allocation.type)
        stage = tiles.extent(tiles.tile_of(allocation.type))
        if any(user.name == "ttg.memdesc_reinterpret" for user in allocation.users):
            stage = whole  # its tiles may then lie across the stages
        self.launch.declare_buffer(name, stage, whole // stage)
        within = view.start % stage + offset
        return self.emitter.make(ops.Slot, buffer=name, stage=view.start // stage, offset=within)

    def mbarrier(self, op: Op, value: Value) -> ops.BarrierRef:
        """Return the mbarrier behind a view, and declare its array. An `Init` sets its count."""
        view = self.known(op, value, View, "mbarrier")
        name = self.launch.name_of(view.allocation)
        size = tiles.extent(view.allocation.type)
        self.launch.barriers[name] = Barriers(size=size // BARRIER_BYTES, count=1)
        return self.emitter.make(ops.BarrierRef, barriers=name, index=view.start // BARRIER_BYTES)

    def column_runs(self, op: Op, value: Value) -> list[ops.Columns]:
        """Return each run of columns behind a view of tensor memory."""
        view = self.known(op, value, View, "tensor memory")
        assert view.allocation.op
        first = view.start + self.launch.places["tmem"][view.allocation.op].start
        return [
            self.emitter.make(ops.Columns, allocation=TMEM, first=first + run.start, count=len(run))
            for run in tiles.column_runs(value.type)
        ]

    def columns(self, op: Op, value: Value) -> ops.Columns:
        """Return the columns behind a view of tensor memory. If they have gaps, refuse the op."""
        columns, *others = self.column_runs(op, value)
        if others:
            raise op.refusal("a slice of tensor memory with gaps is only followed in machine code")
        return columns

    # Arithmetic and the loads that it waits for

    def pending(self, values: Iterable[Value]) -> frozenset[str]:
        """Return the tokens of the loads behind these values that have not been waited for."""
        tokens = (token for value in values for token in self.tokens.get(value, ()))
        return frozenset(token for token in tokens if not self.emitter.has_waited_for(token))

    def compute(self, op: Op, counts: Counter[str], chain: float | None = None) -> None:
        """Collect an op's instructions, which `counts` gives by pipe for each thread.

        `chain` is how many of them wait for one another. By default it is estimated.
        """
        tokens = self.pending(op.operands)
        batch = self._waiting if tokens else self._ready
        total = counts.total()
        if chain is None:
            each = total / max(map(tiles.per_thread, op.results))
            chain = math.ceil(each / _LOOSEST_CHAIN if each > 1 else each)
        length = max(chain, total * self.arch.issue.slot / self.arch.issue.scalar)
        depth = max(batch.depths.get(x, 0) for x in (*op.operands, *op.results)) + length
        for result in op.results:
            self.tokens[result] = tokens
            batch.depths[result] = depth
        if total:
            batch.counts.update(counts)
            batch.lines[op.source] += total
            batch.depth = max(batch.depth, depth)
            for token in tokens:
                batch.tokens.setdefault(token, op.source)

    def settle(self, values: Iterable[Value] = (), only_needed: bool = False) -> None:
        """Write the arithmetic so far, and wait for the loads behind these values.

        With `only_needed`, arithmetic that waits for loads is held back unless the values do too.
        """
        tokens = self.pending(values)
        self._write(self._ready)
        self._ready = _Batch()
        if tokens or not only_needed:
            self._write(self._waiting)
            self._waiting = _Batch()
        for token in sorted(tokens):
            self.emitter.wait_for(token)

    def _write(self, batch: _Batch) -> None:
        source = self.emitter.source
        for token, line in sorted(batch.tokens.items()):
            self.emitter.source = line
            self.emitter.wait_for(token)
        self.emitter.source = source
        if total := batch.lines.total():
            shares = {line: count / total for line, count in batch.lines.most_common()}
            self.emit(
                ops.Compute,
                elements=self.threads,
                counts=dict(batch.counts),
                depth=math.ceil(batch.depth),
                lines=shares if len(shares) > 1 else {},
                source=next(iter(shares)),
            )

    # Barriers

    def sync(self) -> None:
        """Make the role's own warps meet."""
        if self.arch.has("waitcnt"):  # AMD's barrier does not wait for the LDS by itself
            self.emit(ops.WaitCount, lgkm=0)
        warps = self.warps if self.half is None else 2 * self.warps
        self.emit(ops.Sync, barrier=self._barrier, warps=warps)

    def sync_if_its_half(self, op: Op) -> None:
        """Write a barrier whose condition is that a warp's half is equal to 0, or is not."""
        comparison = op.operands[0].op
        if comparison is None or comparison.keyword not in ("eq", "ne"):
            raise op.refusal("its condition is not that of the ping-pong schedule")
        self.settle()
        if (comparison.keyword == "eq") == (self.half == 0):
            self.sync()

    def cluster_sync(self, relaxed: bool = False) -> None:
        if not relaxed:
            self.emit(ops.Fence, kind="cluster")
        self.emit(ops.ClusterSync, op="cluster_arrive")
        self.emit(ops.ClusterSync, op="cluster_wait")
