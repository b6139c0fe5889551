import math
import re
import sys
import types

import pandas as pd
import pytest
from support import HBM_READ, ROOT, shared_file

import gpusim
from gpusim.profiles import reading

TIME = "gpu__time_duration.sum"
SAMPLES = ROOT / "tests" / "samples" / "nsight"
BASE = ROOT / "workloads" / "h100_profile.csv"
EXPORTS = ["details.csv", "details.txt", "raw-scaled.csv", "raw.txt"]
HEADER = '"ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value"\n'


@pytest.fixture
def read(tmp_path):
    def call(text, **options):
        (tmp_path / "profile.csv").write_text(text)
        return gpusim.read_profile(tmp_path / "profile.csv", **options)

    return call


def details(*metrics):
    return HEADER + "".join('"0","k","S","{}","{}","{}"\n'.format(*metric) for metric in metrics)


def assert_agrees(export, base):
    for column in ("id", "kernel", "grid", "block", "compute_capability"):
        assert list(export[column]) == list(base[column])
    shared = [name for name in export.select_dtypes(float) if name in base]
    assert len(shared) > 12
    for name in shared:
        assert list(export[name]) == pytest.approx(list(base[name]), 0.005, 0.006, True), name


def test_the_raw_page_in_base_units():
    profile = gpusim.read_profile(BASE)
    assert list(profile[TIME]) == [80_480, 59_776, 1_229_248]
    assert list(profile["grid"]) == [(8, 64, 64), (128, 1, 1), (64, 1, 1)]
    assert list(profile.loc[1, ["kernel", "device", "compute_capability", "kind"]]) == [
        "gemm",
        "NVIDIA H100 80GB HBM3",
        "9.0",
        "kernel",
    ]
    assert profile["sass__inst_executed_register_spilling_mem_local"].isna().all()


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_of_a_report_agrees(name):
    assert_agrees(gpusim.read_profile(SAMPLES / name), gpusim.read_profile(BASE))


@pytest.mark.parametrize("name", EXPORTS)
def test_the_untrimmed_exports_agree_too(name):
    folder = shared_file("measured", "nsight-exports")
    export, base = (gpusim.read_profile(folder / x) for x in (name, "raw-base.csv"))
    assert_agrees(export, base)
    assert {name for name in export if "__" in name} <= set(base)


def test_the_profilers_own_messages_are_passed_over():
    profile = gpusim.read_profile(SAMPLES / "stdout-metrics.csv")
    assert list(profile[TIME]) == [79_680, 58_592, 1_228_000]


def test_a_wrapped_value_is_joined():
    profile = gpusim.read_profile(SAMPLES / "raw.txt")
    assert profile["device"][0] == "NVIDIA H100 80GB HBM3"
    assert profile.filter(like="bgmma").iloc[0, 0] == 116_629_016_398_578.23


def test_memory_throughput_is_two_metrics():
    launch = gpusim.read_profile(SAMPLES / "details.txt").iloc[0]
    assert launch["dram__bytes.sum.per_second"] == 2.66e12
    assert launch["gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"] == 79.26
    assert HBM_READ not in launch


@pytest.mark.parametrize("group", [".", "\u202f", "\u2019"])
@pytest.mark.parametrize("name", ["details.csv", "raw-scaled.csv"])
def test_decimal_commas_change_nothing(read, name, group):
    """Nsight Compute leaves the numbers with six decimals as they are, whatever the locale."""
    marks = str.maketrans({",": group, ".": ","})
    text = (SAMPLES / name).read_text()
    local = re.sub(r'"\d[\d,]*(\.\d\d)?"', lambda number: number[0].translate(marks), text)
    assert local != text
    pd.testing.assert_frame_equal(read(local), read(text))


@pytest.mark.parametrize(
    ("witness", "ns"), [("5,40", 4812), ("5.40", 4_812_000), ("1.228.000", 4812), ("0,125", 4812)]
)
def test_other_numbers_decide_a_doubtful_one(read, witness, ns):
    assert read(details(("Duration", "us", "4,812"), ("a__b.avg", "", witness)))[TIME][0] == ns


@pytest.mark.parametrize("text", ["79,680", "79.680"])
def test_a_count_is_whole(read, text):
    assert read(details((TIME, "ns", text)))[TIME][0] == 79_680


@pytest.mark.parametrize("others", [[], [("a__b.avg", "", "5,40"), ("a__c.avg", "", "5.40")]])
def test_a_number_that_nothing_decides_is_refused(read, others):
    text = details(("Duration", "us", "4,812"), *others)
    with pytest.raises(gpusim.InputError, match=r"line 2: .* 4,812, .*--decimal"):
        read(text)
    assert [read(text, decimal=mark)[TIME][0] for mark in ",."] == [4812, 4_812_000]


@pytest.mark.parametrize(
    ("unit", "base"),
    [
        ("usecond", 2500),
        ("second", 2.5e9),
        ("cycle/nsecond", 2.5e9),
        ("Mhz", 2.5e6),
        ("Kbyte/block", 2500),
        ("Gbyte/second", 2.5e9),
        ("sector/us", 2.5e6),
        ("KiB", 2560),
    ],
)
def test_units(read, unit, base):
    assert read(details(("a__b.sum", unit, "2.50")))["a__b.sum"][0] == base


@pytest.mark.parametrize("text", ["n/a", "", "nan", "no data", "(!) n/a", "#N/A"])
def test_a_missing_value_is_not_zero(read, text):
    assert math.isnan(read(details((HBM_READ, "byte", text)))[HBM_READ][0])


def test_joined_files_keep_their_launches_and_units_apart(read):
    text = details(("Duration", "us", "1.50")) + "done, 3 kernels\n"
    assert list(read(text + details(("Duration", "ms", "1.50")))[TIME]) == [1500, 1_500_000]


def test_the_guis_exports(read):
    tall = 'ID,0,1\nFunction Name,a,b\nGrid Size,"    4,    2,    1","    8,    1,    1"\n'
    tall += f"{TIME} [us],1.50,2.50\ninst_executed [inst],64 {{2}},32 {{2}}\n"
    wide = "ID;Function Name;Grid Size;Duration [us];inst_executed [inst]\n"
    wide += "0;a;4, 2, 1;1,50;64\n1;b;8, 1, 1;2,50;32\n"
    for text in (tall, wide):
        rows = read(text)[["kernel", "grid", TIME, "inst_executed"]].to_numpy().tolist()
        assert rows == [["a", (4, 2, 1), 1500, 64], ["b", (8, 1, 1), 2500, 32]]


def test_the_text_of_old_versions(read):
    ruler = f"    {'-' * 20} {'-' * 10} {'-' * 10}\n"
    text = "  k(int), 2021-Mar-04 10:11:12, Context 1, Stream 7\n    Section: S\n"
    launch = read(f"{text}{ruler}    {'Duration':20} {'usecond':>10} {'3.25':>10}\n{ruler}").iloc[0]
    assert (launch["kernel"], launch[TIME]) == ("k(int)", 3250)


def test_a_systems_trace_leaves_copies_out(read):
    profile = read(
        "Processing [run.sqlite] with [cuda_gpu_trace.py]...\n"
        "Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,StcSMem (MB),"
        "DymSMem (MB),Bytes (MB),Throughput (MB/s),SrcMemKd,DstMemKd,Device,Ctx,Strm,Name\n"
        "10,900,5,,,,,,,,,,8.389,9321.111,Pinned,Device,NVIDIA H200 (0),1,7,[CUDA memcpy HtoD]\n"
        '2000,58304,6,16,8,1,128,1,1,154,0.000,0.066,,,,,NVIDIA H200 (0),1,7,"f<1, 2>(int)"\n'
    )
    columns = ["kernel", "grid", "block", "device", TIME, "launch__shared_mem_per_block_dynamic"]
    assert profile[columns].to_numpy().tolist() == [
        ["f<1, 2>(int)", (16, 8, 1), (128, 1, 1), "NVIDIA H200", 58_304, 66_000]
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no profile"),
        (HEADER, "no measured kernel launches"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "the profiler said.*ERR_NVGPUCTRPERM"),
        (details((HBM_READ, "byte", "12x")), "line 2: .*'12x', which is no number"),
        (details(("Duration", "fortnight", "2")), "line 2: .*no time"),
        (details((TIME, "ns", "79,680"))[:-4], "line 2 is cut short"),
        (HEADER + "0,k,S,Duration,us,5,40\n", "line 2: 7 cells under 6"),
        (f"ID,Kernel Name,{HBM_READ}\n0,k,25.18\n", "line 2: the row of units"),
    ],
)
def test_bad_files_are_refused(read, text, message):
    with pytest.raises(gpusim.InputError, match=message):
        read(text)


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(reading, "MAX_VALUES", 50)
    with pytest.raises(gpusim.InputError, match="limit of 50"):
        gpusim.read_profile(BASE)


def test_a_report_needs_the_extra_and_must_be_whole(tmp_path, monkeypatch):
    (report := tmp_path / "run.ncu-rep").write_bytes(b"NVR\0")
    monkeypatch.setitem(sys.modules, "ncu_report", None)
    with pytest.raises(gpusim.InputError, match=r"gpusim\[ncu\]"):
        gpusim.read_profile(report)
    monkeypatch.setitem(sys.modules, "ncu_report", types.SimpleNamespace(load_report=lambda _: []))
    with pytest.raises(gpusim.InputError, match="damaged"):
        gpusim.read_profile(report)
