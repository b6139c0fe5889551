// What griddepcontrol costs the dispatch of CTAs. On an H100, only launch_dependents has a cost.
#include "common.cuh"

template <bool WAITS, bool TRIGGERS>
__global__ void nothing() {
  if (WAITS) asm volatile("griddepcontrol.wait;");
  if (TRIGGERS) asm volatile("griddepcontrol.launch_dependents;");
}

template <bool WAITS, bool TRIGGERS>
void measure(int threads) {
  const int grid = 1 << 20;
  float ms;
  cudaEvent_t begin, end;
  cudaEventCreate(&begin), cudaEventCreate(&end);
  nothing<WAITS, TRIGGERS><<<grid, threads>>>();
  cudaEventRecord(begin), nothing<WAITS, TRIGGERS><<<grid, threads>>>(), cudaEventRecord(end);
  cudaEventSynchronize(end), cudaEventElapsedTime(&ms, begin, end);
  printf("{\"probe\":\"triggers\",\"threads\":%d,\"waits\":%d,\"triggers\":%d,\"ns_per_cta\":%.3f}\n", threads, WAITS, TRIGGERS,
         ms * 1e6 / grid);
}

int main() {
  for (int threads : {64, 128, 256})
    measure<false, false>(threads), measure<true, false>(threads), measure<false, true>(threads), measure<true, true>(threads);
}
