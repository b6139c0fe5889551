"""The one writer of trace programs, on which the builder and every front end are built."""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from gpusim.support.integers import is_power_of_two, log2
from gpusim.trace import ops
from gpusim.trace.arithmetic import Operator
from gpusim.trace.fields import Node, Operand

N = TypeVar("N", bound=Node)
Symbol = TypeVar("Symbol")

RowProgram = list[ops.Arith | ops.Lookup]
"""The code that a region runs before each of its rows."""


class Label:
    """A place in a program, which jumps can name before it is placed."""


@dataclass
class Branch:
    """A jump whose destination is still a label."""

    jump: ops.Jump
    to: Label


Item = ops.Op | Label | Branch


def cheapest(operator: Operator, b: int) -> tuple[Operator, int]:
    """Return a shift or a mask for a division by a power of two, and any other op as it is."""
    if operator == "//" and is_power_of_two(b):
        return ">>", log2(b)
    if operator == "%" and is_power_of_two(b):
        return "&", b - 1
    return operator, b


class Emitter(Generic[Symbol]):
    """Collects ops in order, names registers, and turns labels into jumps.

    It also remembers which values have been computed and which loads have been waited for, so
    that neither is written twice. What is learnt inside a `block` is forgotten at its end.

    Operands are constants and register names. A subclass may accept a `Symbol` of its own in
    their place, by overriding `make`: `Recorder` takes the builder's values, and `TermEmitter`
    takes symbolic terms.
    """

    def __init__(self, first_register: int = 0) -> None:
        self.source = ""
        """The `file.py:line` that new ops are attributed to."""
        self.role: str | None = None
        """The role that runs new ops, or None if every role does."""
        self.row_program: RowProgram | None = None
        """While this is set, integer ops go here instead of into the program."""
        self.exit = Label()
        """The end of the program."""
        self._items: list[tuple[str | None, Item]] = []
        self._registers = itertools.count(first_register)
        self._blocks: list[dict[Hashable, Operand]] = [{}]

    # Ops

    def make(self, node: Callable[..., N], /, **fields: Any) -> N:
        """Build an op, or a part of one, without adding it to the program."""
        return node(**fields)

    def emit(self, kind: Callable[..., ops.Op], /, **fields: Any) -> None:
        """Add an op. It is attributed to the current line unless `source` is among the fields."""
        fields.setdefault("source", self.current_line())
        op = self.make(kind, **fields)
        if self.row_program is not None and isinstance(op, ops.Arith | ops.Lookup):
            self.row_program.append(op)
        else:
            self._append(op)

    def current_line(self) -> str:
        return self.source

    # Registers

    def new_register(self) -> str:
        return f"r{next(self._registers)}"

    def arith(
        self, operator: Operator, a: Operand | Symbol, b: Operand | Symbol, target: str = ""
    ) -> str:
        """Compute `a operator b` into `target`, or into a new register, and return its name."""
        target = target or self.new_register()
        self.emit(ops.Arith, target=target, operator=operator, a=a, b=b)
        return target

    def move(self, target: str, value: Operand | Symbol) -> None:
        self.arith("+", value, 0, target)

    def move_all(self, moves: Sequence[tuple[str, Operand]]) -> None:
        """Make several moves as if at once: each reads its value before any is written."""
        targets = {target for target, _ in moves}
        safe = [
            (target, self.arith("+", value, 0) if value in targets else value)
            for target, value in moves
            if value != target
        ]
        for target, value in safe:
            self.move(target, value)

    # What is known at this point of the program

    def remember(self, key: Hashable, value: Operand) -> None:
        """Note the operand that holds `key`, until the end of the current block."""
        self._blocks[-1][key] = value

    def recall(self, key: Hashable) -> Operand | None:
        """Return the operand that holds `key` here, or None if it has yet to be computed."""
        for known in self._blocks:
            if key in known:
                return known[key]
        return None

    def forget(self, is_stale: Callable[[Hashable], bool]) -> None:
        """Drop the stale keys among those that the current block has remembered."""
        known = self._blocks[-1]
        self._blocks[-1] = {key: value for key, value in known.items() if not is_stale(key)}

    def wait_for(self, token: str) -> None:
        """Wait for the load behind a token, unless the program is sure to have done so."""
        if not self.has_waited_for(token):
            self.remember(token, token)
            self.emit(ops.Await, token=token)

    def has_waited_for(self, token: str) -> bool:
        return self.recall(token) is not None

    # Control flow

    def jump(self, to: Label, unless: Operand | Symbol = 0) -> None:
        """Go to a label, unless the operand is non-zero."""
        jump = self.make(ops.Jump, to=0, unless=unless, source=self.current_line())
        self._append(Branch(jump, to))

    def place(self, label: Label) -> None:
        """Make a label stand for the next op."""
        self._append(label)

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """Enclose code that may not run, so that later code relies on nothing that it did."""
        self._blocks.append({})
        yield
        self._blocks.pop()

    @contextlib.contextmanager
    def branch(self, condition: Operand | Symbol) -> Iterator[Label]:
        """Enclose code that runs only if `condition` is non-zero. Gives the label after it."""
        end = Label()
        self.jump(end, unless=condition)
        with self.block():
            yield end
        self.place(end)

    def program(self, role: str | None = None) -> tuple[ops.Op, ...]:
        """Return the ops of `role` and those of every role, with their jumps resolved."""
        places: dict[Label, int] = {}
        items: list[ops.Op | Branch] = []
        for owner, item in self._items:
            if isinstance(item, Label):
                places[item] = len(items)
            elif owner in (None, role):
                items.append(item)
        places[self.exit] = len(items)
        return tuple(
            item.jump.model_copy(update={"to": places[item.to]})
            if isinstance(item, Branch)
            else item
            for item in items
        )

    def _append(self, item: Item) -> None:
        self._items.append((self.role, item))
