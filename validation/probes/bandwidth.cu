// Streaming rates of chosen SMs, by path and row width. With the argument "merge", launches in
// which several SMs read the same bytes, for a profiler to count the reads that reach L2.
#include "common.cuh"

enum Path { TMA_LOAD, CP_ASYNC, TMA_STORE, STORE };
const char* const PATHS[] = {"tma_load", "cp_async", "tma_store", "store"};
constexpr int PITCH = 1024, STAGES = 6;
constexpr size_t TOTAL = 2ull << 30;

// Each SM walks `bands` bands of `rows` rows, tile by tile, `passes` times.
struct Walk { int rows, row_bytes, bands, passes, shared; };

template <Path PATH>
__global__ void stream(const __grid_constant__ CUtensorMap map, char* data, Chosen chosen, Walk w, long long* spent) {
  extern __shared__ __align__(1024) uint8_t smem[];
  const int rank = chosen.rank[sm_id()], bytes = w.rows * w.row_bytes;
  if (rank < 0) return spin(20000);
  const uint32_t ring = shared_address(smem), bars = ring + STAGES * bytes;
  if (threadIdx.x < STAGES) bar_init(bars + 8 * threadIdx.x, 1), proxy_fence();
  __syncthreads();
  if ((PATH == TMA_LOAD || PATH == TMA_STORE) && (threadIdx.x >= 32 || !elect())) return;
  const int lanes = w.row_bytes / 16, mine = threadIdx.x / lanes * PITCH + threadIdx.x % lanes * 16, hop = 256 / lanes * PITCH;
  const long long start = clock64(), start_ns = nanoseconds();
  int s = 0, lap = 0;
  for (int pass = 0; pass < w.passes; ++pass)
    for (int band = 0; band < w.bands; ++band)
      for (int x = 0; x < PITCH; x += w.row_bytes) {
        const int y = ((w.shared ? 0 : rank) * w.bands + band) * w.rows;
        char* p = data + (size_t)y * PITCH + x + mine;
        if (PATH == TMA_LOAD) {
          if (lap) bar_wait(bars + 8 * s, ~lap & 1);
          bar_expect(bars + 8 * s, bytes), tma_load(ring + s * bytes, &map, x / 2, y, bars + 8 * s);
        } else if (PATH == TMA_STORE) {
          tma_store(ring + s * bytes, &map, x / 2, y);
          asm volatile("cp.async.bulk.wait_group.read 4;");
        } else {
#pragma unroll
          for (int i = 0, at = threadIdx.x * 16; i < 8; ++i, at += 4096, p += hop)
            if (PATH == STORE) __stcg((uint4*)p, make_uint4(x, y, at, s));
            else asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(ring + s * bytes + at), "l"(p));
          if (PATH == CP_ASYNC) asm volatile("cp.async.commit_group; cp.async.wait_group 5;");
        }
        if (++s == STAGES) s = 0, ++lap;
      }
  if (PATH == TMA_LOAD) for (int i = 0; i < STAGES; ++i) bar_wait(bars + 8 * i, (lap - (i >= s)) & 1);
  asm volatile("cp.async.wait_all; cp.async.bulk.wait_group 0;");
  if (threadIdx.x < 32) spent[2 * rank] = clock64() - start, spent[2 * rank + 1] = nanoseconds() - start_ns;
}

char* data;
long long* spent;

void run(Path path, const Ints& sms, Walk w, int kib) {
  const auto kernel = path == TMA_LOAD ? stream<TMA_LOAD> : path == CP_ASYNC ? stream<CP_ASYNC>
                    : path == TMA_STORE ? stream<TMA_STORE> : stream<STORE>;
  launch(kernel, sm_count(), 256, kib << 10, 1, byte_map(data, TOTAL, PITCH, std::min(w.rows, 256), w.row_bytes), data, Chosen(sms), w, spent);
}

void measure(Path path, const char* who, const Ints& sms, int row_bytes, bool dram, int kib = 200, bool shared = false) {
  const bool tma = path == TMA_LOAD || path == TMA_STORE;
  const int rows = std::min(tma ? 256 : 1024, 32768 / row_bytes), resident = std::max(1, 64 / rows);
  const Walk w = {rows, row_bytes, dram ? 8192 / rows : resident, dram ? 1 : 8192 / rows / resident, shared};
  run(path, sms, w, kib);
  if (dram) flush_l2();
  run(path, sms, w, kib);
  const auto t = fetch(spent, 2 * sms.size());
  long long cycles = 0, ns = 0;
  for (size_t i = 0; i < sms.size(); ++i) cycles = std::max(cycles, t[2 * i]), ns = std::max(ns, t[2 * i + 1]);
  const double bytes = 8192.0 * PITCH * sms.size();
  printf("{\"probe\":\"bandwidth\",\"path\":\"%s\",\"who\":\"%s\",\"sms\":%zu,\"row_bytes\":%d,\"level\":\"%s\",\"smem_kib\":%d,"
         "\"shared\":%d,\"bytes_per_cycle\":%.1f,\"gb_per_s\":%.0f}\n",
         PATHS[path], who, sms.size(), row_bytes, dram ? "dram" : "l2", kib, shared, bytes / cycles, bytes / ns);
}

int main(int argc, char**) {
  data = device_array<char>(TOTAL), spent = device_array<long long>(2 * MAX_SMS);
  const auto groups = gpcs();
  const Ints gpc = groups.back(), all = first(sm_count());
  if (argc > 1) {
    std::vector<Ints> sets = {gpc, all, Ints(gpc.begin(), gpc.begin() + 4), Ints(gpc.begin(), gpc.begin() + 8)};
    for (size_t i = 1; i < gpc.size(); i += 2) sets.push_back({gpc[0], gpc[i]});
    for (size_t i = 0; i + 1 < groups.size(); ++i) sets.push_back({gpc[0], groups[i][0]});
    for (const Ints& sms : sets) {
      run(TMA_LOAD, sms, {64, 128, 128, 1, true}, 130);
      printf("{\"probe\":\"merge\",\"sms\":%s,\"bytes_each\":%d}\n", json(sms).c_str(), 8192 * PITCH);
    }
    return cudaDeviceSynchronize();
  }
  for (Path path : {TMA_LOAD, CP_ASYNC, TMA_STORE, STORE})
    for (int row_bytes : {32, 64, 128, 256}) {
      measure(path, "sm", {0}, row_bytes, false), measure(path, "tpc", {0, 1}, row_bytes, false);
      measure(path, "gpc", gpc, row_bytes, false), measure(path, "all", all, row_bytes, false);
      measure(path, "all", all, row_bytes, true);
    }
  for (Path path : {TMA_LOAD, CP_ASYNC}) {
    for (int kib : {194, 226})
      for (int row_bytes : {64, 128}) measure(path, "sm", {0}, row_bytes, true, kib);
    for (int n : {4, 6, 8, 12, 16}) measure(path, "part of a gpc", Ints(gpc.begin(), gpc.begin() + n), 128, false);
    measure(path, "tpc", {0, 1}, 128, false, 200, true);
    measure(path, "gpc", gpc, 128, false, 200, true), measure(path, "all", all, 128, true, 200, true);
  }
}
