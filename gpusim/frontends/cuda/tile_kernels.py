"""What CUDA's driver adds to the launch of a kernel that was compiled from Tile IR.

Its caller gives only a grid of tile blocks and the visible parameters. The driver takes the block
and the cluster from the cubin, and runs the cubin's own host code, which writes the tensor maps
into hidden parameters. gpusim runs that same code. It is native code, so only pass a cubin that was
compiled here, or that the user's program has just launched.
"""

import ctypes
import struct
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_uint64, c_void_p
from typing import Any

from gpusim.frontends.cuda.launch import DriverLaunch
from gpusim.frontends.sass.constants import Shapes
from gpusim.frontends.sass.cubin import Kernel
from gpusim.frontends.sass.launch import Buffer, kernel_in
from gpusim.support.diagnostics import InputError

SCRATCH = "tensor maps"
"""The buffer in which a kernel builds the maps that depend on its block or on data."""
_SCRATCH_ADDRESS = 0x6000 << 32
_TABLE_VERSION = 2
_ASKING_DRIVER = 1
"""With this version of the driver, the host code asks for the number of SMs to size its scratch."""

_GetAttribute = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, POINTER(c_int))


class _Driver(ctypes.Structure):
    _fields_ = (("others", c_void_p * 6), ("get_attribute", _GetAttribute))


class _Instance(ctypes.Structure):
    _fields_ = (("state", c_void_p), ("scratch", c_uint64))


class _Function(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("others", c_void_p * 4),
        ("on_arguments_change", ctypes.CFUNCTYPE(c_int, *[c_void_p] * 4)),
    )


class _Table(ctypes.Structure):
    _fields_ = (
        ("version", c_uint64),
        ("state_bytes", c_uint64),
        ("scratch_bytes", c_uint64),
        ("other", c_uint64),
        ("function_bytes", c_uint64),
        ("functions", c_uint64),
        ("function_count", c_uint64),
        ("driver_version", c_uint64),
        ("on_pre_load", ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_void_p)),
    )


def tile_launch(
    cubin: bytes, symbol: str, grid: Sequence[int], parameters: Sequence[bytes], sms: int
) -> DriverLaunch:
    """Return the launch that runs on a GPU with so many SMs. Each tile block becomes a cluster."""
    kernel = kernel_in(cubin, symbol)
    x, y, z = kernel.required_cluster or (1, 1, 1)
    width, height, depth = kernel.required_block or (1, 1, 1)
    shapes = Shapes((grid[0] * x, grid[1] * y, grid[2] * z), (width, height, depth), (x, y, z), 0)
    if not kernel.host_code:
        return DriverLaunch(cubin, symbol, shapes, tuple(parameters))
    with _loaded(kernel.host_code) as code:
        table = _table(code)
        hidden = _hidden_parameter(table, kernel, parameters)
        size = _scratch_bytes(table, sms)
    scratch = (Buffer(SCRATCH, _SCRATCH_ADDRESS, size, b"", known=()),) if size else ()
    return DriverLaunch(cubin, symbol, shapes, (*parameters, hidden), own_buffers=scratch)


def _loaded(object_file: bytes) -> Any:
    """Link an object file into this process, until the result is closed."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    code = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    code.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    code.finalize_object()
    return code


def _table(code: Any) -> _Table:
    address = code.get_global_value_address("__CUDA_TILEIR_CALLBACKS")
    if not address or (table := _Table.from_address(address)).version != _TABLE_VERSION:
        raise InputError("this release of tileiras builds tensor maps in a way that is not known")
    return table


def _hidden_parameter(table: _Table, kernel: Kernel, parameters: Sequence[bytes]) -> bytes:
    *visible, hidden = kernel.parameters
    first = visible[0].offset
    memory = ctypes.create_string_buffer(hidden.offset + hidden.size_bytes - first)
    for place, value in zip(visible, parameters, strict=True):
        struct.pack_into(f"{place.size_bytes}s", memory, place.offset - first, value)
    instance = _Instance(scratch=_SCRATCH_ADDRESS)
    for index in range(table.function_count):
        function = _Function.from_address(table.functions + index * table.function_bytes)
        if function.name.decode() == kernel.name:
            function.on_arguments_change(None, ctypes.byref(instance), None, memory)
    return memory.raw[hidden.offset - first :]


def _scratch_bytes(table: _Table, sms: int) -> int:
    def count_sms(_device: int, _attribute: int, answer: Any) -> int:
        answer[0] = sms
        return 0

    if not table.scratch_bytes:
        return 0
    driver = _Driver(get_attribute=_GetAttribute(count_sms))
    sized = POINTER(_Table)()
    table.on_pre_load(ctypes.byref(driver), None, _ASKING_DRIVER, ctypes.byref(sized))
    return int(sized.contents.scratch_bytes)
