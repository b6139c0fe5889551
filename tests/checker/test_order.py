import pytest
from support import ROOT

import gpusim
from gpusim import Kernel
from gpusim.support.diagnostics import errors


def hazard(name, **parameters):
    return gpusim.load_workload(f"{ROOT}/workloads/hazards.py:{name}", **parameters)


def rules(kernel, arch="h100"):
    return [x.rule for x in gpusim.check(kernel, arch) if x.rule != "banks"]


@pytest.mark.parametrize(
    ("name", "arch", "expected", "words"),
    [
        ("pair_bytes", "b200", {"deadlock"}, ["65,536 B delivered", "16,384 by tma_load b[0]"]),
        ("one_trip", "h100", {"deadlock"}, ["CTA 2", "1 arrival missing and no bytes outstanding"]),
        ("unarmed_peer", "h100", {"deadlock"}, ["CTA 1", "1 arrival missing", "never expected"]),
        ("missing_fence", "h100", {"race.proxy"}, ["ld.b128", "tma_load", "bytes 0 to 16,383"]),
        ("unfenced_store", "h100", {"race.proxy"}, ["put k.fence() after st.b128"]),
        (
            "stale_parity",
            "b200",
            {"mbarrier.skipped", "race.shared", "race.tmem", "deadlock"},
            ["trip 1) can pass at once on phase 0", "the read by tcgen05 ring[1]"],
        ),
        ("leader_releases", "h100", {"mbarrier.skipped"}, ["other warps) can miss", 'by="warp"']),
        ("early_free", "b200", {"race.tmem"}, ["tmem_alloc", "k.cluster_sync()"]),
        ("missing_waitcnt", "mi300x", {"race.shared"}, ["k.waitcnt(vm="]),
    ],
)
def test_each_known_hazard_is_found_and_its_fix_is_clean(name, arch, expected, words):
    found = gpusim.check(hazard(name), arch)
    assert {x.rule for x in found} == expected
    assert [x for x in words if x not in "".join(map(str, found))] == []
    assert all(x.schedule and x.fix and "hazards.py:" in x.message for x in found)
    assert gpusim.check(hazard(name, fixed=True), arch) == []
    assert gpusim.simulate(hazard(name, fixed=True), arch).time_us > 0


def test_a_schedule_holds_only_what_the_race_needs():
    k = Kernel("k", 1)
    tile, noise = k.shared("tile", (32,), "fp32"), k.mbarriers("noise")
    with k.role("bystander", warps=1):
        k.arrive(noise)
    for role, instruction in (("writer", "st.b32"), ("reader", "ld.b32")):
        with k.role(role, warps=1):
            k.shared_access(instruction, tile)
    (race,) = gpusim.check(k)
    assert [step.split(":")[0] for step in race.schedule] == ["CTA 0 reader", "CTA 0 writer"]


def test_a_cycle_of_waits_names_its_roles():
    k = Kernel("k", 1)
    barriers = k.mbarriers("barriers", 2)
    for number, role in enumerate(("left", "right")):
        with k.role(role, warps=1):
            k.wait(barriers[number], parity=0)
            k.arrive(barriers[1 - number])
    (hang,) = gpusim.check(k)
    assert "CTA 0 left waits for CTA 0 right, which waits for CTA 0 left" in hang.message


def test_a_warp_may_read_back_its_own_part_without_a_barrier():
    def reading(lanes):
        k = Kernel("k", 1)
        tile = k.shared("tile", (128,), "fp32")
        k.shared_access("st.b32", tile)
        k.shared_access("ld.b32", tile, lanes)
        return rules(k)

    assert (reading(None), reading(gpusim.Layout((32, 4), (1, 0)))) == ([], ["race.shared"])


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ({}, {}, []),
        ({"relaxed": True}, {}, ["race.shared"]),
        ({}, {"relaxed": True}, ["race.relaxed"]),
        ({}, None, ["race.exit"]),
    ],
)
def test_distributed_shared_memory(first, last, expected):
    k = Kernel("k", 2, warps=1, cluster=2)
    tile = k.shared("tile", (32,), "fp32")
    k.shared_access("st.b32", tile)
    k.cluster_sync(**first)
    k.shared_access("ld.b32", tile, cta=1 - k.cluster_rank)
    if last is not None:
        k.cluster_sync(**last)
    assert rules(k) == expected


def test_bytes_that_are_expected_after_the_last_arrival_may_come_too_late():
    k = Kernel("k", 1)
    tile, full = k.shared("tile", (256,), "fp32"), k.mbarriers("full")
    with k.role("loader", warps=1):
        k.expect_tx(full, 1024)
        k.bulk_load(tile, k.tensor("x", 256, "fp32"), 0, 1024, barrier=full)
    with k.role("other", warps=1):
        k.arrive(full)
        k.wait(full, parity=0)
    assert "mbarrier.phase" in rules(k)


def test_two_roles_that_share_a_named_barrier_can_mix():
    k = Kernel("k", 1)
    for role in "ab":
        with k.role(role, warps=2):
            k.compute(64, add=1)
            k.sync(1, 2)
    assert rules(k) == ["barrier.mixed"]


@pytest.mark.parametrize(("smem_bytes", "expected"), [(0, ["deadlock"]), (200_000, [])])
def test_ctas_that_hold_tensor_memory_while_they_wait_for_more(smem_bytes, expected):
    k = Kernel("k", 1000, warps=1, smem_bytes=smem_bytes)
    halves = [k.tmem(name, 256) for name in "ab"]
    for step in (k.tmem_alloc, k.tmem_free):
        for half in halves:
            step(half)
    assert rules(k, "b200") == expected


def test_every_control_path_is_covered_and_counted():
    work = gpusim.workload("paged_attention", lengths=[0, 1, 64, 65, 128, 200], split_len=0)
    assert gpusim.check(work).coverage == [
        "paged_attention: every schedule was checked for 48 of 48 CTAs (4 of 4 distinct control "
        "paths)"
    ]


def storing(ctas, stride, writes="whole"):
    k = Kernel("k", ctas)
    k.store(k.tensor("out", (512, 64), "fp32", writes).tile((k.block_id * stride, 0), (128, 64)))
    return k


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (storing(4, 128), []),
        (storing(3, 128), ["output.never"]),
        (storing(3, 128, "partial"), []),
        (storing(7, 64), ["output.twice"]),
        (storing(7, 64, "partial"), ["output.twice"]),
        (storing(7, 64, "accumulated"), []),
        (storing(2, -128, "partial"), ["out-of-bounds"]),
    ],
)
def test_outputs_are_written_once_unless_declared_otherwise(kernel, expected):
    assert rules(kernel) == expected


def test_a_page_table_that_points_outside_the_cache():
    k = Kernel("k", 3)
    pages, cache = k.table("pages", [0, 9, 1]), k.tensor("cache", (64, 32), "fp32")
    k.load(cache.gather(16, lambda row: (pages.peek(k.block_id) * 16 + row, 0), 32))
    (finding,) = gpusim.check(k)
    assert "CTA 1" in finding.message
    assert "leave the 2,048 of cache" in finding.message


GEMM, DECODE = {"m": 512, "n": 512, "k": 512}, {"lengths": [1, 0, 700]}
PREFILL = {"lengths": [12, 300], "q_heads": 2, "kv_heads": 1}
BUILT_IN = [
    *(
        ("gemm", GEMM | x)
        for x in (
            {},
            {"stages": 1},
            {"load": "plain"},
            {"load": "cp_async"},
            {"load": "direct"},
            {"block_m": 16, "block_n": 64},
            {"block_m": 128, "block_n": 256, "warps": 8},
            {
                "schedule": "persistent",
                "warps": 4,
                "block_m": 64,
                "block_n": 64,
                "m": 4096,
                "k": 64,
            },
            {"cluster_m": 2, "cluster_n": 2, "block_m": 128, "block_n": 128, "warps": 8},
            {"split_k": 3},
            {"dtype": "fp4"},
            {"weight_dtype": "fp4"},
            {"k": 511},
            {"dtype": "fp8", "weight_dtype": "fp4"},
        )
    ),
    *(
        ("paged_attention", DECODE | x)
        for x in (
            {},
            {"page_size": 128},
            {"page_size": 1},
            {"load": "plain"},
            {"stages": 2},
            {"lengths": [100] * 200},
        )
    ),
    *(
        ("ragged_attention", PREFILL | x)
        for x in (
            {},
            {"stages": 1},
            {"load": "plain"},
            {"block_m": 32},
            {"batching": "bucketed"},
        )
    ),
    ("grouped_gemm", {"lengths": [127, 0, 3], "n": 256, "k": 512}),
    ("tma_stream", {"rows": 4096, "cols": 1024, "readers": 2, "multicast": True}),
    ("transpose", {"rows": 100, "cols": 64}),
    ("register_ladder", {"live": 200, "min_ctas": 4}),
]


@pytest.mark.parametrize("arch", ["h100", "b200", "mi300x", "rtx5090", "mi355x"])
def test_no_built_in_workload_hangs_or_races(arch):
    checked = 0
    for name, parameters in BUILT_IN:
        try:
            traces = gpusim.workload(name, **parameters)(arch)
        except gpusim.InputError:
            continue  # a form that this GPU lacks
        found = gpusim.check(traces, arch)
        assert [x for x in errors(found) if not x.rule.startswith("fit.")] == [], parameters
        assert {x.rule for x in found}.isdisjoint({"race.relaxed", "tmem.lanes"}), parameters
        checked += "every schedule" in found.coverage[0]
    assert checked >= 18
