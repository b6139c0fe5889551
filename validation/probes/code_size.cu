// How much code the instruction caches hold: the time of a loop against the size of its body.
#include "common.cuh"

constexpr int INSTRUCTION_BYTES = 16, TRIPS = 40;

template <int KIB>
__global__ void long_loop(float* result, float y, int trips) {
  float x[8] = {y};
  long long start = 0;
#pragma unroll 1
  for (int trip = 0; trip <= trips; ++trip) {
    if (trip == 1) start = clock64();
#pragma unroll
    for (int i = 0; i < KIB * 1024 / INSTRUCTION_BYTES; ++i) asm volatile("fma.rn.f32 %0, %0, %1, %1;" : "+f"(x[i % 8]) : "f"(y));
  }
  result[0] = clock64() - start;
  for (int i = 0; i < 8; ++i) result[1 + i] = x[i];
}

template <int KIB>
void measure() {
  float* result = device_array<float>(16);
  for (int ctas : {1, sm_count()}) {
    launch(long_loop<KIB>, ctas, 128, ONE_PER_SM, 1, result, 1.0f, TRIPS);
    printf("{\"probe\":\"code_size\",\"kib\":%d,\"ctas\":%d,\"cycles_per_instruction\":%.2f}\n", KIB, ctas,
           fetch(result, 1)[0] / TRIPS / (KIB * 1024 / INSTRUCTION_BYTES));
  }
}

template <int... KIB>
void measure_each() { (measure<KIB>(), ...); }

int main() { measure_each<16, 48, 96, 120, 136, 160, 192, 256>(); }
