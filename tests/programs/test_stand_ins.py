"""Stand-ins do the work and touch the bytes that their op needs, whatever its sizes."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import L2_WRITES

import gpusim
from gpusim.capturing.ops import View
from gpusim.capturing.ops.elementwise import elementwise
from gpusim.frontends.tensor_spec import row_major
from gpusim.kernels.library import Attention, Product, Transfer
from gpusim.kernels.library.attention_problem import Heads
from gpusim.kernels.library.product_problem import Factor, Problem
from gpusim.trace.stepper import Stepper, teams

ARCHS = st.sampled_from(["h100", "h100", "b200", "mi300x"])
SIZES = st.sampled_from([1, 7, 8, 40, 200, 256, 1000])


def touched(trace, tensor):
    found = set()
    for team in teams(trace):
        stepper = Stepper(trace, *team)
        for op in stepper:
            if trace.tensor_of(op) == tensor:
                found.update(*(range(at, at + size) for at, size in stepper.accesses(op)))
    return found


@given(
    st.lists(st.tuples(st.sampled_from([1, 3, 8, 20]), st.integers(0, 2)), min_size=1, max_size=3),
    st.randoms(),
)
@settings(max_examples=25)
def test_an_elementwise_kernel_reads_the_bytes_that_numpy_would(h100, dims, chance):
    shape = tuple(size for size, _ in dims)
    order = chance.sample(range(len(dims)), len(dims))
    packed = dict(zip(order, row_major([2 * shape[dim] for dim in order]), strict=True))
    strides = tuple(packed[dim] * step for dim, (_, step) in enumerate(dims))
    source = View(0, shape, strides, "int16", 2)
    target = View(1 << 20, shape, row_major(shape), "int16", 2)
    (trace,) = elementwise("neg", [source], [target], {}).kernel.launches(h100)
    offsets = np.tensordot(strides, np.indices(shape), 1).ravel()
    assert touched(trace, "in0") == {2 * x + byte for x in offsets for byte in (0, 1)}
    assert touched(trace, "out0") == set(range(2 * math.prod(shape)))


@given(
    ARCHS,
    st.sampled_from([1, 1, 3]),
    SIZES,
    SIZES,
    SIZES,
    st.booleans(),
    st.booleans(),
    st.sampled_from(["bf16", "bf16", "tf32", "fp32", "fp8"]),
)
@settings(max_examples=40)
def test_a_product_of_any_form_runs_and_stores_its_result(arch, batch, m, n, k, a, b, dtype):
    factors = {"a": Factor(transposed=a), "b": Factor(transposed=b)}
    problem = Problem(batch=batch, m=m, n=n, k=k, dtype=dtype, output_bytes=2, **factors)
    result = gpusim.simulate(Product(name="gemm", problem=problem).launches, arch)
    stored = {tensor.name: tensor.stored_bytes for tensor in result.tensors}
    assert stored["c"] >= 2 * batch * m * n
    assert dtype == "fp32" or m <= 4 or result.flops >= problem.flops


@given(
    ARCHS,
    st.sampled_from(["cudnn", "flash", "efficient"]),
    st.sampled_from([1, 100, 512]),
    st.sampled_from([32, 64, 96, 128, 256]),
    st.booleans(),
    st.booleans(),
)
@settings(max_examples=30)
def test_attention_of_any_form_runs_its_products(arch, library, queries, dim, causal, backward):
    sizes = {"batch": 2, "q_heads": 4, "kv_heads": 2, "queries": queries, "keys": 512, "dim": dim}
    heads = Heads(**sizes, dtype="bf16", causal=causal and queries == 512, backward=backward)
    kernel = Attention(name="attention", heads=heads, library=library)
    assert gpusim.simulate(kernel.launches, arch).flops >= heads.flops


def test_causal_attention_leaves_out_the_hidden_blocks():
    def run(causal):
        sizes = {"batch": 1, "q_heads": 8, "kv_heads": 8, "queries": 2048, "keys": 2048, "dim": 64}
        heads = Heads(**sizes, dtype="bf16", causal=causal)
        return gpusim.simulate(Attention(name="a", heads=heads, library="cudnn").launches)

    assert run(True).flops / run(False).flops == pytest.approx(17 / 32)
    assert run(True).counters[L2_WRITES] * 32 == 2048 * 8 * 64 * 2


@pytest.mark.parametrize(("to_host", "measured_us"), [(False, 78.7), (True, 77.7)])
def test_a_copy_of_4_mib_takes_as_long_as_on_the_h100(h100, to_host, measured_us):
    (trace,) = Transfer(name="copy", size_bytes=1 << 22, to_host=to_host).launches(h100)
    assert gpusim.simulate(trace, h100).time_us == pytest.approx(measured_us, rel=0.1)


@pytest.mark.parametrize("backward", [False, True])
def test_attention_on_warpgroups_passes_the_check(backward):
    sizes = {"batch": 1, "q_heads": 1, "kv_heads": 1, "queries": 256, "keys": 256, "dim": 64}
    heads = Heads(**sizes, dtype="bf16", causal=False, backward=backward)
    assert gpusim.check(Attention(name="a", heads=heads, library="cudnn").launches) == []
