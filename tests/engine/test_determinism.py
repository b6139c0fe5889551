import pytest

import gpusim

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
def test_halving_the_burst_moves_the_time_by_under_one_percent(name, parameters):
    work = gpusim.workload(name, **parameters)
    usual, halved = (
        gpusim.simulate(work),
        gpusim.simulate(work, burst=gpusim.engine.device.BURST // 2),
    )
    assert halved.time_us == pytest.approx(usual.time_us, rel=0.01)
