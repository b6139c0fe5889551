"""Allocates an op's results. Their shapes come from meta tensors or, if need be, from values."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from gpusim.capturing.virtual.arguments import by_name, called, map_leaves
from gpusim.capturing.virtual.device import VirtualDevice

_SHAPED_BY_VALUES = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)
_CONVOLUTIONS = ("convolution", "_convolution", "convolution_backward")
_MIXING_DEVICES = ("copy_", "index", "_index_put_impl_")
"""The ops that take whole tensors from the host, as if they were on the GPU."""
_READING_THE_HOST = ("_foreach_", "_ctc_loss")
"""The ops that read lists of numbers from tensors on the host."""


def results_of(
    device: VirtualDevice, op: Any, args: Any, kwargs: Any, changed: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """Return what an op returns, and the new tensors in that. Its `out` arguments are resized."""
    if not op._schema.returns:
        return None, []
    made = []

    def result(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if hasattr(value, "stands_for"):
            return value.stands_for
        made.append(device.empty_like(value))
        return made[-1]

    return map_leaves(result, _shaped(device, op, args, kwargs, changed)), made


def _shaped(device: VirtualDevice, op: Any, args: Any, kwargs: Any, changed: Sequence[Any]) -> Any:
    named = by_name(op, args, kwargs)
    run_on = functools.partial(_run_on, device, op, (args, kwargs), changed)
    if op._opname in _CONVOLUTIONS:
        layout = cudnn_layout(named["input"], named["weight"])
        return map_leaves(functools.partial(_laid_out, layout), run_on("meta"))
    is_told = op._opname == "index" or named.get("output_size") is not None
    if is_told or not any(tag in op.tags for tag in _SHAPED_BY_VALUES):
        try:
            return run_on("meta")
        except NotImplementedError:
            if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"):
                raise
    return run_on("cpu")


def _run_on(
    device: VirtualDevice, op: Any, arguments: Any, changed: Sequence[Any], kind: str
) -> Any:
    """Run an op on copies of its tensors. The copy of one that it changes `stands_for` that."""
    copies = []

    def moved(value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device(kind)
        if isinstance(value, torch._C.Generator):
            return None
        if not isinstance(value, torch.Tensor):
            return value
        if not value.is_cuda and op._opname not in _MIXING_DEVICES:
            return _from_host(op, value, kind)
        if kind == "cpu":
            copy = device.read(value).clone() if value.is_cuda else value
        else:
            copy = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=kind)
        if any(value is tensor for tensor in changed):
            copy.stands_for = value
            copies.append(copy)
        return copy

    shaped = called(op, *map_leaves(moved, arguments))
    for copy in copies:
        if copy.shape != copy.stands_for.shape:
            device.reallocate(copy.stands_for, copy)
    return shaped


def _from_host(op: Any, tensor: Any, kind: str) -> Any:
    if not tensor.dim():
        return tensor.to(kind)
    if op._opname.startswith(_READING_THE_HOST):
        return tensor
    raise RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, "
        f"cuda:0 and {tensor.device}! (in {op._opname})"
    )


def cudnn_layout(source: Any, weight: Any) -> Any:
    """Return the memory format of a convolution's results: channels are last if either has that."""
    formats = map(torch._prims_common.suggest_memory_format, (source, weight))
    return next((x for x in formats if x != torch.contiguous_format), torch.contiguous_format)


def _laid_out(layout: Any, meta: Any) -> Any:
    return meta if meta is None or meta.dim() < 4 else torch.empty_like(meta, memory_format=layout)
