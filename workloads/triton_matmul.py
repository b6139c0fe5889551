"""A Triton kernel, unchanged, and its launch (needs the triton extra)."""

import triton
import triton.language as tl

import gpusim


@triton.jit
def matmul(a, b, c, m, n, k, BM: tl.constexpr = 128, BN: tl.constexpr = 128):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for k0 in range(0, k, 64):
        ks = k0 + tl.arange(0, 64)
        x = tl.load(a + rows * k + ks[None, :], (rows < m) & (ks[None, :] < k), 0.0)
        y = tl.load(b + ks[:, None] * n + cols, (cols < n) & (ks[:, None] < k), 0.0)
        acc = tl.dot(x, y, acc)
    tl.store(c + rows * n + cols, acc.to(tl.float16), (rows < m) & (cols < n))


@gpusim.kernel
def launch(arch, m=1024, n=1024, k=1024, BM=128, BN=128, num_warps=4, num_stages=2):
    a, b, c = (((rows, cols), "fp16") for rows, cols in ((m, k), (k, n), (m, n)))
    options = {"BM": BM, "BN": BN, "num_warps": num_warps, "num_stages": num_stages}
    grid = triton.cdiv(m, BM), triton.cdiv(n, BN)
    return gpusim.from_triton(matmul, grid, a, b, c, m, n, k, **options)
