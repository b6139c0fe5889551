"""The CUDA functions that CuTe DSL's host code calls. They note its launches, and run none."""

import contextlib
import ctypes
import functools
import re
import struct
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpusim.arch import Arch
from gpusim.frontends.cuda.launch import DriverLaunch, three_sizes
from gpusim.frontends.sass.constants import Shapes
from gpusim.frontends.sass.cubin import Kernel
from gpusim.frontends.sass.launch import kernel_in
from gpusim.rules.architectures import architecture_of
from gpusim.support.diagnostics import InputError

UNWRITTEN = 0x5A
"""The value of each byte of a parameter that the host code does not write."""

_SUCCESS, _NO_DEVICE, _UNKNOWN_ERROR = 0, 100, 999
_STATIC_SMEM_BYTES = 1
"""A kernel's attribute. The next two are a launch's."""
_CLUSTER, _PREFERRED_CLUSTER = 4, 11
_FATBIN_CUBIN = 2
_ENTRY_POINT = re.compile(r"_cu(da)?[A-Z]\w+")

_Function = Callable[..., None]


@dataclass
class _Device:
    arch: Arch
    launched: Callable[[DriverLaunch], None]
    failure: BaseException | None = None
    """What a function raised. It cannot pass through the host code, which gets an error code."""


class _Loaded(NamedTuple):
    cubin: bytes
    kernel: Kernel


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint * 16))


class _Configuration(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("smem_bytes", c_size_t),
        ("stream", c_void_p),
        ("attributes", POINTER(_Attribute)),
        ("attribute_count", c_uint),
    )


_devices: list[_Device] = []
# The host code keeps its handles for as long as it lives, so none is ever given up.
_cubins: dict[int, bytes] = {}
_kernels: dict[int, _Loaded] = {}
_functions: dict[str, Any] = {
    # This is called as Python shuts down, too late for a callback. Any harmless function will do.
    "cuda_dialect_unload_library_once": ctypes.CDLL(None).getpid
}


@contextlib.contextmanager
def device(arch: Arch, launched: Callable[[DriverLaunch], None]) -> Iterator[None]:
    """Answer for a GPU, and hand each launch to `launched`."""
    _devices.append(current := _Device(arch, launched))
    try:
        yield
    except Exception:
        if current.failure:
            raise current.failure from None
        raise
    finally:
        _devices.pop()


def address_of(symbol: str) -> int | None:
    """Return the address of a CUDA function's stand-in, or None for any other symbol."""
    if symbol not in _functions and _ENTRY_POINT.fullmatch(symbol):
        _provides(symbol)(functools.partial(_refuse, symbol))
    return ctypes.cast(_functions[symbol], c_void_p).value if symbol in _functions else None


def device_attribute(arch: Arch, attribute: int) -> int:
    """Return what `cudaDeviceGetAttribute` does."""
    major, minor = divmod(architecture_of(arch), 10)
    answers = {
        16: arch.sm.count,
        38: arch.l2.size_bytes,
        75: major,
        76: minor,
        81: arch.smem.size_bytes,
        97: arch.max_cta_smem,
    }
    if attribute not in answers:
        raise InputError(f"its host code asks for device attribute {attribute}, which is not known")
    return answers[attribute]


def _provides(symbol: str, *parameters: Any) -> Callable[[_Function], _Function]:
    """Make a C function of this one, which returns an error code."""

    def provide(function: _Function) -> _Function:
        def call(*arguments: Any) -> int:
            if not _devices:
                return _NO_DEVICE
            try:
                function(*arguments)
            except BaseException as error:
                _devices[-1].failure = error
                return _UNKNOWN_ERROR
            return _SUCCESS

        _functions[symbol] = ctypes.CFUNCTYPE(c_int, *parameters)(call)
        return function

    return provide


def _refuse(symbol: str) -> None:
    raise InputError(f"CuTe DSL's host code calls {symbol[1:]}, which gpusim does not provide")


@_provides("_cudaSetDevice")
@_provides("_cudaFuncSetAttribute")
@_provides("_cudaKernelSetAttributeForDevice")
def _accept() -> None:
    pass


@_provides("_cudaGetDevice", POINTER(c_int))
def _get_device(out: Any) -> None:
    out[0] = 0


@_provides("_cudaDeviceGetAttribute", POINTER(c_int), c_int)
def _get_device_attribute(out: Any, attribute: int) -> None:
    out[0] = device_attribute(_devices[-1].arch, attribute)


@_provides("cuda_dialect_init_library_once", POINTER(c_void_p), c_void_p, c_void_p)
def _load_once(library: Any, initialise: int, load: int) -> None:
    """With TVM-FFI, the host code loads its own library at its first call."""
    if library[0]:
        return
    ctypes.CFUNCTYPE(c_int, c_void_p)(initialise)(library)
    if not library[0] or ctypes.CFUNCTYPE(c_int, c_void_p, c_int)(load)(library, 0):
        library[0] = None
        raise _devices[-1].failure or InputError("CuTe DSL could not load its kernels")


@_provides("_cudaLibraryLoadData", POINTER(c_void_p), c_void_p)
def _load_library(out: Any, fatbin: int) -> None:
    header_bytes, size = struct.unpack("<6xHQ", ctypes.string_at(fatbin, 16))
    cubin = _cubin_in(ctypes.string_at(fatbin + header_bytes, size))
    out[0] = handle = len(_cubins) + 1
    _cubins[handle] = cubin


def _cubin_in(entries: bytes) -> bytes:
    """Return the cubin among a fat binary's entries. CuTe DSL does not compress it."""
    while entries:
        kind, header_bytes, size = struct.unpack_from("<H2xIQ", entries)
        if kind == _FATBIN_CUBIN:
            return entries[header_bytes : header_bytes + size]
        entries = entries[header_bytes + size :]
    raise InputError("CuTe DSL made no cubin with these options")


@_provides("_cudaLibraryGetKernel", POINTER(c_void_p), c_void_p, c_char_p)
def _get_kernel(out: Any, library: int, symbol: bytes) -> None:
    cubin = _cubins[library]
    out[0] = handle = len(_kernels) + 1
    _kernels[handle] = _Loaded(cubin, kernel_in(cubin, symbol.decode()))


@_provides("_cuKernelGetAttribute", POINTER(c_int), c_int, c_void_p)
def _get_kernel_attribute(out: Any, attribute: int, handle: int) -> None:
    if attribute != _STATIC_SMEM_BYTES:
        raise InputError(f"its host code asks for kernel attribute {attribute}, which is not known")
    out[0] = _kernels[handle].kernel.static_smem_bytes


@_provides("_cudaLaunchKernelEx", POINTER(_Configuration), c_void_p, POINTER(c_void_p))
def _launch(configuration: Any, handle: int, arguments: Any) -> None:
    cubin, kernel = _kernels[handle]
    given = configuration[0]
    attributes = {x.id: x.value[:3] for x in given.attributes[: given.attribute_count]}
    x, y, z = three_sizes("cluster", attributes.get(_CLUSTER) or kernel.required_cluster or 1)
    grid, block = three_sizes("grid", given.grid), three_sizes("block", given.block)
    shapes = Shapes(grid, block, (x, y, z), given.smem_bytes)
    parameters = tuple(
        ctypes.string_at(arguments[number], parameter.size_bytes)
        for number, parameter in enumerate(kernel.parameters)
    )
    caveats = []
    if attributes.get(_PREFERRED_CLUSTER, [x, y, z]) != [x, y, z]:
        caveats.append(f"All clusters have the fallback size {x}x{y}x{z}, not the preferred one.")
    launch = DriverLaunch(cubin, kernel.name, shapes, parameters, caveats=tuple(caveats))
    _devices[-1].launched(launch)
