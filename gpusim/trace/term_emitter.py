"""An emitter for front ends that describe a kernel's integers as symbolic terms."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from gpusim import symbolic
from gpusim.symbolic import ONE, ZERO, Atom, Term
from gpusim.trace import ops
from gpusim.trace.arithmetic import Operator
from gpusim.trace.emitter import Emitter, Label, N, RowProgram, cheapest
from gpusim.trace.fields import Operand

_SPARE = "spare"
"""The register that holds a product until the next op adds it to its sum."""


@dataclass
class Carried:
    """A register that a loop carries: its value in the first trip, and in the following one."""

    register: Term
    first: Term
    following: Term


class TermEmitter(Emitter[Term]):
    """Takes a term wherever an op has an operand, and writes the integer ops that compute it.

    A term is computed where it is first needed, and its register serves for the rest of the
    block. `table_size` gives the number of entries in a table that terms look up.
    """

    def __init__(self, table_size: Callable[[str], int]) -> None:
        super().__init__(first_register=1)
        self.tables: set[str] = set()
        """The tables that the program looks up."""
        self._table_size = table_size
        self._names: dict[Atom, str] = {}
        self._per_row = RowProgram()

    def make(self, node: Callable[..., N], /, **fields: Any) -> N:
        for name, value in fields.items():
            if isinstance(value, Term):
                fields[name] = self.operand(value)
        return node(**fields)

    # Control flow

    def when(self, flag: Term) -> contextlib.AbstractContextManager[object]:
        """Enclose code that runs only if `flag` is set. One that is always set costs no jump."""
        return contextlib.nullcontext() if flag is ONE else self.branch(flag)

    @contextlib.contextmanager
    def for_loop(self, trip: Term, trips: Term, carried: Sequence[Carried] = ()) -> Iterator[None]:
        """Enclose code that runs `trips` times, while the register `trip` counts from 0."""
        carried = [*carried, Carried(trip, ZERO, trip + 1)]
        self._assign([(x.register, x.first) for x in carried])
        count = self.operand(trips)
        source = self.source
        top = Label()
        with self.when(symbolic.less(0, trips)), self.block():
            self.place(top)
            yield
            self.source = source
            self._assign([(x.register, x.following) for x in carried])
            self.jump(top, unless=self.arith("<=", count, trip))

    @contextlib.contextmanager
    def while_loop(self, carried: Sequence[Carried]) -> Iterator[Label]:
        """Enclose code that repeats until it jumps to the label that this gives."""
        self._assign([(x.register, x.first) for x in carried])
        top = Label()
        end = Label()
        self.place(top)
        with self.block():
            yield end
            self._assign([(x.register, x.following) for x in carried])
            self.jump(top)
        self.place(end)

    def _assign(self, pairs: Sequence[tuple[Term, Term]]) -> None:
        self.move_all([(str(self.operand(target)), self.operand(value)) for target, value in pairs])

    # Terms

    def operand(self, term: Term) -> Operand:
        """Return the constant or the register that holds a term, computing it if need be."""
        if not term.parts:
            return term.constant
        known = self.recall(term)
        if known is None:
            outer = self.row_program
            self.row_program = self._per_row if term.varies else None
            known = self._atom(term.atom) if term.is_atom else self._sum(term)
            self.row_program = outer
            self.remember(term, known)
        return known

    def per_row(self, *formulas: Term) -> tuple[list[Operand], tuple[ops.Arith | ops.Lookup, ...]]:
        """Return the operands of terms that may depend on a region's row, and its per-row code.

        The parts that are the same for all rows are computed once, in the program itself.
        """
        self._per_row = RowProgram()
        operands = [self.operand(formula) for formula in formulas]
        self.forget(lambda key: isinstance(key, Term) and key.varies)
        return operands, tuple(self._per_row)

    def _sum(self, term: Term) -> Operand:
        """Add up a term. If some parts vary with the row, the others form a sum of their own."""
        parts = [(atom, times) for atom, times in term.parts if atom.varies] or list(term.parts)
        total = self.operand(term - symbolic.summed(0, parts))
        target = self.new_register()
        values = [(self.operand(atom.term), times) for atom, times in parts]
        for value, times in values:
            if total == 0:
                total = value if times == 1 else self.arith("*", value, times, target)
                continue
            if abs(times) != 1:
                value = self.arith("*", value, abs(times), _SPARE)
            total = self.arith("+" if times > 0 else "-", total, value, target)
        return total

    def _atom(self, atom: Atom) -> Operand:
        if atom.kind == "axis":
            return ops.ROW
        if atom.kind == "register":
            return atom.name or self._register_of(atom)
        a, *rest = map(self.operand, atom.arguments)
        match atom.kind, *rest:
            case ("lookup",):
                return self._lookup(atom.name, a)
            case (">=0",):
                return self.arith("<=", 0, a)
            case ("==0",):
                return self.arith("==", a, 0)
            case ("1<<",):
                return self.arith("<<", 1, a)
            case "select", yes, no:
                step = self.arith("-", yes, no)
                return self.arith("+", no, self.arith("*", a, step))
        operator = cast(Operator, atom.kind)
        b = rest[0]
        if isinstance(b, int):
            operator, b = cheapest(operator, b)
        elif operator in ("//", "%"):  # a register of a branch that was not taken may hold 0
            b = self.arith("max", b, 1)
        return self.arith(operator, a, b)

    def _register_of(self, atom: Atom) -> str:
        if atom not in self._names:
            self._names[atom] = self.new_register()
        return self._names[atom]

    def _lookup(self, table: str, index: Operand) -> Operand:
        """Read a table at a clamped index. A bad index faults in the load beside it, not here."""
        self.tables.add(table)
        index = self.arith("max", index, 0)
        target = self.new_register()
        index = self.arith("min", index, self._table_size(table) - 1)
        self.emit(ops.Lookup, target=target, table=table, index=index)
        return target
