"""Kernels small enough that their counts can be worked out by hand."""

import gpusim

KIB = 1024
MIB = 1024 * KIB
BLOCK = 4 * KIB


def by_name(rows):
    return {row.name: row for row in rows}


def copying(ctas, name="copy", source="x", target="y"):
    """Each CTA moves a BLOCK of its own from one tensor to another."""
    k = gpusim.Kernel(name, ctas)
    x = k.tensor(source, ctas * BLOCK, "uint8")
    y = k.tensor(target, ctas * BLOCK, "uint8")
    k.wait_for(k.load(x.tile(k.block_id * BLOCK, BLOCK)))
    k.store(y.tile(k.block_id * BLOCK, BLOCK))
    return k


def reading_twice(cached):
    """One CTA reads a BLOCK, and then reads it again."""
    k = gpusim.Kernel("reread", 1)
    x = k.tensor("x", BLOCK, "uint8")
    for _ in k.range(2):
        k.wait_for(k.load(x.tile(0, BLOCK), cached=cached))
    return k


def idling(ctas, cycles, **resources):
    k = gpusim.Kernel("idle", ctas, **resources)
    k.delay(cycles)
    return k


def computing(ctas, trips, **operations):
    """Each CTA's 1,024 threads take 16 elements on every trip."""
    k = gpusim.Kernel("compute", ctas, warps=32)
    for _ in k.range(trips):
        k.compute(16 * 1024, **operations)
    return k


def multiplying(ctas, trips, dtypes=("bf16",)):
    """Each trip has one 64 x 256 x 64 wgmma for each type, on tiles that are never loaded."""
    k = gpusim.Kernel("multiply", ctas, registers=168)
    tiles = {dtype: k.shared(dtype, (256, 64), dtype, swizzle=64) for dtype in dtypes}
    for _ in k.range(trips):
        for dtype, tile in tiles.items():
            k.wgmma(64, 256, 64, dtype, b=tile)
        k.commit("mma")
        k.wait_group("mma", 1)
    k.wait_group("mma")
    return k


def multiplying_in_registers(trips, instruction="mma_sync"):
    """One CTA computes a 128 x 128 x 64 product on every trip."""
    k = gpusim.Kernel("multiply", 1, registers=168)
    for _ in k.range(trips):
        getattr(k, instruction)(128, 128, 64, "bf16")
    return k


def tma_copying(ctas):
    """Each CTA moves a box of 32 lines, which is a BLOCK, in and out by TMA."""
    k = gpusim.Kernel("tma_copy", ctas, warps=1)
    box = (32, 128)
    x = k.tensor("x", (ctas * 32, 128), "uint8").tensor_map(box)
    y = k.tensor("y", (ctas * 32, 128), "uint8").tensor_map(box)
    tile = k.shared("tile", box, "uint8")
    full = k.mbarriers("full")
    k.arrive_expect_tx(full, tile.bytes)
    k.tma_load(tile, x, (k.block_id * 32, 0), barrier=full)
    k.wait(full, parity=0)
    k.tma_store(y, (k.block_id * 32, 0), tile)
    k.commit("bulk")
    k.wait_group("bulk")
    return k


def striding(ctas, trips, stride, instruction="ld.b32", lanes=32):
    """On every trip, lane i of a CTA's one warp touches word i * stride of shared memory."""
    k = gpusim.Kernel("stride", ctas, warps=1)
    words = k.shared("words", (lanes * stride,), "fp32")
    for _ in k.range(trips):
        k.shared_access(instruction, words, gpusim.Layout(lanes, stride))
    return k
