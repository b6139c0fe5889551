// GROUP is 1, or 2 for a pair of CTAs. Each CTA has 128 threads.
#define CTA_GROUP ".cta_group::" GROUP

KERNEL products(int descriptor, int scaled_descriptor, int count, int columns, int frees) {
  __shared__ u32 slot;
  __shared__ u64 done;
  u32 pair = GROUP[0] == '2';
  if (threadIdx.x == 0) init(&done, 1);
  cluster_sync();
  if (threadIdx.x < 32)
    PTX("tcgen05.alloc" CTA_GROUP ".sync.aligned.shared::cta.b32 [%0], %1;"
        "tcgen05.relinquish_alloc_permit" CTA_GROUP ".sync.aligned;"
        ::"r"(SHARED(&slot)), "r"(columns) : "memory");
  cluster_sync();
  u32 base = slot, x, y;
  if (base % columns || base + columns > 512) __trap();
  PTX("tcgen05.st.sync.aligned.32x32b.x2.b32 [%0], {%0, %0}; tcgen05.wait::st.sync.aligned;" ::"r"(base));
  if (threadIdx.x == 0 && (blockIdx.x & pair) == 0) {
    for (int i = 0; i < count; i++)
      PTX("tcgen05.mma" CTA_GROUP ".kind::f16 [%0], %1, %1, %2, 1;" ::"r"(base), "l"(0ull), "r"(descriptor));
    if (scaled_descriptor)
      PTX("tcgen05.cp" CTA_GROUP ".32x128b.warpx4 [%0], %1;"
          "tcgen05.mma" CTA_GROUP ".kind::mxf4nvf4.block_scale.scale_vec::4X [%0], %1, %1, %2, [%0], [%0], 1;"
          ::"r"(base), "l"(0ull), "r"(scaled_descriptor));
    PTX("tcgen05.commit" CTA_GROUP ".mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;"
        ::"r"(SHARED(&done)), "h"((u16)(pair ? 3 : 1)) : "memory");
  }
  wait(&done, 0);
  PTX("tcgen05.ld.sync.aligned.32x32b.x2.b32 {%0, %1}, [%2]; tcgen05.wait::ld.sync.aligned;"
      : "=r"(x), "=r"(y) : "r"(base));
  cluster_sync();
  if (threadIdx.x < 32 && frees)
    PTX("tcgen05.dealloc" CTA_GROUP ".sync.aligned.b32 %0, %1;" ::"r"(base), "r"(columns));
}

// A persistent CTA asks for the work of those that have not started. Each tile is stored once.
KERNEL stealing(u32* out) {
  __shared__ __align__(16) u32 answer[4];
  __shared__ u64 barrier;
  if (threadIdx.x == 0) init(&barrier, 1);
  u32 tile = blockIdx.x, has_tile = 1;
  for (u32 parity = 0; has_tile; parity ^= 1) {
    out[32 * tile + threadIdx.x] = 0;
    if (threadIdx.x == 0) arrive_expecting(&barrier, 16);
    cluster_sync();
    if (threadIdx.x == 0 && blockIdx.x % 2 == 0)
      PTX("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
          ".multicast::cluster::all.b128 [%0], [%1];" ::"r"(SHARED(answer)), "r"(SHARED(&barrier)) : "memory");
    wait(&barrier, parity);
    PTX("{.reg .b128 r; .reg .pred p; ld.shared.b128 r, [%2];"
        "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r; selp.u32 %0, 1, 0, p;"
        "clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %1, r;}"
        : "=r"(has_tile), "=r"(tile) : "r"(SHARED(answer)) : "memory");
    tile += blockIdx.x % 2;
  }
}
