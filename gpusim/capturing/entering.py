"""The two public functions, which import PyTorch only when they are called."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.capturing.recorder import Recorder
from gpusim.kernels.programs.program import Program
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import GpusimError, InputError

TESTED = ((2, 11), (2, 16))
"""The oldest and the newest release of PyTorch that are known to work."""

_active: list[Recorder] = []


@contextlib.contextmanager
def virtual_gpu(
    arch: ArchLike = DEFAULT_ARCH, values: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Make PyTorch and Triton see one GPU within the block, although none need be present.

    Tensors on "cuda" then have real shapes, strides and addresses, but no memory. Their values are
    computed on the CPU when something depends on them, unless they are floats of over 16 MB.
    They cannot be used after the block, when everything is put back.

    Args:
        arch: The GPU, as a name, an arch file or an Arch.
        values: Numbers or arrays to use where a value cannot be known, under the names that a
            result's `assumptions` give, such as `{"model.py:42": 7}`.

    Raises:
        InputError: PyTorch is missing or is a release that fails, or a virtual GPU is in use.
    """
    if not isinstance(values, Mapping | None):
        raise InputError('values must be a dict, such as {"model.py:42": 7}')
    with entered(as_arch(arch), values or {}):
        yield


@contextlib.contextmanager
def entered(arch: Arch, values: Mapping[str, Any]) -> Iterator[Recorder]:
    if _active:
        raise InputError("a virtual GPU is in use already; leave it before entering another")
    recorder = Recorder(arch, values)
    version = _torch_version()
    with contextlib.ExitStack() as stack:
        try:
            from gpusim.capturing import virtual

            stack.enter_context(virtual.gpu(recorder))
        except GpusimError:
            raise
        except Exception as error:
            raise InputError(f"{_unsupported(version)} ({error!r})") from error
        _active.append(recorder)
        stack.callback(_active.clear)
        try:
            yield recorder
        except Exception as error:
            if _release(version) > TESTED[1]:
                error.add_note(f"gpusim: this may be because {_unsupported(version)}")
            raise


def capture(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Program:
    """Call `function(*args, **kwargs)` once, and return every launch that it makes.

    Call it within `virtual_gpu`. As on a real GPU, a first call may do more than later ones, such
    as to make an optimiser's state; to leave that out, call the function once before.

    Returns:
        A workload, for `simulate` and `sweep`.

    Raises:
        InputError: There is no virtual GPU, or `function` cannot be called. Whatever the function
            raises is passed on.
    """
    if not _active:
        raise InputError('call capture within `with gpusim.virtual_gpu("h100"):`')
    if not callable(function):
        raise InputError(
            f"capture takes a function and its arguments, not {type(function).__name__}"
        )
    with _active[0].recording() as take:
        function(*args, **kwargs)
    name = getattr(function, "__name__", type(function).__name__)
    return Program._of(take.finished("program" if name == "<lambda>" else name))


def _torch_version() -> str:
    try:
        version = str(importlib.import_module("torch").__version__)
    except ImportError:
        raise InputError('this needs PyTorch: pip install ".[torch]" in gpusim\'s clone') from None
    if _release(version) < TESTED[0]:
        raise InputError(_unsupported(version))
    return version


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def _unsupported(version: str) -> str:
    oldest, newest = (".".join(map(str, release)) for release in TESTED)
    return f"the virtual GPU does not work with PyTorch {version}; use {oldest} to {newest}"
