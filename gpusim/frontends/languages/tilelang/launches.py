"""Turns a program and its arguments into the launches that the driver would be given."""

import re
import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpusim.arch import Arch
from gpusim.frontends.cuda.launch import DriverLaunch
from gpusim.frontends.languages.call import Call
from gpusim.frontends.languages.tilelang import arguments
from gpusim.frontends.languages.tilelang.compiling import Compiled, compiled
from gpusim.frontends.languages.tilelang.expressions import converted
from gpusim.frontends.languages.tilelang.host import Host, HostLaunch, MapAt, Pointer, Refused
from gpusim.frontends.languages.tilelang.program import Program
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.rules.tma.encoding import encode
from gpusim.support.diagnostics import InputError, KernelError, errors

_FORMATS = {
    "int32": "<i",
    "uint32": "<I",
    "int64": "<q",
    "float32": "<f",
    "float64": "<d",
}
"""The types of number that TileLang can pass to a kernel."""


def call_of(program: Program, given: Mapping[str, Any], arch: Arch) -> Call:
    """Return the call on a GPU. `given` has each parameter's argument, as `arguments.bind` does."""
    code = compiled(program, arch)
    try:
        host = Host(code, given)
    except (InputError, ArithmeticError) as error:
        cause = _explained(error, program, given) if isinstance(error, Refused) else error
        raise program.error(cause) from None
    caveats = (*program.caveats, *code.caveats, *host.caveats)

    def launches(arch: Arch, addresses: Mapping[str, int]) -> list[DriverLaunch]:
        return [replace(_launch(code, x, addresses, arch), caveats=caveats) for x in host.launches]

    return Call(program.name, host.tensors, launches)


def _explained(refusal: Refused, program: Program, given: Mapping[str, Any]) -> str:
    """Add to TileLang's complaint about a tensor what was declared and what was given."""
    complaint = str(refusal).removeprefix(f"kernel {program.name} ")
    complaint = complaint.replace("violates packed ABI constraint", "does not match")
    named = re.match(rf"(?:input |{re.escape(program.name)}\.)(\w+)", complaint)
    for parameter, tensor in zip(program.func.params, given.values(), strict=True):
        buffer = program.func.buffer_map.get(parameter)
        if named and buffer is not None and buffer.name == named[1] and tensor:
            return f"{complaint}: it takes {arguments.declared(buffer)}, not {_described(tensor)}"
    return complaint


def _described(tensor: TensorSpec) -> str:
    return f"{tensor.dtype}{list(tensor.shape)} with strides {tensor.strides}"


def _launch(
    code: Compiled, launch: HostLaunch, addresses: Mapping[str, int], arch: Arch
) -> DriverLaunch:
    pairs = zip(code.kernels[launch.symbol].params, launch.values, strict=True)
    parameters = tuple(_packed(*pair, addresses, arch) for pair in pairs)
    return DriverLaunch(code.cubin, launch.symbol, launch.shapes, parameters)


def _packed(parameter: Any, value: Any, addresses: Mapping[str, int], arch: Arch) -> bytes:
    if isinstance(value, MapAt):
        address = _address(value.start, addresses)
        if broken := errors(replace(value.map, address=address).check(arch)):
            raise KernelError(replace(x, message=f"{parameter.name}: {x.message}") for x in broken)
        return encode(value.map, address)
    dtype = str(parameter.dtype)
    if dtype == "handle":
        return struct.pack("<Q", _address(value, addresses))
    if dtype not in _FORMATS:
        raise InputError(f"TileLang cannot pass {parameter.name}, a {dtype}, to a kernel")
    return struct.pack(_FORMATS[dtype], converted(value, dtype))


def _address(pointer: Pointer | None, addresses: Mapping[str, int]) -> int:
    return addresses[pointer.tensor] + pointer.offset_bytes if pointer else 0
