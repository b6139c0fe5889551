"""Other people's files, which their licences keep out of this repository."""

import math

import pytest
from support import shared_file

import gpusim

TIME = "gpu__time_duration.sum"
HIT_RATE = "lts__t_sector_hit_rate.pct"
MEMORY = "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"

# The file, its launches, and the values of one of them by its id.
CASES = [
    (
        "ncu_details_gb200_gemm.log",
        1,
        0,
        {
            TIME: 406240,
            "gpc__cycles_elapsed.avg.per_second": 1239496049.13,
            "grid": (9, 32, 1),
            MEMORY: 21.68,
            "compute_capability": "10.0",
            "launch__sm_count": 152,
        },
    ),
    (
        "ncu_raw_b200.csv",
        1,
        0,
        {
            TIME: 6400,
            "launch__shared_mem_config_size": 32768,
            "device__attribute_l2_cache_size": 132644864,
            "launch__sm_count": 148,
        },
    ),
    (
        "ncu_details_nvtx_range_cc100.csv",
        1,
        0,
        {
            "gpu__time_duration.avg": 123480704,
            "kind": "range",
            "grid": None,
            TIME: "absent",
            "sm__warps_active.avg.pct_of_peak_sustained_active": 6.23,
        },
    ),
    (
        "ncu_metrics_windows_rtx5070_gemm.csv",
        1,
        0,
        {
            "dram__bytes_op_read.sum": 53261312,
            TIME: 10195552,
            HIT_RATE: 87.5,
        },
    ),
    (
        "ncu_gui_export_h800_softmax.csv",
        1,
        0,
        {
            TIME: 741860,
            "dram__bytes_read.sum": 1.07e9,
            "lts__t_sectors.sum": 100926715,
        },
    ),
    (
        "ncu_text_turing.txt",
        1,
        0,
        {
            TIME: 3.25e6,
            "gpc__cycles_elapsed.max": 4483626,
            HIT_RATE: 99.85,
            MEMORY: 6.27,
            "dram__bytes.sum.per_second": 275.03e6,
        },
    ),
    (
        "rocprof_v1_counters_mi250x.csv",
        12,
        1,
        {
            "FETCH_SIZE": 1979347.875 * 1024,
            "WRITE_SIZE": 1043147.625 * 1024,
            "grd": 134217728,
            "grid": (134217728 // 256, 1, 1),
            TIME: "absent",
        },
    ),
    ("rocprof_v1_timestamps_mi250x.csv", 12, 1, {"duration_ns": 2647539, "block": (256, 1, 1)}),
    (
        "rocprofv3_counter_collection_gfx950.csv",
        3,
        3,
        {
            "SQ_LDS_BANK_CONFLICT": 60,
            "SQ_INSTS_LDS": 1,
            TIME: 1799,
        },
    ),
    ("rocprofv3_counter_collection_2024.csv", 7, 5, {"SQ_WAVES": 16384, "Grid_Size": 1048576}),
    (
        "pmc_perf_mi300x_l2_block.csv",
        3,
        0,
        {
            "TCC_HIT_sum": 66160,
            "TCC_MISS_sum": 131312,
            TIME: 16840,
            "Wave_Size_1": "absent",
        },
    ),
    (
        "pmc_perf_mi300x_full_rounded_timestamps.csv",
        3,
        0,
        {
            "TCC_HIT_sum": 66160,
            "SQ_WAVES": 16384,
            TIME: pytest.approx(math.nan, nan_ok=True),
        },
    ),
]


@pytest.mark.parametrize(("name", "count", "launch", "values"), CASES, ids=[x[0] for x in CASES])
def test_values(name, count, launch, values):
    profile = gpusim.read_profile(shared_file("public", "profiler-exports", name))
    assert len(profile) == count
    row = profile.set_index("id").loc[launch]
    assert {column: row.get(column, "absent") for column in values} == values
