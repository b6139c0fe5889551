// Shared by the probes. Each probe prints one JSON object per line.
#pragma once
#include <cuda.h>
#include <cuda_runtime.h>
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#define DEV __device__ __forceinline__
#define CHECK(call) \
  if (int status = (int)(call)) fprintf(stderr, "%s:%d: error %d\n", __FILE__, __LINE__, status), exit(1)

constexpr int MAX_SMS = 256, ONE_PER_SM = 200 << 10;  // so much shared memory keeps CTAs apart
using Ints = std::vector<int>;

DEV int sm_id() { int id; asm volatile("mov.u32 %0, %%smid;" : "=r"(id)); return id; }
DEV long long nanoseconds() { long long t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); return t; }
DEV void spin(int cycles) { for (long long start = clock64(); clock64() - start < cycles;) {} }
DEV uint32_t shared_address(const void* p) { return (uint32_t)__cvta_generic_to_shared(p); }
DEV void bar_init(uint32_t bar, int count) { asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(bar), "r"(count)); }
DEV void bar_arrive(uint32_t bar) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(bar) : "memory"); }
DEV void bar_expect(uint32_t bar, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(bar), "r"(bytes) : "memory");
}
DEV void bar_wait(uint32_t bar, int parity) {
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}"
               ::"r"(bar), "r"(parity) : "memory");
}
DEV void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEV bool elect() {
  uint32_t one;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(one));
  return one;
}
DEV void tma_load(uint32_t to, const CUtensorMap* map, int x, int y, uint32_t bar) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               ::"r"(to), "l"(map), "r"(bar), "r"(x), "r"(y) : "memory");
}
DEV void tma_store(uint32_t from, const CUtensorMap* map, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0]; cp.async.bulk.commit_group;"
               ::"r"(from), "l"(map), "r"(x), "r"(y) : "memory");
}

// Which SMs take part: rank[sm] is an SM's place among them, or -1.
struct Chosen {
  short rank[MAX_SMS];
  explicit Chosen(const Ints& sms) {
    std::fill(rank, rank + MAX_SMS, -1);
    for (size_t i = 0; i < sms.size(); ++i) rank[sms[i]] = i;
  }
};

inline int sm_count() { int n; cudaDeviceGetAttribute(&n, cudaDevAttrMultiProcessorCount, 0); return n; }
inline Ints first(int n) { Ints v(n); std::iota(v.begin(), v.end(), 0); return v; }
template <class T> T* device_array(size_t n) { T* p; CHECK(cudaMalloc(&p, n * sizeof(T))); cudaMemset(p, 0, n * sizeof(T)); return p; }
template <class T> std::vector<T> fetch(const T* p, size_t n) {
  std::vector<T> v(n);
  CHECK(cudaMemcpy(v.data(), p, n * sizeof(T), cudaMemcpyDeviceToHost));
  return v;
}
template <class T> std::string json(const std::vector<T>& values) {
  std::string text;
  for (T v : values) text += (text.empty() ? "" : ",") + std::to_string(v);
  return "[" + text + "]";
}
template <class T> T median(std::vector<T> v) { std::sort(v.begin(), v.end()); return v[v.size() / 2]; }

template <class... P, class... A>
void launch(void (*kernel)(P...), int grid, int threads, int smem, int cluster, A... args) {
  CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, smem));
  cudaLaunchAttribute attribute = {};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {(unsigned)cluster, 1, 1};
  cudaLaunchConfig_t config = {dim3(grid), dim3(threads), (size_t)smem, 0, &attribute, cluster > 1 ? 1u : 0u};
  CHECK(cudaLaunchKernelEx(&config, kernel, args...));
}

// Driver functions are looked up at run time, so that building needs no driver library.
inline void* driver_function(const char* name) {
  void* function;
  CHECK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
  return function;
}
#define DRIVER(name) ((decltype(&name))driver_function(#name))

// A map over rows of `pitch` bytes, with boxes of rows x row_bytes.
inline CUtensorMap byte_map(void* base, size_t total, size_t pitch, int rows, int row_bytes) {
  CUtensorMap map;
  cuuint64_t dims[] = {pitch / 2, total / pitch}, strides[] = {pitch};
  cuuint32_t box[] = {(cuuint32_t)row_bytes / 2, (cuuint32_t)rows}, ones[] = {1, 1};
  auto swizzle = (CUtensorMapSwizzle)(row_bytes == 32 ? 1 : row_bytes == 64 ? 2 : row_bytes == 128 ? 3 : 0);
  CHECK(DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, base, dims, strides, box, ones,
                               CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

static __global__ void touch(const uint4* data, size_t n, int* sink) {
  for (size_t i = blockIdx.x * 256ull + threadIdx.x; i < n; i += gridDim.x * 256ull)
    if (__ldcg(data + i).x == 0x12345) *sink = 1;
}
inline void flush_l2() {
  static uint4* filler = device_array<uint4>(16 << 20);
  touch<<<1024, 256>>>(filler, 16 << 20, (int*)filler);
}

static __global__ void where(int cycles, int* sms) {
  if (threadIdx.x == 0) sms[blockIdx.x] = sm_id();
  spin(cycles + blockIdx.x * 7919 % 1000);
}
// The SMs of each GPC: a cluster never leaves its GPC, so SMs that share one are joined.
inline std::vector<Ints> gpcs() {
  Ints label = first(sm_count());
  int* sms = device_array<int>(6720);
  for (int cluster : {3, 4, 5, 6, 7, 8}) {
    launch(where, 6720, 32, 64 << 10, cluster, 2000, sms);
    Ints got = fetch(sms, 6720);
    for (int i = 0; i < 6720; ++i) {
      const int a = label[got[i]], b = label[got[i - i % cluster]];
      std::replace(label.begin(), label.end(), std::max(a, b), std::min(a, b));
    }
  }
  std::vector<Ints> groups(label.size());
  for (size_t sm = 0; sm < label.size(); ++sm) groups[label[sm]].push_back(sm);
  // Some SMs take no cluster above two CTAs and so stay alone: they are left out.
  groups.erase(std::remove_if(groups.begin(), groups.end(), [](const Ints& g) { return g.size() < 2; }), groups.end());
  return groups;
}
