"""The PTX ISA's rules for warpgroups, tensor memory and relaxed barriers, broken and then kept."""

import contextlib

import pytest
from support import ROOT

import gpusim
from gpusim import Kernel


def verdict(kernel, arch="b200"):
    return [(x.severity, x.rule) for x in gpusim.check(kernel, arch)]


def operand(k):
    return k.shared("tile", (128, 64), "bf16", swizzle=128)


def after_a_producer(producers, consumers=4):
    k = Kernel("k", 1)
    with k.role("producer", warps=producers):
        k.compute(32, add=1)
    with k.role("consumer", warps=consumers, team=4):
        k.wait_for(k.wgmma(64, 128, 64, "bf16", b=operand(k)))
    return k


@pytest.mark.parametrize(("producers", "consumers"), [(1, 4), (2, 8), (7, 4)])
def test_a_warpgroup_starts_at_a_multiple_of_four_warps(producers, consumers):
    faulty = after_a_producer(producers, consumers)
    (finding,) = gpusim.check(faulty)
    enough = gpusim.cdiv(producers, 4) * 4
    assert (finding.severity, finding.rule) == ("error", "mma.warpgroup")
    assert f"warps {producers} to {producers + consumers - 1}" in finding.message
    assert f"{enough} warps in place of {producers}" in finding.fix
    assert gpusim.check(after_a_producer(enough, consumers)) == []


def test_a_misplaced_warpgroup_is_still_saved_timed_and_searched_for_hangs(tmp_path):
    k = after_a_producer(1)
    gpusim.save_trace(k.trace(), tmp_path / "k.json")
    assert gpusim.simulate(gpusim.load_trace(tmp_path / "k.json")).time_us > 0
    assert verdict(gpusim.load_trace(tmp_path / "k.json"), "h100") == [("error", "mma.warpgroup")]
    k.wait(k.mbarriers("never"), parity=0)
    assert {rule for _, rule in verdict(k, "h100")} == {"mma.warpgroup", "deadlock"}


@pytest.mark.parametrize(
    ("name", "arch"), [("my_kernel", "h100"), ("cluster_sum", "h100"), ("tmem_kernel", "b200")]
)
def test_the_examples_keep_these_rules(name, arch):
    assert gpusim.check(gpusim.load_workload(ROOT / "workloads" / f"{name}.py"), arch) == []


@contextlib.contextmanager
def holding(k, columns=512):
    tmem = k.tmem("tmem", columns)
    with k.role("owner", warps=4):
        k.tmem_alloc(tmem)
    k.sync()
    yield tmem
    k.sync()
    with k.role("owner", warps=4):
        k.tmem_free(tmem)


@pytest.mark.parametrize("steps", ["store load", "store store", "load store"])
def test_only_one_warps_loads_and_stores_of_tensor_memory_keep_their_order(steps):
    def issued_by(teams):
        k = Kernel("k", 1)
        with holding(k, 32) as tmem, k.role("users", warps=4 * teams, team=4):
            *_, last = (getattr(k, f"tmem_{step}")(tmem) for step in steps.split())
            k.wait_for(last)
        return set(verdict(k))

    assert issued_by(teams=1) == set()
    assert issued_by(teams=2) == {("error", "race.tmem")}


def product(first, m=128, n=128, a=None, scales=None):
    def issue(k, tmem, tile):
        places = {
            "a": tile if a is None else tmem.at(a, 32),
            "accumulator": tmem.at(first, n * max(m // 128, 1)),
            "scales": None if scales is None else tmem.at(scales, 32),
        }
        k.tcgen05(m, n, 32, "fp8" if scales is not None else "bf16", b=tile, **places)

    return issue


def copy(first):
    return lambda k, tmem, tile: k.tmem_copy(tmem.at(first, 32), tile)


def one_thread_issues(steps, waits):
    k = Kernel("k", 1)
    tile, done = operand(k), k.mbarriers("done", len(steps))
    with holding(k) as tmem, k.role("mma", warps=1):
        for number, step in enumerate(steps):
            step(k, tmem, tile)
            if waits or number == len(steps) - 1:
                k.tcgen05_commit(done[number])
                k.wait(done[number], parity=0)
    return gpusim.check(k, "b200")


PIPELINED = {
    "one accumulator": [product(0), product(0)],
    "one of two instructions' accumulators": [product(0, m=256), product(128)],
    "a copy to an operand": [copy(256), product(0, a=256)],
    "a copy to an accumulator": [copy(0), product(0)],
    "a result over an earlier operand": [product(128, a=0), product(0)],
    "scales that are copied for each step": [copy(256), product(0, scales=256)] * 2,
}
UNORDERED = {
    "a copy over a result": [product(0), copy(0)],
    "a result as an operand": [product(0), product(128, a=0)],
    "a result as scales": [product(0), product(128, scales=0)],
    "another shape": [product(0), product(0, n=64)],
    "another address": [product(0), product(64)],
    "two copies": [copy(0), copy(16)],
}


@pytest.mark.parametrize("name", PIPELINED)
def test_pipelined_tcgen05_ops_need_no_wait(name):
    assert one_thread_issues(PIPELINED[name], waits=False) == []


@pytest.mark.parametrize("name", UNORDERED)
def test_other_tcgen05_ops_of_one_thread_race_without_a_commit_and_a_wait(name):
    (race,) = one_thread_issues(UNORDERED[name], waits=False)
    assert race.rule == "race.tmem"
    assert ("either order" if name == "two copies" else "same accumulator") in race.message
    assert "k.tcgen05_commit" in race.fix
    assert one_thread_issues(UNORDERED[name], waits=True) == []


def pair_does(*programs):
    k = Kernel("k", 2, warps=1, cluster=2)
    tmem = k.tmem("tmem", 32)
    for rank, program in enumerate(programs):
        with k.when(k.cluster_rank == rank):
            for step in program.split():
                k.cluster_sync() if step == "sync" else getattr(k, f"tmem_{step}")(tmem, pair=True)
    return k


@pytest.mark.parametrize(
    ("first", "second", "stuck"),
    [
        ("alloc sync free", "sync", "tmem_alloc"),
        ("alloc sync free", "alloc sync", "tmem_free"),
        ("alloc sync sync free", "alloc sync free sync", "tmem_free"),
        ("alloc sync free sync alloc sync free", "alloc sync free sync sync", "tmem_alloc"),
    ],
)
def test_both_ctas_of_a_pair_allocate_and_free_together(first, second, stuck):
    (hang,) = gpusim.check(pair_does(first, second), "b200")
    assert hang.rule == "deadlock"
    assert hang.message.startswith(f"k: {stuck}")
    assert "both CTAs" in hang.fix
    assert verdict(pair_does(first, first)) == []


@pytest.mark.parametrize("odd", ["alloc", "copy", "mma", "free"])
@pytest.mark.parametrize("pair", [False, True])
def test_a_kernel_has_one_cta_group(odd, pair):
    def kernel(odd):
        k = Kernel("k", 2, warps=1, cluster=2)
        tile, tmem, done = operand(k), k.tmem("tmem", 128), k.mbarriers("done")
        k.tmem_alloc(tmem, pair=pair ^ (odd == "alloc"))
        k.cluster_sync()
        with k.when(k.cluster_rank == 0):
            k.tmem_copy(tmem, tile, pair=pair ^ (odd == "copy"))
            k.tcgen05(
                128, 128, 64, "bf16", a=tile, b=tile, accumulator=tmem, pair=pair ^ (odd == "mma")
            )
            k.tcgen05_commit(done)
            k.wait(done, parity=0)
        k.cluster_sync()
        k.tmem_free(tmem, pair=pair ^ (odd == "free"))
        return k

    assert verdict(kernel(odd)) == [("error", "tmem.cta_group")]
    assert verdict(kernel(None)) == []


@pytest.mark.parametrize("step", ["tmem_load", "tmem_store"])
def test_it_takes_four_warps_to_reach_all_lanes(step):
    def by(warps, team):
        k = Kernel("k", 1)
        with holding(k, 32) as tmem, k.role("epilogue", warps=warps, team=team):
            k.wait_for(getattr(k, step)(tmem))
        return gpusim.check(k, "b200")

    (few,) = by(3, 3)
    assert (few.severity, few.rule) == ("warning", "tmem.lanes")
    assert "96 of the 128 lanes" in few.message
    assert by(4, 4) == by(4, 1) == []
    assert [x.rule for x in by(5, 1)] == (["race.tmem"] if step == "tmem_store" else [])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("ld.b32", "st.b32", ("warning", "race.relaxed")),
        ("st.b32", "ld.b32", ("error", "race.shared")),
        ("cp_async", "ld.b32", ("error", "race.shared")),
    ],
)
def test_a_relaxed_barrier_orders_no_earlier_access(first, second, expected):
    def kernel(relaxed):
        k = Kernel("k", 2, warps=1, cluster=2)
        tile = k.shared("tile", (128,), "fp32")
        if first == "cp_async":
            k.cp_async(tile, k.tensor("x", 128, "fp32").tile(0, 128))
            k.commit("cp_async")
            k.wait_group("cp_async")
        else:
            k.shared_access(first, tile)
        k.cluster_sync(relaxed=relaxed)
        k.shared_access(second, tile, cta=1 - k.cluster_rank)
        k.cluster_sync()
        return k

    assert verdict(kernel(relaxed=True), "h100") == [expected]
    assert verdict(kernel(relaxed=False), "h100") == []
