"""A program's launches are matched with those of a real trace."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpusim
from gpusim.arch.counters import TIME
from gpusim.calibration.alignment import aligned, kind_of, period
from gpusim.cli import main


@pytest.fixture(scope="module")
def comparison(layer_file, layer_trace):
    return gpusim.compare(gpusim.load_workload(layer_file), layer_trace, "h100", "warm")


def test_every_real_kernel_is_matched_with_one_of_its_kind(comparison):
    assert comparison.excluded == []
    assert {len(pair.runs) for pair in comparison.pairs} == {3}
    real = {pair.name: pair.runs[0].kernel for pair in comparison.pairs}
    assert real["gate"] == "gate"
    assert "flash_bprop" in real["cudnn_sdpa_flash_bprop"]
    assert all("nvjet" in theirs for ours, theirs in real.items() if ours.startswith("cublas"))


def test_a_program_that_was_not_tuned_on_takes_as_long_as_on_the_card(comparison):
    assert comparison.simulated[TIME] == pytest.approx(comparison.measured[TIME], rel=0.1)
    assert "47 of 48 kernels, each the median of 3 calls" in str(comparison)


def test_a_trace_of_something_else_is_doubted_or_refused(layer_file, layer_trace):
    program = gpusim.load_workload(layer_file)
    few = gpusim.read_profile(layer_trace).head(9)
    assert "may be that of another program" in str(gpusim.compare(program, few))
    with pytest.raises(gpusim.InputError, match="other GPU"):
        gpusim.compare(program, layer_trace, "h200")


def test_the_command_draws_a_program(layer_file, layer_trace, tmp_path, capsys):
    plot = tmp_path / "plot.svg"
    with pytest.raises(SystemExit, match="0"):
        main(["compare", str(layer_file), "--profile", str(layer_trace), "--plot", str(plot)])
    assert "try --cache warm" in capsys.readouterr().out
    assert "attention" in plot.read_text()


@given(st.integers(3, 30), st.integers(0, 5), st.integers(0, 5), st.data())
def test_a_call_is_found_among_other_launches_despite_a_missing_one(count, before, after, data):
    ours = [(f"kernel_{at % 3}", at) for at in range(count)]
    missing = data.draw(st.integers(0, count - 1))
    kept = [at for at in range(count) if at != missing]
    theirs = [("other", 0)] * before + [ours[at] for at in kept] + [("other", 0)] * after
    assert aligned(ours, theirs) == [(at, before + place) for place, at in enumerate(kept)]


def test_repeated_layers_are_not_taken_for_repeated_calls():
    assert period(list("ab" * 6), wanted=4) == 4
    assert period(list("abc"), wanted=4) == 3


def test_inductors_kernels_match_across_releases():
    assert kind_of("triton_poi_fused_add_mul_3") == kind_of("triton_poi_fused_mul_add_view_4")
    assert kind_of("triton_poi_fused_mm_0") != kind_of("nvjet_sm90_tst_128x64_64x8_1x2_h_bz_TNT")
