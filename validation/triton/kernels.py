"""Triton kernels of the blind test, measured with Triton 3.6.0.

Addresses and control depend only on integer arguments and integer tables.
"""

import triton
import triton.language as tl

# The first batch.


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
def rope(q, k, angles, positions, token_stride, head_stride, q_heads, k_heads,
         Q_HEADS: tl.constexpr, K_HEADS: tl.constexpr, HALF: tl.constexpr):  # fmt: skip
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
def moe_matmul(x, w, y, gates, sorted_ids, expert_ids, padded_count, slots, pairs, n, k,
               x_stride, w_stride_e, w_stride_n, w_stride_k, y_stride, TOP: tl.constexpr,
               BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
               GROUP: tl.constexpr):  # fmt: skip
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
def persistent_matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
                      GROUP: tl.constexpr, FLATTEN: tl.constexpr):  # fmt: skip
    """c = a @ b.T through host descriptors."""
    down, across = tl.cdiv(m, BM), tl.cdiv(n, BN)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=FLATTEN):
        i, j = grouped_tile(tile, down, across, GROUP)
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(k, BK)):
            acc = tl.dot(a.load([i * BM, step * BK]), b.load([j * BN, step * BK]).T, acc)
        c.store([i * BM, j * BN], acc.to(c.dtype))


@triton.jit
def split_k_matmul(a, b, c, m, n, k, a_stride, b_stride, c_stride,
                   BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):  # fmt: skip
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
def attention_dkdv(q, k, v, do, lse, delta, dk, dv, batch_stride, head_stride, row_stride,
                   heads, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
                   CAUSAL: tl.constexpr):  # fmt: skip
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
def matmul(a, b, c, m, n, k, a_row, a_col, b_row, b_col, c_row, c_col, BM: tl.constexpr,
           BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr):  # fmt: skip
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


# The second batch.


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
def softmax_backward(y, dy, dx, rows, cols, stride, ROWS: tl.constexpr, BLOCK: tl.constexpr,
                     STAGES: tl.constexpr):  # fmt: skip
    """A fixed number of programs stride over the blocks of rows."""
    col, step = tl.arange(0, BLOCK)[None, :], tl.num_programs(0) * ROWS
    for first in tl.range(tl.program_id(0) * ROWS, rows, step, num_stages=STAGES):
        row = first + tl.arange(0, ROWS)[:, None]
        at, inside = row * stride + col, (row < rows) & (col < cols)
        p = tl.load(y + at, inside, 0.0).to(tl.float32)
        grad = tl.load(dy + at, inside, 0.0).to(tl.float32)
        tl.store(dx + at, p * (grad - tl.sum(p * grad, 1)[:, None]), inside)


@triton.jit
def attention_forward(q, k, v, out, lse, q_batch, q_head, kv_batch, kv_head, row_stride, group,
                      length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
                      CAUSAL: tl.constexpr):  # fmt: skip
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
def attention_dq(q, k, v, do, lse, delta, dq, batch_stride, head_stride, row_stride,
                 heads, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
                 CAUSAL: tl.constexpr):  # fmt: skip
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
def int8_matmul(x, w, scales, y, m, n, k, x_stride, w_stride, scale_stride, y_stride, group,
                BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):  # fmt: skip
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
def batched_matmul(a, b, c, m, n, k, a_batch, b_batch, c_batch,
                   BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):  # fmt: skip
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
def fp8_quantise(x, y, scales, groups, per_row, x_stride, scale_row, scale_col,
                 GROUPS: tl.constexpr, SIZE: tl.constexpr):  # fmt: skip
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
def kv_scatter(k, v, k_cache, v_cache, slots, token_stride, page_stride, slot_stride, head_stride,
               heads, page_size, D: tl.constexpr, BLOCK: tl.constexpr):  # fmt: skip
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
def causal_conv1d(x, w, bias, y, length, channels, batch_stride, time_stride, channel_stride,
                  WIDTH: tl.constexpr, BT: tl.constexpr, BC: tl.constexpr):  # fmt: skip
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
