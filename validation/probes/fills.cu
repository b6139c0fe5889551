// What a copy into shared memory costs a wgmma whose operands keep that memory busy.
// Two warpgroups multiply without a pause, while further warps copy as fast as they can from L2.
#include "common.cuh"

enum Fill { NONE, TMA, NARROW_TMA, CP_ASYNC };
const char* const NAMES[] = {"none", "tma", "narrow tma", "cp.async"};
constexpr int TRIPS = 400, PRODUCTS = 8, STAGES = 8, STAGE_BYTES = 8192, OPERAND_BYTES = 32768, ROWS = 4096;

#define F8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define FIRST "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define SECOND FIRST ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define THIRD SECOND ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

template <int N>
DEV void wgmma(float* d, uint64_t a, uint64_t b) {
  if (N == 32)
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {" FIRST "}, %16, %17, 1, 1, 1, 0, 0;" : F8(0), F8(8) : "l"(a), "l"(b));
  if (N == 64)
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" SECOND "}, %32, %33, 1, 1, 1, 0, 0;"
                 : F8(0), F8(8), F8(16), F8(24) : "l"(a), "l"(b));
  if (N == 128)
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" THIRD "}, %64, %65, 1, 1, 1, 0, 0;"
                 : F8(0), F8(8), F8(16), F8(24), F8(32), F8(40), F8(48), F8(56) : "l"(a), "l"(b));
}

DEV uint64_t swizzled(uint32_t address) { return 1ull << 62 | 64ull << 32 | 1 << 16 | (address & 0x3FFFF) >> 4; }

// Writes the cycles of the products, and the stages that were filled meanwhile.
template <int N, int FILL>
__global__ __launch_bounds__(384) void beside(const __grid_constant__ CUtensorMap map, const uint8_t* data, float* result) {
  extern __shared__ __align__(1024) uint8_t smem[];
  const uint32_t operands = shared_address(smem), stages = operands + OPERAND_BYTES, bars = stages + STAGES * STAGE_BYTES;
  volatile int* finished = (int*)(smem + OPERAND_BYTES + STAGES * STAGE_BYTES + 128);
  if (threadIdx.x < STAGES) bar_init(bars + 8 * threadIdx.x, 1);
  if (threadIdx.x == 0) *finished = 0;
  proxy_fence(), __syncthreads();
  if (__shfl_sync(~0u, threadIdx.x / 128, 0) < 2) {
    float d[N / 2] = {};
    const uint64_t a = swizzled(operands + threadIdx.x / 128 * 8192), b = swizzled(operands + 16384);
    const long long start = clock64();
    for (int trip = 0; trip < TRIPS; ++trip) {
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int i = 0; i < PRODUCTS; ++i) wgmma<N>(d, a + 2 * (i % 4), b + 2 * (i % 4));
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    asm volatile("bar.sync 1, 256;" ::: "memory");
    if (threadIdx.x == 0) result[0] = clock64() - start, *finished = 1;
    for (int i = 0; i < N / 2; ++i) result[2 + i] = d[i];
    return;
  }
  int filled = 0;
  if (FILL == CP_ASYNC) {
    for (; filled % STAGES || !*finished; ++filled) {
      for (int at = threadIdx.x % 128 * 16; at < STAGE_BYTES; at += 2048)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(stages + filled % STAGES * STAGE_BYTES + at),
                     "l"(data + filled % 64 * STAGE_BYTES + at) : "memory");
      asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory");
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
  } else if (FILL != NONE && threadIdx.x == 256) {
    for (; filled % STAGES || !*finished; ++filled) {
      const uint32_t bar = bars + filled % STAGES * 8;
      if (filled >= STAGES) bar_wait(bar, (filled / STAGES - 1) & 1);
      bar_expect(bar, STAGE_BYTES);
      tma_load(stages + filled % STAGES * STAGE_BYTES, &map, 0, filled % 32 * 128, bar);
    }
    for (int i = 0; i < STAGES && filled; ++i) bar_wait(bars + 8 * i, (filled / STAGES - 1) & 1);
  }
  if (threadIdx.x == 256) result[1] = filled;
}

template <int N, int FILL>
void measure() {
  uint8_t* data = device_array<uint8_t>(ROWS * 128);
  float* result = device_array<float>(256);
  const int row_bytes = FILL == NARROW_TMA ? 64 : 128;
  const CUtensorMap map = byte_map(data, ROWS * 128, 128, STAGE_BYTES / row_bytes, row_bytes);
  for (int i = 0; i < 2; ++i) launch(beside<N, FILL>, 1, 384, ONE_PER_SM, 1, map, (const uint8_t*)data, result);
  const std::vector<float> found = fetch(result, 2);
  const int products = 2 * TRIPS * PRODUCTS;
  printf("{\"probe\":\"fills\",\"n\":%d,\"fill\":\"%s\",\"cycles_per_wgmma\":%.2f,\"lines_per_wgmma\":%.2f}\n", N, NAMES[FILL],
         found[0] / products, found[1] * STAGE_BYTES / 128 / products);
}

template <int N>
void measure_fills() { measure<N, NONE>(), measure<N, TMA>(), measure<N, NARROW_TMA>(), measure<N, CP_ASYNC>(); }

int main() { measure_fills<32>(), measure_fills<64>(), measure_fills<128>(); }
