"""Calls NVIDIA's assembler and compiler, neither of which needs a GPU."""

import functools
import importlib
import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from gpusim.support.diagnostics import InputError

_INSTALL = 'pip install "gpusim[cuda]"'
_TRITONS_ASSEMBLERS = ("backends/nvidia/bin/ptxas-blackwell", "backends/nvidia/bin/ptxas")
_SHOWN_LINES = 30
_INTEGERS = "".join(
    f"using cuda::std::{sign}int{size}_t;" for sign in ("", "u") for size in (8, 16, 32, 64, "ptr")
)
_STANDARD_HEADERS = {
    **dict.fromkeys(("stdint.h", "cstdint"), f"#include <cuda/std/cstdint>\n{_INTEGERS}"),
    **dict.fromkeys(("float.h", "cfloat"), "#include <cuda/std/cfloat>"),
    **dict.fromkeys(("limits.h", "climits"), "#include <cuda/std/climits>"),
    **dict.fromkeys(("math.h", "cmath"), "#define INFINITY __int_as_float(0x7f800000)"),
    **dict.fromkeys(("stddef.h", "cstddef", "stdlib.h", "cstdlib", "stdio.h", "cstdio"), ""),
    **dict.fromkeys(("assert.h", "cassert", "cuda_runtime.h"), ""),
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


def _library(name: str) -> Any:
    """Return the bindings of a library, or None if they or the library are not installed."""
    try:
        importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)
        return importlib.import_module(f"cuda.bindings.{name.lower()}")
    except (ImportError, RuntimeError):
        return None


@functools.lru_cache(64)
def assemble(ptx: str, target: str) -> bytes:
    """Return the cubin of PTX for a target such as "sm_90a". Raises CompileError."""
    if linker := _library("nvJitLink"):
        return _link(linker, ptx.encode(), target)
    triton = importlib.util.find_spec("triton")
    for folder in (triton and triton.submodule_search_locations) or ():
        for place in _TRITONS_ASSEMBLERS:
            if program := shutil.which(Path(folder, place)):
                return _run_ptxas(str(program), ptx.encode(), target)
    raise InputError(f"assembling PTX needs nvJitLink: {_INSTALL}")


def _link(linker: Any, ptx: bytes, target: str) -> bytes:
    options = [f"-arch={target}", "-lineinfo", "-no-cache"]
    handle = linker.create(len(options), options)
    try:
        linker.add_data(handle, linker.InputType.PTX, ptx, len(ptx), "kernel.ptx")
        linker.complete(handle)
        cubin = bytearray(linker.get_linked_cubin_size(handle))
        linker.get_linked_cubin(handle, cubin)
        return bytes(cubin)
    except linker.nvJitLinkError as error:
        log = bytearray(linker.get_error_log_size(handle))
        linker.get_error_log(handle, log)
        raise CompileError.of(log.strip(b"\0") or str(error).encode()) from None
    finally:
        linker.destroy(handle)


def _run_ptxas(program: str, ptx: bytes, target: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="gpusim-") as folder:
        Path(folder, "kernel.ptx").write_bytes(ptx)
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
    nvrtc = _library("nvrtc")
    if not nvrtc:
        raise InputError(f"compiling CUDA C++ needs NVRTC: {_INSTALL}")
    options = [f"-arch={target}", "-lineinfo", "-std=c++20", "-default-device", "-w"]
    options += [f"-I{folder}" for folder in (Path(path).parent, *_header_folders())]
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


def _header_folders() -> list[str]:
    find = importlib.import_module("cuda.pathfinder").find_nvidia_header_directory
    folders = [find("cudart"), find("cccl")]
    if not all(folders):
        raise InputError(f"compiling CUDA C++ needs CUDA's headers: {_INSTALL}")
    return folders
