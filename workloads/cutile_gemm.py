"""A cuTile GEMM, unchanged, and its launch (needs the cutile extra).

cuTile's compiler chooses the loads, the stages of their pipeline and the roles of the warps.
"""

import cuda.tile as ct

import gpusim

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def gemm(a, b, c, BM: Size, BN: Size, BK: Size):
    row, col = ct.bid(0), ct.bid(1)
    acc = ct.zeros((BM, BN), ct.float32)
    for step in range(ct.cdiv(a.shape[1], BK)):
        x = ct.load(a, (row, step), (BM, BK), padding_mode=ZERO)
        y = ct.load(b, (step, col), (BK, BN), padding_mode=ZERO)
        acc = ct.mma(x, y, acc)
    ct.store(c, (row, col), acc.astype(c.dtype))


@gpusim.kernel
def launch(arch, m=4096, n=4096, k=4096, BM=128, BN=128, BK=64, num_ctas=None, occupancy=None):
    a, b, c = (((rows, cols), "fp16") for rows, cols in ((m, k), (k, n), (m, n)))
    hints = {"num_ctas": num_ctas, "occupancy": occupancy}
    kernel = gemm.replace_hints(**hints) if any(hints.values()) else gemm
    grid = ct.cdiv(m, BM), ct.cdiv(n, BN)
    return gpusim.from_cutile(kernel, grid, a, b, c, BM, BN, BK)
