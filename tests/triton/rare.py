"""Kernels with ops that few kernels have. Each function below them gives a workload and its GPU."""

import numpy as np
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.blackwell import clc, mbarrier, tma
from triton.experimental.gluon.language.nvidia.hopper import cluster
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor, TensorDescriptorIm2Col

import gpusim
from gpusim import TensorSpec

SIZE = 1024
LAUNCHES = {}
ROW = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))


def launch(*gpus):
    def register(make):
        LAUNCHES.update({f"{make.__name__} on {gpu}": (make, gpu) for gpu in gpus})
        return make

    return register


@triton.jit
def matmul(a, b, c, size, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    wide: tl.constexpr = tl.float64 if a.dtype.element_ty == tl.float64 else tl.float32
    total = tl.zeros((M, N), tl.int32 if a.dtype.element_ty == tl.int8 else wide)
    for start in range(0, size, K):
        depths = start + tl.arange(0, K)
        left = tl.load(a + rows * size + depths[None, :])
        right = tl.load(b + columns * size + depths[:, None])
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)
    tl.store(c + rows * size + columns, total.to(c.dtype.element_ty))


def product(dtype, m, n, k, size=SIZE, **options):
    matrices = [((size, size), dtype) for _ in range(3)]
    return gpusim.from_triton(matmul, (size // m, size // n), *matrices, size, m, n, k, **options)


@launch("mi300x", "mi355x")
def ping_pong():
    return product("fp16", 256, 256, 64, num_warps=8, num_stages=2)


@launch("mi300x", "mi355x")
def narrow_ping_pong():
    return product("fp16", 256, 128, 64, num_warps=8, num_stages=2)


@launch("h100", "b200", "rtx5090", "mi300x")
def doubles():
    return product("fp64", 64, 64, 16, num_stages=2)


@launch("b200")
def two_programs_a_cluster():
    return product("fp16", 256, 256, 64, num_ctas=2, num_stages=3)


@triton.jit
def scaled_matmul(a, a_scales, b, b_scales, c, size):
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)
    total = tl.zeros((128, 128), tl.float32)
    for step in range(size // 128):
        pairs = step * 64 + tl.arange(0, 64)
        blocks = step * 4 + tl.arange(0, 4)[None, :]
        left = tl.load(a + rows * (size // 2) + pairs[None, :])
        right = tl.load(b + columns[None, :] * (size // 2) + pairs[:, None])
        left_scales = tl.load(a_scales + rows * (size // 32) + blocks)
        right_scales = tl.load(b_scales + columns[:, None] * (size // 32) + blocks)
        total = tl.dot_scaled(left, left_scales, "e2m1", right, right_scales, "e2m1", total)
    tl.store(c + rows * size + columns[None, :], total.to(tl.float16))


@launch("rtx5090", "mi355x", "b200")
def block_scaled(size=SIZE):
    operands = [((size, size // each), "uint8") for each in (2, 32, 2, 32)]
    grid = (size // 128, size // 128)
    return gpusim.from_triton(scaled_matmul, grid, *operands, ((size, size), "fp16"), size)


@triton.jit
def doubled(x, out):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + at, 2 * tl.load(x + at))


def vectors(count=2):
    return [((8 * 128,), "fp32") for _ in range(count)]


@launch("b200")
def launch_control():
    return gpusim.from_triton(doubled, (8,), *vectors(), clc=True)


@gluon.jit
def stealing(x, out):
    answer = gl.allocate_shared_memory(gl.int64, [2], PLAIN)
    arrived = mbarrier.allocate_mbarrier()
    mbarrier.init(arrived, 1)
    tile = gl.program_id(0)
    phase = 0
    has_work = gl.to_tensor(True)
    while has_work:
        mbarrier.expect(arrived, 16)
        clc.try_cancel(answer, arrived)
        at = tile * 128 + gl.arange(0, 128, ROW)
        gl.store(out + at, gl.load(x + at))
        mbarrier.wait(arrived, phase)
        result = clc.load_result(answer)
        has_work = result.is_canceled()
        tile = result.program_id(0)
        phase ^= 1


@launch("b200")
def work_stealing():
    return gpusim.from_triton(stealing, (8,), *vectors())


@triton.jit
def after_a_flag(flag, x, out):
    if tl.program_id(0) == 0:
        tl.atomic_xchg(flag, 1)
    tl.atomic_poll(flag, 1)
    doubled(x, out)


@launch("h100", "b200")
def polling():
    return gpusim.from_triton(after_a_flag, (8,), np.zeros(1, "int32"), *vectors())


@gluon.jit
def permuted(x, out, STRIDE: gl.constexpr):
    lanes = gl.arange(0, 128, ROW)
    at = gl.program_id(0) * 128 + lanes
    table = gl.allocate_shared_memory(gl.float32, [4096], PLAIN)
    places = lanes * STRIDE
    table.scatter(gl.load(x + at), places, 0)
    table.atomic_scatter_add(gl.full([128], 1, gl.float32, ROW), places, 0)
    gl.store(out + at, table.gather(places, 0))


@launch("h100", "b200")
def shared_indexing(stride=1):
    return gpusim.from_triton(permuted, (8,), *vectors(), stride)


@gluon.jit
def packed(x, out):
    at = gl.program_id(0) * 256 + gl.arange(0, 256, gl.BlockedLayout([2], [32], [4], [0]))
    values = gl.load(x + at)
    gl.store(out + at, blackwell.add2(values, values))


@launch("b200")
def packed_arithmetic():
    return gpusim.from_triton(packed, (4,), *vectors())


@gluon.jit
def assembled(x, out):
    at = gl.program_id(0) * 128 + gl.arange(0, 128, ROW)
    values = gl.load(x + at)
    gl.store(out + at, gl.inline_asm("ex2.approx.f32 $0, $1;", "=f,f", [values], values.type, True))


@launch("h100")
def inline_assembly():
    return gpusim.from_triton(assembled, (8,), *vectors())


@gluon.jit
def sent(x, out):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0], cga_layout=[[1]])
    at = gl.program_id(0) * 256 + gl.arange(0, 256, layout)
    shared: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0], cga_layout=[[1]])
    tile = gl.allocate_shared_memory(gl.float32, [256], shared)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    mbarrier.expect(landed, 512)
    hopper.async_store(tile, gl.load(x + at), landed)
    mbarrier.wait(landed, 0)
    gl.store(out + at, tile.load(layout))


@launch("h100", "b200")
def asynchronous_store():
    return gpusim.from_triton(sent, (4,), *vectors(), num_ctas=2)


def descriptor(shape, block, cga_layout=None):
    layout = gl.NVMMASharedLayout.get_default_for(block, gl.float16, cga_layout=cga_layout)
    return TensorDescriptor.from_tensor(TensorSpec(shape, "fp16"), block, layout)


@gluon.jit
def broadcast(source, target, MULTICAST: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float16, source.block_shape, source.layout)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    mbarrier.expect(landed, source.nbytes_per_cta)
    corner = [gl.program_id(0) * 64, 0]
    tma.async_load(source, corner, landed, tile, multicast=MULTICAST)
    mbarrier.wait(landed, 0)
    tma.async_store(target, corner, tile)
    tma.store_wait(0)
    cluster.barrier()


@launch("h100", "b200")
def multicast_copy(multicast=True):
    maps = [descriptor((512, 64), [64, 64], [[0, 0]]) for _ in range(2)]
    return gpusim.from_triton(broadcast, (8,), *maps, multicast, num_ctas=2)


@gluon.jit
def paired(a, b, c, size, ACCUMULATOR: gl.constexpr, MULTICAST: gl.constexpr):
    left = gl.allocate_shared_memory(gl.float16, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(gl.float16, b.block_shape, b.layout)
    total = blackwell.allocate_tensor_memory(gl.float32, c.block_shape, ACCUMULATOR)
    landed = mbarrier.allocate_mbarrier(two_ctas=ACCUMULATOR.two_ctas)
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    commits: gl.constexpr = blackwell.tcgen05_mma_barrier_count(
        [left, right], MULTICAST, ACCUMULATOR.two_ctas
    )
    mbarrier.init(done, commits)
    row = gl.program_id(0) * c.block_shape[0]
    column = gl.program_id(1) * c.block_shape[1]
    for step in range(size // 64):
        mbarrier.expect(landed, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [row, step * 64], landed, left, multicast=MULTICAST)
        tma.async_load(b, [step * 64, column], landed, right, multicast=MULTICAST)
        mbarrier.wait(landed, step % 2, deps=[left, right])
        blackwell.tcgen05_mma(
            left, right, total, use_acc=step > 0, multicast=MULTICAST, mbarriers=[done]
        )
        mbarrier.wait(done, step % 2, deps=[left, right])
    result = gl.allocate_shared_memory(gl.float16, c.block_shape, c.layout)
    result.store(total.load().to(gl.float16))
    hopper.fence_async_shared()
    tma.async_store(c, [row, column], result)
    tma.store_wait(0)


def clustered_product(m, splits, two_ctas, multicast):
    """`splits` has the bases of a CTA's rank, for A, for B and for the result."""
    blocks = ([m, 64], [64, 128], [m, 128])
    maps = [descriptor((SIZE, SIZE), *x) for x in zip(blocks, splits, strict=True)]
    layout = blackwell.TensorMemoryLayout((128, 128), 1, splits[2], two_ctas)
    options = {"num_ctas": 1 << len(splits[0])}
    grid = (SIZE // m, SIZE // 128)
    return gpusim.from_triton(paired, grid, *maps, SIZE, layout, multicast, **options)


@launch("b200")
def two_cta_product():
    return clustered_product(256, ([[1, 0]], [[0, 1]], [[1, 0]]), True, False)


@launch("b200")
def multicast_product():
    return clustered_product(256, ([[1, 0]], [[0, 0]], [[1, 0]]), False, True)


@launch("b200")
def two_cta_multicast_product():
    rows = [[1, 0], [2, 0]]
    return clustered_product(512, (rows, [[0, 1], [0, 0]], rows), True, True)


@gluon.jit
def scattered(source, target, rows):
    tile = gl.allocate_shared_memory(gl.float16, source.block_shape, source.layout)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    mbarrier.expect(landed, source.nbytes_per_cta)
    tma.async_load(source, [gl.program_id(0) * 64, 0], landed, tile)
    mbarrier.wait(landed, 0)
    fours: gl.constexpr = gl.SliceLayout(0, gl.BlockedLayout([1, 4], [32, 1], [1, 4], [1, 0]))
    tma.async_scatter(
        target, gl.load(rows + gl.program_id(0) * 64 + gl.arange(0, 64, fours)), 0, tile
    )
    tma.store_wait(0)


@launch("b200")
def scatter():
    source = descriptor((512, 64), [64, 64])
    target = TensorDescriptor.from_tensor(TensorSpec((4096, 64), "fp16"), [1, 64], source.layout)
    return gpusim.from_triton(scattered, (8,), source, target, np.arange(512, dtype="int32") * 7)


@gluon.jit
def unfolded(image, out):
    tile = gl.allocate_shared_memory(gl.float16, image.block_shape, image.layout)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    mbarrier.expect(landed, image.nbytes_per_cta)
    corner = [gl.program_id(0) // 4, gl.program_id(0) % 4 * 4 - 1, -1, 0]
    hopper.tma.async_load_im2col(image, corner, [0, 0], landed, tile)
    mbarrier.wait(landed, 0)
    tma.async_store(out, [gl.program_id(0) * 64, 0], tile)
    tma.store_wait(0)


@launch("h100", "b200")
def im2col():
    """Each program takes four rows of a 16x16 image, moved up and left by one pixel."""
    out = descriptor((512, 64), [64, 64])
    corners = {"pixel_box_lower_corner": [-1, -1], "pixel_box_upper_corner": [-1, -1]}
    image = TensorDescriptorIm2Col.from_tensor(
        TensorSpec((2, 16, 16, 64), "fp16"),
        [64, 64],
        out.layout,
        element_strides=[1] * 4,
        **corners,
    )
    return gpusim.from_triton(unfolded, (8,), image, out)
