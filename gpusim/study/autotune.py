"""Triton kernels as workloads, and the simulator in place of the autotuner's benchmark."""

import copy
import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.frontends.tensor_spec import TensorSpec, is_tensor
from gpusim.frontends.triton.concrete.launch import Autotuning, Launch
from gpusim.frontends.triton.launch.arguments import is_descriptor
from gpusim.frontends.triton.launch.compiler import (
    Call,
    import_triton,
    option_names,
    restored_by,
    without_memory,
)
from gpusim.frontends.triton.ttgir.ir import Refusal
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import GpusimError, InputError, unknown
from gpusim.support.progress import BRIEF_SECONDS, progress_bar
from gpusim.trace.workload import Plan, Workload, as_workload

Arguments = Mapping[str, Any]
_LEAD = 1.1
"""A race is lost only by so much, since the time of a run that is under way is an estimate."""


def from_triton(kernel: Any, grid: Any, /, *args: Any, **kwargs: Any) -> Workload:
    """Return the Triton launch `kernel[grid](*args, **kwargs)` as a workload.

    The kernel is compiled for whichever GPU the workload is simulated on, so none need be present.
    Of an autotuned kernel's configurations, the one that simulates fastest runs.

    Args:
        kernel: A `@triton.jit` function, which `triton.autotune` or `triton.heuristics` may wrap.
        grid: A tuple, or a function of the arguments by name, as Triton takes it.
        *args: The kernel's arguments. A tensor is a NumPy array, a PyTorch tensor, a `TensorSpec`
            or a (shape, dtype) pair.
        **kwargs: Arguments by name, and compiler options such as `num_warps`.

    Raises:
        InputError: Triton is missing, `kernel` is no Triton kernel, or an argument is given twice.
    """
    function = _innermost(kernel)
    if len(args) > len(function.arg_names):
        raise InputError(
            f"{function.__name__} takes {len(function.arg_names)} arguments, not {len(args)}"
        )
    named = dict(zip(function.arg_names, args, strict=False))
    for name in named.keys() & kwargs.keys():
        raise InputError(f"{function.__name__} is given {name} twice")
    arguments = named | kwargs

    def remake(_: Arch, changes: dict[str, Any]) -> Workload:
        known = [*function.arg_names, *arguments, *option_names()]
        changes = dict(changes)
        other_grid = grid if "grid" in known else changes.pop("grid", grid)
        for name in changes.keys() - set(known):
            raise unknown(f"{function.__name__} argument or option", name, known)
        return from_triton(kernel, other_grid, **arguments | changes)

    return Workload(function.__name__, lambda arch: _plan(kernel, grid, arguments, arch), remake)


def _innermost(kernel: Any) -> Any:
    """Return the `@triton.jit` function inside any autotuner and heuristics."""
    runtime = import_triton().runtime
    while isinstance(kernel, runtime.Autotuner | runtime.Heuristics):
        kernel = kernel.fn
    if not isinstance(kernel, runtime.JITFunction):
        kind = type(kernel).__name__
        hint = "; unset TRITON_INTERPRET" if "Interpreted" in kind else ""
        raise InputError(f"expected a @triton.jit function, not {kind}{hint}")
    return kernel


def _plan(kernel: Any, grid: Any, arguments: Arguments, arch: Arch) -> Plan:
    """Apply the kernel's heuristics and its autotuner, and compile what they leave."""
    runtime = import_triton().runtime
    if isinstance(kernel, runtime.Heuristics):
        arguments = dict(arguments)
        for name, choose in kernel.values.items():
            arguments[name] = choose({key: _tensor_like(x) for key, x in arguments.items()})
        return _plan(kernel.fn, grid, arguments, arch)
    if not isinstance(kernel, runtime.Autotuner):
        return Call(kernel, grid, arguments).plan(arch)
    configs = _candidates(kernel, grid, arguments)
    best = _chosen(_times(kernel, grid, arguments, configs, arch, keep=1)) if configs[1:] else 0

    def planned(config: Any) -> Plan:
        return _plan(kernel.fn, grid, _configured(arguments, config), arch)

    plan = planned(configs.pop(best))
    assert isinstance(plan.source, Launch)
    others = {
        " ".join(f"{k}={x}" for k, x in _settings(config, arguments).items()): partial(
            planned, config
        )
        for config in configs
    }
    restored = restored_by(kernel)
    autotuning = Autotuning(None if restored is None else frozenset(restored), others)
    return replace(plan, source=replace(plan.source, autotuning=autotuning))


def _chosen(times: Sequence[float | GpusimError]) -> int:
    """Return the index of the fastest configuration.

    One that gpusim refuses to lower might be the fastest, so it is chosen, to raise its error.
    """
    refused = [at for at, time in enumerate(times) if isinstance(time, Refusal)]
    candidates = refused or _fastest_first(times)
    return candidates[0] if candidates else 0


def _fastest_first(times: Sequence[float | GpusimError]) -> list[int]:
    """Return the indices of the configurations that have a time."""
    timed = [(time, at) for at, time in enumerate(times) if isinstance(time, float)]
    return [at for _, at in sorted(timed)]


def _tensor_like(given: Any) -> Any:
    """Return a (shape, dtype) pair as a TensorSpec, which a heuristic can ask for its shape."""
    return (
        TensorSpec.of(given) if isinstance(given, tuple | Mapping) and is_tensor(given) else given
    )


def _candidates(tuner: Any, grid: Any, arguments: Arguments) -> list[Any]:
    """Return the distinct configurations that the kernel's own pruning leaves."""
    tuner = copy.copy(tuner)
    tuner.nargs = {name: x for name, x in arguments.items() if name in tuner.arg_names}
    if isinstance(tuner.early_config_prune, _Pruner):
        tuner.early_config_prune = None
    options = {name: x for name, x in arguments.items() if name not in tuner.arg_names}
    if len(tuner.configs) == 1:
        return list(tuner.configs)
    if tuner.early_config_prune:  # it may look for a constexpr among the keywords
        prune = tuner.early_config_prune
        constant = tuner.nargs
        tuner.early_config_prune = lambda configs, named, **x: prune(
            configs, named, **x | _constants(tuner, constant)
        )
    configs = tuner.prune_configs(options | {"grid": grid, "warmup": False})
    distinct = {repr(sorted(_settings(x, arguments).items())): x for x in configs}
    return list(distinct.values())


def _constants(tuner: Any, arguments: Arguments) -> dict[str, Any]:
    names = (x.name for x in _innermost(tuner).params if x.is_constexpr)
    return {name: arguments[name] for name in names if name in arguments}


def _settings(config: Any, arguments: Arguments) -> dict[str, Any]:
    """Return what a configuration sets, where an argument does not override it."""
    return {name: arguments.get(name, x) for name, x in config.all_kwargs().items()}


def _configured(arguments: Arguments, config: Any) -> Arguments:
    """Return the arguments under a configuration, whose hook may set descriptors' boxes.

    The hook sees stand-ins without memory, so it cannot change the user's tensors.
    """
    arguments = {**arguments, **_settings(config, arguments)}
    if config.pre_hook is None:
        return arguments
    stand_ins = {name: without_memory(x) for name, x in arguments.items()}
    config.pre_hook(stand_ins)
    return arguments | {name: x for name, x in stand_ins.items() if is_descriptor(x)}


def _times(
    tuner: Any, grid: Any, arguments: Arguments, configs: Sequence[Any], arch: Arch, keep: int
) -> list[float | GpusimError]:
    """Return each configuration's time in fast mode, or the error that it raised.

    One that falls well behind the `keep` fastest so far is stopped, and its time is infinite.
    """
    from gpusim.engine import Simulation, TooSlowError

    found: list[float | GpusimError] = []
    with progress_bar("simulating configurations", delay=BRIEF_SECONDS) as advance:
        for config in configs:
            times = sorted([*(x for x in found if isinstance(x, float)), *[math.inf] * keep])
            race = Simulation(arch, fast=True, limit_us=times[keep - 1] * _LEAD)
            try:
                plan = _plan(tuner.fn, grid, _configured(arguments, config), arch)
                found.append(float(race.run(as_workload(plan.traces)).time_us))
            except TooSlowError:
                found.append(math.inf)
            except GpusimError as error:
                found.append(error)
            advance(len(found), len(configs))
    return found


class _Pruner:
    """The `early_config_prune` function that `pruner` hands to Triton."""

    def __init__(self, keep: int, arch: Arch) -> None:
        self._keep = keep
        self._arch = arch

    def __call__(self, configs: Sequence[Any], named: Arguments, /, **keywords: Any) -> list[Any]:
        if len(configs) <= self._keep:
            return list(configs)
        grid = keywords.pop("grid")
        keywords.pop("warmup", None)
        times = _times(self._tuner(), grid, {**named, **keywords}, configs, self._arch, self._keep)
        timed = _fastest_first(times)
        unjudged = [at for at, x in enumerate(times) if isinstance(x, Refusal) or not timed]
        if unjudged:
            message = f"gpusim keeps {len(unjudged)} configurations unjudged: {times[unjudged[0]]}"
            warnings.warn(message, stacklevel=2)
        return [configs[at] for at in timed[: self._keep] + unjudged]

    def _tuner(self) -> Any:
        """Find the calling autotuner on the stack, since Triton does not pass the kernel."""
        autotuner = import_triton().runtime.Autotuner
        frame = inspect.currentframe()
        while frame and not isinstance(frame.f_locals.get("self"), autotuner):
            frame = frame.f_back
        if frame is None:
            raise InputError("a pruner works only as triton.autotune's prune_configs_by")
        return frame.f_locals["self"]


def pruner(keep: int = 3, arch: ArchLike = DEFAULT_ARCH) -> dict[str, Callable[..., list[Any]]]:
    """Return a `prune_configs_by` for `triton.autotune` that prunes by simulation.

    Triton then benchmarks only the configurations that simulate fastest. Any that gpusim cannot
    simulate are kept too, with a warning.

    Args:
        keep: How many of the fastest configurations to keep.
        arch: The GPU to simulate them on.

    Raises:
        InputError: `keep` is not a positive whole number.
    """
    if type(keep) is not int or keep < 1:
        raise InputError(f"keep must be a whole number from 1, not {keep!r}")
    return {"early_config_prune": _Pruner(keep, as_arch(arch))}
