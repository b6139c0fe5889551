"""How each kind of kernel gets its tensors, and which launches are measured.

    kernel, grid, args, kwargs, check = KINDS[family](device, **params)
    kernel[grid](*args, **kwargs)
    assert check() < TOLERANCE

`check()` is the relative error against PyTorch after exactly one launch. `params` is a measured
case's, from CASES, or SMALL[family], which suits Triton's interpreter. That needs NumPy below 2.4,
runs no Gluon, has no bfloat16 arithmetic and rounds fp8 wrongly. Integer tables are the same on
every device.
"""

import functools
import inspect
import math

import gluon_kernels
import kernels
import torch
import triton
from torch.nn import functional as F
from triton import cdiv, next_power_of_2
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor
from triton.tools.tensor_descriptor import TensorDescriptor

KINDS, SMALL, CASES = {}, {}, []
TOLERANCE = 0.02
BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32


class Tensors:
    """Makes tensors of one device and, unless told otherwise, one type."""

    def __init__(self, device, dtype):
        self.device, self.dtype = device, dtype

    def random(self, *shape, dtype=None):
        return torch.randn(shape, device=self.device, dtype=dtype or self.dtype)

    def zeros(self, *shape, dtype=None):
        return torch.zeros(shape, device=self.device, dtype=dtype or self.dtype)


def kind(batch, small, *measured):
    """Registers a kind. A parameter set is a type, then the function's other arguments."""

    def register(function):
        family, names = (
            function.__name__,
            ["dtype", *list(inspect.signature(function).parameters)[1:]],
        )

        def build(device, dtype, **params):
            torch.manual_seed(0)
            return function(Tensors(device, dtype), **params)

        KINDS[family], SMALL[family] = build, dict(zip(names, small, strict=True))
        for i, values in enumerate(measured):
            params = dict(zip(names, values, strict=True))
            CASES.append(
                {"id": f"{family}-{i}", "family": family, "batch": batch, "params": params}
            )
        return build

    return register


first, second = functools.partial(kind, "first"), functools.partial(kind, "second")


def error(got, want):
    return float((got.float() - want.float()).norm() / want.float().norm())


def config(warps, stages=3, **constants):
    return {"num_warps": warps, "num_stages": stages, **constants}


def zipf(classes, count):
    """Token ids as text has them: a few are very common."""
    ranks = torch.multinomial(1 / torch.arange(1.0, classes + 1), count, replacement=True)
    return torch.randperm(classes)[ranks]


def scores(q, k, causal):
    s = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    hidden = torch.ones(s.shape[-2:], dtype=torch.bool, device=s.device).triu(1)
    return s.masked_fill(hidden, -math.inf) if causal else s


def attention_gradients(q, k, v, do, causal):
    """What the forward pass leaves for the backward (lse, delta), and the true dq, dk, dv."""
    q, k, v = (x.float().requires_grad_() for x in (q, k, v))
    s = scores(q, k, causal)
    out = s.softmax(-1) @ v
    saved = [x.detach().contiguous() for x in (s.logsumexp(-1), (out * do).sum(-1))]
    return saved, torch.autograd.grad(out, (q, k, v), do.float())


def gluon_operands(tensors, blocks, warps):
    """Descriptors of a, b and c, and the layout of c's accumulator."""
    dtype = {BF16: gl.bfloat16, FP16: gl.float16}[tensors[0].dtype]
    descriptors = [
        GluonDescriptor.from_tensor(x, block, gl.NVMMASharedLayout.get_default_for(block, dtype))
        for x, block in zip(tensors, blocks, strict=True)
    ]
    return descriptors, gl.NVMMADistributedLayout([3, 0], [warps, 1], [16, blocks[2][1], 16])


@first(
    (FP16, 5, 100, 4),
    (FP32, 4096, 1000, 4),
    (BF16, 16384, 4096, 8),
    (FP16, 1024, 32000, 16),
)
def softmax(t, rows, cols, warps):
    x, y = t.random(rows, cols), t.zeros(rows, cols)
    args, kwargs = (
        (x, y, x.stride(0), y.stride(0), cols),
        config(warps, BLOCK=next_power_of_2(cols)),
    )
    return kernels.softmax, (rows,), args, kwargs, lambda: error(y, x.float().softmax(1))


@first(
    (FP16, 5, 300, 128, 4),
    (FP16, 8192, 768, 256, 2),
    (BF16, 4096, 5120, 1024, 4),
    (FP32, 2048, 12288, 2048, 8),
)
def layer_norm(t, rows, cols, block, warps):
    x, gain, bias, y = t.random(rows, cols), t.random(cols), t.random(cols), t.zeros(rows, cols)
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
    cos, sin = turn.cos()[positions, None], turn.sin()[positions, None]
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
    (bm, bn, bk), pairs = tile, tokens * top
    chosen = (torch.randn(tokens, experts) + 0.3 * torch.randn(experts)).topk(top).indices.flatten()
    members = [(chosen == expert).nonzero().flatten() for expert in range(experts)]
    ids = torch.cat([F.pad(x, (0, -len(x) % bm), value=pairs) for x in members])
    owners, slots = chosen[ids[::bm]], pairs + experts * (bm - 1)
    tables = (
        F.pad(ids, (0, slots - len(ids)), value=pairs),
        F.pad(owners, (0, cdiv(slots, bm) - len(owners)), value=-1),
        torch.tensor([len(ids)]),
    )
    x, w, y = t.random(tokens, k), t.random(experts, n, k), t.zeros(pairs, n)
    gates, tables = t.random(pairs, dtype=FP32), [x.int().to(t.device) for x in tables]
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
    (bm, bn, bk), a, b, c = tile, t.random(m, k), t.random(n, k), t.zeros(m, n)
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
    (bm, bn, bk), a, b, c = tile, t.random(m, k), t.random(n, k), t.zeros(m, n, dtype=FP32)
    grid, args = (cdiv(m, bm), cdiv(n, bn), splits), (a, b, c, m, n, k, k, k, n)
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
    dk, dv = torch.zeros_like(k), torch.zeros_like(v)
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
    table, out = t.random(classes, width), t.zeros(tokens, width)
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
    (bm, bn, bk), a, b, c = tile, t.random(m, k), t.random(k, n), t.zeros(m, n)
    descriptors, mma = gluon_operands((a, b, c), ([bm, bk], [bk, bn], [bm, bn]), warps)
    grid, args = (cdiv(m, bm), cdiv(n, bn)), (*descriptors, k)
    kwargs = {"num_warps": warps, "BM": bm, "BN": bn, "BK": bk, "STAGES": stages, "MMA": mma}
    return gluon_kernels.pipelined_matmul, grid, args, kwargs, lambda: error(c, a @ b)


@first(
    (FP16, 10, 304, (4, 256), 8, 32, 4),
    (BF16, 8192, 4096, (4, 1024), 8, 32, 4),
    (FP32, 3000, 2000, (8, 128), 1, 32, 8),
    (FP16, 65536, 320, (64, 64), 8, 8, 4),
)
def gluon_axpy(t, rows, cols, tile, vector, lanes, warps):
    x, y, out = t.random(rows, cols), t.random(rows, cols), t.zeros(rows, cols)
    layout = gl.BlockedLayout([1, vector], [32 // lanes, lanes], [warps, 1], [1, 0])
    grid, args = (cdiv(rows, tile[0]),), (x, y, out, 0.5, rows, cols, cols, cols, cols)
    kwargs = {"num_warps": warps, "BR": tile[0], "BC": tile[1], "LAYOUT": layout}
    return gluon_kernels.axpy, grid, args, kwargs, lambda: error(out, 0.5 * x + y)


@first(
    (FP16, 7, 90, 256, 4),
    (BF16, 4099, 2730, 1024, 4),
    (FP16, 2047, 10922, 2048, 8),
    (FP32, 3001, 1365, 512, 4),
)
def swiglu(t, rows, width, block, warps):
    x, y = t.random(rows, 2 * width), t.zeros(rows, width)
    grid, args = (cdiv(y.numel(), block),), (x, y, y.numel(), width, x.stride(0))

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
    x, y = t.random(rows, cols), t.zeros(rows, cols)
    grid, args = (cdiv(rows, tile[0]),), (x, y, rows, cols, x.stride(0))
    kwargs = config(warps, ROWS=tile[0], BLOCK=tile[1])
    return kernels.cumsum, grid, args, kwargs, lambda: error(y, x.float().cumsum(1))


@first(
    (FP16, 48, 80, (32, 32), 4),
    (FP32, 4096, 4096, (32, 32), 4),
    (BF16, 14336, 4096, (64, 128), 8),
    (FP16, 3000, 5000, (64, 64), 4),
)
def transpose(t, rows, cols, tile, warps):
    x, y = t.random(rows, cols), t.zeros(cols, rows)
    grid, args = (cdiv(cols, tile[1]), cdiv(rows, tile[0])), (x, y, rows, cols, cols, rows)
    kwargs = config(warps, BR=tile[0], BC=tile[1])
    return kernels.transpose, grid, args, kwargs, lambda: error(y, x.T)


@first(
    (FP16, 100, 80, 112, (64, 64, 32), 2, 4, 3),
    (FP16, 4096, 4096, 4096, (128, 256, 64), 8, 8, 3),
    (BF16, 1500, 3072, 768, (128, 128, 32), 8, 4, 4),
    (BF16, 200, 11008, 4096, (64, 128, 64), 4, 4, 4),
)
def matmul(t, m, n, k, tile, group, warps, stages):
    (bm, bn, bk), a, b, c = tile, t.random(m, k), t.random(k, n), t.zeros(m, n)
    args = (a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride())
    kwargs = config(warps, stages, BM=bm, BN=bn, BK=bk, GROUP=group)
    return kernels.matmul, (cdiv(m, bm) * cdiv(n, bn),), args, kwargs, lambda: error(c, a @ b)


@second(
    (FP16, 5, 96, 4),
    (BF16, 8192, 4096, 8),
    (BF16, 1024, 7168, 16),
    (FP16, 16384, 896, 4),
)
def rms_norm(t, rows, cols, warps):
    x, residual, y = t.random(rows, cols), t.random(rows, cols), t.zeros(rows, cols)
    gain, total = t.random(cols), x + residual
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
    logits, losses = t.random(rows, classes), t.zeros(rows, dtype=FP32)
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
    y, dy, dx = t.random(rows, cols).softmax(1), t.random(rows, cols), t.zeros(rows, cols)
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
    out, lse = torch.zeros_like(q), t.zeros(batch, heads, length, dtype=FP32)
    grid, group = (cdiv(length, tile[0]), heads, batch), heads // kv_heads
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
    dq, (saved, want) = torch.zeros_like(q), attention_gradients(q, k, v, do, causal)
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
    (bm, bn, bk), x, y = tile, t.random(m, k), t.zeros(m, n)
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
    (bm, bn, bk), a, b, c = tile, t.random(batch, m, k), t.random(batch, k, n), t.zeros(batch, m, n)
    grid, args = (cdiv(m, bm), cdiv(n, bn), batch), (a, b, c, m, n, k, m * k, k * n, m * n)
    kwargs = config(warps, stages, BM=bm, BN=bn, BK=bk)
    return kernels.batched_matmul, grid, args, kwargs, lambda: error(c, a @ b)


@second(
    (FP16, 5, 96, 32, 4, True, 4),
    (BF16, 4096, 7168, 128, 1, False, 1),
    (BF16, 16384, 4096, 128, 16, True, 4),
    (FP16, 3000, 2048, 32, 64, False, 4),
)
def fp8_quantise(t, rows, cols, size, together, column_major, warps):
    x, y, per_row = (
        t.random(rows, cols),
        t.zeros(rows, cols, dtype=torch.float8_e4m3fn),
        cols // size,
    )
    scales = t.zeros(rows * per_row, dtype=FP32)
    scales = scales.view(per_row, rows).T if column_major else scales.view(rows, per_row)
    args = (x, y, scales, scales.numel(), per_row, x.stride(0), *scales.stride())
    grid, kwargs = (cdiv(scales.numel(), together),), config(warps, GROUPS=together, SIZE=size)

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
    grad, table = t.random(tokens, width), t.zeros(classes, width, dtype=FP32)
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
    w, x, bias, y = t.random(n, k), t.random(k), t.random(n) if biased else None, t.zeros(n)
    args, kwargs = (w, x, bias, y, n, k, w.stride(0)), config(warps, BN=tile[0], BK=tile[1])
    return kernels.gemv, (cdiv(n, tile[0]),), args, kwargs, lambda: error(y, F.linear(x, w, bias))


@second(
    (FP16, 150, 128, 192, (64, 64, 64), 4, 4, 2),
    (BF16, 4096, 6144, 2048, (128, 256, 64), 132, 8, 3),
    (FP16, 8192, 1024, 1024, (128, 128, 64), 132, 4, 5),
    (BF16, 300, 8192, 4096, (64, 256, 64), 132, 4, 4),
)
def gluon_specialised(t, m, n, k, tile, programs, warps, stages):
    (bm, bn, bk), a, b, c = tile, t.random(m, k), t.random(n, k), t.zeros(m, n)
    descriptors, mma = gluon_operands((a, b, c), ([bm, bk], [bn, bk], [bm, bn]), warps)
    args, kwargs = (*descriptors, m, n, k), {"num_warps": warps, "STAGES": stages, "MMA": mma}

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
    x, partial = t.random(rows, cols), t.zeros(splits, cols, dtype=FP32)
    grid, args = (cdiv(cols, tile[1]), splits), (x, partial, rows, cols, cols, cdiv(rows, splits))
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
    w, bias, y = t.random(channels, width), t.random(channels), torch.zeros_like(x)
    grid = (cdiv(length, tile[0]), cdiv(channels, tile[1]), batch)
    args = (x, w, bias, y, length, channels, *x.stride())
    kwargs = config(warps, WIDTH=width, BT=tile[0], BC=tile[1])

    def check():
        want = F.conv1d(F.pad(x.mT, (width - 1, 0)), w[:, None], bias, groups=channels)
        return error(y, F.silu(want).mT)

    return kernels.causal_conv1d, grid, args, kwargs, check
