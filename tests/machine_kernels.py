"""Small CUDA kernels as launches of machine code, for the tests of what is done with a run."""

import functools
import struct

import pytest

import gpusim
from gpusim.frontends.sass.constants import Shapes
from gpusim.frontends.sass.launch import Buffer, plan_launch

SOURCE = """
extern "C" __global__ void strided(const float* in, float* out, int stride) {
  __shared__ float tile[1024];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = in[i];
  tile[threadIdx.x * stride] = value;
  __syncthreads();
  out[i] = tile[threadIdx.x ^ 1];
}

extern "C" __global__ void summed(const float* in, float* out, int pitch) {
  __shared__ volatile float rows[1024];
  float sum = 0;
  for (int column = 0; column < 32; ++column) sum += rows[threadIdx.x * pitch + column];
  out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

extern "C" __global__ void filtered(const int* in, int* out, int) {
  if (in[threadIdx.x] == 0) return;
  out[threadIdx.x] = 1;
}

extern "C" __global__ void gathered(const int* in, int* out, int) {
  out[in[threadIdx.x]] = 1;
}

extern "C" __global__ void stuck(const int* in, int* out, int barriers) {
  asm volatile("bar.sync %0, 64;" :: "r"(1 + threadIdx.x / 32 % barriers));
  out[threadIdx.x] = 1;
}

extern "C" __global__ void copied(const int* in, int* out, int bytes) {
  __shared__ __align__(128) int tile[256];
  __shared__ unsigned long long full;
  unsigned to = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&full), done;
  if (threadIdx.x != 0) return;
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(barrier));
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;" :: "r"(barrier));
  asm volatile(
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
    :: "r"(to), "l"(in + bytes / 1024), "r"(bytes % 1024), "r"(barrier) : "memory");
  do {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0;"
                 "selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(barrier) : "memory");
  } while (!done);
  out[0] = tile[3];
}
"""


def line_of(code):
    """Return the `file:line` of the first line of SOURCE that holds some code."""
    return f"small.cu:{SOURCE[: SOURCE.index(code)].count(chr(10)) + 1}"


@functools.cache
def cubin(lines):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(SOURCE.encode(), b"small.cu", 0, [], [])
    options = [b"-arch=sm_90a", b"-lineinfo"] if lines else [b"-arch=sm_90a"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS
    code = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, code)
    return code


def launch(name, number=1, *, ctas=1, threads=32, lines=True, contents=None, size=None, smem=0):
    """Return a workload. Its buffers `in` and `out` have a word for each thread, or `size` B."""
    size = size or 4 * ctas * threads
    buffers = [Buffer("in", 1 << 40, size, contents), Buffer("out", 2 << 40, size)]
    parameters = [*(struct.pack("<Q", x.address) for x in buffers), struct.pack("<i", number)]
    shapes = Shapes((ctas, 1, 1), (threads, 1, 1), (1, 1, 1), smem)
    build = functools.partial(plan_launch, cubin(lines), name, shapes, parameters, buffers)
    return gpusim.Workload(name, build)
