"""A hang, explained: the barrier expects three tiles and gets two.

gpusim run deadlock.py            exits with status 1
gpusim run deadlock.py tiles=2    is the fix
"""

import gpusim


@gpusim.kernel
def miscounted(arch, tiles=3):
    k = gpusim.Kernel("miscounted", grid=4)
    boxes = k.tensor("x", (1024, 64), "fp16").tensor_map((128, 64), swizzle=128)
    buffer = k.shared("buffer", (128, 64), "fp16", stages=2, swizzle=128)
    full = k.mbarriers("full")

    k.arrive_expect_tx(full, tiles * buffer.bytes)
    for half in range(2):
        k.tma_load(buffer[half], boxes, (k.block_id * 256 + half * 128, 0), barrier=full)
    k.wait(full, parity=0)
    return k
