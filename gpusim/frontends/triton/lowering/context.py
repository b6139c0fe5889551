"""What the lowering of one launch knows, and the state of the role that is being written."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gpusim.arch import Arch
from gpusim.frontends.triton.analysis.evaluation import Evaluation
from gpusim.frontends.triton.analysis.facts import Fact, Unknown, View
from gpusim.frontends.triton.backend.binary import Resources
from gpusim.frontends.triton.backend.exchanges import Exchange
from gpusim.frontends.triton.backend.hazards import Hazards
from gpusim.frontends.triton.backend.placement import Places
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Module, Op, Value
from gpusim.layout import Layout
from gpusim.symbolic import ONE, Term
from gpusim.trace import ops
from gpusim.trace.resources import BARRIER_BYTES, Barriers, Buffer, Descriptor
from gpusim.trace.term_emitter import TermEmitter

T = TypeVar("T")

TMEM = "tensor memory"
_LOOSEST_CHAIN = 4
"""A long sequence, such as a division, has about so many instructions for each it waits on."""


@dataclass
class Launch:
    module: Module
    arch: Arch
    resources: Resources
    evaluation: Evaluation
    exchanges: dict[Op, Exchange]
    places: dict[str, Places]
    hazards: Hazards
    rank: Term
    data: set[Value]
    """The values that are more than addresses and masks."""
    units: dict[str, int]
    """The bytes of each tensor's narrowest access."""
    buffers: dict[str, Buffer] = field(default_factory=dict)
    barriers: dict[str, Barriers] = field(default_factory=dict)
    descriptors: dict[str, Descriptor] = field(default_factory=dict)
    names: dict[Value, str] = field(default_factory=dict)

    def name(self, allocation: Value) -> str:
        if allocation not in self.names:
            plain = "buffer" if allocation.name.isdigit() else allocation.name
            taken = sum(x.split("#")[0] == plain for x in self.names.values())
            self.names[allocation] = plain + f"#{taken + 1}" * (taken > 0)
        return self.names[allocation]


@dataclass
class Batch:
    """Arithmetic that has been met and not yet written. The compiler interleaves all of it."""

    counts: Counter[str] = field(default_factory=Counter)
    lines: Counter[str] = field(default_factory=Counter)
    depths: dict[Value, float] = field(default_factory=dict)
    depth: float = 0
    tokens: dict[str, str] = field(default_factory=dict)
    """The loads that it needs, each with the line that first does."""


class Role:
    """Loads go ahead of arithmetic that waits for other loads, as in the compiler's schedule."""

    def __init__(self, launch: Launch, name: str, warps: int, barrier: int) -> None:
        self.launch = launch
        self.name = name
        self.warps = warps
        self._barrier = barrier
        self.arch = launch.arch
        self.program = TermEmitter(lambda name: len(launch.evaluation.memory.values_of(name)))
        self.emit = self.program.emit
        self.threads = warps * launch.module.warp_size
        self.tokens: dict[Value, frozenset[str]] = {}
        """The loads that each value waits for."""
        self.reads_peers = False
        self._ready = Batch()
        self._waiting = Batch()

    # Values

    def known(self, op: Op, fact: Fact | Value, kind: type[T], what: str) -> T:
        found = self.launch.evaluation.facts.get(fact) if isinstance(fact, Value) else fact
        if not isinstance(found, kind):
            cause = found.cause if isinstance(found, Unknown) else "a value that is never set"
            raise op.refusal(f"its {what} depends on {cause}")
        return found

    def term(self, op: Op, value: Value, what: str = "operand") -> Term:
        return self.known(op, value, Term, what)

    def predicate(self, op: Op) -> Term:
        """Its last flag, if it has any."""
        flags = [x for x in op.of_kind("scalar") if x.type.element == "i1"]
        return self.term(op, flags[-1], "predicate") if flags else ONE

    # Places

    def slot(self, op: Op, value: Value, offset: int = 0) -> Any:
        view = self.known(op, value, View, "buffer")
        kind = view.allocation.type
        name = self.launch.name(view.allocation)
        whole = tiles.extent(kind)
        stage = tiles.extent(tiles.tile_of(kind))
        if any(x.name == "ttg.memdesc_reinterpret" for x in view.allocation.users):
            stage = whole
        self.launch.buffers[name] = bytes_buffer(stage, whole // stage)
        within = view.start % stage + offset
        return self.program.make(ops.Slot, buffer=name, stage=view.start // stage, offset=within)

    def mbarrier(self, op: Op, value: Value) -> Any:
        view = self.known(op, value, View, "mbarrier")
        name = self.launch.name(view.allocation)
        size = tiles.extent(view.allocation.type)
        self.launch.barriers[name] = Barriers(size=size // BARRIER_BYTES, count=1)
        return self.program.make(ops.BarrierRef, barriers=name, index=view.start // BARRIER_BYTES)

    def columns(self, op: Op, value: Value) -> Any:
        view = self.known(op, value, View, "tensor memory")
        kind = value.type
        assert view.allocation.op
        first = view.start + self.launch.places["tmem"][view.allocation.op].start
        count = max(tiles.extent(kind) * kind.shape[-1] // kind.whole[-1], 1)
        return self.program.make(ops.Columns, allocation=TMEM, first=first, count=count)

    # Arithmetic and the loads that it waits for

    def awaited(self, values: Iterable[Value]) -> frozenset[str]:
        tokens = (token for value in values for token in self.tokens.get(value, ()))
        return frozenset(x for x in tokens if not self.program.has_waited_for(x))

    def compute(self, op: Op, counts: Counter[str], chain: float | None = None) -> None:
        tokens = self.awaited(op.operands)
        batch = self._waiting if tokens else self._ready
        if chain is None:
            each = counts.total() / max(map(tiles.per_thread, op.results))
            chain = math.ceil(each / _LOOSEST_CHAIN if each > 1 else each)
        issue = self.arch.issue
        length = max(chain, counts.total() * issue.slot / issue.scalar)
        depth = max(batch.depths.get(x, 0) for x in (*op.operands, *op.results)) + length
        for result in op.results:
            self.tokens[result] = tokens
            batch.depths[result] = depth
        if total := counts.total():
            batch.counts.update(counts)
            batch.lines[op.source] += total
            batch.depth = max(batch.depth, depth)
            batch.tokens = dict.fromkeys(sorted(tokens), op.source) | batch.tokens

    def settle(self, values: Iterable[Value] = (), only_needed: bool = False) -> None:
        """Write the arithmetic so far, and wait for the loads behind these values."""
        source = self.program.source
        tokens = self.awaited(values)
        self._ready = self._write(self._ready)
        if tokens or not only_needed:
            self._waiting = self._write(self._waiting)
        self.program.source = source
        for token in sorted(tokens):
            self.program.wait_for(token)

    def _write(self, batch: Batch) -> Batch:
        for token, self.program.source in sorted(batch.tokens.items()):
            self.program.wait_for(token)
        if total := batch.lines.total():
            lines = {line: share / total for line, share in batch.lines.most_common()}
            self.emit(
                ops.Compute,
                elements=self.threads,
                counts=dict(batch.counts),
                depth=math.ceil(batch.depth),
                lines=lines if len(lines) > 1 else {},
                source=next(iter(lines)),
            )
        return Batch()

    # Barriers

    def sync(self) -> None:
        if self.arch.has("waitcnt"):  # AMD's barrier does not wait for the LDS by itself
            self.emit(ops.WaitCount, lgkm=0)
        self.emit(ops.Sync, barrier=self._barrier, warps=self.warps)

    def cluster_sync(self) -> None:
        self.emit(ops.Fence, kind="cluster")
        self.emit(ops.ClusterSync, op="cluster_arrive")
        self.emit(ops.ClusterSync, op="cluster_wait")


def bytes_buffer(size: int, stages: int = 1) -> Buffer:
    return Buffer(dtype="uint8", layout=Layout(size, 1), stages=stages)
