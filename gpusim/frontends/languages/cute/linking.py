"""Binds compiled host code to the stand-ins of `runtime`, in place of CUDA's own functions."""

import copy
import ctypes
import io
import struct
from typing import Any

from cutlass._mlir.execution_engine import ExecutionEngine
from cutlass.cutlass_dsl import CuTeDSL
from elftools.elf.elffile import ELFFile

from gpusim.frontends.languages.cute import runtime
from gpusim.support.diagnostics import InputError

_ABSOLUTE_SECTION = 0xFFF1
_SECTION_FIELD = 6
"""Where a symbol's entry has its section, which is followed by its value."""


def bound_function(compiled: Any) -> Any:
    """Return a bound copy of what `cute.compile` gave. The original stays good for a real GPU."""
    bound = copy.copy(compiled)
    bound.jit_module = None
    bound.num_devices = 1
    if compiled.ir_module is None:
        return bound  # It came from an object file, which was bound as it was loaded.
    libraries = CuTeDSL._get_dsl().get_shared_libs()
    bound.engine = ExecutionEngine(compiled.ir_module, shared_libs=libraries)
    for operation in compiled.ir_module.body.operations:
        if operation.operation.name == "llvm.func":
            symbol = operation.attributes["sym_name"].value
            if address := runtime.address_of(symbol):
                bound.engine.raw_register_runtime(symbol, ctypes.c_void_p(address))
    bound.capi_func = bound.engine.lookup(compiled.function_name)
    bound.capi_func.restype = ctypes.c_int32
    return bound


def bound_object(contents: bytes) -> bytes:
    """Return an object file in which each CUDA function is a symbol with a fixed address."""
    if not contents:
        raise InputError("gpusim cannot load CuTe DSL kernels from a .so file; load the .o file")
    bound = bytearray(contents)
    elf: Any = ELFFile(io.BytesIO(contents))
    table = elf.get_section_by_name(".symtab")
    for number, symbol in enumerate(table.iter_symbols()):
        if symbol["st_shndx"] == "SHN_UNDEF" and (address := runtime.address_of(symbol.name)):
            entry = table["sh_offset"] + number * table["sh_entsize"]
            struct.pack_into("<HQ", bound, entry + _SECTION_FIELD, _ABSOLUTE_SECTION, address)
    return bytes(bound)
