// Timing of one warp and of one scheduler: issue intervals, shared pipes, latencies, branches, queues and fences.
// The compiler picks the opcodes and their stall counts, so read the results beside the disassembly.
#include "common.cuh"

enum Op { NONE, FFMA, IMAD, IMAD_WIDE, IMAD_HI, IADD3, VIADD, LOP3, VIMNMX, FMNMX, F2FP, I2FP, HFMA2, HFMA2_BF16, HADD2_F32, DFMA,
          MUFU, F2I, I2F, POPC, UNIFORM, SHFL, REDUX, HMMA, LDS, LDSM, LDC, S2R, S2UR };
const char* const NAMES[] = {"", "FFMA", "IMAD", "IMAD.WIDE", "IMAD.HI", "IADD3", "VIADD", "LOP3", "VIMNMX", "FMNMX", "F2FP", "I2FP",
                             "HFMA2", "HFMA2.BF16", "HADD2.F32", "DFMA", "MUFU", "F2I", "I2F", "POPC", "uniform", "SHFL", "REDUX",
                             "HMMA.16816", "LDS", "LDSM", "LDC", "S2R", "S2UR"};
constexpr int TRIPS = 512, UNROLL = 128, CHAINS = 8;
struct Zeros { int words[960]; };  // a parameter, so that the compiler does not know them

// The registers of one chain of dependent instructions.
struct Chain {
  int x, uniform;
  long long wide;
  double real;
  float d[4];
  DEV void start(int seed, int same) { x = wide = real = d[0] = d[1] = d[2] = d[3] = seed, uniform = same; }
  DEV int sum() const { return x + uniform + wide + (wide >> 32) + real + d[0] + d[1] + d[2] + d[3]; }
};

#define ON_X(text) asm volatile(text : "+r"(c.x) : "r"(other.x), "r"(y))
// Extends a chain by one instruction. Operands from another chain keep the compiler from merging steps.
template <int OP>
DEV void step(Chain& c, const Chain& other, int y, const Zeros& zeros) {
  if (OP == FFMA) ON_X("fma.rn.f32 %0, %0, %2, %0;");
  if (OP == IMAD) ON_X("mad.lo.s32 %0, %0, %0, %2;");
  if (OP == IMAD_WIDE) asm volatile("{.reg .b32 a, b; mov.b64 {a, b}, %0; mul.wide.u32 %0, a, b;}" : "+l"(c.wide));
  if (OP == IMAD_HI) ON_X("mul.hi.u32 %0, %0, %2;");
  if (OP == IADD3) ON_X("{.reg .b32 t; add.s32 t, %0, %1; add.s32 %0, t, %2;}");
  if (OP == VIADD) ON_X("{.reg .b32 t; add.s32 t, %0, 77; xor.b32 %0, t, %2;}");  // with a LOP3, or the additions fold
  if (OP == LOP3) ON_X("lop3.b32 %0, %0, %1, %2, 0x6a;");
  if (OP == VIMNMX) ON_X("{min.s32 %0, %0, %1; max.u32 %0, %0, %2;}");  // two, or pairs merge
  if (OP == FMNMX) ON_X("min.f32 %0, %0, %1;");
  if (OP == F2FP) ON_X("cvt.rn.bf16x2.f32 %0, %0, %2;");
  if (OP == I2FP) ON_X("cvt.rn.f32.s32 %0, %0;");
  if (OP == HFMA2) ON_X("fma.rn.f16x2 %0, %0, %2, %0;");
  if (OP == HFMA2_BF16) ON_X("fma.rn.bf16x2 %0, %0, %2, %0;");
  if (OP == HADD2_F32) ON_X("{.reg .b16 a, b; mov.b32 {a, b}, %0; cvt.f32.f16 %0, b;}");
  if (OP == DFMA) asm volatile("fma.rn.f64 %0, %0, %0, %0;" : "+d"(c.real));
  if (OP == MUFU) ON_X("ex2.approx.ftz.f32 %0, %0;");
  if (OP == F2I) ON_X("cvt.rzi.ftz.s32.f32 %0, %0;");
  if (OP == I2F) ON_X("cvt.rp.f32.s32 %0, %0;");
  if (OP == POPC) ON_X("popc.b32 %0, %0;");
  if (OP == UNIFORM) c.uniform = c.uniform * c.uniform + other.uniform;
  if (OP == SHFL) ON_X("shfl.sync.idx.b32 %0, %0, %2, 31, -1;");
  if (OP == REDUX) ON_X("redux.sync.add.s32 %0, %0, -1;");
  if (OP == HMMA)
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
                 : "+f"(c.d[0]), "+f"(c.d[1]), "+f"(c.d[2]), "+f"(c.d[3]) : "r"(y));
  if (OP == LDS) ON_X("ld.volatile.shared.b32 %0, [%0 + 1024];");
  if (OP == LDSM) ON_X("{.reg .b32 a, b, c; ldmatrix.sync.aligned.m8n8.x4.shared.b16 {a, b, c, %0}, [%0 + 1024];}");
  if (OP == LDC) c.x = *(const int*)((const char*)zeros.words + c.x);
  if (OP == S2R) ON_X("{.reg .b32 t; mov.u32 t, %%warpid; xor.b32 %0, %0, t;}");
  if (OP == S2UR) c.x = c.x * c.x + sm_id();
}

// Warps of one scheduler do not finish together, so a run lasts from the first start to the last end.
struct Span { unsigned start, end; };
DEV void record(Span* spans, unsigned start, unsigned end, int sum) { spans[threadIdx.x] = {start, end}, spans[1024].end = sum; }
Span* const SPANS = device_array<Span>(1025);
template <class... P, class... A>
double cycles(void (*kernel)(P...), int warps, A... args) {
  for (int warm = 0; warm < 2; ++warm) launch(kernel, 1, 32 * warps, 32 << 10, 1, SPANS, args...);
  const auto spans = fetch(SPANS, 32 * warps);
  int begin = 0, end = 0;
  for (Span s : spans) begin = std::min(begin, (int)(s.start - spans[0].start)), end = std::max(end, (int)(s.end - spans[0].start));
  return end - begin;
}

// Runs `steps` rounds of the instructions A, B and C, on so many independent chains of each.
template <int WIDTH, int STEPS, int A, int B = NONE, int C = NONE>
__global__ __launch_bounds__(512) void rounds(Span* spans, int trips, const __grid_constant__ Zeros zeros) {
  extern __shared__ int shared[];
  shared[threadIdx.x] = 0;
  const int y = threadIdx.x * zeros.words[0];
  Chain a[WIDTH], b[WIDTH], c[WIDTH];
  for (int k = 0; k < WIDTH; ++k) {
    a[k].start(y * zeros.words[k + 1], zeros.words[k + 32]);
    b[k].start(y * zeros.words[k + 9], zeros.words[k + 40]);
    c[k].start(y * zeros.words[k + 17], zeros.words[k + 48]);
  }
  __syncthreads();
  const unsigned start = clock();
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
#pragma unroll
    for (int i = 0; i < STEPS; ++i) {
      const int k = i % WIDTH, next = (i + 3) % WIDTH;
      step<A>(a[k], a[next], y, zeros), step<B>(b[k], b[next], y, zeros), step<C>(c[k], c[next], y, zeros);
    }
  }
  const unsigned end = clock();
  int sum = 0;
  for (int k = 0; k < WIDTH; ++k) sum += a[k].sum() + b[k].sum() + c[k].sum();
  record(spans, start, end, sum);
}

template <int A, int B = NONE, int C = NONE>
void rate() {
  const auto per_round = [](int warps) { return cycles(rounds<CHAINS, UNROLL, A, B, C>, warps, TRIPS, Zeros{}) / (TRIPS * UNROLL); };
  printf("{\"probe\":\"rate\",\"ops\":\"%s %s %s\",\"lone_warp\":%.2f,\"per_scheduler\":%.2f}\n", NAMES[A], NAMES[B], NAMES[C],
         per_round(1), per_round(16) / 4);
}
template <int... A> void rates() { (rate<A>(), ...); }
template <int A, int... B> void mixes() { (rate<A, B>(), ...); }
template <int STEPS, int... A>
void latencies() {
  (printf("{\"probe\":\"latency\",\"op\":\"%s\",\"steps_a_trip\":%d,\"cycles\":%.2f}\n", NAMES[A], STEPS,
          cycles(rounds<1, STEPS, A>, 1, TRIPS, Zeros{}) / (TRIPS * STEPS)), ...);
}

enum Control { LOOP, EXITS, SKIPS, DIVERGENT_SKIPS, FENCE_CTA, FENCE_GPU, FENCE_ASYNC, CONTROLS };
const char* const CONTROL_NAMES[] = {"loop", "exits", "skips", "divergent_skips", "fence_cta", "fence_gpu", "fence_async"};

// With `on`, the skips are not taken and each fence follows a store.
template <int KIND>
__global__ void control(Span* spans, int trips, int on, int* data) {
  extern __shared__ int shared[];
  int x = threadIdx.x;
  const int lane_on = on * (threadIdx.x + 1);
  const unsigned start = clock();
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
#pragma unroll
    for (int i = 0; i < (KIND == LOOP ? 1 : 8); ++i) {
      asm volatile("mad.lo.s32 %0, %0, %0, %0;" : "+r"(x));
      if (KIND == EXITS && x == -7) goto done;
      if (KIND == SKIPS || KIND == DIVERGENT_SKIPS) {
#pragma unroll 1
        for (int j = 0; j < (KIND == SKIPS ? on : lane_on != 0 ? lane_on - threadIdx.x : 0); ++j)
          asm volatile("mad.lo.s32 %0, %0, %0, %0;" : "+r"(x));
      }
      if ((KIND == FENCE_CTA || KIND == FENCE_GPU) && on) data[threadIdx.x] = x;
      if (KIND == FENCE_ASYNC && on) shared[threadIdx.x] = x;
      if (KIND == FENCE_CTA) asm volatile("fence.acq_rel.cta;" ::: "memory");
      if (KIND == FENCE_GPU) asm volatile("fence.acq_rel.gpu;" ::: "memory");
      if (KIND == FENCE_ASYNC) proxy_fence();
    }
  }
done:
  record(spans, start, clock(), x);
}

template <int KIND = 0>
void controls(int* data) {
  for (int on : {0, 1})
    printf("{\"probe\":\"control\",\"kind\":\"%s\",\"on\":%d,\"cycles_a_trip\":%.1f}\n", CONTROL_NAMES[KIND], on,
           cycles(control<KIND>, 1, TRIPS, on, data) / TRIPS);
  if constexpr (KIND + 1 < CONTROLS) controls<KIND + 1>(data);
}

enum Access { L1_HIT, L2_HIT, STORE, SHARED };
const char* const ACCESS_NAMES[] = {"LDG L1", "LDG L2", "STG", "LDS"};

// Issues COUNT accesses of T a lane back to back. Times either the issue of the last burst, or all of them to their end.
// Lanes are `spread` elements apart. At 128 B each access takes 32 passes, so that the queue fills.
template <int KIND, class T, int COUNT>
__global__ void burst(Span* spans, int trips, bool whole, int spread, int zero, T* data) {
  extern __shared__ __align__(16) int shared[];
  const unsigned begin = clock();
  unsigned start, end;
  const int own = KIND == L2_HIT || KIND == STORE ? threadIdx.x / 32 * 2048 : 0;  // or the requests of warps merge
  int sum = 0;
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
    const int lane = own + threadIdx.x % 32 * spread + sum * zero;
    T values[COUNT] = {}, stored;
    for (int word = 0; word < sizeof(T) / 4; ++word) ((int*)&stored)[word] = lane + trip + word;
    if (!whole) spin(20000);
    start = clock();
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      if (KIND == L1_HIT) values[i] = __ldca(data + lane + 32 * i);
      if (KIND == L2_HIT) values[i] = __ldcg(data + lane + 32 * i);
      if (KIND == STORE) __stcg(data + lane + 32 * i, stored);
      if (KIND == SHARED) values[i] = ((T*)shared)[lane + 32 * i];
    }
    end = clock();
#pragma unroll
    for (const T& value : values)
      for (int word = 0; word < sizeof(T) / 4; ++word) sum ^= ((const int*)&value)[word];
  }
  record(spans, whole ? begin : start, end, sum);
}

template <int KIND, class T, int... COUNT>
void bursts(void* data) {
  for (int spread : {1, 128 / (int)sizeof(T)}) {
    const Ints issue = {(int)cycles(burst<KIND, T, COUNT>, 1, 3, false, spread, 0, (T*)data)...};
    const double each = cycles(burst<KIND, T, 16>, 16, TRIPS, true, spread, 0, (T*)data) / (TRIPS * 16 * 16);
    printf("{\"probe\":\"burst\",\"access\":\"%s\",\"lane_bytes\":%zu,\"spread\":%d,\"counts\":%s,\"issue_cycles\":%s,\"sm_interval\":%.2f}\n",
           ACCESS_NAMES[KIND], sizeof(T), spread, json(Ints{COUNT...}).c_str(), json(issue).c_str(), each);
  }
}
template <int... KIND>
void queues(void* data) {
  (bursts<KIND, int, 1, 2, 4, 6, 8, 12, 16, 24, 32, 48>(data), ...);
  (bursts<KIND, int4, 1, 2, 4, 6, 8, 12, 16, 24, 32, 48>(data), ...);
}

// Times a read in every 32 bytes of some parameters, and then a second read in each. INDEXED reads are LDCs, and the others ULDCs.
template <bool INDEXED>
__global__ void parameters(const __grid_constant__ Zeros zeros, int* times) {
  int x = threadIdx.x >> 5;
  long long at[65];
#pragma unroll
  for (int i = 0; i < 64; ++i) {
    at[i] = clock64();
    x = x * x + zeros.words[252 + i % 32 * 8 + i / 32 * 4 + (INDEXED ? x : 0)];
  }
  at[64] = clock64();
  for (int i = 0; i < 64; ++i) times[i] = at[i + 1] - at[i] + x;
}

int main() {
  rates<FFMA, IMAD, IMAD_WIDE, IMAD_HI, IADD3, VIADD, LOP3, VIMNMX, FMNMX, F2FP, I2FP, HFMA2, HFMA2_BF16, HADD2_F32, DFMA, MUFU, F2I,
        I2F, POPC, UNIFORM, SHFL, REDUX, HMMA>();
  mixes<LOP3, FFMA, IMAD, IMAD_WIDE, IADD3, VIMNMX, FMNMX, F2FP, I2FP, HFMA2, DFMA, UNIFORM>();
  mixes<IMAD, FFMA, IMAD_WIDE, VIADD, F2FP, I2FP, HFMA2, HADD2_F32, DFMA>();
  mixes<MUFU, F2I, I2F, POPC, F2FP, SHFL, DFMA>();
  mixes<HMMA, FFMA, HFMA2, HFMA2_BF16, DFMA>();
  mixes<HFMA2, FFMA, DFMA>();
  rate<FFMA, IMAD, LOP3>();
  latencies<32, FFMA, IMAD_WIDE, MUFU, F2I, I2F, POPC, DFMA, SHFL, REDUX, HMMA, LDS, LDSM, LDC>();
  latencies<1, FFMA, S2R, S2UR>();
  int* data = device_array<int>(1 << 20);
  controls(data);
  queues<L1_HIT, L2_HIT, STORE, SHARED>(data);
  for (int run = 0; run < 4; ++run) {
    launch(run % 2 ? parameters<true> : parameters<false>, 1, 32, 0, 1, Zeros{}, data);
    printf("{\"probe\":\"parameters\",\"indexed\":%d,\"cycles\":%s}\n", run % 2, json(fetch(data, 64)).c_str());
  }
}
