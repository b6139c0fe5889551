import pytest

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


def test_halving_the_burst_hardly_moves_the_time():
    moves = []
    for name, parameters in CASES:
        work, burst = gpusim.workload(name, **parameters), BURST
        usual, halved = (gpusim.simulate(work, burst=x).time_us for x in (burst, burst // 2))
        moves.append(abs(halved / usual - 1))
    assert sum(moves) / len(moves) < 0.005 and max(moves) < 0.015
