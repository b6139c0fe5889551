"""A role's ops as they are written: formulas become registers, and regions become jumps."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpusim import symbolic
from gpusim.frontends.triton.analysis.carrying import Carried
from gpusim.frontends.triton.analysis.memory import Memory
from gpusim.support.integers import is_power_of_two, log2
from gpusim.symbolic import ONE, ZERO, Atom, Term
from gpusim.trace import ops
from gpusim.trace.arithmetic import Operator
from gpusim.trace.fields import Operand

_SPARE = "spare"


class Program:
    def __init__(self, memory: Memory) -> None:
        self.ops: list[ops.Op] = []
        self.source = ""
        self.tables: set[str] = set()
        self._memory = memory
        self._count = 0
        self._scopes: list[dict[object, Operand]] = [{}]
        self._names: dict[Atom, str] = {}
        self._per_row: list[ops.Arith | ops.Lookup] = []

    def emit(self, kind: Callable[..., ops.Op], /, **fields: Any) -> None:
        self.ops.append(self.make(kind, **{"source": self.source} | fields))

    def make(self, node: Callable[..., Any], /, **fields: Any) -> Any:
        return node(**{k: self.operand(x) if isinstance(x, Term) else x for k, x in fields.items()})

    def new_register(self) -> str:
        self._count += 1
        return f"r{self._count}"

    def wait_for(self, token: str) -> None:
        if self._recall(token) is None:
            self._scopes[-1][token] = token
            self.emit(ops.Await, token=token)

    def has_waited_for(self, token: str) -> bool:
        return self._recall(token) is not None

    # Control flow

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes.append({})
        yield
        self._scopes.pop()

    def _jump(self, unless: Term, to: int = 0) -> int:
        self.emit(ops.Jump, to=to, unless=unless)
        return len(self.ops) - 1

    def _land(self, jump: int) -> None:
        self.ops[jump] = self.ops[jump].model_copy(update={"to": len(self.ops)})

    @contextlib.contextmanager
    def when(self, flag: Term) -> Iterator[None]:
        if flag is ONE:
            yield
            return
        skip = self._jump(flag)
        with self._scope():
            yield
        self._land(skip)

    @contextlib.contextmanager
    def counted(self, trip: Term, trips: Term, carried: Sequence[Carried] = ()) -> Iterator[None]:
        carried = [*carried, Carried(trip, ZERO, trip + 1)]
        self._assign([(x.register, x.first) for x in carried])
        count = self.operand(trips)
        source = self.source
        with self.when(symbolic.less(0, trips)), self._scope():
            top = len(self.ops)
            yield
            self.source = source
            self._assign([(x.register, x.following) for x in carried])
            self.emit(ops.Jump, to=top, unless=self._arith("<=", count, self.operand(trip)))

    @contextlib.contextmanager
    def repeated(self, carried: Sequence[Carried]) -> Iterator[Callable[[Term], None]]:
        """Gives a function that leaves the loop unless a flag is set."""
        self._assign([(x.register, x.first) for x in carried])
        top = len(self.ops)
        exits = list[int]()
        with self._scope():
            yield lambda flag: exits.append(self._jump(flag))
            self._assign([(x.register, x.following) for x in carried])
            self._jump(ZERO, top)
        for jump in exits:
            self._land(jump)

    def _assign(self, pairs: Sequence[tuple[Term, Term]]) -> None:
        """All at once."""
        values = [(self.operand(target), self.operand(value)) for target, value in pairs]
        targets = {target for target, _ in values}
        held = [(x, self._arith("+", y, 0) if y in targets else y) for x, y in values if x != y]
        for target, value in held:
            self.move(str(target), value)

    def move(self, target: str, value: Operand) -> None:
        self._arith("+", value, 0, target=target)

    # Formulas

    def per_row(self, *formulas: Term) -> tuple[list[Operand], tuple[ops.Arith | ops.Lookup, ...]]:
        """Their operands, and the code that a region runs before each row to compute them."""
        self._per_row = []
        operands = [self.operand(x) for x in formulas]
        self._scopes[-1] = {
            k: x for k, x in self._scopes[-1].items() if not getattr(k, "varies", 0)
        }
        return operands, tuple(self._per_row)

    def _recall(self, key: object) -> Operand | None:
        return next((scope[key] for scope in self._scopes if key in scope), None)

    def operand(self, term: Term) -> Operand:
        if not term.parts:
            return term.constant
        if (known := self._recall(term)) is None:
            known = self._scopes[-1][term] = (
                self._atom(term.atom) if term.is_atom else self._sum(term)
            )
        return known

    def _sum(self, term: Term) -> Operand:
        late = [x for x in term.parts if x[0].varies]
        parts = late or list(term.parts)
        total = self.operand(term - symbolic.summed(0, parts))
        target = self.new_register()
        for value, times in [(self.operand(symbolic.summed(0, [(x, 1)])), n) for x, n in parts]:
            if total == 0:
                total = self._arith("*", value, times, bool(late), target) if times != 1 else value
                continue
            if abs(times) != 1:
                value = self._arith("*", value, abs(times), bool(late), _SPARE)
            total = self._arith("+" if times > 0 else "-", total, value, bool(late), target)
        return total

    def _atom(self, atom: Atom) -> Operand:
        if atom.kind == "axis":
            return ops.ROW
        if atom.kind == "register":
            return (
                atom.name
                or self._names.get(atom)
                or self._names.setdefault(atom, self.new_register())
            )
        a, *rest = map(self.operand, atom.arguments)

        def arith(operator: Operator, x: Operand, y: Operand) -> Operand:
            return self._arith(operator, x, y, atom.varies)

        match atom.kind, *rest:
            case ("lookup",):
                return self._lookup(atom, arith("max", a, 0))
            case (">=0",):
                return arith("<=", 0, a)
            case ("==0",):
                return arith("==", a, 0)
            case ("1<<",):
                return arith("<<", 1, a)
            case "select", yes, no:
                return arith("+", no, arith("*", a, arith("-", yes, no)))
            case "//" | "%", int(b) if is_power_of_two(b):
                return arith(">>", a, log2(b)) if atom.kind == "//" else arith("&", a, b - 1)
            case "//" | "%", str(b):  # a register of a branch that was not taken may hold 0
                return arith("//" if atom.kind == "//" else "%", a, arith("max", b, 1))
        return arith(atom.kind, a, rest[0])  # type: ignore[arg-type]

    def _lookup(self, atom: Atom, index: Operand) -> Operand:
        """The load beside it faults, if the index is out of range and not masked."""
        self.tables.add(atom.name)
        values = self._memory[atom.name].values
        target = self.new_register()
        assert values is not None
        index = self._arith("min", index, len(values) - 1, atom.varies)
        lookup = ops.Lookup(target=target, table=atom.name, index=index, source=self.source)
        self._add(lookup, atom.varies)
        return target

    def _arith(
        self, operator: Operator, a: Operand, b: Operand, by_row: bool = False, target: str = ""
    ) -> Operand:
        target = target or self.new_register()
        self._add(ops.Arith(target=target, operator=operator, a=a, b=b, source=self.source), by_row)
        return target

    def _add(self, op: ops.Arith | ops.Lookup, by_row: bool) -> None:
        if by_row:
            self._per_row.append(op)
        else:
            self.ops.append(op)
