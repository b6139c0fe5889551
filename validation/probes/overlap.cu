// What a running wgmma costs the other warps of its sub-core, and what they cost it.
// One warpgroup multiplies without a pause, while further warps time their arithmetic.
#include "common.cuh"

enum Op { FFMA, FADD, LOP3, MUFU };
const char* const NAMES[] = {"FFMA", "FADD", "LOP3", "MUFU"};
constexpr int TRIPS = 64, STEPS = 128, PRODUCTS = 8;

#define F8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define LOW "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define HIGH "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
enum Product { NO_PRODUCT, N64, N128, N128_FP8 };
const char* const PRODUCT_NAMES[] = {"none", "n64 bf16", "n128 bf16", "n128 fp8"};

template <int PRODUCT>
DEV void wgmma(float* d, uint64_t tile) {
  if (PRODUCT == N64)
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" LOW "}, %32, %32, 1, 1, 1, 0, 0;"
                 : F8(0), F8(8), F8(16), F8(24) : "l"(tile));
  if (PRODUCT == N128)
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" LOW "," HIGH "}, %64, %64, 1, 1, 1, 0, 0;"
                 : F8(0), F8(8), F8(16), F8(24), F8(32), F8(40), F8(48), F8(56) : "l"(tile));
  if (PRODUCT == N128_FP8)
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3 {" LOW "," HIGH "}, %64, %64, 1, 1, 1;"
                 : F8(0), F8(8), F8(16), F8(24), F8(32), F8(40), F8(48), F8(56) : "l"(tile));
}

template <int OP>
DEV void step(int& x, int other, int y) {
  if (OP == FFMA) asm volatile("fma.rn.f32 %0, %0, %1, %0;" : "+r"(x) : "r"(y));
  if (OP == FADD) asm volatile("add.rn.f32 %0, %0, %0;" : "+r"(x));
  if (OP == LOP3) asm volatile("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(other), "r"(y));
  if (OP == MUFU) asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+r"(x));
}

// Writes the cycles of each warp's arithmetic, and those of a wgmma.
template <int PRODUCT, int OP, int CHAINS>
__global__ __launch_bounds__(512) void beside(float* result, int y) {
  extern __shared__ __align__(1024) uint8_t smem[];
  volatile int* finished = (int*)(smem + 32768);
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), others = blockDim.x / 32 - 4;
  *finished = 0;
  __syncthreads();
  const int start = clock();
  if (warp < 4) {
    const uint64_t tile = 1ull << 62 | 64ull << 32 | 1 << 16 | (shared_address(smem) & 0x3ffff) >> 4;
    float d[64] = {};
    int count = 0, stops = 0;
    for (; !stops; count += 16 * PRODUCTS) {
#pragma unroll 1
      for (int trip = 0; trip < 16; ++trip) {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int i = 0; i < PRODUCTS; ++i) wgmma<PRODUCT>(d, tile);
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
      }
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
      asm volatile("{.reg .pred p; setp.eq.s32 p, %1, %2; bar.red.or.pred p, 1, 128, p; selp.s32 %0, 1, 0, p;}"
                   : "=r"(stops) : "r"(PRODUCT == NO_PRODUCT ? others : *finished), "r"(others));
    }
    result[warp] = float((int)clock() - start) / count;
    for (float v : d) result[16] += v;
    return;
  }
  int x[CHAINS];
  for (int k = 0; k < CHAINS; ++k) x[k] = threadIdx.x * y + k;
#pragma unroll 1
  for (int trip = 0; trip < TRIPS; ++trip) {
#pragma unroll
    for (int i = 0; i < STEPS; ++i) step<OP>(x[i % CHAINS], x[(i + 3) % CHAINS], y * threadIdx.x);
  }
  result[warp] = float((int)clock() - start) / (TRIPS * STEPS);
  if (elect()) atomicAdd((int*)finished, 1);
  for (int v : x) result[16] += v;
}

template <int PRODUCT, int OP, int CHAINS>
void measure(float* result, int warps_each) {
  for (int warm = 0; warm < 2; ++warm) launch(beside<PRODUCT, OP, CHAINS>, 1, 128 * (1 + warps_each), 33 << 10, 1, result, 0);
  const auto cycles = fetch(result, 4 + 4 * warps_each);
  printf("{\"probe\":\"overlap\",\"wgmma\":\"%s\",\"op\":\"%s\",\"chains\":%d,\"warps\":%d,\"op_cycles\":%.2f,\"wgmma_cycles\":%.1f}\n",
         PRODUCT_NAMES[PRODUCT], NAMES[OP], CHAINS, warps_each, *std::max_element(cycles.begin() + 4, cycles.end()) / warps_each,
         PRODUCT == NO_PRODUCT ? 0 : cycles[0]);
}

template <int OP, int... PRODUCT>
void with_products(float* result) {
  (measure<PRODUCT, OP, 1>(result, 1), ...);
  (measure<PRODUCT, OP, 8>(result, 1), ...);
  (measure<PRODUCT, OP, 8>(result, 3), ...);
}

template <int... OP>
void with_ops(float* result) { (with_products<OP, NO_PRODUCT, N64, N128, N128_FP8>(result), ...); }

int main() { with_ops<FFMA, FADD, LOP3, MUFU>(device_array<float>(17)); }
