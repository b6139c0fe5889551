// Unloaded latencies: ordinary loads by where the line is, and TMA copies by box shape.
#include "common.cuh"

constexpr int LINES = 1024, STEP = 4096 + 128;

__global__ void loads(const char* data, int sm, bool through_l1, int* cycles) {
  __shared__ volatile int sink;
  if (sm_id() != sm) return;
  for (int pass = 0; pass <= through_l1; ++pass)
    for (int i = 0; i < LINES; ++i) {
      const int* p = (const int*)(data + (through_l1 ? i % 16 : i) * STEP);
      const int start = clock();
      sink = through_l1 ? __ldca(p) : __ldcg(p);
      cycles[i] = clock() - start;
    }
}

__global__ void copies(const __grid_constant__ CUtensorMap map, int rows, int bytes, int* cycles) {
  extern __shared__ __align__(1024) uint8_t smem[];
  const uint32_t tile = shared_address(smem), bar = tile + (128 << 10);
  if (sm_id() != 0 || !elect()) return;
  bar_init(bar, 1), proxy_fence();
  for (int i = 0; i < 32; ++i) {
    bar_expect(bar, bytes);
    const int start = clock();
    tma_load(tile, &map, 0, i * rows, bar);
    bar_wait(bar, i & 1);
    cycles[i] = clock() - start;
  }
}

void report(const char* where, const int* cycles) {
  Ints all = fetch(cycles, LINES), deciles;
  std::sort(all.begin(), all.end());
  for (int d = 0; d < 10; ++d) deciles.push_back(all[(2 * d + 1) * LINES / 20]);
  printf("{\"probe\":\"load_latency\",\"where\":\"%s\",\"cycle_deciles\":%s}\n", where, json(deciles).c_str());
}

int main() {
  char* data = device_array<char>(64 << 20);
  int* cycles = device_array<int>(LINES);
  auto read = [&](int sm, bool through_l1 = false) { launch(loads, sm_count(), 1, ONE_PER_SM, 1, data, sm, through_l1, cycles); };
  flush_l2(), read(0), report("dram", cycles);
  read(0), report("l2", cycles);
  read(0, true), report("l1", cycles);
  for (const Ints& gpc : gpcs()) {
    flush_l2(), read(gpc[0]), read(0);
    report(("l2 after SM " + std::to_string(gpc[0])).c_str(), cycles);
  }
  for (int row_bytes : {32, 64, 128, 512})
    for (int rows : {1, 8, 32, 128, 256}) {
      const CUtensorMap map = byte_map(data, 64 << 20, 2048, rows, row_bytes);
      auto run = [&] { launch(copies, sm_count(), 32, ONE_PER_SM, 1, map, rows, rows * row_bytes, cycles); return fetch(cycles, 32); };
      flush_l2();
      const Ints cold = run(), warm = run();
      printf("{\"probe\":\"tma_latency\",\"rows\":%d,\"row_bytes\":%d,\"dram\":%d,\"l2\":%d,\"first_l2\":%d}\n", rows,
             row_bytes, median(cold), median(warm), warm[0]);
    }
}
