import gzip
import json

import pytest
from support import ROOT

import gpusim
from gpusim.support.files import text

TIME = "gpu__time_duration.sum"
SAMPLES = ROOT / "tests" / "samples" / "pytorch"
TRACE = SAMPLES / "trace.json"


def edited(tmp_path, change):
    """The sample trace, after `change(trace, its kernel events)`."""
    trace = json.loads(TRACE.read_text())
    change(trace, [event for event in trace["traceEvents"] if event.get("cat") == "kernel"])
    (tmp_path / "trace.json").write_text(json.dumps(trace))
    return tmp_path / "trace.json"


def test_a_trace_agrees_with_nsight_systems():
    ours, twin = map(gpusim.read_profile, (TRACE, SAMPLES / "same_run_nsys.csv"))
    columns = ["id", "kernel", "grid", "block", "device", TIME, "launch__registers_per_thread"]
    assert ours[columns].equals(twin[columns])
    assert ours[ours["kernel"] == "gemm"][TIME].median() == 35104


def test_a_real_graph_gives_the_times_that_pytorch_reported():
    """PyTorch 2.11 on an H200 ran `relu(a @ a).sum()`, whose memset is no kernel."""
    profile = gpusim.read_profile(SAMPLES / "h200_graph.json")
    assert list(profile[TIME]) == [23872, 4512, 6496]
    assert list(profile["grid"]) == [(2, 64, 1), (4096, 1, 1), (1, 512, 1)]
    assert list(profile.loc[0, ["device", "compute_capability"]]) == ["NVIDIA H200", "9.0"]


def test_launches_come_in_the_order_in_which_they_started(tmp_path):
    backwards = edited(tmp_path, lambda trace, _: trace["traceEvents"].reverse())
    assert gpusim.read_profile(backwards).equals(gpusim.read_profile(TRACE))


def test_a_gfx_version_is_no_compute_capability(tmp_path):
    def on_amd(trace, kernels):
        trace["deviceProperties"][0].update(name="AMD Instinct MI250X")
        for kernel in kernels:
            kernel["args"] = {"device": 0}

    launch = gpusim.read_profile(edited(tmp_path, on_amd)).iloc[0]
    assert list(launch[["compute_capability", "grid", TIME]]) == [None, None, 5120]


def test_compare_takes_a_trace_and_knows_its_gpu():
    work = gpusim.load_workload(
        "gemm", m=2048, n=2048, k=512, block_m=128, block_n=128, warps=4, load="tma"
    )
    report = str(gpusim.compare(work, TRACE, "h100"))
    assert "35.1 us measured" in report
    assert "PyTorch's profiler does not empty the caches" in " ".join(report.split())
    with pytest.raises(gpusim.InputError, match="other GPU"):
        gpusim.compare(work, TRACE, "h200")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, kernels: kernels[0].pop("dur"), "event 4 of traceEvents: dur is required"),
        (lambda _, kernels: kernels[0].update(dur=-1), "dur: must be greater than or equal to 0"),
        (lambda _, kernels: kernels[0]["args"].update(grid="wide"), r"args\.grid"),
        (lambda trace, _: trace.update(traceEvents=[]), "take it with ProfilerActivity.CUDA"),
        (lambda trace, _: trace.update(traceEvents=3), "traceEvents: must be a valid list"),
    ],
)
def test_a_damaged_trace_names_the_place(tmp_path, change, message):
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.read_profile(edited(tmp_path, change))


def test_a_packed_trace(tmp_path, monkeypatch):
    path = tmp_path / "trace.JSON.GZ"
    packed = gzip.compress(TRACE.read_bytes())
    path.write_bytes(packed[:-20])
    with pytest.raises(gpusim.InputError, match="cannot unpack"):
        gpusim.read_profile(path)
    path.write_bytes(packed)
    assert gpusim.read_profile(path).equals(gpusim.read_profile(TRACE))
    monkeypatch.setattr(text, "MAX_FILE_BYTES", len(packed))
    with pytest.raises(gpusim.InputError, match="unpacks to more than"):
        gpusim.read_profile(path)
