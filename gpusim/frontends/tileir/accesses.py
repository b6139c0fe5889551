"""What each memory operation touches, from the views and index expressions that lead to it."""

import itertools
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from gpusim.frontends.mlir.scanning import VALUE
from gpusim.frontends.tileir import indices
from gpusim.frontends.tileir.indices import Symbol, symbol_of, unknowns
from gpusim.frontends.tileir.program import LOOPS, ORDERED, WRITES, Op, Program
from gpusim.support.diagnostics import InputError, unknown
from gpusim.symbolic import ANY, ONE, ZERO, Atom, Term, applied, as_term, atoms

ANYWHERE = "any pointer"
"""The base of a pointer that was loaded or made from an integer."""

_MOST_UNKNOWNS = 64
_MOST_ATOMS = 500
"""A formula that reaches either limit is replaced by one new unknown."""
_READ_A_LIST = (
    "assume",
    "make_tensor_view",
    "make_partition_view",
    "load_view_tko",
    "extract",
    "reshape",
    "int_to_ptr",
)
_ROUNDINGS = {"negative_inf": operator.floordiv, "positive_inf": indices.ceiling}
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "remi": indices.remainder,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "mini": min,
    "maxi": max,
}


@dataclass(frozen=True)
class View:
    """A strided array. Distinct coordinates name distinct elements, except along a stride of 0."""

    element: str
    base: Term
    shape: tuple[Term, ...] = ()
    strides: tuple[Term, ...] = ()


@dataclass(frozen=True)
class Access:
    """A memory operation, and the tile that it touches: number `index` of those of size `tile`."""

    op: Op
    bases: frozenset[str]
    """The parameters and globals that its pointer may come from."""
    view: View | None = None
    """None where nothing is known but the bases."""
    tile: tuple[int, ...] = ()
    index: tuple[Term, ...] = ()

    @property
    def writes(self) -> bool:
        return self.op.name in WRITES

    @property
    def ordering(self) -> str:
        """Its memory ordering, such as `weak`, `relaxed` or `acquire`."""
        return "weak" if self.op.name == "print_tko" else self.op.text.split()[0]

    def __str__(self) -> str:
        return f"{self.op.name} at line {self.op.line}"


@dataclass(frozen=True)
class Loop:
    """What is known of a loop. Only a `for` has an index, and only constants give the others."""

    index: Atom | None = None
    step: int | None = None
    trips: int | None = None


class Accesses:
    """The accesses and the loops of a program, by line. The arguments are as in `Assumptions`."""

    def __init__(
        self, program: Program, given: Mapping[str, int], lists: Collection[str] = ()
    ) -> None:
        self.of: dict[int, Access] = {}
        self.loops: dict[int, Loop] = {}
        self._bases = _bases(program, lists)
        self._views: dict[str, tuple[View, tuple[int, ...]]] = {}
        self._values = {name: Symbol(name).variable() for name in program.parameters}
        scalars = [name[1:] for name in program.parameters if name not in program.pointers]
        for name, value in given.items():
            if name not in scalars:
                raise unknown("scalar parameter", name, scalars)
            if type(value) is not int:
                raise InputError(f"{name} must be a whole number, not {value!r}")
            self._values[f"%{name}"] = as_term(value)
        self._walk(program.body, ())

    def _walk(self, block: list[Op], loops: tuple[int, ...]) -> None:
        for op in block:
            inner = loops
            if op.name in LOOPS:
                inner = (*loops, op.line)
                self._enter(op, inner)
            for region in op.regions:
                self._walk(region, inner)
            if op.name in ORDERED:
                self.of[op.line] = self._access(op)
            elif op.name == "make_tensor_view" and op.operands:
                self._tensor_view(op)
            elif op.name == "make_partition_view" and op.operands:
                self._partition_view(op)
            self._define_results(op, loops)

    def _define_results(self, op: Op, loops: tuple[int, ...]) -> None:
        """Give each result its formula, or else make it a new unknown."""
        formula = self._formula(op) if len(op.results) == 1 else None
        if formula and _is_small(formula):
            self._values[op.results[0]] = formula
            return
        types = op.result_types or [op.text.rpartition("->")[2]] * len(op.results)
        for name, kind in zip(op.results, types, strict=True):
            if op.name in ("get_tile_block_id", "get_num_tile_blocks"):
                self._values[name] = Symbol(name).variable(low=0)
            else:
                self._values[name] = _opaque(name, kind, loops)

    def _enter(self, loop: Op, loops: tuple[int, ...]) -> None:
        """Record a loop, and make unknowns of its index and of the values that it carries."""
        for name, kind in zip(loop.arguments, loop.types, strict=True):
            self._values[name] = _opaque(name, kind, loops)
        if loop.name != "for":
            self.loops[loop.line] = Loop()
            return
        name, *bounds = loop.operands
        first, end, step = (_constant(self._values[bound]) for bound in bounds)
        trips = None
        if first is None or step is None or step <= 0:
            index = Symbol(name, loops).variable(-ANY if first is None else first)
        elif end is None:
            index = Symbol(name, loops, step=step).variable(first)
        else:
            trips = max(indices.ceiling(end - first, step), 0)
            index = Symbol(name, loops, step=step).variable(first, first + (trips - 1) * step)
        self._values[name] = index
        self.loops[loop.line] = Loop(index.atom, step, trips)

    def _formula(self, op: Op) -> Term | None:
        """Return the value of an op that does integer arithmetic or moves elements."""
        signed = "unsigned" not in op.text
        match op.name, [self._values.get(name, ZERO) for name in op.operands]:
            case "constant", []:
                found = re.match(r"<i\d+: (-?\d{1,20})>", op.text)
                return as_term(int(found[1])) if found else None
            case "iota", []:
                return Symbol(op.results[0], per_element=True).variable(0, _elements(op.text) - 1)
            case "assume" | "exti" | "broadcast", [a]:
                return a
            case "reshape" | "permute", [a]:
                return _rearranged(a, op.results[0])
            case "addi" | "offset", [a, b]:
                return a + b
            case "subi", [a, b]:
                return a - b
            case "muli", [a, b]:
                return indices.product(a, b)
            case "shli", [a, b] if not b.parts and 0 <= b.constant < 63:
                return a * (1 << b.constant)
            case "divi", [a, b] if signed:
                roundings = (function for word, function in _ROUNDINGS.items() if word in op.text)
                return applied(next(roundings, indices.truncated), a, b)
            case name, [a, b] if name in _FUNCTIONS and signed:
                return applied(_FUNCTIONS[name], a, b)
        return None

    def _tensor_view(self, op: Op) -> None:
        lists = re.search(r"shape\s*=\s*\[(.*?)\],\s*strides\s*=\s*\[(.*?)\]", op.text)
        element = re.search(r"tensor_view<(?:[\d?]+x)*(\w+)", op.text)
        if lists and element:
            base = self._values[op.operands[0]]
            view = View(element[1], base, self._list(lists[1]), self._list(lists[2]))
            self._views[op.results[0]] = (view, ())

    def _partition_view(self, op: Op) -> None:
        if op.operands[0] not in self._views or "dim_map" in op.text:
            return
        view, _ = self._views[op.operands[0]]
        tile = tuple(map(int, re.findall(r"\d+", op.text.partition("tile=(")[2].split(")")[0])))
        if _is_one_to_one(view, tile):
            self._views[op.results[0]] = (view, tile)

    def _list(self, text: str) -> tuple[Term, ...]:
        """Read a list of values and numbers."""
        items = re.findall(rf"{VALUE.pattern}|-?\d{{1,20}}", text)
        return tuple(self._values[x] if x[0] == "%" else as_term(int(x)) for x in items)

    def _access(self, op: Op) -> Access:
        if op.name == "print_tko":
            return Access(op, frozenset())
        return self._view_access(op) if "view" in op.name else self._pointer_access(op)

    def _vague_access(self, op: Op, target: str) -> Access:
        return Access(op, frozenset(self._bases.get(target) or {ANYWHERE}))

    def _view_access(self, op: Op) -> Access:
        indexed = re.search(rf"({VALUE.pattern})\s*\[(.*?)\]", op.text)
        access = self._vague_access(op, indexed[1] if indexed else op.operands[0])
        if not indexed or indexed[1] not in self._views:
            return access
        view, tile = self._views[indexed[1]]
        index = self._list(indexed[2])
        if len(index) != len(tile):
            return access
        return replace(access, view=view, tile=tile, index=index)

    def _pointer_access(self, op: Op) -> Access:
        """Describe a tile of pointers as an access to a view of all memory.

        Its first dimension is the address. Its second has a stride of 0, and counts the elements
        that certainly go to one address.
        """
        access = self._vague_access(op, op.operands[0])
        if not (pointers := re.search(r"tile<[\dx]*ptr<(\w+)>", op.text)):
            return access
        address = self._values[op.operands[0]]
        scatters = any(symbol_of(x).per_element for x in unknowns(address))
        has_mask = len(op.operands) > (2 if access.writes else 1)
        copies = 1 if scatters or has_mask else _elements(pointers[0])
        view = View(pointers[1], ZERO, strides=(ONE, ZERO))
        return replace(access, view=view, tile=(1, copies), index=(address, ZERO))


def _constant(term: Term) -> int | None:
    return None if term.parts else term.constant


def _opaque(name: str, kind: str, loops: tuple[int, ...]) -> Term:
    """Return the unknown for a value of which only the type and the enclosing loops are known."""
    return Symbol(name, loops, per_element=_elements(kind) > 1).variable()


def _is_small(term: Term) -> bool:
    written = list(itertools.islice(unknowns(term), _MOST_UNKNOWNS))
    return len(written) < _MOST_UNKNOWNS and len(atoms(term)) < _MOST_ATOMS


def _rearranged(term: Term, result: str) -> Term:
    """Return a tile after its elements have moved, and so no longer line up with their source."""

    def moved(x: Atom) -> Term:
        return indices.suffixed(x, f" in {result}") if symbol_of(x).per_element else x.term

    return indices.replaced(term, moved)


def _elements(kind: str) -> int:
    """Return the number of elements of the first tile type in a text."""
    found = re.search(r"tile<((?:\d+x)*)", kind)
    return math.prod(map(int, found[1].split("x")[:-1])) if found else 1


def _is_one_to_one(view: View, tile: tuple[int, ...]) -> bool:
    """Return whether a view is free of overlaps, as far as its constant strides show."""
    if not len(view.shape) == len(view.strides) == len(tile):
        return False
    known = sorted(
        (abs(stride.constant), max(edge, 2) if size.parts else size.constant)
        for stride, size, edge in zip(view.strides, view.shape, tile, strict=True)
        if _constant(stride)
    )
    return all(a * size <= b for (a, size), (b, _) in itertools.pairwise(known))


def items_of(parameter: str) -> str:
    """Return the base of the arrays whose addresses a list holds."""
    return f"{parameter}[]"


def _listed(program: Program, lists: Collection[str]) -> dict[str, str]:
    """Return the base for each value that is a list, a view of one, or a word read from one."""
    found = {f"%{name}": items_of(f"%{name}") for name in lists}
    for op in program.ops():
        if op.name in _READ_A_LIST and op.operands and op.operands[0] in found:
            found[op.results[0]] = found[op.operands[0]]
    return found


def _bases(program: Program, lists: Collection[str]) -> dict[str, set[str]]:
    """Return the parameters and globals that each pointer or view may come from."""
    bases = {name: {name} for name in program.pointers}
    listed = _listed(program, lists)
    sources: dict[str, list[str]] = {}
    for op in program.ops():
        if op.regions:
            for names, givers in ((op.arguments, op.carriers), (op.results, op.finishers)):
                sources |= {name: [x.values[at] for x in givers] for at, name in enumerate(names)}
        elif op.results and re.search(r"ptr<|_view<", op.text.rpartition("->")[2]):
            result = op.results[0]
            if op.name == "get_global":
                bases[result] = {op.text.split()[0]}
            elif op.name == "alloca":
                bases[result] = {result}
            elif op.name == "int_to_ptr" and result in listed:
                bases[result] = {listed[result]}
            elif op.name in ("int_to_ptr", *ORDERED):
                bases[result] = {ANYWHERE}
            else:
                sources[result] = op.operands
    changed = True
    while changed:
        changed = False
        for name, others in sources.items():
            found = {base for other in others for base in bases.get(other, ())}
            changed |= found != bases.get(name, set())
            bases[name] = found
    return bases
