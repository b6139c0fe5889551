"""The forms in which users have a kernel, and which of their arguments are for which stage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import tilelang
from tilelang import tvm
from tilelang.autotuner.tuner import AutoTuneImpl
from tilelang.jit import JITImpl

from gpusim.arch import Arch
from gpusim.frontends.cuda.launch import require_nvidia
from gpusim.frontends.languages.tilelang.arguments import allocated
from gpusim.frontends.languages.tilelang.errors import place_of, reported
from gpusim.frontends.languages.tilelang.expressions import Scope
from gpusim.frontends.languages.tilelang.program import Program, name_of
from gpusim.frontends.languages.tilelang.target import aimed_at
from gpusim.frontends.tensor_spec import TensorSpec, is_tensor
from gpusim.rules.architectures import suits
from gpusim.support.diagnostics import InputError


@dataclass(frozen=True)
class Request:
    """A call, before its GPU is known."""

    name: str
    place: str
    make: Callable[[], Any]
    """Returns the `JITKernel`. A user's function may ask about the GPU as it builds that."""
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    """The arguments of that kernel."""
    caveats: tuple[str, ...] = ()

    def program(self, arch: Arch) -> Program:
        require_nvidia(self.name, arch)
        with aimed_at(arch), reported(f"{self.name} cannot be built", self.place):
            kernel = self.make()
        return replace(Program.of(kernel), caveats=self.caveats + _retargeting(kernel, arch))


def request_of(kernel: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Request:
    """Return what `from_tilelang` is asked for."""
    if isinstance(kernel, AutoTuneImpl):
        return _of_autotuned(kernel, args, kwargs)
    if isinstance(kernel, JITImpl):
        return (_of_eager if kernel.func.tensor_args else _of_factory)(kernel, args, kwargs)
    if isinstance(kernel, tilelang.JITKernel):
        return Request(name_of(kernel.prim_func), "", lambda: kernel, *_described(args, kwargs))
    if isinstance(kernel, tvm.tirx.PrimFunc):
        place = place_of(getattr(kernel, "orig_func", None))
        arguments = _described(args, kwargs)
        return Request(name_of(kernel), place, lambda: tilelang.compile(kernel), *arguments)
    raise InputError(
        "from_tilelang takes a T.prim_func, a compiled kernel or a @tilelang.jit function, "
        f"not {type(kernel).__name__}"
    )


def _of_eager(jit: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Request:
    """Take a function whose parameters are both the tensors and the constants."""
    names = list(jit.signature.parameters)
    at_launch = jit.func.tensor_args
    pairs = zip(names, args, strict=False)
    args = (*(_spec(name, x) if name in at_launch else x for name, x in pairs), *args[len(names) :])
    kwargs = {name: _spec(name, x) if name in at_launch else x for name, x in kwargs.items()}
    given = {**jit.func.tensor_args_defaults, **dict(zip(names, args, strict=False)), **kwargs}
    launched = {name: given[name] for name in names if name in at_launch and name in given}
    return _of_jit(jit, lambda: jit.compile(*args, **kwargs), (), launched)


def _of_factory(jit: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Request:
    """Take a function that returns a kernel. What it does not take is for that kernel."""
    parameters = jit.signature.parameters
    count = len(_own_args(jit, args))
    takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
    own = {
        name: x
        for name, x in kwargs.items()
        if name in parameters or (takes_any and not is_tensor(x))
    }
    rest = {name: x for name, x in kwargs.items() if name not in own}
    return _of_jit(jit, lambda: jit.compile(*args[:count], **own), *_described(args[count:], rest))


def _of_jit(
    jit: Any, make: Callable[[], Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Request:
    return Request(jit.func.__name__, place_of(jit.func), make, args, kwargs)


def _of_autotuned(tuned: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Request:
    """Take the first configuration for each tuned parameter that is not given."""
    jit = tuned.jit_impl
    with reported(f"{jit.func.__name__} has no configuration", place_of(jit.func)):
        first = dict(_configurations(tuned, args, kwargs)[0])
    if configs := first.pop("pass_configs", None):
        jit = replace(jit, pass_configs={**(jit.pass_configs or {}), **configs})
    given = {*list(jit.signature.parameters)[: len(_own_args(jit, args))], *kwargs}
    chosen = {name: x for name, x in first.items() if name not in given}
    request = request_of(jit, args, {**kwargs, **chosen})
    settings = ", ".join(f"{name}={x}" for name, x in chosen.items())
    caveat = f"the autotuner did not run; its first configuration gives {settings}"
    return replace(request, caveats=(caveat,) if chosen else ())


def _configurations(tuned: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if not callable(tuned.configs):
        return tuned.configs
    own = {name: x for name, x in kwargs.items() if name in tuned.jit_impl.signature.parameters}
    return tuned.configs(*_own_args(tuned.jit_impl, args), **own)


def _own_args(jit: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the positional arguments that are the function's own, and not its kernel's."""
    if jit.func.tensor_args:
        return args
    return args[: next((at for at, x in enumerate(args) if is_tensor(x)), len(args))]


def _described(
    args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    positional = tuple(_spec(f"argument {number}", x) for number, x in enumerate(args, 1))
    return positional, {name: _spec(name, x) for name, x in kwargs.items()}


def _spec(name: str, given: Any) -> Any:
    """Return a tensor as a TensorSpec, and anything else as it is."""
    try:
        if isinstance(given, tvm.tirx.Buffer):
            return allocated(given, Scope())
        return TensorSpec.of(given) if is_tensor(given) else given
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _retargeting(kernel: Any, arch: Arch) -> tuple[str, ...]:
    """Return a caveat if a kernel names a target that is not this GPU's."""
    target = kernel.target
    named = "cutedsl" if "cutedsl" in target.keys else target.attrs.get("arch", target.kind.name)
    if suits(str(named), arch):
        return ()
    return (f"the kernel's target is {named}; it is compiled as CUDA for {arch.name} instead",)
