"""Makes PyTorch's C++ core accept the device "cuda", and makes tensors of that device.

No Python function does either, so this file reaches into three C++ objects with ctypes. It checks
each change at once, so that a release with other internals fails with a message.
"""

import ctypes
import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from gpusim.capturing.virtual.patches import Patches

if TYPE_CHECKING:
    from gpusim.capturing.virtual.device import VirtualDevice

CUDA = torch.device("cuda", 0)
_CUDA_TYPE = 1
"""Its number among PyTorch's types of device."""
_DLPACK_CUDA = 2
_SLOTS = 128
"""More than the virtual functions of either class."""
_HEADER = 2
"""The words of a table of virtual functions that lie before its first slot."""
_REQUIRE_INIT = "_ZN5torch5utils24set_requires_device_initEN3c1010DeviceTypeEb"
_HOOKS_HEADER = "include/ATen/detail/AcceleratorHooksInterface.h"
_YES_HOOKS = ("isBuilt", "isAvailable", "hasPrimaryContext", "init")

_Pointer = ctypes.c_void_p
_Answer = ctypes.CFUNCTYPE(ctypes.c_long)
_ZERO = _Answer(lambda: 0)
_ONE = _Answer(lambda: 1)


def install(patches: Patches, _: "VirtualDevice") -> None:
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
    # Fake tensors ask for this again, which would free the guard while it is in use.
    patches.set(torch._C, _ensureCUDADeviceGuardSet=lambda: None)


def _agreeable_hooks(patches: Patches) -> None:
    """Have the CUDA hooks say that there is a GPU, as autograd needs, and pin no memory."""
    get_hooks = _library("torch_cpu")._ZN2at6detail12getCUDAHooksEv
    get_hooks.restype = _Pointer
    hooks = _Pointer.from_address(get_hooks())
    original = hooks.value
    assert original
    header_bytes = _HEADER * ctypes.sizeof(_Pointer)
    table = (_Pointer * _SLOTS)(*(_Pointer * _SLOTS).from_address(original - header_bytes))
    # The table follows the order of the declarations, with two slots for the destructor.
    declared = (Path(torch.__file__).parent / _HOOKS_HEADER).read_text()
    slots = ["~", *re.findall(r"^\s*virtual [^(]*?(\w+)\(", declared, re.MULTILINE)]
    answers = dict.fromkeys(_YES_HOOKS, _ONE) | {
        "isPinnedPtr": _ZERO,
        "getPinnedMemoryAllocator": _library("c10")._ZN3c1015GetCPUAllocatorEv,
    }
    for name, answer in answers.items():
        table[_HEADER + slots.index(name)] = ctypes.cast(answer, _Pointer)

    def restore(_: object) -> None:
        hooks.value = original

    patches.callback(restore, table)  # This also keeps the table alive.
    hooks.value = ctypes.addressof(table) + header_bytes
    if getattr(torch._C._accelerator_getAccelerator(), "type", None) != "cuda":
        raise RuntimeError("it does not take CUDA for its accelerator")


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
