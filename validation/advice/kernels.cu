// The CUDA kernels of the advice cases. Their arguments make each of them slow or fast.

template <int PITCH>
__global__ void transpose(const float* in, float* out, int side) {
  __shared__ float tile[32][PITCH];
  int x = blockIdx.x * 32, y = blockIdx.y * 32;
  for (int row = threadIdx.y; row < 32; row += 8)
    tile[row][threadIdx.x] = in[(y + row) * side + x + threadIdx.x];
  __syncthreads();
  for (int row = threadIdx.y; row < 32; row += 8)
    out[(x + row) * side + y + threadIdx.x] = tile[threadIdx.x][row];
}

template <int PITCH>
__global__ void row_norms(const float* in, float* out) {
  __shared__ float rows[128][PITCH];
  for (int at = threadIdx.x; at < 128 * 64; at += 128)
    rows[at / 64][at % 64] = in[blockIdx.x * 128 * 64 + at];
  __syncthreads();
  volatile float* own = rows[threadIdx.x];
  float mean = 0, squares = 0;
  for (int column = 0; column < 64; ++column) mean += own[column] / 64;
  for (int column = 0; column < 64; ++column) {
    float centred = own[column] - mean;
    squares += centred * centred;
  }
  out[blockIdx.x * 128 + threadIdx.x] = squares;
}

template <int ALONG_ROWS>
__global__ void add_matrices(const float* a, const float* b, float* out, int side) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  int at = ALONG_ROWS ? y * side + x : x * side + y;
  out[at] = a[at] + b[at];
}

template <int ALONG_ROWS>
__global__ void product(const float* a, const float* b, float* c, int side) {
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
  int row = ALONG_ROWS ? y : x, column = ALONG_ROWS ? x : y;
  float total = 0;
  for (int k = 0; k < side; ++k) total += a[row * side + k] * b[k * side + column];
  c[row * side + column] = total;
}

template <typename Piece>
__global__ void copy_pieces(const void* in, void* out) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  ((Piece*)out)[at] = ((const Piece*)in)[at];
}

template <int SHUFFLE>
__global__ void column_totals(const float* in, float* out) {
  __shared__ float totals[8];
  float value = in[blockIdx.x * 256 + threadIdx.x];
  if (!SHUFFLE) {
    atomicAdd(out + threadIdx.x % 8, value);
    return;
  }
  if (threadIdx.x < 8) totals[threadIdx.x] = 0;
  value += __shfl_xor_sync(~0u, value, 8);
  value += __shfl_xor_sync(~0u, value, 16);
  __shared__ float parts[8][8];
  if (threadIdx.x % 32 < 8) parts[threadIdx.x / 32][threadIdx.x % 8] = value;
  __syncthreads();
  if (threadIdx.x >= 8) return;
  for (int warp = 0; warp < 8; ++warp) totals[threadIdx.x] += parts[warp][threadIdx.x];
  atomicAdd(out + threadIdx.x, totals[threadIdx.x]);
}

template <int CTAS>
__global__ void __launch_bounds__(256, CTAS) polynomials(const float* in, float* out, int trips) {
  int at = blockIdx.x * 256 + threadIdx.x;
  float x = in[at], terms[48];
#pragma unroll
  for (int term = 0; term < 48; ++term) terms[term] = x + term;
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
#pragma unroll
    for (int term = 0; term < 48; ++term) terms[term] = terms[term] * x + terms[(term + 1) % 48];
  }
  float total = 0;
#pragma unroll
  for (int term = 0; term < 48; ++term) total += terms[term];
  out[at] = total;
}

template <int AHEAD>
__global__ void strided_sum(const float4* in, float* out, int count) {
  int threads = gridDim.x * blockDim.x, own = blockIdx.x * blockDim.x + threadIdx.x;
  float total = 0;
#pragma unroll 1
  for (int at = own; at < count; at += AHEAD * threads) {
    float4 values[AHEAD];
#pragma unroll
    for (int step = 0; step < AHEAD; ++step) values[step] = in[at + step * threads];
#pragma unroll
    for (int step = 0; step < AHEAD; ++step)
      total += values[step].x + values[step].y + values[step].z + values[step].w;
  }
  out[own] = total;
}
