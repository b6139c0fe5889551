"""`validate` on a folder of compiled launches."""

import json
import shutil
import tarfile

import pytest

import gpusim
from gpusim.arch.counters import TIME
from gpusim.calibration import launches
from gpusim.calibration.compiled import archive, compiled_rows
from gpusim.cli import main


@pytest.fixture
def folder(tmp_path):
    """Two launches of one kernel, measured at 1.05 and at 2 times what is simulated."""
    row = min(
        (row for _, row in compiled_rows() if row.family == "transpose"),
        key=lambda row: row.counters[TIME],
    )
    lines = ['workload = "kernel.ttgir"', f"grid = {row.params['grid']}"]
    for name, value in row.params["arguments"].items():
        lines.append(f"{name} = {value['shape'] if isinstance(value, dict) else value}")
    for name in ("own.near", "own.far"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "launch.toml").write_text("\n".join(lines))
        for file in ("kernel.ttgir", "kernel.cubin", "kernel.json"):
            (tmp_path / name / file).write_bytes(archive("triton")[f"{row.id}/{file}"])
    time = gpusim.simulate(gpusim.load_workload(tmp_path / name / "launch.toml")).counters[TIME]
    rows = [("own.near", 1.05 * time), ("own.far", 2 * time)]
    text = "\n".join(json.dumps({"id": name, "counters": {TIME: x}}) for name, x in rows)
    (tmp_path / "launches.jsonl").write_text(text)
    return tmp_path


def pack(folder):
    with tarfile.open(folder / "launches.tar.xz", "w:xz", preset=0) as packed:
        for name in ("own.near", "own.far"):
            packed.add(folder / name, name)
            shutil.rmtree(folder / name)


@pytest.mark.parametrize("packed", [False, True])
def test_times_and_intervals_are_scored(folder, packed):
    if packed:
        pack(folder)
    validation = gpusim.validate(folder)
    score = validation.scores["h100"]["own"][TIME]
    assert (score["worst_id"], score["worst"], score["tuned"]) == ("own.far", 0.5, False)
    assert (validation.intervals["h100"]["held"], validation.intervals["h100"]["count"]) == (1, 2)


def test_a_launch_without_its_files_fails_alone(folder, capsys):
    shutil.rmtree(folder / "own.far")
    with pytest.raises(SystemExit) as ended:
        main(["validate", str(folder), "--jobs", "1"])
    out = " ".join(capsys.readouterr().out.split())
    assert ended.value.code == 1
    assert "own.far: cannot read" in out
    assert "the interval held 1 of 1 times" in out


def test_a_damaged_or_huge_archive_is_refused(folder, monkeypatch):
    pack(folder)
    monkeypatch.setattr(launches, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(gpusim.InputError, match=r"launches\.tar\.xz holds more than"):
        gpusim.validate(folder)
    (folder / "launches.tar.xz").write_text("no archive")
    with pytest.raises(gpusim.InputError, match="cannot unpack"):
        gpusim.validate(folder)
