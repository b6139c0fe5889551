"""Each small pipeline is broken in every way in turn, and the verdict set against a full search."""

import itertools

import exhaustive
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpusim
from gpusim import Kernel, Layout
from gpusim.checker import order_findings
from gpusim.support.diagnostics import errors
from gpusim.trace.editing import edited

BOX = (64, 16)
EVERYTHING = Layout((128, 4), (4, 0))
"""Lanes that read the start of a tile four times over."""


def boxes(k, name="x"):
    return k.tensor(name, (1024, 16), "bf16", "accumulated").tensor_map(BOX, 32)


def ring(k, stages):
    return k.shared("ring", BOX, "bf16", stages, swizzle=32)


def read(k, tile):
    k.shared_access("ld.b16", tile, EVERYTHING)


def produce(k, tiles, full, empty, steps, stages):
    with k.role("producer", warps=1):
        source = boxes(k)
        for i in k.range(steps):
            k.wait(empty[i % stages], parity=i // stages + 1)
            k.arrive_expect_tx(full[i % stages], tiles.bytes)
            k.tma_load(tiles[i % stages], source, (0, 0), barrier=full[i % stages])


def ordinary_reads(steps=5, stages=2):
    k = Kernel("reads", 1)
    tiles, full, empty = (
        ring(k, stages),
        k.mbarriers("full", stages),
        k.mbarriers("empty", stages, 3),
    )
    produce(k, tiles, full, empty, steps, stages)
    with k.role("consumer", warps=3):
        for i in k.range(steps):
            k.wait(full[i % stages], parity=i // stages)
            read(k, tiles[i % stages])
            k.fence()
            k.arrive(empty[i % stages], by="warp")
    return k, "h100"


def wgmma(steps=3, stages=1):
    k = Kernel("wgmma", 1)
    tiles, full, empty = ring(k, stages), k.mbarriers("full", stages), k.mbarriers("empty", stages)
    produce(k, tiles, full, empty, steps, stages)
    with k.role("consumer", warps=4):
        for i in k.range(steps):
            k.wait(full[i % stages], parity=i // stages)
            k.wgmma(64, 64, 16, "bf16", b=tiles[i % stages])
            k.commit("mma")
            k.wait_group("mma")
            k.arrive(empty[i % stages])
    return k, "h100"


def tma_stores():
    k = Kernel("stores", 1, warps=3)
    tiles, to = ring(k, 2), boxes(k)
    for i in k.range(4):
        k.wait_group("bulk", 1, read=True)
        k.sync()
        k.shared_access("st.b32", tiles[i % 2])
        k.fence()
        k.sync()
        k.tma_store(to, (0, 0), tiles[i % 2])
        k.commit("bulk")
    k.wait_group("bulk", read=True)
    return k, "h100"


def cp_async():
    k = Kernel("copies", 1, warps=2)
    tiles, x = ring(k, 2), k.tensor("x", (1024, 16), "bf16")
    k.cp_async(tiles[0], x.tile((0, 0), BOX))
    k.commit("cp_async")
    for i in k.range(3):
        k.cp_async(tiles[(i + 1) % 2], x.tile((0, 0), BOX))
        k.commit("cp_async")
        k.wait_group("cp_async", 1)
        k.sync()
        read(k, tiles[i % 2])
        k.sync()
    return k, "h100"


def multicast():
    k = Kernel("multicast", 2, cluster=2)
    tiles, full, empty = ring(k, 1), k.mbarriers("full"), k.mbarriers("empty", count=2)
    source = boxes(k)
    with k.role("all", warps=1):
        for i in k.range(3):
            k.arrive_expect_tx(full, tiles.bytes)
            with k.when(k.cluster_rank == 0):
                k.wait(empty, parity=i + 1)
                k.tma_load(tiles, source, (0, 0), barrier=full, multicast=0b11)
            k.wait(full, parity=i)
            read(k, tiles)
            k.fence()
            k.arrive(empty, cta=0)
        k.cluster_sync(relaxed=True)
    return k, "h100"


def tensor_memory():
    k = Kernel("tmem", 1)
    tiles, sums = ring(k, 1), k.tmem("sums", 64)
    full, empty, done = (k.mbarriers(name) for name in ("full", "empty", "done"))
    free = k.mbarriers("free", count=2)
    with k.role("epilogue", warps=2):
        k.tmem_alloc(sums)
    k.sync()
    produce(k, tiles, full, empty, 2, 1)
    with k.role("mma", warps=1):
        for i in k.range(2):
            k.wait(free, parity=i + 1)
            k.wait(full, parity=i)
            k.tcgen05(64, 64, 16, "bf16", a=tiles, b=tiles, accumulator=sums)
            k.tcgen05_commit(empty)
            k.tcgen05_commit(done)
    with k.role("epilogue", warps=2):
        for i in k.range(2):
            k.wait(done, parity=i)
            k.wait_for(k.tmem_load(sums))
            k.arrive(free, by="warp")
        k.sync(1, 2)
        k.tmem_free(sums)
    return k, "b200"


def direct_to_lds():
    k = Kernel("lds", 1, warps=2)
    tiles, x = k.shared("ring", (128,), "fp32", 2), k.tensor("x", 1024, "fp32")
    k.lds_load(tiles[0], x.tile(0, 128))
    for i in k.range(3):
        k.lds_load(tiles[(i + 1) % 2], x.tile(0, 128))
        k.waitcnt(vm=1)
        k.sync()
        k.shared_access("ds_read_b32", tiles[i % 2], Layout((64, 2), (2, 1)))
        k.waitcnt(lgkm=0)
        k.sync()
    return k, "mi300x"


def variants(op):
    if op.op in (
        "wait",
        "arrive",
        "fence",
        "sync",
        "commit",
        "wait_group",
        "waitcnt",
        "await",
        "tcgen05_commit",
        "cluster_wait",
        "tmem_free",
    ):
        yield "removed", None
    changes = {
        "wait": lambda: [{"parity": 0}, {"parity": 1}],
        "wait_group": lambda: [{"pending": op.pending + 1}, {"pending": 0}],
        "waitcnt": lambda: [
            {x: n + 1} for x, n in (("vm", op.vm), ("lgkm", op.lgkm)) if n is not None
        ],
        "arrive": lambda: (
            [{"count": 0}, {"count": 2}, {"by": "team"}]
            + [{"tx": op.tx * n // 2} for n in (0, 1, 4) if op.tx]
        ),
    }
    for change in changes.get(op.op, list)():
        yield change, op.model_copy(update=change)


def mutants(trace):
    for name, role in trace.roles.items():
        for at, op in enumerate(role.program):
            for how, changed in variants(op):
                changes = {(name, at): changed}
                if op.op == "cluster_wait":
                    changes[name, at - 1] = None
                yield f"{name} {op.op} at {op.source} {how}", edited(trace, changes)
                if op.op == "arrive" and how == {"by": "team"} and op.by == "warp":
                    counted = with_count(edited(trace, changes), op.barrier.barriers, 1)
                    yield f"{name} releases by its leader", counted
    for name, barriers in trace.barriers.items():
        for count in {max(barriers.count - 1, 1), barriers.count + 1}:
            yield f"{name} counts {count}", with_count(trace, name, count)


def with_count(trace, name, count):
    changed = trace.barriers[name].model_copy(update={"count": count})
    return trace.model_copy(update={"barriers": trace.barriers | {name: changed}})


@pytest.mark.parametrize(
    "make", [ordinary_reads, wgmma, tma_stores, cp_async, multicast, tensor_memory, direct_to_lds]
)
def test_the_verdict_is_that_of_a_search_of_all_schedules(make):
    kernel, name = make()
    trace, arch, verdicts = kernel.trace(), gpusim.load_arch(name), {}
    for how, mutant in [("as written", trace), *mutants(trace)]:
        found = errors(order_findings(mutant, arch))
        verdicts[how] = (exhaustive.Search(mutant, arch.has("waitcnt")).bug(), found[:1])
    assert verdicts["as written"] == (None, [])
    assert {how: x for how, x in verdicts.items() if bool(x[0]) != bool(x[1])} == {}
    assert sum(bool(bug) for bug, _ in verdicts.values()) > len(verdicts) / 2


BIT = st.integers(0, 1)
STEP = st.tuples(
    st.sampled_from(["arrive", "wait", "load", "read", "write", "fence", "sync"]), BIT, BIT
)


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(1, 2), st.lists(STEP, max_size=4)), min_size=2, max_size=3))
def test_random_programs_get_that_verdict_too(roles):
    k = Kernel("random", 1)
    tiles, source, barriers = ring(k, 2), boxes(k), k.mbarriers("barriers", 2)
    for number, (warps, steps) in enumerate(roles):
        with k.role(f"role{number}", warps=warps):
            k.compute(64, add=1)
            for kind, a, b in steps:
                if kind == "load":
                    k.arrive_expect_tx(barriers[a], tiles.bytes)
                    k.tma_load(tiles[b], source, (0, 0), barrier=barriers[a])
                    k.wait(barriers[a], 0)
                elif kind == "write" and warps == 1:
                    k.shared_access("st.b32", tiles[a])
                elif kind in ("read", "write"):
                    read(k, tiles[a])
                elif kind == "arrive":
                    k.arrive(barriers[a], by=("team", "warp")[b])
                elif kind == "wait":
                    k.wait(barriers[a], b)
                else:
                    getattr(k, kind)()
    found = errors(order_findings(k.trace(), gpusim.load_arch("h100")))
    assert bool(found) == bool(exhaustive.Search(k.trace(), False).bug())


def agrees_with_the_search(k):
    found = errors(order_findings(k.trace(), gpusim.load_arch("b200")))
    return bool(found) == bool(exhaustive.Search(k.trace(), False).bug())


TMEM_STEP = st.tuples(
    st.sampled_from(["mma", "chained", "copy", "load", "store", "drain"]), BIT, BIT
)


@settings(max_examples=150)
@given(st.lists(TMEM_STEP, min_size=2, max_size=4))
def test_random_uses_of_tensor_memory_get_that_verdict_too(steps):
    k = Kernel("random", 1, warps=1)
    tile, places = ring(k, 1), [k.tmem(name, 64) for name in "ab"]
    done, token = k.mbarriers("done", len(steps) + 1), None
    for place in places:
        k.tmem_alloc(place)
    for number, (kind, a, b) in enumerate([*steps, ("drain", 0, 0)]):
        if kind in ("mma", "chained"):
            source = places[1 - a] if kind == "chained" else tile
            k.tcgen05(64, 64 >> b, 16, "bf16", a=source, b=tile, accumulator=places[a])
        elif kind == "copy":
            k.tmem_copy(places[a], tile)
        elif kind == "drain":
            k.tcgen05_commit(done[number])
            k.wait(done[number], parity=0)
            if token is not None:
                k.wait_for(token)
        else:
            token = getattr(k, f"tmem_{kind}")(places[a])
    for place in places:
        k.tmem_free(place)
    assert agrees_with_the_search(k)


def test_every_order_of_a_pairs_allocations_and_barriers_gets_that_verdict_too():
    programs = ["ss", "ass", "afss", "asfs", "assf", "safs", "sasf", "ssaf"]
    for both in itertools.combinations_with_replacement(programs, 2):
        k = Kernel("pair", 2, warps=1, cluster=2)
        tmem = k.tmem("tmem", 32)
        for rank, program in enumerate(both):
            with k.when(k.cluster_rank == rank):
                for step in program:
                    if step == "s":
                        k.cluster_sync()
                    else:
                        (k.tmem_alloc if step == "a" else k.tmem_free)(tmem, pair=True)
        assert agrees_with_the_search(k), both
