"""Calls of Conch 1.3's kernels for serving."""

import importlib

import torch
from drawing import (
    BF16,
    FP8,
    FP32,
    I32,
    below,
    ints,
    lengths,
    program,
    rand,
    rows_and_width,
    starts,
)


def conch(path, name=None):
    return getattr(importlib.import_module(f"conch.ops.{path}"), name or path.split(".")[-1])


def paged_cache(sizes, page, kv_heads, dim):
    """Return K, V and a table of shuffled pages, for sequences of these lengths."""
    counts = [-(-size // page) for size in sizes]
    table = torch.zeros(len(sizes), max(counts), dtype=I32)
    for row, pages in zip(table, torch.randperm(sum(counts)).split(counts), strict=True):
        row[: len(pages)] = pages
    shape = sum(counts), page, kv_heads, dim
    return rand(*shape), rand(*shape), table.cuda()


@program(4)
def conch_decode(pick):
    sizes = lengths(*pick((4, 6000), (16, 2000), (64, 600), (128, 250)))
    heads, kv_heads, dim = *pick((32, 8), (16, 2), (8, 8)), pick(64, 128)
    cache = paged_cache(sizes, pick(16, 32, 64), kv_heads, dim)
    inputs = rand(len(sizes), heads, dim), *cache, ints(sizes)
    return lambda: conch("attention.paged_attention")(*inputs)


@program()
def conch_varlen(pick):
    fresh = lengths(*pick((4, 300), (12, 50), (24, 3)))
    sizes = [a + b for a, b in zip(fresh, lengths(len(fresh), pick(400, 1200)), strict=True)]
    k, v, table = paged_cache(sizes, pick(16, 32), 4, 128)
    inputs = rand(sum(fresh), 16, 128), k, v, ints(starts(fresh)), max(fresh), ints(sizes)
    return lambda: conch("attention.varlen_attention")(*inputs, max(sizes), table, causal=True)


@program()
def conch_cache(pick):
    tokens, heads, dim = pick(64, 1000, 6000), pick(4, 8), pick(64, 128)
    k, v = rand(tokens, heads, dim), rand(tokens, heads, dim)
    caches = [rand(1024, 16, heads, dim) for _ in range(2)]
    places = torch.randperm(1024 * 16, device="cuda")[:tokens]
    inputs = below(4096, tokens), rand(tokens, 4 * heads * dim), k.flatten(1), dim, rand(4096, dim)

    def run():
        conch("embedding.rotary_embedding")(*inputs)
        conch("vllm.reshape_and_cache")(k, v, *caches, places)

    return run


@program(2)
def conch_rows(pick):
    rows, width = rows_and_width(pick)
    x, gain = rand(rows, width), rand(width)
    norm = pick("rms_norm", "gemma_rms_norm")
    activation = pick("silu_and_mul", "gelu_tanh_and_mul")
    kind = pick("int8", "fp8")

    def run():
        conch(f"normalization.{norm}")(x, gain, 1e-6)
        conch(f"activation.{activation}")(x)
        conch(f"quantization.{kind}", f"scaled_{kind}_quant")(x, ints([2.0], FP32))

    return run


@program()
def conch_scaled_gemm(pick):
    m, n, k = pick(32, 512, 1024), pick(2048, 4096), pick(1024, 4096)
    inputs = rand(m, k, dtype=FP8), rand(n, k, dtype=FP8).T
    scales = rand(m, 1, dtype=FP32), rand(n, 1, dtype=FP32)
    return lambda: conch("quantization.gemm", "scaled_gemm")(*inputs, *scales, BF16)


@program()
def conch_four_bits(pick):
    x = rand(pick(1 << 19, 1 << 21))
    options = {"quant_type": pick("nf4", "fp4")}
    path = "quantization.bitsandbytes.functional"
    quantize, dequantize = conch(path, "quantize_4bit"), conch(path, "dequantize_4bit")
    return lambda: dequantize(*quantize(x, **options), **options)
