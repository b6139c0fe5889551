"""Kernels that Triton 3.6 compiled, against what an H100 counted."""

import gc

import pytest
from support import DELIVERED

import gpusim
from gpusim.arch.counters import TIME
from gpusim.calibration.compiled import compiled_rows, compiled_workload
from gpusim.support.diagnostics import errors


@pytest.fixture(scope="module")
def shortest():
    """Of each family."""
    rows = sorted((row for _, row in compiled_rows()), key=lambda row: -row.counters[TIME])
    return [row for row in {x.family: x for x in rows}.values() if row.counters[TIME] < 25e3]


def test_time_and_bytes_stay_near_the_hardware(shortest):
    results = [gpusim.simulate(compiled_workload(row), cache=row.cache) for row in shortest]
    assert len(results) > 15
    for name, most in ((TIME, 0.15), (DELIVERED, 0.05)):
        pairs = zip(results, shortest, strict=True)
        off = [
            abs(x.counters[name] / y.counters[name] - 1) for x, y in pairs if y.counters.get(name)
        ]
        assert sum(off) / len(off) < most, name


def test_kernels_that_ran_correctly_have_no_errors(shortest):
    assert [x.id for x in shortest if errors(gpusim.check(compiled_workload(x)))] == []


def test_a_trace_does_not_depend_on_what_an_earlier_launch_left_in_memory():
    row = next(row for _, row in compiled_rows() if row.id == "paged_attention-20261225-046")
    gc.collect()
    gc.disable()
    try:
        first = compiled_workload(row)("h100")
        second = compiled_workload(row)("h100")
    finally:
        gc.enable()
    assert first[0].model_dump(mode="json") == second[0].model_dump(mode="json")
