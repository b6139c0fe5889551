"""The kernel that takes the place of every CUDA kernel of PyTorch's.

It finds an op's results on meta tensors, allocates them, records the op's launches, and puts off
its values. Ops that PyTorch composes from others keep their own code, and so reach it in parts.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from gpusim.capturing.ops import OpCall, View, launches_of
from gpusim.capturing.virtual import scopes, values
from gpusim.capturing.virtual.arguments import by_name, changed_by, map_leaves
from gpusim.capturing.virtual.device import CPU_KERNELS, VirtualDevice, is_virtual
from gpusim.capturing.virtual.evaluation import put_off
from gpusim.capturing.virtual.patches import Patches
from gpusim.capturing.virtual.shapes import results_of

aten = torch.ops.aten

_HAS_OWN_KERNEL = re.compile(
    r"copy_|_?convolution|convolution_backward|_grouped_mm|_(foreach|fused)_[a-z_\d]*"
)
"""These have a CUDA kernel, although a build for the CPU may show only a composite one."""
_IS_COMPOSED = re.compile(
    "pixel_(un)?shuffle|narrow_copy|_transformer_encoder_layer_fwd|_native_multi_head_attention"
)
"""These call other ops on CUDA, although they have kernels of their own."""
_ONLY_ALLOCATING = ("empty", "empty_strided")
_ONLY_METADATA = ("set_", "is_set_to", "as_strided_")
_ANSWERS = {"record_stream": None, "_use_cudnn_ctc_loss": False, "_use_miopen_ctc_loss": False}


def install(patches: Patches, device: VirtualDevice) -> None:
    # Dynamo must not trace a kernel that it meets while it runs a program's own Python.
    run = torch.compiler.disable(_Kernel(device).run)
    kernels = torch.library.Library("aten", "IMPL")
    patches.callback(kernels._destroy)
    for name, op in _leaves():
        kernels.impl(name, functools.partial(run, op), "CUDA")
    others = torch.library.Library("_", "IMPL")
    patches.callback(others._destroy)
    others.fallback(run, "CUDA")


def _leaves() -> Iterator[tuple[str, Any]]:
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    for qualified in torch._C._dispatch_get_all_op_names():
        space, _, name = qualified.partition("::")
        packet, _, overload = name.partition(".")
        is_named = _HAS_OWN_KERNEL.fullmatch(packet) and not overload.endswith("out")
        has_kernel = has(qualified, "CPU") or has(qualified, "CUDA") or is_named
        if space == "aten" and has_kernel and not _IS_COMPOSED.fullmatch(packet):
            yield name, getattr(getattr(aten, packet), overload or "default")


class _Kernel:
    def __init__(self, device: VirtualDevice) -> None:
        self._device = device
        self._recorder = device.recorder

    def run(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = op._opname
        if op.is_view or name in _ONLY_METADATA:
            return op.redispatch(CPU_KERNELS, *args, **kwargs)
        if name in _ANSWERS:
            return _ANSWERS[name]
        with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
            if name == "resize_":
                return self._resize(*args, **kwargs)
            if name == "copy_" and not is_virtual(args[0]):
                return self._copy_to_host(op, *args[:2])
            if name in ("index", "_index_put_impl_") and any(map(_is_mask, args[1])):
                return self._without_masks(op, args, kwargs)
            return self._launch(op, args, kwargs)

    def _launch(self, op: Any, args: Any, kwargs: Any) -> Any:
        named = by_name(op, args, kwargs)
        changed = changed_by(op, named)
        returned, made = results_of(self._device, op, args, kwargs, changed)

        def work() -> None:
            self._record(op, named, [*made, *changed])
            put_off(self._device, op, args, kwargs, changed, made)

        if op._opname not in _ONLY_ALLOCATING:
            self._recorder.perform(work)
        return returned

    def _record(self, op: Any, named: dict[str, Any], outputs: Sequence[Any]) -> None:
        recorder = self._recorder
        if not recorder.takes:
            return
        only_written = {x.name for x in op._schema.arguments if x.is_out}
        name = op._opname if op._opname.endswith("__") else op._opname.removesuffix("_")
        flags = torch.backends.cudnn if "conv" in name else torch.backends.cuda.matmul
        plain = getattr(getattr(aten, name, None), op._overloadname, op)
        call = OpCall(
            name if op.namespace == "aten" else f"{op.namespace}::{name}",
            {key: map_leaves(self._view, x) for key, x in named.items() if key not in only_written},
            [self._view(tensor) for tensor in outputs],
            recorder.workspace,
            recorder.arch,
            is_pointwise=torch.Tag.pointwise in (*op.tags, *plain.tags),
            is_random=torch.Tag.nondeterministic_seeded in op.tags,
            allows_tf32=getattr(flags, "conv", flags).fp32_precision == "tf32",
            caution=recorder.caution,
        )
        module = self._device.modules.current()
        for kernel, addresses in launches_of(call):
            recorder.launched(kernel, addresses, f"{op.namespace}::{op._opname}", module)

    def _view(self, value: Any) -> Any:
        """Return an argument as the rules take it. A tensor on the host is not a View."""
        if not isinstance(value, torch.Tensor):
            return value
        if not value.is_cuda:
            return 1.0 if values.is_float(value.dtype) else value.numpy()
        return View(
            self._device.address_of(value),
            tuple(value.shape),
            value.stride(),
            str(value.dtype).removeprefix("torch."),
            value.element_size(),
            lambda: self._device.read(value, scopes.line(), by_host=False).numpy(),
        )

    def _resize(self, tensor: Any, shape: Sequence[int], memory_format: Any = None) -> Any:
        layout = {"memory_format": memory_format or torch.contiguous_format}
        meta = torch.empty(shape, dtype=tensor.dtype, device="meta", **layout)
        needed = (tensor.storage_offset() + meta.numel()) * tensor.element_size()
        if tensor.shape == meta.shape and memory_format is None:
            return tensor
        if needed <= tensor.untyped_storage().nbytes():
            return aten.as_strided_(tensor, meta.shape, meta.stride(), tensor.storage_offset())
        earlier = tensor.detach()
        self._device.reallocate(tensor, meta)
        if earlier.numel() and earlier.is_contiguous():
            tensor.as_strided(earlier.shape, earlier.stride()).copy_(earlier)
        return tensor

    def _copy_to_host(self, op: Any, target: Any, source: Any) -> Any:
        self._record(op, {"src": source}, [])
        return target if target.is_meta else target.copy_(self._device.read(source))

    def _without_masks(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Turn each mask among some indices into the indices of its true elements, as CUDA does."""
        table, indices, *rest = args
        named = by_name(op, args, kwargs)
        value = named.get("values")
        if (
            len(indices) == 1
            and value is not None
            and value.numel() == 1
            and not named["accumulate"]
        ):
            mask = indices[0].to(table.device)
            mask = mask.reshape(*mask.shape, *[1] * (table.dim() - mask.dim()))
            return table.masked_fill_(mask, value.reshape(()))
        spread: list[Any] = []
        for index in indices:
            spread += index.nonzero().unbind(1) if _is_mask(index) else [index]
        return self._launch(op, (table, spread, *rest), kwargs)


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)
