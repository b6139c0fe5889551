"""Forms of machine code that closed libraries use, and compilers seldom make."""

import numpy as np
import pytest
from sass_support import cubin, launch
from support import measured

import gpusim
from gpusim.trace import ops

SOURCE = """
__device__ unsigned shared(const void *p) { return __cvta_generic_to_shared(p); }
__device__ bool is_over(unsigned barrier) {
    unsigned over;
    asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0;"
                 "selp.u32 %0, 1, 0, p;}" : "=r"(over) : "r"(barrier) : "memory");
    return over;
}

// Lane i tests mbarrier i, whose first phase must be over exactly if bit i of `over` is set.
extern "C" __global__ void each_lane(unsigned arriving, unsigned over) {
    __shared__ unsigned long long barriers[8];
    if (threadIdx.x == 0)
        for (int i = 0; i < 8; ++i) {
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared(barriers + i)));
            if (arriving >> i & 1)
                asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared(barriers + i)));
        }
    __syncthreads();
    if (is_over(shared(barriers + threadIdx.x % 8)) != (over >> threadIdx.x % 8 & 1)) __trap();
}

// Lane i of the first CTA writes to the CTA of rank i.
extern "C" __global__ void each_rank(int expected) {
    __shared__ int word;
    unsigned remote;
    if (blockIdx.x == 0 && threadIdx.x < 4) {
        asm("mapa.shared::cluster.u32 %0, %1, %2;"
            : "=r"(remote) : "r"(shared(&word)), "r"(threadIdx.x));
        asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(remote), "r"(threadIdx.x + 5));
    }
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    if (word != blockIdx.x + expected) __trap();
}

// Warps arrive in the order 0, 4, 1, 5, 2, 6, 3, 7.
extern "C" __global__ void one_barrier(float *out) {
    float d[4] = {};
    int warp = threadIdx.x / 32;
    for (long long start = clock(); clock() - start < (warp % 4 * 2 + warp / 4) * 500;) {}
    asm volatile("bar.sync 1, 128; wgmma.fence.sync.aligned;"
                 "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
                 "{%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(0ull) : "memory");
    if (warp == 0 && clock() < 3000) __trap();  // Warp 3 arrives after 3,000 cycles.
    out[threadIdx.x] = d[0];
}

extern "C" __global__ void nothing() {}
extern "C" __global__ void triggering() { asm volatile("griddepcontrol.launch_dependents;"); }
"""


def run(name, *arguments, **shapes):
    return launch(cubin(SOURCE, "h100"), name, "h100", *arguments, **shapes)


def test_each_lane_can_test_another_mbarrier():
    run("each_lane", 0b1011_0010, 0b1011_0010)
    with pytest.raises(gpusim.KernelError, match="traps"):
        run("each_lane", 0b1011_0010, 0)


def test_an_mbarrier_can_start_in_an_odd_phase():
    trace = run("each_lane", 0, 0)._launches[0].trace
    role = trace.roles["main"]
    program = [
        op.model_copy(update={"parity": 1 << 31}) if op.op == "mbarrier_init" else op
        for op in role.program
    ]
    assert any(isinstance(op, ops.MbarrierUpdate) for op in program)
    odd = trace.model_copy(update={"roles": {"main": role.model_copy(update={"program": program})}})
    with pytest.raises(gpusim.KernelError, match="traps"):
        gpusim.simulate(odd)


def test_each_lane_can_write_to_another_cta():
    run("each_rank", 5, grid=4, cluster=4)
    with pytest.raises(gpusim.KernelError, match="traps"):
        run("each_rank", 6, grid=4, cluster=4)


def test_a_wgmma_waits_for_its_own_warpgroup_at_a_shared_barrier():
    assert run("one_barrier", np.zeros(256, "float32"), block=256).flops == 2 * 2 * 64 * 8 * 16


@pytest.mark.parametrize("name", ["nothing", "triggering"])
def test_ctas_are_dispatched_at_the_measured_rate(name):
    rows = [x for x in measured("triggers") if x["triggers"] == (name == "triggering")]
    few, many = (run(name, grid=grid, block=64).time_us for grid in (5000, 15000))
    assert (many - few) * 1e3 / 10000 == pytest.approx(rows[0]["ns_per_cta"], rel=0.03)


def test_code_beyond_the_instruction_caches_is_warned_of(h100):
    fits = h100.sm.code_bytes >> 10
    rows = [x for x in measured("code_size") if x["ctas"] == 1]
    assert all((x["cycles_per_instruction"] > 3) == (x["kib"] > fits) for x in rows)
    result = run("each_lane", 0, 0)
    tiny = gpusim.load_arch("h100", {"sm.code_bytes": 64})
    assert not result.warnings
    assert [x.rule for x in gpusim.simulate(result.traces, tiny).warnings] == ["code.size"]
