"""Lets `torch.compile` write and tune its CUDA kernels with no GPU.

It has a cache of its own for each GPU, so that a real run never meets a simulated choice.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import torch._dynamo.device_interface as interfaces
import torch._inductor.compile_fx
import torch._inductor.config
import torch._inductor.utils
import torch.utils._triton
from torch._dynamo.variables import TorchInGraphFunctionVariable
from torch._inductor.runtime import benchmarking, hints, triton_heuristics

from gpusim.capturing import timing
from gpusim.capturing.virtual import backend
from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.patches import Patches
from gpusim.capturing.virtual.shapes import cudnn_layout
from gpusim.support.files.text import cache_folder
from gpusim.support.version import VERSION

_SETTINGS = {
    "compile_threads": 1,
    "use_static_cuda_launcher": False,
    "use_static_triton_launcher": False,
    "autotune_in_subproc": False,
    "pipeline_max_autotune_gemm": False,
}
"""Other processes would not see the virtual GPU, and a static launcher would go round Triton."""


def install(patches: Patches, device: VirtualDevice) -> None:
    recorder = device.recorder
    config = torch._inductor.config
    _reset()
    patches.callback(_reset)
    described = f"{VERSION} {recorder.arch.title} {recorder.arch.values()}"
    folder = cache_folder(f"inductor/{hashlib.sha256(described.encode()).hexdigest()[:16]}")
    place = str(folder or patches.enter_context(tempfile.TemporaryDirectory()))
    patches.enter_context(mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=place))
    patches.enter_context(config.patch({x: y for x, y in _SETTINGS.items() if hasattr(config, x)}))
    patches.enter_context(mock.patch.dict(interfaces.caching_worker_device_properties, clear=True))
    for module in (torch.utils._triton, torch._inductor.utils):
        patches.forget(*(x for x in vars(module).values() if not isinstance(x, type)))
    patches.forget(hints.DeviceProperties.create, TorchInGraphFunctionVariable._get_handlers)

    def benchmark(_: Any, function: Callable[[], object], *__: Any, **___: Any) -> float:
        return timing.trial_ms(recorder, function)

    def empty_strided(shape: Any, strides: Any, dtype: Any) -> Any:
        return torch.empty_strided(shape, strides, dtype=dtype, device=backend.CUDA)

    for kind in vars(benchmarking).values():
        if isinstance(kind, type) and issubclass(kind, benchmarking.Benchmarker):
            patches.set(kind, benchmark_gpu=benchmark, benchmark_gpu_with_cuda_graph=benchmark)
    patches.set(torch._C._dynamo.guards, _empty_strided_cuda=empty_strided)
    patches.set(
        interfaces.CudaInterface,
        get_raw_stream=staticmethod(lambda _: 0),
        exchange_device=staticmethod(lambda _: 0),
        maybe_exchange_device=staticmethod(lambda _: 0),
    )
    patches.set(triton_heuristics.CachingAutotuner, copy_args_to_cpu_if_needed=lambda *_, **__: {})
    # A graph changes neither the launches nor their times.
    patches.set(torch._inductor.compile_fx, cudagraphify=lambda model, *_, **__: model)
    _choose_layouts_as_cudnn(patches)


def _reset() -> None:
    """Drop compiled code, which was made for one GPU and must not run on another."""
    torch._dynamo.reset()
    torch._dynamo.trace_rules.clear_lru_cache()
    torch._inductor.utils.clear_caches()


def _choose_layouts_as_cudnn(patches: Patches) -> None:
    """Have fake tensors give a convolution's result the layout that cuDNN would."""
    choose = torch._C._conv_determine_backend_memory_format

    def layout(source: Any, weight: Any, library: Any) -> Any:
        return cudnn_layout(source, weight) if source.is_cuda else choose(source, weight, library)

    patches.set(torch._C, _conv_determine_backend_memory_format=layout)
