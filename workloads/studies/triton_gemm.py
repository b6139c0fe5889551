"""The GEMM of cutile_gemm.py in Triton, with pointers or with TMA (needs the triton extra)."""

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import gpusim


@triton.jit
def gemm(a, b, c, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """The tile's sizes divide the matrices'."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        ks = start + tl.arange(0, BK)
        x = tl.load(a + rows * k + ks[None, :])
        y = tl.load(b + ks[:, None] * n + cols)
        acc = tl.dot(x, y, acc)
    tl.store(c + rows * n + cols, acc.to(tl.float16))


@triton.jit
def gemm_by_tma(a, b, c, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, col = tl.program_id(0) * BM, tl.program_id(1) * BN
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        acc = tl.dot(a.load([row, start]), b.load([start, col]), acc)
    c.store([row, col], acc.to(tl.float16))


def call(a, b, c, BM=128, BN=128, BK=64, tma=False):
    """Return the kernel, its grid and its arguments."""
    (m, n), k = c.shape, a.shape[1]
    grid = m // BM, n // BN
    if not tma:
        return gemm, grid, (a, b, c, n, k, BM, BN, BK)
    maps = map(TensorDescriptor.from_tensor, (a, b, c), ([BM, BK], [BK, BN], [BM, BN]))
    return gemm_by_tma, grid, (*maps, k, BM, BN, BK)


@gpusim.kernel
def launch(arch, m=4096, n=4096, k=4096, BM=128, BN=128, BK=64, tma=False, num_warps=4):
    a, b, c = (gpusim.TensorSpec(shape, "fp16") for shape in ((m, k), (k, n), (m, n)))
    kernel, grid, arguments = call(a, b, c, BM, BN, BK, tma)
    return gpusim.from_triton(kernel, grid, *arguments, num_warps=num_warps)
