"""Hangs and races that people have met, each with its fix. Broken, they exit with status 1.

gpusim check hazards.py:missing_fence
gpusim check hazards.py:missing_fence fixed=true
gpusim check hazards.py:pair_bytes --arch b200
"""

import gpusim

BOX = (128, 64)


def boxes(k, name="x"):
    return k.tensor(name, (4096, 64), "fp16").tensor_map(BOX, swizzle=128)


def tiles(k, name="ring", stages=1):
    return k.shared(name, BOX, "fp16", stages, swizzle=128)


@gpusim.kernel
def pair_bytes(arch, fixed=False):
    """B200: the leader's barrier expects six tiles, and the pair loads four."""
    k = gpusim.Kernel("pair_bytes", grid=2, warps=1, cluster=2)
    a, b, full = tiles(k, "a"), tiles(k, "b"), k.mbarriers("full")
    k.cluster_sync()
    with k.when(k.cluster_rank == 0):
        k.arrive_expect_tx(full, 65_536 if fixed else 98_304)
    k.tma_load(a, boxes(k, "x"), (k.block_id * 128, 0), barrier=full, pair=True)
    k.tma_load(b, boxes(k, "y"), (k.block_id * 128, 0), barrier=full, pair=True)
    with k.when(k.cluster_rank == 0):
        k.wait(full, parity=0)
    k.cluster_sync()
    return k


@gpusim.kernel
def one_trip(arch, fixed=False):
    """Only a CTA whose loop has a single trip expects its bytes without arriving."""
    k = gpusim.Kernel("one_trip", grid=4, warps=1)
    trips = k.table("trips", [4, 3, 1, 4])[k.block_id]
    source, ring, full = boxes(k), tiles(k, stages=2), k.mbarriers("full")
    for i in k.range(trips):
        with k.when(0 if fixed else trips == 1):
            k.expect_tx(full, 2 * ring.bytes)
        with k.otherwise():
            k.arrive_expect_tx(full, 2 * ring.bytes)
        for half in range(2):
            k.tma_load(ring[half], source, (i * 256 + half * 128, 0), barrier=full)
        k.wait(full, parity=i)
    return k


@gpusim.kernel
def unarmed_peer(arch, fixed=False):
    """A multicast signals the barrier of each receiver, and only one has armed its own."""
    k = gpusim.Kernel("unarmed_peer", grid=2, warps=1, cluster=2)
    tile, full = tiles(k), k.mbarriers("full")
    k.cluster_sync()
    with k.when(1 if fixed else k.cluster_rank == 0):
        k.arrive_expect_tx(full, tile.bytes)
    with k.when(k.cluster_rank == 0):
        k.tma_load(tile, boxes(k), (0, 0), barrier=full, multicast=0b11)
    k.wait(full, parity=0)
    return k


def produce(k, ring, full, empty, steps, stages):
    source = boxes(k)
    with k.role("producer", warps=1):
        for i in k.range(steps):
            k.wait(empty[i % stages], parity=i // stages + 1)
            k.arrive_expect_tx(full[i % stages], ring.bytes)
            k.tma_load(ring[i % stages], source, (i * 128, 0), barrier=full[i % stages])


@gpusim.kernel
def missing_fence(arch, fixed=False, stages=2):
    """A stage is read by ordinary loads, released, and refilled by TMA."""
    k = gpusim.Kernel("missing_fence", grid=1)
    ring = tiles(k, stages=stages)
    full, empty = k.mbarriers("full", stages), k.mbarriers("empty", stages, count=4)
    produce(k, ring, full, empty, 16, stages)
    with k.role("consumer", warps=4):
        for i in k.range(16):
            k.wait(full[i % stages], parity=i // stages)
            k.shared_access("ld.b128", ring[i % stages])
            if fixed:
                k.fence()
            k.arrive(empty[i % stages], by="warp")
    return k


@gpusim.kernel
def unfenced_store(arch, fixed=False):
    """Ordinary stores, and then a TMA store that reads them."""
    k = gpusim.Kernel("unfenced_store", grid=32)
    tile = tiles(k)
    k.shared_access("st.b128", tile)
    if fixed:
        k.fence()
    k.sync()
    k.tma_store(boxes(k), (k.block_id * 128, 0), tile)
    k.commit("bulk")
    k.wait_group("bulk", read=True)
    return k


@gpusim.kernel
def stale_parity(arch, fixed=False):
    """B200: three stages, but one barrier for the MMAs, which flips on every trip."""
    k = gpusim.Kernel("stale_parity", grid=1, warps=1)
    source, ring, sums = boxes(k), tiles(k, stages=3), k.tmem("sums", 128)
    full, done = k.mbarriers("full", 3), k.mbarriers("done")

    def fill(step):
        k.arrive_expect_tx(full[step % 3], ring.bytes)
        k.tma_load(ring[step % 3], source, (step * 128, 0), barrier=full[step % 3])

    k.tmem_alloc(sums)
    for step in range(3):
        fill(step)
    for i in k.range(8):
        k.wait(full[i % 3], parity=i // 3)
        k.tcgen05(128, 128, 64, "fp16", a=ring[i % 3], b=ring[i % 3], accumulator=sums)
        k.tcgen05_commit(done)
        k.wait(done, parity=i % 2 if fixed else i // 3 % 2)
        with k.when(i + 3 < 8):
            fill(i + 3)
    k.tmem_free(sums)
    return k


@gpusim.kernel
def leader_releases(arch, fixed=False):
    """One warp releases a stage that its siblings have yet to wait on."""
    k = gpusim.Kernel("leader_releases", grid=1)
    ring, full = tiles(k), k.mbarriers("full")
    empty = k.mbarriers("empty", count=4 if fixed else 1)
    produce(k, ring, full, empty, 4, 1)
    with k.role("consumer", warps=4):
        for i in k.range(4):
            k.wait(full, parity=i)
            k.compute(128 * 64, add=1)
            k.arrive(empty, by="warp" if fixed else "team")
    return k


@gpusim.kernel
def early_free(arch, fixed=False):
    """B200: one CTA of a pair frees tensor memory before the other has allocated it."""
    k = gpusim.Kernel("early_free", grid=2, warps=1, cluster=2)
    sums = k.tmem("sums", 128)
    k.tmem_alloc(sums, pair=True)
    if fixed:
        k.cluster_sync()
    k.tmem_free(sums, pair=True)
    return k


@gpusim.kernel
def missing_waitcnt(arch, fixed=False):
    """MI300X: a barrier does not wait for loads to the LDS."""
    k = gpusim.Kernel("missing_waitcnt", grid=1)
    tile = k.shared("tile", (16, 64), "fp32")
    k.lds_load(tile, k.tensor("x", (16, 64), "fp32").tile((0, 0), (16, 64)))
    if fixed:
        k.waitcnt(vm=0)
    k.sync()
    k.shared_access("ds_read_b128", tile)
    return k
