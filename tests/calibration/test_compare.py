import json
import math
import shlex

import pandas as pd
import pytest
from support import HBM_READ, HBM_WRITTEN, ROOT, measured, shared_file

import gpusim
from gpusim.arch.loading import arch_names
from gpusim.calibration.identity import Profiled, doubts, identify
from gpusim.calibration.local_memory import SPILLS
from gpusim.calibration.measurements import read_measurements
from gpusim.calibration.metrics import LOCAL_STORES, TENSOR, TIME
from gpusim.cli import main

PROFILE = ROOT / "workloads" / "h100_profile.csv"
SAMPLES = ROOT / "tests" / "samples" / "nsight"
GEMM = gpusim.load_workload("gemm_profiled.toml")
REAL = gpusim.read_profile(PROFILE).to_dict("records")[1]


def launches(*changes):
    """The real GEMM's row, once for each set of changes."""
    return pd.DataFrame([REAL | {"id": at} | change for at, change in enumerate(changes)])


def profile_of(traces):
    """Each launch as a profiler that agrees with the simulator would see it."""
    return [
        {"kernel": x.name, "grid": x.grid, "block": (32 * x.warps, 1, 1)}
        | gpusim.simulate(x).counters
        for x in traces
    ]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(options, profile=PROFILE):
        with pytest.raises(SystemExit) as caught:
            main(["compare", "gemm_profiled.toml", f"--profile={profile}", *shlex.split(options)])
        return caught.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("name", "ns"),
    [("paged_attention-009", 80_480), ("gemm-010", 59_776), ("tma_stream-011", 1_229_248)],
)
def test_each_real_launch_is_found_and_explained(name, ns):
    (row,) = (row for row in measured("kernels") if row["id"] == name)
    comparison = gpusim.compare(gpusim.workload(row["workload"], **row["params"]), PROFILE)
    assert comparison.measured[TIME] == ns
    assert [row.reason for row in comparison.excluded] == ["other grid"] * 2
    assert comparison.unexplained is None


def test_real_grids_and_clusters_match_however_they_are_folded(h100):
    rows = measured("kernels")
    one_each = {row["family"]: row for row in rows}.values()
    for row in [*one_each, *(row for row in rows if row["family"] == "cublas")]:
        shapes = {key: json.loads(f"[{row[key][1:-1]}]") for key in ("grid", "block")}
        launch = Profiled({"kernel": row["kernel"], **shapes, **row["counters"]})
        traces = gpusim.workload(row["workload"], **row["params"])(h100)
        identify([launch], traces, [{TENSOR: 0}], h100, None, False)
        assert launch.launch == 0, (row["id"], launch.detail)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"grid": (256, 1, 1)}, "other grid"),
        ({"block": (256, 1, 1)}, "other block"),
        ({"launch__cluster_size": 2}, "other cluster"),
        ({"grid": None, "launch__grid_size": math.nan}, "unknown grid"),
        ({"device": "NVIDIA H800"}, "other GPU"),
        ({"compute_capability": "8.0"}, "other GPU"),
        ({"launch__sm_count": 114}, "other GPU"),
        ({"profiler": "rocprof"}, "other GPU"),
        ({"kind": "range"}, "not a kernel"),
        ({TENSOR: 0}, "SIMT fallback"),
        ({"kernel": "cutlass_simt_sgemm"}, "SIMT fallback"),
        ({"kernel": "softmax"}, "other kernel"),
        ({HBM_READ: math.nan}, "n/a metrics"),
        ({TIME: 0}, "n/a metrics"),
    ],
)
def test_a_doubtful_launch_is_excluded_and_counted(change, reason):
    comparison = gpusim.compare(GEMM, launches({TIME: 9e4} | change, {}))
    assert [(row.row["id"], row.reason) for row in comparison.excluded] == [(0, reason)]
    assert comparison.measured[TIME] == REAL[TIME]
    assert f"1 used, 1 excluded (1 {reason})" in str(comparison)


@pytest.mark.parametrize("name", arch_names())
def test_a_devices_name_fits_only_its_own_gpu(name):
    devices = [gpusim.load_arch(x).sm.device_name for x in arch_names()]
    devices += ["NVIDIA GeForce RTX 4090", "NVIDIA RTX PRO 6000 Blackwell", "NVIDIA L4"]
    gpu = gpusim.load_arch(name)
    fitting = [x for x in devices if not any(doubts_of_gpu(x, gpu))]
    assert fitting == [gpu.sm.device_name]


def doubts_of_gpu(device, gpu):
    return (kind == "other GPU" for kind, _ in doubts(Profiled({"device": device}), gpu, None))


def test_a_tile_kernel_is_not_mixed_with_its_fallback():
    model = "launch__execution_model"
    comparison = gpusim.compare(GEMM, launches({model: "SIMT"}, {model: "Tile"}))
    assert [(x.row["id"], x.reason) for x in comparison.excluded] == [(0, "SIMT fallback")]
    with pytest.raises(gpusim.InputError, match="Tile was meant"):
        gpusim.compare(GEMM, launches({model: "SIMT"}), tile=True)


def test_two_kernels_of_one_shape_need_a_choice():
    profile = launches({"kernel": "first"}, {"kernel": "second", TIME: 7e4})
    with pytest.raises(gpusim.InputError, match="2 ambiguous"):
        gpusim.compare(GEMM, profile)
    assert gpusim.compare(GEMM, profile, kernel="^sec").measured[TIME] == 7e4


def test_repeats_count_by_their_median():
    profile = launches({TIME: 5e4}, {TIME: 9e5}, {TIME: 6e4})
    assert gpusim.compare(GEMM, profile).measured[TIME] == 6e4


def test_a_kernel_that_writes_535_mb_for_an_output_of_6_mb_is_unexplained(h100):
    work = gpusim.workload("gemm", m=1488, n=2048, k=256)
    (row,) = profile_of(work(h100))
    row = {name: x for name, x in row.items() if "local" not in name} | {HBM_WRITTEN: 535e6}
    verdict = str(gpusim.compare(work, pd.DataFrame([row]))).splitlines()[1]
    assert verdict.startswith("Unexplained HBM writes: 535.0 MB")
    assert "6.1 MB" in verdict and "local memory" in verdict
    spilling = pd.DataFrame([row | {SPILLS: 4e6, LOCAL_STORES: 2e7}])
    assert "register spills" in gpusim.compare(work, spilling).unexplained


def test_several_launches_are_compared_one_by_one(h100, tmp_path):
    work = gpusim.workload("gemm", m=256, n=256, k=4096, split_k=4)
    first, second = profile_of(work(h100))
    comparison = gpusim.compare(work, pd.DataFrame([first, second] * 2))
    assert comparison.measured[TIME] == first[TIME] + second[TIME]
    assert comparison.largest_gap is None
    slow = gpusim.compare(work, pd.DataFrame([first, second | {TIME: 3 * second[TIME]}]))
    assert "gap: time of gemm_reduce" in str(slow)
    part = gpusim.compare(work, pd.DataFrame([first]))
    assert "1 of its 2 launches" in str(part)
    with pytest.raises(gpusim.InputError, match="no usable gemm_reduce"):
        part.save(tmp_path / "rows.jsonl")


def test_a_workload_that_its_parameters_do_not_describe_is_not_saved(h100, tmp_path):
    work = gpusim.workload("paged_attention", lengths=[128], page_size=64, page_table=[[7, 2]])
    with pytest.raises(gpusim.InputError, match="page table"):
        gpusim.compare(work, pd.DataFrame(profile_of(work(h100)))).save(tmp_path / "rows.jsonl")


def test_the_command_reports_and_plots(command, tmp_path):
    status, out, _ = command("--plot gaps.png")
    assert status == 0
    assert out.startswith("gemm on h100:") and "59.8 us measured" in out.splitlines()[0]
    assert (tmp_path / "gaps.png").read_bytes().startswith(b"\x89PNG")
    document = json.loads(command("--json", SAMPLES / "details.txt")[1])
    assert document["launches"][0]["counters"][TIME]["measured"] == 59_780
    assert (document["availability"][TIME], document["availability"][HBM_READ]) == (3, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [("--arch h200", "3 other GPU"), ("m=2048", "3 other grid"), ("--kernel (", "no regular")],
)
def test_nothing_usable_is_an_error(command, tmp_path, options, message):
    status, out, err = command(f"{options} --save rows.jsonl", SAMPLES / "details.csv")
    assert (status, out) == (2, "")
    assert message in err
    assert not (tmp_path / "rows.jsonl").exists()


def test_saved_rows_add_up_and_can_be_validated(command, tmp_path):
    for profile in (PROFILE, SAMPLES / "stdout-metrics.csv", PROFILE):
        assert command("--save rows.jsonl", profile)[0] == 0
    rows = read_measurements(tmp_path / "rows.jsonl")
    assert [row.counters[TIME] for row in rows] == [59_776, 58_592]
    outcomes = gpusim.validate(tmp_path / "rows.jsonl").outcomes
    assert [x.simulated[TIME] for x in outcomes] == [gpusim.simulate(GEMM).counters[TIME]] * 2


def test_saving_leaves_a_file_of_another_kind_alone(command, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert command("--save notes.txt")[0] == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_rocprof_profile_is_compared_under_its_own_names():
    profile = shared_file("public", "profiler-exports", "pmc_perf_mi300x_l2_block.csv")
    work = gpusim.workload("copy", count=1 << 20, width=8)
    comparison = gpusim.compare(work, profile, "mi300x")
    assert comparison.pairs[0].counters["TCC_EA0_WRREQ_sum"] == (131_072, 131_072)
    assert "dram__bytes_read.sum" not in comparison.availability
