"""Row sums across a cluster: each CTA adds up its columns, and rank 0 reads its peers' parts.

gpusim run cluster_sum.py cluster=2
"""

import gpusim


@gpusim.kernel
def cluster_sum(arch, rows=120, columns=65536, cluster=4):
    k = gpusim.Kernel("cluster_sum", grid=(cluster, rows), warps=8, cluster=cluster)
    x = k.tensor("x", (rows, columns), "fp32")
    out = k.tensor("out", (rows,), "fp32")
    part = k.shared("part", (256,), "fp32")
    row, share, step = k.block_ids[1], gpusim.cdiv(columns, cluster), 4096

    first = k.cluster_rank * share
    for column in k.range(first, first + share, step):
        k.wait_for(k.load(x.tile((row, column), (1, step))))
        k.compute(step, add=1)
    k.shared_access("st.b32", part)
    k.cluster_sync()
    with k.when(k.cluster_rank == 0):
        for peer in k.range(1, cluster):
            k.shared_access("ld.b32", part, cta=peer)
            k.compute(256, add=1)
        k.shuffle(steps=5)
        k.store(out.tile((row,), (1,)))
    k.cluster_sync()  # no CTA may exit while rank 0 still reads it
    return k
