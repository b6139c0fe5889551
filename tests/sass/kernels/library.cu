// Arithmetic that gpusim only times. Each part ends with one store in each thread.

__device__ __forceinline__ void doubles(double* x) {
  double a = x[THREAD], b = x[THREAD + 32];
  x[THREAD] = a / b + sqrt(a) + rsqrt(b) + exp(a) + log(b) + pow(a, b) + sin(a) + fmod(a, b) +
              floor(b) + fmax(a, b) + (i64)a + (float)b;
}

__device__ __forceinline__ void floats(float* x) {
  float a = x[THREAD], b = x[THREAD + 32];
  x[THREAD] = powf(a, b) + tanhf(a) + erff(b) + log1pf(a) + fmodf(a, b) + atan2f(a, b) + tanf(b);
  printf("%f\n", a);
}

__device__ __forceinline__ void narrow(u32* x) {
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

__device__ __forceinline__ void products(double* out) {
  double x = out[0], y = out[1];
  u32 a = x, b = y;
  PTX("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%0}, {%1}, {%0, %1};" : "+d"(x), "+d"(y));
  PTX("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%0, %1}, {%0}, {%0, %1};"
      "mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f16.f16.f16.f16"
      " {%0, %1}, {%0, %1, %0, %1}, {%0, %1, %0, %1}, {%0, %1}, %0, 0;" : "+r"(a), "+r"(b));
  out[THREAD] = x + y + a + b;
}

KERNEL library(double* a, float* b, u32* c, double* d) {
  doubles(a);
  floats(b);
  narrow(c);
  products(d);
}
