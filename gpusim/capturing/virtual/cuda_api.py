"""True answers about the virtual GPU, given beneath `torch.cuda`'s own functions.

Those functions stay in place, so a library that has imported one keeps a working one afterwards.
"""

import collections
import uuid
from types import SimpleNamespace
from typing import Any

import torch

from gpusim.arch import Arch
from gpusim.capturing.recorder import Recorder
from gpusim.capturing.virtual import backend
from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.patches import Patches
from gpusim.capturing.virtual.values import MOST_FLOAT_BYTES
from gpusim.frontends.triton.launch.compiled import target_of
from gpusim.rules.architectures import DEFAULT_SHARED_BYTES

_CUDA_RELEASE = "13.0"
_ROCM_RELEASE = "7.0.0"
_CUDNN_RELEASE = 91900


def nothing(*_: Any, **__: Any) -> None:
    pass


def install(patches: Patches, device: VirtualDevice) -> None:
    recorder = device.recorder
    found = properties(recorder.arch)
    is_amd = recorder.arch.has("mfma")
    patches.set(
        torch.version,
        cuda=None if is_amd else torch.version.cuda or _CUDA_RELEASE,
        hip=_ROCM_RELEASE if is_amd else None,
    )
    patches.set(
        torch._C,
        _has_cuda=True,
        _cuda_getDeviceCount=lambda: 1,
        _cuda_getDevice=lambda: 0,
        _cuda_setDevice=_select,
        _cuda_exchangeDevice=_select,
        _cuda_maybeExchangeDevice=_select,
        _cuda_synchronize=nothing,
        _cuda_sleep=nothing,
        _cuda_ipc_collect=nothing,
        _cuda_clearCublasWorkspaces=nothing,
        _cuda_isInBadFork=lambda: False,
        _cuda_hasPrimaryContext=lambda _: True,
        _cuda_getArchFlags=lambda: f"sm_{found.major}{found.minor}",
    )
    patches.set(
        torch.cuda,
        _initialized=True,
        _cached_device_count=1,
        _get_device_properties=lambda _: found,
        _exchange_device=_select,
        _maybe_exchange_device=lambda index: _select(index),  # Dynamo tells the two apart.
        default_generators=(device.generator,),
    )
    patches.set(
        torch.backends.cudnn,
        is_available=lambda: True,
        is_acceptable=lambda _: False,
        version=lambda: _CUDNN_RELEASE,
    )
    # A build for CUDA would call cuDNN itself for RNNs and norms, where one for the CPU does not.
    patches.set(type(torch.backends.cudnn), enabled=torch._C._get_cudnn_enabled())
    patches.callback(torch._C._set_cudnn_enabled, torch._C._get_cudnn_enabled())
    torch._C._set_cudnn_enabled(False)
    patches.set(torch.cuda.nvtx, range_push=nothing, range_pop=nothing, mark=nothing)
    _answer_about_memory(patches, recorder)
    _stay_on_host(patches)


def _select(index: int) -> int:
    if index > 0:
        raise RuntimeError(f"CUDA error: invalid device ordinal {index}; there is one virtual GPU")
    return 0 if index == 0 else -1


def properties(arch: Arch) -> Any:
    """Return what `torch.cuda.get_device_properties` gives."""
    vendor, target = target_of(arch).split(":")
    is_amd = vendor == "hip"
    major, minor = divmod(int(target[3:5] if is_amd else target), 10)
    name = arch.sm.device_name or arch.title
    return SimpleNamespace(
        name=name,
        gcnArchName=target if is_amd else name,
        major=major,
        minor=minor,
        uuid=uuid.UUID(int=0),
        pci_bus_id=0,
        pci_device_id=0,
        pci_domain_id=0,
        is_integrated=0,
        is_multi_gpu_board=0,
        multi_processor_count=arch.sm.count,
        warp_size=arch.sm.warp_size,
        max_threads_per_block=arch.sm.max_cta_threads,
        max_threads_per_multi_processor=arch.sm.max_warps * arch.sm.warp_size,
        regs_per_multiprocessor=arch.sm.registers,
        shared_memory_per_block=arch.max_cta_smem if is_amd else DEFAULT_SHARED_BYTES,
        shared_memory_per_block_optin=arch.max_cta_smem,
        shared_memory_per_multiprocessor=arch.smem.size_bytes,
        total_memory=arch.hbm.capacity_bytes,
        L2_cache_size=arch.l2.size_bytes,
        clock_rate=round(arch.clock.max_mhz * 1e3),
        memory_clock_rate=round(arch.hbm.clock_mhz * 1e3),
        memory_bus_width=arch.hbm.bus_bits,
    )


def _answer_about_memory(patches: Patches, recorder: Recorder) -> None:
    allocator = recorder.allocator
    capacity = recorder.arch.hbm.capacity_bytes

    def statistics(_: int) -> dict[str, Any]:
        allocated = {"current": recorder.allocated(), "peak": allocator.peak_allocated}
        reserved = {"current": allocator.reserved, "peak": allocator.peak_reserved}
        kinds = {
            "allocated_bytes": allocated,
            "active_bytes": allocated,
            "reserved_bytes": reserved,
        }
        return collections.OrderedDict((kind, {"all": x}) for kind, x in kinds.items())

    def reset_peaks(_: int) -> None:
        allocator.peak_allocated = recorder.allocated()
        allocator.peak_reserved = allocator.reserved

    def room(_: int) -> tuple[int, int]:
        return capacity - allocator.reserved, capacity

    patches.set(
        torch._C,
        _cuda_memoryStats=statistics,
        _cuda_resetPeakMemoryStats=reset_peaks,
        _cuda_resetAccumulatedMemoryStats=nothing,
        _cuda_emptyCache=allocator.release,
        _cuda_getAllocatorBackend=lambda: "native",
        _cuda_cudaCachingAllocator_is_enabled=lambda: True,
        _cuda_setMemoryFraction=nothing,
        _accelerator_isAllocatorInitialized=lambda: True,
        _accelerator_getDeviceStats=statistics,
        _accelerator_resetPeakStats=reset_peaks,
        _accelerator_emptyCache=allocator.release,
        _accelerator_getMemoryInfo=room,
    )
    runtime = SimpleNamespace(
        cudaMemGetInfo=room,
        cudaProfilerStart=lambda: recorder.mark(is_on=True),
        cudaProfilerStop=lambda: recorder.mark(is_on=False),
        cudaError=SimpleNamespace(success=None),
    )
    patches.set(torch.cuda, _cudart=runtime)


def _stay_on_host(patches: Patches) -> None:
    """Keep on the CPU what would need CUDA's own library: generators, and copies of a storage."""
    host_generator = torch.Generator

    class AnyGenerator(type(host_generator)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, host_generator)

    class Generator(host_generator, metaclass=AnyGenerator):  # type: ignore[misc,valid-type]
        def __new__(cls, device: Any = "cpu") -> Any:
            if torch.device(device).type != "cuda":
                return host_generator(device)
            return super().__new__(cls)

        device = backend.CUDA

    move = torch.UntypedStorage.to
    clone = torch.UntypedStorage.clone

    def move_storage(storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
        if torch.device(device).type != "cuda":
            return move(storage, device=device, non_blocking=non_blocking)
        return _as_tensor(storage).to(device).untyped_storage()

    def clone_storage(storage: Any) -> Any:
        return _as_tensor(storage).clone().untyped_storage() if storage.is_cuda else clone(storage)

    patches.set(torch, Generator=Generator)
    patches.set(torch.UntypedStorage, to=move_storage, clone=clone_storage)


def _as_tensor(storage: Any) -> Any:
    """A storage has no type. A large one from the host is taken to hold floats, as weights do."""
    size = storage.nbytes()
    memory = getattr(storage, "gpusim", None)
    is_large = memory.is_large if memory else size > MOST_FLOAT_BYTES
    dtype = torch.float8_e5m2 if is_large else torch.uint8
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
