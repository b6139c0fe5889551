// Latencies: ordinary loads by where the line is, TMA copies by box shape, and under load by pitch.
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

// As a GEMM reads a matrix: each CTA walks along rows of its own, with `stages` boxes in flight.
__global__ void walk(const __grid_constant__ CUtensorMap map, int rows, int steps, int stages, int* cycles) {
  extern __shared__ __align__(1024) uint8_t smem[];
  const uint32_t ring = shared_address(smem), bars = ring + (128 << 10);
  if (!elect()) return;
  for (int s = 0; s < stages; ++s) bar_init(bars + 8 * s, 1);
  proxy_fence();
  const int start = clock();
  for (int i = 0, s = 0; i < steps + stages; ++i, s = (s + 1) & (stages - 1)) {
    if (i >= stages) bar_wait(bars + 8 * s, (i / stages - 1) & 1);
    if (i < steps) bar_expect(bars + 8 * s, rows * 128), tma_load(ring + s * rows * 128, &map, i * 64, blockIdx.x * rows, bars + 8 * s);
  }
  cycles[blockIdx.x] = clock() - start;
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
  char* matrix = device_array<char>(1 << 30);
  for (int pitch : {4096, 4224, 8192, 8320, 12288, 16384, 16512, 28672, 32768})
    for (int ctas : {8, 32, 128})
      for (int stages : {1, 4}) {
        flush_l2();
        launch(walk, ctas, 32, ONE_PER_SM, 1, byte_map(matrix, 1 << 30, pitch, 128, 128), 128, 32, stages, cycles);
        printf("{\"probe\":\"walk\",\"pitch\":%d,\"ctas\":%d,\"stages\":%d,\"rows\":128,\"steps\":32,\"cycles\":%d}\n", pitch, ctas,
               stages, median(fetch(cycles, ctas)));
      }
}
