"""Runs users' Python, and reports its mistakes as bad input."""

import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from gpusim.support.diagnostics import GpusimError, InputError, KernelError
from gpusim.support.files import read_text

T = TypeVar("T")

_GPUSIM = Path(__file__).parents[1]
_STANDARD_LIBRARY = Path(traceback.__file__).parent


def run_file(path: Path) -> dict[str, Any]:
    """Run a Python file, and return the names that it defines."""
    read_text(path)  # for its clear error, if the file cannot be read
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # so that it can import its neighbours
    return blaming(path, lambda: runpy.run_path(str(path), run_name=path.stem))


def blaming(path: Path, action: Callable[[], T]) -> T:
    """Run a user's code, and report an exception as bad input at its line of `path`."""
    try:
        return action()
    except KernelError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        if not lines and isinstance(error, InputError) and str(error).startswith(f"{path}, line"):
            raise
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        kind = "" if isinstance(error, GpusimError) else f"{type(error).__name__}: "
        notes = "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))
        raise InputError(f"{place}: {kind}{error}{notes}") from error


def is_users_file(file: str, *libraries: ModuleType) -> bool:
    """Tell whether a traceback's file is outside gpusim, the standard library and these others."""
    path = Path(file)
    packages = _GPUSIM, *(Path(str(library.__file__)).parent for library in libraries)
    is_library = path.parent == _STANDARD_LIBRARY or any(map(path.is_relative_to, packages))
    return path.is_file() and not is_library
