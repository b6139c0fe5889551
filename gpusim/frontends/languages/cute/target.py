"""Makes CuTe DSL compile for a GPU that is not there, and launch on it."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

from cutlass._mlir._mlir_libs._cutlass_ir import _execution_engine
from cutlass.base_dsl import env_manager
from cutlass.base_dsl.compiler import Compiler
from cutlass.base_dsl.dsl import BaseDSL
from cutlass.base_dsl.export.external_binary_module import ExternalBinaryModule
from cutlass.base_dsl.runtime import cuda as driver
from cutlass.cutlass_dsl import CuTeDSL, CuteExperimentalDSL
from cutlass.cutlass_dsl.cuda_jit_executor import CudaDialectJitCompiledFunction
from cutlass.utils import HardwareInfo

from gpusim.arch import Arch
from gpusim.frontends.cuda.launch import DriverLaunch
from gpusim.frontends.languages.cute import linking, runtime
from gpusim.frontends.languages.cute.padding import fill_variables
from gpusim.rules.architectures import architecture_of
from gpusim.rules.occupancy import concurrent_clusters

_BinaryEngine = _execution_engine.BinaryExecutionEngine
_load = CudaDialectJitCompiledFunction.to
_executors: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_names: dict[str, str] = {}
_jit_caches: dict[type, Any] = {}
"""What direct calls have compiled here. The user's own cache is left as it is."""


@contextlib.contextmanager
def targeting(arch: Arch, launched: Callable[[DriverLaunch], None]) -> Iterator[None]:
    """Compile with line information for a GPU, and hand each launch to `launched`."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(runtime.device(arch, lambda launch: launched(_named(launch))))
        for patch in (*_settings(arch), *_answers(arch), *_hooks(), *_bindings()):
            stack.enter_context(patch)
        yield


def dsls() -> list[Any]:
    """Return the objects that compile `cute.jit` and `cute.experimental.jit` functions."""
    return [CuTeDSL._get_dsl(), CuteExperimentalDSL._get_dsl()]


def _settings(arch: Arch) -> Iterator[Any]:
    target = f"sm_{architecture_of(arch)}a"
    for dsl in dsls():
        yield mock.patch.multiple(dsl.envar, _arch=target, lineinfo=True, disable_file_caching=True)
        cache = _jit_caches.setdefault(type(dsl), type(dsl.jit_cache)())
        yield mock.patch.object(dsl, "jit_cache", cache)
    yield _variable("CUTE_DSL_ARCH", target)  # Libraries of kernels read it themselves.


@contextlib.contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    earlier = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)
        os.environ.update({} if earlier is None else {name: earlier})


def _answers(arch: Arch) -> Iterator[Any]:
    """Answer what the compiler's Python asks the driver."""

    def capability(device_id: int = 0) -> tuple[int, int]:
        return divmod(architecture_of(arch), 10)

    def attribute(attribute: int, device_id: int = 0) -> int:
        return runtime.device_attribute(arch, int(attribute))

    def clusters(_: object, cluster_size: int, stream: object = None) -> int:
        return concurrent_clusters(arch, cluster_size)

    for module in (driver, env_manager):
        yield mock.patch.object(module, "get_compute_capability_major_minor", capability)
    yield mock.patch.object(driver, "get_device_attribute", attribute)
    yield mock.patch.multiple(
        HardwareInfo,
        __init__=lambda _, device_id=0: None,
        get_max_active_clusters=clusters,
        get_l2_cache_size_in_bytes=lambda _: arch.l2.size_bytes,
        get_device_multiprocessor_count=lambda _: arch.sm.count,
    )


def _hooks() -> Iterator[Any]:
    """Note the Python name of each function, and have its host code fill its variables."""
    mangle, lower = BaseDSL.mangle_name, Compiler.compile

    def mangle_name(dsl: Any, name: str, args: Any, signature: Any) -> Any:
        mangled = mangle(dsl, name, args, signature)
        is_method = next(iter(signature.parameters), "") == "self"
        plain = name.removeprefix("cutlass_")
        _names[mangled] = f"{type(args[0]).__name__}.{plain}" if is_method else plain
        return mangled

    def compile_module(compiler: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        lowered = lower(compiler, module, *args, **kwargs)
        fill_variables(lowered or module)
        return lowered

    yield mock.patch.object(BaseDSL, "mangle_name", mangle_name)
    yield mock.patch.object(Compiler, "compile", compile_module)


def _named(launch: DriverLaunch) -> DriverLaunch:
    """Give a launch its kernel's name in Python. The symbol goes on with the arguments' types."""
    stem = launch.symbol.rpartition("_")[0]
    return replace(launch, name=_names.get(stem.partition("kernel_")[2], ""))


def _bindings() -> Iterator[Any]:
    """Send each way of running host code through `linking`."""
    # A function keeps its executor in an attribute. A property hides that of a real GPU.
    executor = property(_executor, lambda self, x: vars(self).update(_default_executor=x))
    yield mock.patch.multiple(
        CudaDialectJitCompiledFunction, to=_executor, _default_executor=executor, create=True
    )
    # TVM-FFI and `load_module` go by way of an object file.
    yield mock.patch.object(_execution_engine, "BinaryExecutionEngine", _BoundEngine)
    yield mock.patch.object(
        ExternalBinaryModule.load_provider, "execution_engine_constructor", _BoundEngine
    )


def _executor(compiled: Any, device: object = None) -> Any:
    if compiled not in _executors:
        _executors[compiled] = executor = _load(linking.bound_function(compiled))
        executor.jit_module.cuda_library.clear()  # Or else it gives the handles to the driver.
    return _executors[compiled]


class _BoundEngine:
    """Loads an object file with LLVM's older linker, since JITLink refuses fixed addresses."""

    def __init__(self, contents: bytes, libraries: list[str], _: bool) -> None:
        self.lookup = _BinaryEngine(linking.bound_object(contents), libraries, False).lookup
