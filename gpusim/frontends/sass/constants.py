"""Constant memory as the driver fills it for a launch: the shapes, some addresses, the parameters.

The places in bank 0 were read on an H100 for sm_90, and taken from compiled code for the others.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpusim.frontends.sass.cubin import Kernel
from gpusim.support.integers import round_up
from gpusim.trace.ops.machine import LOCAL_WINDOW, SHARED_WINDOW

BANK_BYTES = 1 << 16
"""The banks lie this far apart in a trace's constant memory."""
SHARED_SIZE = BANK_BYTES - 4
"""A word that no kernel's parameters reach, in which gpusim keeps what SR_SMEMSZ reads."""
RESERVED_SHARED_BYTES = 0x400
CONSTANTS_ADDRESS = 0x10002 << 32
"""The generic address of constant memory. No real allocation lies this high."""
ZEROS_ADDRESS = CONSTANTS_ADDRESS + BANK_BYTES - 32
"""The generic address of 16 B that are always zero."""
_USERS_BANK = 3

_PLACES = {
    "block": (0x0, 0x360),
    "grid": (0xC, 0x370),
    "shared window": (0x18, None),
    "local window": (0x20, 0x2F8),
    "stack": (0x28, 0x37C),
    "dynamic shared": (0x2C, 0x2AC),
    "grid barrier": (0x44, 0x254),
    "bank 0": (0xC0, None),
    "user's constants": (0xD0, 0x120),
    "SMs": (0x10C, 0x2D0),
    "reserved shared": (0x114, 0x16C),
    "all shared": (0x13C, 0x2BC),
    "has clusters": (0x140, 0x36C),
    "cluster": (0x144, 0x2A0),
    "per cluster": (0x150, 0x2B0),
    "clusters": (0x15C, 0x2C0),
    "cluster size": (0x188, 0x2CC),
    "parameters": (0x198, 0x348),
}
"""Where each value lies on sm_90, and on sm_100 and later."""
CLUSTER_SIZE = f"c{_PLACES['cluster size'][1]}"
"""The word that holds it on sm_100 and later."""


@dataclass(frozen=True)
class Shapes:
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int]
    dynamic_smem_bytes: int


def constant_memory(
    kernel: Kernel,
    shapes: Shapes,
    parameters: Sequence[bytes],
    sms: int,
    addresses: Mapping[str, int],
    grid_barrier: int,
) -> bytes:
    """Return all the banks. `addresses` are those of the module's variables."""
    memory = bytearray(BANK_BYTES * (1 + max(kernel.banks, default=0)))
    for bank, contents in kernel.banks.items():
        memory[bank * BANK_BYTES : bank * BANK_BYTES + len(contents)] = contents
    for variable in kernel.variables:
        for bank, offset in variable.references:
            struct.pack_into("<Q", memory, bank * BANK_BYTES + offset, addresses[variable.name])
    for place, value in zip(kernel.parameters, parameters, strict=True):
        memory[place.offset : place.offset + place.size_bytes] = value

    is_hopper = kernel.architecture < 100
    first_parameter = CONSTANTS_ADDRESS + (0x210 if is_hopper else 0x380)
    shared = max(kernel.static_smem_bytes, RESERVED_SHARED_BYTES) + shapes.dynamic_smem_bytes
    x, y, z = shapes.cluster
    clusters = (ctas // size for ctas, size in zip(shapes.grid, shapes.cluster, strict=True))
    values = {
        "block": struct.pack("<3I", *shapes.block),
        "grid": struct.pack("<3I", *shapes.grid),
        "shared window": struct.pack("<2I", 0, SHARED_WINDOW),
        "local window": struct.pack("<2I", 0, LOCAL_WINDOW),
        "stack": struct.pack("<I", kernel.stack_bytes),
        "dynamic shared": struct.pack("<I", shapes.dynamic_smem_bytes),
        "grid barrier": struct.pack("<2I", *divmod(grid_barrier, 1 << 32)),
        "bank 0": struct.pack("<Q", CONSTANTS_ADDRESS),
        "user's constants": struct.pack("<Q", CONSTANTS_ADDRESS + _USERS_BANK * BANK_BYTES),
        "SMs": struct.pack("<I", sms),
        "reserved shared": struct.pack("<I", RESERVED_SHARED_BYTES),
        "all shared": struct.pack("<I", shared),
        "has clusters": struct.pack("<I", x * y * z > 1),
        "cluster": struct.pack("<3I", x, y, z),
        "per cluster": struct.pack("<3f", 1 / x, 1 / y, 1 / z),
        "clusters": struct.pack("<3I", *clusters),
        "cluster size": struct.pack("<I", x * y * z),
        "parameters": struct.pack("<2Q", first_parameter, CONSTANTS_ADDRESS + SHARED_SIZE),
    }
    for name, value in values.items():
        if (at := _PLACES[name][0 if is_hopper else 1]) is not None:
            memory[at : at + len(value)] = value
    struct.pack_into("<I", memory, SHARED_SIZE, round_up(shared, 128))
    return bytes(memory)
