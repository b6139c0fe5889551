"""A pipelined GEMM in TileLang, for Hopper and Blackwell (needs the tilelang extra)."""

import tilelang
import tilelang.language as T

import gpusim


@tilelang.jit
def gemm(A, B, tile_m, tile_n, tile_k, stages, tcgen05):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((K, N), T.float16)
    C = T.empty((M, N), T.float16)

    with T.Kernel(T.ceildiv(N, tile_n), T.ceildiv(M, tile_m), threads=256) as (column, row):
        a = T.alloc_shared((tile_m, tile_k), T.float16)
        b = T.alloc_shared((tile_k, tile_n), T.float16)
        c = T.alloc_shared((tile_m, tile_n), T.float16)
        total = T.alloc_fragment((tile_m, tile_n), T.float32)
        # Blackwell adds up in tensor memory, and Hopper in registers.
        sums = T.alloc_tmem((tile_m, tile_n), T.float32) if tcgen05 else total
        done = T.alloc_barrier(1) if tcgen05 else None
        T.use_swizzle(8)

        # TileLang gives the copies to a producer warp, which issues them through TMA.
        for step in T.Pipelined(T.ceildiv(K, tile_k), num_stages=stages):
            T.copy(A[row * tile_m, step * tile_k], a)
            T.copy(B[step * tile_k, column * tile_n], b)
            T.gemm(a, b, sums, clear_accum=step == 0, mbar=done)

        if tcgen05:
            T.copy(sums, total)
        T.copy(total, c)
        T.copy(c, C[row * tile_m, column * tile_n])
    return C


@gpusim.kernel
def launch(arch, m=4096, n=4096, k=4096, tile_m=128, tile_n=256, tile_k=64, stages=3):
    a, b = ((m, k), "fp16"), ((k, n), "fp16")
    return gpusim.from_tilelang(gemm, a, b, tile_m, tile_n, tile_k, stages, arch.has("tcgen05"))
