"""The releases of each language's compiler that gpusim works with."""

import importlib.metadata
import re
from typing import NamedTuple

from gpusim.support.diagnostics import InputError


class Compiler(NamedTuple):
    """A language's compiler. gpusim uses its internals, so only tested releases are taken."""

    language: str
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
