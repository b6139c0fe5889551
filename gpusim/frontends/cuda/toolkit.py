"""Calls NVIDIA's assembler and compiler, neither of which needs a GPU."""

import functools
import importlib
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from gpusim.frontends.sass.programs import INSTALL, find_program
from gpusim.support.diagnostics import InputError

_SHOWN_LINES = 30
_INFINITY = "(__builtin_bit_cast(float,0x7f800000))"
_OPTIONS = ("-lineinfo", "-std=c++20", "-default-device", "-w", f"-DINFINITY={_INFINITY}")
_INTEGERS = "".join(
    f"using cuda::std::{sign}int{size}_t;" for sign in ("", "u") for size in (8, 16, 32, 64, "ptr")
)
_AS_STD = "#include <cuda/std/{}>\nnamespace std {{ using namespace ::cuda::std; }}"
_STANDARD_HEADERS = {
    **{name: _AS_STD.format(name) for name in ("limits", "type_traits", "utility")},
    **dict.fromkeys(("stdint.h", "cstdint"), _AS_STD.format("cstdint") + _INTEGERS),
    **dict.fromkeys(("float.h", "cfloat"), "#include <cuda/std/cfloat>"),
    **dict.fromkeys(("limits.h", "climits"), "#include <cuda/std/climits>"),
    **dict.fromkeys(("stddef.h", "cstddef", "stdlib.h", "cstdlib", "stdio.h", "cstdio"), ""),
    **dict.fromkeys(("math.h", "cmath", "assert.h", "cassert", "cuda_runtime.h"), ""),
}
"""NVRTC has no host headers. It has most of what kernels take from these built in."""


class Output(NamedTuple):
    cubin: bytes
    symbols: list[str]
    """The mangled name for each expression."""


class CompileError(InputError):
    """NVIDIA's tools refused the code. The message is their log."""

    @classmethod
    def of(cls, log: bytes | bytearray) -> "CompileError":
        lines = log.decode(errors="replace").rstrip("\0").strip().splitlines()
        if len(lines) > _SHOWN_LINES:
            lines[_SHOWN_LINES:] = [f"and {len(lines) - _SHOWN_LINES} more lines"]
        return cls("\n".join(lines))


@functools.lru_cache(64)
def assemble(ptx: str, target: str) -> bytes:
    """Return the cubin of PTX for a target such as "sm_90a". Raises CompileError."""
    program = find_program("ptxas", "assembling PTX")
    with tempfile.TemporaryDirectory(prefix="gpusim-") as folder:
        Path(folder, "kernel.ptx").write_bytes(ptx.encode())
        command = [program, f"-arch={target}", "-lineinfo", "kernel.ptx", "-o", "kernel.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True)
        if done.returncode:
            raise CompileError.of(done.stderr)
        return Path(folder, "kernel.cubin").read_bytes()


@functools.lru_cache(64)
def compile_source(text: str, path: str, target: str, expressions: tuple[str, ...]) -> Output:
    """Compile CUDA C++ as if it were the file at `path`. Raises CompileError.

    Each of the `expressions` names a kernel, and instantiates it if it is a template.
    """
    nvrtc = _nvrtc()
    options = [f"-arch={target}", *_OPTIONS]
    options += [f"-I{folder}" for folder in (Path(path).parent, *header_folders())]
    names = [name.encode() for name in _STANDARD_HEADERS]
    headers = [f"#pragma once\n{x}\n".encode() for x in _STANDARD_HEADERS.values()]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), path.encode(), len(names), headers, names)
    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
        if status:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise CompileError.of(log.strip(b"\0") or status.name.encode())
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        symbols = [nvrtc.nvrtcGetLoweredName(program, x.encode())[1] for x in expressions]
        return Output(bytes(cubin), [symbol.decode() for symbol in symbols])
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _nvrtc() -> Any:
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()  # loads the library
    except (ImportError, RuntimeError):
        raise InputError(f"compiling CUDA C++ needs NVRTC: {INSTALL}") from None
    return nvrtc


def header_folders() -> list[str]:
    find = importlib.import_module("cuda.pathfinder").find_nvidia_header_directory
    folders = [find("cudart"), find("cccl")]
    if not all(folders):
        raise InputError(f"compiling CUDA C++ needs CUDA's headers: {INSTALL}")
    return folders
