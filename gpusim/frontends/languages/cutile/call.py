"""`from_cutile`: a launch that is written as for `ct.launch`."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpusim.arch import Arch
from gpusim.frontends.cuda.launch import DriverLaunch, three_sizes
from gpusim.frontends.cuda.tile_kernels import tile_launch
from gpusim.frontends.languages.call import Call
from gpusim.frontends.languages.cutile.arguments import Describe, arguments_of, arrays_in, passed
from gpusim.frontends.languages.cutile.compiler import Specialised, compiled
from gpusim.frontends.languages.cutile.packing import packed
from gpusim.frontends.languages.cutile.signature import signature_of
from gpusim.frontends.languages.cutile.tokens import token_source
from gpusim.frontends.languages.releases import CUTILE
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.rules.architectures import architecture_of
from gpusim.support.diagnostics import InputError
from gpusim.trace.workload import Workload


def from_cutile(kernel: Any, grid: int | Sequence[int], *args: Any) -> Workload:
    """Return the cuTile launch `ct.launch(stream, grid, kernel, args)` as a workload.

    The kernel is specialised to the arguments as `ct.launch` would do it, and compiled for
    whichever GPU the workload is simulated on, so none need be present. The compiler's errors are
    raised then. `check` also judges the tokens of its Tile IR.

    Args:
        kernel: A function that is decorated with `ct.kernel`. Its hints, such as `num_ctas`, are
            kept; `kernel.replace_hints(...)` gives others.
        grid: The number of tile blocks along up to three axes.
        *args: The kernel's arguments. An array is a tensor as for `from_triton`. Numbers,
            constants, lists of tensors, tuples and dataclasses are as for `ct.launch`.

    Raises:
        InputError: No supported release of cuTile is installed, the grid is not valid, or an
            argument does not suit the kernel.
    """
    return call_of(kernel, grid, args).workload()


def call_of(
    kernel: Any, grid: int | Sequence[int], args: Sequence[Any], describe: Describe = TensorSpec.of
) -> Call:
    """Return a launch as a call. `describe` is given each tensor among the arguments."""
    CUTILE.require()
    if not isinstance(kernel, importlib.import_module("cuda.tile").kernel):
        raise InputError(f"expected a function that is decorated with ct.kernel, not {kernel!r}")
    name = kernel._pyfunc.__name__
    try:
        blocks = three_sizes("grid", grid)
        arguments = arguments_of(kernel, args, describe)
        specialised = Specialised.of(kernel, signature_of(name, arguments))
    except (InputError, TypeError, ValueError) as error:
        raise InputError(f"cannot launch {name}: {error}") from None
    values = list(passed(arguments))

    def launches(arch: Arch, addresses: Mapping[str, int]) -> list[DriverLaunch]:
        code = compiled(specialised, architecture_of(arch))
        parameters, tables = packed(values, addresses)
        launch = tile_launch(code.cubin, specialised.symbol, blocks, parameters, arch.sm.count)
        buffers = (*launch.own_buffers, *tables)
        source = token_source(name, code, values)
        return [replace(launch, name=name, own_buffers=buffers, source=source)]

    return Call(name, {x.name: x.tensor for value in values for x in arrays_in(value)}, launches)
