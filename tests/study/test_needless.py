import re

import pytest
from support import ROOT

import gpusim
from gpusim import Kernel

BOX = (64, 64)


@gpusim.kernel
def cautious(arch, stages=6):
    k = Kernel("cautious", 1)
    x, ring = k.tensor("x", (4096, 64), "bf16"), k.shared("ring", BOX, "bf16", stages, swizzle=128)

    def fill(step):
        k.cp_async(ring[step % stages], x.tile((step * 64, 0), BOX))
        k.commit("cp_async")

    for step in range(stages - 1):
        fill(step)
    for i in k.range(32):
        k.wait_group("cp_async", 0)
        k.sync()
        k.fence()
        fill(i + stages - 1)
        k.shared_access("ldmatrix.x4", ring[i % stages])
    return k


def test_a_strict_wait_is_weakened_a_needless_fence_goes_and_the_barrier_stays():
    waits = [x for x in gpusim.needless_order(cautious()) if x.rule == "needless.wait"]
    assert [(x.message.split()[1], x.fix) for x in waits] == [
        ("wait_group", "leave 4 pending"),
        ("fence", "remove it"),
    ]
    assert float(re.search(r"\((\d+\.\d)%\)", waits[0].message)[1]) > 30


def test_waits_for_accumulators_stay():
    work = gpusim.workload("ragged_attention", lengths=[256], q_heads=1, kv_heads=1)
    assert not any("wait_group" in x.message for x in gpusim.needless_order(work))


def test_the_smallest_stage_count_that_hides_the_latency():
    def time(stages):
        return gpusim.simulate(work.changed("h100", stages=stages)).time_us

    work = gpusim.workload("tma_stream", rows=8192, cols=512, ctas=8, stages=12, work_cycles=400)
    (note,) = (x for x in gpusim.needless_order(work) if x.rule == "needless.stages")
    least = int(note.fix.removeprefix("stages="))
    assert time(least) < 1.03 * time(12) < time(least - 1) * 1.01


def test_a_broken_kernel_gets_no_advice():
    with pytest.raises(gpusim.KernelError, match="proxy"):
        gpusim.needless_order(gpusim.load_workload(f"{ROOT}/workloads/hazards.py:missing_fence"))
