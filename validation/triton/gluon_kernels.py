"""Gluon kernels of the blind test, for Hopper, measured with Triton 3.6.0."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma


@gluon.jit
def axpy(
    x,
    y,
    out,
    alpha,
    rows,
    cols,
    x_stride,
    y_stride,
    out_stride,
    BR: gl.constexpr,
    BC: gl.constexpr,
    LAYOUT: gl.constexpr,
):
    """out = alpha * x + y. A program walks along BR rows."""
    row = (gl.program_id(0) * BR + gl.arange(0, BR, gl.SliceLayout(1, LAYOUT)))[:, None]
    for start in range(0, cols, BC):
        col = (start + gl.arange(0, BC, gl.SliceLayout(0, LAYOUT)))[None, :]
        inside = (row < rows) & (col < cols)
        a = gl.load(x + row * x_stride + col, inside).to(gl.float32)
        b = gl.load(y + row * y_stride + col, inside).to(gl.float32)
        gl.store(out + row * out_stride + col, (alpha * a + b).to(out.dtype.element_ty), inside)


@gluon.jit
def barriers(COUNT: gl.constexpr):
    ring = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(COUNT):
        mbarrier.init(ring.index(i), count=1)
    return ring


@gluon.jit
def buffers(source, COUNT: gl.constexpr):
    shape: gl.constexpr = [COUNT, source.block_type.shape[0], source.block_type.shape[1]]
    return gl.allocate_shared_memory(source.dtype, shape, source.layout)


@gluon.jit
def fetch(a, b, a_tile, b_tile, full, a_at, b_at, wanted):
    mbarrier.expect(full, a.block_type.nbytes + b.block_type.nbytes, pred=wanted)
    tma_load(a, a_at, full, a_tile, pred=wanted)
    tma_load(b, b_at, full, b_tile, pred=wanted)


@gluon.jit
def pipelined_matmul(
    a,
    b,
    c,
    k,
    BM: gl.constexpr,
    BN: gl.constexpr,
    BK: gl.constexpr,
    STAGES: gl.constexpr,
    MMA: gl.constexpr,
):
    """c = a @ b. TMA runs STAGES - 1 steps ahead, and one wgmma stays in flight."""
    row, col, steps = gl.program_id(0) * BM, gl.program_id(1) * BN, gl.cdiv(k, BK)
    xs, ws, full = buffers(a, STAGES), buffers(b, STAGES), barriers(STAGES)
    for i in gl.static_range(STAGES - 1):
        fetch(
            a, b, xs.index(i), ws.index(i), full.index(i), (row, i * BK), (i * BK, col), i < steps
        )
    acc = gl.zeros((BM, BN), gl.float32, MMA)
    for step in range(steps):
        slot = step % STAGES
        mbarrier.wait(full.index(slot), step // STAGES & 1)
        running = hopper.warpgroup_mma(xs.index(slot), ws.index(slot), acc, is_async=True)
        acc = hopper.warpgroup_mma_wait(1, deps=(running,))
        ahead = step + STAGES - 1
        free = ahead % STAGES
        fetch(
            a,
            b,
            xs.index(free),
            ws.index(free),
            full.index(free),
            (row, ahead * BK),
            (ahead * BK, col),
            ahead < steps,
        )
    acc = hopper.warpgroup_mma_wait(0, deps=(acc,))
    for i in gl.static_range(STAGES):
        mbarrier.invalidate(full.index(i))
    staged = gl.allocate_shared_memory(c.dtype, [BM, BN], c.layout)
    staged.store(acc.to(c.dtype))
    hopper.fence_async_shared()
    tma_store(c, [row, col], staged)
    tma.store_wait(0)


@gluon.jit
def producer(a, b, xs, ws, full, empty, down, tiles, k):
    STAGES: gl.constexpr = xs.shape[0]
    count = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, col = tile % down * xs.shape[1], tile // down * ws.shape[1]
        for start in range(0, k, xs.shape[2]):
            slot = count % STAGES
            mbarrier.wait(empty.index(slot), (count // STAGES & 1) ^ 1)
            fetch(
                a,
                b,
                xs.index(slot),
                ws.index(slot),
                full.index(slot),
                (row, start),
                (col, start),
                True,
            )
            count += 1


@gluon.jit
def consumer(c, xs, ws, full, empty, down, tiles, k, MMA: gl.constexpr):
    STAGES: gl.constexpr = xs.shape[0]
    BM: gl.constexpr = xs.shape[1]
    BN: gl.constexpr = ws.shape[1]
    staged = gl.allocate_shared_memory(c.dtype, [BM, BN], c.layout)
    count = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        acc = gl.zeros((BM, BN), gl.float32, MMA)
        for start in range(0, k, xs.shape[2]):
            slot = count % STAGES
            mbarrier.wait(full.index(slot), count // STAGES & 1)
            weights = ws.index(slot).permute((1, 0))
            running = hopper.warpgroup_mma(xs.index(slot), weights, acc, is_async=True)
            acc = hopper.warpgroup_mma_wait(1, deps=(running,))
            mbarrier.arrive(empty.index((count + STAGES - 1) % STAGES), pred=start > 0)
            count += 1
        acc = hopper.warpgroup_mma_wait(0, deps=(acc,))
        mbarrier.arrive(empty.index((count + STAGES - 1) % STAGES))
        tma.store_wait(0)
        staged.store(gl.maximum(acc, 0.0).to(c.dtype))
        hopper.fence_async_shared()
        tma_store(c, [tile % down * BM, tile // down * BN], staged)
    tma.store_wait(0)


@gluon.jit
def specialised_matmul(a, b, c, m, n, k, STAGES: gl.constexpr, MMA: gl.constexpr):
    """c = relu(a @ b.T), persistent. One extra warp loads; the others multiply and store."""
    down = gl.cdiv(m, c.block_type.shape[0])
    tiles = down * gl.cdiv(n, c.block_type.shape[1])
    xs, ws = buffers(a, STAGES), buffers(b, STAGES)
    full, empty = barriers(STAGES), barriers(STAGES)
    gl.warp_specialize(
        [
            (consumer, (c, xs, ws, full, empty, down, tiles, k, MMA)),
            (producer, (a, b, xs, ws, full, empty, down, tiles, k)),
        ],
        [1],
        [40],
    )


# Later Tritons renamed these.
tma_load = getattr(tma, "async_load", tma.async_copy_global_to_shared)
tma_store = getattr(tma, "async_store", tma.async_copy_shared_to_global)
