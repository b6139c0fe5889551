"""TileLang kernels for `cases_tilelang.py`, in each of the styles that TileLang has."""

import math

import tilelang
import tilelang.language as T

FAST_MATH = {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}


@tilelang.jit(out_idx=[-1], pass_configs=FAST_MATH)
def attention(heads, length, width, causal, tile=128):
    shape = (heads, length, width)
    scale = math.log2(math.e) / math.sqrt(width)
    by_rows = T.GemmWarpPolicy.FullRow

    @T.prim_func
    def attend(
        Q: T.Tensor(shape, T.float16),
        K: T.Tensor(shape, T.float16),
        V: T.Tensor(shape, T.float16),
        Out: T.Tensor(shape, T.float16),
    ):
        with T.Kernel(length // tile, heads, threads=256) as (row, head):
            q = T.alloc_shared((tile, width), T.float16)
            k = T.alloc_shared((tile, width), T.float16)
            v = T.alloc_shared((tile, width), T.float16)
            scores = T.alloc_fragment((tile, tile), T.float32)
            weights = T.alloc_fragment((tile, tile), T.float16)
            out = T.alloc_fragment((tile, width), T.float32)
            peak = T.alloc_fragment((tile,), T.float32)
            decay = T.alloc_fragment((tile,), T.float32)
            part = T.alloc_fragment((tile,), T.float32)
            total = T.alloc_fragment((tile,), T.float32)

            T.copy(Q[head, row * tile, 0], q)
            T.clear(out)
            T.clear(total)
            T.fill(peak, -1e30)
            for step in T.Pipelined(row + 1 if causal else length // tile, num_stages=2):
                T.copy(K[head, step * tile, 0], k)
                T.gemm(q, k, scores, transpose_B=True, policy=by_rows, clear_accum=True)
                if causal:
                    for i, j in T.Parallel(tile, tile):
                        is_seen = step * tile + j <= row * tile + i
                        scores[i, j] = T.if_then_else(is_seen, scores[i, j], -1e30)
                T.reduce_max(scores, part, dim=1)
                for i in T.Parallel(tile):
                    decay[i] = T.exp2(T.min(peak[i] - part[i], 0) * scale)
                    peak[i] = T.max(peak[i], part[i])
                for i, j in T.Parallel(tile, tile):
                    scores[i, j] = T.exp2((scores[i, j] - peak[i]) * scale)
                T.reduce_sum(scores, part, dim=1)
                for i in T.Parallel(tile):
                    total[i] = total[i] * decay[i] + part[i]
                for i, j in T.Parallel(tile, width):
                    out[i, j] *= decay[i]
                T.copy(scores, weights)
                T.copy(V[head, step * tile, 0], v)
                T.gemm(weights, v, out, policy=by_rows)
            for i, j in T.Parallel(tile, width):
                out[i, j] /= total[i]
            T.copy(out, Out[head, row * tile, 0])

    return attend


@tilelang.jit
def rms_norm(X, Weight, epsilon: T.float32):
    rows = T.dynamic("rows")
    width = T.const("width")
    X: T.Tensor((rows, width), T.bfloat16)
    Weight: T.Tensor((width,), T.bfloat16)
    Y = T.empty((rows, width), T.bfloat16)

    with T.Kernel(rows, threads=128) as row:
        x = T.alloc_fragment((width,), T.float32)
        squares = T.alloc_fragment((width,), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        T.copy(X[row, :], x)
        for i in T.Parallel(width):
            squares[i] = x[i] * x[i]
        T.reduce_sum(squares, total, dim=0)
        for i in T.Parallel(width):
            Y[row, i] = x[i] * T.rsqrt(total[0] / width + epsilon) * Weight[i]
    return Y


def gather(width, rows_per_cta=4):
    rows, count = T.dynamic("rows"), T.dynamic("count")

    @T.prim_func
    def gather_rows(
        Table: T.Tensor((rows, width), T.float16),
        Index: T.Tensor((count,), T.int32),
        Out: T.Tensor((count, width), T.float16),
    ):
        with T.Kernel(T.ceildiv(count, rows_per_cta), threads=128) as cta:
            for i, j in T.Parallel(rows_per_cta, width):
                row = cta * rows_per_cta + i
                Out[row, j] = Table[Index[row], j]

    return gather_rows


@tilelang.jit(out_idx=[-1])
def scaled_transpose(tile=64):
    """It runs in clusters of two, and reads a view whose pitch is known only at the launch."""
    rows, columns, pitch = T.dynamic("rows"), T.dynamic("columns"), T.dynamic("pitch")

    @T.prim_func
    def transpose(
        X: T.StridedTensor((rows, columns), (pitch, 1), T.float32),
        factor: T.float32,
        Y: T.Tensor((columns, rows), T.float32),
    ):
        grid = T.ceildiv(columns, tile), T.ceildiv(rows, tile)
        with T.ClusterKernel(*grid, threads=256, cluster_dims=2) as (column, row):
            x = T.alloc_shared((tile, tile + 1), T.float32)
            for i, j in T.Parallel(tile, tile):
                x[i, j] = X[row * tile + i, column * tile + j]
            for j, i in T.Parallel(tile, tile):
                Y[column * tile + j, row * tile + i] = x[i, j] * factor

    return transpose
