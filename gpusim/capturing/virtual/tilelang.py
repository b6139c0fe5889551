"""Lets TileLang compile, launch and tune its kernels on the virtual GPU."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from tilelang import JITKernel
from tilelang.autotuner.tuner import AutoTuner
from tilelang.profiler import bench
from tilelang.utils import device as devices

from gpusim.capturing import timing
from gpusim.capturing.virtual import backend, cubin_launches
from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.patches import Patches
from gpusim.frontends.languages.tilelang import arguments
from gpusim.frontends.languages.tilelang.launches import call_of
from gpusim.frontends.languages.tilelang.program import Program
from gpusim.frontends.languages.tilelang.target import aimed_at
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.support.diagnostics import GpusimWarning, InputError

_run = JITKernel.__call__
_tune = AutoTuner.run
_try = AutoTuner._benchmark_target


def install(patches: Patches, device: VirtualDevice) -> None:
    recorder = device.recorder

    def call(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if kernel.target.kind.name != "cuda":
            return _run(kernel, *args, **kwargs)
        return _call(device, Program.of(kernel), args)

    def benchmark(function: Callable[[], object], *_: Any, quantiles: Any, **__: Any) -> Any:
        time_ms = timing.trial_ms(recorder, function)
        return [time_ms] * len(quantiles) if quantiles and len(quantiles) > 1 else time_ms

    patches.enter_context(aimed_at(recorder.arch, may_tune=True))
    patches.set(JITKernel, __call__=call)
    patches.set(devices, IS_CUDA=True, Event=torch.cuda.Event)  # These were set on import.
    patches.set(bench, _do_bench_impl=benchmark)
    patches.set(AutoTuner, run=_tune_by_time, _benchmark_target=_try_aloud)


def _call(device: VirtualDevice, program: Program, args: tuple[Any, ...]) -> Any:
    """Launch a program, and return its outputs as TileLang does."""
    inputs = len(program.func.params) - len(program.outputs)
    if len(args) != inputs:
        raise InputError(f"{program.name} takes {inputs} arguments, not {len(args)}")
    specs = [cubin_launches.spec_of(device, x) if torch.is_tensor(x) else x for x in args]
    given = arguments.bind(program, specs, {})
    outputs = []
    for position in program.outputs:
        name = list(given)[position]
        outputs.append(_empty(given[name]))
        given[name] = cubin_launches.spec_of(device, outputs[-1])
    cubin_launches.launch(device, call_of(program, given, device.recorder.arch), program.name)
    return outputs[0] if len(outputs) == 1 else outputs


def _empty(spec: TensorSpec) -> Any:
    dtype = getattr(torch, spec.dtype)
    return torch.empty_strided(spec.shape, spec.strides, dtype=dtype, device=backend.CUDA)


def _tune_by_time(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Tune with no reference, since results are not computed, and no limit on a trial's time."""
    tuner.profile_args = dataclasses.replace(tuner.profile_args, ref_prog=None)
    given = inspect.signature(_tune).bind(tuner, *args, **kwargs).arguments
    # A group would be compiled into one library, which only a real GPU can load.
    return _tune(**given | {"timeout": 0, "enable_grouped_compile": False})


def _try_aloud(*args: Any, **kwargs: Any) -> Any:
    """Time a configuration, or say why that fails. TileLang's log of this is not written."""
    try:
        return _try(*args, **kwargs)
    except Exception as error:
        warnings.warn(f"the autotuner drops a configuration: {error}", GpusimWarning, stacklevel=1)
        raise
