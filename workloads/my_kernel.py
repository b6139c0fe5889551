"""A kernel of your own: scores of one query block against a paged key cache.

A producer warp follows the page table with TMA, and a warpgroup multiplies behind it.

    gpusim run my_kernel.py stages=2
"""

import numpy as np

import gpusim


@gpusim.kernel
def paged_scores(arch, sequences=132, pages=32, stages=4):
    page_size, dim = 128, 64
    k = gpusim.Kernel("paged_scores", grid=sequences, registers=96)

    order = np.random.default_rng(0).permutation(sequences * pages)
    page_table = k.table("page_table", order.reshape(sequences, pages))
    cache = k.tensor("keys", (sequences * pages * page_size, dim), "bf16")
    keys = cache.tensor_map(box=(page_size, dim), swizzle=128)
    best = k.tensor("best", (sequences, 64), "fp32")

    ring = k.shared("ring", (page_size, dim), "bf16", stages, swizzle=128)
    full, empty = k.mbarriers("full", stages), k.mbarriers("empty", stages)

    # The consumer comes first, since the warps of a wgmma must start at a multiple of 4.
    with k.role("consumer", warps=4):
        for i in k.range(pages):
            s = i % stages
            k.wait(full[s], parity=i // stages % 2)
            k.wait_for(k.wgmma(64, page_size, dim, "bf16", b=ring[s]))
            k.sync(barrier=1, warps=4)
            k.arrive(empty[s])
            k.compute(64 * page_size, multiply=1, max=1)
        k.store(best.tile(start=(k.block_id, 0), shape=(1, 64)))

    with k.role("producer", warps=1):
        for i in k.range(pages):
            s = i % stages
            page = page_table[k.block_id, i]
            k.wait(empty[s], parity=(i // stages + 1) % 2)
            k.arrive_expect_tx(full[s], ring.bytes)
            k.tma_load(ring[s], keys, (page * page_size, 0), barrier=full[s])

    return k
