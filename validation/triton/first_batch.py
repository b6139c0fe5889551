"""The kinds of kernel in the first batch of measurements, which the model was tuned on."""

import first_kernels as kernels
import gluon_kernels
import torch
from kinds import (
    BF16,
    FP16,
    FP32,
    attention_gradients,
    config,
    error,
    first,
    gluon_operands,
    zipf,
)
from torch.nn import functional as F
from triton import cdiv, next_power_of_2
from triton.experimental.gluon import language as gl
from triton.tools.tensor_descriptor import TensorDescriptor


@first(
    (FP16, 5, 100, 4),
    (FP32, 4096, 1000, 4),
    (BF16, 16384, 4096, 8),
    (FP16, 1024, 32000, 16),
)
def softmax(t, rows, cols, warps):
    x = t.random(rows, cols)
    y = t.zeros(rows, cols)
    args = (x, y, x.stride(0), y.stride(0), cols)
    kwargs = config(warps, BLOCK=next_power_of_2(cols))
    return kernels.softmax, (rows,), args, kwargs, lambda: error(y, x.float().softmax(1))


@first(
    (FP16, 5, 300, 128, 4),
    (FP16, 8192, 768, 256, 2),
    (BF16, 4096, 5120, 1024, 4),
    (FP32, 2048, 12288, 2048, 8),
)
def layer_norm(t, rows, cols, block, warps):
    x = t.random(rows, cols)
    gain = t.random(cols)
    bias = t.random(cols)
    y = t.zeros(rows, cols)
    moments = t.zeros(rows, dtype=FP32), t.zeros(rows, dtype=FP32)
    args = (x, gain, bias, y, *moments, x.stride(0), cols, 1e-5)

    def check():
        return error(y, F.layer_norm(x, (cols,), gain, bias))

    return kernels.layer_norm, (rows,), args, config(warps, BLOCK=block), check


@first(
    (FP16, [4, 3], 3, 1, 32, 4),
    (BF16, [2048, 1500, 548], 32, 8, 128, 4),
    (BF16, [8192, 3000, 777, 4096], 28, 4, 128, 8),
    (FP16, [1024] * 8, 12, 12, 64, 2),
)
def rope(t, lengths, q_heads, k_heads, dim, warps):
    positions = torch.cat([torch.arange(length) for length in lengths]).to(t.device)
    qkv = t.random(sum(lengths), q_heads + 2 * k_heads, dim)
    q, k, _ = qkv.split([q_heads, k_heads, k_heads], 1)
    turn = t.random(max(lengths), dim // 2, dtype=FP32)
    a, b = qkv[:, : q_heads + k_heads].float().chunk(2, 2)
    cos = turn.cos()[positions, None]
    sin = turn.sin()[positions, None]
    want = torch.cat([a * cos - b * sin, b * cos + a * sin], 2)
    angles = torch.cat([turn.cos(), turn.sin()], 1)
    args = (q, k, angles, positions, *q.stride()[:2], q_heads, k_heads)
    padded = {"Q_HEADS": next_power_of_2(q_heads), "K_HEADS": next_power_of_2(k_heads)}
    kwargs = config(warps, HALF=dim // 2, **padded)
    return kernels.rope, (len(qkv),), args, kwargs, lambda: error(torch.cat([q, k], 1), want)


@first(
    (FP16, 20, 4, 2, 48, 80, (16, 32, 32), 2, 4, 3),
    (BF16, 64, 64, 6, 1408, 2048, (16, 64, 128), 1, 4, 4),
    (BF16, 1024, 8, 2, 3584, 4096, (128, 128, 64), 8, 8, 3),
    (BF16, 2048, 128, 8, 768, 2048, (64, 128, 64), 16, 4, 3),
)
def moe_matmul(t, tokens, experts, top, n, k, tile, group, warps, stages):
    bm, bn, bk = tile
    pairs = tokens * top
    chosen = (torch.randn(tokens, experts) + 0.3 * torch.randn(experts)).topk(top).indices.flatten()
    members = [(chosen == expert).nonzero().flatten() for expert in range(experts)]
    ids = torch.cat([F.pad(x, (0, -len(x) % bm), value=pairs) for x in members])
    owners = chosen[ids[::bm]]
    slots = pairs + experts * (bm - 1)
    tables = (
        F.pad(ids, (0, slots - len(ids)), value=pairs),
        F.pad(owners, (0, cdiv(slots, bm) - len(owners)), value=-1),
        torch.tensor([len(ids)]),
    )
    x = t.random(tokens, k)
    w = t.random(experts, n, k)
    y = t.zeros(pairs, n)
    gates = t.random(pairs, dtype=FP32)
    tables = [x.int().to(t.device) for x in tables]
    args = (x, w, y, gates, *tables, slots, pairs, n, k, x.stride(0), *w.stride(), y.stride(0))
    kwargs = config(warps, stages, TOP=top, BM=bm, BN=bn, BK=bk, GROUP=group)

    def check():
        want = [x[i // top] @ w[expert].T * gates[i, None] for expert, i in enumerate(members)]
        return error(y[torch.cat(members)], torch.cat(want))

    return kernels.moe_matmul, (cdiv(slots, bm) * cdiv(n, bn),), args, kwargs, check


@first(
    (FP16, 150, 192, 96, (64, 64, 32), 2, 4, True, 4, 3),
    (BF16, 4096, 4096, 4096, (128, 256, 64), 8, 132, True, 8, 3),
    (FP16, 8192, 2304, 768, (128, 128, 64), 8, 132, True, 4, 4),
    (BF16, 1000, 5120, 2560, (64, 128, 64), 4, 264, False, 4, 3),
)
def persistent_matmul(t, m, n, k, tile, group, programs, flatten, warps, stages):
    bm, bn, bk = tile
    a, b, c = t.matmul_operands(m, n, k, k_major_b=True)
    descriptors = map(TensorDescriptor.from_tensor, (a, b, c), ([bm, bk], [bn, bk], [bm, bn]))
    args = (*descriptors, m, n, k)
    kwargs = config(warps, stages, BM=bm, BN=bn, BK=bk, GROUP=group, FLATTEN=flatten)
    return kernels.persistent_matmul, (programs,), args, kwargs, lambda: error(c, a @ b.T)


@first(
    (FP16, 20, 48, 208, (16, 32, 32), 3, 4, 3),
    (BF16, 16, 4096, 14336, (16, 64, 128), 8, 4, 4),
    (FP16, 128, 4096, 4096, (64, 128, 64), 4, 4, 4),
    (BF16, 768, 768, 32768, (128, 128, 64), 7, 8, 3),
)
def split_k_matmul(t, m, n, k, tile, splits, warps, stages):
    bm, bn, bk = tile
    a, b, c = t.matmul_operands(m, n, k, k_major_b=True, c_dtype=FP32)
    grid = (cdiv(m, bm), cdiv(n, bn), splits)
    args = (a, b, c, m, n, k, k, k, n)
    kwargs = config(warps, stages, BM=bm, BN=bn, BK=bk)
    return kernels.split_k_matmul, grid, args, kwargs, lambda: error(c, a @ b.T)


@first(
    (FP16, 2, 2, 80, 32, True, (16, 32), 4, 2),
    (BF16, 1, 16, 2048, 128, True, (64, 128), 8, 2),
    (FP16, 4, 12, 1024, 64, False, (32, 128), 4, 3),
    (BF16, 16, 12, 577, 64, False, (64, 64), 4, 2),
)
def attention_dkdv(t, batch, heads, length, dim, causal, tile, warps, stages):
    q, k, v, do = (t.random(batch, heads, length, dim) for _ in range(4))
    dk = torch.zeros_like(k)
    dv = torch.zeros_like(v)
    saved, want = attention_gradients(q, k, v, do, causal)
    args = (q, k, v, do, *saved, dk, dv, *q.stride()[:3], heads, length, dim**-0.5)
    kwargs = config(warps, stages, D=dim, BM=tile[0], BN=tile[1], CAUSAL=causal)

    def check():
        return error(torch.cat([dk, dv]), torch.cat(want[1:]))

    return kernels.attention_dkdv, (cdiv(length, tile[1]), batch * heads), args, kwargs, check


@first(
    (FP16, 50, 80, 11, (4, 64), 4),
    (BF16, 128256, 4096, 8192, (1, 1024), 4),
    (FP32, 50257, 768, 16384, (16, 128), 4),
    (FP16, 1000000, 64, 100000, (64, 64), 8),
)
def embedding(t, classes, width, tokens, tile, warps):
    ids = zipf(classes, tokens).to(t.device)
    table = t.random(classes, width)
    out = t.zeros(tokens, width)
    grid = (cdiv(tokens, tile[0]), cdiv(width, tile[1]))
    args = (table, ids, out, tokens, width, table.stride(0))
    kwargs = config(warps, BT=tile[0], BD=tile[1])
    return kernels.embedding, grid, args, kwargs, lambda: error(out, table[ids])


@first(
    (FP16, 100, 128, 320, (64, 64, 64), 4, 3),
    (FP16, 4096, 4096, 2048, (128, 256, 64), 8, 4),
    (BF16, 2048, 3072, 1024, (128, 128, 64), 4, 3),
    (BF16, 512, 4096, 7168, (64, 128, 128), 4, 4),
)
def gluon_matmul(t, m, n, k, tile, warps, stages):
    bm, bn, bk = tile
    a, b, c = t.matmul_operands(m, n, k)
    descriptors, mma = gluon_operands((a, b, c), ([bm, bk], [bk, bn], [bm, bn]), warps)
    grid = (cdiv(m, bm), cdiv(n, bn))
    args = (*descriptors, k)
    kwargs = {"num_warps": warps, "BM": bm, "BN": bn, "BK": bk, "STAGES": stages, "MMA": mma}
    return gluon_kernels.pipelined_matmul, grid, args, kwargs, lambda: error(c, a @ b)


@first(
    (FP16, 10, 304, (4, 256), 8, 32, 4),
    (BF16, 8192, 4096, (4, 1024), 8, 32, 4),
    (FP32, 3000, 2000, (8, 128), 1, 32, 8),
    (FP16, 65536, 320, (64, 64), 8, 8, 4),
)
def gluon_axpy(t, rows, cols, tile, vector, lanes, warps):
    x = t.random(rows, cols)
    y = t.random(rows, cols)
    out = t.zeros(rows, cols)
    layout = gl.BlockedLayout([1, vector], [32 // lanes, lanes], [warps, 1], [1, 0])
    grid = (cdiv(rows, tile[0]),)
    args = (x, y, out, 0.5, rows, cols, cols, cols, cols)
    kwargs = {"num_warps": warps, "BR": tile[0], "BC": tile[1], "LAYOUT": layout}
    return gluon_kernels.axpy, grid, args, kwargs, lambda: error(out, 0.5 * x + y)


@first(
    (FP16, 7, 90, 256, 4),
    (BF16, 4099, 2730, 1024, 4),
    (FP16, 2047, 10922, 2048, 8),
    (FP32, 3001, 1365, 512, 4),
)
def swiglu(t, rows, width, block, warps):
    x = t.random(rows, 2 * width)
    y = t.zeros(rows, width)
    grid = (cdiv(y.numel(), block),)
    args = (x, y, y.numel(), width, x.stride(0))

    def check():
        return error(y, F.silu(x[:, :width]) * x[:, width:])

    return kernels.swiglu, grid, args, config(warps, BLOCK=block), check


@first(
    (FP32, 5, 150, (2, 64), 4),
    (FP32, 256, 32000, (1, 4096), 8),
    (FP32, 8192, 2048, (1, 1024), 4),
    (BF16, 65536, 256, (16, 256), 4),
)
def cumsum(t, rows, cols, tile, warps):
    x = t.random(rows, cols)
    y = t.zeros(rows, cols)
    grid = (cdiv(rows, tile[0]),)
    args = (x, y, rows, cols, x.stride(0))
    kwargs = config(warps, ROWS=tile[0], BLOCK=tile[1])
    return kernels.cumsum, grid, args, kwargs, lambda: error(y, x.float().cumsum(1))


@first(
    (FP16, 48, 80, (32, 32), 4),
    (FP32, 4096, 4096, (32, 32), 4),
    (BF16, 14336, 4096, (64, 128), 8),
    (FP16, 3000, 5000, (64, 64), 4),
)
def transpose(t, rows, cols, tile, warps):
    x = t.random(rows, cols)
    y = t.zeros(cols, rows)
    grid = (cdiv(cols, tile[1]), cdiv(rows, tile[0]))
    args = (x, y, rows, cols, cols, rows)
    kwargs = config(warps, BR=tile[0], BC=tile[1])
    return kernels.transpose, grid, args, kwargs, lambda: error(y, x.T)


@first(
    (FP16, 100, 80, 112, (64, 64, 32), 2, 4, 3),
    (FP16, 4096, 4096, 4096, (128, 256, 64), 8, 8, 3),
    (BF16, 1500, 3072, 768, (128, 128, 32), 8, 4, 4),
    (BF16, 200, 11008, 4096, (64, 128, 64), 4, 4, 4),
)
def matmul(t, m, n, k, tile, group, warps, stages):
    bm, bn, bk = tile
    a, b, c = t.matmul_operands(m, n, k)
    args = (a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride())
    kwargs = config(warps, stages, BM=bm, BN=bn, BK=bk, GROUP=group)
    return kernels.matmul, (cdiv(m, bm) * cdiv(n, bn),), args, kwargs, lambda: error(c, a @ b)
