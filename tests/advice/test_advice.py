"""Advice on built-in and hand-built kernels, against simulations of the real fixes."""

import json
import pickle

import pytest

import gpusim
from gpusim import Kernel, Layout, advise, simulate, workload
from gpusim.advice.smaller_gpu import smaller_gpu
from gpusim.cli import main

SQUARE = {"m": 2048, "n": 2048, "k": 2048}
TILED = {"block_m": 128, "block_n": 128}


@pytest.mark.parametrize(
    ("rule", "name", "parameters", "arch"),
    [
        ("spill", "gemm", SQUARE | TILED | {"load": "cp_async", "max_registers": 160}, "h100"),
        ("narrow-access", "gemm", SQUARE | {"k": 1023}, "h100"),
        ("unpipelined", "gemm", SQUARE | {"stages": 1}, "h100"),
        ("bank-conflict", "transpose", {"rows": 2048, "cols": 2048, "smem": "plain"}, "h100"),
        ("parallelism", "gemm", {"m": 256, "n": 256, "k": 16384, "split_k": 1}, "b200"),
        ("imbalance", "paged_attention", {"lengths": [8000] + [99] * 63, "split_len": 0}, "mi300x"),
        ("reuse", "gemm", {"m": 2048, "n": 16384, "k": 8192, "group_m": 1} | TILED, "h100"),
        ("padding", "ragged_attention", {"lengths": [12, 999, 7], "batching": "padded"}, "h100"),
    ],
)
def test_the_parameters_that_it_gives_bring_the_gain_that_it_says(rule, name, parameters, arch):
    work = workload(name, **parameters)
    advice = advise(work, arch)
    first = advice[0]
    fixed = simulate(work.varied(arch, **first.params), arch, fast=bool(advice.result.shortcuts))
    assert (first.rule, first.is_ideal, first.line) == (rule, False, "")
    assert first.speedup == pytest.approx(advice.result.time_us / fixed.time_us)
    assert all(f"{key}=" in first.fix for key in first.params)
    assert [x.speedup for x in advice] == sorted((x.speedup for x in advice), reverse=True)
    assert ".py" not in repr(advice)


def transposing(fixed):
    k = Kernel("transposing", (32, 64), warps=8)
    source, out = (k.tensor(name, (2048, 1024), "fp32") for name in ("source", "out"))
    tile = k.shared("tile", (32, 32), "fp32", layout=Layout((32, 32), (32 + fixed, 1)))
    corner = (k.block_ids[1] * 32, k.block_id * 32)
    k.wait_for(k.load(source.tile(corner, (32, 32))))
    k.shared_access("st.b32", tile, Layout((32, 32), (32, 1)))
    k.sync()
    k.shared_access("ld.b32", tile, Layout(1024, 1))
    k.store(out.tile(corner, (32, 32)))
    return k


def one_field(fixed):
    k = Kernel("one_field", 2048, warps=8)
    records = k.tensor("records", (1 << 21, 1 if fixed else 8), "fp32")
    k.wait_for(k.load(records.tile((k.block_id * 1024, 0), (1024, 1)), lane_bytes=4))
    return k


def spilling(fixed):
    k = Kernel("spilling", 1056, warps=4)
    x = k.tensor("x", 1056 * 4096, "fp32")
    k.wait_for(k.load(x.tile(k.block_id * 4096, 4096)))
    if not fixed:
        k.local_store(128)
        k.wait_for(k.local_load(128))
    return k


def summing(fixed):
    k = Kernel("summing", 8192, warps=4)
    x = k.tensor("x", 8192 * 512, "fp32")
    sums = k.tensor("sums", (256, 128), "fp32")
    k.wait_for(k.load(x.tile(k.block_id * 512, 512)))
    k.atomic(sums.tile((k.block_id % 256 if fixed else 0, 0), (1, 128)))
    return k


def streaming(fixed):
    ctas = 132 if fixed else 6
    k = Kernel("streaming", ctas, warps=4)
    x = k.tensor("x", (2640, 2048), "fp32")
    for row in k.range(k.block_id, 2640, ctas):
        k.wait_for(k.load(x.tile((row, 0), (1, 2048))))
    return k


@pytest.mark.parametrize(
    ("rule", "make", "code"),
    [
        ("bank-conflict", transposing, '"ld.b32"'),
        ("uncoalesced", one_field, "k.load"),
        ("spill", spilling, "k.local_"),
        ("atomic-contention", summing, "k.atomic"),
        ("parallelism", streaming, None),
    ],
)
def test_taking_a_cause_away_gains_about_what_the_real_fix_does(rule, make, code):
    first = advise(make(False))[0]
    real = simulate(make(False)).time_us / simulate(make(True)).time_us
    assert (first.rule, first.is_ideal, first.params) == (rule, True, {})
    assert first.speedup == pytest.approx(real, rel=0.25)
    assert rule not in [x.rule for x in advise(make(True))]
    if code:
        (line,) = (x for x in simulate(make(False)).source_lines if x.source == first.line)
        assert code in line.code


def test_a_bank_conflict_comes_with_its_swizzle():
    assert "give tile the layout Sw<5,0,5>" in advise(transposing(False))[0].fix


def test_a_kernel_near_its_roof_is_told_how_near():
    advice = advise(workload("copy", count=1 << 22))
    assert advice == [] and 0.7 < advice.roof < 1
    assert f"{advice.roof:.0%} of its roof, the peak of HBM" in advice.verdict


def test_a_tiny_kernel_and_an_empty_job_get_no_advice():
    assert "launch overhead" in advise(workload("copy", count=64)).verdict
    assert advise([]) == []


def test_a_cause_that_costs_little_is_noted_and_not_advised():
    k = spilling(False)
    k.delay(2_000_000)
    advice = advise(k)
    assert advice == [] and "registers spill" in advice.notes[0]


def test_a_parameter_that_would_change_the_job_is_not_advised():
    @gpusim.kernel
    def rows(arch, block=2048):
        k = Kernel("rows", 6, warps=4)
        x = k.tensor("x", (2640, 2048), "fp32")
        for row in k.range(k.block_id, 2640, 6):
            k.wait_for(k.load(x.tile((row, 0), (1, block))))
        return k

    assert [x.params for x in advise(rows()) if x.params] == []


@pytest.mark.parametrize("arch", ["h100", "b200", "mi300x"])
def test_a_part_of_a_gpu_has_its_share_of_the_bandwidth(arch):
    whole = gpusim.load_arch(arch)
    part = smaller_gpu(whole, 16, 1)
    work = workload("copy", count=1 << 23)
    slowdown = simulate(work, part, fast=True).time_us / simulate(work, whole, fast=True).time_us
    assert slowdown == pytest.approx(whole.sm.count / 16, rel=0.2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (spilling, "Registers spill: 69.2 MB go to local memory"),
        (one_field, "touch 67.1 MB of sectors to use 8.39 MB, with 32 sectors a request"),
        (transposing, "Bank conflicts in tile are 32-way"),
        (summing, "32,768 requests go to 4 lines of sums"),
    ],
)
def test_the_headline_names_the_cause(make, words):
    assert words in simulate(make(False)).bottleneck
    assert words[:14] not in simulate(make(True)).bottleneck


@pytest.mark.parametrize(("make", "rule"), [(spilling, "spill"), (one_field, "uncoalesced")])
def test_check_warns_of_spills_and_of_wasted_sectors(make, rule):
    assert [(x.severity, x.rule) for x in gpusim.check(make(False))] == [("warning", rule)]
    assert gpusim.check(make(True)) == []


def test_diff_names_the_true_change_and_its_line():
    difference = gpusim.diff(simulate(transposing(False)), simulate(transposing(True)))
    line = advise(transposing(False))[0].line
    assert difference.lines[0].name == line
    assert difference.causes == [(f"bank conflicts at {line}", 2048 * 32 * 31, 0)]
    assert "arithmetic" not in repr(difference)


def test_the_report_starts_with_the_advice_even_after_a_pickle():
    result = simulate(workload("transpose", rows=2048, cols=2048, smem="plain"))
    page = result.to_html()
    assert page.index("set smem=") < page.index('id="memory"')
    assert "no bank conflicts" in pickle.loads(pickle.dumps(result)).to_html()


def test_the_command_prints_json(capsys):
    with pytest.raises(SystemExit) as caught:
        main(["advise", "transpose", "rows=2048", "cols=2048", "smem=plain", "--json"])
    document = json.loads(capsys.readouterr().out)
    assert (caught.value.code, document["version"]) == (0, 1)
    assert document["advice"][0]["rule"] == "bank-conflict"
