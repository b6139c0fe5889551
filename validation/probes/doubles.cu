// The rate of the tensor cores on doubles, for each shape of mma.sync. Prints JSON lines.
#include <cstdio>

constexpr int CHAINS = 8, TRIPS = 2000;

template <int K>
__device__ void multiply(double (&d)[4], double a) {
  if constexpr (K == 0)
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%2}, {%0,%1};" : "+d"(d[0]), "+d"(d[1]) : "d"(a));
  else if constexpr (K == 4)
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%4}, {%4}, {%0,%1,%2,%3};" : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3]) : "d"(a));
  else
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%4,%4,%4,%4,%4,%4,%4}, {%4,%4,%4,%4}, {%0,%1,%2,%3};" : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3]) : "d"(a));
}

template <int K>
__global__ void products(double *sink, long long *cycles) {
  double sums[CHAINS][4] = {};
  __syncthreads();
  long long start = clock64();
  for (int trip = 0; trip < TRIPS; trip++)
    for (auto &d : sums) multiply<K>(d, threadIdx.x);
  for (auto &d : sums) sink[threadIdx.x] += d[0] + d[3];
  __syncthreads();
  *cycles = clock64() - start;
}

template <int K>
void measure(const char *shape, int flops, double *sink, long long *cycles) {
  constexpr int WARPS = 16;
  products<K><<<1, 32 * WARPS>>>(sink, cycles);
  cudaDeviceSynchronize();
  printf("{\"shape\": \"%s\", \"flops_per_cycle\": %.1f}\n", shape, 1.0 * flops * WARPS * CHAINS * TRIPS / *cycles);
}

int main() {
  double *sink;
  long long *cycles;
  cudaMalloc(&sink, 8192);
  cudaMallocManaged(&cycles, 8);
  measure<0>("m8n8k4", 2 * 8 * 8 * 4, sink, cycles);
  measure<4>("m16n8k4", 2 * 16 * 8 * 4, sink, cycles);
  measure<16>("m16n8k16", 2 * 16 * 8 * 16, sink, cycles);
}
