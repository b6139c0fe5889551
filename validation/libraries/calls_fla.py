"""Calls of flash-linear-attention (fla-core 0.6.2)."""

import importlib

from drawing import (
    BF16,
    FP32,
    I64,
    both_ways,
    ints,
    learned,
    lengths,
    program,
    rand,
    rows_and_width,
    starts,
)
from torch.nn import functional as F


def fla(package, name):
    return getattr(importlib.import_module(f"fla.{package}"), name)


def head_shape(pick):
    """Draw a batch, its tokens, its heads and their width."""
    return *pick((1, 4096), (2, 1500), (4, 1024), (8, 300)), pick(4, 8, 16), pick(64, 128)


def qkv(*shape):
    return [F.normalize(rand(*shape), dim=-1).requires_grad_() for _ in range(3)]


def gate(*shape):
    return (F.logsigmoid(rand(*shape, dtype=FP32)) / 16).requires_grad_()


def rate(*shape):
    return rand(*shape).sigmoid().requires_grad_()


@program()
def fla_gla(pick):
    shape = head_shape(pick)
    return both_ways(fla("ops.gla", "chunk_gla"), *qkv(*shape), gate(*shape))


@program()
def fla_simple_gla(pick):
    edges = starts(lengths(pick(4, 12), pick(300, 600)))
    inputs = qkv(1, edges[-1], *head_shape(pick)[2:])
    function = fla("ops.simple_gla", "chunk_simple_gla")
    return both_ways(function, *inputs, cu_seqlens=ints(edges, I64))


@program()
def fla_retention(pick):
    function = fla("ops.retention", pick("chunk_retention", "parallel_retention"))
    return both_ways(function, *qkv(*head_shape(pick)))


@program()
def fla_delta(pick):
    shape = head_shape(pick)
    return both_ways(fla("ops.delta_rule", "chunk_delta_rule"), *qkv(*shape), rate(*shape[:3]))


@program()
def fla_gated_delta(pick):
    shape = head_shape(pick)
    inputs = [x.detach() for x in (*qkv(*shape), gate(*shape[:3]), rate(*shape[:3]))]
    return lambda: fla("ops.gated_delta_rule", "chunk_gated_delta_rule")(*inputs)


@program()
def fla_rwkv6(pick):
    shape = head_shape(pick)
    inputs = [x.detach() for x in (*qkv(*shape), gate(*shape), rand(*shape[2:]))]
    return lambda: fla("ops.rwkv6", "chunk_rwkv6")(*inputs)


@program()
def fla_hgrn(pick):
    shape = pick(2, 8), pick(512, 2048), pick(1024, 2048)
    function = fla("ops.hgrn", pick("chunk_hgrn", "fused_recurrent_hgrn"))
    return both_ways(function, learned(*shape), gate(*shape))


@program(2)
def fla_recurrent(pick):
    shape = *pick((32, 1), (96, 1), (4, 128), (2, 300)), pick(8, 16), pick(64, 128)
    q, k, v = (x.detach() for x in qkv(*shape))
    state = rand(shape[0], shape[2], shape[3], shape[3], dtype=FP32)
    options = {"initial_state": state, "output_final_state": True}
    if pick(True, False):
        gates = gate(*shape).detach()
        return lambda: fla("ops.gla", "fused_recurrent_gla")(q, k, v, gates, **options)
    options |= {"g": gate(*shape[:3]).detach(), "beta": rate(*shape[:3]).detach()}
    function = fla("ops.gated_delta_rule", "fused_recurrent_gated_delta_rule")
    return lambda: function(q, k, v, **options)


@program()
def fla_attention(pick):
    shape = pick(1, 2), pick(1024, 1500), pick(8, 16), pick(64, 128)
    gates = [gate(*shape[:3])] if pick(True, False) else []
    return both_ways(fla("ops.attn", "parallel_attn"), *qkv(*shape), *gates)


@program(2)
def fla_norm(pick):
    rows, width = rows_and_width(pick)
    name = pick("RMSNorm", "LayerNorm", "FusedRMSNormGated")
    inputs = [learned(rows, width) for _ in range(2 if "Gated" in name else 1)]
    return both_ways(fla("modules", name)(width).to("cuda", BF16), *inputs)


@program()
def fla_convolution(pick):
    width = pick(1024, 2048)
    layer = fla("modules", "ShortConvolution")(width, 4, backend="triton").to("cuda", BF16)
    return both_ways(layer, learned(pick(2, 4), pick(700, 2048), width))


@program()
def fla_rotary(pick):
    shape = head_shape(pick)
    return both_ways(fla("modules", "RotaryEmbedding")(shape[3]).cuda(), *qkv(*shape)[:2])
