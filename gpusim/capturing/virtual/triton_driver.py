"""A driver for Triton that records launches, and an autotuner that asks the simulator.

Triton compiles and launches as it always does. What it keeps of that is put back at the end, so
that a real GPU never meets a simulated choice.
"""

import collections
import importlib
import importlib.util
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest import mock

import torch

from gpusim.capturing import timing
from gpusim.capturing.virtual import backend
from gpusim.capturing.virtual.cuda_api import nothing, properties
from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.patches import Patches
from gpusim.capturing.virtual.triton_launches import Kernel
from gpusim.frontends.triton.backend.binary import read_amdgcn, read_cubin
from gpusim.frontends.triton.launch.compiled import target_of
from gpusim.frontends.triton.launch.compiler import files_of, gpu_target, import_triton, restored_by
from gpusim.rules.occupancy import occupancy


def install(patches: Patches, device: VirtualDevice) -> None:
    if not importlib.util.find_spec("triton"):
        return
    triton = import_triton()
    # Inductor keeps the active driver only if it is of the class that says it is active.
    backends = importlib.import_module("triton.backends").backends
    real = backends["amd" if device.recorder.arch.has("mfma") else "nvidia"].driver
    for each in backends.values():
        patches.set(each.driver, is_active=staticmethod(partial(operator.is_, each.driver, real)))
    driver = type("VirtualDriver", (_Driver, real), {})(device)
    compiler = importlib.import_module("triton.compiler.compiler")
    patches.set(triton.runtime.driver, _active=driver, _default=driver)
    patches.forget(compiler.max_shared_mem)
    patches.set(
        importlib.import_module("triton.testing"),
        do_bench=driver.do_bench,
        do_bench_cudagraph=driver.do_bench,
    )
    _load_kernels(patches, driver, compiler.CompiledKernel)
    _own_state(patches, triton.runtime.JITFunction, _fresh_function)
    _own_state(patches, triton.runtime.Autotuner, lambda _: _fresh_tuner(driver))
    _follow_autotuners(patches, device, triton.runtime.Autotuner)


def _follow_autotuners(patches: Patches, device: VirtualDevice, kind: Any) -> None:
    run = kind.run

    def run_in_view(self: Any, *args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(device, "restored", restored_by(self)):
            return run(self, *args, **kwargs)

    patches.set(kind, run=run_in_view)


def _fresh_function(function: Any) -> dict[str, Any]:
    return {"device_caches": collections.defaultdict(function.create_binder)}


def _fresh_tuner(driver: "_Driver") -> dict[str, Any]:
    return {"cache": {}, "cache_results": False, "do_bench": driver.do_bench}


def _own_state(patches: Patches, kind: Any, fresh: Callable[[Any], dict[str, Any]]) -> None:
    """Give each object of a class some attributes of its own for the while, when it first runs."""
    run = kind.run
    seen: dict[int, Any] = {}

    def restore(state: dict[str, Any], names: Sequence[str], kept: dict[str, Any]) -> None:
        for name in names:
            state.pop(name, None)
        state.update(kept)

    def run_apart(self: Any, *args: Any, **kwargs: Any) -> Any:
        if id(self) not in seen:
            seen[id(self)] = self
            own = fresh(self)
            state = vars(self)
            patches.callback(restore, state, list(own), {x: state[x] for x in own if x in state})
            state.update(own)
        return run(self, *args, **kwargs)

    patches.set(kind, run=run_apart)


def _load_kernels(patches: Patches, driver: "_Driver", kind: Any) -> None:
    """Load a compiled kernel as the real driver would, with a launcher that records."""
    load = kind._init_handles

    def load_virtually(compiled: Any) -> None:
        if compiled.module is None:
            driver.loading = compiled
            load(compiled)
            # Triton unloads a module when its kernel is collected, by whichever driver is there.
            patches.callback(vars(compiled).update, module=None, _run=None)

    patches.set(kind, _init_handles=load_virtually)


class _Driver:
    """It is its own `utils`, too."""

    set_current_device = unload_module = set_printf_fifo_size = nothing

    def __init__(self, device: VirtualDevice) -> None:
        self._device = device
        self._arch = device.recorder.arch
        self.utils = self
        self.loading: Any = None
        """The CompiledKernel that is being loaded."""

    def get_current_target(self) -> Any:
        return gpu_target(target_of(self._arch))

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, _: int = 0) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return backend.CUDA

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_device_capability(self, _: int = 0) -> tuple[int, int]:
        found = properties(self._arch)
        return found.major, found.minor

    def get_benchmarker(self) -> Callable[..., Any]:
        return self.do_bench

    def get_empty_cache_for_benchmark(self) -> Any:
        return torch.empty(self._arch.l2.size_bytes, dtype=torch.int8, device=backend.CUDA)

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()

    def get_device_properties(self, _: int = 0) -> dict[str, Any]:
        found = properties(self._arch)
        return {
            "max_shared_mem": found.shared_memory_per_block_optin,
            "max_num_regs": found.regs_per_multiprocessor,
            "multiprocessor_count": found.multi_processor_count,
            "warpSize": found.warp_size,
            "sm_clock_rate": found.clock_rate,
            "mem_clock_rate": found.memory_clock_rate,
            "mem_bus_width": found.memory_bus_width,
            "max_threads_per_sm": found.max_threads_per_multi_processor,
            "arch": found.gcnArchName,
        }

    def launcher_cls(self, *_: Any) -> Any:
        return torch.compiler.disable(Kernel(self._device, self.loading).__call__)

    def load_binary(self, *_: Any) -> tuple[int, int, int, int, int]:
        """Return two handles, and the kernel's registers, its spills and its most threads."""
        files = files_of(self.loading)
        found = (
            read_cubin(files[".cubin"])
            if ".cubin" in files
            else read_amdgcn(files[".amdgcn"].decode())
        )
        registers = found.registers or 1
        sm = self._arch.sm
        spills = sum(words for (kind, _), words in found.spills.items() if kind == "store")
        warps = range(sm.max_cta_threads // sm.warp_size, 0, -1)
        fitting = (x for x in warps if occupancy(self._arch, x * sm.warp_size, registers, 0).ctas)
        return 1, 1, registers, spills, next(fitting, 0) * sm.warp_size

    def do_bench(self, fn: Callable[[], object], *_: Any, **options: Any) -> Any:
        """Return the simulated milliseconds of one call, in the form that Triton's would."""
        time = timing.trial_ms(self._device.recorder, fn)
        if len(options.get("quantiles") or ()) > 1:
            return [time] * len(options["quantiles"])
        return [time] if options.get("return_mode") == "all" else time
