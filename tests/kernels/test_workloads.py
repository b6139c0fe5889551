import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DELIVERED, HBM_READ, h100_with, measured, run, stored_runs

import gpusim
from gpusim import DoesNotFitError, InputError


def tensor(result, name):
    return next(traffic for traffic in result.tensors if traffic.name == name)


def test_launches_have_the_measured_shape_and_resources_are_estimated_well(h100):
    agree = []
    for row in measured("kernels"):
        given = row["params"]
        bare = {
            key: value for key, value in given.items() if key not in ("registers", "smem_bytes")
        }
        (trace,) = gpusim.workload(row["workload"], **bare)(h100)
        grid, block = (
            math.prod(map(int, row[k].strip("()").split(","))) for k in ("grid", "block")
        )
        assert (trace.ctas, 32 * trace.warps) == (grid, block), row["id"]
        if "registers" in given:
            assert trace.shared_bytes == pytest.approx(given["smem_bytes"], rel=0.03), row["id"]
            estimated = gpusim.occupancy(h100, block, trace.registers, trace.shared_bytes)
            real = gpusim.occupancy(h100, block, given["registers"], given["smem_bytes"])
            agree.append(estimated.ctas == real.ctas)
    assert sum(agree) >= 0.9 * len(agree)


@settings(max_examples=25)
@given(
    st.integers(1, 400),
    st.integers(1, 50),
    st.integers(1, 40),
    st.sampled_from(
        [
            {},
            {"stages": 1},
            {"load": "cp_async", "block_m": 16},
            {"load": "plain", "stages": 2},
            {"cluster_m": 2, "cluster_n": 2, "block_m": 128, "block_n": 64, "warps": 8},
            {"schedule": "persistent", "block_m": 64, "block_n": 32, "stages": 2},
        ]
    ),
)
def test_a_gemm_of_any_shape_runs_and_writes_each_output_once(m, n, k, tuning):
    arch = h100_with(sm__count=8, gpc__sms=[8], gpc__spare_sms=0)
    work = gpusim.workload("gemm", m=m, n=8 * n, k=8 * k, **tuning)
    end = 0
    for start, size in sorted(stored_runs(work(arch), "c")):
        assert start == end
        end += size
    assert end == m * 8 * n * 2
    assert gpusim.simulate(work, arch).flops >= 2 * m * 8 * n * 8 * k


def test_rows_that_tma_cannot_take_fall_back_unless_tma_is_asked_for():
    assert run("gemm", m=100, n=101, k=511).parameters["load"] == "cp_async"
    with pytest.raises(gpusim.InputError, match="1022 B"):
        run("gemm", m=100, n=104, k=511, load="tma")


def test_defaults_follow_the_gpus_features():
    older = h100_with(sm__features=["cp_async", "mma_sync"])
    assert run("gemm", older, m=512, n=512, k=512).parameters["load"] == "cp_async"
    assert run("ragged_attention", older, lengths=[300]).flops > 0


def test_split_k_fills_an_idle_gpu():
    whole, split = (
        run("gemm", m=128, n=512, k=16384, block_m=128, block_n=128, split_k=n) for n in (1, 16)
    )
    assert [launch["kernel"] for launch in split.launches] == ["gemm", "gemm_reduce"]
    assert split.flops == whole.flops
    assert tensor(split, "partials").stored_bytes == tensor(split, "partials").delivered_bytes
    assert split.time_us < whole.time_us / 4
    assert "parallelism" in whole.bottleneck


def test_fp16_costs_what_bf16_does_and_an_fp8_cache_halves_the_bytes():
    decode = {"lengths": [2048] * 8, "split_len": 256}
    bf16, fp16, fp8 = (
        run("paged_attention", **decode, **types)
        for types in ({}, {"dtype": "fp16"}, {"kv_dtype": "fp8"})
    )
    assert bf16.counters == fp16.counters
    assert 2 * tensor(fp8, "k").hbm_read_bytes == tensor(bf16, "k").hbm_read_bytes == 16384 * 2048


def test_the_merge_pass_reads_every_partial_once():
    result = run("paged_attention", lengths=[1000, 0, 100], split_len=256, merge=True)
    assert (
        tensor(result, "out").delivered_bytes == tensor(result, "out").stored_bytes == 5 * 32 * 512
    )
    assert tensor(result, "merged").stored_bytes == 2 * 32 * 256


def test_the_load_path_is_apart_from_the_page_size():
    def cache_bytes(length, **path):
        return tensor(run("paged_attention", lengths=[length], **path), "k").hbm_read_bytes

    paths = [
        {"page_size": 128, "load": "tma"},
        {"page_size": 64, "load": "cp_async"},
        {"page_size": 1},
    ]
    assert [cache_bytes(1024, **path) for path in paths] == [1024 * 2048] * 3
    assert [cache_bytes(1000, **path) for path in paths] == [1024 * 2048, 1000 * 2048, 1000 * 2048]


def test_a_shared_prefix_in_a_users_page_table_is_read_once():
    decode = {"lengths": [64, 64], "page_size": 32}
    shared, apart = (run("paged_attention", page_table=[[7, 1], [p, 2]], **decode) for p in (7, 0))
    assert tensor(shared, "k").delivered_bytes == tensor(apart, "k").delivered_bytes
    assert 4 * tensor(shared, "k").hbm_read_bytes == 3 * tensor(apart, "k").hbm_read_bytes


def test_padding_wastes_arithmetic_bytes_and_time_by_different_amounts():
    packed, bucketed, padded, rounded = (
        run("ragged_attention", lengths=[12, 1023, 7], batching=batching)
        for batching in ("packed", "bucketed", "padded", "power_of_two")
    )
    pairs = sum(n * (n + 1) // 2 for n in (12, 1023, 7))
    assert {r.waste.useful_flops for r in (packed, bucketed, padded)} == {4 * pairs * 32 * 128}
    assert rounded.flops == 3 * 32 * (2 + 16) * 8 // 2 * 4 * 128 * 64 * 128
    assert packed.waste.wasted_bytes_share < 0.01 < bucketed.waste.wasted_bytes_share
    assert padded.waste.wasted_bytes_share == pytest.approx(1 - 1042 / 3069, abs=0.01)
    assert len(bucketed.launches) == 2
    assert packed.time_us < bucketed.time_us < padded.time_us < 3 * packed.time_us


@pytest.mark.parametrize("name", ["paged_attention", "ragged_attention", "grouped_gemm"])
def test_zero_length_sequences_move_no_data(name):
    sizes = {"n": 256, "k": 256} if name == "grouped_gemm" else {}
    sparse, dense = (run(name, lengths=lengths, **sizes) for lengths in ([0, 256, 0], [256]))
    assert sparse.flops == dense.flops
    assert sparse.counters[HBM_READ] == pytest.approx(dense.counters[HBM_READ], abs=512)
    assert sparse.counters[DELIVERED] == pytest.approx(dense.counters[DELIVERED], rel=0.01)


def test_bank_conflicts_come_from_the_shared_layout():
    name = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum"
    counts = [
        run("transpose", rows=64, cols=32, smem=s).counters[name]
        for s in ("plain", "padded", "xor")
    ]
    assert counts == [2048, 64, 64]


def test_a_tile_that_does_not_fit_says_by_how_much():
    with pytest.raises(DoesNotFitError, match=r"245,800 B .* 13,352 over(.|\n)*1 fewer stage"):
        run("gemm", m=512, n=512, k=512, block_m=128, block_n=256, block_k=64, stages=5)
    with pytest.raises(DoesNotFitError, match="registers a thread"):
        run("gemm", m=512, n=512, k=512, block_m=256, block_n=256, warps=4, load="cp_async")
    with pytest.raises(DoesNotFitError, match="the tensors take"):
        run("gemm", m=1 << 20, n=1 << 20, k=64)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("gem", {}, "did you mean 'gemm'"),
        ("gemm", {"m": 1, "n": 1}, "k is required"),
        ("gemm", {"m": 0, "n": 1, "k": 1}, "m: must be greater"),
        ("gemm", {"m": True, "n": 1, "k": 1}, "m: must be a number"),
        ("gemm", {"m": 1, "n": 1, "k": 1, "stage": 2}, "did you mean 'stages'"),
        ("gemm", {"m": 8, "n": 8, "k": 8, "warps": 3}, "power of two"),
        ("gemm", {"m": 8, "n": 8, "k": 64, "split_k": 2}, "above the 1 steps"),
        ("gemm", {"m": 8, "n": 8, "k": 64, "block_k": 24}, "multiple of 16"),
        ("gemm", {"m": 8, "n": 8, "k": 64, "block_m": 24}, "multiple of 16"),
        ("ragged_attention", {"lengths": []}, "at least one length"),
        ("ragged_attention", {"lengths": [0, 0]}, "at least one length"),
        ("ragged_attention", {"lengths": [5, -1]}, "lengths.1"),
        ("ragged_attention", {"lengths": [5], "q_heads": 7}, "no multiple of kv_heads"),
        (
            "ragged_attention",
            {"lengths": [500], "batching": "bucketed", "buckets": [128]},
            "no bucket",
        ),
        ("paged_attention", {"lengths": [99], "load": "tma"}, "cannot span pages"),
        ("paged_attention", {"lengths": [40], "page_table": [[1, 2]]}, "needs 3 pages"),
        ("paged_attention", {"lengths": [4, 4], "page_table": [[1]]}, "1 rows for 2"),
        ("tma_stream", {"rows": 100, "cols": 64}, "no multiple of box_rows"),
        ("tma_stream", {"rows": 512, "cols": 64, "box_rows": 512}, "256"),
    ],
)
def test_a_wrong_parameter_is_named(name, parameters, message):
    with pytest.raises(InputError, match=message):
        run(name, **parameters)
