// Do a thread's narrow stores to one sector merge on their way to L2?
//   ncu --clock-control none --metrics lts__t_sectors_srcunit_tex_op_write.sum,gpu__time_duration.sum ./split_stores
// Every launch writes the same 16 MiB, or 524,288 sectors, PASSES neighbouring elements a thread.
#include <cstdint>

template <typename T, int PASSES> __global__ void split(T *out) {
  T *own = out + (blockIdx.x * 128ull + threadIdx.x) * PASSES;
#pragma unroll
  for (int i = 0; i < PASSES; i++) {
    if (sizeof(T) == 1) asm volatile("st.global.b8 [%0], %1;" ::"l"(own + i), "r"(i));
    if (sizeof(T) == 2) asm volatile("st.global.b16 [%0], %1;" ::"l"(own + i), "r"(i));
    if (sizeof(T) == 4) asm volatile("st.global.b32 [%0], %1;" ::"l"(own + i), "r"(i));
    if (sizeof(T) == 8) asm volatile("st.global.b64 [%0], %1;" ::"l"(own + i), "l"((uint64_t)i));
    asm volatile("bar.warp.sync -1;");  // or the assembler joins them
  }
}

template <typename T, int PASSES> void run(void *out) {
  split<T, PASSES><<<(16 << 20) / (128 * PASSES * sizeof(T)), 128>>>((T *)out);
}

int main() {
  void *out;
  cudaMalloc(&out, 16 << 20);
  run<uint8_t, 2>(out), run<uint8_t, 4>(out), run<uint8_t, 8>(out), run<uint8_t, 16>(out);
  run<uint16_t, 1>(out), run<uint16_t, 2>(out), run<uint16_t, 4>(out), run<uint16_t, 8>(out);
  run<uint32_t, 1>(out), run<uint32_t, 2>(out), run<uint32_t, 4>(out), run<uint64_t, 2>(out);
  return cudaDeviceSynchronize();
}
