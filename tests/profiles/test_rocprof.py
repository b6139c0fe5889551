import json
import math

import pytest
from support import ROOT

import gpusim

TIME = "gpu__time_duration.sum"
SAMPLES = ROOT / "tests" / "samples" / "rocprof"
LONG = "Dispatch_Id,Kernel_Name,Grid_Size,Workgroup_Size,Counter_Name,Counter_Value\n"


def read(tmp_path, text):
    (tmp_path / "out.csv").write_text(text)
    return gpusim.read_profile(tmp_path / "out.csv")


def test_v1_counts_threads_and_kibibytes(tmp_path):
    text = "Index,KernelName,grd,wgr,FETCH_SIZE,BeginNs,EndNs\n"
    launch = read(tmp_path, text + "0,k,1000,256,2.5,9007199254740993,9007199254741000\n").iloc[0]
    assert list(launch[["grid", "FETCH_SIZE", "duration_ns", TIME]]) == [(4, 1, 1), 2560, 7, 7]


def test_v3_gathers_a_launchs_counters(tmp_path):
    profile = read(tmp_path, LONG + "2,b,64,64,A,3\n1,a,64,64,A,1\n1,a,64,64,B,0.00000000e+00\n")
    assert list(profile["kernel"]) == ["a", "b"]
    assert list(profile["A"]) == [1, 3]
    assert profile["B"][0] == 0 and math.isnan(profile["B"][1])
    assert TIME not in profile


def test_v3s_kernel_trace_has_three_axes(tmp_path):
    sizes = ",".join(f"{what}_Size_{axis}" for what in ("Workgroup", "Grid") for axis in "XYZ")
    text = f"Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp,{sizes}\n1,k,5,9,64,2,1,256,6,1"
    assert list(read(tmp_path, text).loc[0, ["grid", "block", TIME]]) == [(4, 3, 1), (64, 2, 1), 4]


def test_a_spreadsheets_thousands_and_remarks(tmp_path):
    text = "Index;KernelName;grd;wgr;FETCH_SIZE;Remarks\n0;k;2.048;256;1.000,5;checked\n"
    launch = read(tmp_path, text).iloc[0]
    assert list(launch[["grid", "FETCH_SIZE", "Remarks"]]) == [(8, 1, 1), 1024512, "checked"]


def test_rounded_timestamps_give_no_duration(tmp_path):
    text = "Dispatch_ID,Kernel_Name,Start_Timestamp,End_Timestamp\n0,k,7.1234E+14,7.1235E+14\n"
    assert math.isnan(read(tmp_path, text)[TIME][0])


def test_a_repeated_counter_is_refused(tmp_path):
    with pytest.raises(gpusim.InputError, match="line 3 repeats A of launch 1"):
        read(tmp_path, LONG + "1,a,64,64,A,1\n1,a,64,64,A,2\n")


@pytest.mark.parametrize("name", ["results.json", "early_kernel_trace.csv"])
def test_each_of_v3s_formats_gives_the_same_launches(name):
    ours, twin = (gpusim.read_profile(SAMPLES / x) for x in (name, "kernel_trace.csv"))
    columns = ["id", "kernel", "profiler", "grid", "block", TIME, "Group_Segment_Size"]
    assert ours[columns].equals(twin[columns])
    assert ours[ours["kernel"] == "gemm"][TIME].median() == 56100


def test_the_kernels_of_a_graph_share_a_correlation_id(tmp_path):
    text = "Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\na,7,10,15\nb,7,20,28\n"
    assert read(tmp_path, text)[["kernel", TIME]].values.tolist() == [["a", 5], ["b", 8]]


def with_counters(samples):
    """The sample's results and its one process, with counters for its second dispatch."""
    results = json.loads((SAMPLES / "results.json").read_text())
    (process,) = results["rocprofiler-sdk-tool"]
    process["counters"] = [
        {"id": {"handle": 3}, "name": "TCC_HIT"},
        {"id": {"handle": 4}, "name": "FETCH_SIZE"},
    ]
    dispatch = process["buffer_records"]["kernel_dispatch"][1]
    records = [{"counter_id": {"handle": counter}, "value": value} for counter, value in samples]
    process["callback_records"]["counter_collection"] = [
        {"dispatch_data": {"dispatch_info": dispatch["dispatch_info"]}, "records": records}
    ]
    return results, process


def test_json_counters_are_summed_over_their_instances(tmp_path):
    results, _ = with_counters([(3, 10), (4, 2.5), (3, 32)])
    profile = read(tmp_path, json.dumps(results))
    assert list(profile.loc[1, ["TCC_HIT", "FETCH_SIZE", TIME]]) == [42, 2560, 58900]
    assert list(profile["TCC_HIT"].isna()) == [True, False, True, True]
    assert set(profile["device"]) == {"AMD Instinct MI300X"}


def test_json_counters_need_no_kernel_trace(tmp_path):
    results, process = with_counters([(3, 10)])
    del process["buffer_records"]
    (launch,) = read(tmp_path, json.dumps(results)).to_dict("records")
    assert (launch["kernel"], launch["grid"], launch["TCC_HIT"]) == ("gemm", (256, 1, 1), 10)
    assert math.isnan(launch[TIME])


def test_a_counter_that_the_json_does_not_define_is_refused(tmp_path):
    results, _ = with_counters([(9, 1)])
    with pytest.raises(gpusim.InputError, match="refers to counter 9"):
        read(tmp_path, json.dumps(results))
