"""Time, traffic and bank conflicts by line of the kernel's source."""

import inspect

import pytest
from results.small_kernels import BLOCK, copying, striding
from support import DELIVERED, HBM_READ, L2_WRITES, run, steady

import gpusim
from gpusim import Kernel, simulate


def line_with(result, code):
    (line,) = (line for line in result.source_lines if code in line.code)
    return line


def test_a_line_is_named_by_its_file_and_number_and_quotes_its_code():
    k = Kernel("one_line", 1)
    k.delay(100)
    number = inspect.currentframe().f_lineno - 1
    (line,) = simulate(k).source_lines
    assert (line.source, line.code, line.share) == (f"test_lines.py:{number}", "k.delay(100)", 1)


def test_traffic_and_the_wait_for_it_both_count_at_the_load():
    k = Kernel("late_use", 1, warps=1)
    x = k.tensor("x", 512, "uint8")
    token = k.load(x.tile(0, 512))
    k.wait_for(token)
    result = simulate(k, steady())
    load = line_with(result, "k.load")
    assert (load.delivered_bytes, load.hbm_read_bytes, load.sectors_per_request) == (512, 512, 16)
    assert load.share > 0.9


def test_a_strided_load_is_blamed_and_not_the_store_that_queues_behind_it():
    k = Kernel("strided", 528, warps=4)
    x = k.tensor("x", (528 * 1024, 32), "fp32")
    y = k.tensor("y", 528 * 1024, "fp32")
    k.load(x.tile((k.block_id * 1024, 0), (1024, 1)))
    k.store(y.tile(k.block_id * 1024, 1024))
    result = simulate(k)
    assert line_with(result, "k.load").share > 0.85
    assert [line_with(result, x).sectors_per_request for x in ("k.load", "k.store")] == [32, 16]


def test_bank_conflicts_are_blamed_and_not_the_arithmetic_that_waits_for_them():
    k = Kernel("conflicts", 132, warps=4)
    tile = k.shared("tile", (4096,), "fp32")
    for _ in k.range(200):
        k.shared_access("ld.b32", tile, gpusim.Layout(128, 32))
        k.compute(128, add=1)
    assert line_with(simulate(k), "k.shared_access").share > 0.5


def test_time_is_weighted_by_the_warps_that_spend_it():
    k = Kernel("uneven", 1)
    with k.role("few", warps=1):
        k.delay(20_000)
    with k.role("many", warps=6):
        k.delay(10_000)
    shares = [line.share for line in simulate(k, steady()).source_lines]
    assert shares == pytest.approx([2 / 8, 6 / 8], abs=0.01)


def test_a_line_adds_up_over_trips_ctas_and_launches():
    result = simulate([striding(2, 5, stride=4), copying(3), striding(1, 5, stride=4)])
    shared = line_with(result, "k.shared_access")
    assert (shared.wavefronts, shared.conflicts) == (15 * 4, 15 * 3)
    assert line_with(result, "k.store").stored_bytes == 3 * BLOCK


def test_a_line_that_never_runs_is_left_out():
    k = Kernel("branch", 2)
    with k.when(k.block_id > 5):
        k.delay(111)
    k.delay(222)
    code = [line.code for line in simulate(k).source_lines]
    assert "k.delay(222)" in code
    assert "k.delay(111)" not in code


def test_lines_are_in_numerical_order():
    k = Kernel("long_file", 1)
    for number in (100, 9, 20):
        exec(compile("\n" * (number - 1) + "k.delay(10)", "made_up.py", "exec"), {"k": k})
    sources = [line.source for line in simulate(k).source_lines]
    assert sources == ["made_up.py:9", "made_up.py:20", "made_up.py:100"]


def test_the_lines_of_a_run_add_up_to_its_counters():
    result = run("gemm", m=256, n=256, k=1024, split_k=2, load="cp_async")
    total = result.to_frame("source_lines").sum(numeric_only=True)
    assert total["share"] == pytest.approx(1)
    assert total["delivered_bytes"] == result.counters[DELIVERED]
    assert total["hbm_read_bytes"] == result.counters[HBM_READ]
    assert total["stored_bytes"] == 32 * result.counters[L2_WRITES]


@pytest.mark.parametrize("arch", ["h100", "b200", "mi300x"])
def test_a_built_in_workload_names_what_its_ops_do_and_none_of_its_own_lines(arch):
    product = run("gemm", arch, m=128, n=128, k=128)
    assert {"the load of a", "the MMAs", "the store to c"} <= {
        x.source for x in product.source_lines
    }
    for result in (product, run("paged_attention", arch, lengths=[64])):
        assert ".py" not in str(result) + repr(result.source_lines)
