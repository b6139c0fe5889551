"""Triton kernels of the blind test's first batch, measured with Triton 3.6.0.

Addresses and control depend only on integer arguments and integer tables.
"""

import triton
import triton.language as tl


@triton.jit
def softmax(x, y, x_stride, y_stride, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    at = tl.arange(0, BLOCK)
    v = tl.load(x + row * x_stride + at, mask=at < cols, other=float("-inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v))
    tl.store(y + row * y_stride + at, e / tl.sum(e), mask=at < cols)


@triton.jit
def layer_norm(x, gain, bias, y, means, scales, stride, cols, eps, BLOCK: tl.constexpr):
    """One pass over a row for its moments, a second to normalise it."""
    row = tl.program_id(0)
    source, target = x + row * stride, y + row * stride
    total, squares = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        v = tl.load(source + at, at < cols, 0.0, eviction_policy="evict_last").to(tl.float32)
        total += v
        squares += v * v
    mean = tl.sum(total) / cols
    scale = tl.rsqrt(tl.sum(squares) / cols - mean * mean + eps)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        inside = at < cols
        v = tl.load(source + at, inside, eviction_policy="evict_first").to(tl.float32)
        v = (v - mean) * scale * tl.load(gain + at, inside) + tl.load(bias + at, inside)
        tl.store(target + at, v, inside)


@triton.jit
def rotate(base, heads, head_stride, cos, sin, HEADS: tl.constexpr, HALF: tl.constexpr):
    head = tl.arange(0, HEADS)[:, None]
    low = base + head * head_stride + tl.arange(0, HALF)[None, :]
    a = tl.load(low, head < heads).to(tl.float32)
    b = tl.load(low + HALF, head < heads).to(tl.float32)
    tl.store(low, a * cos - b * sin, head < heads)
    tl.store(low + HALF, b * cos + a * sin, head < heads)


@triton.jit
def rope(
    q,
    k,
    angles,
    positions,
    token_stride,
    head_stride,
    q_heads,
    k_heads,
    Q_HEADS: tl.constexpr,
    K_HEADS: tl.constexpr,
    HALF: tl.constexpr,
):
    """Rotates one token's q and k in place. A row of angles is its cosines, then its sines."""
    token = tl.program_id(0)
    entry = angles + tl.load(positions + token) * 2 * HALF + tl.arange(0, HALF)
    cos, sin = tl.load(entry)[None, :], tl.load(entry + HALF)[None, :]
    rotate(q + token * token_stride, q_heads, head_stride, cos, sin, Q_HEADS, HALF)
    rotate(k + token * token_stride, k_heads, head_stride, cos, sin, K_HEADS, HALF)


@triton.jit
def grouped_tile(index, down, across, GROUP: tl.constexpr):
    """The row and column of a tile, when bands of GROUP rows are walked column by column."""
    band, within = index // (GROUP * across), index % (GROUP * across)
    height = tl.minimum(down - band * GROUP, GROUP)
    return band * GROUP + within % height, within // height


@triton.jit
def moe_matmul(
    x,
    w,
    y,
    gates,
    sorted_ids,
    expert_ids,
    padded_count,
    slots,
    pairs,
    n,
    k,
    x_stride,
    w_stride_e,
    w_stride_n,
    w_stride_k,
    y_stride,
    TOP: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP: tl.constexpr,
):
    """sorted_ids lists (token, choice) pairs by expert, padded to blocks with the id `pairs`."""
    i, j = grouped_tile(tl.program_id(0), tl.cdiv(slots, BM), tl.cdiv(n, BN), GROUP)
    if i * BM >= tl.load(padded_count):
        return
    ids = tl.load(sorted_ids + i * BM + tl.arange(0, BM)).to(tl.int64)
    real = ids < pairs
    expert = tl.load(expert_ids + i).to(tl.int64)
    cols, ks = j * BN + tl.arange(0, BN), tl.arange(0, BK)
    xs = x + (ids // TOP)[:, None] * x_stride + ks[None, :]
    ws = w + expert * w_stride_e + ks[:, None] * w_stride_k + (cols % n)[None, :] * w_stride_n
    acc = tl.zeros((BM, BN), tl.float32)
    for left in range(k, 0, -BK):
        a = tl.load(xs, real[:, None] & (ks[None, :] < left), 0.0)
        acc += tl.dot(a, tl.load(ws, ks[:, None] < left, 0.0))
        xs += BK
        ws += BK * w_stride_k
    acc *= tl.load(gates + ids, real, 0.0)[:, None]
    tl.store(y + ids[:, None] * y_stride + cols[None, :], acc, real[:, None] & (cols[None, :] < n))


@triton.jit
def persistent_matmul(
    a,
    b,
    c,
    m,
    n,
    k,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP: tl.constexpr,
    FLATTEN: tl.constexpr,
):
    """c = a @ b.T through host descriptors."""
    down, across = tl.cdiv(m, BM), tl.cdiv(n, BN)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=FLATTEN):
        i, j = grouped_tile(tile, down, across, GROUP)
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(k, BK)):
            acc = tl.dot(a.load([i * BM, step * BK]), b.load([j * BN, step * BK]).T, acc)
        c.store([i * BM, j * BN], acc.to(c.dtype))


@triton.jit
def split_k_matmul(
    a,
    b,
    c,
    m,
    n,
    k,
    a_stride,
    b_stride,
    c_stride,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    """c += a @ b.T. The grid's third axis takes the blocks of k in turn."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(tl.program_id(2) * BK, k, tl.num_programs(2) * BK):
        ks = start + tl.arange(0, BK)
        x = tl.load(a + rows * a_stride + ks[None, :], (rows < m) & (ks[None, :] < k), 0.0)
        w = tl.load(b + cols * b_stride + ks[:, None], (cols < n) & (ks[:, None] < k), 0.0)
        acc = tl.dot(x, w, acc)
    tl.atomic_add(c + rows * c_stride + cols, acc, (rows < m) & (cols < n), sem="relaxed")


@triton.jit
def attention_dkdv(
    q,
    k,
    v,
    do,
    lse,
    delta,
    dk,
    dv,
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
    """A program owns BN keys and walks the queries that see them."""
    first, pair = tl.program_id(0) * BN, tl.program_id(1)
    base = (pair // heads).to(tl.int64) * batch_stride + (pair % heads) * head_stride
    keys, ds = first + tl.arange(0, BN), tl.arange(0, D)[None, :]
    mine, real = base + keys[:, None] * row_stride + ds, keys[:, None] < length
    key, value = tl.load(k + mine, real, 0.0), tl.load(v + mine, real, 0.0)
    key_grad, value_grad = tl.zeros((BN, D), tl.float32), tl.zeros((BN, D), tl.float32)
    for start in range(first if CAUSAL else 0, length, BM):
        rows = start + tl.arange(0, BM)
        theirs, inside = base + rows[:, None] * row_stride + ds, rows < length
        query = tl.load(q + theirs, inside[:, None], 0.0)
        grad = tl.load(do + theirs, inside[:, None], 0.0)
        top = tl.load(lse + pair * length + rows, inside, 0.0)
        p = tl.exp(tl.dot(key, tl.trans(query)) * scale - top[None, :])
        if CAUSAL:
            p = tl.where(keys[:, None] <= rows[None, :], p, 0.0)
        value_grad += tl.dot(p.to(grad.dtype), grad)
        shift = tl.load(delta + pair * length + rows, inside, 0.0)
        score_grad = p * (tl.dot(value, tl.trans(grad)) - shift[None, :])
        key_grad += tl.dot(score_grad.to(query.dtype), query)
    tl.store(dk + mine, key_grad * scale, real)
    tl.store(dv + mine, value_grad, real)


@triton.jit
def embedding(table, ids, out, tokens, width, table_stride, BT: tl.constexpr, BD: tl.constexpr):
    rows = tl.program_id(0) * BT + tl.arange(0, BT)
    cols = tl.program_id(1) * BD + tl.arange(0, BD)
    picked = tl.load(ids + rows, mask=rows < tokens, other=0)
    inside = (rows[:, None] < tokens) & (cols[None, :] < width)
    vectors = tl.load(table + picked[:, None] * table_stride + cols[None, :], mask=inside)
    tl.store(out + rows[:, None] * width + cols[None, :], vectors, mask=inside)


@triton.jit
def swiglu(x, y, count, width, x_stride, BLOCK: tl.constexpr):
    """A row of x is `width` gates, then `width` values. Programs split the flat output."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    source = x + at // width * x_stride + at % width
    gate = tl.load(source, at < count).to(tl.float32)
    tl.store(y + at, gate * tl.sigmoid(gate) * tl.load(source + width, at < count), at < count)


@triton.jit
def cumsum(x, y, rows, cols, stride, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    carry = tl.zeros((ROWS, 1), tl.float32)
    for chunk in range(tl.cdiv(cols, BLOCK)):
        col = chunk * BLOCK + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (col < cols)
        v = tl.load(x + row * stride + col, inside, 0.0).to(tl.float32)
        tl.store(y + row * stride + col, carry + tl.cumsum(v, 1), inside)
        carry += tl.sum(v, 1, keep_dims=True)


@triton.jit
def transpose(x, y, rows, cols, x_stride, y_stride, BR: tl.constexpr, BC: tl.constexpr):
    r = tl.program_id(1) * BR + tl.arange(0, BR)
    c = tl.program_id(0) * BC + tl.arange(0, BC)
    inside = (r[:, None] < rows) & (c[None, :] < cols)
    tile = tl.load(x + r[:, None] * x_stride + c[None, :], inside)
    tl.store(y + c[:, None] * y_stride + r[None, :], tl.trans(tile), tl.trans(inside))


@triton.jit
def matmul(
    a,
    b,
    c,
    m,
    n,
    k,
    a_row,
    a_col,
    b_row,
    b_col,
    c_row,
    c_col,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP: tl.constexpr,
):
    """c = a @ b. Rows and columns past the edge wrap around, so loads mask only k."""
    i, j = grouped_tile(tl.program_id(0), tl.cdiv(m, BM), tl.cdiv(n, BN), GROUP)
    rows, cols, ks = i * BM + tl.arange(0, BM), j * BN + tl.arange(0, BN), tl.arange(0, BK)
    left = a + (rows % m)[:, None] * a_row + ks[None, :] * a_col
    right = b + ks[:, None] * b_row + (cols % n)[None, :] * b_col
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, k, BK):
        live = ks < k - done
        acc = tl.dot(tl.load(left, live[None, :], 0.0), tl.load(right, live[:, None], 0.0), acc)
        left += BK * a_col
        right += BK * b_row
    inside = (rows[:, None] < m) & (cols[None, :] < n)
    tl.store(c + rows[:, None] * c_row + cols[None, :] * c_col, acc, inside)
