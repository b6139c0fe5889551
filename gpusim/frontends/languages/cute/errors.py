"""Turns what CuTe DSL raises into an InputError, with the cause and the user's line."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

import cutlass
from cutlass.base_dsl.common import DSLBaseError

from gpusim.support.diagnostics import GpusimError, InputError
from gpusim.support.user_code import is_users_file

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """The user's own Python runs as the function is traced, so an error can be of any class."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except GpusimError:
        raise
    except Exception as error:
        raise InputError(f"{name}: {_place(error)}{_cause(error)}") from error


def _cause(error: BaseException) -> str:
    if not isinstance(error, DSLBaseError):
        return _COLOUR.sub("", str(error)).strip() or type(error).__name__
    cause = _COLOUR.sub("", str(error.message)).strip()
    deeper = _cause(error.cause) if isinstance(error.cause, Exception) else ""
    return cause if deeper in cause else f"{cause}: {deeper}"


def _place(error: BaseException) -> str:
    """Return the innermost line of the user's that led to an error, if there is one."""
    if error.__cause__ and (place := _place(error.__cause__)):
        return place
    lines = [(x.filename, x.lineno) for x in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, DSLBaseError) and error.filename and error.line:
        lines.append((error.filename, error.line))
    for file, line in reversed(lines):
        if is_users_file(file, cutlass):
            return f"{Path(file).name}:{line}: "
    return ""
