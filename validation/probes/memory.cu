// The device's attributes, and latency and bandwidth against working set and SM count.
// Stores to a growing working set show where L2 starts writing back. Needs no Hopper feature.
#include "common.cuh"

constexpr size_t TOTAL = 1ull << 30;

// Each line holds the index of the next, so that every load waits for the one before.
__global__ void link_lines(uint32_t* data, uint32_t lines) {
  for (uint32_t i = blockIdx.x * 256 + threadIdx.x; i < lines; i += gridDim.x * 256) data[32ull * i] = (i + 7919) % lines;
}
__global__ void chase(const uint32_t* data, uint32_t lines, float* cycles) {
  if (sm_id() != 0) return;
  uint32_t sum = 0;
  for (int pass = 0; pass < 2; ++pass)
    for (uint32_t i = threadIdx.x; i < lines; i += blockDim.x) sum += __ldca(data + 32ull * i);
  if (__syncthreads_or(sum == 0x12345) || threadIdx.x) return;
  uint32_t at = 0;
  const long long start = clock64();
  for (int i = 0; i < 4096; ++i) at = __ldca(data + 32ull * at);
  cycles[0] = (clock64() - start) / 4096.f, cycles[1] = at;
}

// The chosen SMs share out the working set, and go over it `passes` times.
template <bool STORES>
__global__ void sweep(uint4* data, size_t vectors, Chosen chosen, int sms, int passes, long long* times) {
  const int rank = chosen.rank[sm_id()];
  if (rank < 0) return;
  const size_t hop = sms * 1024ull;
  uint32_t sum = 0;
  const long long start = nanoseconds();
  for (int pass = 0; pass < passes; ++pass)
#pragma unroll 8
    for (size_t i = rank * 1024 + threadIdx.x; i < vectors; i += hop) {
      if (STORES) __stcg(data + i, make_uint4(pass, i, 1, 2));
      else { const uint4 v = __ldcg(data + i); sum += v.x ^ v.y ^ v.z ^ v.w; }
    }
  __threadfence();
  if (!__syncthreads_or(sum == 0x12345) && !threadIdx.x) times[2 * rank] = start, times[2 * rank + 1] = nanoseconds();
}

__global__ void empty() {}

int attribute(cudaDeviceAttr name) { int value; CHECK(cudaDeviceGetAttribute(&value, name, 0)); return value; }

int main() {
  size_t free_bytes, capacity;
  CHECK(cudaMemGetInfo(&free_bytes, &capacity));
  printf("{\"probe\":\"device\",\"sms\":%d,\"l2_bytes\":%d,\"memory_bytes\":%zu,\"memory_khz\":%d,\"bus_bits\":%d,\"sm_khz\":%d,"
         "\"smem_bytes\":%d}\n", sm_count(), attribute(cudaDevAttrL2CacheSize), capacity, attribute(cudaDevAttrMemoryClockRate),
         attribute(cudaDevAttrGlobalMemoryBusWidth), attribute(cudaDevAttrClockRate), attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor));
  char* data = device_array<char>(TOTAL);
  float* cycles = device_array<float>(2);
  for (int kib : {16, 64, 192, 512, 4096, 12288, 16384, 20480, 24576, 28672, 32768, 40960, 49152, 65536, 131072, 524288}) {
    link_lines<<<1024, 256>>>((uint32_t*)data, kib * 8), flush_l2();
    chase<<<sm_count(), 1024>>>((uint32_t*)data, kib * 8, cycles);
    printf("{\"probe\":\"chase\",\"kib\":%d,\"cycles\":%.1f}\n", kib, fetch(cycles, 1)[0]);
  }
  long long* times = device_array<long long>(2 * MAX_SMS);
  const int apart = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / 2 + 1024;
  for (bool stores : {false, true})
    for (int sms : {1, 8, 32, 64, sm_count()})
      for (int mib : {4, 16, 20, 24, 28, 32, 36, 40, 48, 64, 256}) {
        if (sms > sm_count() || (sms < 64 && mib != 4 && mib != 256)) continue;
        const int passes = std::max(1, 8 * sms / mib);
        flush_l2();
        for (int warm = 0; warm < 2; ++warm)
          launch(stores ? sweep<true> : sweep<false>, sm_count(), 1024, apart, 1, (uint4*)data, (size_t)mib << 16, Chosen(first(sms)), sms, passes, times);
        const auto t = fetch(times, 2 * sms);
        const double ns = *std::max_element(t.begin(), t.end()) - *std::min_element(t.begin(), t.end());
        printf("{\"probe\":\"sweep\",\"stores\":%d,\"sms\":%d,\"mib\":%d,\"gb_per_s\":%.0f}\n", stores, sms, mib, 1048576.0 * mib * passes / ns);
      }
  cudaEvent_t start, end;
  float ms;
  cudaEventCreate(&start), cudaEventCreate(&end);
  where<<<1, 32>>>(20000000, (int*)data);  // holds the stream while the host queues the rest
  cudaEventRecord(start);
  for (int i = 0; i < 500; ++i) empty<<<1, 32>>>();
  cudaEventRecord(end), cudaEventSynchronize(end), cudaEventElapsedTime(&ms, start, end);
  printf("{\"probe\":\"launch\",\"back_to_back_ns\":%.0f}\n", ms * 1e6 / 500);
}
