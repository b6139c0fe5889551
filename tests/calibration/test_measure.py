"""validation/measure.py, with stand-ins for ncu, nvcc and the GPU."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import HBM_READ, L2_WRITES, ROOT

from gpusim.arch.counters import TIME
from gpusim.calibration.measurements import read_measurements

CUBLAS = "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT"
NCU = """
import csv, subprocess, sys

at = sys.argv.index(sys.executable)
options = dict(zip(sys.argv[1:at], sys.argv[2:at]))
done = subprocess.run(sys.argv[at:], stdout=subprocess.PIPE, text=True)
metrics = options["--metrics"].split(",")
time = "9,248" if options["--cache-control"] == "all" else "4,000.5"
with open(options["--log-file"], "w") as log:
    log.write("==PROF== Connected\\n")
    table = csv.writer(log, quoting=csv.QUOTE_ALL)
    table.writerow(["Range", "Kernel Name", "Grid Size", "Block Size", *metrics])
    table.writerow(["", "", "", "", "ns"])
    label = ""
    for line in done.stdout.splitlines():
        word, _, rest = line.partition(" ")
        if word == "range":
            label = rest
        elif label:
            table.writerow([label, rest, "(4, 1, 1)", "(256, 1, 1)", time, *["n/a"] * len(metrics)])
sys.exit(done.returncode)
"""
TORCH = """
import contextlib
from unittest.mock import Mock

@contextlib.contextmanager
def _range(label):
    print("range", label)
    yield
    print("range")

cuda = Mock(nvtx=Mock(range=_range), get_device_name=lambda: "NVIDIA H100 80GB HBM3")
"""
LAUNCH = f"""
def copy(count):
    return (lambda: print("kernel strided_copy(int)")), None

def cublas(m, n, k):
    return (lambda: print("kernel", "{CUBLAS}" if m > 1 else "gemv")), None

def gather():
    raise RuntimeError("CUDA error 700")
"""


@pytest.fixture
def measure(tmp_path):
    """Return a function that measures cases with a copy of the driver, whose kernels only print."""
    (tmp_path / "kernels").mkdir()
    for name in ("measure.py", "nsight.py", "kernels/suite.py"):
        shutil.copy(ROOT / "validation" / name, tmp_path / name)
    (tmp_path / "torch.py").write_text(TORCH)
    (tmp_path / "kernels" / "launch.py").write_text(LAUNCH)
    for tool, source in (("ncu", NCU), ("nvcc", "")):
        (tmp_path / tool).write_text(f"#!{sys.executable}\n{source}")
        (tmp_path / tool).chmod(0o755)

    def run(*cases):
        (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
        command = [sys.executable, "measure.py", "kernels", "cases.jsonl", "out.jsonl"]
        environment = os.environ | {"PATH": str(tmp_path)}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def case(name, family, cache="cold", **params):
    return {"id": name, "family": family, "cache": cache, "params": params}


def test_drawn_cases_become_measurements_that_gpusim_reads(measure, tmp_path):
    done = measure(
        case("cold", "copy", count=8),
        case("warm", "copy", "warm", count=8),
        case("tiled", "cublas", m=512, n=256, k=64),
        case("other", "cublas", m=1, n=256, k=64),
        case("broken", "gemm"),
    )
    cold, warm, tiled = read_measurements(tmp_path / "out.jsonl")
    assert (cold.counters[TIME], cold.counters[HBM_READ]) == (9248, None)
    assert (warm.cache, warm.counters[TIME]) == ("warm", 4000.5)
    assert cold.counters.keys() - warm.counters.keys() >= {L2_WRITES}
    assert (tiled.workload, tiled.params["block_m"], tiled.params["block_n"]) == ("gemm", 256, 128)
    assert done.stdout == "not measured: other ['gemv']\nnot measured: broken AttributeError\n"


def test_what_ran_before_a_crash_is_kept_and_the_crash_is_reported(measure, tmp_path):
    done = measure(case("first", "copy", count=8), case("second", "gather"))
    assert [row.id for row in read_measurements(tmp_path / "out.jsonl")] == ["first"]
    assert "not measured: second" in done.stdout
    assert "ncu ended with status 1" in done.stderr


def test_a_missing_profiler_is_named(measure, tmp_path):
    (tmp_path / "ncu").unlink()
    done = measure()
    assert (done.returncode, "ncu, which is not on the PATH" in done.stderr) == (1, True)
