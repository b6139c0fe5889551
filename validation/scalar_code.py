"""Counts the instructions behind the rule for scalar code in the built-in kernels. Needs no GPU.

    python scalar_code.py

Each kernel below is compiled for sm_90 with 2 and with 6 of one thing. The difference in length
gives what each one costs. It prints the three keys of the arch file's [issue] section.
"""

from gpusim import load_arch
from gpusim.frontends.cuda.source import Source
from gpusim.frontends.sass.listing import disassemble

FEW, MANY = 2, 6
KERNELS = {
    "tensor_instructions": """
        struct Tensors { const float *base[N]; int pitch[N]; };
        extern "C" __global__ void kernel(Tensors tensors) {
          float sum = 0;
          for (int i = 0; i < N; i++)
            sum += tensors.base[i][(size_t)blockIdx.x * tensors.pitch[i] + threadIdx.x];
          if (sum == 1) __trap();
        }""",
    "division_instructions": """
        struct Sizes { unsigned size[N]; };
        extern "C" __global__ void kernel(Sizes sizes) {
          unsigned index = blockIdx.x;
          for (int i = 0; i < N; i++) index /= sizes.size[i];
          if (index == 1) __trap();
        }""",
    "signal_instructions": """
        struct Rings { int stages[N]; int trips; };
        extern "C" __global__ void kernel(Rings rings) {
          __shared__ unsigned long long barriers[N][8];
          int stage[N] = {}, phase[N] = {};
          #pragma unroll 1
          for (int trip = 0; trip < rings.trips; trip++)
            #pragma unroll
            for (int i = 0; i < N; i++) {
              unsigned at = __cvta_generic_to_shared(&barriers[i][stage[i]]);
              asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(phase[i]));
              if (++stage[i] == rings.stages[i]) stage[i] = 0, phase[i] ^= 1;
            }
        }""",
}


def length(source, count):
    """Count a kernel's instructions, without the padding at its end."""
    binary = Source(f"#define N {count}\n{source}", None, "kernel", ()).binary(load_arch("h100"))
    return sum(x.opcode != "NOP" for x in disassemble(binary.cubin, binary.kernel).instructions)


def counts():
    """Return what each thing costs beyond the instructions that a trace has ops for."""
    load_and_add = load_arch("h100").issue.memory_instructions + 1
    traced = {"tensor_instructions": load_and_add, "signal_instructions": 1}
    return {
        key: (length(source, MANY) - length(source, FEW)) / (MANY - FEW) - traced.get(key, 0)
        for key, source in KERNELS.items()
    }


if __name__ == "__main__":
    for key, count in counts().items():
        print(f"{key} = {count:g}")
