// Register pressure. Each thread keeps LIVE values and updates all of them on every trip, under an
// occupancy target that caps its registers. With INDEXED they are a local array instead. Build:
//   nvcc -O3 -gencode=arch=compute_90a,code=sm_90a -shared -Xcompiler -fPIC ladder.cu -o ladder.so
#include <cuda_runtime.h>

template <int LIVE, int MIN_CTAS, bool INDEXED>
__global__ void __launch_bounds__(256, MIN_CTAS) ladder(const float* in, float* out, int trips, int turn) {
  const int thread = blockIdx.x * 256 + threadIdx.x;
  const float x = in[thread];
  float v[LIVE], sum = 0;
#pragma unroll
  for (int j = 0; j < LIVE; ++j) v[j] = x + j;
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
#pragma unroll
    for (int j = 0; j < LIVE; ++j) {
      float& value = v[INDEXED ? j + turn * trip : j];
      value = value * x + x;
    }
  }
#pragma unroll
  for (int j = 0; j < LIVE; ++j) sum += v[j];
  out[thread] = sum;
}

template <int LIVE = 8>
int start(float* in, float* out, int ctas, int trips, int live, int min_ctas, int indexed) {
  if (live == LIVE) {
    auto kernel = indexed ? ladder<LIVE, 4, true> : min_ctas == 2 ? ladder<LIVE, 2, false> : min_ctas == 3 ? ladder<LIVE, 3, false> : ladder<LIVE, 4, false>;
    kernel<<<ctas, 256>>>(in, out, trips, 0);
    return cudaGetLastError();
  }
  if constexpr (LIVE < 192) return start<LIVE + 8>(in, out, ctas, trips, live, min_ctas, indexed);
  return -1;
}
extern "C" int run_ladder(float* in, float* out, int ctas, int trips, int live, int min_ctas, int indexed) {
  return start(in, out, ctas, trips, live, min_ctas, indexed);
}
