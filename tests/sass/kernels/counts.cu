KERNEL strided(const float* in, float* out, int stride) { out[THREAD] = in[THREAD * stride]; }

KERNEL looping(float* out, int trips) {
  float x = threadIdx.x;
#pragma unroll 1
  for (int i = 0; i < trips; i++) x = x * x + 1;
  out[THREAD] = x;
}

#define BANKS(name, instruction) \
  KERNEL name(const int* offsets, u32* out) { \
    extern __shared__ __align__(128) u8 bytes[]; \
    int offset = offsets[THREAD]; \
    u32 x = THREAD, y = x, z = x, w = x; \
    if (offset >= 0) \
      PTX(instruction : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : "r"(SHARED(bytes + offset)) : "memory"); \
    out[THREAD] = x + y + z + w; \
  }
BANKS(ld_b16, "ld.shared.u16 %0, [%4];")
BANKS(ld_b32, "ld.shared.u32 %0, [%4];")
BANKS(ld_b64, "ld.shared.v2.u32 {%0, %1}, [%4];")
BANKS(ld_b128, "ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];")
BANKS(st_b64, "st.shared.v2.u32 [%4], {%0, %1};")
BANKS(st_b128, "st.shared.v4.u32 [%4], {%0, %1, %2, %3};")
BANKS(ldmatrix_x4, "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];")

KERNEL divide(float* x) { x[THREAD] = x[THREAD] / x[THREAD + 32]; }
KERNEL sine(float* x) { x[THREAD] = sinf(x[THREAD]); }
KERNEL if_greater(float* x) {
  if (x[THREAD] > x[THREAD + 32]) x[THREAD] = 0;
}

KERNEL doubles(double* x) {
  double a = x[THREAD], b = x[THREAD + 32];
  x[THREAD] = a / b + sqrt(a) + rsqrt(b) + exp(a) + log(b) + pow(a, b) + sin(a) + fmod(a, b) +
              floor(b) + fmax(a, b) + (i64)a + (float)b;
}

KERNEL floats(float* x) {
  float a = x[THREAD], b = x[THREAD + 32];
  x[THREAD] = powf(a, b) + tanhf(a) + erff(b) + log1pf(a) + fmodf(a, b) + atan2f(a, b) + tanf(b);
  printf("%f\n", a);
}

KERNEL narrow(u32* x) {
  u32 a = x[THREAD], b = x[THREAD + 32];
  PTX("{.reg .b16 h, l; .reg .f32 f; .reg .pred p, q;"
      "fma.rn.f16x2 %0, %0, %1, %0; add.bf16x2 %0, %0, %1; max.f16x2 %0, %0, %1;"
      "ex2.approx.f16x2 %0, %0; tanh.approx.bf16x2 %0, %0; set.lt.f16x2.f16x2 %0, %0, %1;"
      "setp.gt.bf16x2 p|q, %0, %1; @p neg.f16x2 %0, %0; @q abs.bf16x2 %0, %0;"
      "cvt.rn.satfinite.e4m3x2.f16x2 h, %0; cvt.rn.f16x2.e5m2x2 %0, h; mov.b32 {h, l}, %0;"
      "cvt.f32.bf16 f, h; cvt.rn.satfinite.e5m2x2.f32 h, f, f; cvt.rni.s32.f16 %0, h;"
      "cvt.rn.f16.s32 h, %0; cvt.f32.f16 f, h; cvt.rna.tf32.f32 %0, f;"
      "cvt.pack.sat.s8.s32.b32 %0, %0, %1, %1; cvt.sat.u8.s32 %0, %0;"
      "movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;"
      "red.global.add.noftz.bf16x2 [%2], %0; red.global.add.v4.f32 [%2], {f, f, f, f};}"
      : "+r"(a) : "r"(b), "l"(x));
  x[THREAD] = __vaddus4(a, b) + __vmaxs2(a, b) + __vabsdiffu4(a, b) + __syncthreads_count(a);
}

KERNEL products(double* out) {
  double x = out[0], y = out[1];
  u32 a = x, b = y;
  PTX("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%0}, {%1}, {%0, %1};" : "+d"(x), "+d"(y));
  PTX("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%0, %1}, {%0}, {%0, %1};"
      "mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f16.f16.f16.f16"
      " {%0, %1}, {%0, %1, %0, %1}, {%0, %1, %0, %1}, {%0, %1}, %0, 0;" : "+r"(a), "+r"(b));
  out[THREAD] = x + y + a + b;
}

KERNEL texture(u64 image, float* out) {
  PTX("{.reg .f32 y, z, w; tex.1d.v4.f32.s32 {%0, y, z, w}, [%1, {%2}];}" : "=f"(out[THREAD]) : "l"(image), "r"(THREAD));
}
