"""A run against the peaks of the tensor cores, of L2 and of HBM."""

import pytest
from results.small_kernels import (
    MIB,
    by_name,
    computing,
    copying,
    multiplying,
    multiplying_in_registers,
)
from support import run, steady

from gpusim import simulate

BF16_PEAK = 132 * 4096 * 1e9
"""An H100's SMs, each one's dense FLOPs a cycle, and a clock of 1 GHz."""


@pytest.mark.parametrize(
    ("dtypes", "speed"),
    [(("bf16",), 1), (("fp8",), 2), (("bf16", "fp8"), 2 / (1 + 1 / 2))],
)
def test_the_peak_doubles_for_fp8_and_a_mix_takes_the_harmonic_mean(dtypes, speed):
    roof = simulate(multiplying(1, 4, dtypes), steady()).roofline
    assert roof.dtypes == dtypes
    assert roof.peak_flops_per_second == pytest.approx(speed * BF16_PEAK)


def test_the_peak_is_that_of_the_clock_at_which_the_kernel_ran():
    roof = simulate(multiplying(132, 50)).roofline
    assert 1000 < roof.sm_mhz < 1980  # MMAs lower the clock
    assert roof.peak_flops_per_second == pytest.approx(BF16_PEAK * roof.sm_mhz / 1000)


def test_back_to_back_wgmmas_approach_the_tensor_roof():
    result = simulate([multiplying(132, 400), copying(1)], steady())
    roof = result.roofline
    assert roof.flops == 132 * 400 * 2 * 64 * 256 * 64
    assert roof.flops_per_second == pytest.approx(roof.flops / result.time_us * 1e6)
    assert 0.95 * BF16_PEAK < roof.flops_per_second < BF16_PEAK
    assert roof.reachable == pytest.approx(1)
    assert roof.limit is None


def test_mma_sync_reaches_only_its_share_of_the_dense_peak():
    roof = simulate(multiplying_in_registers(4), steady(tensor__sync_efficiency=0.5)).roofline
    assert roof.peak_flops_per_second == pytest.approx(BF16_PEAK)
    assert roof.reachable == pytest.approx(0.5)


def test_arithmetic_outside_the_tensor_cores_counts_as_no_flops():
    roof = simulate(computing(1, 4, fma=1)).roofline
    assert (roof.flops, roof.peak_flops_per_second, roof.dtypes) == (0, 0, ())


def test_a_level_counts_what_is_read_and_what_is_written_there():
    result = simulate(copying(256))
    levels = by_name(result.roofline.levels)
    assert (levels["HBM"].moved_bytes, levels["L2"].moved_bytes) == (MIB, 2 * MIB)
    assert levels["L2"].bytes_per_second == pytest.approx(2 * MIB / result.time_us * 1e6)
    assert levels["HBM"].peak_bytes_per_second == pytest.approx(3.35e12, rel=1e-3)


def test_a_gemm_that_fits_in_l2_reads_each_operand_from_hbm_once():
    hbm = by_name(run("gemm", m=512, n=512, k=1024).roofline.levels)["HBM"]
    assert hbm.intensity == 2 * 512 * 512 * 1024 / (2 * 512 * 1024 * 2)


@pytest.mark.parametrize(("cache", "level"), [("cold", "HBM"), ("warm", "L2")])
def test_the_limit_is_the_level_nearest_to_its_own_peak(cache, level):
    k = copying(256)
    assert simulate(k, steady(hbm__clock_mhz=1000), cache).roofline.limit.name == level
