import json
import shutil

import numpy as np
import pytest
from support import HBM_WRITTEN, L2_WRITES, ROOT

import gpusim
from gpusim.arch.counters import TIME
from gpusim.calibration.fitting import REACH, fit
from gpusim.cli import main

PROBES = ROOT / "validation" / "h100" / "probes"
TRUTH = {"hbm.latency_ns": 230.0, "launch.start_ns": 1700.0, "hbm.clock_mhz": 2000.0}
STREAM = {"rows": 2048, "cols": 1024}
LAUNCHES = [
    *(("copy", {"count": 1 << bits}) for bits in (10, 13, 16, 18, 19, 20)),
    *(("tma_stream", STREAM | {"stages": s, "ctas": c}) for s in (1, 4) for c in (4, 16, 132)),
]


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def profiles(arch):
    return [
        {
            "workload": name,
            "params": params,
            "counters": gpusim.simulate(gpusim.workload(name, **params), arch).counters,
        }
        for name, params in LAUNCHES
    ]


def test_a_perturbed_gpu_is_recovered_from_its_profiles_despite_a_launch_that_spilled(tmp_path):
    rows = profiles(gpusim.load_arch("h100", TRUTH))
    spilled = {TIME: 4e5, HBM_WRITTEN: 535e6, L2_WRITES: 2e7}
    rows.append(rows[3] | {"id": "spilled", "counters": rows[3]["counters"] | spilled})
    result = gpusim.calibrate(write(tmp_path / "p.jsonl", rows), keys=[*TRUTH, "tensor.latency"])
    found = result.arch.values()
    assert {key: found[key] for key in TRUTH} == pytest.approx(TRUTH, rel=0.04)
    assert result.undetermined == ["tensor.latency"]
    assert found["tensor.latency"] == result.base.tensor.latency
    assert "local memory" in result.excluded["spilled"]
    assert result.errors["held out"].before > 0.1 > 0.02 > result.errors["held out"].after

    result.save(tmp_path / "mine.toml")
    saved = gpusim.load_arch(tmp_path / "mine.toml")
    assert (saved.values(), saved.provenance["hbm.latency_ns"].origin) == (found, "fitted")


def test_of_two_parameters_that_act_alike_one_is_undetermined_and_none_leaves_its_bounds():
    weights = np.linspace(1, 2, 20)

    def residuals(factor):
        return np.concatenate(
            [weights * np.log(factor["a"] * factor["b"] / 1.5), weights * np.log(factor["c"] / 50)]
        )

    found = fit(residuals, dict.fromkeys("abc", (0.0, 1e9)), rounds=2).factors
    assert sorted(found.values()) == pytest.approx([1.5, REACH], rel=0.1)


def test_the_h100s_measured_values_are_what_its_probes_read(h100):
    result = gpusim.calibrate(PROBES, rounds=0)
    shipped, read = h100.values(), result.arch.values()
    assert len(result.read) > 30
    for key in set(result.read) - {"gpc.partition"}:  # each chip has a map of its own
        assert read[key] == pytest.approx(shipped[key], rel=0.06), key
    assert result.errors["held out"].after < 0.06


def test_the_command_with_only_the_probe_that_runs_on_any_gpu(tmp_path, capsys):
    shutil.copy(PROBES / "manifest.json", tmp_path)
    (tmp_path / "memory.jsonl").write_text(
        (PROBES / "memory.jsonl").read_text().replace('"sms":132,"l2', '"sms":114,"l2')
    )
    with pytest.raises(SystemExit) as caught:
        main(
            [
                "calibrate",
                str(tmp_path),
                "--out",
                str(tmp_path / "mine.toml"),
                "--jobs",
                "1",
                "--set",
                "l2.ways=8",
            ]
        )
    assert (caught.value.code, "Unvalidated" in capsys.readouterr().out) == (0, True)
    saved = gpusim.load_arch(tmp_path / "mine.toml")
    assert (saved.sm.count, saved.l2.ways) == (114, 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": ["hbm.latency"]}, "did you mean"),
        ({"keys": ["gpc.sms"]}, "cannot be fitted"),
        ({"holdout": 1}, "holdout"),
        ({}, "no time"),
    ],
)
def test_bad_input(tmp_path, options, message):
    path = write(
        tmp_path / "p.jsonl", [{"workload": "copy", "params": {"count": 8}, "counters": {}}]
    )
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.calibrate(path, **options)
