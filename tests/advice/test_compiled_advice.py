"""Advice on Triton and CUDA kernels, against fixes that were measured on an H100."""

import json
import sys

import pytest
from support import ROOT

import gpusim
from gpusim.study.knobs import Knobs

triton = pytest.importorskip("triton")
FOLDER = ROOT / "validation" / "advice"
sys.path.insert(0, str(FOLDER))

import cases  # noqa: E402
import triton_kernels as kernels  # noqa: E402

MEASURED = {x["case"]: x for x in map(json.loads, (FOLDER / "measured.jsonl").open())}
QUICK = ("few_rows", "one_field", "one_load_ahead", "down_columns")
SLOW = ("few_warps", "odd_pitch", "one_stage", "one_target", "square_tile", "one_long_row")


def launch(name, fixed=False):
    return cases.workload_of(cases.CASES[name][2](fixed))


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)])
def test_the_first_advice_is_the_measured_fix(name):
    rule = cases.CASES[name][0]
    first = gpusim.advise(launch(name))[0]
    assert first.rule == rule
    real = MEASURED[name]["slow_us"] / MEASURED[name]["fixed_us"]
    assert first.speedup == pytest.approx(real, rel=0.25)
    if name != "one_long_row":  # Its fix is only a partial one.
        assert rule not in [x.rule for x in gpusim.advise(launch(name, fixed=True))]


def transposing(rows=1, cols=256):
    matrix = ((512, 512), "fp32")
    grid = (512 // cols, 512 // rows)
    return gpusim.from_triton(kernels.transpose, grid, matrix, matrix, 512, ROWS=rows, COLS=cols)


def test_a_grid_of_numbers_follows_the_tiles(h100):
    params, _ = Knobs(transposing(), h100).turned({"ROWS": 32, "COLS": 32})
    assert params == {"ROWS": 32, "COLS": 32, "grid": (16, 16)}
    assert transposing().changed(h100, **params)(h100)[0].grid == (16, 16, 1)


def test_a_block_that_must_hold_a_whole_row_cannot_shrink(h100):
    rows = ((64, 1000), "fp16")
    work = gpusim.from_triton(kernels.softmax, (64,), rows, rows, 1000, BLOCK=2048)
    knobs = Knobs(work, h100)
    assert knobs.turned({"BLOCK": 1024})[0] == {"BLOCK": 1024}
    with pytest.raises(gpusim.InputError, match="other elements"):
        knobs.turned({"BLOCK": 512})


def test_a_constant_that_is_a_tensors_size_is_no_tile(h100):
    args = (((64, 1024), "fp16"), ((1024,), "fp16"), ((64, 1024), "fp16"))
    work = gpusim.from_triton(kernels.layer_norm, (64,), *args, WIDTH=1024)
    assert Knobs(work, h100).of("tile") == {}


def test_a_function_around_a_launch_passes_on_the_options_that_it_lacks(h100):
    wrapped = gpusim.kernel(lambda arch, rows=1: transposing(rows))
    assert wrapped().changed(h100, num_warps=8, rows=2)(h100)[0].warps == 8
    with pytest.raises(gpusim.InputError, match=r"unknown .* parameter 'num_wraps'"):
        wrapped().changed(h100, num_wraps=8)


def test_padding_a_size_restores_the_vectors():
    count = (1 << 22) - 1
    vector = ((count,), "int8")
    work = gpusim.from_triton(kernels.add, (2048,), vector, vector, vector, count, BLOCK=2048)
    first = gpusim.advise(work)[0]
    assert (first.rule, first.fix) == ("narrow-access", "pad count from 4,194,303 to 4,194,304")
    assert first.line.startswith("triton_kernels.py:")


def test_tune_has_a_space_of_its_own_and_shows_registers_spills_and_refusals():
    matrix = ((1 << 14, 128), "fp32")
    work = gpusim.from_triton(kernels.column_sums, (512,), matrix, ((128,), "fp32"), ROWS=32)
    tuning = gpusim.tune(work)
    assert set(tuning.frame["num_warps"]) == {2, 4, 8, 16}
    assert tuning.best["ROWS"] * tuning.best.get("grid", (512,))[0] == 1 << 14
    assert "thread_registers  spilled_bytes" in repr(tuning)
    refused = gpusim.tune(gpusim.workload("gemm", m=256, n=256, k=256), space={"stages": [2, 64]})
    assert "stages=64" in repr(refused) and "B of shared memory" in repr(refused)


def test_what_ptxas_rejects_is_one_line_and_prints_nothing(capsys):
    work = cases.workload_of(cases.product(128, 128, 64, (128, 128, 32), 4, 1, group=1))
    with pytest.raises(gpusim.InputError, match=r"ptxas rejects it: .*registers") as caught:
        gpusim.simulate(work.changed("h100", maxnreg=24))
    assert "\n" not in str(caught.value) and capsys.readouterr().out == ""


def test_buffers_are_named_after_their_tensors(h100):
    work = cases.workload_of(cases.attention(1, 128, (64, 32), 4, 2))
    assert {"q", "k", "v"} <= set(work.plan(h100).traces[0].buffers)


def test_a_compilers_spills_have_a_row_of_their_own():
    row = ((132, 32768), "fp16")
    work = gpusim.from_triton(kernels.softmax, (132,), row, row, 32768, BLOCK=32768)
    for timing in ("machine-code", "ttgir"):
        result = gpusim.simulate(work, timing=timing)
        lines = {x.source: x for x in result.source_lines}
        assert lines["local memory"].stored_bytes == result.tensors[-1].stored_bytes > 0
        assert result.bottleneck.startswith("Registers spill")
