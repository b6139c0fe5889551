"""Makes PyTorch's C++ core accept the device "cuda", and makes tensors of that device.

No Python function does either, so this file reaches into three C++ objects with ctypes. It checks
each change at once, so that a release with other internals fails with a message.
"""

import ctypes
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from gpusim.capturing.virtual.patches import Patches

CUDA = torch.device("cuda", 0)
_CUDA_TYPE = 1
"""Its number among PyTorch's types of device."""
_DLPACK_CUDA = 2
_SLOTS = 128
"""More than the virtual functions of either class."""
_HEADER = 2
"""The words of a table of virtual functions that lie before its first slot."""
_REQUIRE_INIT = "_ZN5torch5utils24set_requires_device_initEN3c1010DeviceTypeEb"

_Pointer = ctypes.c_void_p
_Answer = ctypes.CFUNCTYPE(ctypes.c_long)
_ZERO = _Answer(lambda: 0)
_ONE = _Answer(lambda: 1)


def install(patches: Patches, _: object) -> None:
    _fake_guard(patches)
    _agreeable_hooks(patches)
    # Autograd has no thread for a device that appears after its first use.
    patches.enter_context(torch.autograd.set_multithreading_enabled(False))
    # PyTorch notes that CUDA has been initialised, which a real GPU then still needs.
    patches.callback(getattr(_library("torch_python"), _REQUIRE_INIT), _CUDA_TYPE, True)


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    (path,) = (Path(torch.__file__).parent / "lib").glob(f"lib{name}.*")
    return ctypes.CDLL(str(path))


def _fake_guard(patches: Patches) -> None:
    """Install PyTorch's own fake guard, which it does in place of one that counts no devices."""
    guards = (_Pointer * 2).in_dll(_library("c10"), "_ZN3c104impl26device_guard_impl_registryE")
    patches.callback(guards.__setitem__, _CUDA_TYPE, guards[_CUDA_TYPE])
    table = (_Pointer * _SLOTS)(*[ctypes.cast(_ZERO, _Pointer)] * _SLOTS)
    counts_none = _Pointer(ctypes.addressof(table))
    guards[_CUDA_TYPE] = ctypes.addressof(counts_none)
    torch._C._ensureCUDADeviceGuardSet()
    if guards[_CUDA_TYPE] == ctypes.addressof(counts_none):
        guards[_CUDA_TYPE] = None
        raise RuntimeError("it installs no fake device guard")
    waits = ("synchronizeStream", "synchronizeEvent", "synchronizeDevice", "queryStream")
    header = "c10/core/impl/DeviceGuardImplInterface.h"
    answers = dict.fromkeys(waits, _ONE)
    if "getStreamNativeHandle" in _slots(header):  # DLPack's C interface asks for the stream.
        answers["getStreamNativeHandle"] = _ZERO
    _override(patches, guards[_CUDA_TYPE] or 0, header, answers)
    # Fake tensors ask for this again, which would free the guard while it is in use.
    patches.set(torch._C, _ensureCUDADeviceGuardSet=lambda: None)


def _agreeable_hooks(patches: Patches) -> None:
    """Have the CUDA hooks say that there is a GPU, as autograd needs, and pin no memory."""
    get_hooks = _library("torch_cpu")._ZN2at6detail12getCUDAHooksEv
    get_hooks.restype = _Pointer
    answers = dict.fromkeys(("isBuilt", "isAvailable", "hasPrimaryContext", "init"), _ONE) | {
        "isPinnedPtr": _ZERO,
        "getPinnedMemoryAllocator": _library("c10")._ZN3c1015GetCPUAllocatorEv,
    }
    _override(patches, get_hooks(), "ATen/detail/AcceleratorHooksInterface.h", answers)
    if getattr(torch._C._accelerator_getAccelerator(), "type", None) != "cuda":
        raise RuntimeError("it does not take CUDA for its accelerator")


def _slots(header: str) -> list[str]:
    """Name a class's virtual functions in their declared order. The destructor has two slots."""
    declared = (Path(torch.__file__).parent / "include" / header).read_text()
    slots = []
    for name in re.findall(r"^\s*virtual [^(]*?(~?\w+)\(", declared, re.MULTILINE):
        slots += [name] * (2 if name.startswith("~") else 1)
    return slots


def _override(patches: Patches, address: int, header: str, answers: Mapping[str, Any]) -> None:
    """Replace some virtual functions of one object, whose base class the header declares."""
    slots = _slots(header)
    pointer = _Pointer.from_address(address)
    original = pointer.value
    assert original
    header_bytes = _HEADER * ctypes.sizeof(_Pointer)
    table = (_Pointer * _SLOTS)(*(_Pointer * _SLOTS).from_address(original - header_bytes))
    for name, answer in answers.items():
        table[_HEADER + slots.index(name)] = ctypes.cast(answer, _Pointer)

    def restore(_: object) -> None:
        pointer.value = original

    patches.callback(restore, table)  # This also keeps the table alive.
    pointer.value = ctypes.addressof(table) + header_bytes


def storage_at(address: int, size_bytes: int) -> Any:
    return torch._C._construct_storage_from_data_pointer(address, CUDA, size_bytes)


def blank(dtype: Any) -> Any:
    """Return a CUDA tensor that must yet be given a storage. DLPack can name any device."""
    capsule = torch._C._to_dlpack(torch.empty(1, dtype=torch.complex128))
    get_pointer = ctypes.PYFUNCTYPE(_Pointer, ctypes.py_object, ctypes.c_char_p)
    address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    device = (ctypes.c_int32 * 2).from_address(address + ctypes.sizeof(_Pointer))
    device[:] = [_DLPACK_CUDA, 0]
    return torch._C._from_dlpack(capsule).view(dtype)
