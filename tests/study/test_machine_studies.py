"""Whatever takes a workload works for machine code, or says why it cannot."""

import json

import pytest
from machine_kernels import launch

import gpusim
from gpusim import InputError


def test_a_sweep_changes_the_gpu():
    frame = gpusim.sweep(launch("strided"), "h100", {"hbm.latency_ns": ["1x", "4x"]}, jobs=1)
    assert frame["time_us"][0] < frame["time_us"][1]


def test_tuning_checks_and_ranks_a_kernels_own_parameters():
    @gpusim.kernel
    def summed(arch, pitch=32):
        return launch("summed", pitch, ctas=528)

    tuned = gpusim.tune(summed(), "h100", {"pitch": [32, 1, 64]}, jobs=1, progress=False)
    assert tuned.best["pitch"] == 1


def test_a_saved_result_can_be_compared(tmp_path):
    slow, quick = (gpusim.simulate(launch("summed", pitch, ctas=528)) for pitch in (32, 1))
    (tmp_path / "slow.json").write_text(json.dumps(slow.to_dict()))
    difference = gpusim.diff(tmp_path / "slow.json", quick)
    assert difference.speedup > 1
    assert any("bank_conflicts" in change.name for change in difference.counters)


def test_fast_mode_takes_no_shortcuts():
    fast = gpusim.simulate(launch("strided"), fast=True)
    assert not fast.shortcuts.taken
    assert fast.counters == gpusim.simulate(launch("strided")).counters


def test_what_needs_tile_ops_refuses(tmp_path):
    with pytest.raises(InputError, match="machine code"):
        gpusim.needless_order(launch("strided"))
    with pytest.raises(InputError, match="machine code cannot be exported"):
        gpusim.export_addresses(launch("stuck")("h100"), tmp_path / "a.csv")
    assert not (tmp_path / "a.csv").exists()
