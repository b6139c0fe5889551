"""Removes the tokens, joins and carried values that order nothing, and leaves legal Tile IR."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

from gpusim.frontends.tileir.edges import new_names
from gpusim.frontends.tileir.program import ORDERED, TOKEN, TOKEN_OPS, Op, Program


@dataclass(frozen=True)
class _Slot:
    """One token that a loop or a branch carries: place `at` in several parallel lists.

    `names` are the lists of arguments or results that define it, and `types` those that declare it.
    `givers` are the ops whose values fill it.
    """

    names: list[list[str]]
    types: list[list[str]]
    givers: list[Op]
    at: int

    @property
    def defined(self) -> list[str]:
        return [names[self.at] for names in self.names]

    @property
    def sources(self) -> list[str]:
        return [giver.values[self.at] for giver in self.givers]

    def remove(self) -> None:
        lists = [x for giver in self.givers for x in (giver.values, giver.types)]
        for each in (*self.names, *self.types, *lists):
            del each[self.at]


def _slots(program: Program) -> Iterator[_Slot]:
    """Yield each op's slots from its last, so that removing one does not move those to come."""
    for op in (op for op in program.ops() if op.regions):
        kinds = [([op.results], [op.result_types], op.finishers), ([op.arguments], [], op.carriers)]
        if op.name == "for":
            kinds = [([op.arguments, op.results], [op.result_types], op.carriers)]
        for names, types, givers in kinds:
            for at in reversed(range(len(names[0]))):
                if (types[0] if types else op.types)[at] == TOKEN:
                    yield _Slot(names, types, givers, at)


def tidied(program: Program) -> Program:
    """Return a copy with one `make_token`, no token that orders nothing, and one input to an op."""
    program = copy.deepcopy(program)
    first = next((op for op in program.body if op.name == "make_token"), None)
    root = first.results[0] if first else next(new_names(program))
    program.body[:] = [
        Op("make_token", results=[root], text=f": {TOKEN}"),
        *(x for x in program.body if x is not first),
    ]
    while same := _aliases(program, root):
        for op in program.ops():
            op.tokens = [*dict.fromkeys(same.get(x, x) for x in op.tokens)]
            op.values[:] = [same.get(x, x) for x in op.values]
        _drop_unused(program, root)
    _drop_unused(program, root)
    _join_inputs(program.body, new_names(program), root)
    return program


def _aliases(program: Program, root: str) -> dict[str, str]:
    """Map tokens to others that mean the same. On the way, drop repeated inputs and the root."""
    same: dict[str, str] = {}
    for op in program.ops():
        op.tokens = [x for x in dict.fromkeys(op.tokens) if x != root]
        if op.name in TOKEN_OPS and len(op.tokens) < 2 and op.results != [root]:
            same[op.results[0]] = op.tokens[0] if op.tokens else root
    return same or _aliased_slot(program)


def _aliased_slot(program: Program) -> dict[str, str]:
    """Find one slot that always holds one token, or what a twin holds, and return its aliases."""
    seen: dict[tuple[object, ...], _Slot] = {}
    for slot in _slots(program):
        others = set(slot.sources) - set(slot.defined)
        fed_by_loop = slot.givers and slot.givers[0].regions  # its first value is from outside
        if len(others) == 1 and (fed_by_loop or others <= _in_scope_at(program, slot.defined[0])):
            return dict.fromkeys(slot.defined, others.pop())
        if (twin := seen.setdefault((id(slot.names[0]), *slot.sources), slot)) is not slot:
            return dict(zip(twin.defined, slot.defined, strict=True))
    return {}


def _in_scope_at(program: Program, name: str) -> set[str]:
    """Return the values in scope at the op that defines `name`."""

    def search(block: list[Op], scope: set[str]) -> set[str] | None:
        for op in block:
            if name in op.results:
                return scope
            for region in op.regions:
                if (found := search(region, scope | {*op.arguments})) is not None:
                    return found
            scope = scope | {*op.results}
        return None

    return search(program.body, set()) or set()


def _drop_unused(program: Program, root: str) -> None:
    """Remove the joins, new tokens and slots that no ordered op depends on."""
    sources = {op.results[0]: op.tokens for op in program.ops() if op.name == "join_tokens"}
    sources |= {name: slot.sources for slot in _slots(program) for name in slot.defined}
    used = set[str]()
    todo = [root, *(x for op in program.accesses().values() for x in op.tokens)]
    while todo:
        if (name := todo.pop()) not in used:
            used.add(name)
            todo += sources.get(name, [])
    for slot in list(_slots(program)):
        if not used & {*slot.defined}:
            slot.remove()
    for block in (program.body, *(region for op in program.ops() for region in op.regions)):
        block[:] = [op for op in block if op.name not in TOKEN_OPS or op.results[0] in used]


def _join_inputs(block: list[Op], names: Iterator[str], root: str) -> None:
    """Give each ordered op exactly one token: a join of its several, or the root for none."""
    for op in list(block):
        if op.name in ORDERED and len(op.tokens) > 1:
            join = Op("join_tokens", results=[next(names)], tokens=op.tokens)
            block.insert(block.index(op), join)
            op.tokens = list(join.results)
        elif op.name in ORDERED:
            op.tokens = op.tokens or [root]
        for region in op.regions:
            _join_inputs(region, names, root)
