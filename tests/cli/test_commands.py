import errno
import json
import os
import re
import runpy
import subprocess
import sys

import pytest
from support import ROOT, example_arch, single_examples

import gpusim


def test_json_has_the_time_and_the_counters(command):
    status, out, _ = command(
        "run gemm m=512 n=512 k=512 --arch h200 --set l2.ways=8 --cache warm --json"
    )
    arch = gpusim.load_arch("h200", {"l2.ways": 8})
    expected = gpusim.simulate(gpusim.workload("gemm", m=512, n=512, k=512), arch, "warm")
    assert (status, json.loads(out)) == (0, expected.to_dict())


def test_the_verdict_comes_first(command):
    status, out, _ = command("run ragged_attention lengths=12,1023,7 batching=padded --counters")
    assert status == 0
    assert re.match(r"ragged_attention on h100: [\d.]+ us estimated.*\nBound by", out)
    assert all(
        part in out for part in ("wasted", "HBM", "each role's time", "dram__bytes_read.sum")
    )


@pytest.mark.parametrize("example", single_examples(), ids=lambda path: path.name)
def test_every_example_runs(command, example):
    status, out, err = command(f"run {example.name} --arch {example_arch(example)}")
    assert (status, "deadlock" in err, "Bound by" in out) == (
        (1, True, False) if example.name == "deadlock.py" else (0, False, True)
    )


@pytest.mark.parametrize("script", sorted((ROOT / "workloads" / "scripts").glob("*.py")), ids=str)
def test_every_script_runs(capsys, script):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out.count(" us") >= 3


@pytest.mark.parametrize("name", ["t.json", "t.csv"])
def test_a_saved_trace_runs(command, name):
    _, saved, _ = command(f"run copy count=4096 --save-trace {name} --json")
    _, loaded, _ = command(f"run {name} --json")
    first, second = (
        json.loads(text)["counters"]["dram__bytes_read.sum"] for text in (saved, loaded)
    )
    assert first == second == 65536


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run gemm m=1 n=1 kk=1", "did you mean 'k'"),
        ("run gemm m=1 n=1 k", "expected key=value"),
        ("run gemm m=1 m=2", "given twice"),
        ("run gemm m=4,096 n=1 k=1", "leave out separators"),
        ("run gemm m=512 n=512 k=512 block_m=128 block_n=256 stages=9", "fit.smem"),
        ("run ragged_attention lengths=[]", "at least one length"),
        ("run copy count=1 --arch a100", "choose from b200, h100"),
        ("run copy count=1 --set l2.size=1", "did you mean"),
        ("run copy count=1 --cache hot", "hot"),
        ("run copy count=1 --save-trace no/such/t.json", "cannot write"),
        ("run missing.toml", "cannot read missing.toml"),
        ("run my_kernel.py stage=2", "did you mean 'stages'"),
        ("validate --family gem", "did you mean 'gemm'"),
        ("validate --plot x.bmp", ".png"),
    ],
)
def test_bad_input_exits_with_2_and_a_reason(command, line, message):
    status, out, err = command(line)
    assert (status, out) == (2, "")
    assert message in err


def test_findings_are_in_the_json_too(command):
    status, out, _ = command("run deadlock.py --json")
    assert (status, json.loads(out)["findings"][0]["rule"]) == (1, "deadlock")


def test_validate_prints_tables_and_draws(command, tmp_path):
    status, out, _ = command("validate --arch h200 --family copy --jobs 1 --plot p.png")
    assert status == 0
    assert "over 3 launches (none was used for tuning)" in out
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_listings(command):
    assert "H200" in command("archs")[1]
    assert re.search(r"l2.slices +96 +count +published", command("archs h200")[1])
    assert json.loads(command("archs h100 --json")[1])["h100"]["sm.count"]["unit"] == "SMs"
    assert "paged_attention" in command("run")[1]


def test_files_are_written_though_nobody_reads_the_output(tmp_path):
    files = [tmp_path / "timeline.json", tmp_path / "report.html"]
    command = ["run", "copy", "count=1024", "--timeline", files[0], "--report", files[1]]
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "gpusim", *command], stdout=writer, stderr=writer)
    os.close(writer)
    assert (done.returncode, *(x.exists() for x in files)) == (0, True, True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", [["--help"], ["archs"]])
def test_output_to_a_full_disk_is_refused(arguments):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "gpusim", *arguments]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    said = "error: cannot write standard output: No space left on device\n"
    assert (done.returncode, done.stderr) == (2, said)


def test_a_scratch_file_on_a_full_disk_is_refused(command, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", "kernel.ptx")

    monkeypatch.setattr(gpusim, "simulate", fail)
    said = "error: cannot write kernel.ptx: No space left on device\n"
    assert command("run copy count=1") == (2, "", said)


def test_help_loads_nothing_heavy():
    code = (
        "import sys, gpusim.cli; print({'numba', 'numpy', 'pandas', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_every_public_name_exists():
    assert [name for name in gpusim.__all__ if not hasattr(gpusim, name)] == []
    assert {"US", "simulate", "__version__"} <= set(dir(gpusim))
