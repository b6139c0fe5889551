"""Kernels of two kinds that the libraries avoid: on doubles, and on rows that are not aligned."""

import torch
import triton
import triton.language as tl
from calls_inductor import compiled
from drawing import BF16, program, rand
from torch.nn import functional as F

FP64 = torch.float64
ROW_FUNCTIONS = {
    "gelu": F.gelu,
    "softmax": lambda x: x.softmax(-1),
    "norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "sums": lambda x: (x * x).sum(-1).sqrt(),
}


@triton.jit
def product(a, b, c, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    wide: tl.constexpr = tl.float64 if a.dtype.element_ty == tl.float64 else tl.float32
    total = tl.zeros((ROWS, COLUMNS), wide)
    for start in range(0, k, STEP):
        depth = start + tl.arange(0, STEP)
        left = tl.load(a + rows * k + depth[None, :], (rows < m) & (depth[None, :] < k), 0)
        right = tl.load(b + depth[:, None] * n + columns, (depth[:, None] < k) & (columns < n), 0)
        total = tl.dot(left, right, total, out_dtype=wide)
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


def multiplying(problem, tile, dtype):
    m, n, k = problem
    a, b, c = rand(m, k, dtype=dtype), rand(k, n, dtype=dtype), rand(m, n, dtype=dtype)
    grid = triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1])
    return lambda: product[grid](a, b, c, *problem, *tile)


@program(6)
def doubles_product(pick):
    problem = pick(256, 1024, 2048), pick(512, 1024, 2048), pick(256, 512, 1024)
    return multiplying(problem, (pick(32, 64), 64, pick(16, 32)), FP64)


@program(6)
def doubles_rows(pick):
    x = rand(pick(1024, 2500, 8192), pick(512, 1024, 2048), dtype=FP64)
    return compiled(ROW_FUNCTIONS[pick(*ROW_FUNCTIONS)], x)


@program(7)
def misaligned_product(pick):
    problem = pick(512, 1024, 2048), pick(1023, 1024, 2050), pick(511, 1001, 1026)
    return multiplying(problem, (pick(64, 128), pick(64, 128), pick(32, 64)), BF16)


@program(5)
def misaligned_rows(pick):
    x = rand(pick(1024, 2500, 8192), pick(777, 1025, 3001))
    return compiled(ROW_FUNCTIONS[pick(*ROW_FUNCTIONS)], x)
