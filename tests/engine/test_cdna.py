import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import extra_ns, run

import gpusim
from gpusim import Kernel
from gpusim.calibration.published.mi300x_micro import Latency

STEADY = gpusim.load_arch("mi300x", {"clock.pinned_mhz": 1000, "launch.fetch_ns": 0})


def test_a_copy_counts_as_under_rocprofiler_compute():
    counters = run("copy", "mi300x", count=1 << 20, width=8).counters
    assert counters["TCC_BUBBLE_sum"] * 128 == counters["TCC_EA0_WRREQ_64B_sum"] * 64 == 8 << 20
    assert (counters["FETCH_SIZE"], counters["SQ_WAVES"]) == (8 << 20, 16384)


def reading(ctas, stride):
    """Every `stride`th CTA reads the same 16 KiB."""
    k = Kernel("read", ctas)
    with k.when(k.block_id % stride == 0):
        k.load(k.tensor("x", 16384, "uint8").tile(0, 16384))
    return k


def test_ctas_go_round_the_xcds_and_each_has_its_own_l2():
    spread, together = (gpusim.simulate(reading(64, x), "mi300x") for x in (1, 8))
    assert (spread.counters["FETCH_SIZE"], together.counters["FETCH_SIZE"]) == (8 * 16384, 16384)
    assert spread.tensors[0].hbm_read_bytes == 16384  # the Infinity Cache serves the other seven


def test_a_second_launch_finds_its_data_in_the_infinity_cache_and_not_in_l2():
    warm = gpusim.simulate(reading(1, 1), "mi300x", "warm")
    assert (warm.counters["FETCH_SIZE"], warm.tensors[0].hbm_read_bytes) == (16384, 0)


@pytest.mark.parametrize(("kib", "cycles"), [(16, 116), (1024, 213), (16384, 457)])
def test_a_pointer_chase_has_the_plateaus_that_gpu_benches_measured(kib, cycles):
    row = Latency(working_set_kib=kib, median_cycles=cycles)
    assert row.simulated(gpusim.load_arch("mi300x")) == pytest.approx(row.measured(), rel=0.04)


def test_waitcnt_leaves_the_newest_loads_in_flight():
    def streaming(pending):
        def make(trips):
            k = Kernel("stream", 1, warps=1)
            x, to = k.tensor("x", 1 << 20, "uint8"), k.shared("to", (256,), "uint8", 4)
            for i in k.range(trips):
                k.lds_load(to[i % 4], x.tile(i * 256, 256))
                k.waitcnt(vm=pending)
            return k

        return extra_ns(make, STEADY)

    assert streaming(0) / streaming(1) == pytest.approx(2, rel=0.15)


@given(st.integers(1, 700), st.integers(1, 9))
def test_a_remap_visits_every_tile_once_and_gives_each_xcd_a_run(ctas, xcds):
    tiles = [gpusim.remap_xcd(cta, ctas, xcds) for cta in range(ctas)]
    assert [tile for xcd in range(xcds) for tile in tiles[xcd::xcds]] == list(range(ctas))


def test_a_remap_that_keeps_a_head_on_one_xcd_raises_the_hit_rate_steeply():
    heads = {"lengths": [2048], "q_heads": 63, "kv_heads": 63, "causal": False}
    plain, remapped = (
        run("ragged_attention", "mi300x", **heads, fastest_axis="head", xcd_remap=x)
        for x in (False, True)
    )
    assert plain.flops == remapped.flops
    assert plain.counters["L2CacheHit"] < 15 < 75 < remapped.counters["L2CacheHit"]
