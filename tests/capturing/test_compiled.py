"""Triton kernels and `torch.compile` run as their real code."""

import pickle

import pytest
import torch
import triton
import triton.language as tl
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from triton.tools.tensor_descriptor import TensorDescriptor

import gpusim


@triton.jit
def scale(x, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i))


@triton.jit
def best_of_row(scores, chosen, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    tl.store(chosen + row, tl.argmax(tl.load(scores + row * WIDTH + tl.arange(0, WIDTH)), 0))


@triton.jit
def take_rows(table, chosen, out, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.arange(0, WIDTH)
    tl.store(out + row * WIDTH + columns, tl.load(table + tl.load(chosen + row) * WIDTH + columns))


@triton.jit
def copy_tiles(source, target):
    at = [tl.program_id(0) * 64, 0]
    target.store(at, source.load(at))


def test_a_launch_takes_as_long_as_it_does_alone_but_for_its_overhead(gpu, h100):
    x = torch.empty(1 << 22, device="cuda")
    out = torch.empty_like(x)
    captured = gpusim.simulate(gpusim.capture(lambda: scale[(4096,)](x, out, 1024)))
    spec = ((1 << 22,), "fp32")
    alone = gpusim.simulate(gpusim.from_triton(scale, (4096,), spec, spec, 1024))
    launch = h100.launch
    saved_us = (launch.start_ns + launch.end_ns - launch.queued_ns) / 1e3
    assert captured.time_us == pytest.approx(alone.time_us - saved_us, rel=0.03)
    assert [(x["kernel"], x["origin"]) for x in captured.launches] == [("scale", "compiled")]


def test_the_simulator_tunes_a_kernel_and_its_choice_does_not_last():
    configs = [triton.Config({"BLOCK": size}, num_warps=1) for size in (16, 1024)]
    tuned = triton.autotune(configs, key=[], cache_results=True)(scale)
    with gpusim.virtual_gpu():
        x = torch.empty(1 << 20, device="cuda")
        program = gpusim.capture(tuned[lambda meta: (len(x) // meta["BLOCK"],)], x, x)
    assert [trace.grid for trace in program("h100")] == [(1024, 1, 1)]
    assert (tuned.cache, tuned.cache_results) == ({}, True)
    assert not scale.device_caches


def test_integers_that_a_kernel_writes_steer_the_next(gpu):
    scores = torch.randn(512, 64, device="cuda")
    scores[:, :4] += 100
    chosen = torch.empty(512, dtype=torch.int32, device="cuda")
    table = torch.empty(8192, 1024, device="cuda")
    out = torch.empty(512, 1024, device="cuda")
    best_of_row[(512,)](scores, chosen, 64)
    result = gpusim.simulate(gpusim.capture(take_rows[(512,)], table, chosen, out, 1024))
    assert chosen.tolist() == scores.argmax(1).tolist()
    assert {x.name: x.hbm_read_bytes for x in result.tensors}["take_rows.table"] == 4 * 4096
    assert result.assumptions == []


def test_a_steering_argument_that_cannot_be_known_is_listed_by_name():
    def rows_read(**options):
        with gpusim.virtual_gpu(**options):
            table = torch.empty(8192, 1024, device="cuda")
            chosen = table[:512].argmax(1)
            program = gpusim.capture(take_rows[(512,)], table, chosen, table.clone(), 1024)
        result = gpusim.simulate(program)
        read = {x.name: x.hbm_read_bytes for x in result.tensors}["take_rows.table"]
        return read // 4096, [guess.name for guess in result.assumptions]

    rows, names = rows_read()
    assert rows > 300
    assert names == ["take_rows.chosen"]
    assert rows_read(values={"take_rows.chosen": 5}) == (1, [])


def test_a_kernel_that_faults_is_listed_with_the_fault(gpu):
    x = torch.empty(1024, device="cuda")
    result = gpusim.simulate(gpusim.capture(scale[(64,)], x, x, 1024))
    (op,) = result.unmodelled
    assert op.name == "scale"
    assert "out-of-bounds" in op.reason


def test_a_tensor_on_the_host_is_refused_as_triton_would(gpu):
    with pytest.raises(ValueError, match="cpu tensor"):
        scale[(1,)](torch.ones(16), torch.ones(16), 16)


def test_descriptors_use_tma(gpu):
    x, y = (torch.empty(4096, 64, device="cuda") for _ in "xy")
    descriptors = (TensorDescriptor.from_tensor(tensor, [64, 64]) for tensor in (x, y))
    result = gpusim.simulate(gpusim.capture(copy_tiles[(64,)], *descriptors))
    assert {unit.name: unit.read_bytes for unit in result.units}["TMA engines"] == x.nbytes


def test_a_saved_program_runs_alike_and_is_compiled_again_for_other_gpus(tmp_path):
    with gpusim.virtual_gpu():
        x = torch.empty(1 << 22, device="cuda")
        program = gpusim.capture(lambda: scale[(4096,)](x, x + 1, 1024))
    program.save(tmp_path / "program.json")
    loaded = gpusim.load_workload(tmp_path / "program.json")
    result = gpusim.simulate(program)
    assert gpusim.simulate(loaded).launches == result.launches
    assert pickle.loads(pickle.dumps(result)).launches == result.launches
    for arch in ("b200", "mi300x"):
        other = gpusim.simulate(loaded, arch)
        assert [launch["origin"] for launch in other.launches] == ["stand-in", "compiled"]
        assert "captured for h100" in other.accuracy


def test_advice_is_on_the_users_own_kernel(gpu):
    x = torch.empty(1 << 21, device="cuda")
    program = gpusim.capture(lambda: scale[(len(x) // 32,)](x, x + 1, 32, num_warps=8))
    advice = gpusim.advise(program, jobs=1)
    assert advice.result.workload == "scale"
    assert "launch #1" in advice.notes[0]


def test_torch_compile_fuses_forward_and_backward(gpu):
    layer = torch.nn.Linear(512, 512).to("cuda", torch.bfloat16)
    x = torch.randn(512, 512, device="cuda", dtype=torch.bfloat16)
    step = torch.compile(lambda: (layer(x).sigmoid() * x).sum(), mode="reduce-overhead")
    launches = gpusim.simulate(gpusim.capture(lambda: step().backward())).launches
    fused = [x for x in launches if x["op"] == "torch.compile"]
    assert all(x["kernel"].startswith("triton_") for x in fused)
    assert any("sigmoid_backward" in x["kernel"] for x in fused)
    assert sum("gemm" in x["kernel"] for x in launches) == 2


def test_flex_attention_skips_the_blocks_that_its_mask_hides(gpu):
    q = torch.randn(1, 4, 1024, 64, device="cuda", dtype=torch.bfloat16)
    attend = torch.compile(flex_attention)
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 1024, 1024)
    result = gpusim.simulate(gpusim.capture(attend, q, q, q, block_mask=mask))
    blocks = 8 * 9 // 2
    assert result.flops == pytest.approx(4 * blocks * 4 * 128 * 128 * 64, rel=0.01)
