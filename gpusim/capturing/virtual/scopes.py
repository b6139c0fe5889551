"""Finds where the program is: in which `nn.Module`, and on which line of its own code."""

import bisect
import os
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch

_CALL = torch.nn.Module._call_impl.__code__
_NOT_THE_PROGRAM = (
    os.path.dirname(torch.__file__) + os.sep,
    str(Path(__file__).parents[2]) + os.sep,
    "<",
)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def line() -> str:
    """Name the innermost line that is neither PyTorch's nor gpusim's, as in `model.py:42`."""
    own = (x for x in _frames() if not x.f_code.co_filename.startswith(_NOT_THE_PROGRAM))
    frame = next(own, None)
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else "program"


def is_compiled() -> bool:
    """Say whether the caller runs under a wrapper that Inductor wrote."""
    return any("_inductor" in x.f_code.co_filename for x in _frames())


class Modules:
    """Reads modules off the call stack, since hooks would change what `torch.compile` does."""

    def __init__(self) -> None:
        self._names: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()
        self._numbers: list[int] = []
        self._scopes: list[str] = []
        """The module in which each of autograd's nodes was made, by their ascending numbers."""

    def current(self) -> str:
        """Name the module that is running or, in a backward pass, the one that made the node."""
        if (node := torch._C._current_autograd_node()) is not None:
            at = bisect.bisect_left(self._numbers, node._sequence_nr())
            return self._scopes[at] if at < len(self._scopes) else ""
        name = self._running()
        number = torch._C._autograd._get_sequence_nr() - 1
        if not self._numbers or number > self._numbers[-1]:
            self._numbers.append(number)
            self._scopes.append(name)
        return name

    def _running(self) -> str:
        modules = [x.f_locals["self"] for x in _frames() if x.f_code is _CALL]
        if not modules:
            return ""
        root = modules[-1]
        if root not in self._names:
            kind = type(getattr(root, "_orig_mod", root)).__name__
            self._names[root] = {
                id(module): name.replace("._orig_mod", "")
                for name, module in root.named_modules(prefix=kind)
            }
        names = self._names[root]
        return next(names[id(module)] for module in modules if id(module) in names)
