"""The attention of cutile_attention.py in Triton (needs the triton extra)."""

import math

import triton
import triton.language as tl

import gpusim


@triton.jit
def attention(q, k, v, out, scale, tokens, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Each tensor is (heads, tokens, D), and the tiles divide the tokens."""
    head = tl.program_id(1) * tokens * D + tl.arange(0, D)[None, :]
    own = head + (tl.program_id(0) * BM + tl.arange(0, BM)[:, None]) * D
    queries = tl.load(q + own)
    peak = tl.full((BM, 1), -float("inf"), tl.float32)
    total = tl.zeros((BM, 1), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, tokens, BN):
        others = head + (start + tl.arange(0, BN)[:, None]) * D
        scores = tl.dot(queries, tl.load(k + others).T)
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True) * scale)
        weights = tl.exp2(scores * scale - new_peak)
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1, keep_dims=True)
        acc = tl.dot(weights.to(tl.float16), tl.load(v + others), acc * decay)
        peak = new_peak
    tl.store(out + own, (acc / total).to(tl.float16))


def call(q, k, v, out, BM=128, BN=128):
    """Return the kernel, its grid and its arguments."""
    heads, tokens, width = q.shape
    scale = math.log2(math.e) / math.sqrt(width)
    return attention, (tokens // BM, heads), (q, k, v, out, scale, tokens, width, BM, BN)


@gpusim.kernel
def launch(arch, heads=32, tokens=2048, D=128, BM=128, BN=128, num_warps=8):
    tensors = (gpusim.TensorSpec((heads, tokens, D), "fp16") for _ in range(4))
    kernel, grid, arguments = call(*tensors, BM, BN)
    return gpusim.from_triton(kernel, grid, *arguments, num_warps=num_warps)
