"""The releases of each language's compiler that gpusim works with."""

import contextlib
import importlib.metadata
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpusim.support.diagnostics import InputError
from gpusim.support.files import read_text


class Compiler(NamedTuple):
    """A language's compiler. gpusim uses its internals, so only tested releases are taken."""

    language: str
    module: str
    """What a program imports."""
    distribution: str
    extra: str
    releases: tuple[str, ...]
    """The leading numbers of each supported version: "4.9" stands for 4.9.0, 4.9.1 and so on."""

    def require(self) -> None:
        """Raise an InputError that says what to install, unless a supported release is there."""
        install = f'pip install "gpusim[{self.extra}]"'
        try:
            version = importlib.metadata.version(self.distribution)
        except importlib.metadata.PackageNotFoundError:
            raise InputError(f"{self.language} kernels need their compiler: {install}") from None
        if not any(re.match(rf"{re.escape(x)}(?!\d)", version) for x in self.releases):
            raise InputError(
                f"{self.distribution} {version} is not supported; gpusim works with "
                f"{', '.join(self.releases)}: {install}"
            )


CUTE = Compiler("CuTe DSL", "cutlass", "nvidia-cutlass-dsl", "cute", ("4.6", "4.7", "4.8", "4.9"))
TILELANG = Compiler("TileLang", "tilelang", "tilelang", "tilelang", ("0.1.15", "0.1.16"))
CUTILE = Compiler("cuTile", "cuda.tile", "cuda-tile", "cutile", ("1.7", "1.8", "1.9"))
COMPILERS = CUTE, TILELANG, CUTILE


@contextlib.contextmanager
def explaining(path: Path) -> Iterator[None]:
    """If a user's file fails, and a compiler that it imports is missing or unsupported, say so."""
    try:
        yield
    except InputError as error:
        if error.__cause__ is None:  # The file did not even run.
            raise
        imported = re.findall(r"^\s*(?:from|import) ([\w.]+)", read_text(path), re.MULTILINE)
        try:
            for compiler in COMPILERS:
                if any(f"{name}.".startswith(f"{compiler.module}.") for name in imported):
                    compiler.require()
        except InputError as cause:
            raise InputError(f"{error}\n{cause}") from None
        raise
