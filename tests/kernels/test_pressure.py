"""Spills, against the ladders measured on an H100."""

import pytest
from support import L2_WRITES, measured, run

import gpusim
from gpusim.arch.counters import TIME
from gpusim.calibration.local_memory import local_memory
from gpusim.calibration.metrics import LOCAL_LOADS, LOCAL_STORES

ROWS = {row["id"]: row for row in measured("pressure")}
TILE = {"m": 512, "n": 512, "k": 512, "block_m": 128, "block_n": 128, "warps": 4, "stages": 3}


@pytest.mark.parametrize(
    ("before", "after"), [("4-56", "4-64"), ("3-72", "3-80"), ("2-120", "2-128")]
)
def test_the_knee_is_where_the_hardware_has_it(before, after):
    for row, spills in ((ROWS[f"ladder-{before}"], False), (ROWS[f"ladder-{after}"], True)):
        real, ours = row["counters"], run("register_ladder", **row["params"]).counters
        assert local_memory(real).used == local_memory(ours).used == spills
        for name in (TIME, LOCAL_LOADS, LOCAL_STORES, L2_WRITES):
            assert ours[name] == pytest.approx(real[name], rel=0.12), (row["id"], name)


@pytest.mark.parametrize("load", ["tma", "cp_async"])
@pytest.mark.parametrize("cap", [184, 168, 160])
def test_pointers_spill_under_a_cap_that_descriptors_meet(load, cap):
    real = ROWS[f"gemm-{load}-{cap}"]["counters"]
    ours = run("gemm", **TILE, load=load, max_registers=cap).counters
    assert bool(ours[LOCAL_STORES]) == bool(real[LOCAL_STORES])
    assert ours["launch__registers_per_thread"] == real["launch__registers_per_thread"]


def test_an_occupancy_target_caps_the_registers():
    assert [gpusim.register_cap("h100", 256, ctas) for ctas in (1, 2, 3, 4)] == [255, 128, 80, 64]
    assert run("gemm", **TILE, load="cp_async", min_ctas=3).parameters["registers"] == 168
    with pytest.raises(gpusim.DoesNotFitError, match="capped at 128"):
        run("gemm", **TILE, min_ctas=4)
