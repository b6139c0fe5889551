"""`from_cute`, which makes a workload of a call of a `cute.jit` function."""

from typing import Any

from gpusim.frontends.languages.releases import CUTE
from gpusim.trace.workload import Workload


def from_cute(function: Any, /, *args: Any, **kwargs: Any) -> Workload:
    """Return all the launches of a call of a CuTe DSL function as a workload.

    It takes what `cute.compile` does. The function is compiled for whichever GPU the workload is
    simulated on, so none need be present. The compiler's errors are raised then.

    Args:
        function: A `@cute.jit` function or method, or an object whose `__call__` is one.
        *args: Its arguments, those that are `Constexpr` included. A tensor may come from
            `from_dlpack`, also of the CPU's memory, or be a fake one with whole sizes. A NumPy
            array or a PyTorch tensor gets a dynamic layout, as it does from the compiler. Any
            other form that `from_triton` takes gets a static layout, aligned to 16 B. A
            `cute.Pointer` is best given as a tensor too. A stream may be None.
        **kwargs: Its arguments by name, and `options` for the compiler.

    Raises:
        InputError: The compiler is missing or not supported, the function is not a `cute.jit`
            one, or the arguments do not suit it.
    """
    CUTE.require()
    from gpusim.frontends.languages.cute.host import call_of

    return call_of(function, args, kwargs).workload()
