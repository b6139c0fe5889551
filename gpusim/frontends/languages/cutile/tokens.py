"""Gives the token check a kernel's Tile IR, with the values and the overlaps of its arguments."""

import itertools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpusim.frontends.languages.cutile.arguments import Array, List, Passed, arrays_in
from gpusim.frontends.languages.cutile.compiler import Compiled
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.frontends.tileir.accesses import items_of
from gpusim.frontends.tileir.conflicts import Assumptions
from gpusim.frontends.tileir.launch import TileLaunch

_MOST_WORK: Any = 100_000  # NumPy's annotations allow only its two special values.
_ANY_ADDRESS = 1 << 12


def token_source(name: str, code: Compiled, arguments: Sequence[Passed]) -> TileLaunch:
    """Tile IR calls its parameters arg0, arg1 and so on, in the order that they are packed."""
    parameters = (f"arg{number}" for number in itertools.count())
    pointers: dict[str, Array | List] = {}
    given: dict[str, int] = {}
    lists = []
    for argument in arguments:
        first = next(parameters)
        if isinstance(argument, Array):
            pointers[first] = argument
            given |= {next(parameters): number for number in argument.numbers}
        elif isinstance(argument, List):
            pointers[items_of(first)] = argument
            lists.append(first)
            given[next(parameters)] = len(argument.arrays)
        elif type(argument.value) is int:
            given[first] = argument.value
    pairs = itertools.combinations(pointers, 2)
    aliases = tuple((a, b) for a, b in pairs if _overlap(pointers[a], pointers[b]))
    names = {parameter: argument.name for parameter, argument in pointers.items()}
    return TileLaunch(name, lambda: code.tile_ir, Assumptions(aliases, given, tuple(lists)), names)


def _overlap(first: Passed, second: Passed) -> bool:
    pairs = itertools.product(arrays_in(first), arrays_in(second))
    return any(_share_an_element(a.tensor, b.tensor) for a, b in pairs)


def _share_an_element(first: TensorSpec, second: TensorSpec) -> bool:
    """Interleaved views, such as the halves of each row, share none. In doubt, tensors do."""
    if first.storage != second.storage:
        return False
    try:
        return np.shares_memory(_outline(first), _outline(second), max_work=_MOST_WORK)
    except np.exceptions.TooHardError:
        return True


def _outline(tensor: TensorSpec) -> Any:
    """Return an array with the tensor's layout and no memory, which must never be read."""
    size = tensor.element_size()
    interface = {
        "version": 3,
        "typestr": f"|V{size}",
        "data": (_ANY_ADDRESS + tensor.data_ptr(), True),
        "shape": tensor.shape,
        "strides": tuple(stride * size for stride in tensor.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
