"""The kinds of kernel in the second batch of measurements, which the model was not tuned on."""

import gluon_kernels
import second_kernels as kernels
import torch
import triton
from kinds import (
    BF16,
    FP16,
    FP32,
    attention_gradients,
    config,
    error,
    gluon_operands,
    scores,
    second,
    zipf,
)
from torch.nn import functional as F
from triton import cdiv, next_power_of_2


@second(
    (FP16, 5, 96, 4),
    (BF16, 8192, 4096, 8),
    (BF16, 1024, 7168, 16),
    (FP16, 16384, 896, 4),
)
def rms_norm(t, rows, cols, warps):
    x = t.random(rows, cols)
    residual = t.random(rows, cols)
    y = t.zeros(rows, cols)
    gain = t.random(cols)
    total = x + residual
    args = (x, residual, gain, y, x.stride(0), cols, 1e-6)

    def check():
        return error(y, F.rms_norm(total, (cols,), gain, 1e-6)) + error(residual, total)

    return kernels.rms_norm, (rows,), args, config(warps, BLOCK=next_power_of_2(cols)), check


@second(
    (FP16, 12, 300, 128, 4),
    (BF16, 4096, 32000, 4096, 8),
    (BF16, 1024, 128256, 16384, 32),
    (FP32, 1024, 50257, 2048, 8),
)
def cross_entropy(t, rows, classes, block, warps):
    labels = zipf(classes, rows).masked_fill(torch.rand(rows) < 0.2, -100).to(t.device)
    logits = t.random(rows, classes)
    losses = t.zeros(rows, dtype=FP32)
    args = (logits, labels, losses, logits.stride(0), classes, -100)

    def check():
        return error(losses, F.cross_entropy(logits.float(), labels, reduction="none"))

    return kernels.cross_entropy, (rows,), args, config(warps, BLOCK=block), check


@second(
    (FP16, 13, 48, 2, 3, 4, 2),
    (BF16, 49152, 512, 8, 1056, 4, 1),
    (FP32, 4096, 3000, 1, 528, 8, 2),
    (FP16, 8192, 8192, 1, 264, 8, 3),
)
def softmax_backward(t, rows, cols, together, programs, warps, stages):
    y = t.random(rows, cols).softmax(1)
    dy = t.random(rows, cols)
    dx = t.zeros(rows, cols)
    args = (y, dy, dx, rows, cols, y.stride(0))
    kwargs = config(warps, ROWS=together, BLOCK=next_power_of_2(cols), STAGES=stages)

    def check():
        return error(dx, y.float() * (dy - (y.float() * dy).sum(1, keepdim=True)))

    return kernels.softmax_backward, (programs,), args, kwargs, check


@second(
    (FP16, 2, 2, 1, 80, 32, True, (32, 16), 4, 2),
    (BF16, 1, 32, 8, 2048, 128, True, (128, 64), 8, 3),
    (FP16, 4, 20, 20, 1500, 64, False, (128, 64), 4, 3),
    (BF16, 8, 12, 12, 512, 64, True, (64, 64), 4, 2),
)
def attention_forward(t, batch, heads, kv_heads, length, dim, causal, tile, warps, stages):
    q, k, v = (t.random(batch, count, length, dim) for count in (heads, kv_heads, kv_heads))
    out = torch.zeros_like(q)
    lse = t.zeros(batch, heads, length, dtype=FP32)
    grid = (cdiv(length, tile[0]), heads, batch)
    group = heads // kv_heads
    args = (q, k, v, out, lse, *q.stride()[:2], *k.stride()[:3], group, length, dim**-0.5)
    kwargs = config(warps, stages, D=dim, BM=tile[0], BN=tile[1], CAUSAL=causal)

    def check():
        keys, values = (x.repeat_interleave(group, 1).float() for x in (k, v))
        return error(out, scores(q, keys, causal).softmax(-1) @ values)

    return kernels.attention_forward, grid, args, kwargs, check


@second(
    (FP16, 2, 2, 80, 32, True, (32, 16), 4, 2),
    (BF16, 2, 8, 2048, 128, True, (128, 64), 8, 3),
    (FP16, 8, 16, 512, 64, False, (128, 32), 4, 4),
    (BF16, 2, 12, 1000, 64, True, (64, 64), 4, 2),
)
def attention_dq(t, batch, heads, length, dim, causal, tile, warps, stages):
    q, k, v, do = (t.random(batch, length, heads, dim).transpose(1, 2) for _ in range(4))
    dq = torch.zeros_like(q)
    saved, want = attention_gradients(q, k, v, do, causal)
    grid = (cdiv(length, tile[0]), batch * heads)
    args = (q, k, v, do, *saved, dq, *q.stride()[:3], heads, length, dim**-0.5)
    kwargs = config(warps, stages, D=dim, BM=tile[0], BN=tile[1], CAUSAL=causal)
    return kernels.attention_dq, grid, args, kwargs, lambda: error(dq, want[0])


@second(
    (FP16, 20, 48, 128, 64, (16, 32, 32), 4, 3),
    (FP16, 16, 14336, 4096, 128, (16, 64, 128), 4, 4),
    (BF16, 256, 8192, 4096, 128, (64, 128, 64), 4, 3),
    (FP16, 2048, 4096, 4096, 64, (128, 128, 64), 8, 3),
)
def int8_matmul(t, m, n, k, group, tile, warps, stages):
    bm, bn, bk = tile
    x = t.random(m, k)
    y = t.zeros(m, n)
    w = torch.randint(-127, 128, (k, n), dtype=torch.int8, device=t.device)
    scales = t.random(k // group, n) / 128
    args = (x, w, scales, y, m, n, k, k, n, n, n, group)
    kwargs = config(warps, stages, BM=bm, BN=bn, BK=bk)

    def check():
        return error(y, x @ (w * scales.repeat_interleave(group, 0)))

    return kernels.int8_matmul, (cdiv(m, bm) * cdiv(n, bn),), args, kwargs, check


@second(
    (FP16, 2, 100, 80, 96, (64, 64, 32), 4, 3),
    (BF16, 8, 1024, 2048, 2048, (128, 256, 64), 8, 3),
    (FP16, 96, 512, 512, 64, (128, 128, 64), 4, 2),
    (BF16, 128, 200, 128, 512, (64, 128, 64), 4, 4),
)
def batched_matmul(t, batch, m, n, k, tile, warps, stages):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=t.device))
    bm, bn, bk = tile
    a = t.random(batch, m, k)
    b = t.random(batch, k, n)
    c = t.zeros(batch, m, n)
    grid = (cdiv(m, bm), cdiv(n, bn), batch)
    args = (a, b, c, m, n, k, m * k, k * n, m * n)
    kwargs = config(warps, stages, BM=bm, BN=bn, BK=bk)
    return kernels.batched_matmul, grid, args, kwargs, lambda: error(c, a @ b)


@second(
    (FP16, 5, 96, 32, 4, True, 4),
    (BF16, 4096, 7168, 128, 1, False, 1),
    (BF16, 16384, 4096, 128, 16, True, 4),
    (FP16, 3000, 2048, 32, 64, False, 4),
)
def fp8_quantise(t, rows, cols, size, together, column_major, warps):
    x = t.random(rows, cols)
    y = t.zeros(rows, cols, dtype=torch.float8_e4m3fn)
    per_row = cols // size
    scales = t.zeros(rows * per_row, dtype=FP32)
    scales = scales.view(per_row, rows).T if column_major else scales.view(rows, per_row)
    args = (x, y, scales, scales.numel(), per_row, x.stride(0), *scales.stride())
    grid = (cdiv(scales.numel(), together),)
    kwargs = config(warps, GROUPS=together, SIZE=size)

    def check():
        groups = x.float().view(rows, per_row, size)
        want = groups.abs().amax(2) / 448
        return error(scales, want) + error(y, (groups / want[..., None]).to(y.dtype).view_as(y))

    return kernels.fp8_quantise, grid, args, kwargs, check


@second(
    (FP16, 20, 80, 23, 4, 64, 2),
    (BF16, 32000, 4096, 4096, 1, 1024, 4),
    (FP32, 50257, 768, 16384, 8, 256, 2),
    (FP16, 200000, 128, 65536, 16, 128, 1),
)
def embedding_backward(t, classes, width, tokens, per_program, block, warps):
    ids = zipf(classes, tokens).masked_fill(torch.arange(tokens) >= 0.9 * tokens, 0).to(t.device)
    grad = t.random(tokens, width)
    table = t.zeros(classes, width, dtype=FP32)
    grid = (cdiv(tokens, per_program), cdiv(width, block))
    args = (grad, ids, table, tokens, width, 0, per_program)

    def check():
        return error(
            table, torch.zeros_like(table).index_add(0, ids[ids > 0], grad[ids > 0].float())
        )

    return kernels.embedding_backward, grid, args, config(warps, BLOCK=block), check


@second(
    (FP16, 11, 2, 3, 16, 6, 4, True, 2),
    (BF16, 8192, 32, 8, 128, 2048, 16, False, 4),
    (FP16, 4096, 40, 40, 128, 512, 16, True, 8),
    (BF16, 32768, 14, 2, 64, 1024, 64, True, 1),
)
def kv_scatter(t, tokens, q_heads, heads, dim, pages, page_size, heads_first, warps):
    real = tokens - 1 - tokens // 32
    slots = (torch.randperm(pages)[:, None] * page_size + torch.arange(page_size)).flatten()[:real]
    slots = F.pad(slots, (0, tokens - real), value=-1).to(t.device)
    _, k, v = t.random(tokens, q_heads + 2 * heads, dim).split([q_heads, heads, heads], 1)
    cache = t.zeros(2, pages, page_size, heads, dim)
    if heads_first:
        cache = cache.view(2, pages, heads, page_size, dim).transpose(2, 3)
    args = (k, v, *cache, slots, k.stride(0), *cache.stride()[1:4], heads, page_size)
    kwargs = config(warps, D=dim, BLOCK=next_power_of_2(heads * dim))

    def check():
        return error(cache.flatten(1, 2)[:, slots[:real]], torch.stack([k, v])[:, :real])

    return kernels.kv_scatter, (tokens,), args, kwargs, check


@second(
    (FP16, 10, 160, True, (4, 64), 4),
    (BF16, 4096, 4096, True, (8, 512), 4),
    (FP16, 4096, 11008, False, (4, 1024), 8),
    (BF16, 128256, 2048, False, (32, 256), 4),
)
def gemv(t, n, k, biased, tile, warps):
    w = t.random(n, k)
    x = t.random(k)
    bias = t.random(n) if biased else None
    y = t.zeros(n)
    args = (w, x, bias, y, n, k, w.stride(0))
    kwargs = config(warps, BN=tile[0], BK=tile[1])
    return kernels.gemv, (cdiv(n, tile[0]),), args, kwargs, lambda: error(y, F.linear(x, w, bias))


@second(
    (FP16, 150, 128, 192, (64, 64, 64), 4, 4, 2),
    (BF16, 4096, 6144, 2048, (128, 256, 64), 132, 8, 3),
    (FP16, 8192, 1024, 1024, (128, 128, 64), 132, 4, 5),
    (BF16, 300, 8192, 4096, (64, 256, 64), 132, 4, 4),
)
def gluon_specialised(t, m, n, k, tile, programs, warps, stages):
    bm, bn, bk = tile
    a, b, c = t.matmul_operands(m, n, k, k_major_b=True)
    descriptors, mma = gluon_operands((a, b, c), ([bm, bk], [bn, bk], [bm, bn]), warps)
    args = (*descriptors, m, n, k)
    kwargs = {"num_warps": warps, "STAGES": stages, "MMA": mma}

    def check():
        return error(c, (a @ b.T).relu())

    return gluon_kernels.specialised_matmul, (programs,), args, kwargs, check


@second(
    (FP16, 50, 48, 2, (8, 32), 4),
    (BF16, 16384, 4096, 16, (32, 128), 4),
    (FP32, 4096, 3072, 1, (128, 32), 8),
    (FP16, 200000, 200, 256, (16, 256), 4),
)
def column_sum(t, rows, cols, splits, tile, warps):
    x = t.random(rows, cols)
    partial = t.zeros(splits, cols, dtype=FP32)
    grid = (cdiv(cols, tile[1]), splits)
    args = (x, partial, rows, cols, cols, cdiv(rows, splits))
    kwargs = config(warps, BR=tile[0], BC=tile[1])
    return kernels.column_sum, grid, args, kwargs, lambda: error(partial.sum(0), x.float().sum(0))


@second(
    (FP16, 2, 21, 48, 4, True, (8, 32), 4),
    (BF16, 4, 2048, 4096, 4, True, (32, 128), 4),
    (FP16, 8, 1024, 1536, 4, False, (256, 8), 4),
    (FP32, 2, 3000, 1024, 3, True, (16, 256), 8),
)
def causal_conv1d(t, batch, length, channels, width, channels_last, tile, warps):
    x = t.random(batch, length, channels) if channels_last else t.random(batch, channels, length).mT
    w = t.random(channels, width)
    bias = t.random(channels)
    y = torch.zeros_like(x)
    grid = (cdiv(length, tile[0]), cdiv(channels, tile[1]), batch)
    args = (x, w, bias, y, length, channels, *x.stride())
    kwargs = config(warps, WIDTH=width, BT=tile[0], BC=tile[1])

    def check():
        want = F.conv1d(F.pad(x.mT, (width - 1, 0)), w[:, None], bias, groups=channels)
        return error(y, F.silu(want).mT)

    return kernels.causal_conv1d, grid, args, kwargs, check
