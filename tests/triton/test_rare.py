"""Valid Triton with ops, layouts and types that few kernels have."""

import pytest

triton = pytest.importorskip("triton", minversion="3.9")

import rare
from support import DELIVERED, ROOT, stored_runs

import gpusim
from gpusim.rules.tensor_cores import flops_per_cycle
from gpusim.support.diagnostics import errors
from gpusim.trace.stepper import Stepper, teams

IN_CI = ("narrow_ping_pong", "doubles on mi300x", "block_scaled on rtx", "two_cta_multicast")
PRODUCTS = ("ping_pong", "doubles", "block_scaled", "product", "two_programs")


@pytest.mark.parametrize(
    "name",
    [x if x.startswith(IN_CI) else pytest.param(x, marks=pytest.mark.slow) for x in rare.LAUNCHES],
)
def test_it_runs_without_errors_and_does_all_its_arithmetic(name):
    make, gpu = rare.LAUNCHES[name]
    work = make()
    result = gpusim.simulate(work, gpu)
    multiplies = any(word in name for word in PRODUCTS) and name != "doubles on rtx5090"
    assert result.flops == (2 * rare.SIZE**3 if multiplies else 0)
    assert errors(gpusim.check(work, gpu)) == []


def test_the_halves_of_a_ping_pong_store_the_result_once_between_them():
    traces = rare.product("fp16", 256, 128, 64, 256, num_warps=8, num_stages=2)("mi300x")
    assert list(traces[0].roles) == ["first half", "second half"]
    runs = sorted(stored_runs(traces, "c"))
    assert sum(size for _, size in runs) == 2 * 256 * 256
    assert len({start for start, _ in runs}) == len(runs)


def test_padding_keeps_the_examples_row_reads_free_of_conflicts_on_the_mi355x():
    work = gpusim.load_workload(ROOT / "workloads" / "triton_matmul.py", m=256, n=256, k=256)
    result = gpusim.simulate(work, "mi355x")
    assert result.flops == 2 * 256**3
    assert [use.conflicts for use in result.shared_accesses if use.buffer == "a"] == [0]


@pytest.mark.parametrize(
    ("gpu", "dtype", "teraflops"),
    [
        ("h100", "fp64", 66.9),
        ("mi300x", "fp64", 163.4),
        ("mi300x", "fp32", 163.4),
        ("rtx5090", "int8", 838),
        ("rtx5090", "fp4", 1676),
    ],
)
def test_tensor_rates_are_those_of_the_data_sheets(gpu, dtype, teraflops):
    arch = gpusim.load_arch(gpu)
    peak = flops_per_cycle(arch, dtype) * arch.sm.count * arch.clock.max_mhz / 1e6
    assert peak == pytest.approx(teraflops, rel=0.01)


def test_doubles_stay_below_a_geforces_peak_and_fp32_uses_amds_matrix_cores():
    slow = gpusim.simulate(rare.product("fp64", 64, 64, 16, num_stages=2), "rtx5090")
    assert 2 * rare.SIZE**3 / slow.time_us / 1e6 < 1.64
    assert gpusim.simulate(rare.product("fp32", 64, 64, 16, 256), "mi300x").flops == 2 * 256**3


def test_doubles_quote_only_doubles():
    result = gpusim.simulate(rare.product("fp64", 64, 64, 16, 128, num_stages=2))
    assert "measured fp64 launches" in result.accuracy


def test_a_scatter_stores_the_rows_that_it_names():
    runs = sorted(touched_by(rare.scatter()("b200")[0], "tma_scatter"))
    assert runs == [(7 * row * 128, 128) for row in range(512)]


def test_im2col_reads_the_pixels_inside_the_image():
    trace = rare.im2col()("b200")[0]
    pixels = [(n * 16 + h) * 16 + w for n in range(2) for h in range(15) for w in range(15)]
    assert sorted(touched_by(trace, "tma_im2col")) == [(128 * pixel, 128) for pixel in pixels]


def touched_by(trace, kind):
    for who in teams(trace):
        stepper = Stepper(trace, *who)
        for op in stepper:
            if op.op == kind:
                yield from ((at, size) for at, size in stepper.accesses(op) if size > 0)


def test_a_multicast_delivers_the_tile_to_both_ctas():
    shared, apart = (gpusim.simulate(rare.multicast_copy(x)).counters for x in (True, False))
    assert shared[DELIVERED] == apart[DELIVERED] == 2 * 512 * 128
