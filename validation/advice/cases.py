"""Slow kernels that each have one cause, and their fixes.

A case is a function from `fixed` to a launch. The advice was developed on the cases of the set
"first", and those of "second" were kept aside until it was finished.
"""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import triton_kernels as kernels

CASES = {}
CUDA = Path(__file__).with_name("kernels.cu")


class Empty(NamedTuple):
    """A tensor whose values do not matter."""

    shape: tuple
    dtype: str


class Launch(NamedTuple):
    """A Triton function with its options, or the name of a CUDA kernel with its `block`."""

    kernel: object
    grid: tuple
    args: tuple
    options: dict


def workload_of(launch):
    """Return a launch as gpusim takes it. Measuring it needs no gpusim."""
    import gpusim

    args = [gpusim.TensorSpec(*x) if isinstance(x, Empty) else x for x in launch.args]
    if isinstance(launch.kernel, str):
        return gpusim.from_cuda(CUDA, launch.kernel, launch.grid, launch.options["block"], *args)
    return gpusim.from_triton(launch.kernel, launch.grid, *args, **launch.options)


def case(rule, group):
    def register(make):
        CASES[make.__name__] = rule, group, make

    return register


def half(*shape):
    return Empty(shape, "float16")


def single(*shape):
    return Empty(shape, "float32")


def product(m, n, k, tile, warps, stages, a_pad=0, b_pad=0, group=8):
    args = (half(m, k + a_pad), half(k, n + b_pad), half(m, n), m, n, k, k + a_pad, n + b_pad)
    options = dict(zip(("BM", "BN", "BK"), tile, strict=True), GROUP=group)
    grid = (m // tile[0] * (n // tile[1]),)
    return Launch(kernels.matmul, grid, args, options | {"num_warps": warps, "num_stages": stages})


def masked_product(m, n, k, tile, warps):
    args = (half(m, k), half(k, n), half(m, n), m, n, k)
    options = dict(zip(("BLOCK_M", "BLOCK_N", "BLOCK_K"), tile, strict=True), num_warps=warps)
    return Launch(kernels.masked_matmul, (-(-m // tile[0]), -(-n // tile[1])), args, options)


def attention(heads, length, tile, warps, stages):
    args = (*[half(heads, length, 128)] * 4, length)
    options = {"BM": tile[0], "BN": tile[1], "DIM": 128, "num_warps": warps, "num_stages": stages}
    return Launch(kernels.attention, (length // tile[0], heads), args, options)


def ragged(lengths, splits):
    starts = np.array([0, *itertools.accumulate(lengths)], np.int32)
    args = (single(int(starts[-1])), starts, single(len(lengths)))
    options = {"SPLITS": splits, "BLOCK": 2048}
    return Launch(kernels.ragged_sums, (len(lengths), splits), args, options)


@case("spill", "first")
def wide_softmax(fixed):
    args = (half(1024, 32768), half(1024, 32768), 32768)
    return Launch(kernels.softmax, (1024,), args, {"BLOCK": 32768, "num_warps": 16 if fixed else 4})


@case("spill", "first")
def few_warps(fixed):
    return product(2048, 2048, 2048, (128, 256, 64), 8 if fixed else 4, 3)


@case("spill", "first")
def huge_tile(fixed):
    return product(2048, 2048, 1024, (128, 256, 64) if fixed else (256, 256, 64), 8, 3)


@case("spill", "first")
def capped_registers(fixed):
    args = (single(1 << 19), single(1 << 19), 16)
    return Launch(f"polynomials<{2 if fixed else 8}>", (2048,), args, {"block": (256,)})


@case("uncoalesced", "first")
def thin_transpose(fixed):
    rows, cols = (32, 32) if fixed else (1, 1024)
    args = (single(4096, 4096), single(4096, 4096), 4096)
    grid = (4096 // cols, 4096 // rows)
    return Launch(kernels.transpose, grid, args, {"ROWS": rows, "COLS": cols})


@case("uncoalesced", "first")
def one_field(fixed):
    stride = 1 if fixed else 16
    args = (single(1 << 22, stride), single(1 << 22), stride)
    return Launch(kernels.scale_field, (4096,), args, {"BLOCK": 1024})


@case("uncoalesced", "first")
def down_columns(fixed):
    args = (*[single(2048, 2048)] * 3, 2048)
    return Launch(f"add_matrices<{int(fixed)}>", (8, 2048), args, {"block": (256, 1)})


@case("narrow-access", "first")
def odd_pitch(fixed):
    return product(2048, 2048, 2048, (128, 128, 64), 8, 3, a_pad=16 if fixed else 2)


@case("narrow-access", "first")
def odd_count(fixed):
    count = (1 << 26) - (16 if fixed else 1)
    args = (*[Empty((count,), "int8")] * 3, count)
    return Launch(kernels.add, (1 << 15,), args, {"BLOCK": 2048})


@case("narrow-access", "first")
def byte_copy(fixed):
    args = [Empty((1 << 24,), "uint8")] * 2
    name = f"copy_pieces<{'uint4' if fixed else 'char'}>"
    return Launch(name, (4096 if fixed else 65536,), tuple(args), {"block": (256,)})


@case("unpipelined", "first")
def one_stage(fixed):
    return product(2048, 2048, 4096, (128, 256, 64), 8, 4 if fixed else 1)


@case("unpipelined", "first")
def one_load_ahead(fixed):
    args = (single(1 << 25), single(1 << 15), 1 << 23)
    return Launch(f"strided_sum<{8 if fixed else 1}>", (128,), args, {"block": (256,)})


@case("bank-conflict", "first")
def square_tile(fixed):
    args = (single(4096, 4096), single(4096, 4096), 4096)
    return Launch(f"transpose<{32 + fixed}>", (128, 128), args, {"block": (32, 8)})


@case("parallelism", "first")
def few_rows(fixed):
    splits = 64 if fixed else 1
    args = (single(16, 1 << 21), single(16), 1 << 21)
    return Launch(kernels.row_sums, (16, splits), args, {"SPLITS": splits})


@case("parallelism", "first")
def few_tiles(fixed):
    tile = (64, 32, 128) if fixed else (128, 128, 64)
    return product(512, 512, 8192, tile, 4 if fixed else 8, 4, group=4)


@case("parallelism", "first")
def few_blocks(fixed):
    blocks = 1024 if fixed else 8
    args = (single(1 << 24), single(blocks * 256), 1 << 22)
    return Launch("strided_sum<4>", (blocks,), args, {"block": (256,)})


@case("imbalance", "first")
def one_long_row(fixed):
    return ragged([1 << 14] * 1023 + [1 << 21], 16 if fixed else 1)


@case("reuse", "first")
def row_by_row(fixed):
    return product(2048, 16384, 4096, (128, 128, 64), 4, 3, group=16 if fixed else 1)


@case("atomic-contention", "first")
def one_target(fixed):
    rows = 128 if fixed else 4
    args = (single(1 << 18, 128), single(128))
    return Launch(kernels.column_sums, ((1 << 18) // rows,), args, {"ROWS": rows})


@case("atomic-contention", "first")
def every_thread_adds(fixed):
    args = (single(1 << 20), single(8))
    return Launch(f"column_totals<{int(fixed)}>", (4096,), args, {"block": (256,)})


@case("padding", "first")
def few_queries(fixed):
    return masked_product(16, 16384, 2048, (16 if fixed else 256, 128, 64), 4 if fixed else 8)


@case("spill", "second")
def wide_norm(fixed):
    args = (half(512, 65536), half(65536), half(512, 65536))
    options = {"WIDTH": 65536, "num_warps": 16 if fixed else 4}
    return Launch(kernels.layer_norm, (512,), args, options)


@case("spill", "second")
def tall_attention(fixed):
    return attention(16, 2048, (128, 128) if fixed else (256, 128), 8, 2)


@case("uncoalesced", "second")
def one_column(fixed):
    rows, cols = (128, 32) if fixed else (1024, 1)
    args = (single(2048, 8192), single(8192), 2048, 8192)
    return Launch(kernels.column_maxima, (8192 // cols,), args, {"ROWS": rows, "COLS": cols})


@case("uncoalesced", "second")
def naive_product(fixed):
    args = (*[single(512, 512)] * 3, 512)
    return Launch(f"product<{int(fixed)}>", (16, 64), args, {"block": (32, 8)})


@case("narrow-access", "second")
def odd_columns(fixed):
    return product(4096, 1024, 2048, (128, 128, 32), 4, 4, b_pad=0 if fixed else 1)


@case("narrow-access", "second")
def odd_sizes(fixed):
    return masked_product(2048, 3008 if fixed else 3001, 1024, (128, 128, 64), 8)


@case("unpipelined", "second")
def attention_in_one_stage(fixed):
    return attention(8, 2048, (128, 64), 8, 3 if fixed else 1)


@case("unpipelined", "second")
def deep_product(fixed):
    return product(1024, 1024, 8192, (64, 128, 64), 4, 4 if fixed else 1)


@case("bank-conflict", "second")
def row_to_a_thread(fixed):
    args = (single(1 << 18, 64), single(1 << 18))
    return Launch(f"row_norms<{64 + fixed}>", (2048,), args, {"block": (128,)})


@case("parallelism", "second")
def few_programs(fixed):
    args = (single(1 << 24), single(1 << 24), 1 << 24)
    return Launch(kernels.persistent_copy, (1024 if fixed else 32,), args, {"BLOCK": 2048})


@case("parallelism", "second")
def spare_tile(fixed):
    tile = (128, 128, 64) if fixed else (128, 256, 64)
    return masked_product(1152, 3840, 4096, tile, 4 if fixed else 8)


@case("imbalance", "second")
def skewed_rows(fixed):
    return ragged([2048 * (1 + 2048 // (1 + row)) for row in range(512)], 32 if fixed else 1)


@case("reuse", "second")
def wide_product(fixed):
    return product(1024, 32768, 2048, (64, 128, 64), 4, 4, group=16 if fixed else 1)


@case("atomic-contention", "second")
def every_element_adds(fixed):
    options = {"BLOCK": 1024, "REDUCE": bool(fixed)}
    return Launch(kernels.total_sum, (4096,), (single(1 << 22), single(32)), options)


@case("atomic-contention", "second")
def small_blocks(fixed):
    block = 8192 if fixed else 128
    options = {"BLOCK": block, "REDUCE": True}
    return Launch(kernels.total_sum, ((1 << 24) // block,), (single(1 << 24), single(32)), options)


@case("padding", "second")
def short_rows(fixed):
    args = (half(32768, 256), half(32768, 256), 256)
    return Launch(kernels.softmax, (32768,), args, {"BLOCK": 256 if fixed else 4096})
