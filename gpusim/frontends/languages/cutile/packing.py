"""The parameters that cuTile's launcher passes to the driver."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np

from gpusim.frontends.languages.cutile.arguments import Array, Passed, Scalar
from gpusim.frontends.sass.launch import Buffer

LISTS = "lists of arrays"
"""The buffer that has a row for each listed array: its address, its shape and its strides."""
_LISTS_ADDRESS = 0x6100 << 32


def packed(
    arguments: Sequence[Passed], addresses: Mapping[str, int]
) -> tuple[list[bytes], list[Buffer]]:
    """Return each parameter's bytes, and the buffer `LISTS` if any argument is a list."""
    parameters = []
    lists = b""
    for argument in arguments:
        if isinstance(argument, Scalar):
            parameters.append(np.array(argument.value, argument.dtype).tobytes())
        elif isinstance(argument, Array):
            parameters.append(struct.pack("<Q", addresses[argument.name]))
            parameters += (np.array(x, argument.index_dtype).tobytes() for x in argument.numbers)
        else:
            rows = np.array([(addresses[x.name], *x.numbers) for x in argument.arrays], "int64")
            parameters += (
                struct.pack("<Q", _LISTS_ADDRESS + len(lists)),
                struct.pack("<i", len(rows)),
            )
            lists += rows.tobytes()
    return parameters, [Buffer(LISTS, _LISTS_ADDRESS, len(lists), lists)] if lists else []
