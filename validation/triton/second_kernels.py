"""Triton kernels of the blind test's second batch, measured with Triton 3.6.0.

Addresses and control depend only on integer arguments and integer tables.
"""

import triton
import triton.language as tl


@triton.jit
def rms_norm(x, residual, gain, y, stride, cols, eps, BLOCK: tl.constexpr):
    """Adds x to the residual in place, and writes the normalised sum to y."""
    col = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * stride + col, col < cols
    v = tl.load(x + at, inside, 0.0).to(tl.float32) + tl.load(residual + at, inside, 0.0)
    tl.store(residual + at, v, inside)
    v *= tl.rsqrt(tl.sum(v * v) / cols + eps)
    tl.store(y + at, v * tl.load(gain + col, inside), inside)


@triton.jit
def cross_entropy(logits, labels, losses, stride, classes, ignored, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    label = tl.load(labels + row)
    if label == ignored:
        tl.store(losses + row, 0.0)
        return
    logits += row * stride
    top, total = float("-inf"), 0.0
    for start in range(0, classes, BLOCK):
        at = start + tl.arange(0, BLOCK)
        v = tl.load(logits + at, at < classes, float("-inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(v))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(v - higher))
        top = higher
    tl.store(losses + row, top + tl.log(total) - tl.load(logits + label).to(tl.float32))


@triton.jit
def softmax_backward(
    y, dy, dx, rows, cols, stride, ROWS: tl.constexpr, BLOCK: tl.constexpr, STAGES: tl.constexpr
):
    """A fixed number of programs stride over the blocks of rows."""
    col, step = tl.arange(0, BLOCK)[None, :], tl.num_programs(0) * ROWS
    for first in tl.range(tl.program_id(0) * ROWS, rows, step, num_stages=STAGES):
        row = first + tl.arange(0, ROWS)[:, None]
        at, inside = row * stride + col, (row < rows) & (col < cols)
        p = tl.load(y + at, inside, 0.0).to(tl.float32)
        grad = tl.load(dy + at, inside, 0.0).to(tl.float32)
        tl.store(dx + at, p * (grad - tl.sum(p * grad, 1)[:, None]), inside)


@triton.jit
def attention_forward(
    q,
    k,
    v,
    out,
    lse,
    q_batch,
    q_head,
    kv_batch,
    kv_head,
    row_stride,
    group,
    length,
    scale,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    CAUSAL: tl.constexpr,
):
    """Grouped-query attention with block pointers, which later Tritons no longer have."""
    first, head, batch = tl.program_id(0) * BM, tl.program_id(1), tl.program_id(2).to(tl.int64)
    mine, theirs = batch * q_batch + head * q_head, batch * kv_batch + head // group * kv_head
    qs = tl.make_block_ptr(q + mine, (length, D), (row_stride, 1), (first, 0), (BM, D), (1, 0))
    ks = tl.make_block_ptr(k + theirs, (D, length), (1, row_stride), (0, 0), (D, BN), (0, 1))
    vs = tl.make_block_ptr(v + theirs, (length, D), (row_stride, 1), (0, 0), (BN, D), (1, 0))
    query, rows = tl.load(qs, boundary_check=(0,), padding_option="zero"), first + tl.arange(0, BM)
    top, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    clear = first if CAUSAL else length // BN * BN
    end = tl.minimum(first + BM, length) if CAUSAL else length
    for masked in tl.static_range(2):
        for start in range(clear if masked else 0, end if masked else clear, BN):
            key = tl.load(ks, boundary_check=(1,), padding_option="zero")
            s = tl.dot(query, key) * (scale * 1.4426950408889634)
            if masked:
                cols = start + tl.arange(0, BN)[None, :]
                s = tl.where(cols <= rows[:, None] if CAUSAL else cols < length, s, float("-inf"))
            higher = tl.maximum(top, tl.max(s, 1))
            p, fade = tl.exp2(s - higher[:, None]), tl.exp2(top - higher)
            value = tl.load(vs, boundary_check=(0,), padding_option="zero")
            acc = tl.dot(p.to(value.dtype), value, acc * fade[:, None])
            top, total = higher, total * fade + tl.sum(p, 1)
            ks, vs = tl.advance(ks, (0, BN)), tl.advance(vs, (BN, 0))
    to = tl.make_block_ptr(out + mine, (length, D), (row_stride, 1), (first, 0), (BM, D), (1, 0))
    tl.store(to, (acc / total[:, None]).to(query.dtype), boundary_check=(0,))
    lse += (batch * tl.num_programs(1) + head) * length
    tl.store(lse + rows, top + tl.log2(total), rows < length)


@triton.jit
def attention_dq(
    q,
    k,
    v,
    do,
    lse,
    delta,
    dq,
    batch_stride,
    head_stride,
    row_stride,
    heads,
    length,
    scale,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    CAUSAL: tl.constexpr,
):
    """A program owns BM queries and walks the keys they see. The last queries start first."""
    first, pair = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM, tl.program_id(1)
    base = (pair // heads) * batch_stride + (pair % heads) * head_stride
    rows, cols, ds = first + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, D)
    mine, real = base + rows[:, None] * row_stride + ds[None, :], rows < length
    query, grad = tl.load(q + mine, real[:, None], 0.0), tl.load(do + mine, real[:, None], 0.0)
    top = tl.load(lse + pair * length + rows, real, 0.0)[:, None]
    shift = tl.load(delta + pair * length + rows, real, 0.0)[:, None]
    theirs = base + ds[:, None] + cols[None, :] * row_stride
    ks, vs, acc = k + theirs, v + theirs, tl.zeros((BM, D), tl.float32)
    for _ in range(tl.cdiv(tl.minimum(first + BM, length) if CAUSAL else length, BN)):
        inside = cols[None, :] < length
        key, value = tl.load(ks, inside, 0.0), tl.load(vs, inside, 0.0)
        p = tl.exp(tl.dot(query, key) * scale - top)
        if CAUSAL:
            p = tl.where(cols[None, :] <= rows[:, None], p, 0.0)
        acc += tl.dot((p * (tl.dot(grad, value) - shift)).to(key.dtype), tl.trans(key))
        cols += BN
        ks += BN * row_stride
        vs += BN * row_stride
    tl.store(dq + mine, acc * scale, real[:, None])


@triton.jit
def int8_matmul(
    x,
    w,
    scales,
    y,
    m,
    n,
    k,
    x_stride,
    w_stride,
    scale_stride,
    y_stride,
    group,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    """y = x @ w, where w[k, n] is int8 with one scale per column and `group` rows."""
    across = tl.cdiv(n, BN)
    rows = tl.program_id(0) // across * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(0) % across * BN + tl.arange(0, BN)[None, :]
    xs = x + rows * x_stride + tl.arange(0, BK)[None, :]
    ws = w + tl.arange(0, BK)[:, None] * w_stride + cols
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        a = tl.load(xs, rows < m, 0.0)
        scale = tl.load(scales + start // group * scale_stride + cols, cols < n, 0.0)
        acc = tl.dot(a, tl.load(ws, cols < n, 0).to(a.dtype) * scale, acc)
        xs += BK
        ws += BK * w_stride
    tl.store(y + rows * y_stride + cols, acc, (rows < m) & (cols < n))


@triton.jit
def batched_matmul(
    a,
    b,
    c,
    m,
    n,
    k,
    a_batch,
    b_batch,
    c_batch,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    """Each program makes descriptors of its own matrices."""
    row, col, batch = tl.program_id(0) * BM, tl.program_id(1) * BN, tl.program_id(2).to(tl.int64)
    left = tl.make_tensor_descriptor(a + batch * a_batch, [m, k], [k, 1], [BM, BK])
    right = tl.make_tensor_descriptor(b + batch * b_batch, [k, n], [n, 1], [BK, BN])
    out = tl.make_tensor_descriptor(c + batch * c_batch, [m, n], [n, 1], [BM, BN])
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        acc = tl.dot(left.load([row, start]), right.load([start, col]), acc)
    out.store([row, col], acc.to(c.dtype.element_ty))


@triton.jit
def fp8_quantise(
    x,
    y,
    scales,
    groups,
    per_row,
    x_stride,
    scale_row,
    scale_col,
    GROUPS: tl.constexpr,
    SIZE: tl.constexpr,
):
    """Scales each SIZE neighbours so that their largest becomes 448."""
    group, at = tl.program_id(0) * GROUPS + tl.arange(0, GROUPS), tl.arange(0, SIZE)[None, :]
    row, col, real = group // per_row, group % per_row, group < groups
    v = tl.load(x + (row * x_stride + col * SIZE)[:, None] + at, real[:, None], 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(v), 1), 1e-10) / 448.0
    v = tl.clamp(v / scale[:, None], -448.0, 448.0)
    tl.store(y + group[:, None] * SIZE + at, v.to(y.dtype.element_ty), real[:, None])
    tl.store(scales + row * scale_row + col * scale_col, scale, real)


@triton.jit
def embedding_backward(grad, ids, table, tokens, width, padding, per_program, BLOCK: tl.constexpr):
    first = tl.program_id(0) * per_program
    col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    for token in range(first, tl.minimum(first + per_program, tokens)):
        row = tl.load(ids + token)
        if row != padding:
            v = tl.load(grad + token * width + col, col < width).to(tl.float32)
            tl.atomic_add(table + row * width + col, v, col < width, sem="relaxed")


@triton.jit
def kv_scatter(
    k,
    v,
    k_cache,
    v_cache,
    slots,
    token_stride,
    page_stride,
    slot_stride,
    head_stride,
    heads,
    page_size,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Copies a token's keys and values to its slot of a paged cache. A negative slot is padding."""
    token = tl.program_id(0)
    slot = tl.load(slots + token)
    if slot < 0:
        return
    at = tl.arange(0, BLOCK)
    source, inside = token * token_stride + at, at < heads * D
    target = slot // page_size * page_stride + slot % page_size * slot_stride
    target += at // D * head_stride + at % D
    tl.store(k_cache + target, tl.load(k + source, inside), inside)
    tl.store(v_cache + target, tl.load(v + source, inside), inside)


@triton.jit
def gemv(w, x, bias, y, n, k, stride, BN: tl.constexpr, BK: tl.constexpr):
    """y = w @ x, plus a bias unless that is None."""
    rows, ks = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, BK)
    ws = w + rows[:, None].to(tl.int64) * stride + ks[None, :]
    acc = tl.zeros((BN, BK), tl.float32)
    start = 0
    while start < k:
        live = start + ks < k
        tile = tl.load(ws + start, (rows[:, None] < n) & live[None, :], 0.0, cache_modifier=".cg")
        acc += tile.to(tl.float32) * tl.load(x + start + ks, live, 0.0).to(tl.float32)[None, :]
        start += BK
    total = tl.sum(acc, 1)
    if bias is not None:
        total += tl.load(bias + rows, rows < n)
    tl.store(y + rows, total, rows < n)


@triton.jit
def column_sum(x, partial, rows, cols, stride, share, BR: tl.constexpr, BC: tl.constexpr):
    """Row i of partial is the sum of the i-th `share` rows of x."""
    col, first = tl.program_id(0) * BC + tl.arange(0, BC), tl.program_id(1) * share
    end = tl.minimum(first + share, rows)
    acc = tl.zeros((BR, BC), tl.float32)
    for start in range(first, end, BR):
        row = start + tl.arange(0, BR)[:, None]
        acc += tl.load(x + row * stride + col[None, :], (row < end) & (col[None, :] < cols), 0.0)
    tl.store(partial + tl.program_id(1) * cols + col, tl.sum(acc, 0), col < cols)


@triton.jit
def causal_conv1d(
    x,
    w,
    bias,
    y,
    length,
    channels,
    batch_stride,
    time_stride,
    channel_stride,
    WIDTH: tl.constexpr,
    BT: tl.constexpr,
    BC: tl.constexpr,
):
    """A depthwise convolution over time, then SiLU."""
    t = tl.program_id(0) * BT + tl.arange(0, BT)[:, None]
    c = tl.program_id(1) * BC + tl.arange(0, BC)[None, :]
    at = tl.program_id(2) * batch_stride + t * time_stride + c * channel_stride
    inside = (t < length) & (c < channels)
    acc = tl.zeros((BT, BC), tl.float32) + tl.load(bias + c, c < channels, 0.0)
    for back in tl.static_range(WIDTH):
        tap = tl.load(w + c * WIDTH + (WIDTH - 1 - back), c < channels, 0.0).to(tl.float32)
        acc += tap * tl.load(x + at - back * time_stride, inside & (t >= back), 0.0)
    tl.store(y + at, acc * tl.sigmoid(acc), inside)
