"""Compiles a program with TileLang's own passes and options, which need no GPU."""

import functools
import os
import shlex
import tempfile
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import tilelang
from tilelang import tvm
from tilelang.contrib import cc, nvcc
from tilelang.cuda.backend import tilelang_callback_cuda_compile

from gpusim.arch import Arch
from gpusim.frontends.cuda.toolkit import header_folders
from gpusim.frontends.languages.tilelang import lines
from gpusim.frontends.languages.tilelang.errors import reported
from gpusim.frontends.languages.tilelang.program import COMPILER_KEY, FLAGS_KEY, HAS_NVRTC, Program
from gpusim.rules.architectures import architecture_of
from gpusim.support.diagnostics import InputError
from gpusim.support.files.text import cache_folder

_NO_FILES = {"tl.enable_dump_ir": False, "tl.layout_visualization_enable": False}
_BY_NVRTC = (
    "NVRTC compiled the kernel, since nvcc or the C++ compiler that it needs is missing; "
    "the code that TileLang makes with nvcc may differ"
)


@dataclass(frozen=True, eq=False)
class Compiled:
    """A program for one architecture."""

    host: Any
    """The PrimFunc that checks the arguments and launches the kernels."""
    kernels: dict[str, Any]
    """The PrimFunc of each kernel, by its symbol."""
    source: str = field(repr=False)
    cubin: bytes = field(repr=False)
    caveats: tuple[str, ...]


@dataclass(frozen=True)
class _Job:
    """Jobs are equal if their code, its lines and its options are."""

    text: str
    architecture: str
    program: Program = field(compare=False)


def target_of(arch: Arch) -> Any:
    return _target(f"sm_{architecture_of(arch)}a")


def compiled(program: Program, arch: Arch) -> Compiled:
    """Compile a program, once in a process. Raises InputError with the compiler's complaint."""
    text = tvm.ir.save_json(program.func) + repr(program.pass_configs)
    return _compiled(_Job(text, str(target_of(arch).attrs["arch"]), program))


def _target(architecture: str) -> Any:
    return tvm.target.Target({"kind": "cuda", "arch": architecture})


@functools.lru_cache(256)
def _compiled(job: _Job) -> Compiled:
    program = job.program
    target = _target(job.architecture)
    configs = {**program.pass_configs, **lines.CONFIGS, **_NO_FILES}
    lacks_nvcc = configs.get(COMPILER_KEY) != "nvrtc" and not _nvcc_works()
    if lacks_nvcc and not HAS_NVRTC:
        raise InputError("TileLang before 0.1.16 needs nvcc and a C++ compiler, such as g++")
    if lacks_nvcc:
        configs[COMPILER_KEY] = "nvrtc"
    with (
        reported(f"{program.name} does not compile for {job.architecture}", program.place),
        lines.kept(program.func) as instrument,
        tvm.transform.PassContext(opt_level=3, config=configs, instruments=[instrument]),
        target,
    ):
        lowered = tilelang.lower(program.func, target=target)
        source = lines.completed(lowered.kernel_source)
        cubin = _cubin(source, target, configs)
    (host,) = lowered.host_mod.functions.values()
    kernels = {str(x.attrs["global_symbol"]): x for x in lowered.device_mod.functions.values()}
    return Compiled(host, kernels, source, cubin, (_BY_NVRTC,) if lacks_nvcc else ())


def _nvcc_works() -> bool:
    has_nvcc = tilelang.env.CUDA_HOME and os.path.isfile(nvcc.get_nvcc_compiler())
    return bool(has_nvcc and cc.get_cplus_compiler())


def _cubin(source: str, target: Any, configs: dict[str, Any]) -> bytes:
    """Compile the device code. TileLang keeps the cubin in gpusim's cache, not in its own."""
    by_nvrtc = configs.get(COMPILER_KEY) == "nvrtc"
    flags = [*configs[FLAGS_KEY], "-w"]  # TileLang's headers draw pages of warnings.
    flags += [shlex.quote(f"-I{folder}") for folder in (header_folders() if by_nvrtc else ())]
    with tempfile.TemporaryDirectory(prefix="gpusim-") as spare:
        settings = {
            "TILELANG_CACHE_DIR": str(cache_folder("tilelang") or spare),
            "TILELANG_VERBOSE": str(by_nvrtc),  # Without this, it drops NVRTC's log.
        }
        with mock.patch.dict(os.environ, settings):
            cubin = tilelang_callback_cuda_compile(source, target, configs | {FLAGS_KEY: flags})
    return bytes(cubin)
