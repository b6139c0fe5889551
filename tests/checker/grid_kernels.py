"""Small Triton kernels with a fault in global memory, which a flag mends."""

import numpy as np
import triton
import triton.language as tl

import gpusim
from gpusim import TensorSpec

N = 512


def floats(*shape):
    return TensorSpec(shape, "fp32")


def table(values):
    return TensorSpec(np.shape(values), "int32", values=values)


def zeros(count):
    return table([0] * count)


@triton.jit
def _smooth(x, out):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    mean = tl.load(x + at) + tl.load(x + at + 1)
    tl.debug_barrier()
    tl.store(out + at, mean)


def stencil(in_place):
    x = floats(8 * N + 1)
    return gpusim.from_triton(_smooth, (8,), x, x if in_place else floats(8 * N))


@triton.jit
def _split_sum(x, out, HOW: tl.constexpr):
    me = tl.program_id(0)
    i = tl.arange(0, 512)
    part = tl.load(x + me * 512 + i)
    if HOW == "plain":
        tl.store(out + i, tl.load(out + i) + part)
    elif HOW == "counted":
        tl.store(out + i, tl.load(out + i) + 1)
    elif HOW == "narrow":
        tl.atomic_add(out + i, part, scope="cta")
    else:
        if HOW == "cleared" and me == 0:
            tl.store(out + i, 0.0)
        tl.atomic_add(out + i, part)


def split_sum(how):
    """Its data is all zeros, which must not pass for a proof that the order is harmless."""
    x, out = np.zeros((6, N), np.float32), np.zeros(N, np.float32)
    return gpusim.from_triton(_split_sum, (6,), x, out, how)


@triton.jit
def _scatter(x, index, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + tl.load(index + at), tl.load(x + at))


def scatter(twin_of=None, count=1 << 16, last=None):
    index = np.random.default_rng(0).permutation(count)
    if twin_of is not None:
        index[40_000] = index[twin_of]
    if last is not None:
        index[50_000] = last
    return gpusim.from_triton(
        _scatter, (count // 128,), floats(count), table(index), floats(count), 128
    )


@triton.jit
def _hand_on(data, flags, out, SEND: tl.constexpr, RECEIVE: tl.constexpr, SCOPE: tl.constexpr):
    me = tl.program_id(0)
    i = tl.arange(0, 512)
    total = tl.zeros((512,), tl.float32)
    if me > 0:
        if RECEIVE == "volatile":
            while tl.load(flags + me - 1, volatile=True) == 0:
                pass
        else:
            while tl.atomic_add(flags + me - 1, 0, sem=RECEIVE, scope=SCOPE) == 0:
                pass
        total = tl.load(out + (me - 1) * 512 + i)
    tl.store(out + me * 512 + i, total + tl.load(data + me * 512 + i))
    tl.debug_barrier()
    if SEND == "plain":
        tl.store(flags + me, 1)
    else:
        tl.atomic_xchg(flags + me, 1, sem=SEND, scope=SCOPE)


def chain(send="release", receive="acquire", scope="gpu"):
    tensors = floats(6, N), zeros(6), floats(6, N)
    return gpusim.from_triton(_hand_on, (6,), *tensors, send, receive, scope)


@triton.jit
def _last_one_sums(x, parts, arrived, out, SEM: tl.constexpr):
    tile, split = tl.program_id(0), tl.program_id(1)
    i = tl.arange(0, 512)
    own = (tile * 4 + split) * 512 + i
    tl.store(parts + own, tl.load(x + own) * 2)
    tl.debug_barrier()
    if tl.atomic_add(arrived + tile, 1, sem=SEM) == 3:
        total = tl.zeros((512,), tl.float32)
        for each in range(4):
            total += tl.load(parts + (tile * 4 + each) * 512 + i)
        tl.store(out + tile * 512 + i, total)


def last_one_sums(sem, tiles=5):
    tensors = floats(tiles, 4, N), floats(tiles, 4, N), zeros(tiles), floats(tiles, N)
    return gpusim.from_triton(_last_one_sums, (tiles, 4), *tensors, sem)


@triton.jit
def _locked_sum(x, total, lock, HOW: tl.constexpr):
    i = tl.arange(0, 512)
    part = tl.load(x + tl.program_id(0) * 512 + i)
    if HOW == "test, then set":
        while tl.atomic_add(lock, 0) != 0:
            pass
        tl.atomic_xchg(lock, 1)
        tl.debug_barrier()
    elif HOW == "test, then test and set":
        while tl.atomic_cas(lock, 0, 1) == 1:
            while tl.load(lock, volatile=True) == 1:
                pass
    else:
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
    if HOW == "first writer stores":  # as the layer norm of Triton's tutorial does
        if tl.load(lock + 1) == 0:
            tl.atomic_xchg(lock + 1, 1)
        else:
            part += tl.load(total + i)
    else:
        part += tl.load(total + i)
    tl.store(total + i, part)
    tl.debug_barrier()
    if HOW == "plain unlock":
        tl.store(lock, 0)
    elif HOW != "no unlock":
        tl.atomic_xchg(lock, 0)


def locked_sum(how, lock=None):
    return gpusim.from_triton(_locked_sum, (12,), floats(12, N), floats(N), lock or zeros(2), how)


@triton.jit
def _wait_for_partner(flags, distance):
    me = tl.program_id(0)
    tl.atomic_xchg(flags + me, 1)
    while tl.atomic_add(flags + (me + distance) % tl.num_programs(0), 0) == 0:
        pass


def partners(distance):
    return gpusim.from_triton(_wait_for_partner, (12,), zeros(12), distance, num_warps=32)


@triton.jit
def _queue(x, out, ticket, tiles):
    i = tl.arange(0, 512)
    tile = tl.atomic_add(ticket, 1, sem="relaxed")
    while tile < tiles:
        tl.store(out + tile * 512 + i, tl.load(x + tile * 512 + i))
        tile = tl.atomic_add(ticket, 1, sem="relaxed")


def work_queue():
    return gpusim.from_triton(_queue, (4,), floats(10, N), floats(10, N), zeros(1), 10)


@triton.jit
def _advance(position, cache, x, BARRIER: tl.constexpr):
    me = tl.program_id(0)
    i = tl.arange(0, 512)
    step = tl.load(position + me)
    tl.store(cache + me * 512 + i, tl.load(x + me * 512 + i) * step)
    if BARRIER:
        tl.debug_barrier()
    tl.store(position + me, step + 1)


def advance(barrier):
    return gpusim.from_triton(_advance, (3,), floats(3), floats(3, N), floats(3, N), barrier)


@triton.jit
def _double(x, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(x + at, tl.load(x + at) * 2)


def in_place(width, programs=4, **options):
    return gpusim.from_triton(_double, (programs,), floats(programs, width), width, **options)


@triton.jit
def _same_product(a, b, out, SHIFT: tl.constexpr):
    i = tl.arange(0, 64)
    at = i[:, None] * 64 + i[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in range(4):
        left = tl.load(a + (step + SHIFT * tl.program_id(0)) * 4096 + at)
        total = tl.dot(left, tl.load(b + step * 4096 + at), total)
    tl.store(out + at, total / tl.sum(total, 1)[:, None])


def same_product(shift):
    a, b = (TensorSpec((6, 64, 64), "fp16") for _ in "ab")
    return gpusim.from_triton(_same_product, (3,), a, b, floats(64, 64), shift)


@triton.jit
def _winner(x, best, out):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + 0 * at, at, tl.load(x + at) == tl.load(best))


def winner():
    return gpusim.from_triton(_winner, (3,), floats(3, N), floats(1), TensorSpec(1, "int32"))


@triton.jit
def _far_rows(x, out, pitch, rows, HOW: tl.constexpr):
    i = tl.arange(0, 128)
    me = tl.program_id(0)
    total = tl.zeros((128,), tl.float32)
    if HOW == "while":
        row = 0
        while row < rows:
            total += tl.load(x + row * pitch + i)
            row += 1
    elif HOW == "masked":
        at = me * pitch + i
        total += tl.load(x + at, at < (1 << 31) - 1)
    elif HOW == "from the end":  # the wrapped offset stays within the tensor
        total += tl.load(x + 2 * pitch.to(tl.int64) + (me * pitch + i))
    elif HOW == "hashed":
        total += tl.load(x + ((me * 1_000_000_007 + i * 998_244_353) & 0xFFFFF))
    else:
        total += tl.load(x + me.to(tl.int64) * pitch + i)
    tl.store(out + me * 128 + i, total)


def far_rows(how):
    x = TensorSpec((5 if how == "from the end" else 3, 1 << 30), "fp16")
    return gpusim.from_triton(_far_rows, (3,), x, floats(3, 128), 1 << 30, 3, how)


@triton.jit
def _copy_rows(x, out, x_stride, width, MASKED: tl.constexpr):
    row = tl.program_id(0)
    i = tl.arange(0, 128)
    values = (
        tl.load(x + row * x_stride + i, i < width) if MASKED else tl.load(x + row * x_stride + i)
    )
    tl.store(out + row * 128 + i, values)


def rows(x, stride, width=100, masked=True, programs=None):
    programs = programs or x.shape[0]
    return gpusim.from_triton(
        _copy_rows, (programs,), x, floats(programs, 128), stride, width, masked
    )


@triton.jit
def _halves(left, right, pitch, width):
    at = tl.program_id(0) * pitch + tl.arange(0, 128)
    keep = tl.arange(0, 128) < width
    tl.store(right + at, tl.load(left + at, keep), tl.arange(0, 128) < 64)


def halves(width):
    left, right = (
        TensorSpec((900, 64), "fp32", (128, 1), storage="both", offset=x) for x in (0, 64)
    )
    return gpusim.from_triton(_halves, (900,), left, right, 128, width)


@triton.jit
def _boxes(x, out, rows, step):
    source = tl.make_tensor_descriptor(x, [rows, 64], [64, 1], [32, 64])
    target = tl.make_tensor_descriptor(out, [256, 64], [64, 1], [32, 64])
    me = tl.program_id(0)
    target.store([me * step, 0], source.load([me * 32, 0]))


def boxes(rows=250, step=32):
    return gpusim.from_triton(_boxes, (8,), floats(250, 64), floats(256, 64), rows, step)


@triton.jit
def _tuned_copy(x, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.load(x + at))


def tuned_copy(count):
    configs = [triton.Config({"WIDTH": width}) for width in (256, 1024)]
    kernel = triton.autotune(configs, key=[])(_tuned_copy)
    tensors = floats(count), floats(count)
    return gpusim.from_triton(kernel, lambda x: (triton.cdiv(count, x["WIDTH"]),), *tensors)


@triton.jit
def _long_sum(x, out, trips):
    at = tl.arange(0, 1024)
    total = tl.zeros((1024,), tl.float32)
    for _ in range(trips):
        total += tl.load(x + at)
        at += 1024
    tl.store(out + tl.arange(0, 1024), total)


def long_sum(trips):
    return gpusim.from_triton(_long_sum, (1,), floats(trips, 1024), floats(1024), trips)


@triton.jit
def _fold(x, out, HOW: tl.constexpr):
    me = tl.program_id(0)
    i = tl.arange(0, 32)
    tile = tl.load(x + me * 1024 + i[:, None] * 32 + i[None, :])
    if HOW == "rows":
        tl.store(out + me * 32 + 0 * i[:, None] + i[None, :], tile)
    elif HOW == "pairs":
        tl.store(out + me * 512 + (i[:, None] * 32 + i[None, :]) // 2, tile)
    else:
        tl.store(out + me * 32 + 0 * i[:, None] + i[None, :], tl.sum(tile, 0)[None, :])


def fold(how):
    return gpusim.from_triton(_fold, (4,), floats(4, 1024), floats(4, 512), how)


@triton.jit
def _relax(old, new, arrived, REARMED: tl.constexpr):
    count = tl.num_programs(0)
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    for step in range(4):
        tl.store(new + at, tl.load(old + (at + 128) % (count * 128)) * 0.5)
        tl.debug_barrier()
        tl.atomic_add(arrived, 1, sem="release")
        while tl.atomic_add(arrived, 0, sem="acquire") < count * (step + 1 if REARMED else 1):
            pass
        old, new = new, old


def reused_barrier(rearmed):
    return gpusim.from_triton(_relax, (8,), floats(1024), floats(1024), zeros(1), rearmed)


@triton.jit
def _two_locks(locks, IN_ORDER: tl.constexpr):
    first = tl.program_id(0)
    second = (first + 1) % 8
    if IN_ORDER:
        first, second = min(first, second), max(first, second)
    while tl.atomic_cas(locks + first, 0, 1) != 0:
        pass
    while tl.atomic_cas(locks + second, 0, 1) != 0:
        pass
    tl.atomic_xchg(locks + second, 0)
    tl.atomic_xchg(locks + first, 0)


def two_locks(in_order):
    return gpusim.from_triton(_two_locks, (8,), zeros(8), in_order)


@triton.jit
def _fill(out, side, HOW: tl.constexpr):
    i = tl.arange(0, 128)
    if HOW == "mask":
        tl.store(out + i, 0.0, i < side * side)
    else:
        for start in range(0, side * side, 128):
            tl.store(out + start + i, 0.0)


def square(how, side):
    return gpusim.from_triton(_fill, (1,), floats(side, side), side, how)


@triton.jit
def _decode(codes, book, out):
    i = tl.arange(0, 128)
    tl.store(out + i, tl.load(book + tl.load(codes + i) * 16))


def codebook(dtype):
    codes = TensorSpec(128, dtype, values=np.arange(128))
    return gpusim.from_triton(_decode, (1,), codes, floats(128, 16), floats(128))


@triton.jit
def _spin(out, count, STEP: tl.constexpr):
    done = 0
    while done < count:
        tl.store(out + done, 1.0)
        done += STEP * tl.program_id(0)


def spin():
    return gpusim.from_triton(_spin, (1,), floats(8), 8, 1)


@triton.jit
def _fenced_flag(data, flag, out):
    i = tl.arange(0, 128)
    if tl.program_id(0) == 0:
        tl.store(data + i, 1.0)
        tl.inline_asm_elementwise("fence.acq_rel.gpu;", "=r", [], tl.int32, False, 1)
        tl.debug_barrier()
        tl.atomic_xchg(flag, 1, sem="relaxed")
    else:
        while tl.atomic_add(flag, 0, sem="acquire") == 0:
            pass
        tl.store(out + i, tl.load(data + i))


def fenced_flag():
    return gpusim.from_triton(_fenced_flag, (2,), floats(128), zeros(1), floats(128))


@triton.jit
def _polled(data, flag, out, SEM: tl.constexpr, WANTED: tl.constexpr):
    i = tl.arange(0, 128)
    if tl.program_id(0) == 1:
        tl.store(data + i, 1.0)
        tl.atomic_store(flag, 1, sem="release")
    else:
        tl.atomic_poll(flag, WANTED, sem=SEM)
        tl.store(out + i, tl.load(data + i))


def polled(sem="acquire", wanted=1):
    return gpusim.from_triton(_polled, (2,), floats(128), zeros(1), floats(128), sem, wanted)
