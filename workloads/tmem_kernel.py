"""A Blackwell kernel of your own: one thread multiplies into tensor memory, and four warps read it.

gpusim run tmem_kernel.py --arch b200
"""

import gpusim


@gpusim.kernel
def tmem_product(arch, tiles=148, steps=64, stages=4):
    k = gpusim.Kernel("tmem_product", grid=tiles, registers=160)
    box = (128, 64)
    a = k.tensor("a", (tiles * 128, steps * 64), "bf16").tensor_map(box, swizzle=128)
    b = k.tensor("b", (128, steps * 64), "bf16").tensor_map(box, swizzle=128)
    c = k.tensor("c", (tiles * 128, 128), "fp32")
    left, right = (k.shared(name, box, "bf16", stages, swizzle=128) for name in ("left", "right"))
    full, empty = k.mbarriers("full", stages), k.mbarriers("empty", stages)
    done, sums = k.mbarriers("done"), k.tmem("sums", columns=128)

    with k.role("epilogue", warps=4):
        k.tmem_alloc(sums)
    k.sync()

    with k.role("loader", warps=1):
        for i in k.range(steps):
            s = i % stages
            k.wait(empty[s], parity=i // stages + 1)
            k.arrive_expect_tx(full[s], left.bytes + right.bytes)
            k.tma_load(left[s], a, (k.block_id * 128, i * 64), barrier=full[s])
            k.tma_load(right[s], b, (0, i * 64), barrier=full[s])

    with k.role("mma", warps=1):
        for i in k.range(steps):
            s = i % stages
            k.wait(full[s], parity=i // stages)
            k.tcgen05(128, 128, 64, "bf16", a=left[s], b=right[s], accumulator=sums)
            k.tcgen05_commit(empty[s])
        k.tcgen05_commit(done)

    with k.role("epilogue", warps=4):
        k.wait(done, parity=0)
        k.wait_for(k.tmem_load(sums))
        k.store(c.tile((k.block_id * 128, 0), (128, 128)))
        k.sync()
        k.tmem_free(sums)

    return k
