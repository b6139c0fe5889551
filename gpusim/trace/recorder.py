"""The builder's emitter: it records a kernel while the user's Python function runs."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from gpusim.support.diagnostics import InputError
from gpusim.support.files.validation import invalid
from gpusim.trace import ops
from gpusim.trace.emitter import Branch, Emitter, Item, Label, N, RowProgram
from gpusim.trace.fields import Operand
from gpusim.trace.model import MAX_OPS
from gpusim.trace.source_lines import source_of
from gpusim.trace.values import Int, Value, constant

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_PLUMBING = (
    *(os.path.join(_PACKAGE, part) for part in ("trace", "layout", "support")),
    contextlib.__file__,
)
"""Code under these paths runs on a kernel's behalf, so no op is attributed to it."""


@dataclass
class Rows:
    """A region whose per-row code is being recorded. Only `valid` of its rows are touched."""

    count: int
    valid: Int
    program: RowProgram


def caller() -> str:
    """Return the file and line of the kernel's own code that is running."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_PLUMBING):
        frame = frame.f_back
    return source_of(frame.f_code.co_filename, frame.f_lineno) if frame else ""


class Recorder(Emitter[Value]):
    """Takes a `Value` wherever an op has an operand, and reports mistakes in the user's terms."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: Rows | None = None
        """The region that is being gathered, if any."""

    def current_line(self) -> str:
        return caller()

    def operand(self, value: Int) -> Operand:
        """Return the operand for a value, after waiting for the load that brings it."""
        if not isinstance(value, Value):
            return constant(value)
        if value.emitter is not self:
            raise InputError("this value belongs to another kernel")
        if value.token:
            self.wait_for(value.token)
        return value.register

    def make(self, node: Callable[..., N], /, **fields: Any) -> N:
        plain = {k: self.operand(v) if isinstance(v, Value) else v for k, v in fields.items()}
        try:
            return node(**plain)
        except ValidationError as error:
            for problem in error.errors():
                name = str(problem["loc"][0]) if problem["loc"] else ""
                if isinstance(fields.get(name), Value):
                    raise InputError(f"{name} must be a constant, not a traced value") from None
            raise invalid(error, str(fields.get("op", node.__name__.lower()))) from None

    @contextlib.contextmanager
    def gathering(self, count: int, valid: Int) -> Iterator[Rows]:
        """Enclose the arithmetic that a region of `count` rows repeats for each of them."""
        self.row_program = RowProgram()
        self.rows = Rows(count, valid, self.row_program)
        try:
            yield self.rows
        finally:
            self.rows = None
            self.row_program = None

    def take_back(self, label: Label) -> bool:
        """Remove a label if nothing has been recorded since it was placed, and say if it was."""
        if not self._items or self._items[-1][1] is not label:
            return False
        self._items.pop()
        return True

    def can_end_since(self, label: Label) -> bool:
        """Tell whether the code after `label` exits, or changes a variable from before it."""
        items = [item for _, item in self._items]
        start = next(at for at, item in enumerate(items) if item is label)
        earlier = {item.target for item in items[:start] if isinstance(item, ops.Arith)}
        return any(
            (isinstance(item, ops.Arith) and item.target in earlier)
            or (isinstance(item, Branch) and item.to is self.exit)
            for item in items[start:]
        )

    def program(self, role: str | None = None) -> tuple[ops.Op, ...]:
        if len(self._blocks) > 1:
            raise InputError(
                "a k.range loop was left by `break` or `return`; use k.while_ or k.exit instead"
            )
        return super().program(role)

    def _append(self, item: Item) -> None:
        if len(self._items) >= MAX_OPS:
            raise InputError(f"a kernel has at most {MAX_OPS:,} ops; loop with k.range, not range")
        super()._append(item)
