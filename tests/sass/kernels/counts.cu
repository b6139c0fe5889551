KERNEL strided(const float* in, float* out, int stride) { out[THREAD] = in[THREAD * stride]; }

KERNEL looping(float* out, int trips) {
  float x = threadIdx.x;
#pragma unroll 1
  for (int i = 0; i < trips; i++) x = x * x + 1;
  out[THREAD] = x;
}

#define ACCESS(number, instruction) \
  if (which == number && offset >= 0) \
    PTX(instruction : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : "r"(SHARED(bytes + offset)) : "memory");

KERNEL banks(const int* offsets, u32* out, int which) {
  extern __shared__ __align__(128) u8 bytes[];
  int offset = offsets[THREAD];
  u32 x = THREAD, y = x, z = x, w = x;
  ACCESS(0, "ld.shared.u16 %0, [%4];")
  ACCESS(1, "ld.shared.u32 %0, [%4];")
  ACCESS(2, "ld.shared.v2.u32 {%0, %1}, [%4];")
  ACCESS(3, "ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];")
  ACCESS(4, "st.shared.v2.u32 [%4], {%0, %1};")
  ACCESS(5, "st.shared.v4.u32 [%4], {%0, %1, %2, %3};")
  ACCESS(6, "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];")
  out[THREAD] = x + y + z + w;
}

KERNEL divide(float* x) { x[THREAD] = x[THREAD] / x[THREAD + 32]; }
KERNEL sine(float* x) { x[THREAD] = sinf(x[THREAD]); }
KERNEL if_greater(float* x) {
  if (x[THREAD] > x[THREAD + 32]) x[THREAD] = 0;
}

KERNEL texture(u64 image, float* out) {
  PTX("{.reg .f32 y, z, w; tex.1d.v4.f32.s32 {%0, y, z, w}, [%1, {%2}];}" : "=f"(out[THREAD]) : "l"(image), "r"(THREAD));
}
