"""Walks through a kernel with a launch's arguments, and finds a fact for each steering value."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from gpusim import symbolic
from gpusim.frontends.triton.analysis import floats, formulas, tables
from gpusim.frontends.triton.analysis.carrying import carry, either
from gpusim.frontends.triton.analysis.contention import Counters, Scope, decides, polls, undecided
from gpusim.frontends.triton.analysis.facts import Fact, Floating, Guarded, Map, Unknown, View
from gpusim.frontends.triton.analysis.loads import Loads
from gpusim.frontends.triton.analysis.memory import Memory, targets
from gpusim.frontends.triton.analysis.staging import Staging
from gpusim.frontends.triton.analysis.steering import integer_buffers, steering
from gpusim.frontends.triton.analysis.views import view_of
from gpusim.frontends.triton.ttgir.accesses import Access, access_of
from gpusim.frontends.triton.ttgir.ir import (
    ALLOCATIONS,
    FOLDS,
    FOR,
    IF,
    SPECIALISE,
    VIEWS,
    WHILE,
    Block,
    Module,
    Op,
    Value,
    blaming,
    computes_only,
    described_sizes,
    inside,
    walk,
)
from gpusim.symbolic import ANY, ONE, ZERO, Term
from gpusim.trace.term_emitter import Carried

State = dict[Hashable, Fact]
"""All that a loop carries: its values by their positions, and the contents of `Staging`."""


@dataclass(frozen=True)
class Loop:
    """The registers that a loop carries. In a `for`, `trip` counts from 0 up to `trips`."""

    carried: list[Carried]
    trip: Term = ZERO
    trips: Term = ZERO


class Evaluation:
    """The facts of one launch, which are worked out when it is made.

    `arguments` are the facts of the kernel's arguments, and `memory` has the tensors behind them.
    `program_ids` are terms for `tl.program_id`, and `grid` counts the programs along each axis.
    """

    def __init__(
        self,
        module: Module,
        arguments: Sequence[Fact],
        memory: Memory,
        program_ids: Sequence[Term],
        grid: Sequence[int],
    ) -> None:
        self.facts: dict[Value, Fact] = dict(zip(module.body.arguments, arguments, strict=True))
        self.loops: dict[Op, Loop] = {}
        self.conditions: dict[Op, Fact] = {}
        """The condition of each `if` and `while`."""
        self.assumptions: dict[Op, str] = {}
        """What had to be assumed about an op, in words for the user."""
        self.needed = steering(module)
        self.memory = memory
        self._ids = program_ids
        self._grid = grid
        self._maps: dict[Value, Fact] = {}
        self._staging = Staging(integer_buffers(self.needed))
        self._scopes: list[Scope] = []
        self._polls = {poll for op in walk(module.body.ops) for poll in polls(op)}
        self._extremes = floats.extremes(module)
        self._run_kernel(module, contended={})
        if self._polls:  # what follows a wait may see any other program's stores
            self._run_kernel(module, contended=self._loads.written)

    def pointer(self, access: Access) -> Fact:
        """Return the address of each element of an access."""
        pointer = self.facts[access.pointer]
        if access.offsets is None or not isinstance(pointer, Term):
            return pointer
        offsets = self.facts[access.offsets]
        if not isinstance(offsets, Term):
            return offsets
        return formulas.displaced(pointer, offsets, access.pointer.type, access.offsets.type)

    def _run_kernel(self, module: Module, contended: Mapping[str, str]) -> None:
        self._loads: Loads = Loads(self.memory, self.facts, self._polls, contended)
        self._counters = Counters(self._ids, self.memory)
        self._run(module.body, [])

    def _run(self, block: Block, arguments: Sequence[Fact]) -> list[Fact]:
        """Evaluate a block's ops, and return the facts of what it yields."""
        self.facts.update(zip(block.arguments, arguments, strict=False))
        for op in block.ops:
            with blaming(op):
                self.facts.update(zip(op.results, self._evaluate(op), strict=False))
        return self._of(block.yielded)

    def _within(self, scope: Scope, block: Block, arguments: Sequence[Fact]) -> list[Fact]:
        self._scopes.append(scope)
        yielded = self._run(block, arguments)
        self._scopes.pop()
        return yielded

    def _of(self, values: Sequence[Value]) -> list[Fact]:
        return [self.facts.get(x) if x in self.needed else None for x in values]

    def _is_needed(self, op: Op) -> bool:
        return not self.needed.isdisjoint(op.results)

    def _evaluate(self, op: Op) -> Sequence[Fact]:
        """Apply an op's effects, and return the facts of its results if they are needed."""
        if op.name == IF:
            return self._branch(op)
        if op.name == FOR:
            return self._for(op)
        if op.name == WHILE:
            return self._wait(op) if polls(op) else self._while(op)
        if op.name == SPECIALISE:
            return self._specialise(op)
        if access := access_of(op):
            return [self._access(access)]
        if op.name in ALLOCATIONS:
            view = View(op.result, ZERO)
            self._staging.write(view, op, *self._of(op.operands[:1]))
            return [view]
        if op.name == "tt.print":
            self.assumptions[op] = f"the print at {op.source} is taken to cost nothing"
        elif op.name == "ttng.tensormap_create":
            self._describe(op)
        elif op.name.startswith("ttng.async_tma") and op.name.endswith(("local", "gather")):
            destination = self.facts[op.of_kind("shared")[0]]
            self._staging.write(destination, op, Unknown("what a TMA copy brings"))
        elif op.name == "ttg.local_store":
            self._staging.write(self.facts[op.operands[1]], op, *self._of(op.operands[:1]))
        return self._results(op) if self._is_needed(op) else []

    def _results(self, op: Op) -> Sequence[Fact]:
        given = self._of(op.operands)
        kind = op.result.type
        if op.name in ("ttng.warp_group_dot_wait", "ub.poison"):
            return given or [None]
        if kind.kind in ("scalar", "tensor") and not (kind.is_integer or kind.is_pointer):
            return [floats.data(op)] * len(op.results)
        if op.name in floats.TO_INTEGERS:
            return [floats.integer(op, self.facts, self.memory)]
        if floats.is_sign_of(op, self._extremes):
            self.assumptions[op] = f"the atomic at {op.source} is taken to get no negative number"
            return [ZERO]
        if unknown := [x for x in given if isinstance(x, Unknown)]:
            return [unknown[0]] * len(op.results)
        first = given[0] if given else None
        match op.name:
            case "tt.get_program_id":
                return [self._ids["xyz".index(op.keyword)]]
            case "tt.get_num_programs":
                return [symbolic.as_term(self._grid["xyz".index(op.keyword)])]
            case "ttg.global_scratch_alloc":
                return [View(op.result, ZERO)]
            case "arith.select" if isinstance(first, Term) and not first.varies:
                return [either(first, *given[1:])]
            case "tt.int_to_ptr" if isinstance(first, Term):
                return [self.memory.pointed_at(first)]
            case "ttng.reinterpret_tensor_descriptor" if isinstance(first, View):
                return [self._maps.get(first.allocation)]
            case "ttg.local_load" if isinstance(first, View):
                return [self._staging.read(first, op)]
            case _ if isinstance(first, View) and op.name in (*VIEWS, "tt.addptr"):
                return [view_of(op, first, given)]
        if None in given:
            return [None] * len(op.results)
        found = self._formulas(op, given)
        return found or [Unknown(f"the result of {op.name} ({op.source})")] * len(op.results)

    def _formulas(self, op: Op, given: Sequence[Fact]) -> list[Term] | None:
        integers = [x for x in given if isinstance(x, Term)]
        if len(integers) != len(given):
            return None
        if op.name in FOLDS and (tabulated := tables.folded(op, integers, self.memory)):
            return tabulated
        return formulas.formula(op, integers)

    # Control flow

    def _branch(self, op: Op) -> Sequence[Fact]:
        """Evaluate both sides from the same state, and merge what they leave."""
        flag = self.facts[op.operands[0]]
        self.conditions[op] = self._taken(op, flag)
        opposite = symbolic.negated(flag) if isinstance(flag, Term) else flag
        staged = self._staging.contents
        written = self._loads.written

        def side(block: Block, entered: Fact) -> tuple[list[Fact], State, dict[str, str]]:
            self._staging.contents = dict(staged)
            self._loads.written = dict(written)
            yielded = self._within(Scope(op, entered), block, [])
            return yielded, self._staging.contents, self._loads.written

        then, otherwise = _sides(op)
        yes, yes_staged, yes_written = side(then, flag)
        no, no_staged, no_written = side(otherwise, opposite)
        self._loads.written = yes_written | no_written
        if not isinstance(flag, Term):
            return [flag] * len(op.results)
        self._staging.contents = {x: either(flag, yes_staged[x], no_staged[x]) for x in staged}
        return [either(flag, a, b) for a, b in zip(yes, no, strict=True)]

    def _taken(self, op: Op, flag: Fact) -> Fact:
        """Return a branch's condition. Some unknown ones are taken to go the costlier way.

        Those are floats, the state behind a lock, and integers that choose between computations.
        """
        harmless = isinstance(flag, Unknown) and all(map(computes_only, inside(op)))
        if not (harmless or isinstance(flag, Floating | Guarded)):
            return flag
        self.assumptions[op] = f"the branch at {op.source} is taken to go its costlier way"
        return ZERO if costlier_side(op) else ONE

    def _wait(self, op: Op) -> Sequence[Fact]:
        """Evaluate a loop that waits for another program, as if one poll were enough."""
        self.assumptions[op] = f"the wait at {op.source} is taken to end at its first try"
        entered = self._run(op.blocks[0], self._of(op.operands))[0]
        polled = Unknown(f"what the wait at {op.source} reads")
        tried = symbolic.register(0, 1)
        for block in op.blocks:
            self._run(block, [polled] * len(block.arguments))
        self.conditions[op] = entered * (1 - tried) if isinstance(entered, Term) else ZERO
        self.loops[op] = Loop([Carried(tried, ZERO, ONE)])
        self._loads.has_waited = True
        return [polled] * len(op.results)

    def _for(self, op: Op) -> Sequence[Fact]:
        index, trip, trips = self._index(op)
        entered = symbolic.less(trip, trips) if isinstance(index, Term) else index or ONE
        results, carried = self._settle(Scope(op, entered, trip), [index])
        self.loops[op] = Loop(carried, trip, trips)
        return results

    def _index(self, op: Op) -> tuple[Fact, Term, Term]:
        """Return the index of a `for`, the register that counts its trips, and their number."""
        bounds = self._of(op.bounds)
        start, stop, step = bounds
        if not (isinstance(start, Term) and isinstance(stop, Term) and isinstance(step, Term)):
            return next(x for x in bounds if not isinstance(x, Term)), ZERO, ZERO
        stop = stop if stop.parts else formulas.wrapped(stop, op.bounds[1].type.bits)
        trips = (stop - start + step - 1) // step
        last = trips.high - 1 if trips.high < ANY else trips.high
        trip = symbolic.register(0, max(last, 1))
        return start + trip * step, trip, trips

    def _while(self, op: Op) -> Sequence[Fact]:
        trip = symbolic.register(0)
        results, carried = self._settle(Scope(op, ONE, trip), [])
        if any("atomic" in inner.name and decides(inner, op) for inner in inside(op)):
            carried.append(Carried(trip, ZERO, trip + 1))  # the counter's results depend on it
        self.loops[op] = Loop(carried, trip)
        return results

    def _settle(self, scope: Scope, index: list[Fact]) -> tuple[list[Fact], list[Carried]]:
        """Evaluate a loop until its facts hold for every trip. Return its results and registers."""
        loop = scope.op
        results = list[Fact]()
        staged_at_exit = State()

        def trip(state: State) -> State:
            nonlocal results, staged_at_exit
            self._staging.contents = {key: state[key] for key in self._staging.contents}
            results = [state[at] for at in range(len(loop.initial))]
            if loop.name == WHILE:
                self.conditions[loop], *results = self._within(scope, loop.blocks[0], results)
            staged_at_exit = dict(self._staging.contents)
            return self._state(self._within(scope, loop.blocks[-1], index + results))

        start = self._state(self._of(loop.initial))
        while True:  # again if a later store may reach an earlier load
            written = dict(self._loads.written)
            carried = carry(start, trip)
            if written == self._loads.written or not self._reads_tables(loop):
                break
        self._staging.contents = staged_at_exit
        return results, carried

    def _state(self, carried: Sequence[Fact]) -> State:
        return State(enumerate(carried)) | self._staging.contents

    def _reads_tables(self, loop: Op) -> bool:
        return any(access_of(op) and self._is_needed(op) for op in inside(loop))

    def _specialise(self, op: Op) -> Sequence[Fact]:
        """Evaluate each warp partition. The default one comes last, and gives the results."""
        cause = "values that pass between warp partitions"
        results = list[Fact]()
        captured = self._of(op.operands)
        for block in reversed(op.blocks):
            self._staging.lose(cause)
            results = self._run(block, captured)
        self._staging.lose(cause)
        return results

    # Global memory

    def _access(self, access: Access) -> Fact:
        op = access.op
        pointer = self.pointer(access)
        if access.kind == "load":
            return self._loads.result(access, pointer) if self._is_needed(op) else None
        if access.kind in ("store", "atomic"):
            tensors = targets(pointer).flags if isinstance(pointer, Term) else {}
            for name in tensors:
                self._loads.written.setdefault(name, op.source)
                self._counters.overwrite(op, name)
            return self._atomic_result(access, pointer) if self._is_needed(op) else None
        if self._staging.contents:
            destination = self.facts[op.of_kind("shared")[0]]
            self._staging.write(destination, op, self._loads.result(access, pointer))
        return None

    def _atomic_result(self, access: Access, pointer: Fact) -> Fact:
        op = access.op
        is_counter = op.keyword == "add" and op not in self._polls
        if not (is_counter and access.data and isinstance(pointer, Term)):
            return undecided(op)
        self.assumptions[op] = f"programs are taken to reach the counter at {op.source} in turn"
        mask = self.facts[access.mask] if access.mask else ONE
        return self._counters.add(access, pointer, self.facts[access.data], mask, self._scopes)

    def _describe(self, op: Op) -> None:
        """Note a descriptor that the kernel makes, from its address, box, dims and strides."""
        place, address = self._of(op.operands[:2])
        if not isinstance(place, View):
            raise op.refusal("only descriptors in the kernel's own scratch memory are supported")
        dims, strides = described_sizes(op)
        given = [address, *self._of([*dims, *strides])]
        known = [x for x in given if isinstance(x, Term)]
        unknown = [x for x in given if not isinstance(x, Term)]
        self._maps[place.allocation] = unknown[0] if unknown else Map.of(known)


def costlier_side(branch: Op) -> int:
    """Return 1 if a branch's `else` moves more bytes than its `then`, or has more ops; else 0."""
    then, otherwise = _sides(branch)
    return int(_cost(otherwise) > _cost(then))


def _sides(branch: Op) -> tuple[Block, Block]:
    """Return the `then` and the `else` of a branch. A missing one is empty."""
    return branch.blocks[0], branch.blocks[1] if len(branch.blocks) > 1 else Block()


def _cost(block: Block) -> tuple[int, int]:
    """Rank a block by the bytes of global memory that it moves, and then by its ops."""
    ops = list(walk(block.ops))
    accesses = filter(None, map(access_of, ops))
    return sum(access.tile.size * access.element_bytes for access in accesses), len(ops)
