"""Works out a formula for every value that steers an address, a mask, a branch or a barrier."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpusim import symbolic
from gpusim.frontends.triton.analysis import floats, formulas, tables
from gpusim.frontends.triton.analysis.carrying import carry, either
from gpusim.frontends.triton.analysis.contention import Counters, Scope, decides, polls, undecided
from gpusim.frontends.triton.analysis.facts import Fact, Floating, Guarded, Map, Unknown, View
from gpusim.frontends.triton.analysis.memory import Memory, targets
from gpusim.frontends.triton.analysis.steering import SAME_BITS, extremes, int_buffers, steering
from gpusim.frontends.triton.analysis.views import view_of
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.accesses import Access, access_of
from gpusim.frontends.triton.ttgir.ir import (
    ALLOCATIONS,
    CONTROL,
    FOLDS,
    SPECIALISE,
    VIEWS,
    Block,
    Module,
    Op,
    Value,
    blaming,
    computes_only,
    reached,
    walk,
)
from gpusim.symbolic import ONE, ZERO, Term
from gpusim.trace.term_emitter import Carried

State = dict[Hashable, Fact]
"""By allocation and stage: the integers that shared memory holds on their way to an address."""


@dataclass(frozen=True)
class Loop:
    carried: list[Carried]
    trip: Term = ZERO
    """Of a `for`: counts from 0, up to `trips`."""
    trips: Term = ZERO


class Evaluation:
    """`program_ids` are formulas, and `grid` counts programs."""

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
        """Of each `if` and `while`."""
        self.assumptions: dict[Op, str] = {}
        self.needed = steering(module)
        self.memory = memory
        self._ids = program_ids
        self._grid = grid
        self._written: dict[str, str] = {}
        self._maps: dict[Value, Fact] = {}
        self._state: State = {
            (allocation, stage): None
            for allocation in sorted(int_buffers(self.needed), key=lambda x: (x.name, x.type.size))
            for stage in range(tiles.stage_count(allocation.type))
        }
        self._scopes: list[Scope] = []
        self._polls = {x for op in walk(module.body.ops) for x in polls(op)}
        self._extremes = extremes(module)
        for _ in range(1 + bool(self._polls)):  # what follows a wait may see any other's stores
            self._contended = self._written
            self._written = {}
            self._waited = False
            self._counters = Counters(program_ids, memory)
            self._run(module.body, [])

    def pointer(self, access: Access) -> Fact:
        pointer = self.facts[access.pointer]
        if access.offsets is None or not isinstance(pointer, Term):
            return pointer
        if not isinstance(offsets := self.facts[access.offsets], Term):
            return offsets
        return formulas.displaced(pointer, offsets, access.pointer.type, access.offsets.type)

    def _run(self, block: Block, arguments: Sequence[Fact]) -> list[Fact]:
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

    def _evaluate(self, op: Op) -> Sequence[Fact]:
        if op.name in CONTROL:
            others = {"scf.if": self._branch, SPECIALISE: self._specialise}
            return others.get(op.name, self._wait if polls(op) else self._loop)(op)
        if access := access_of(op):
            return [self._access(access)]
        if op.name in ALLOCATIONS:
            self._write(view := View(op.result, ZERO), op, *self._of(op.operands[:1]))
            return [view]
        if op.name == "tt.print":
            self.assumptions[op] = f"the print at {op.source} is taken to cost nothing"
        elif op.name == "ttng.tensormap_create":
            self._describe(op)
        elif op.name.startswith("ttng.async_tma") and op.name.endswith(("local", "gather")):
            self._write(self.facts[op.of_kind("shared")[0]], op, Unknown("what a TMA copy brings"))
        elif op.name == "ttg.local_store":
            self._write(self.facts[op.operands[1]], op, *self._of(op.operands[:1]))
        return self._value(op) if self.needed.intersection(op.results) else []

    def _value(self, op: Op) -> Sequence[Fact]:
        given = self._of(op.operands)
        kind = op.result.type
        if op.name in ("ttng.warp_group_dot_wait", "ub.poison"):
            return given or [None]
        if kind.kind in ("scalar", "tensor") and not (kind.is_integer or kind.is_pointer):
            return [floats.data(op)] * len(op.results)
        if op.name in floats.TO_INTEGERS:
            return [floats.integer(op, self.facts, self.memory)]
        if self._is_sign_of_extreme(op, given):
            self.assumptions[op] = f"the atomic at {op.source} is taken to get no negative number"
            return [ZERO]
        if unknown := [x for x in given if isinstance(x, Unknown)]:
            return unknown[:1] * len(op.results)
        first = next(iter(given), None)
        match op.name:
            case "tt.get_program_id":
                return [self._ids["xyz".index(op.form.strip())]]
            case "tt.get_num_programs":
                return [symbolic.as_term(self._grid["xyz".index(op.form.strip())])]
            case "ttg.global_scratch_alloc":
                return [View(op.result, ZERO)]
            case "arith.select" if isinstance(first, Term) and not first.varies:
                return [either(first, *given[1:])]
            case "tt.int_to_ptr" if isinstance(first, Term):
                return [self.memory.pointed_at(first)]
            case "ttng.reinterpret_tensor_descriptor" if isinstance(first, View):
                return [self._maps.get(first.allocation)]
            case "ttg.local_load" if isinstance(first, View):
                return [self._read(first, op)]
            case _ if isinstance(first, View) and op.name in (*VIEWS, "tt.addptr"):
                return [view_of(op, first, given)]
        if any(x is None for x in given):
            return [None] * len(op.results)
        integers = [x for x in given if isinstance(x, Term)]
        found = None
        if len(integers) == len(given):
            found = tables.folded(op, integers, self.memory) if op.name in FOLDS else None
            found = found or formulas.formula(op, integers)
        return found or [Unknown(f"the result of {op.name} ({op.source})")] * len(op.results)

    def _is_sign_of_extreme(self, op: Op, given: Sequence[Fact]) -> bool:
        shifts_all = op.name == "arith.shrui" and given[1] is symbolic.as_term(
            op.result.type.bits - 1
        )
        return shifts_all and not self._extremes.isdisjoint(reached(op.operands[:1], SAME_BITS))

    # Control flow

    def _branch(self, op: Op) -> Sequence[Fact]:
        flag = self.facts[op.operands[0]]
        before = self._state
        written = self._written
        self.conditions[op] = self._taken(op, flag)
        sides = []
        flags = flag, symbolic.negated(flag) if isinstance(flag, Term) else flag
        for block, entered in zip((*op.blocks, Block()), flags, strict=False):
            self._state = dict(before)
            self._written = dict(written)
            sides.append((self._within(Scope(op, entered), block, []), self._state, self._written))
        (yes, mine, first), (no, theirs, second) = sides
        self._written = first | second
        if not isinstance(flag, Term):
            return [flag] * len(op.results)
        self._state = {key: either(flag, mine[key], theirs[key]) for key in before}
        return [either(flag, a, b) for a, b in zip(yes, no, strict=True)]

    def _taken(self, op: Op, flag: Fact) -> Fact:
        """Data may choose between two computations, and a lock's state between two updates."""
        harmless = isinstance(flag, Floating) and all(map(computes_only, walk([op])))
        if not (harmless or isinstance(flag, Guarded)):
            return flag
        self.assumptions[op] = f"the branch at {op.source} is taken to go its costlier way"
        yes, no = (_cost(x) for x in (*op.blocks, Block())[:2])
        return ONE if yes >= no else ZERO

    def _wait(self, op: Op) -> Sequence[Fact]:
        """It ends as soon as it has polled once."""
        self.assumptions[op] = f"the wait at {op.source} is taken to end at its first try"
        entered = self._run(op.blocks[0], self._of(op.operands))[0]
        polled = Unknown(f"what the wait at {op.source} reads")
        tried = symbolic.register(0, 1)
        for block in op.blocks:
            self._run(block, [polled] * len(block.arguments))
        self.conditions[op] = entered * (1 - tried) if isinstance(entered, Term) else ZERO
        self.loops[op] = Loop([Carried(tried, ZERO, ONE)])
        self._waited = True
        return [polled] * len(op.results)

    def _loop(self, op: Op) -> Sequence[Fact]:
        first = op.blocks[0]
        last = op.blocks[-1]
        counted = op.name == "scf.for"
        index, trip, trips = self._index(op) if counted else (None, symbolic.register(0), ZERO)
        inside = symbolic.less(trip, trips) if isinstance(index, Term) else index or ONE
        scope = Scope(op, inside, trip)
        starts = self._of(op.operands[3 * counted :])
        results = list[Fact]()
        ended = State()

        def run(state: State) -> Mapping[Hashable, Fact]:
            nonlocal results, ended
            self._state = {key: state[key] for key in self._state}
            results = [state[at] for at in range(len(starts))]
            ended = dict(self._state)
            if not counted:
                self.conditions[op], *results = self._within(scope, first, results)
                ended = dict(self._state)
            return self._with_state(self._within(scope, last, [index] * counted + results))

        start = self._with_state(starts)
        while True:  # again if a later store may reach an earlier load
            written = dict(self._written)
            _, carried = carry(start, run)
            if written == self._written or not self._reads_tables(op):
                break
        if not counted and any("atomic" in x.name and decides(x, op) for x in walk([op])):
            carried.append(Carried(trip, ZERO, trip + 1))
        self.loops[op] = Loop(carried, trip, trips)
        self._state = ended
        return results

    def _with_state(self, facts: Sequence[Fact]) -> State:
        return State(enumerate(facts)) | self._state

    def _reads_tables(self, loop: Op) -> bool:
        return any(access_of(op) and self.needed.intersection(op.results) for op in walk([loop]))

    def _index(self, op: Op) -> tuple[Fact, Term, Term]:
        start, stop, step = bounds = self._of(op.operands[:3])
        if not (isinstance(start, Term) and isinstance(stop, Term) and isinstance(step, Term)):
            return next(x for x in bounds if not isinstance(x, Term)), ZERO, ZERO
        trips = (stop - start + step - 1) // step
        trip = symbolic.register(0, max(trips.high - (trips.high < symbolic.ANY), 1))
        return start + trip * step, trip, trips

    def _specialise(self, op: Op) -> Sequence[Fact]:
        results = list[Fact]()
        captured = self._of(op.operands)
        lost = dict.fromkeys(self._state, Unknown("values that pass between warp partitions"))
        for block in op.blocks[::-1]:
            self._state = dict(lost)
            results = self._run(block, captured)
        self._state = dict(lost)
        return results

    # Memory

    def _access(self, access: Access) -> Fact:
        op = access.op
        pointer = self.pointer(access)
        if access.kind in ("store", "atomic"):
            names = targets(pointer)[0] if isinstance(pointer, Term) else {}
            self._written = dict.fromkeys(names, op.source) | self._written
            for name in names:
                self._counters.overwrite(op, name)
            return self._counted(access, pointer) if self.needed.intersection(op.results) else None
        if access.kind != "load":
            if self._state:
                self._write(self.facts[op.of_kind("shared")[0]], op, self._loaded(access, pointer))
            return None
        return self._loaded(access, pointer) if op.result in self.needed else None

    def _counted(self, access: Access, pointer: Fact) -> Fact:
        op = access.op
        adds = access.op.form.split(",")[0].strip() == "add"
        if not (adds and access.data) or op in self._polls or not isinstance(pointer, Term):
            return undecided(op)
        self.assumptions[op] = f"programs are taken to reach the counter at {op.source} in turn"
        mask = self.facts[access.mask] if access.mask else ONE
        return self._counters.add(access, pointer, self.facts[access.data], mask, self._scopes)

    def _loaded(self, access: Access, pointer: Fact) -> Fact:
        found = self._bits(access, pointer)
        if "f" not in access.pointer.type.element:
            return found
        if isinstance(found, Term):
            return replace(floats.data(access.op), value=found)
        return Floating(found.cause) if isinstance(found, Unknown) else found

    def _bits(self, access: Access, pointer: Fact) -> Fact:
        mask, other = (self.facts.get(x) if x else None for x in (access.mask, access.data))
        if access.op in self._polls:
            return Unknown(f"what other programs write ({access.op.source})")
        if not isinstance(pointer, Term) or isinstance(mask, Unknown):
            return mask if isinstance(pointer, Term) else pointer
        (flags, offset) = targets(pointer)
        value = ZERO
        for name, flag in flags.items():
            if self._waited and name in self._contended:
                return Guarded(f"{name}, which other programs write ({self._contended[name]})")
            if name in self._written:
                return Unknown(f"{name}, which the kernel itself writes ({self._written[name]})")
            if isinstance(read := self.memory.read(name, offset, access.element_bytes), Unknown):
                return read
            value += flag * read
        if isinstance(other, Floating) and access.data:
            other = floats.constant_bits(access.data) or other
        if isinstance(other, Unknown):
            return other
        inside = mask if isinstance(mask, Term) else ONE
        return symbolic.select(inside, value, other if isinstance(other, Term) else ZERO)

    def _stages(self, view: View, op: Op) -> dict[Hashable, Term] | None:
        """For each stage, whether the op means it. None if it means only a part of one."""
        tile = tiles.tile_of(view.allocation.type)
        if any(x.type.shape != tile.shape for x in op.of_kind("shared")[:1]):
            return None
        stage = view.start // tiles.extent(tile)
        count = tiles.stage_count(view.allocation.type)
        return {(view.allocation, at): symbolic.equal(stage, at) for at in range(count)}

    def _write(self, view: Fact, op: Op, content: Fact = None) -> None:
        if not isinstance(view, View) or (view.allocation, 0) not in self._state:
            return
        count = tiles.stage_count(view.allocation.type)
        if (stages := self._stages(view, op)) is None:
            content = Unknown(f"a part of a shared buffer ({op.source})")
        for key in ((view.allocation, at) for at in range(count)):
            flag = stages[key] if stages and op.name not in ALLOCATIONS else ONE
            if flag is not ZERO:
                old = self._state[key]
                self._state[key] = content if flag is ONE else either(flag, content, old)

    def _read(self, view: View, op: Op) -> Fact:
        if (stages := self._stages(view, op)) is None:
            return Unknown(f"a part of a shared buffer ({op.source})")
        content: Fact = None
        for key, flag in stages.items():
            if flag is not ZERO:
                content = either(flag, self._state[key], content)
        return content

    def _describe(self, op: Op) -> None:
        place, address = self._of(op.operands[:2])
        rank = (len(op.operands) - 1) // 4
        given = [address, *self._of(op.operands[2 + rank : 1 + 3 * rank])]
        known = [x for x in given if isinstance(x, Term)]
        if not isinstance(place, View):
            raise op.refusal("only descriptors in the kernel's own scratch memory are supported")
        self._maps[place.allocation] = (
            Map(known[0], tuple(known[1 : rank + 1]), tuple(known[rank + 1 :]))
            if len(known) == len(given)
            else next(x for x in given if not isinstance(x, Term))
        )


def _cost(block: Block) -> tuple[int, int]:
    """Bytes of global memory, then ops."""
    ops = list(walk(block.ops))
    return sum(x.tile.size * x.element_bytes for op in ops if (x := access_of(op))), len(ops)
