from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from support import measured

from gpusim import coalesce, occupancy
from gpusim.rules import mbarrier


def test_occupancy_is_the_least_of_the_profilers_limits(h100):
    for row in measured("kernels"):
        counters = row["counters"]
        threads = 1
        for extent in row["block"].strip("()").split(","):
            threads *= int(extent)
        smem = sum(
            counters[f"launch__shared_mem_per_block_{kind}"] for kind in ("static", "dynamic")
        )
        ours = occupancy(h100, threads, counters["launch__registers_per_thread"], smem)
        assert ours.ctas == min(v for k, v in counters.items() if "occupancy_limit" in k), row["id"]


@given(st.lists(st.none() | st.integers(0, 2000), max_size=32), st.sampled_from([1, 4, 16]))
def test_coalescing_counts_the_distinct_sectors_and_lines(addresses, width):
    touched = {at + byte for at in addresses if at is not None for byte in range(width)}
    footprint = coalesce(addresses, width)
    assert footprint.sectors == len({byte // 32 for byte in touched})
    assert footprint.lines == len({byte // 128 for byte in touched})


def new_barrier(count):
    barrier = SimpleNamespace()
    mbarrier.init(barrier, count)
    return barrier


def test_a_new_mbarrier_passes_parity_one_only():
    assert [mbarrier.passes(new_barrier(1), parity) for parity in (0, 1)] == [False, True]


@given(st.permutations([(1, 96), (1, 0), (0, -32), (0, -64)]))
def test_a_phase_ends_with_its_last_arrival_or_byte_in_any_order(updates):
    barrier, phases = new_barrier(2), []
    for arrivals, tx in updates:
        assert mbarrier.update(barrier, arrivals, tx)
        phases.append(barrier.phase)
    assert (phases, barrier.pending, barrier.tx) == ([0, 0, 0, 1], 2, 0)


def test_arriving_too_often_is_out_of_range():
    assert not mbarrier.update(new_barrier(2), 3, 0)
    assert not mbarrier.update(new_barrier(2), 0, 1 << 20)
