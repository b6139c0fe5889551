// Costs inside one SM, in cycles per trip of a loop, and the SM clock under tensor work.
#include "common.cuh"

enum Op { SCALAR, SYNC, WAIT, ARRIVE, ARRIVE_WAIT, FENCE, SHUFFLE, SHARED_LOAD, STORE_SYNC_LOAD, TMA_ISSUE, TMA_STORE_READ, TMA_STORE_DONE,
          PING_PONG, REMOTE_PING_PONG, REMOTE_LOAD, CLUSTER_SYNC, CLUSTER_RELAXED, WARP_PING_PONG, CP_ASYNC_SYNC, CP_ASYNC_WAIT,
          MMA_CHAIN, MMA_EIGHT, WGMMA_ONE, WGMMA_FOUR, WGMMA_SIXTEEN, OPS };
const char* const NAMES[] = {"scalar_x2", "sync", "mbarrier_wait", "mbarrier_arrive", "arrive_then_wait", "proxy_fence", "shuffle",
                             "shared_load", "store_sync_load", "tma_issue", "tma_store_read", "tma_store_done",
                             "ping_pong", "remote_ping_pong", "remote_load", "cluster_sync", "cluster_relaxed",
                             "warp_ping_pong", "cp_async_x8_sync",
                             "cp_async_wait", "mma_sync_chain",
                             "mma_sync_x8", "wgmma_n64_wait", "wgmma_n64_x4_wait", "wgmma_n64_x16_wait"};

DEV void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
DEV void mma_sync(float* d, uint32_t a) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a));
}
#define F8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
// Returns the cycles that issuing took.
template <int COUNT>
DEV int wgmma(float* d, uint32_t tile) {
  const uint64_t a = 1ull << 62 | 64ull << 32 | 1 << 16 | (tile & 0x3ffff) >> 4;
  const int start = clock();
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
                 "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, 1, 1, 1, 0, 0;"
                 : F8(0), F8(8), F8(16), F8(24) : "l"(a + i % 4 * 2), "l"(a + 512 + i % 4 * 2));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  const int issued = clock();
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  return issued - start;
}

template <int OP>
__global__ void repeat(const __grid_constant__ CUtensorMap map, const char* data, int trips, float* result) {
  extern __shared__ __align__(1024) uint8_t smem[];
  volatile int* words = (int*)smem;
  const uint32_t tile = shared_address(smem), bar = tile + 32768;
  if (threadIdx.x == 0) bar_init(bar, 1), bar_init(bar + 8, 1), proxy_fence();
  for (int i = threadIdx.x; i < 8192; i += blockDim.x) words[i] = 0;
  cluster_sync();
  uint32_t peer;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(peer) : "r"(tile), "r"(blockIdx.x ^ 1));
  const char* mine = data + blockIdx.x * 65536 + threadIdx.x * 16;
  float d[32] = {};
  int x = 0;
  const int start = clock();
#pragma unroll 16
  for (int i = 0; i < trips; ++i) {
    if (OP == SCALAR) asm volatile("xor.b32 %0, %0, %1; mad.lo.s32 %0, %0, %0, %1;" : "+r"(x) : "r"(threadIdx.x));
    if (OP == SYNC) __syncthreads();
    if (OP == WAIT) bar_wait(bar, 1);
    if ((OP == ARRIVE || OP == ARRIVE_WAIT) && threadIdx.x == 0) bar_arrive(bar);
    if (OP == ARRIVE_WAIT && threadIdx.x == 0) bar_wait(bar, i & 1);
    if (OP == FENCE) proxy_fence();
    if (OP == SHUFFLE) x = __shfl_xor_sync(~0u, x + threadIdx.x, 1);
    if (OP == SHARED_LOAD) x = words[x];
    if (OP == STORE_SYNC_LOAD) words[threadIdx.x] = x, __syncthreads(), x = words[threadIdx.x ^ 32];
    if (OP == TMA_ISSUE && threadIdx.x < 32 && elect()) tma_load(tile, &map, 0, i, bar + 8);
    if ((OP == TMA_STORE_READ || OP == TMA_STORE_DONE) && threadIdx.x < 32 && elect()) tma_store(tile, &map, 0, i);
    if (OP == TMA_STORE_READ) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    if (OP == TMA_STORE_DONE) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    if (OP == PING_PONG && threadIdx.x == 0) bar_arrive(bar), bar_wait(bar + 8, i & 1);
    if (OP == PING_PONG && threadIdx.x == 32) bar_wait(bar, i & 1), bar_arrive(bar + 8);
    if (OP == REMOTE_PING_PONG && threadIdx.x == 0) {
      if (blockIdx.x) bar_wait(bar, i & 1);
      asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(peer + 32768) : "memory");
      if (!blockIdx.x) bar_wait(bar, i & 1);
    }
    if (OP == REMOTE_LOAD) asm volatile("ld.shared::cluster.b32 %0, [%1];" : "=r"(x) : "r"(peer + x) : "memory");
    if (OP == CLUSTER_SYNC) cluster_sync();
    if (OP == CLUSTER_RELAXED) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
    if (OP == WARP_PING_PONG && threadIdx.x < 64) {
      if (threadIdx.x == 0) bar_arrive(bar);
      bar_wait(bar + (threadIdx.x < 32 ? 8 : 0), i & 1);
      __syncwarp();  // or a lane could miss a phase
      if (threadIdx.x == 32) bar_arrive(bar + 8);
    }
    if (OP == CP_ASYNC_SYNC || OP == CP_ASYNC_WAIT) {
      for (int j = 0; j < (OP == CP_ASYNC_SYNC ? 8 : 1); ++j)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(tile + j * 4096 + threadIdx.x * 16), "l"(mine + j * 4096));
      asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(OP == CP_ASYNC_SYNC ? 6 : 0) : "memory");
      __syncthreads();
    }
    if (OP == MMA_CHAIN) mma_sync(d, i);
    if (OP == MMA_EIGHT) for (int j = 0; j < 8; ++j) mma_sync(d + 4 * j, i);
    if (OP == WGMMA_ONE) x = wgmma<1>(d, tile);
    if (OP == WGMMA_FOUR) x = wgmma<4>(d, tile);
    if (OP == WGMMA_SIXTEEN) x = wgmma<16>(d, tile);
  }
  const int cycles = clock() - start;
  if (OP == TMA_ISSUE && threadIdx.x == 0) bar_expect(bar + 8, 128 * trips), bar_wait(bar + 8, 0);
  asm volatile("cp.async.wait_all;");
  cluster_sync();
  for (float v : d) x += v;
  result[1] = x;
  if (threadIdx.x == 0) result[0] = (float)cycles / trips;
}

// The chosen SMs alternate wgmma on random data with `rest` idle cycles; every SM times its clock.
__global__ void clocks(Chosen chosen, int rest, int* mhz, float* duty) {
  extern __shared__ __align__(1024) uint8_t smem[];
  for (uint32_t i = threadIdx.x; i < 4096; i += blockDim.x) ((uint32_t*)smem)[i] = (i * i * 2654435761u & 0x80ff80ff) | 0x3f003f00;
  proxy_fence(), __syncthreads();
  float d[32] = {};
  const bool busy = chosen.rank[sm_id()] >= 0;
  const long long start = clock64(), start_ns = nanoseconds();
  int rounds = 0;
  while (__syncthreads_or(clock64() - start < 400000)) {
    if (busy) for (int i = 0; i < 8; ++i) wgmma<4>(d, shared_address(smem));
    rounds += busy;
    spin(rest);
  }
  const long long cycles = clock64() - start;
  mhz[sm_id()] = cycles * 1000 / (nanoseconds() - start_ns);
  if (busy) duty[0] = rounds * 8 * 4 * 32.f * blockDim.x / 128 / cycles, duty[1] = d[0];
}

template <int OP = 0>
void costs(char* data, float* result) {
  Ints warps = {1, 4, 8};
  if (OP >= WGMMA_ONE || OP == PING_PONG || OP == WARP_PING_PONG) warps = {4, 8};
  for (int n : warps) {
    for (int warm = 0; warm < 2; ++warm)
      launch(repeat<OP>, 2, 32 * n, ONE_PER_SM, 2, byte_map(data, 1 << 20, 128, 1, 128), data, 512, result);
    printf("{\"probe\":\"cost\",\"op\":\"%s\",\"warps\":%d,\"cycles\":%.1f,\"issue_cycles\":%.0f}\n", NAMES[OP], n,
           fetch(result, 1)[0], OP >= WGMMA_ONE ? fetch(result, 2)[1] : 0);
  }
  if constexpr (OP + 1 < OPS) costs<OP + 1>(data, result);
}

int main() {
  float* result = device_array<float>(2);
  costs(device_array<char>(1 << 20), result);
  const auto groups = gpcs();
  int* mhz = device_array<int>(MAX_SMS);
  for (const Ints& sms : {Ints{}, Ints{0}, groups[0], first(sm_count())})
    for (int rest : {100000, 20000, 10000, 7000, 4000, 1000, 0}) {
      launch(clocks, sm_count(), 256, ONE_PER_SM, 1, Chosen(sms), rest, mhz, result);
      Ints by_sm = fetch(mhz, MAX_SMS), by_gpc;
      for (const Ints& gpc : groups) by_gpc.push_back(by_sm[gpc[0]]);
      printf("{\"probe\":\"clock\",\"busy_sms\":%zu,\"tensor_duty\":%.2f,\"gpc_mhz\":%s}\n", sms.size(),
             sms.empty() ? 0 : fetch(result, 1)[0], json(by_gpc).c_str());
    }
}
