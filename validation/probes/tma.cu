// Runs the TMA and wgmma cases that tma.py sends, one to a line, and prints the memory they leave.
// Every 16-bit word of a source holds its own index plus one.
#include <cuda_fp16.h>
#include <iostream>
#include "common.cuh"

enum Mode { LOAD, STORE, IM2COL_LOAD, IM2COL_STORE, IM2COL_ENCODE, WGMMA };
constexpr int WORDS = 32768, UNTOUCHED = 0xffff;
struct Case {
  long long mode, dtype, rank, address, dims[5], strides[4], box[5], steps[5], interleave, swizzle, fill;
  long long lower[3], upper[3], start[5], offsets[3], smem_offset, tx_bytes, descriptor, transposed;
};

#define COPY(text) \
  asm volatile(text ::"r"(tile), "l"(&map), "r"(bar), "r"((int)c.start[0]), "r"((int)c.start[1]), "r"((int)c.start[2]), \
               "r"((int)c.start[3]), "r"((int)c.start[4]), "h"((short)c.offsets[0]), "h"((short)c.offsets[1]), \
               "h"((short)c.offsets[2]) : "memory")
#define IN(n, kind, at) "cp.async.bulk.tensor." n ".shared::cluster.global" kind ".mbarrier::complete_tx::bytes [%0], [%1, {" at "}], [%2]"
#define OUT(n, kind, at) "cp.async.bulk.tensor." n ".global.shared::cta" kind ".bulk_group [%1, {" at "}], [%0];"
#define RANK(r, n, at) \
  if (c.rank == r && c.mode == LOAD) COPY(IN(n, "", at) ";"); \
  if (c.rank == r && c.mode == STORE) COPY(OUT(n, "", at));
#define PIXELS(r, n, at, by) \
  if (c.rank == r && c.mode == IM2COL_LOAD) COPY(IN(n, ".im2col", at) ", {" by "};"); \
  if (c.rank == r && c.mode == IM2COL_STORE) COPY(OUT(n, ".im2col_no_offs", at));

__global__ void copy(const __grid_constant__ CUtensorMap map, Case c, uint16_t* seen, int* completed) {
  extern __shared__ __align__(1024) uint16_t words[];
  const uint32_t tile = shared_address(words) + c.smem_offset, bar = shared_address(words + WORDS);
  const bool store = c.mode == STORE || c.mode == IM2COL_STORE;
  for (int i = threadIdx.x; i < WORDS; i += blockDim.x) words[i] = store ? i + 1 : UNTOUCHED;
  if (threadIdx.x == 0) bar_init(bar, 1), bar_expect(bar, c.tx_bytes);
  proxy_fence(), __syncthreads();
  if (threadIdx.x == 0) {
    RANK(1, "1d", "%3") RANK(2, "2d", "%3,%4") RANK(3, "3d", "%3,%4,%5") RANK(4, "4d", "%3,%4,%5,%6") RANK(5, "5d", "%3,%4,%5,%6,%7")
    PIXELS(3, "3d", "%3,%4,%5", "%8") PIXELS(4, "4d", "%3,%4,%5,%6", "%8,%9") PIXELS(5, "5d", "%3,%4,%5,%6,%7", "%8,%9,%10")
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    spin(100000);  // never a blocking wait: the byte count is what is being tested
    asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
                 : "=r"(*completed) : "r"(bar) : "memory");
  }
  __syncthreads();
  for (int i = threadIdx.x; i < WORDS; i += blockDim.x) seen[i] = words[i];
}

// A times the identity shows which word each element of A came from, ten bits at a time.
template <int TRANSPOSED>
__global__ void operand(Case c, uint16_t* seen) {
  extern __shared__ __align__(1024) uint16_t words[];
  __half *a = (__half*)words, *b = a + WORDS;
  const int t = threadIdx.x;
  for (int shift : {0, 10}) {
    __syncthreads();
    for (int i = t; i < WORDS; i += 128) a[i] = i >> shift & 1023;
    for (int i = t; i < 256; i += 128) b[i] = (int)(i / 64 % 3 == 0 && i % 8 == i / 8 % 8);
    proxy_fence(), __syncthreads();
    float d[8] = {};
    asm volatile("wgmma.fence.sync.aligned;"
                 "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, %8, %9, 0, 1, 1, %10, 0;"
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                 : "l"(c.descriptor + (shared_address(a) >> 4)), "l"(16ull << 32 | 8 << 16 | shared_address(b) >> 4), "n"(TRANSPOSED)
                 : "memory");
    for (int i = 0; i < 8; ++i) {
      uint16_t& word = seen[(t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8) * 16 + i / 4 * 8 + t % 4 * 2 + i % 2];
      word = (shift ? word : 0) + ((int)d[i] << shift);
    }
  }
}

bool encode(const Case& c, char* data, CUtensorMap* map) {
  cuuint64_t dims[5], strides[4];
  cuuint32_t box[5], steps[5];
  int lower[3], upper[3];
  std::copy_n(c.dims, 5, dims), std::copy_n(c.strides, 4, strides), std::copy_n(c.box, 5, box), std::copy_n(c.steps, 5, steps);
  std::copy_n(c.lower, 3, lower), std::copy_n(c.upper, 3, upper);
#define HEAD map, (CUtensorMapDataType)c.dtype, c.rank, data + c.address, dims, strides
#define TAIL steps, (CUtensorMapInterleave)c.interleave, (CUtensorMapSwizzle)c.swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE, (CUtensorMapFloatOOBfill)c.fill
  return !(c.mode <= STORE ? DRIVER(cuTensorMapEncodeTiled)(HEAD, box, TAIL) : DRIVER(cuTensorMapEncodeIm2col)(HEAD, lower, upper, box[0], box[1], TAIL));
}

int main() {
  uint16_t *data = device_array<uint16_t>(2 * WORDS), *seen = device_array<uint16_t>(WORDS);
  int* completed = device_array<int>(1);
  for (Case c;; fflush(stdout)) {
    for (size_t i = 0; i < sizeof c / 8; ++i)
      if (!(std::cin >> ((long long*)&c)[i])) return 0;
    CUtensorMap map;
    const bool accepted = c.mode == WGMMA || encode(c, (char*)data, &map), store = c.mode == STORE || c.mode == IM2COL_STORE;
    if (!accepted || c.mode == IM2COL_ENCODE) {
      printf("{\"accepted\":%s}\n", accepted ? "true" : "false");
      continue;
    }
    std::vector<uint16_t> source(WORDS, UNTOUCHED);
    if (!store) std::iota(source.begin(), source.end(), 1);
    cudaMemcpy(data, source.data(), 2 * WORDS, cudaMemcpyHostToDevice);
    if (c.mode == WGMMA) launch(c.transposed ? operand<1> : operand<0>, 1, 128, 2 * WORDS + 1024, 1, c, seen);
    else launch(copy, 1, 128, 2 * WORDS + 1024, 1, map, c, seen, completed);
    if (cudaError_t fault = cudaDeviceSynchronize()) return printf("{\"accepted\":true,\"fault\":\"%s\"}\n", cudaGetErrorName(fault)), 0;
    printf("{\"accepted\":true,\"completed\":%d,\"words\":%s}\n", fetch(completed, 1)[0],
           json(fetch(store ? data : seen, c.mode == WGMMA ? 1024 : WORDS)).c_str());
  }
}
