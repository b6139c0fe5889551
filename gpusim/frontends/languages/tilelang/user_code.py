"""Runs users' code that makes TileLang kernels, which TileLang itself does only on a GPU."""

import contextlib
from collections.abc import Iterator

from gpusim.arch import Arch
from gpusim.frontends.languages.releases import TILELANG
from gpusim.support.diagnostics import InputError

_MISSED = ("No registered target detector", "no GPU is available")
"""What is said if TileLang is to compile where there is no GPU."""
_ADVICE = (
    "TileLang found no GPU. Make its kernel inside the @gpusim.kernel function, and choose one of "
    "NVIDIA's GPUs; or give gpusim.from_tilelang the @tilelang.jit function and its arguments."
)


def seeing(arch: Arch) -> contextlib.AbstractContextManager[None]:
    """Make TileLang find a GPU, if it can. The code may well not use TileLang at all."""
    try:
        TILELANG.require()
    except InputError:
        return contextlib.nullcontext()
    from gpusim.frontends.languages.tilelang.target import aimed_at

    return aimed_at(arch) if arch.warp else contextlib.nullcontext()


@contextlib.contextmanager
def advising() -> Iterator[None]:
    """Add advice to the error of a user's file, if TileLang lacked a GPU for it."""
    try:
        yield
    except InputError as error:
        if not any(words in str(error) for words in _MISSED):
            raise
        raise InputError(f"{error}\n{_ADVICE}") from None
