"""The error that a result quotes is the one recorded for that GPU and kind of kernel."""

import json
import math

import numpy as np
import pytest
from results.small_kernels import copying
from support import ROOT, h100_with, measured, run

import gpusim
from gpusim.calibration.compiled import compiled_rows, compiled_workload
from gpusim.results.accuracy import bound_of

TIME = "gpu__time_duration.sum"


def recorded(name):
    return json.loads((ROOT / "validation" / f"{name}.json").read_text())["archs"]


def test_the_quoted_error_is_what_simulating_the_fresh_launches_of_that_family_gives():
    rows = [row for row in measured("fresh") if row["family"] == "transpose"]
    results = [run("transpose", cache=row["cache"], **row["params"]) for row in rows]
    errors = [
        abs(result.counters[TIME] / row["counters"][TIME] - 1)
        for result, row in zip(results, rows, strict=True)
    ]
    mean = sum(errors) / len(errors)
    cold = run("transpose", rows=32, cols=32)
    assert cold.expected_error == pytest.approx(mean, abs=1e-4)
    assert cold.accuracy == (
        f"mean error {mean:.1%}, worst {max(errors):.1%}, over {len(rows)} measured transpose "
        "launches on h100 (none used for tuning)"
    )


@pytest.mark.parametrize(
    ("arch", "cache", "launches", "kind"),
    [
        ("h100", "cold", "h100 fresh", "copy"),
        ("h100", "warm", "h100 fresh", "warm"),
        ("h200", "cold", "h200", "copy"),
    ],
)
def test_each_gpu_and_state_of_the_caches_has_its_own_error(arch, cache, launches, kind):
    score = recorded("accuracy")[launches][kind][TIME]
    result = run("copy", arch, cache, count=9)
    assert result.expected_error == score["mean"]
    assert f"{score['count']} measured {kind} launches on {arch} (none used" in result.accuracy


def compiled(family):
    rows = (row for _, row in compiled_rows() if row.family == family)
    return compiled_workload(min(rows, key=lambda row: row.counters[TIME]))


@pytest.mark.parametrize("timing", ["machine-code", "ttgir"])
@pytest.mark.parametrize(("family", "kind"), [("transpose", "vector"), ("matmul", "tensor-core")])
def test_a_compiled_kernel_quotes_other_peoples_kernels_of_its_kind(family, kind, timing):
    libraries = json.loads((ROOT / "validation" / "libraries.json").read_text())
    score = libraries["timings"][timing][kind][TIME]
    result = gpusim.simulate(compiled(family), timing=timing)
    low, high = result.interval_us
    assert not score["tuned"]
    assert result.expected_error == score["mean"]
    assert low * high == pytest.approx(result.time_us**2)
    assert math.log(high / result.time_us) == pytest.approx(score["bound"])


def test_a_warm_compiled_kernel_quotes_only_warm_compiled_kernels():
    product = gpusim.simulate(compiled("matmul"), cache="warm")
    score = recorded("accuracy")["h100 Triton tiled fresh"]["warm"][TIME]
    assert product.expected_error == score["mean"]
    assert gpusim.simulate(compiled("transpose"), cache="warm").interval_us is None


def test_a_gemm_quotes_cublas_with_its_tile_only_if_a_tile_is_given():
    problem = {"m": 256, "n": 256, "k": 256}
    scores = recorded("accuracy")
    tiled = run("gemm", **problem, schedule="persistent", block_m=128, block_n=128)
    assert tiled.expected_error == scores["h100 fresh"]["cublas"][TIME]["mean"]
    default = run("gemm", **problem)
    assert default.expected_error == scores["h200 default"]["default_gemm"][TIME]["mean"]


def test_the_interval_is_printed_and_saved():
    result = run("copy", count=9)
    low, high = result.interval_us
    assert low < result.time_us < high
    assert result.to_dict()["interval_us"] == [low, high]
    assert f"between {low:.1f} us and {high:.1f} us" in " ".join(str(result).split())


def test_the_bound_holds_a_further_error_nine_times_in_ten():
    draws = np.random.default_rng(0).lognormal(0.03, 0.1, (4000, 20))
    held = [abs(math.log(row[0])) <= bound_of(list(row[1:])) for row in draws]
    assert np.mean(held) == pytest.approx(0.9, abs=0.015)
    assert bound_of([1.1] * 8) is None


@pytest.mark.parametrize(
    ("name", "arch", "cache", "parameters"),
    [
        ("copy", "h200", "warm", {"count": 9}),
        ("copy", "h100", "cold", {"count": 9, "width": 1}),
        ("gemm", "h200", "cold", {"m": 64, "n": 64, "k": 64, "schedule": "tiled"}),
        ("gemm", "h100", "cold", {"m": 64, "n": 64, "k": 63}),
        ("register_ladder", "h100", "cold", {"live": 8, "ctas": 1}),
        ("gemm", "b200", "warm", {"m": 64, "n": 64, "k": 64}),
        ("paged_attention", "h100", "cold", {"lengths": [9], "kv_dtype": "fp8"}),
        ("ragged_attention", "h100", "cold", {"lengths": [9], "spill_bytes": 8}),
    ],
)
def test_a_variant_that_was_never_measured_is_unvalidated(name, arch, cache, parameters):
    result = run(name, arch, cache, **parameters)
    assert result.accuracy.startswith("unvalidated: no such kernel was measured")
    assert result.expected_error is None
    assert result.interval_us is None


def test_a_users_own_kernel_is_unvalidated_even_under_a_built_in_name():
    result = gpusim.simulate(copying(1, name="copy"))
    assert result.accuracy.startswith("unvalidated")
    assert result.expected_error is None


def test_a_changed_gpu_is_unvalidated_but_an_override_that_changes_nothing_is_not():
    changed = run("copy", h100_with(l2__ways=8), count=9)
    assert changed.accuracy == "unvalidated: this GPU description has not been measured"
    same = run("copy", h100_with(l2__ways=16), count=9)
    assert same.accuracy == run("copy", count=9).accuracy


@pytest.mark.parametrize(
    ("k", "kind", "length"), [(256, "gemm to 20 us", "up to"), (65536, "gemm", "above")]
)
def test_a_public_table_is_credited_and_quoted_for_the_default_kernel_of_that_length(
    k, kind, length
):
    result = run("gemm", "b200", m=128, n=128, k=k, block_m=128, block_n=128)
    score = recorded("published")["b200 held out"][kind]["time of the default kernel"]
    assert result.expected_error == score["mean"]
    assert f"{length} 20 us, by NVIDIA (aiconfigurator)" in result.accuracy
    assert result.accuracy.endswith("tensor-memory loads and stores are assumed")


def test_fast_modes_error_adds_to_the_models_in_quadrature():
    work = gpusim.workload("copy", count=1 << 23)
    fast = gpusim.simulate(work, fast=True)
    assert fast.shortcuts.one_in > 1
    assert f"1 line in {fast.shortcuts.one_in}" in fast.accuracy
    model = recorded("accuracy")["h100 fresh"]["copy"][TIME]["mean"]
    sampling = recorded("fast_mode")["h100"]["sampled"]["mean"]
    assert fast.expected_error == pytest.approx(math.hypot(model, sampling))


def test_fast_mode_adds_no_error_where_it_leaves_nothing_out():
    work = gpusim.workload("copy", count=9)
    assert gpusim.simulate(work, fast=True).expected_error == gpusim.simulate(work).expected_error


def test_what_a_workload_leaves_out_is_said_beside_its_error():
    result = run("paged_attention", lengths=[512], split_len=256)
    assert result.accuracy.endswith("; the splits are not merged, which merge=true adds")
