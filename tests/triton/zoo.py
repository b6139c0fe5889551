"""Small Triton kernels, each of which uses a part of the language that the measured ones do not.

`LAUNCHES` maps a name to a function of `make(shape, dtype, values=None)`, which gives the kernel,
its grid, its arguments and its options.
"""

import numpy as np
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(x + at, at < n).to(tl.float32)
    b = tl.load(y + at, at < n).to(tl.float32)
    tl.store(out + at, a + b, at < n)


@triton.jit
def matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    ks = tl.arange(0, BK)
    a += (rows % m)[:, None] * k + ks[None, :]
    b += ks[:, None] * n + (cols % n)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(k, BK)):
        left = k - step * BK
        acc += tl.dot(tl.load(a, ks[None, :] < left, 0.0), tl.load(b, ks[:, None] < left, 0.0))
        a += BK
        b += BK * n
    inside = (rows[:, None] < m) & (cols[None, :] < n)
    tl.store(c + rows[:, None] * n + cols[None, :], acc.to(tl.float16), inside)


@triton.jit
def persistent(a, b, c, m, n, k, B: tl.constexpr, SPECIALISE: tl.constexpr, FLATTEN: tl.constexpr):
    a = tl.make_tensor_descriptor(a, [m, k], [k, 1], [B, 64])
    b = tl.make_tensor_descriptor(b, [n, k], [k, 1], [B, 64])
    c = tl.make_tensor_descriptor(c, [m, n], [n, 1], [B, B])
    across = tl.cdiv(n, B)
    tiles, ctas = tl.cdiv(m, B) * across, tl.num_programs(0)
    for tile in tl.range(
        tl.program_id(0), tiles, ctas, flatten=FLATTEN, warp_specialize=SPECIALISE
    ):
        row, col = tile // across * B, tile % across * B
        acc = tl.zeros((B, B), tl.float32)
        for k0 in range(0, k, 64):
            acc = tl.dot(a.load([row, k0]), b.load([col, k0]).T, acc)
        c.store([row, col], acc.to(tl.float16))


@triton.jit
def described(a, b, c, k, B: tl.constexpr):
    row, col = tl.program_id(0) * B, tl.program_id(1) * B
    acc = tl.zeros((B, B), tl.float32)
    for k0 in range(0, k, 64):
        acc = tl.dot(a.load([row, k0]), b.load([col, k0]).T, acc)
    c.store([row, col], acc.to(tl.float16))


@triton.jit
def ragged_rows(x, out, starts, B: tl.constexpr):
    """A descriptor whose address and height differ from CTA to CTA."""
    first = tl.load(starts + tl.program_id(0))
    count = tl.load(starts + tl.program_id(0) + 1) - first
    source = tl.make_tensor_descriptor(x + first * B, [count, B], [B, 1], [B, B])
    target = tl.make_tensor_descriptor(out + first * B, [count, B], [B, 1], [B, B])
    for row in range(0, count, B):
        target.store([row, 0], source.load([row, 0]) * 2)


@triton.jit(noinline=True)
def scaled_copy(x, out, at, limit):
    if at >= limit:
        return at
    tl.store(out + at, tl.load(x + at) * 2)
    return at + 1


@triton.jit
def calls(x, out, n):
    following = scaled_copy(x, out, 2 * tl.program_id(0), n)
    scaled_copy(x, out, following, n)


@triton.jit
def search(x, out, starts, count, B: tl.constexpr):
    """A binary search in a `while`, then a branch that picks the tensor."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if tl.load(starts + middle) <= tl.program_id(0):
            low = middle + 1
        else:
            high = middle
    at = low * B + tl.arange(0, B)
    source = x if low % 2 else out
    tl.store(out + (count + 1 + tl.program_id(0)) * B + tl.arange(0, B), tl.load(source + at))


@triton.jit
def offsets_by_scan(x, out, counts, E: tl.constexpr, B: tl.constexpr):
    """Integer reductions and scans steer the addresses."""
    experts = tl.arange(0, E)
    sizes = tl.load(counts + experts)
    start = tl.sum(tl.where(experts == tl.program_id(0), tl.cumsum(sizes, 0) - sizes, 0))
    at = tl.arange(0, B)
    tl.store(out + start + at, tl.load(x + start + at, at < tl.max(sizes)), at < tl.min(sizes))


@triton.jit
def window(x, out, n, B: tl.constexpr):
    """Negative remainders, a mask from below, a reversed run and a strided one."""
    at = tl.program_id(0) * B + tl.arange(0, B)
    before = tl.load(x + at - 3, (at >= 3) & (at < n), 0.0)
    wrapped = tl.load(x + (at - 40) % 17 + 17)
    backwards = tl.load(x + n - 1 - at, at < n, 0.0)
    tl.store(out + 2 * at, before + wrapped + backwards, (at < n) & ((at % 3 == 0) | (at > 200)))


@triton.jit
def flat(x, bias, out, n, B: tl.constexpr):
    """As torch.compile writes a permutation."""
    at = tl.program_id(0) * B + tl.arange(0, B)
    column, head, token = at % 48, at // 48 % 5, at // 240
    value = tl.load(x + column + 48 * token + 48 * 12 * head, at < n) + tl.load(bias + column)
    tl.store(out + at, tl.sigmoid(value), at < n)


@triton.jit
def paged(cache, table, lengths, out, width, PAGE: tl.constexpr, B: tl.constexpr, D: tl.constexpr):
    """Page numbers pass through shared memory, or through the loop's registers."""
    end, ds = tl.load(lengths + tl.program_id(0)), tl.arange(0, D)
    acc = tl.zeros((D, D), tl.float32)
    for t0 in range(0, end, B):
        ts = t0 + tl.arange(0, B)
        pages = tl.load(table + tl.program_id(0) * width + ts // PAGE, ts < end, 0)
        rows = tl.load(cache + (pages * PAGE + ts % PAGE)[:, None] * D + ds, ts[:, None] < end, 0.0)
        acc = tl.dot(rows.T, rows, acc)
    tl.atomic_add(out + ds[:, None] * D + ds[None, :], acc, sem="relaxed")


@triton.jit
def shuffles(x, index, out, counts, B: tl.constexpr):
    at = tl.arange(0, B)[:, None] * B + tl.arange(0, B)[None, :]
    tile = tl.load(x + at)
    even, odd = tl.split(tl.reshape(tile, (B, B // 2, 2)))
    tile = tl.reshape(tl.join(odd, even), (B, B)) + tl.cumsum(tile, 0) + tl.sum(tile, 0)[None, :]
    tile = tl.gather(tile, tl.load(index + at), 0) + tl.argmax(tile, 1)[:, None]
    tl.store(out + at, tl.clamp(tl.erf(tile.T), -1, 1) + tl.rand(7, at))
    tl.debug_barrier()
    tl.store(counts + tl.arange(0, B), tl.histogram(tl.load(index + tl.arange(0, B * 4)), B))
    tl.atomic_max(counts + B, tl.program_id(0))


@triton.jit
def pointers(addresses, sizes, out, B: tl.constexpr):
    """Tensors that are known only by their addresses."""
    source = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    at = tl.arange(0, B)
    values = tl.load(source + at, at < tl.load(sizes + tl.program_id(0)), 0.0)
    tl.store(out + tl.program_id(0), tl.sum(values))


@triton.jit
def scaled(a, b, a_scales, b_scales, c, k, B: tl.constexpr):
    at, ks, blocks = tl.arange(0, B), tl.arange(0, 128), tl.arange(0, 4)
    acc = tl.zeros((B, B), tl.float32)
    for k0 in range(0, k, 128):
        x, y = tl.load(a + at[:, None] * k + k0 + ks), tl.load(b + at[:, None] * k + k0 + ks)
        places = at[:, None] * (k // 32) + k0 // 32 + blocks
        xs, ys = tl.load(a_scales + places), tl.load(b_scales + places)
        acc = tl.dot_scaled(x, xs, "e5m2", y.T, ys, "e5m2", acc)
    tl.store(c + at[:, None] * B + at[None, :], acc)


@triton.jit
def attention(q, k, v, out, n, B: tl.constexpr, SPECIALISE: tl.constexpr):
    query = q.load([tl.program_id(0) * B, 0])
    acc, top = tl.zeros((B, 64), tl.float32), tl.full((B,), -1e30, tl.float32)
    for t0 in tl.range(0, n, B, warp_specialize=SPECIALISE):
        s = tl.dot(query, k.load([t0, 0]).T)
        new_top = tl.maximum(top, tl.max(s, 1))
        p, acc = tl.exp2(s - new_top[:, None]), acc * tl.exp2(top - new_top)[:, None]
        acc, top = tl.dot(p.to(tl.float16), v.load([t0, 0]), acc), new_top
    out.store([tl.program_id(0) * B, 0], acc.to(tl.float16))


def _matmul(make, block=64, dtype="float16", **options):
    m, n, k = 176, 144, 160
    tensors = make((m, k), dtype), make((k, n), dtype), make((m, n), "float16")
    grid = triton.cdiv(m, block), triton.cdiv(n, block)
    return matmul, grid, (*tensors, m, n, k, block, block, 32), options


def _persistent(make, specialise=False, flatten=False):
    tensors = [make(shape, "float16") for shape in ((384, 256), (256, 256), (384, 256))]
    return persistent, (4,), (*tensors, 384, 256, 256, 128, specialise, flatten), {"num_stages": 3}


def _described(make, **options):
    boxes = [128, 64], [128, 64], [128, 128]
    maps = [TensorDescriptor.from_tensor(make((256, 256), "float16"), box) for box in boxes]
    return described, (2, 2), (*maps, 256, 128), options


def _attention(make, specialise=False):
    maps = [TensorDescriptor.from_tensor(make((512, 64), "float16"), [128, 64]) for _ in range(4)]
    return attention, (4,), (*maps, 512, 128, specialise), {"num_stages": 2}


def _paged(make, stages):
    table = make((3, 12), "int32", np.random.default_rng(0).permutation(36))
    tensors = make((36 * 16, 64), "float16"), table, make(3, "int32", [190, 7, 64])
    return (
        paged,
        (3,),
        (*tensors, make((64, 64), "float32"), 12, 16, 32, 64),
        {"num_stages": stages},
    )


def _floats(make, *sizes):
    return [make(size, "float32") for size in sizes]


LAUNCHES = {
    "add": lambda make: (add, (4,), (*_floats(make, 4000, 4000, 4000), 4000, 1024), {}),
    "add, odd size": lambda make: (add, (4,), (*_floats(make, 3999, 3999, 3999), 3999, 1024), {}),
    "matmul": _matmul,
    "matmul, small tiles": lambda make: _matmul(make, 32),
    "matmul, one stage": lambda make: _matmul(make, 128, num_stages=1, num_warps=8),
    "matmul, fp32": lambda make: _matmul(make, 64, "float32"),
    "persistent": _persistent,
    "persistent, flattened": lambda make: _persistent(make, flatten=True),
    "persistent, specialised": lambda make: _persistent(make, specialise=True),
    "described": _described,
    "described, two CTAs": lambda make: _described(make, num_ctas=2),
    "attention": _attention,
    "attention, specialised": lambda make: _attention(make, True),
    "ragged rows": lambda make: (
        ragged_rows,
        (3,),
        (*_floats(make, (150, 32), (150, 32)), make(4, "int32", [0, 70, 75, 150]), 32),
        {},
    ),
    "calls": lambda make: (calls, (5,), (*_floats(make, 7, 7), 7), {}),
    "search": lambda make: (
        search,
        (9,),
        (*_floats(make, 640, 1792), make(4, "int32", [0, 2, 3, 7]), 4, 128),
        {},
    ),
    "offsets by scan": lambda make: (
        offsets_by_scan,
        (4,),
        (*_floats(make, 256, 256), make(4, "int32", [5, 60, 17, 33]), 4, 64),
        {},
    ),
    "window": lambda make: (window, (2,), (*_floats(make, 250, 500), 250, 128), {}),
    "flat": lambda make: (flat, (6,), (*_floats(make, 2880, 48, 2880), 2880, 512), {}),
    "paged": lambda make: _paged(make, 1),
    "paged, pipelined": lambda make: _paged(make, 5),
    "shuffles": lambda make: (
        shuffles,
        (1,),
        (
            make(1024, "float32"),
            make(1024, "int32", np.arange(1024) * 7 % 32),
            make(1024, "float32"),
            make(33, "int32"),
            32,
        ),
        {},
    ),
    "scaled": lambda make: (
        scaled,
        (1,),
        (
            *(make((128, 512), "float8_e5m2") for _ in "ab"),
            *(make((128, 16), "uint8") for _ in "ab"),
            make((128, 128), "float32"),
            512,
            128,
        ),
        {},
    ),
}
