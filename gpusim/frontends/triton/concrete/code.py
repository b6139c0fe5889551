"""Picks the ops of a kernel that must run to answer one question, and prepares them."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from gpusim.frontends.triton.analysis import floats
from gpusim.frontends.triton.concrete import arithmetic, shaping
from gpusim.frontends.triton.concrete.events import Site
from gpusim.frontends.triton.concrete.kernel import TMA_COPY, Kernel
from gpusim.frontends.triton.concrete.values import ZERO, Tile
from gpusim.frontends.triton.ttgir.accesses import POLL, access_of
from gpusim.frontends.triton.ttgir.ir import (
    ALLOCATIONS,
    CONSTANT,
    CONTROL,
    CONVERT,
    FOLDS,
    FOR,
    IF,
    PURE,
    WHILE,
    Block,
    Op,
    Value,
    allocations_of,
    blaming,
    inside,
)

Question = Literal["hangs", "addresses", "values"]
"""Each needs more ops than the one before: the waits and what they wait for; every access and
barrier; and also what is stored."""
Values = dict[Value, Any]
Step = Callable[[Values], None]

_FILLS = re.compile(
    r"local_store|to_local|tma_gather|tmem_store|tmem_copy|gen5_mma|local_\w*scatter"
)
_NEVER_KNOWN = re.compile(r"tt\.dot(_scaled)?|ttng\.(warp_group_dot|tmem_load)|math\.(exp|log)2?")
_SAME = (
    "tt.splat",
    "tt.broadcast",
    "tt.bitcast",
    "arith.bitcast",
    "tt.ptr_to_int",
    "tt.int_to_ptr",
    "arith.index_cast",
    "amdg.in_thread_transpose",
    "ttng.warp_group_dot_wait",
    CONVERT,
)
_OP_COST = 4.0
_ELEMENT_COST = 0.004
"""The work of an op and of each element that it computes, in microseconds."""


class Steps(NamedTuple):
    """A block's ops. One that has a step only computes, and None stands for a barrier."""

    ops: list[tuple[Op | None, Step | None]]
    cost: float


class Code:
    """The ops that one question needs, and the storages whose contents those depend on."""

    def __init__(self, kernel: Kernel, question: Question) -> None:
        self.kernel = kernel
        self.question = question
        self.read = set[str]()
        """The storages whose values are used. Those that the kernel also writes are `tracked`."""
        self.tracked = set[str]()
        self.needed = set[Value]()
        self.kept = set[Op]()
        self._has_barriers = question != "hangs"
        self._steps: dict[Block, Steps] = {}
        self._parents = {x: op for op in kernel.ops if op.name in CONTROL for x in _children(op)}
        for op in kernel.ops:
            waits = op.name == POLL or (op.name == WHILE and self._polls(op))
            meets = op in kernel.barrier_before or op in kernel.barrier_after
            if waits or (question != "hangs" and op in kernel.sites):
                self._keep(op)
            elif meets and question != "hangs" and op in self._parents:
                self._keep(self._parents[op])
            if question == "values" and op in kernel.sites:
                self._need([*op.operands, *op.results])
        while self._keep_writers():
            pass

    @property
    def signals(self) -> list[Site]:
        """The atomics and volatile loads whose results are used, to steer or to be stored."""
        sites = self.kernel.sites.values()
        return [site for site in sites if site.scope and self.uses(site.op)]

    def uses(self, op: Op) -> bool:
        """Tell whether an op's results, or what it copies to shared memory, are needed."""
        fills = _FILLS.search(op.name) and any(x in self.needed for x in _filled(op))
        return op.name == POLL or bool(fills) or not self.needed.isdisjoint(op.results)

    def is_opaque(self, op: Op) -> bool:
        """Tell whether an op's results are never known, and their fingerprints are not wanted."""
        return self.question != "values" and _NEVER_KNOWN.fullmatch(op.name) is not None

    def steps(self, block: Block) -> Steps:
        if block not in self._steps:
            self._steps[block] = self._prepare(block)
        return self._steps[block]

    def _polls(self, loop: Op) -> bool:
        """Tell whether a loop reads memory that the kernel writes, or is atomic about any."""
        sites = [self.kernel.sites[op] for op in inside(loop) if op in self.kernel.sites]
        reading = [site for site in sites if site.kind != "store"]
        is_written = not self.kernel.written.isdisjoint(self.kernel.storages_of(reading))
        return is_written or any(site.scope for site in reading)

    def _keep(self, op: Op) -> None:
        """Keep an op, the branches and loops around it, and all that steers those."""
        enclosing: Op | None = op
        while enclosing and enclosing not in self.kept:
            self.kept.add(enclosing)
            self._need(_steering(enclosing))
            enclosing = self._parents.get(enclosing)

    def _need(self, values: Iterable[Value]) -> None:
        todo = list(values)
        while todo:
            value = todo.pop()
            if value in self.needed or value.type.kind == "token":
                continue
            self.needed.add(value)
            op = value.op
            if op is None:
                continue
            self._keep(op)
            if self.is_opaque(op):
                continue
            todo += value.sources or (op.operands if op.name not in CONTROL else [])
            if op.name in FOLDS:
                todo += [x for inner in op.blocks[0].ops for x in inner.operands]
            if op.name == "ttg.global_scratch_alloc":
                makers = [x for x in value.users if x.name == "ttng.tensormap_create"]
                for maker in makers:
                    self._keep(maker)
                    todo += maker.operands

    def _keep_writers(self) -> bool:
        """Keep whatever writes to memory that a needed op reads. Return whether that was more."""
        before = len(self.needed), len(self.tracked)
        sites = self.kernel.sites
        read = [site for op, site in sites.items() if self.uses(op)]
        self.read = self.kernel.storages_of(read)
        self.tracked = self.read & self.kernel.written
        for op in self.kernel.ops:
            site = sites.get(op)
            writes = site and site.kind != "load" and self.tracked & self.kernel.storages_of([site])
            if writes or (_FILLS.search(op.name) and self.uses(op)):
                self._keep(op)
                self._need(op.operands)
        return (len(self.needed), len(self.tracked)) != before

    def _prepare(self, block: Block) -> Steps:
        kernel = self.kernel
        ops: list[tuple[Op | None, Step | None]] = []
        cost = _OP_COST
        for op in block.ops:
            if self._has_barriers and op in kernel.barrier_before:
                ops.append((None, None))
            if op in self.kept:
                with blaming(op):
                    ops.append((op, None if self.is_opaque(op) else self._step(op)))
                cost += _cost(op)
            if self._has_barriers and op in kernel.barrier_after:
                ops.append((None, None))
        return Steps(ops, cost)

    def _step(self, op: Op) -> Step | None:
        """Return what computes an op's results, if they follow from its operands alone."""
        if op.name in FOLDS:
            return self._fold(op)
        function = self._function(op)
        if function is None:
            return None
        operands = op.operands
        results = op.results

        def step(values: Values) -> None:
            values.update(zip(results, function(*map(values.get, operands)), strict=False))

        return step

    def _function(self, op: Op) -> Callable[..., Any] | None:
        if op.name in _SAME:
            return lambda *given: given
        if op.name == CONSTANT:
            tile = arithmetic.constant(op)
            return lambda: [tile]
        if op.name == "tt.make_range":
            tile = Tile(np.arange(op.number("start"), op.number("end")))
            return lambda: [tile]
        if not op.results or op.result.type.kind not in ("scalar", "tensor"):
            return None
        if floats.is_sign_of(op, self.kernel.extremes):
            sign = arithmetic.elementwise(op)
            return lambda bits, shift: [sign(bits, shift) if bits.known is True else ZERO]
        if function := shaping.rearrangement(op):
            return function
        shapes = {x.type.shape for x in (*op.operands, *op.results)} - {()}
        if op.name.startswith(PURE) and len(op.results) == 1 and op.operands and len(shapes) < 2:
            compute = arithmetic.elementwise(op)
            return lambda *given: [compute(*given)]
        return None

    def _fold(self, op: Op) -> Step | None:
        block = op.blocks[0]
        steps = [self._step(inner) for inner in block.ops[:-1]]
        if not all(steps):
            return None
        fold = shaping.reduced if op.name == "tt.reduce" else shaping.scanned

        def step(values: Values) -> None:
            def combine(a: list[Tile], b: list[Tile]) -> list[Tile]:
                values.update(zip(block.arguments, a + b, strict=True))
                for inner in filter(None, steps):
                    inner(values)
                return [values[x] for x in block.yielded]

            found = fold(op, [values[x] for x in op.operands], combine)
            values.update(zip(op.results, found, strict=True))

        return step


def _children(op: Op) -> list[Op]:
    return [inner for block in op.blocks for inner in block.ops]


def _filled(op: Op) -> list[Value]:
    """Return the allocations that an op which fills shared or tensor memory writes to."""
    views = op.of_kind("shared", "tmem")
    at = 2 if "mma" in op.name else 1 if op.name.endswith("tmem_copy") else 0
    return allocations_of(views[at])


def _steering(op: Op) -> list[Value]:
    """Return the values that decide whether an op's blocks run, or what it touches."""
    if access := access_of(op):
        return op.operands if op.name == POLL else access.steering
    if op.name == FOR:
        return op.bounds
    if op.name == IF:
        return op.operands
    if op.name == WHILE:
        return op.blocks[0].yielded[:1]
    return op.of_kind("descriptor", "scalar", "tensor") if TMA_COPY.match(op.name) else []


def _cost(op: Op) -> float:
    if op.name in (*_SAME, CONSTANT, *CONTROL, *ALLOCATIONS, "tt.expand_dims"):
        return _OP_COST / 4
    values = [x for x in (*op.operands, *op.results) if x.type.kind == "tensor"]
    elements = max((math.prod(x.type.shape[dim] for dim in x.dims) for x in values), default=1)
    rounds = 40 if op.name in FOLDS else 1
    return _OP_COST * rounds + _ELEMENT_COST * elements
