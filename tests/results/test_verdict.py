"""The bottleneck of kernels that are built to have exactly one."""

import pytest
from results.small_kernels import computing, copying, idling, multiplying, striding
from support import h100_with, steady

from gpusim import Kernel, Workload, simulate

SMS = 132


def gpu(**overrides):
    """A 1 GHz GPU whose launch overhead is 2,000 cycles."""
    return steady(launch__start_ns=1200, launch__end_ns=800, launch__cta_latency=0, **overrides)


@pytest.mark.parametrize(("cycles", "bound"), [(1800, "launch"), (2200, "parallelism")])
def test_launch_overhead_is_the_bound_from_half_of_the_time(cycles, bound):
    assert simulate(idling(1, cycles), gpu()).bound_by == bound


def test_each_launch_pays_its_own_overhead():
    result = simulate([idling(1, 500)] * 3, gpu())
    assert result.bottleneck.startswith("Bound by launch overhead, 80% of the time")


@pytest.mark.parametrize(
    ("kernel", "unit"),
    [
        (multiplying(SMS, 50), "tensor cores"),
        (computing(SMS, 20, exp=1), "MUFU pipe"),
        (computing(SMS, 50, max=1), "integer pipe"),
        (striding(8 * SMS, 50, stride=32), "shared-memory port"),
    ],
)
def test_a_saturated_unit_is_the_bound(kernel, unit):
    assert simulate(kernel, gpu()).bound_by == unit


@pytest.mark.parametrize(
    ("narrowed", "unit"),
    [
        ({"hbm__clock_mhz": 100}, "HBM"),
        ({"l2__slice_bytes": 2}, "L2"),
        ({"l2__fabric_bytes": 16}, "L2 fabric"),
        ({"gpc__read_bytes": 8}, "GPC links"),
        ({"gpc__write_bytes": 8}, "GPC links"),
        ({"gpc__sm_read_bytes": 0.5}, "SM links"),
        ({"gpc__sm_write_bytes": 0.5}, "SM links"),
    ],
)
def test_a_copy_is_bound_by_the_narrowest_link_on_its_way(narrowed, unit):
    assert simulate(copying(8 * SMS), h100_with(**narrowed)).bound_by == unit


def test_a_unit_is_judged_only_on_the_time_outside_launch_overhead():
    result = simulate(computing(SMS, 3, exp=1), gpu())  # 3,072 cycles of MUFU, and 2,000 more
    mufu = next(unit for unit in result.units if unit.name == "MUFU pipe")
    assert mufu.utilisation <= 3072 / 5072 < 0.7
    assert result.bound_by == "MUFU pipe"
    outside = 3072 / (result.cycles - 2000)
    assert f"({outside:.0%} outside launch overhead)" in result.bottleneck


@pytest.mark.parametrize(("busy", "bound"), [(0.65, "latency"), (0.75, "MUFU pipe")])
def test_a_unit_is_saturated_from_70_percent(busy, bound):
    k = computing(SMS, 50, exp=1)
    k.delay(round(50 * 1024 * (1 / busy - 1)))
    assert simulate(k, gpu()).bound_by == bound


@pytest.mark.parametrize(("ctas", "bound"), [(60, "parallelism"), (72, "latency")])
def test_parallelism_is_the_bound_while_half_of_the_sms_have_no_cta(ctas, bound):
    assert simulate(idling(ctas, 20_000), gpu()).bound_by == bound


def test_a_small_grid_is_quoted_against_the_sms():
    assert "idle 99% of the time (1 CTA for 132 SMs)" in (
        simulate(idling(1, 20_000), gpu()).bottleneck
    )


def test_a_straggler_is_told_from_a_small_grid():
    k = Kernel("tail", 1000)
    with k.when(k.block_id == 999):
        k.delay(50_000)
    assert "a few of the 1,000 CTAs run on" in simulate(k, gpu()).bottleneck


@pytest.mark.parametrize(
    ("ctas", "resources", "hiding"),
    [
        (SMS, {}, "1 CTA per SM (limited by the grid)"),
        (4 * SMS, {"smem_bytes": 100_000}, "2 CTAs per SM (limited by shared memory)"),
        (4 * SMS, {"registers": 160}, "3 CTAs per SM (limited by registers)"),
    ],
)
def test_a_latency_verdict_says_what_limits_the_ctas_that_could_hide_it(ctas, resources, hiding):
    assert hiding in simulate(idling(ctas, 20_000, **resources), gpu()).bottleneck


def test_a_latency_verdict_blames_the_role_that_the_others_wait_for():
    k = Kernel("handover", SMS)
    ready = k.mbarriers("ready")
    with k.role("waiter", warps=1):
        k.wait(ready, parity=0)
    with k.role("worker", warps=1):
        k.delay(20_000)
        k.arrive(ready)
    sentence = simulate(k, gpu()).bottleneck
    assert "role worker spends 100% of its time on 'arithmetic' (test_verdict.py:" in sentence


def test_a_latency_verdict_describes_the_longest_launch():
    launches = [idling(SMS, 100), idling(4 * SMS, 20_000, registers=160), idling(SMS, 100)]
    assert "limited by registers" in simulate(launches, gpu()).bottleneck


def test_ctas_that_do_nothing_are_bound_by_their_dispatch():
    result = simulate(Kernel("empty", 20_000), steady())
    assert result.bound_by == "launch"
    assert "dispatch of 20,000 CTAs" in result.bottleneck


def test_a_workload_without_launches_takes_no_time():
    result = simulate(Workload("none", lambda arch: []))
    assert (result.bound_by, result.time_us) == ("nothing", 0)
