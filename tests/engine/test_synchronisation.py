import pytest
from support import DELIVERED, HBM_READ, L2_WRITES, findings, h100_with, steady

import gpusim
from gpusim import Kernel

LONG = 50_000


def long_delays(k, arch=None):
    """How many LONG delays lie on the kernel's critical path."""
    return round(gpusim.simulate(k, arch or steady()).time_us * 1e3 / LONG)


def slow_memory():
    return steady(hbm__latency_ns=LONG)


def tma_kernel(cluster=1):
    k = Kernel("k", cluster, cluster=cluster)
    boxes = k.tensor("x", (1024, 64), "fp16").tensor_map((128, 64), swizzle=128)
    return k, boxes, k.shared("tile", (128, 64), "fp16", 2, swizzle=128), k.mbarriers("full")


@pytest.mark.parametrize("how", ["mbarrier", "named", "none"])
def test_a_barrier_orders_two_roles(how):
    k = Kernel("k", 1)
    ready = k.mbarriers("ready", count=2)
    with k.role("first", warps=2):
        k.delay(LONG)
        k.arrive(ready, by="warp")
        k.sync(3, warps=3, wait=False)
    with k.role("second", warps=1):
        {"mbarrier": lambda: k.wait(ready, 0), "named": lambda: k.sync(3, 3), "none": int}[how]()
        k.delay(LONG)
    assert long_delays(k) == (1 if how == "none" else 2)


def test_syncthreads_stops_counting_warps_that_exit():
    k = Kernel("k", 1)
    with k.role("warps", warps=4, team=1):
        with k.when(k.warp_id == 3):
            k.delay(LONG)
            k.exit()
        k.sync()
        k.delay(LONG)
    assert long_delays(k) == 2


@pytest.mark.parametrize(("split", "expected"), [(False, 2), (True, 1)])
def test_work_between_a_cluster_arrival_and_its_wait_overlaps(split, expected):
    k = Kernel("k", 4, cluster=4)
    k.delay((k.cluster_rank == 3) * LONG)
    k.cluster_sync(wait=not split)
    k.delay((k.cluster_rank == 0) * LONG)
    k.cluster_sync(arrive=False, wait=split)
    assert long_delays(k) == expected


@pytest.mark.parametrize(("pending", "expected"), [(0, 3), (1, 2), (2, 2)])
def test_wait_group_leaves_the_newest_groups_pending(pending, expected):
    k = Kernel("k", 1)
    x, tile = k.tensor("x", (64, 64), "fp32"), k.shared("tile", (1, 64), "fp32")
    for row in (0, 32):
        k.delay(LONG if row else 0)
        k.cp_async(tile, x.tile((row, 0), (1, 64)))
        k.commit("cp_async")
    k.wait_group("cp_async", pending)
    k.delay(LONG)
    assert long_delays(k, slow_memory()) == expected


@pytest.mark.parametrize(("after", "expected"), [(True, 2), (False, 1)])
def test_an_arrival_can_follow_cp_async(after, expected):
    k = Kernel("k", 1)
    full = k.mbarriers("full", count=128)
    k.cp_async(k.shared("tile", (64,), "fp32"), k.tensor("x", (64,), "fp32").tile((0,), (64,)))
    k.arrive(full, by="thread", after_cp_async=after)
    k.wait(full, 0)
    k.delay(LONG)
    assert long_delays(k, slow_memory()) == expected


@pytest.mark.parametrize(("read", "expected"), [(True, 1), (False, 2)])
def test_a_tma_store_frees_its_source_before_it_is_done(read, expected):
    k, boxes, tile, _ = tma_kernel()
    k.tma_store(boxes, (960, 0), tile)
    k.commit("bulk")
    k.wait_group("bulk", read=read)
    k.delay(LONG)
    assert long_delays(k, steady(l2__latency_ns=LONG)) == expected
    assert gpusim.simulate(k).counters[L2_WRITES] == 64 * 4  # the overhang is dropped


def test_reductions_and_atomics_fetch_the_old_values():
    k, boxes, tile, _ = tma_kernel()
    k.tma_store(boxes, (0, 0), tile, reduce=True)
    k.wait_for(k.atomic(k.tensor("sums", (64,), "fp32").tile((0,), (64,))))
    assert gpusim.simulate(k).counters[HBM_READ] == tile.bytes + 256


def test_bytes_may_land_before_they_are_expected():
    k, boxes, tile, full = tma_kernel()
    k.tma_load(tile, boxes, (0, 0), barrier=full)
    k.delay(LONG)
    k.arrive_expect_tx(full, tile.bytes)
    k.wait(full, 0)
    assert long_delays(k) == 1


def test_bulk_copies_go_in_across_and_out():
    k = Kernel("k", 2, cluster=2)
    x, tile, full = (
        k.tensor("x", (2048,), "fp32"),
        k.shared("t", (1024,), "fp32"),
        k.mbarriers("full"),
    )
    k.arrive_expect_tx(full, tile.bytes)
    k.cluster_sync()
    with k.when(k.cluster_rank == 0):
        k.bulk_load(tile, x, 0, tile.bytes, barrier=full)
        k.wait(full, 0)
        k.bulk_send(tile, tile.bytes, cta=1, barrier=full)
    with k.otherwise():
        k.wait(full, 0)
        k.bulk_store(x, 1024, tile, tile.bytes)
    k.cluster_sync()
    counters = gpusim.simulate(k).counters
    assert (counters[HBM_READ], counters[DELIVERED], 32 * counters[L2_WRITES]) == (4096, 8192, 4096)


def test_a_peers_shared_memory_is_a_round_trip_away():
    def time_ns(remote):
        k = Kernel("k", 2, warps=1, cluster=2)
        k.shared_access("ld.b32", k.shared("t", (1,), "fp32"), **({"cta": 0} if remote else {}))
        k.cluster_sync()
        return gpusim.simulate(k, steady()).time_us * 1e3

    assert time_ns(True) - time_ns(False) == pytest.approx(2 * steady().gpc.peer_latency, abs=3)


def test_a_deadlock_says_who_waits_for_how_many_bytes():
    (finding,) = findings(gpusim.load_workload("deadlock.py"))
    assert finding.rule == "deadlock"
    assert "CTA 0 (and 3 more CTAs), role main waits at deadlock.py:" in finding.message
    assert "full[0] (phase 0: 0 of 1 arrivals missing, 16,384 B outstanding)" in finding.message
    assert gpusim.simulate(gpusim.load_workload("deadlock.py", tiles=2)).time_us > 0


def test_a_multicast_to_a_barrier_that_nobody_armed_hangs_its_cta():
    k, boxes, tile, full = tma_kernel(cluster=2)
    with k.when(k.cluster_rank == 0):
        k.arrive_expect_tx(full, tile.bytes)
        k.tma_load(tile, boxes, (0, 0), barrier=full, multicast=0b11)
    k.wait(full, 0)
    (finding,) = findings(k)
    assert "CTA 1, " in finding.message
    assert "1 of 1 arrivals missing, 16,384 B delivered but never expected" in finding.message


def test_a_cycle_of_waits_lists_every_role():
    k = Kernel("k", 2, cluster=2)
    with k.role("a", warps=1):
        k.sync(1, warps=2)
    with k.role("b", warps=1):
        k.cluster_sync()
    text = " ".join(finding.message for finding in findings(k))
    assert "named barrier 1, where 1 of 2 warps" in text
    assert "cluster barrier, where 2 of 4 warps" in text


def spin(k, *_):
    i = k.var(1)
    with k.while_(lambda: i != 0):
        k.sync()
        i += 2


def late_arrival(k, boxes, tile, full):
    with k.when(k.cluster_rank == 0):
        k.delay(LONG)
        k.arrive(full, cta=1)


@pytest.mark.parametrize(
    ("body", "rule", "text"),
    [
        (spin, "endless-loop", "1,000 trips"),
        (late_arrival, "cluster", "rank 1 has exited"),
        (lambda k, m, t, b: k.arrive(b, by="warp"), "mbarrier.range", "more arrivals"),
        (lambda k, m, t, b: k.arrive(b, cta=2), "cluster", "no rank 2"),
        (lambda k, m, t, b: k.wait(b[k.block_id + 1], 1), "out-of-bounds", "no barrier 1"),
        (lambda k, m, t, b: k.delay(1 // k.block_id), "arithmetic", "by 0"),
        (lambda k, m, t, b: k.table("t", [1]).peek(k.block_id), "out-of-bounds", "index 1"),
        (
            lambda k, m, t, b: k.load(k.tensor("y", (8,), "fp32").tile((-1,), (4,))),
            "out-of-bounds",
            "leaves y",
        ),
        (lambda k, m, t, b: k.tma_load(t[2], m, (0, 0), barrier=b), "out-of-bounds", "no stage 2"),
        (lambda k, m, t, b: k.tma_load(t, m, (0, 3), barrier=b), "tma.start", "coordinate 3"),
        (lambda k, m, t, b: k.tma_load(t, m, (0, 0), barrier=b, multicast=4), "cluster", "0b100"),
        (
            lambda k, m, t, b: k.tma_load(t.at(64), m, (0, 0), barrier=b),
            "tma.smem-alignment",
            "byte 64",
        ),
        (lambda k, m, t, b: k.wgmma(32, 64, 16, "fp16", b=t), "fit.mma", "multiple of 64"),
    ],
)
def test_a_fault_ends_the_run_with_its_cause(body, rule, text):
    k, *parts = tma_kernel(cluster=2)
    body(k, *parts)
    finding = findings(k, max_trips=1000)[0]
    assert (finding.severity, finding.rule) == ("error", rule)
    assert text in finding.message


def test_a_missing_feature_is_refused():
    k, boxes, tile, full = tma_kernel()
    k.tma_load(tile, boxes, (0, 0), barrier=full)
    assert "has no TMA" in findings(k, arch=h100_with(sm__features=["mma_sync"]))[0].message
