"""`from_cuda`: a launch that is written in Python."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpusim.frontends.cuda.arguments import Argument, argument_of, bind, form_of
from gpusim.frontends.cuda.code import SUFFIXES, Code, Compiled
from gpusim.frontends.cuda.launch import launch_workload
from gpusim.frontends.cuda.names import short_name
from gpusim.frontends.cuda.source import Source
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, read_text
from gpusim.trace.workload import Workload


def from_cuda(
    source: PathLike,
    name: str,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    *args: Any,
    smem_bytes: int = 0,
    cluster: int | Sequence[int] | None = None,
) -> Workload:
    """Return the CUDA launch `name<<<grid, block, smem_bytes>>>(*args)` as a workload.

    The code is compiled for whichever GPU the workload is simulated on, so none need be present.
    The compiler's errors, and arguments that do not suit the kernel, are raised then.

    Args:
        source: CUDA C++ as text, or a `.cu`, `.ptx` or `.cubin` file.
        name: The kernel: plain, mangled, or a template's instance such as `"scale<float, 4>"`.
        grid: The number of CTAs along up to three axes.
        block: The number of a CTA's threads along up to three axes.
        *args: The kernel's arguments. A pointer is a tensor as for `from_triton`, or None. A number
            is converted to its parameter's type. A struct is a tuple of its members, bytes, a
            `ctypes.Structure` or a NumPy record. A `CUtensorMap` is a `TensorMap`.
        smem_bytes: The dynamic shared memory of a CTA.
        cluster: The number of a cluster's CTAs along up to three axes. By default it is what the
            kernel was compiled for, or 1.

    Raises:
        InputError: A file cannot be read, a size is not valid, or an argument is of no known kind.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"name must be the kernel's name, not {name!r}")
    shown = short_name(name)
    arguments = tuple(_argument(shown, number, x) for number, x in enumerate(args, 1))
    return launch_workload(
        shown,
        _code(source, name, arguments),
        lambda binary, arch: bind(shown, binary.signature, arguments, arch),
        {"grid": grid, "block": block, "cluster": cluster, "smem_bytes": smem_bytes},
    )


def _argument(kernel: str, number: int, given: Any) -> Argument:
    try:
        return argument_of(given)
    except InputError as error:
        raise InputError(f"argument {number} of {kernel}: {error}") from None


def _code(source: object, name: str, arguments: tuple[Argument, ...]) -> Code:
    if isinstance(source, str) and any(sign in source for sign in '{"\n'):
        return Source(source, None, name, form_of(arguments))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"source must be CUDA C++ or a file, not {type(source).__name__}")
    path = Path(source)
    if path.suffix.lower() in SUFFIXES:
        return Compiled.read(path, name)
    if path.suffix.lower() not in (".cu", ".cuh"):
        raise InputError(f"{path} is neither CUDA C++ text nor a .cu, .ptx or .cubin file")
    return Source(read_text(path), path.absolute(), name, form_of(arguments))
