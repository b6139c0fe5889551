import pytest
from support import DELIVERED

from gpusim import InputError, TensorMap, fallback_cost


def test_an_odd_pitch_forces_narrow_loads_that_cost_more_than_wide_ones():
    odd, even = (
        fallback_cost(TensorMap("bf16", (n, 8192), (2 * n,), (64, 64), swizzle="128B"))
        for n in (511, 512)
    )
    assert (odd.lane_bytes, even.lane_bytes) == (2, 16)
    assert odd.slowdown > even.slowdown
    assert even.loads.counters[DELIVERED] == even.tma.counters[DELIVERED] == 2 * 512 * 8192


def test_rows_that_are_not_evenly_spaced_are_refused():
    with pytest.raises(InputError, match="evenly spaced"):
        fallback_cost(TensorMap("bf16", (64, 8, 8), (128, 4096), (64, 8, 1)))
