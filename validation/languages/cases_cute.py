"""CuTe DSL's kernels: the bundled GEMM, two of our own, and those of two libraries.

The libraries are quack-kernels 0.6.5 and flash-attn-4 4.0.0b43, which call through TVM-FFI.
"""

import sys
from pathlib import Path

import cutlass
import numpy as np
import torch
from cutlass import cute
from cutlass.cute.runtime import from_dlpack
from cutlass.memory import SmemAllocator
from torch.nn import functional

TILE = 32


def random(*shape, dtype=torch.bfloat16):
    torch.manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, device="cuda")


def table(values, dtype=torch.int32):
    return torch.as_tensor(values).to(dtype).cuda()


def checked(launch, expected, out=None, tolerance=0.02):
    """Compare `out`, or else what the launch returns, with a reference."""

    def check():
        returned = launch()
        found, wanted = (returned if out is None else out).float(), expected().float()
        assert (found - wanted).abs().max() <= tolerance * wanted.abs().max()

    launch.check = check
    return launch


def own_gemm(m, n, k, tile, stages):
    sys.path.append(str(Path(__file__).parents[2] / "workloads"))
    from cute_gemm import Gemm

    a, b, c = (random(*shape, dtype=torch.float16) for shape in ((m, k), (n, k), (m, n)))
    arguments = [from_dlpack(x, assumed_align=16) for x in (a, b, c)]
    compiled = cute.compile(Gemm(tile, stages, has_tcgen05=False), *arguments)
    return checked(lambda: compiled(*arguments), lambda: a @ b.T, c)


@cute.kernel
def transpose_tiles(source, target):
    x, y, _ = cute.arch.thread_idx()
    column, row, _ = cute.arch.block_idx()
    padded = cute.make_layout((TILE, TILE), stride=(TILE + 1, 1))
    tile = SmemAllocator().allocate_tensor(source.element_type, padded)
    for line in cutlass.range_constexpr(0, TILE, 8):
        tile[y + line, x] = source[row * TILE + y + line, column * TILE + x]
    cute.arch.sync_threads()
    for line in cutlass.range_constexpr(0, TILE, 8):
        target[column * TILE + y + line, row * TILE + x] = tile[x, y + line]


@cute.jit
def transpose(source, target):
    grid = source.shape[1] // TILE, source.shape[0] // TILE, 1
    transpose_tiles(source, target).launch(grid=grid, block=(TILE, 8, 1))


def own_transpose(rows, columns):
    """It is called without `cute.compile`, and with dynamic layouts."""
    source, target = (random(*x, dtype=torch.float32) for x in ((rows, columns), (columns, rows)))
    arguments = [from_dlpack(x).mark_layout_dynamic() for x in (source, target)]
    return checked(lambda: transpose(*arguments), lambda: source.T, target, 0)


@cute.kernel
def gather_rows(source, index, target):
    thread, row = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
    theirs = cute.zipped_divide(source[index[row], None], (8,))
    mine = cute.zipped_divide(target[row, None], (8,))
    for piece in range(thread, cute.size(mine, [1]), 128):
        cute.autovec_copy(theirs[None, piece], mine[None, piece])


@cute.jit
def gather(source: cute.Tensor, index: cute.Tensor, target: cute.Tensor):
    gather_rows(source, index, target).launch(grid=(index.shape[0], 1, 1), block=(128, 1, 1))


def own_gather(rows, picked, width):
    source, target = random(rows, width), random(picked, width)
    index = table(np.random.default_rng(rows).integers(rows, size=picked))
    arguments = [from_dlpack(x, assumed_align=16) for x in (source, index, target)]
    compiled = cute.compile(gather, *arguments)
    return checked(lambda: compiled(*arguments), lambda: source[index.long()], target, 0)


def quack_gemm(m, n, k):
    from quack.gemm_interface import gemm

    a, b = random(m, k), random(n, k)
    return checked(lambda: gemm(a, b.T, tuned=False), lambda: a @ b.T)


def quack_rmsnorm(rows, width):
    from quack.rmsnorm import rmsnorm_fwd

    x, weight = random(rows, width), random(width, dtype=torch.float32)
    return checked(
        lambda: rmsnorm_fwd(x, weight)[0],
        lambda: functional.rms_norm(x.float(), [width], weight, 1e-6),
    )


def quack_softmax(rows, width):
    from quack import softmax

    x = random(rows, width)
    return checked(lambda: softmax(x), lambda: x.float().softmax(-1))


def quack_loss(rows, words):
    from quack.cross_entropy import cross_entropy_fwd

    x = random(rows, words)
    target = table(np.random.default_rng(words).integers(words, size=rows), torch.int64)
    return checked(
        lambda: cross_entropy_fwd(x, target),
        lambda: functional.cross_entropy(x.float(), target, reduction="none"),
    )


def attended(q, k, v, **options):
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    found = functional.scaled_dot_product_attention(*heads_first, enable_gqa=True, **options)
    return found.transpose(1, 2)


def flash_attention(batch, length, heads, width, causal):
    from flash_attn.cute import flash_attn_func

    q, k, v = random(3, batch, length, heads, width)
    return checked(
        lambda: flash_attn_func(q, k, v, causal=causal)[0],
        lambda: attended(q, k, v, is_causal=causal),
    )


def paged_decode(batch, length, page):
    from flash_attn.cute import flash_attn_varlen_func

    pages = batch * length // page
    q, k, v = random(batch, 1, 32, 128), *random(2, pages, page, 8, 128)
    places = table(np.random.default_rng(pages).permutation(pages).reshape(batch, -1))
    lengths = table([length] * batch)
    return checked(
        lambda: flash_attn_varlen_func(q, k, v, seqused_k=lengths, page_table=places)[0],
        lambda: attended(q, *(x[places.long()].flatten(1, 2) for x in (k, v))),
    )


SIZES = {
    "gemm": (
        own_gemm,
        (4096, 4096, 4096, (128, 256, 64), 4),
        (2048, 3072, 1024, (128, 128, 64), 3),
        (512, 4096, 8192, (64, 128, 64), 6),
    ),
    "transpose": (own_transpose, (2048, 2048), (8192, 4096)),
    "gather": (own_gather, (50000, 4096, 1024), (32000, 16384, 4096)),
    "quack_gemm": (quack_gemm, (4096, 4096, 4096), (1000, 6144, 2048), (8192, 1024, 512)),
    "quack_rmsnorm": (quack_rmsnorm, (4096, 1024), (8192, 4096), (1024, 32768)),
    "quack_softmax": (quack_softmax, (8192, 512), (4096, 8192), (256, 131072)),
    "quack_loss": (quack_loss, (2048, 32000), (512, 128256)),
    "attention": (
        flash_attention,
        (4, 1024, 16, 64, False),
        (2, 2048, 16, 128, True),
        (1, 4096, 16, 128, False),
    ),
    "paged_decode": (paged_decode, (16, 2048, 128), (64, 1024, 16)),
}


def case(make, sizes):
    return lambda: make(*sizes)


CASES = {
    f"{kind}-{'x'.join(str(x) for x in sizes if type(x) is int)}": case(make, sizes)
    for kind, (make, *drawn) in SIZES.items()
    for sizes in drawn
}
