"""Collects the ops of a kernel while its Python function runs, and resolves control flow."""

import contextlib
import inspect
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ValidationError

from gpusim.support.diagnostics import InputError
from gpusim.support.files.validation import invalid
from gpusim.trace import ops
from gpusim.trace.fields import Node
from gpusim.trace.model import MAX_OPS
from gpusim.trace.source_lines import source_of
from gpusim.trace.values import Int, Value, constant

N = TypeVar("N", bound=Node)

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_PLUMBING = (
    *(os.path.join(_PACKAGE, part) for part in ("trace", "layout", "support")),
    contextlib.__file__,
)


class Label:
    """A place that jumps can name before it is known."""


@dataclass
class _Branch:
    jump: ops.Jump
    to: Label


@dataclass
class Rows:
    """The region whose per-row expressions are being traced."""

    count: int
    valid: Int
    program: list[ops.Arith | ops.Lookup]


def caller() -> str:
    """The file and line of the kernel's own code that is running."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_PLUMBING):
        frame = frame.f_back
    return source_of(frame.f_code.co_filename, frame.f_lineno) if frame else ""


class Recorder:
    def __init__(self) -> None:
        self.role: str | None = None
        self.rows: Rows | None = None
        self.exit = Label()
        self._items: list[tuple[str | None, ops.Op | Label | _Branch]] = []
        self._registers = itertools.count()
        self._awaited: list[set[str]] = [set()]

    def new_register(self) -> str:
        return f"r{next(self._registers)}"

    def operand(self, value: Int) -> int | str:
        """The operand for a value, after waiting for the load that brings it."""
        if not isinstance(value, Value):
            return constant(value)
        if value.recorder is not self:
            raise InputError("this value belongs to another kernel")
        if value.token and not any(value.token in block for block in self._awaited):
            self._awaited[-1].add(value.token)
            self._add(ops.Await(token=value.token, source=caller()))
        return value.register

    def make(self, node: Callable[..., N], /, **fields: Any) -> N:
        """A node of the trace, with operands in place of values."""
        plain = {k: self.operand(v) if isinstance(v, Value) else v for k, v in fields.items()}
        try:
            return node(**plain)
        except ValidationError as error:
            for problem in error.errors():
                if isinstance(fields.get(key := str(next(iter(problem["loc"]), ""))), Value):
                    raise InputError(f"{key} must be a constant, not a traced value") from None
            raise invalid(error, str(fields.get("op", node.__name__.lower()))) from None

    def emit(self, kind: Callable[..., ops.Op], /, **fields: Any) -> None:
        op = self.make(kind, source=caller(), **fields)
        if self.rows and isinstance(op, ops.Arith | ops.Lookup):
            self.rows.program.append(op)
        else:
            self._add(op)

    def assign(self, register: str, value: Int) -> None:
        self.emit(ops.Arith, target=register, operator="+", a=value, b=0)

    def jump(self, to: Label, unless: Int = 0) -> None:
        self._add(_Branch(self.make(ops.Jump, to=0, unless=unless, source=caller()), to))

    def place(self, label: Label) -> None:
        self._add(label)

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """Code that may not run, so that its waits do not count outside it."""
        self._awaited.append(set())
        yield
        self._awaited.pop()

    def reopen(self, label: Label | None) -> bool:
        """Take back `label` if it was the last thing placed."""
        if not self._items or self._items[-1][1] is not label:
            return False
        self._items.pop()
        return True

    def can_end_since(self, label: Label) -> bool:
        """Whether the code after `label` exits, or changes a variable from before it."""
        items = [item for _, item in self._items]
        start = next(at for at, item in enumerate(items) if item is label)
        earlier = {item.target for item in items[:start] if isinstance(item, ops.Arith)}
        return any(
            (isinstance(item, ops.Arith) and item.target in earlier)
            or (isinstance(item, _Branch) and item.to is self.exit)
            for item in items[start:]
        )

    def program(self, role: str) -> tuple[ops.Op, ...]:
        """A role's ops, among those written outside any role."""
        if len(self._awaited) > 1:
            raise InputError(
                "a k.range loop was left by `break` or `return`; use k.while_ or k.exit instead"
            )
        places: dict[Label, int] = {}
        items: list[ops.Op | _Branch] = []
        for owner, item in [*self._items, (None, self.exit)]:
            if isinstance(item, Label):
                places[item] = len(items)
            elif owner in (None, role):
                items.append(item)
        return tuple(
            item.jump.model_copy(update={"to": places[item.to]})
            if isinstance(item, _Branch)
            else item
            for item in items
        )

    def _add(self, item: ops.Op | Label | _Branch) -> None:
        if len(self._items) >= MAX_OPS:
            raise InputError(f"a kernel has at most {MAX_OPS:,} ops; loop with k.range, not range")
        self._items.append((self.role, item))
