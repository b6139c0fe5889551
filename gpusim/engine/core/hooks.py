"""The moments at which a unit sets up or resets its own state.

A unit decorates a function with a hook, and the chip runs all the functions of that hook. They run
in no stated order, so each must write only its own unit's state.
"""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec

from gpusim.arch import Arch
from gpusim.engine.core.native import inlined
from gpusim.engine.core.scale import Scale
from gpusim.engine.core.storage import Storage

P = ParamSpec("P")
Step = Callable[[Any, int], None]


class Hook(Generic[P]):
    """A list of Python functions that are called together."""

    def __init__(self) -> None:
        self._functions: list[Callable[P, None]] = []

    def __call__(self, function: Callable[P, None]) -> Callable[P, None]:
        self._functions.append(function)
        return function

    def run(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for function in self._functions:
            function(*args, **kwargs)


class CompiledHook:
    """A list of compiled functions, which take the GPU's state and one number."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._joined = False

    def __call__(self, step: Step) -> Step:
        if self._joined:
            raise TypeError(f"{step.__module__} was imported after its hook had been compiled")
        self._steps.append(inlined(step))
        return step

    def joined(self) -> Step:
        """Return one compiled function that calls them all."""
        self._joined = True
        first, *others = self._steps
        for step in others:
            first = _in_turn(first, step)
        return first


def _in_turn(first: Step, second: Step) -> Step:
    def both(g: Any, number: int) -> None:
        first(g, number)
        second(g, number)

    return inlined(both)


on_build = Hook[[Storage, Arch]]()
"""The GPU is being made."""
on_build_at_scale = Hook[[Storage, Arch, Scale]]()
"""Its memory system is being made, which fast mode puts off until it has chosen a scale."""
on_cta_start = CompiledHook()
"""A CTA has been placed on an SM. The number is its slot."""
on_team_start = CompiledHook()
"""A team is about to run its first instruction. The number is its index."""
on_tick = CompiledHook()
"""Half a microsecond or more has passed. The number is the time."""
