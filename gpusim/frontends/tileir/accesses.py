"""What each memory operation touches, from the views and index expressions that lead to it."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpusim.frontends.tileir.program import LOOPS, ORDERED, VALUE, WRITES, Op, Program
from gpusim.frontends.tileir.terms import OPERATIONS, Sum, Symbol, applied
from gpusim.support.diagnostics import InputError, unknown

ANYWHERE = "any pointer"
_ROUNDINGS = {"negative_inf": "floor", "positive_inf": "ceiling"}
_MOST_SYMBOLS = 64


@dataclass(frozen=True)
class View:
    """Coordinates in it name distinct elements, but along a stride of 0."""

    element: str
    base: Sum
    shape: tuple[Sum, ...] = ()
    strides: tuple[Sum, ...] = ()


@dataclass(frozen=True)
class Access:
    op: Op
    bases: frozenset[str]
    view: View | None = None
    """None where nothing is known but the bases."""
    tile: tuple[int, ...] = ()
    index: tuple[Sum, ...] = ()

    @property
    def writes(self) -> bool:
        return self.op.name in WRITES

    @property
    def ordering(self) -> str:
        return "weak" if self.op.name == "print_tko" else self.op.text.split()[0]

    def __str__(self) -> str:
        return f"{self.op.name} at line {self.op.line}"


@dataclass(frozen=True)
class Loop:
    index: Symbol | None
    step: int | None
    trips: int | None


class Accesses:
    """`given` are values of scalar parameters."""

    def __init__(self, program: Program, given: Mapping[str, int]) -> None:
        self.of: dict[int, Access] = {}
        self.loops: dict[int, Loop] = {}
        self._bases = _bases(program)
        self._views: dict[str, tuple[View, tuple[int, ...]]] = {}
        self._values = {name: Sum.of(Symbol(name)) for name in program.parameters}
        scalars = [name[1:] for name, kind in program.parameters.items() if "ptr" not in kind]
        for name, value in given.items():
            if name not in scalars:
                raise unknown("scalar parameter", name, scalars)
            if type(value) is not int:
                raise InputError(f"{name} must be a whole number, not {value!r}")
            self._values[f"%{name}"] = Sum(value)
        self._walk(program.body, ())

    def _walk(self, block: list[Op], loops: tuple[int, ...]) -> None:
        for op in block:
            inner = (*loops, op.line) if op.name in LOOPS else loops
            if op.name in LOOPS:
                self._enter(op, inner)
            for region in op.regions:
                self._walk(region, inner)
            if op.name in ORDERED:
                self.of[op.line] = self._access(op)
            elif op.name in ("make_tensor_view", "make_partition_view") and op.operands:
                self._view(op)
            known = self._computed(op) if len(op.results) == 1 else None
            if (
                known
                and len(list(itertools.islice(known.symbols(), _MOST_SYMBOLS))) == _MOST_SYMBOLS
            ):
                known = None
            types = op.result_types or [op.text.rpartition("->")[2]] * len(op.results)
            for name, kind in zip(op.results, types, strict=True):
                fixed = op.name in ("get_tile_block_id", "get_num_tile_blocks")
                symbol = (
                    Symbol(name, (), least=0) if fixed else Symbol(name, loops, _elements(kind) > 1)
                )
                self._values[name] = known or Sum.of(symbol)

    def _enter(self, op: Op, loops: tuple[int, ...]) -> None:
        for name, kind in zip(op.arguments, op.types, strict=True):
            self._values[name] = Sum.of(Symbol(name, loops, _elements(kind) > 1))
        self.loops[op.line] = Loop(None, None, None)
        if op.name == "for":
            name, *bounds = op.operands
            first, end, step = (
                None if (x := self._values[b]).terms else x.constant for b in bounds
            )
            index = Symbol(name, loops, least=-math.inf if first is None else first)
            trips = None
            if first is not None and step and step > 0:
                trips = None if end is None else max(-((first - end) // step), 0)
                last = math.inf if trips is None else first + (trips - 1) * step
                index = replace(index, most=last, step=step)
            self._values[name], self.loops[op.line] = Sum.of(index), Loop(index, step, trips)

    def _computed(self, op: Op) -> Sum | None:
        values = [self._values.get(name, Sum()) for name in op.operands]
        match op.name, values:
            case ["constant", []]:
                found = re.match(r"<i\d+: (-?\d{1,20})>", op.text)
                return Sum(int(found[1])) if found else None
            case ["iota", []]:
                return Sum.of(Symbol(op.results[0], (), True, 0, _elements(op.text) - 1))
            case ["assume" | "exti" | "broadcast", [a]]:
                return a
            case ["reshape" | "permute", [a]]:  # elements move, and no longer go with others
                return a.substituted(
                    lambda x: Sum.of(
                        replace(x, name=f"{x.name} in {op.results[0]}") if x.per_element else x
                    )
                )
            case ["addi" | "offset", [a, b]]:
                return a + b
            case ["subi", [a, b]]:
                return a - b
            case ["muli", [a, b]]:
                return applied("multiply", a, b)
            case ["shli", [a, b]] if not b.terms and 0 <= b.constant < 63:
                return a * (1 << b.constant)
            case ["divi", [a, b]] if "unsigned" not in op.text:
                rounding = next((x for key, x in _ROUNDINGS.items() if key in op.text), "truncate")
                return applied(rounding, a, b)
            case ["remi", [a, b]] if "unsigned" not in op.text:
                return applied("remainder", a, b)
            case [name, [a, b]] if name in OPERATIONS and "unsigned" not in op.text:
                return applied(name, a, b)
        return None

    def _view(self, op: Op) -> None:
        source = op.operands[0]
        if op.name == "make_tensor_view":
            lists = re.search(r"shape\s*=\s*\[(.*?)\],\s*strides\s*=\s*\[(.*?)\]", op.text)
            element = re.search(r"tensor_view<(?:[\d?]+x)*(\w+)", op.text)
            if lists and element:
                shape, strides = (self._list(x) for x in lists.groups())
                self._views[op.results[0]] = (
                    View(element[1], self._values[source], shape, strides),
                    (),
                )
        elif source in self._views and "dim_map" not in op.text:
            tile = tuple(map(int, re.findall(r"\d+", op.text.partition("tile=(")[2].split(")")[0])))
            if _one_to_one(view := self._views[source][0], tile):
                self._views[op.results[0]] = (view, tile)

    def _list(self, text: str) -> tuple[Sum, ...]:
        items = re.findall(rf"{VALUE.pattern}|-?\d{{1,20}}", text)
        return tuple(self._values[x] if x[0] == "%" else Sum(int(x)) for x in items)

    def _access(self, op: Op) -> Access:
        if op.name == "print_tko":
            return Access(op, frozenset())
        indexed = (
            re.search(rf"({VALUE.pattern})\s*\[(.*?)\]", op.text) if "view" in op.name else None
        )
        target = indexed[1] if indexed else op.operands[0]
        access = Access(op, frozenset(self._bases.get(target) or {ANYWHERE}))
        if indexed and target in self._views:
            (view, tile) = self._views[target]
            index = self._list(indexed[2])
            return (
                replace(access, view=view, tile=tile, index=index)
                if len(index) == len(tile)
                else access
            )
        if "view" not in op.name and (pointee := re.search(r"tile<[\dx]*ptr<(\w+)>", op.text)):
            address = self._values[target]
            varies = any(x.per_element for x in address.symbols())
            view = View(pointee[1], Sum(), strides=(Sum(1), Sum(0)))
            copies = 1 if varies or len(op.operands) > 1 + access.writes else _elements(pointee[0])
            return replace(access, view=view, tile=(1, copies), index=(address, Sum()))
        return access


def _elements(kind: str) -> int:
    found = re.search(r"tile<((?:\d+x)*)", kind)
    return math.prod(map(int, found[1].split("x")[:-1])) if found else 1


def _one_to_one(view: View, tile: tuple[int, ...]) -> bool:
    """Unless its constant strides show otherwise."""
    if not len(view.shape) == len(view.strides) == len(tile):
        return False
    known = sorted(
        (abs(stride.constant), max(edge, 2) if size.terms else size.constant)
        for stride, size, edge in zip(view.strides, view.shape, tile, strict=True)
        if not stride.terms and stride.constant
    )
    return all(a * size <= b for (a, size), (b, _) in itertools.pairwise(known))


def _bases(program: Program) -> dict[str, set[str]]:
    """The parameters and globals that each pointer or view may come from."""
    bases = {name: {name} for name, kind in program.parameters.items() if "ptr" in kind}
    sources: dict[str, list[str]] = {}
    for op in program.ops():
        if op.regions:
            for names, givers in ((op.arguments, op.carriers), (op.results, op.finishers)):
                sources |= {name: [x.values[at] for x in givers] for at, name in enumerate(names)}
        elif op.results and re.search(r"ptr<|_view<", op.text.rpartition("->")[2]):
            if op.name in ("get_global", "alloca"):
                bases[op.results[0]] = {
                    op.text.split()[0] if op.name == "get_global" else op.results[0]
                }
            elif op.name in ("int_to_ptr", *ORDERED):
                bases[op.results[0]] = {ANYWHERE}
            else:
                sources[op.results[0]] = op.operands
    changed = True
    while changed:
        changed = False
        for name, others in sources.items():
            found = {base for other in others for base in bases.get(other, ())}
            changed |= found != bases.get(name, set())
            bases[name] = found
    return bases
