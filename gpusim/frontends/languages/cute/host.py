"""Compiles a `cute.jit` function for a GPU, and runs its host code to find its launches."""

import contextlib
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

from cutlass import cute

from gpusim.arch import Arch
from gpusim.frontends.cuda.launch import DriverLaunch
from gpusim.frontends.languages.call import Call
from gpusim.frontends.languages.cute import target
from gpusim.frontends.languages.cute.arguments import Arguments
from gpusim.frontends.languages.cute.errors import explained
from gpusim.frontends.languages.cute.memory import mapped
from gpusim.support.diagnostics import InputError

_OWN_OPTIONS = re.compile(r"--enable-tvm-ffi\b|--gpu-arch[ =]+\S+")
"""The GPU decides the target, and the calling convention changes no launch."""
_compiled: dict[str, Any] = {}


def call_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    name = _name_of(function)
    options = _OWN_OPTIONS.sub("", str(kwargs.get("options") or "")).strip()
    with explained(name):
        named = {key: x for key, x in kwargs.items() if key != "options"}
        bound = inspect.signature(function).bind(*args, **named)
        bound.apply_defaults()
        arguments = Arguments(bound)

    def launches(arch: Arch, addresses: Mapping[str, int]) -> list[DriverLaunch]:
        found: list[DriverLaunch] = []
        with explained(name), target.targeting(arch, found.append), _compiling_once():
            placed = arguments.at(addresses)
            compiled = cute.compile(function, *placed.args, options=options, **placed.kwargs)
            dynamic = arguments.at_run_time(placed)
            with mapped(arguments.tensors, addresses):
                compiled(*dynamic.args, **dynamic.kwargs)
        return [replace(x, caveats=(*x.caveats, *arguments.caveats)) for x in found]

    return Call(name, arguments.tensors, launches)


def _name_of(function: Any) -> str:
    """Return a function's name, or that of an object's class, if it is one for `cute.compile`."""
    is_routine = inspect.isroutine(function)
    name: str = function.__name__ if is_routine else type(function).__name__
    if hasattr(function, "ir_module"):
        raise InputError(
            "from_cute compiles for each GPU itself: pass it the function and the arguments that "
            "cute.compile was given, not its result"
        )
    body = inspect.unwrap(function if is_routine else type(function).__call__)
    if not hasattr(body, "_dsl_cls") and not hasattr(body, "_dsl_object"):
        raise InputError(
            f"from_cute takes a @cute.jit function, or an object whose __call__ is one, not {name}"
        )
    return name


@contextlib.contextmanager
def _compiling_once() -> Iterator[None]:
    """Give `cute.compile` a cache, whose key is the traced code together with the settings."""

    def cached(dsl: Any) -> Any:
        compile_module = dsl.compile_and_cache

        def compile_once(module: Any, _: object, name: str, *args: Any, **kwargs: Any) -> Any:
            key = dsl.get_module_hash(module, name)
            if key not in _compiled:
                _compiled[key] = compile_module(module, key, name, *args, **kwargs)
            return _compiled[key]

        return compile_once

    with contextlib.ExitStack() as stack:
        for dsl in target.dsls():
            stack.enter_context(mock.patch.object(dsl, "compile_and_cache", cached(dsl)))
            stack.enter_context(mock.patch.object(dsl.envar, "enable_tvm_ffi", False))
        yield
