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
from gpusim.capturing.virtual.device import CPU_KERNELS, VirtualDevice, is_virtual
from gpusim.capturing.virtual.evaluation import called, map_leaves, put_off, tensors_in
from gpusim.capturing.virtual.patches import Patches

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
_SHAPED_BY_VALUES = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)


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
        named = _named(op, args, kwargs)
        schema = op._schema
        written = [x.name for x in schema.arguments if x.alias_info and x.alias_info.is_write]
        changed = [tensor for name in written for tensor in tensors_in(named[name])]
        if "batch_norm" in op._opname and named.get("training") and not changed:
            changed = tensors_in([named.get("running_mean"), named.get("running_var")])
        shaped = self._shaped(op, args, kwargs, named, changed) if schema.returns else None
        if op._opname in ("convolution", "_convolution", "convolution_backward"):
            shaped = map_leaves(functools.partial(_laid_out, named), shaped)
        made = []

        def result(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            if hasattr(value, "stands_for"):
                return value.stands_for
            made.append(self._device.empty_like(value))
            return made[-1]

        returned = map_leaves(result, shaped)

        def work() -> None:
            outputs = [*made, *changed] if "batch_norm" in op._opname else [*changed, *made]
            self._record(op, named, outputs)
            put_off(self._device, op, args, kwargs, changed, made)

        if op._opname not in _ONLY_ALLOCATING:
            self._recorder.perform(work)
        return returned

    def _shaped(
        self, op: Any, args: Any, kwargs: Any, named: dict[str, Any], changed: Sequence[Any]
    ) -> Any:
        """Return an op's results as tensors of the right shapes, and resize its `out` arguments."""
        needs_values = any(tag in op.tags for tag in _SHAPED_BY_VALUES) and op._opname != "index"
        if not needs_values or named.get("output_size") is not None:
            try:
                return self._run_on(op, args, kwargs, changed, "meta")
            except NotImplementedError:
                if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"):
                    raise
        return self._run_on(op, args, kwargs, changed, "cpu")

    def _run_on(self, op: Any, args: Any, kwargs: Any, changed: Sequence[Any], kind: str) -> Any:
        stand_ins = []

        def moved(value: Any) -> Any:
            if isinstance(value, torch.device):
                return torch.device(kind)
            if isinstance(value, torch._C.Generator):
                return None
            if not isinstance(value, torch.Tensor):
                return value
            if not value.is_cuda and not (value.dim() and op._opname in _MIX_DEVICES):
                _require_scalar(op, value)
                return value if value.dim() else value.to(kind)
            if kind == "cpu":
                tensor = self._device.read(value).clone()
            else:
                tensor = torch.empty_strided(
                    value.shape, value.stride(), dtype=value.dtype, device=kind
                )
            if any(value is x for x in changed):
                tensor.stands_for = value
                stand_ins.append(tensor)
            return tensor

        shaped = called(op, *map_leaves(moved, (args, kwargs)))
        for tensor in stand_ins:
            if tensor.shape != tensor.stands_for.shape:
                self._device.reallocate(tensor.stands_for, tensor)
        return shaped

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
        if (
            op._opname != "index"
            and len(indices) == 1
            and rest[0].numel() == 1
            and not any(rest[1:2])
        ):
            mask = indices[0].to(table.device)
            mask = mask.reshape(*mask.shape, *[1] * (table.dim() - mask.dim()))
            return table.masked_fill_(mask, rest[0].reshape(()))
        spread = [
            x
            for index in indices
            for x in (index.nonzero().unbind(1) if _is_mask(index) else [index])
        ]
        return self._launch(op, (table, spread, *rest), kwargs)


_MIX_DEVICES = ("copy_", "index", "_index_put_impl_")
"""The ops that take whole tensors from the host."""


def _require_scalar(op: Any, tensor: Any) -> None:
    if tensor.numel() > 1 and not op._opname.startswith(("_foreach_", "_ctc_loss")):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"cuda:0 and {tensor.device}! (in {op._opname})"
        )


def cudnn_layout(source: Any, weight: Any) -> Any:
    """Return the memory format of a convolution's results: channels are last if either has that."""
    formats = map(torch._prims_common.suggest_memory_format, (source, weight))
    return next((x for x in formats if x != torch.contiguous_format), torch.contiguous_format)


def _laid_out(named: dict[str, Any], meta: Any) -> Any:
    if meta is None or meta.dim() < 4:
        return meta
    return torch.empty_like(meta, memory_format=cudnn_layout(named["input"], named["weight"]))


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _named(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Return all of an op's arguments by name, with the defaults of those left out."""
    parameters = op._schema.arguments
    defaults = {x.name: x.default_value for x in parameters}
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)
