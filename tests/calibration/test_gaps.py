import pytest
from support import DELIVERED, HBM_READ, HBM_WRITTEN, L2_WRITES, ROOT

import gpusim
from gpusim.calibration.gaps import gaps, unexplained
from gpusim.calibration.local_memory import SPILLS, STACK, local_memory
from gpusim.calibration.metrics import CLOCK, LOCAL_LOADS, LOCAL_STORES, TIME

ACCESSES = {"sass__inst_executed_local_loads": 600, "sass__inst_executed_local_stores": 400}


def test_an_h100s_profile_tells_a_ladder_that_fits_from_spills_and_from_an_array():
    profile = gpusim.read_profile(ROOT / "tests" / "samples" / "nsight" / "local-memory.csv")
    launches = profile.select_dtypes("number").to_dict("records")
    assert [local_memory(launch).use for launch in launches] == ["none", "spills", "arrays"]


@pytest.mark.parametrize(
    ("measured", "use"),
    [
        ({SPILLS: 1000, **ACCESSES}, "spills"),
        ({"derived__local_spilling_requests": 8}, "spills"),
        ({SPILLS: 300, **ACCESSES}, "both"),
        ({SPILLS: 0, **ACCESSES}, "arrays"),
        ({SPILLS: 50, f"{SPILLS}_mem_shared": 50, LOCAL_STORES: 9}, "arrays"),
        ({SPILLS: 0, STACK: 4096}, "arrays"),
        ({SPILLS: float("nan"), LOCAL_LOADS: 9}, "unattributed"),
        ({LOCAL_LOADS: 0, LOCAL_STORES: 0, STACK: 4096}, "none"),
        ({SPILLS: 0, STACK: 1024}, "unknown"),
        ({LOCAL_LOADS: 0, LOCAL_STORES: None}, "unknown"),
    ],
)
def test_spills_are_told_from_arrays(measured, use):
    assert local_memory(measured).use == use


def test_535_mb_written_for_an_output_of_6_mb_points_at_local_memory():
    reason = unexplained({HBM_WRITTEN: 535e6}, {HBM_WRITTEN: 0, L2_WRITES: 6.1e6 / 32})
    assert "535.0 MB" in reason and "6.1 MB" in reason and "local memory" in reason


def test_spills_that_the_simulation_has_too_are_explained():
    measured = {LOCAL_STORES: 2e7, SPILLS: 5e6}
    assert "register spills" in unexplained(measured, {})
    assert unexplained(measured, {LOCAL_STORES: 1.6e7}) is None


@pytest.mark.parametrize(
    ("measured", "excluded"),
    [
        ({HBM_READ: 500e6}, False),  # a smaller L2 could do that
        ({HBM_READ: 3000e6}, True),  # more than the SMs ever asked for
        ({HBM_READ: 1e6}, True),  # a warm run
        ({HBM_WRITTEN: 2.6e6}, False),  # what any profile shows
        ({DELIVERED: 300e6}, True),
        ({TIME: 1e9, HBM_READ: float("nan")}, False),
    ],
)
def test_only_what_no_parameter_can_explain_is_kept_from_calibration(measured, excluded):
    simulated = {TIME: 1e5, HBM_READ: 100e6, HBM_WRITTEN: 0, DELIVERED: 1000e6}
    assert bool(unexplained(measured, simulated)) == excluded


def test_a_locked_clock_is_blamed_before_the_time():
    first, second = gaps({TIME: 1.4e5, CLOCK: 1.41e9}, {TIME: 1e5, CLOCK: 1.98e9})
    assert (first.metric, second.metric) == (CLOCK, TIME)
    assert "clock.pinned_mhz=1410" in first.cause
