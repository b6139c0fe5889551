"""Reports what TileLang raises as bad input, at the user's line."""

import contextlib
import re
import traceback
from collections.abc import Iterator

import tilelang
import tvm_ffi

from gpusim.frontends.cuda.toolkit import CompileError
from gpusim.support.diagnostics import GpusimError, InputError
from gpusim.support.user_code import is_users_file

_LOG = re.compile(r"\nCompilation error:\n(.*?)\n(?:Command|Options): ", re.S)
"""TileLang wraps the CUDA compiler's log in the whole source and the command line."""


@contextlib.contextmanager
def reported(problem: str, place: str) -> Iterator[None]:
    """Turn any failure into an InputError at the user's innermost line, or else at `place`."""
    try:
        yield
    except GpusimError:
        raise
    except Exception as error:
        raise InputError(f"{_users_line(error) or place}: {problem}: {_cause(error)}") from error


def place_of(function: object) -> str:
    """Return the file and the line at which a Python function starts."""
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else "TileLang"


def _users_line(error: Exception) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_users_file(frame.filename, tilelang, tvm_ffi):
            return f"{frame.filename}, line {frame.lineno}"
    return ""


def _cause(error: Exception) -> str:
    if log := _LOG.search(str(error)):
        return f"\n{CompileError.of(log[1].encode())}"
    return f"{type(error).__name__}: {str(error).strip()}"
