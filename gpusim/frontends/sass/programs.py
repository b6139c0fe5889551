"""Finds NVIDIA's programs, which come with the `cuda` extra, with Triton, or with CUDA itself."""

import importlib.util
import shutil
from pathlib import Path

from gpusim.support.diagnostics import InputError

INSTALL = 'pip install "gpusim[cuda]"'
_PLACES = (
    ("nvidia", "cu13/bin/{}"),
    ("triton", "backends/nvidia/bin/{}-blackwell"),  # the newer, where Triton has two
    ("triton", "backends/nvidia/bin/{}"),
)


def find_program(name: str, purpose: str) -> str:
    """Return a program's path, or raise an InputError that says how to install it."""
    for package, place in _PLACES:
        spec = importlib.util.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            if program := shutil.which(Path(folder, place.format(name))):
                return str(program)
    if program := shutil.which(name):
        return str(program)
    raise InputError(f"{purpose} needs {name}: {INSTALL}")
