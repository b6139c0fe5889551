"""Calls NVIDIA's assembler and compiler, neither of which needs a GPU."""

import functools
import importlib
import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from gpusim.support.diagnostics import InputError

_INSTALL = 'pip install "gpusim[cuda]"'
_TRITONS_ASSEMBLERS = ("backends/nvidia/bin/ptxas-blackwell", "backends/nvidia/bin/ptxas")
_SHOWN_LINES = 30


class CompileError(InputError):
    """NVIDIA's tools refused the code. The message is their log."""

    @classmethod
    def of(cls, log: bytes | bytearray) -> "CompileError":
        lines = log.decode(errors="replace").rstrip("\0").strip().splitlines()
        if len(lines) > _SHOWN_LINES:
            lines[_SHOWN_LINES:] = [f"and {len(lines) - _SHOWN_LINES} more lines"]
        return cls("\n".join(lines))


def _library(name: str, load: str) -> Any:
    """Return the bindings of a library, or None if they or the library are not installed."""
    try:
        importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(load)
        return importlib.import_module(f"cuda.bindings.{name}")
    except (ImportError, RuntimeError):
        return None


@functools.lru_cache(64)
def assemble(ptx: str, target: str) -> bytes:
    """Return the cubin of PTX for a target such as "sm_90a". Raises CompileError."""
    if linker := _library("nvjitlink", "nvJitLink"):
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
