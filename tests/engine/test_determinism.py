"""Runs repeat, and the burst, which only groups requests into events, is no part of the model."""

import pytest
from support import L2_WRITES, steady

import gpusim
from gpusim.engine.chip.device import BURST

CASES = [
    ("gemm", {"m": 2048, "n": 2048, "k": 2048}),
    ("gemm", {"m": 2048, "n": 2048, "k": 2048, "block_m": 128, "block_n": 256, "load": "cp_async"}),
    ("paged_attention", {"lengths": [4096] * 16, "split_len": 512}),
    ("ragged_attention", {"lengths": [12, 1023, 7]}),
    ("tma_stream", {"rows": 8192, "cols": 4096, "readers": 2, "multicast": True}),
    ("copy", {"count": 1 << 22}),
]


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_runs_repeat_exactly_and_stepping_is_cycle_identical(name, parameters):
    first, again, stepped = (
        gpusim.simulate(gpusim.workload(name, **parameters), stepping=stepping).to_dict()
        for stepping in (False, False, True)
    )
    assert first == again == stepped


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_the_burst_changes_nothing_that_an_sm_asks_for(name, parameters):
    work = gpusim.workload(name, **parameters)
    usual, halved = (gpusim.simulate(work, burst=x) for x in (BURST, BURST // 2))
    assert halved.lines == usual.lines
    assert halved.counters[L2_WRITES] == usual.counters[L2_WRITES]


@pytest.mark.parametrize("burst", [1, BURST // 2, BURST, 4 * BURST])
def test_any_burst_keeps_a_full_window_of_reads_in_flight(burst):
    """Little's law: one SM that is bound by latency gets a window of lines in each round trip."""
    window = 64
    added_ns = 1000

    def time_ns(lines, latency_ns):
        k = gpusim.Kernel("stream", 1)
        k.load(k.tensor("x", (lines, 128), "uint8").tile((0, 0), (lines, 128)), 16, cached=False)
        arch = steady(l1__reads_in_flight=window, l2__latency_ns=latency_ns)
        return 1e3 * gpusim.simulate(k, arch, "warm", burst=burst).time_us

    round_trips = 100
    lines = round_trips * window
    slower_by = time_ns(lines, 2 * added_ns) - time_ns(lines, added_ns)
    assert slower_by == pytest.approx(round_trips * added_ns, rel=0.001)
