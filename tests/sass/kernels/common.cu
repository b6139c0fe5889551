typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define PTX asm volatile
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)
#define SHARED(pointer) ((u32)__cvta_generic_to_shared(pointer))

// A kernel with these parameters compares each EXPECT with the next row of `expected`.
// If `only` is not negative, the other rows are left out, to find which of them fail.
#define CHECKED(type) const type* in, const u64* expected, int only
#define EXPECT(...) expect(expected, only, row++, (u64)(__VA_ARGS__))

__device__ __forceinline__ void expect(const u64* expected, int only, int row, u64 value) {
  if ((value != expected[row * THREADS + THREAD]) & (only < 0 | only == row)) __trap();
}

__device__ __forceinline__ void init(u64* barrier, u32 count) {
  PTX("mbarrier.init.shared.b64 [%0], %1;" ::"r"(SHARED(barrier)), "r"(count) : "memory");
}

__device__ __forceinline__ void arrive_expecting(u64* barrier, u32 bytes) {
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(SHARED(barrier)), "r"(bytes)
      : "memory");
}

__device__ __forceinline__ u32 is_over(u64* barrier, u32 parity) {
  u32 over;
  PTX("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
      : "=r"(over) : "r"(SHARED(barrier)), "r"(parity) : "memory");
  return over;
}

__device__ __forceinline__ void wait(u64* barrier, u32 parity) {
  while (!is_over(barrier, parity)) {}
}

__device__ __forceinline__ void cluster_sync() {
  PTX("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ u32 in_rank(void* pointer, u32 rank) {
  u32 address;
  PTX("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(SHARED(pointer)), "r"(rank));
  return address;
}

__device__ __forceinline__ u32 dot(u32 unsigned_bytes, u32 signed_bytes, u32 sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(unsigned_bytes), "r"(signed_bytes));
  return sum;
}
