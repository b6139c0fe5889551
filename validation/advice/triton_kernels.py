"""The Triton kernels of the advice cases. Their parameters make each of them slow or fast."""

import triton
import triton.language as tl


@triton.jit
def matmul(
    a, b, c, M, N, K, a_pitch, b_pitch,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    band = GROUP * tl.cdiv(N, BN)
    tile = tl.program_id(0)
    rows = (tile // band * GROUP + tile % GROUP) * BM + tl.arange(0, BM)
    cols = tile % band // GROUP * BN + tl.arange(0, BN)
    ks = tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = tl.load(a + rows[:, None] * a_pitch + (k + ks)[None, :])
        right = tl.load(b + (k + ks)[:, None] * b_pitch + cols[None, :])
        total += tl.dot(left, right)
    tl.store(c + rows[:, None] * N + cols[None, :], total.to(tl.float16))


@triton.jit
def masked_matmul(
    a, b, c, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    ks = tl.arange(0, BLOCK_K)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        left = tl.load(a + rows * K + (k + ks)[None, :], rows < M, 0.0)
        right = tl.load(b + (k + ks)[:, None] * N + cols, cols < N, 0.0)
        total += tl.dot(left, right)
    tl.store(c + rows * N + cols, total.to(tl.float16), (rows < M) & (cols < N))


@triton.jit
def attention(q, k, v, out, length, BM: tl.constexpr, BN: tl.constexpr, DIM: tl.constexpr):
    head = tl.program_id(1) * length * DIM
    dims = tl.arange(0, DIM)[None, :]
    own = head + (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * DIM + dims
    query = tl.load(q + own)
    top = tl.full((BM,), -1e9, tl.float32)
    weight = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, DIM), tl.float32)
    for first in range(0, length, BN):
        at = head + (first + tl.arange(0, BN))[:, None] * DIM + dims
        scores = tl.dot(query, tl.trans(tl.load(k + at)))
        higher = tl.maximum(top, tl.max(scores, 1))
        shares = tl.exp2(scores - higher[:, None])
        fade = tl.exp2(top - higher)
        weight = weight * fade + tl.sum(shares, 1)
        total = tl.dot(shares.to(tl.float16), tl.load(v + at), total * fade[:, None])
        top = higher
    tl.store(out + own, (total / weight[:, None]).to(tl.float16))


@triton.jit
def softmax(x, y, width, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + cols
    row = tl.load(x + at, cols < width, -1e9).to(tl.float32)
    row = tl.exp(row - tl.max(row))
    tl.store(y + at, row / tl.sum(row), cols < width)


@triton.jit
def layer_norm(x, scale, y, WIDTH: tl.constexpr):
    cols = tl.arange(0, WIDTH)
    row = tl.load(x + tl.program_id(0) * WIDTH + cols).to(tl.float32)
    row -= tl.sum(row) / WIDTH
    row *= tl.rsqrt(tl.sum(row * row) / WIDTH + 1e-5)
    tl.store(y + tl.program_id(0) * WIDTH + cols, row * tl.load(scale + cols))


@triton.jit
def transpose(x, y, side, ROWS: tl.constexpr, COLS: tl.constexpr):
    cols = tl.program_id(0) * COLS + tl.arange(0, COLS)[None, :]
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    tl.store(y + cols * side + rows, tl.load(x + rows * side + cols))


@triton.jit
def column_maxima(x, out, height, width, ROWS: tl.constexpr, COLS: tl.constexpr):
    cols = tl.program_id(0) * COLS + tl.arange(0, COLS)
    top = tl.full((ROWS, COLS), -1e9, tl.float32)
    for first in range(0, height, ROWS):
        rows = first + tl.arange(0, ROWS)
        top = tl.maximum(top, tl.load(x + rows[:, None] * width + cols[None, :]))
    tl.store(out + cols, tl.max(top, 0))


@triton.jit
def scale_field(x, y, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at * stride))


@triton.jit
def add(x, y, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


@triton.jit
def ragged_sums(x, starts, sums, SPLITS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    start = tl.multiple_of(tl.load(starts + row), 16)
    end = tl.multiple_of(tl.load(starts + row + 1), 16)
    total = tl.zeros((BLOCK,), tl.float32)
    for first in range(start + tl.program_id(1) * BLOCK, end, SPLITS * BLOCK):
        at = first + tl.arange(0, BLOCK)
        total += tl.load(x + at, at < end, 0.0)
    tl.atomic_add(sums + row, tl.sum(total), sem="relaxed")


@triton.jit
def persistent_copy(x, y, count, BLOCK: tl.constexpr):
    for first in range(tl.program_id(0) * BLOCK, count, tl.num_programs(0) * BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(y + at, tl.load(x + at))


@triton.jit
def row_sums(x, sums, width, SPLITS: tl.constexpr):
    row = tl.program_id(0)
    part = width // SPLITS
    total = tl.zeros((4096,), tl.float32)
    for at in range(0, part, 4096):
        total += tl.load(x + row * width + tl.program_id(1) * part + at + tl.arange(0, 4096))
    tl.atomic_add(sums + row, tl.sum(total), sem="relaxed")


@triton.jit
def column_sums(x, sums, ROWS: tl.constexpr):
    cols = tl.arange(0, 128)
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    tile = tl.load(x + rows[:, None] * 128 + cols[None, :])
    tl.atomic_add(sums + cols, tl.sum(tile, 0), sem="relaxed")


@triton.jit
def total_sum(x, out, BLOCK: tl.constexpr, REDUCE: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * BLOCK + lanes)
    if REDUCE:
        tl.atomic_add(out, tl.sum(values), sem="relaxed")
    else:
        tl.atomic_add(out + lanes % 32, values, sem="relaxed")
