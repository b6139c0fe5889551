"""Keeps the user's lines on statements while TileLang lowers them."""

import contextlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from unittest import mock

import tilelang
from tilelang import tvm
from tilelang.ir import get_stmt_span, set_stmt_span
from tilelang.language.eager.builder import Builder

_NAMES_EVERY_LINE = hasattr(tilelang.env, "TILELANG_EMIT_LINE_DIRECTIVES")
"""Before 0.1.16, only the first line of a statement's CUDA can name its line of Python."""
CONFIGS = {"tl.emit_line_directives": 2 if _NAMES_EVERY_LINE else True}
_AFTER_PIPELINING = "tl.LayoutInference"
_NO_LINE = '#line 1 "<tilelang-generated>"'
_TILELANG = os.path.dirname(tilelang.__file__) + os.sep
_set_line = Builder.set_fileline


def set_users_line(builder: Any, path: str, line: int, name: str) -> None:
    """Stand for `Builder.set_fileline`, so that TileLang's macros have their caller's line."""
    if path.startswith(_TILELANG) and builder.macro_fileline_stack:
        path, line, _ = builder.macro_fileline_stack[-1]
    _set_line(builder, path, line, name)


def completed(source: str) -> str:
    """Give a line to the CUDA that has none: its kernel's first, or else the last one named."""
    if not _NAMES_EVERY_LINE:
        return "\n".join(_with_repeated_directives(source.split("\n")))
    kernels = re.split(rf'(?={_NO_LINE}\nextern "C")', source)
    firsts = [re.search(r'^#line \d+ "[^<].*', x, re.M) for x in kernels]
    pairs = zip(kernels, firsts, strict=True)
    return "".join(x.replace(_NO_LINE, first[0]) if first else x for x, first in pairs)


def _with_repeated_directives(lines: list[str]) -> Iterator[str]:
    directive = ""
    for earlier, line in itertools.pairwise(["", *lines]):
        if line.lstrip().startswith("#line "):
            directive = line
        elif directive and earlier != directive and not earlier.endswith("\\"):
            yield directive
        yield line


@contextlib.contextmanager
def kept(func: Any) -> Iterator[Any]:
    """Yield an instrument for the passes that lower a PrimFunc."""
    spans = defaultdict(list)
    for statement in _statements(func):
        if span := get_stmt_span(statement):
            spans[_buffers(statement)].append(span)
    # Without spans of their own, TileLang's macros take that of the op which they expand.
    with mock.patch.dict(os.environ, TILELANG_ENABLE_IR_SPAN="0"):
        yield _Restorer({buffers: itertools.cycle(x) for buffers, x in spans.items() if buffers})


@tvm.ir.instrument.pass_instrument
class _Restorer:
    """Gives their lines back to the statements that pipelining has rebuilt.

    Such a statement is known by its buffers. A wait that was added gets the line that it holds up.
    """

    def __init__(self, spans: dict[tuple[str, ...], Iterator[Any]]) -> None:
        self._spans = spans

    def run_before_pass(self, module: Any, info: Any) -> None:
        if info.name != _AFTER_PIPELINING:
            return
        statements = [x for func in module.functions.values() for x in _statements(func)]
        for statement in statements:
            if not get_stmt_span(statement) and (spans := self._spans.get(_buffers(statement))):
                set_stmt_span(statement, next(spans))
        for later, statement in itertools.pairwise(reversed(statements)):
            if _is_wait(statement) and not get_stmt_span(statement) and get_stmt_span(later):
                set_stmt_span(statement, get_stmt_span(later))


def _statements(func: Any) -> list[Any]:
    return _nodes(func.body, tvm.tirx.Evaluate, tvm.tirx.BufferStore)


def _buffers(statement: Any) -> tuple[str, ...]:
    accesses = _nodes(statement, tvm.tirx.BufferLoad, tvm.tirx.BufferStore)
    names = (str(x.buffer.name) for x in accesses if "barrier" not in x.buffer.scope())
    return tuple(dict.fromkeys(names))


def _is_wait(statement: Any) -> bool:
    op = getattr(statement.value, "op", None)
    return "wait" in getattr(op, "name", "")


def _nodes(root: Any, *kinds: type) -> list[Any]:
    found: list[Any] = []
    tvm.tirx.stmt_functor.post_order_visit(root, found.append)
    return [node for node in found if isinstance(node, kinds)]
