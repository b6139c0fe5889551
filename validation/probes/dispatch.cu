// The GPC map, where CTAs are placed, and how fast they are started.
#include "common.cuh"

__global__ void nothing() {}

__global__ void lifetime(int* turn, long long* stamps) {
  const long long start = clock64();
  if (threadIdx.x || sm_id()) return;
  const int i = atomicAdd(turn, 1);
  spin(2000);
  stamps[2 * i] = start, stamps[2 * i + 1] = clock64();
}

int main() {
  for (const Ints& gpc : gpcs()) printf("{\"probe\":\"gpc\",\"sms\":%s}\n", json(gpc).c_str());

  int* sms = device_array<int>(4096);
  const int shapes[][4] = {{8, 64, 96, 1},     {32, 64, 32, 1},   {32, 64, 32, 1},   {64, 64, 32, 1},
                           {132, 64, 32, 1},   {132, 256, 200, 1}, {264, 64, 32, 1}, {396, 128, 72, 1},
                           {1056, 256, 0, 1},  {132, 384, 200, 2}, {132, 64, 32, 2}, {132, 64, 32, 4}, {64, 64, 96, 4}};
  for (auto [grid, threads, kib, cluster] : shapes) {
    launch(where, grid, threads, kib << 10, cluster, 40000, sms);
    printf("{\"probe\":\"placement\",\"threads\":%d,\"smem_kib\":%d,\"cluster\":%d,\"sms\":%s}\n", threads, kib, cluster,
           json(fetch(sms, grid)).c_str());
  }

  cudaEvent_t begin, end;
  cudaEventCreate(&begin), cudaEventCreate(&end);
  for (int threads : {32, 128, 256, 1024})
    for (int kib : {0, 32, 200}) {
      const int grid = 200000;
      float ms;
      launch(nothing, grid, threads, kib << 10, 1);
      cudaEventRecord(begin), launch(nothing, grid, threads, kib << 10, 1), cudaEventRecord(end);
      cudaEventSynchronize(end), cudaEventElapsedTime(&ms, begin, end);
      printf("{\"probe\":\"dispatch\",\"threads\":%d,\"smem_kib\":%d,\"ns_per_cta\":%.3f}\n", threads, kib, ms * 1e6 / grid);
    }

  for (int threads : {32, 128, 256}) {
    int* turn = device_array<int>(1);
    long long* stamps = device_array<long long>(4096);
    launch(lifetime, 132 * 400, threads, ONE_PER_SM, 1, turn, stamps);
    const int n = fetch(turn, 1)[0];
    auto t = fetch(stamps, 2 * n);
    Ints gaps;
    for (int i = 1; i < n; ++i) gaps.push_back(t[2 * i] - t[2 * i - 1]);
    printf("{\"probe\":\"turnaround\",\"threads\":%d,\"cycles\":%d}\n", threads, median(gaps));
  }
}
