"""Lets code that makes TileLang kernels run as if a certain GPU were present.

Kernels that are made meanwhile are not compiled: they only hold their programs.
"""

import contextlib
import importlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

from tilelang import JITKernel
from tilelang.autotuner.tuner import AutoTuneImpl, AutoTuner
from tilelang.carver.arch.driver import cuda_driver
from tilelang.engine.lower import extrac_params
from tilelang.jit.adapter import BaseKernelAdapter
from tilelang.language.eager import JITFunc
from tilelang.language.eager.builder import Builder
from tilelang.utils import device as devices

from gpusim.arch import Arch
from gpusim.frontends.languages.tilelang.compiling import compiled, target_of
from gpusim.frontends.languages.tilelang.lines import set_users_line
from gpusim.frontends.languages.tilelang.program import Program
from gpusim.rules.architectures import DEFAULT_SHARED_BYTES
from gpusim.support.diagnostics import InputError

_jit: Any = importlib.import_module("tilelang.jit")  # the attribute is the decorator
_targets: Any = importlib.import_module("tilelang.backend.target")
_cuda_targets: Any = importlib.import_module("tilelang.cuda.target")
_compile = _jit.cached
_CACHES = (
    (JITFunc, "p1_cache"),
    (_jit.JITImpl, "_kernel_cache"),
    (_jit.JITImpl, "_call_form_cache"),
    (AutoTuneImpl, "_tuner_cache"),
)


@contextlib.contextmanager
def aimed_at(arch: Arch, may_tune: bool = False) -> Iterator[None]:
    """Make TileLang find this GPU. What it caches meanwhile is kept apart from all else."""
    target = target_of(arch)
    gpu = str(arch.values())

    def uncompiled(func: Any, out_idx: Any, **options: Any) -> Any:
        return _uncompiled(func, out_idx, options, arch)

    changes = [
        (_jit, "cached", uncompiled),
        (_targets, "auto_detect_target", lambda: target),
        (_cuda_targets, "_detect_torch_cuda_arch", lambda: str(target.attrs["arch"])),
        (cuda_driver, "get_cuda_device_properties", lambda *_, **__: _properties(arch)),
        (cuda_driver, "get_device_attribute", lambda key, *_, **__: _attributes(arch).get(key)),
        (devices, "_DEFAULT_OPTIN_SMEM_KIB", arch.max_cta_smem >> 10),
        (Builder, "set_fileline", set_users_line),
        (AutoTuner, "_memory_cache", {}),
        (importlib.import_module("tilelang.autotuner.tuner"), "_logger_handlers_initialized", True),
        *((owner, name, _kept_apart(name, gpu)) for owner, name in _CACHES),
        *([] if may_tune else [(AutoTuner, "_prepare_compile_execution", _refuse_to_tune)]),
    ]
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.dict("os.environ", TILELANG_AUTO_TUNING_DISABLE_CACHE="1"))
        for owner, name, value in changes:
            patches.enter_context(mock.patch.object(owner, name, value, create=True))
        yield


def _kept_apart(name: str, gpu: str) -> property:
    """Return what stands for an object's cache, and gives it one of its own for this GPU."""

    def get(owner: Any) -> Any:
        apart = vars(owner).setdefault("_gpusim_caches", {})
        return apart.setdefault((name, gpu), type(vars(owner)[name])())

    return property(get, lambda owner, cache: vars(owner).update({name: cache}))


def _uncompiled(func: Any, out_idx: Any, options: dict[str, Any], arch: Arch) -> Any:
    target = _targets.determine_target(options["target"] or "auto", return_object=True)
    if target.kind.name != "cuda":
        return _compile(func, out_idx, **options)
    backend = options["execution_backend"] or "auto"
    settings = {**options, "target": target, "execution_backend": backend}
    kernel = JITKernel(func, from_database=True, **settings)
    kernel.adapter = _Adapter(kernel, out_idx, arch)
    kernel.torch_function = _refuse_to_run
    return kernel


class _Adapter(BaseKernelAdapter):  # type: ignore[misc]
    """What an uncompiled kernel, and its profiler, ask for its parameters and its source."""

    def __init__(self, kernel: Any, out_idx: Any, arch: Arch) -> None:
        self._kernel = kernel
        self._arch = arch
        super().__init__(None, extrac_params(kernel.prim_func), out_idx)

    def _convert_torch_func(self) -> Any:
        return self._kernel

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        return compiled(Program.of(self._kernel), self._arch).source

    def get_host_source(self) -> str:
        return str(compiled(Program.of(self._kernel), self._arch).host)


def _refuse_to_run(*_: Any, **__: Any) -> None:
    raise InputError(
        "a TileLang kernel cannot run here; give it and its arguments to gpusim.from_tilelang, "
        "or call it inside gpusim.virtual_gpu"
    )


def _refuse_to_tune(*_: Any, **__: Any) -> None:
    raise InputError(
        "TileLang's autotuner works only inside gpusim.virtual_gpu; elsewhere, give the tuned "
        "parameters, or pass the function and its arguments to gpusim.from_tilelang"
    )


def _properties(arch: Arch) -> SimpleNamespace:
    return SimpleNamespace(
        name=arch.sm.device_name or arch.title,
        multi_processor_count=arch.sm.count,
        shared_memory_per_block=DEFAULT_SHARED_BYTES,
    )


def _attributes(arch: Arch) -> dict[int, int]:
    names = cuda_driver.cudaDeviceAttrNames
    return {
        names.cudaDevAttrMaxThreadsPerBlock: arch.sm.max_cta_threads,
        names.cudaDevAttrMaxRegistersPerBlock: arch.sm.registers,
        names.cudaDevAttrMaxSharedMemoryPerMultiprocessor: arch.smem.size_bytes,
        names.cudaDevAttrMaxPersistingL2CacheSize: arch.l2.persisting_bytes,
    }
