"""What is known of a kernel's parameters: always their sizes, and often their types and names."""

import re
from dataclasses import dataclass

from gpusim.frontends.cuda.names import parameter_types
from gpusim.frontends.sass.cubin import Kernel

_PTX_TYPES = {"f16": "__half", "f32": "float", "f64": "double"}
"""PTX's other types may stand for integers, pointers or structs alike."""


@dataclass(frozen=True)
class Parameter:
    """A parameter of a kernel, or a member of one that is a struct."""

    size_bytes: int
    type: str = ""
    """Its type as C++ spells it, or "" if that is not known."""
    name: str = ""
    alignment: int = 1
    members: "tuple[Parameter, ...]" = ()
    """A struct's members, if they are known."""


def compiled_signature(kernel: Kernel, ptx: str) -> list[Parameter]:
    """Return the parameters, with the types that the mangled name or else the PTX gives."""
    sizes = [parameter.size_bytes for parameter in kernel.parameters]
    for types in (parameter_types(kernel.name), _ptx_types(kernel.name, ptx)):
        if len(types) == len(sizes):
            return list(map(Parameter, sizes, types))
    return list(map(Parameter, sizes))


def _ptx_types(symbol: str, ptx: str) -> list[str]:
    entry = re.search(rf"\.entry\s+{re.escape(symbol)}\s*\(([^)]*)\)", ptx)
    declared = re.findall(r"\.param\s+\.(\w+)", entry[1]) if entry else []
    return [_PTX_TYPES.get(kind, "") for kind in declared]
