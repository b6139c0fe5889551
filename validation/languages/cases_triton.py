"""The Triton twins of cuTile's GEMM and attention, for the study of the two compilers."""

import sys
from functools import partial
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[2] / "workloads" / "studies"))

import triton_attention
import triton_gemm


def _launch(call, num_warps, out, expected):
    kernel, grid, arguments = call

    def launch():
        kernel[grid](*arguments, num_warps=num_warps)

    launch.check = lambda: torch.testing.assert_close(out, expected(), atol=0.1, rtol=0.02)
    return launch


def _random(*shape):
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def gemm(size, tma):
    a, b, c = (_random(size, size) for _ in range(3))
    return _launch(triton_gemm.call(a, b, c, tma=tma), 4, c, lambda: a @ b)


def attention(shape, num_warps):
    q, k, v, out = (_random(*shape) for _ in range(4))
    expected = partial(torch.nn.functional.scaled_dot_product_attention, q, k, v)
    return _launch(triton_attention.call(q, k, v, out), num_warps, out, expected)


CASES = {
    "gemm-4096x4096x4096": partial(gemm, 4096, False),
    "gemm-4096x4096x4096-tma": partial(gemm, 4096, True),
    "gemm-2048x2048x2048": partial(gemm, 2048, False),
    "gemm-2048x2048x2048-tma": partial(gemm, 2048, True),
    "attention-32x2048x128": partial(attention, (32, 2048, 128), 8),
    "attention-32x2048x128-4warps": partial(attention, (32, 2048, 128), 4),
    "attention-16x1024x64": partial(attention, (16, 1024, 64), 8),
    "attention-16x1024x64-4warps": partial(attention, (16, 1024, 64), 4),
}
