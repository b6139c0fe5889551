"""Triton's matmul runs from its machine code on each architecture."""

# ruff: noqa: E402
import pytest
from sass_support import GPUS, assumptions, launch, on_each_gpu, unknown
from support import DELIVERED, L2_WRITES

triton = pytest.importorskip("triton")

import numpy as np
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

M = 128
N = 192
K = 320
TILE = 64


@triton.jit
def with_pointers(a, b, c, m, n, k):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 64):
        depths = start + tl.arange(0, 64)
        left = tl.load(a + rows * k + depths[None, :])
        total = tl.dot(left, tl.load(b + depths[:, None] * n + columns), total)
    tl.store(c + rows * n + columns, total.to(tl.float16))


@triton.jit
def with_descriptors(a, b, c, m, n, k):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [64, 64])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [64, 64])
    out = tl.make_tensor_descriptor(c, [m, n], [n, 1], [64, 64])
    row = tl.program_id(0) * 64
    column = tl.program_id(1) * 64
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 64):
        total = tl.dot(left.load([row, start]), right.load([start, column]), total)
    out.store([row, column], total.to(tl.float16))


@on_each_gpu
@pytest.mark.parametrize("kernel", [with_pointers, with_descriptors], ids=["pointers", "tma"])
def test_matmul_has_the_right_flops_and_bytes(gpu, kernel):
    signature = dict.fromkeys("abc", "*fp16") | dict.fromkeys("mnk", "i32")
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(6)}
    target = GPUTarget("cuda", int(GPUS[gpu][3:-1]), 32)
    compiled = triton.compile(ASTSource(kernel, signature, attrs=aligned), target=target)
    grid = (M // TILE, N // TILE)
    ctas = grid[0] * grid[1]
    scratch_bytes = ctas * compiled.metadata.global_scratch_size
    matrices = [unknown(2 * size) for size in (M * K, K * N, M * N)]
    arguments = (*matrices, M, N, K, np.zeros(max(scratch_bytes, 1), np.uint8), unknown(1))
    shapes = {"grid": grid, "block": 128, "smem_bytes": compiled.metadata.shared}
    result = launch(compiled.asm["cubin"], None, gpu, *arguments, **shapes)
    assert not assumptions(result)
    assert result.flops == 2 * M * N * K
    assert result.counters[DELIVERED] == ctas * 2 * TILE * K * 2
    spilled = result.counters.get("l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum", 0)
    assert result.counters[L2_WRITES] - spilled == (2 * M * N + scratch_bytes) // 32
