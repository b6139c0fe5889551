"""The parameters that cuTile's launcher passes to the driver."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np

from gpusim.frontends.languages.cutile.arguments import Array, Passed, Scalar
from gpusim.frontends.sass.launch import Buffer
from gpusim.support.integers import round_up

_LISTS_ADDRESS = 0x6100 << 32
_LIST_ALIGNMENT = 512


def packed(
    arguments: Sequence[Passed], addresses: Mapping[str, int]
) -> tuple[list[bytes], list[Buffer]]:
    """Return each parameter's bytes, and for each list a table with a row for each array."""
    parameters = []
    tables = []
    free = _LISTS_ADDRESS
    for argument in arguments:
        if isinstance(argument, Scalar):
            parameters.append(np.array(argument.value, argument.dtype).tobytes())
        elif isinstance(argument, Array):
            parameters.append(struct.pack("<Q", addresses[argument.name]))
            parameters += (np.array(x, argument.index_dtype).tobytes() for x in argument.numbers)
        else:
            rows = np.array([(addresses[x.name], *x.numbers) for x in argument.arrays], "int64")
            tables.append(Buffer(argument.name, free, rows.nbytes, rows.tobytes()))
            parameters += struct.pack("<Q", free), struct.pack("<i", len(rows))
            free += round_up(rows.nbytes, _LIST_ALIGNMENT)
    return parameters, tables
