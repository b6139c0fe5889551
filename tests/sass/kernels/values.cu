// Values that pass through memory, divergent code and barriers. Each CTA has 64 threads.

__constant__ short squares[8] = {0, -1, 4, -9, 16, -25, 36, -49};
__device__ u32 primes[4] = {2, 3, 5, 7};

KERNEL memory(CHECKED(u32), u32* zeros) {
  __shared__ __align__(16) u32 words[256];
  __shared__ u32 cells[4];
  int row = 0, t = threadIdx.x;
  u32 a = in[t];
  words[t] = a;
  if (t < 4) cells[t] = 0;
  __syncthreads();
  EXPECT(words[63 - t]);
  EXPECT(((signed char*)words)[t]);
  EXPECT(((u64*)words)[t / 2]);
  EXPECT(((const u16*)in)[t]);
  EXPECT(*(t / 32 ? words + 1 : in + 2));
  EXPECT(squares[a % 8]);
  EXPECT(primes[a % 4]);
  u32 own[16];
  for (int i = 0; i < 16; i++) own[(i + a) % 16] = i;
  EXPECT(own[t % 16]);

  atomicAdd(cells, a);
  atomicMin((int*)cells + 1, (int)a);
  atomicAdd(cells + 2 + a % 2, 1);
  atomicXor(zeros, a);
  __syncthreads();
  EXPECT(cells[0]);
  EXPECT((int)cells[1]);
  EXPECT(cells[3]);
  EXPECT(atomicOr(zeros, 0));
  EXPECT(atomicCAS(words + t, t % 2 ? a : ~a, 5));
  EXPECT(atomicExch(words + t, 0));
  atomicCAS(zeros + 1 + t, t % 2, a);
  EXPECT(atomicInc(zeros + 1 + t, 9));

  PTX("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
      ::"r"(SHARED(words + 4 * t)), "l"(in + 4 * (t % 16)), "r"(t < 48 ? 16 : 0) : "memory");
  __syncthreads();
  EXPECT(words[4 * t + 3]);
  PTX("cp.async.ca.shared.global [%0], [%1], 8, 4; cp.async.wait_all;"
      ::"r"(SHARED(words + 4 * t)), "l"(in + 2) : "memory");
  EXPECT(words[4 * t]);

  u32 third, last;
#if __CUDA_ARCH__ >= 1000
  PTX("ld.global.v8.u32 {_, _, %0, _, _, _, _, %1}, [%2];" : "=r"(third), "=r"(last) : "l"(in + t / 8 * 8));
#else
  third = in[t / 8 * 8 + 2], last = in[t / 8 * 8 + 7];
#endif
  EXPECT(third - last);
}

KERNEL matrices(CHECKED(u32)) {
  __shared__ __align__(16) u32 words[64], stored[128];
  int row = 0, t = threadIdx.x, lane = t % 32;
  u32 a = in[t], first, second;
  words[t] = a;
  PTX("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};"
      ::"r"(SHARED(stored + t / 32 * 64 + 4 * (15 - lane % 16))), "r"(a), "r"(~a) : "memory");
  __syncthreads();
  PTX("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
      : "=r"(first), "=r"(second) : "r"(SHARED(words + 4 * (5 * lane % 16))) : "memory");
  EXPECT(first);
  EXPECT(second);
  EXPECT(stored[64 + t]);
}

__device__ __noinline__ u32 steps(u32 n) {
  u32 count = 0;
  for (; n > 1; count++) n = n % 2 ? 3 * n + 1 : n / 2;
  return count;
}

KERNEL control(CHECKED(u32)) {
  __shared__ u32 words[64];
  int row = 0, t = threadIdx.x;
  u32 a = in[t], value = 0;
  EXPECT(t % 3 ? steps(a % 32) : steps(t) + 1);
  EXPECT(__activemask());
  for (int i = 0; i < 64; i++) {
    if (in[i] % 4 == 0) continue;
    if (in[i] % 16 == t % 16) break;
    value++;
  }
  EXPECT(value);
#define CASE(n) case n: value = steps(n + 20) + in[n]; break;
  switch (a % 13) {
    CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11)
    default: value = 0;
  }
  EXPECT(value);
  PTX("{targets: .branchtargets A, B, C; brx.idx %1, targets;"
      "A: add.u32 %0, %0, 1; B: add.u32 %0, %0, 2; C: add.u32 %0, %0, 4;}" : "+r"(value) : "r"(a % 3));
  EXPECT(value);
  words[t] = a;
  PTX("bar.sync %0, %1;" ::"r"(in[0] % 4), "r"(blockDim.x) : "memory");
  EXPECT(words[t ^ 32]);
}

KERNEL mbarriers(CHECKED(u32)) {
  __shared__ __align__(16) u32 words[64];
  __shared__ u64 barrier, other;
  int row = 0, t = threadIdx.x;
  if (t == 0) init(&barrier, 64), init(&other, 3);
  __syncthreads();

  // This is how cuda::barrier arrives and waits: with a token, and after its cp.asyncs.
  PTX("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(SHARED(words + t)), "l"(in + t) : "memory");
  PTX("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(SHARED(&barrier)) : "memory");
  PTX("{.reg .b64 token; .reg .pred p; mbarrier.arrive.shared.b64 token, [%0];"
      "again: mbarrier.test_wait.shared.b64 p, [%0], token; @!p bra again;}"
      ::"r"(SHARED(&barrier)) : "memory");
  EXPECT(words[63 - t]);

#define STEP(instruction) \
  __syncthreads(); \
  if (t == 0) PTX(instruction ::"r"(SHARED(&other)) : "memory"); \
  __syncthreads(); \
  EXPECT(is_over(&other, 0));
  STEP("mbarrier.expect_tx.shared.b64 [%0], 48;")
  STEP("mbarrier.arrive.shared.b64 _, [%0], 2;")
  STEP("mbarrier.arrive_drop.shared.b64 _, [%0];")
  STEP("mbarrier.complete_tx.shared.b64 [%0], 48;")
  STEP("mbarrier.arrive.shared.b64 _, [%0];")
  STEP("mbarrier.arrive.shared.b64 _, [%0];")

  // Each of four lanes copies a quarter.
  arrive_expecting(&barrier, 4);
  if (t < 4)
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 64, [%2];"
        ::"r"(SHARED(words + 16 * t)), "l"(in + 48 - 16 * t), "r"(SHARED(&barrier)) : "memory");
  wait(&barrier, 1);
  EXPECT(__activemask());
  EXPECT(words[t]);
}

KERNEL clusters(CHECKED(u32)) {
  __shared__ __align__(16) u32 words[64], sent[64], copied[64];
  __shared__ u64 barrier;
  int row = 0, t = threadIdx.x;
  u32 rank, value;
  PTX("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  PTX("mov.u32 %0, %%clusterid.x;" : "=r"(value));
  EXPECT(2 * value + rank);
  words[t] = in[t] + blockIdx.x;
  if (t == 0) init(&barrier, 1);
  cluster_sync();
  PTX("ld.shared::cluster.u32 %0, [%1];" : "=r"(value) : "r"(in_rank(words + t, rank ^ 1)) : "memory");
  EXPECT(value);

  if (t == 0) arrive_expecting(&barrier, 256);
  PTX("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
      ::"r"(in_rank(sent + t, rank ^ 1)), "r"(THREAD), "r"(in_rank(&barrier, rank ^ 1)) : "memory");
  wait(&barrier, 0);
  EXPECT(sent[t]);
  cluster_sync();

  if (t == 0) arrive_expecting(&barrier, 256);
  PTX("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%0], 7, [%1];"
      ::"r"(in_rank(sent + t, rank ^ 1)), "r"(in_rank(&barrier, rank ^ 1)) : "memory");
  wait(&barrier, 1);
  EXPECT(sent[t]);
  cluster_sync();

  if (t == 0) arrive_expecting(&barrier, 256);
#if __CUDA_ARCH__ < 1200
  if (t == 0 && rank == 0)
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1], 256, [%2], %3;"
        ::"r"(SHARED(copied)), "l"(in), "r"(SHARED(&barrier)), "h"((u16)3) : "memory");
#else
  if (t == 0)
    PTX("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];"
        ::"r"(SHARED(copied)), "l"(in), "r"(SHARED(&barrier)) : "memory");
#endif
  wait(&barrier, 0);
  EXPECT(copied[t]);
  cluster_sync();
}

// CTAs draw items from a counter, and then meet at a barrier of the whole grid.
KERNEL work(CHECKED(u32), u32* zeros) {
  __shared__ u32 item;
  int row = 0;
  while (true) {
    if (threadIdx.x == 0) item = atomicAdd(zeros, 1);
    __syncthreads();
    u32 mine = item;
    __syncthreads();
    if (mine >= 64) break;
    if (threadIdx.x == mine) atomicAdd(zeros + 1, in[mine]);
  }
  if (threadIdx.x == 0) {
    __threadfence();
    atomicAdd(zeros + 2, 1);
    while (((volatile u32*)zeros)[2] < gridDim.x) {}
  }
  __syncthreads();
  EXPECT(((volatile u32*)zeros)[0]);
  EXPECT(((volatile u32*)zeros)[1]);
}
