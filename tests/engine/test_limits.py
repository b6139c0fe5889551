"""Where one resource sets the pace, the time has a closed form."""

import numpy as np
import pytest
from support import HBM_READ, HBM_WRITTEN, extra_ns, h100_with, run, steady

import gpusim


def chase(lines, cached):
    """Each load waits for the one before."""

    def make(trips):
        k = gpusim.Kernel("chase", 1, warps=1)
        x = k.tensor("x", (lines, 32), "fp32")
        for i in k.range(trips):
            k.wait_for(k.load(x.tile((i % lines, 0), (1, 1)), cached=cached))
        return k

    return make


FREE_SCALARS = {
    "issue__scalar": 1e-3,
    "issue__branch": 1e-3,
    "issue__control": 1e-3,
    "issue__vector": 1e-3,
    "issue__slot": 1e-3,
}


def test_dependent_loads_pay_each_levels_latency():
    arch = steady(l2__partitions=1, **FREE_SCALARS)
    l2 = arch.l1.miss_latency + arch.l2.latency_ns
    assert extra_ns(chase(4, True), arch) == pytest.approx(arch.l1.latency, abs=1)
    assert extra_ns(chase(4, False), arch) == pytest.approx(l2, abs=2)
    assert extra_ns(chase(4096, False), arch) == pytest.approx(l2 + arch.hbm.latency_ns, abs=4)


def test_half_the_lines_are_far():
    near, both = (steady(l2__partitions=n, **FREE_SCALARS) for n in (1, 2))
    slower = [extra_ns(chase(1 << 14, False), arch, many=8000) for arch in (near, both)]
    assert slower[1] - slower[0] == pytest.approx(both.l2.fabric_latency_ns / 2, rel=0.1)


def test_an_index_load_delays_its_gather_but_independent_loads_overlap():
    def two_loads(dependent):
        k = gpusim.Kernel("k", 1, warps=1)
        table = k.table("t", np.arange(4096) + 1024)
        first = table[0]
        k.delay(table[first if dependent else 1024] + first)
        return k

    arch = steady(l2__partitions=1, l1__access_cycles=0)
    gap = (
        gpusim.simulate(two_loads(True), arch).time_us
        - gpusim.simulate(two_loads(False), arch).time_us
    )
    miss = arch.l1.miss_latency + arch.l2.latency_ns + arch.hbm.latency_ns
    assert gap * 1e3 == pytest.approx(miss, rel=0.05)


def test_bytes_in_flight_bound_a_stream_by_littles_law():
    arch = steady(l2__partitions=1, tma__reads_in_flight=64, hbm__latency_ns=5000)
    result = run("tma_stream", arch, rows=32768, cols=64, box_rows=256, ctas=1)
    latency = arch.tma.latency + arch.l2.latency_ns + arch.hbm.latency_ns
    assert result.time_us * 1e3 == pytest.approx(32768 / 64 * latency, rel=0.02)


@pytest.mark.parametrize("clock_mhz", [500, 2619])
def test_a_deep_stream_runs_at_the_pin_rate(clock_mhz):
    arch = h100_with(hbm__clock_mhz=clock_mhz, hbm__refresh_ns=0, hbm__activate_ns=0)
    result = run("tma_stream", arch, rows=32768, cols=4096, box_rows=32, box_cols=256, stages=8)
    ideal_us = result.counters[HBM_READ] / arch.hbm.peak_bytes_per_second * 1e6
    assert ideal_us < result.time_us < 1.04 * ideal_us + 4
    assert "HBM" in result.bottleneck


def test_l2_slices_bound_a_resident_stream():
    arch = h100_with(l2__slices=8)
    result = run("tma_stream", arch, "warm", rows=4224, cols=1024, box_cols=256, passes=4)
    ideal_us = 4 * 4224 * 2048 / (8 * arch.l2.slice_bytes * arch.l2.clock_mhz)
    assert result.counters[HBM_READ] == 0
    assert ideal_us < result.time_us < 1.05 * ideal_us + 3


@pytest.mark.parametrize(
    ("body", "cycles"),
    [
        (lambda k, tile: k.wgmma(64, 256, 64, "bf16", a=tile, b=tile), 512),
        (lambda k, tile: k.wgmma(64, 256, 64, "fp8", a=tile, b=tile), 256),
        (lambda k, tile: k.wgmma(64, 16, 256, "bf16", a=tile, b=tile), 16 * (16 + 4)),
        (lambda k, tile: k.compute(8192, exp=1), 8192 / 16),
        (lambda k, tile: k.shared_access("ld.b32", tile, gpusim.Layout(512, 1)), 512),
    ],
    ids=["tensor", "tensor-fp8", "operand-fetch", "mufu", "bank-conflicts"],
)
def test_a_saturated_pipe_runs_at_its_rate(body, cycles):
    def make(trips):
        k = gpusim.Kernel("k", 132 * 4)
        tile = k.shared("tile", (256, 32), "fp32")
        for _ in k.range(trips):
            body(k, tile)
        return k

    assert extra_ns(make, steady()) == pytest.approx(4 * cycles, rel=0.01)


def test_a_large_gemm_nears_the_tensor_peak():
    result = run("gemm", steady(), m=128 * 12, n=256 * 11, k=16384)
    assert 0.95 < 128 * 256 * 16384 * 2 / 4096 / result.cycles < 1


def test_ctas_run_in_waves():
    def waves(ctas):
        k = gpusim.Kernel("k", ctas, smem_bytes=100 << 10)
        k.delay(100_000)
        return round(gpusim.simulate(k, steady()).time_us / 100)

    assert [waves(ctas) for ctas in (1, 264, 265, 528, 529)] == [1, 1, 2, 2, 3]


def test_the_clock_drops_under_tensor_work_unless_pinned(h100):
    def mhz(name, arch=h100, **parameters):
        return run(name, arch, **parameters).counters["sm__cycles_elapsed.avg.per_second"] / 1e6

    gemm = {"m": 2048, "n": 4096, "k": 4096}
    assert mhz("copy", count=1 << 16) == pytest.approx(h100.clock.max_mhz, rel=1e-3)
    assert (
        mhz("gemm", **gemm) < mhz("paged_attention", lengths=[4096] * 8) < 0.95 * h100.clock.max_mhz
    )
    assert mhz("gemm", steady(), **gemm) == pytest.approx(1000)


def test_a_warm_run_finds_what_fits_in_l2_and_dirty_lines_stay():
    cold, warm = (run("copy", cache=cache, count=1 << 18) for cache in ("cold", "warm"))
    assert (cold.counters[HBM_READ], warm.counters[HBM_READ]) == (4 << 20, 0)
    assert cold.counters[HBM_WRITTEN] == 0
    assert warm.time_us < cold.time_us
    assert run("copy", cache="warm", count=1 << 22).counters[HBM_READ] == 64 << 20
