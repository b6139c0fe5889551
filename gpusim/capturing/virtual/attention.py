"""Chooses the fused op for `scaled_dot_product_attention`, which a build for the CPU cannot."""

import functools
from typing import Any

import torch
from torch.backends import cuda

from gpusim.arch import Arch
from gpusim.capturing.virtual.device import CPU_KERNELS, VirtualDevice
from gpusim.capturing.virtual.patches import Patches

aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)
_PADDING_MASK = 1


def install(patches: Patches, device: VirtualDevice) -> None:
    op = aten.scaled_dot_product_attention.default
    attend = functools.partial(_attend, device.recorder.arch)
    kernels = torch.library.Library("aten", "IMPL")
    patches.callback(kernels._destroy)
    for key in ("CUDA", "AutogradCUDA"):
        kernels.impl("scaled_dot_product_attention", torch.compiler.disable(attend), key)
    # The fast path of nn.TransformerEncoderLayer is one op, whose code calls others.
    layer = aten._transformer_encoder_layer_fwd.default
    kernels.impl(layer, functools.partial(layer.redispatch, CPU_KERNELS), "CUDA")
    kernels.impl(aten._native_multi_head_attention.default, _attend_with_heads, "CUDA")
    composite = op.decompose

    def decompose(*args: Any, **kwargs: Any) -> Any:
        return (attend if args[0].is_cuda else composite)(*args, **kwargs)

    patches.set(op, decompose=decompose)


def _attend_with_heads(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    """Project, attend and project back, as PyTorch's fast path for inference does on a GPU."""
    linear = torch.nn.functional.linear
    if query is key is value:
        parts = linear(query, weight, bias).chunk(3, -1)
    else:
        parts = map(linear, (query, key, value), weight.chunk(3), bias.chunk(3))
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in parts)
    weights = None
    if mask is None and not need_weights:
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    else:
        scores = q * (width // heads) ** -0.5 @ k.mT
        if mask is not None:
            hidden = mask[:, None, None] if mask_type == _PADDING_MASK else mask
            scores = scores.masked_fill(hidden.bool(), -torch.inf)
        scores = scores.softmax(-1)
        mixed = scores @ v
        if need_weights:
            weights = scores.mean(1) if average_weights else scores
    return linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _library(arch: Arch, q: Any, k: Any, v: Any, mask: Any, causal: bool) -> str:
    """Return the first library that is enabled and can take the tensors, in PyTorch's order."""
    tensors = (q, k, v)
    if any(
        x.dim() != 4 or x.stride(-1) != 1 or not x.numel() or x.size(0) != q.size(0)
        for x in tensors
    ):
        return "math"
    is_half = q.dtype in _HALVES
    dims = (q.size(-1), v.size(-1))
    are_vectors = all(dim * q.element_size() % 16 == 0 for dim in dims)
    is_learned = mask is not None and mask.requires_grad
    prefers_cudnn = arch.has("wgmma") or arch.has("tcgen05")
    takes = {
        "cudnn": cuda.cudnn_sdp_enabled()
        and (prefers_cudnn or not cuda.math_sdp_enabled())
        and is_half
        and are_vectors
        and max(dims) <= 256
        and k.size(2) > 1
        and not is_learned,
        "flash": cuda.flash_sdp_enabled()
        and is_half
        and mask is None
        and dims[0] == dims[1] <= 256
        and (not causal or q.size(2) == k.size(2)),
        "efficient": cuda.mem_efficient_sdp_enabled()
        and q.dtype != torch.float64
        and are_vectors
        and q.size(1) == k.size(1),
    }
    return next((name for name, can in takes.items() if can), "math")


def _attend(
    arch: Arch,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    tensors = (query, key, value)
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError("Expected query, key, and value to have the same dtype")
    library = _library(arch, *tensors, attn_mask, is_causal)
    if query.dim() == 4 and query.size(1) != key.size(1) and not enable_gqa:
        library = "math"
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scalar = functools.partial(torch.scalar_tensor, dtype=query.dtype, device=query.device)
        attn_mask = torch.where(attn_mask, scalar(0.0), scalar(-torch.inf))
    options = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale}
    if library == "math":
        if not cuda.math_sdp_enabled():
            raise RuntimeError("No available kernel. Aborting execution.")
        attend = aten._scaled_dot_product_attention_math
        return attend(*tensors, attn_mask, enable_gqa=enable_gqa, **options)[0]
    if library == "flash":
        return aten._scaled_dot_product_flash_attention(*tensors, **options)[0]
    if attn_mask is not None:
        attn_mask = attn_mask.expand(*query.shape[:3], key.size(2))
    keeps_sums = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    attend = getattr(aten, f"_scaled_dot_product_{library}_attention")
    return attend(*tensors, attn_mask, keeps_sums, **options)[0]
