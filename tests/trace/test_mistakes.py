"""Easy slips in a user's kernel give the right result or a clear error."""

import pytest
from support import DELIVERED, findings

import gpusim
from gpusim import InputError, Kernel
from gpusim.trace.stepper import Stepper


def with_memory(**options):
    k = Kernel("k", options.pop("grid", 1), **options)
    return k, k.tensor("x", (4, 64), "fp32"), k.shared("s", (2, 64), "fp32", stages=2)


def test_a_row_beyond_the_tensor_is_masked_like_a_tile():
    k, x, _ = with_memory(grid=6)
    k.load(x.tile((k.block_id, 0), (1, 64), ends=(99, None)))
    assert gpusim.simulate(k).counters[DELIVERED] == 4 * 256


def test_a_stage_and_a_loops_end_keep_the_value_that_the_variable_had():
    k, _, ring = with_memory()
    v = k.var(1)
    stage = ring[v]
    for _ in k.range(v):
        v += 1
        k.shared_access("ld.b32", stage)
    stepper = Stepper(k.trace(), 0, "main")
    assert [stepper.value(op.shared.stage) for op in stepper] == [1]


def test_thread_arrivals_outside_the_roles_count_each_roles_own_threads():
    k = Kernel("k", 1)
    everyone = k.mbarriers("everyone", count=96)
    for name, warps in (("a", 1), ("b", 2)):
        with k.role(name, warps):
            pass
    k.arrive(everyone, by="thread")
    k.wait(everyone, parity=0)
    assert gpusim.simulate(k).time_us > 0


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda k, x, s: k.when(k.block_id), "needs `with`"),
        (lambda k, x, s: k.range(4), "no `for`"),
        (lambda k, x, s: list(s), "not a list"),
        (lambda k, x, s: x[0:2], "one value"),
        (lambda k, x, s: x.tile((0, 0), (0, 8)), "at least 1"),
        (lambda k, x, s: k.table("t", [[1, 2], [3, 4]])[0, 3], "outside t"),
        (lambda k, x, s: k.table("t", [[1, 2], [3]]), "one length"),
        (lambda k, x, s: k.block_id / 2, "use //"),
        (lambda k, x, s: k.wait_for(None), "a token"),
        (lambda k, x, s: k.compute(k.block_id, add=1), "must be a constant"),
        (lambda k, x, s: k.role("r", 1).__enter__(), "roles have 1"),
    ],
)
def test_slips_while_tracing(slip, message):
    k, x, s = with_memory(warps=4)
    with pytest.raises(InputError, match=message):
        slip(k, x, s)
        k.trace()


@pytest.mark.parametrize(
    ("slip", "rule"),
    [
        (lambda k, x, s: k.cp_async(s, x.tile((0, k.block_id + 1), (2, 32))), "misaligned"),
        (lambda k, x, s: k.load(x.tile((0, 1), (2, 32)), lane_bytes=16), "misaligned"),
        (lambda k, x, s: k.cp_async(s.at(k.block_id + 16), x.tile((0, 0), (2, 64))), "out-of-"),
        (lambda k, x, s: k.wgmma(64, 64, 16, "bf16", b=s), "out-of-bounds"),
        (lambda k, x, s: k.sync(1, warps=2), "sync"),
    ],
)
def test_slips_that_would_fault_on_the_gpu(slip, rule):
    k, x, s = with_memory()
    slip(k, x, s)
    assert findings(k)[0].rule.startswith(rule)


def test_a_multicast_to_a_cta_that_has_exited():
    k, x, s = with_memory(grid=2, cluster=2)
    k.exit(when=k.cluster_rank)
    k.delay(5000)
    k.tma_load(s, x.tensor_map((2, 64)), (0, 0), barrier=k.mbarriers("full"), multicast=3)
    assert "has exited" in findings(k)[0].message


def test_an_endless_loop_of_loads_is_found_without_simulating_them():
    k, x, _ = with_memory(grid=500)
    i = k.var(1)
    with k.while_(lambda: i != 0):
        k.wait_for(k.load(x.tile((0, 0), (4, 64))))
        i += 2
    assert findings(k, max_trips=10**7)[0].rule == "endless-loop"
