"""PyTorch's own ops launch what they launch on an H100, and take about as long."""

import gzip
import json
import sys

import pytest
import torch
from support import ROOT
from torch.nn import functional as F

import gpusim
from gpusim.calibration.alignment import kind_of

sys.path.insert(0, str(ROOT / "validation" / "programs"))
import catalogue

with gzip.open(ROOT / "validation" / "h100" / "programs_tuned.jsonl.gz") as file:
    MEASURED = {(row["seed"], row["program"]): row for row in map(json.loads, file)}
SEED = 1
"""A name has other sizes in each draw. These cases guard against regressions in this one."""
CASES = """linear_decode.2 linear.0 linear_narrow.0 linear_odd.3 linear_fp32.6 linear_fp8.0
    batched_product.8 attention.4 attention_chosen.0 attention_decode.0 convolution.9 add.2
    by_row.0 promoted.0 halves.0 stacked.0 sum.0 row_mean.2 argmax.0 layer_norm.1 rms_norm.2
    cross_entropy.2 optimiser.1 topk.1"""


@pytest.mark.parametrize("name", CASES.split())
def test_an_op_has_the_launches_and_the_time_that_were_measured(name, gpu):
    row = MEASURED[SEED, f"op_{name}"]
    run = catalogue.programs(row["seed"])[row["program"]]()
    run()
    result = gpusim.simulate(gpusim.capture(run), "h100", "warm")
    real = [(kind_of(kernel), time) for kernel, time, *_ in row["kernels"]]
    optional = {"sum of parts", "Memset (Device)"}
    assert {kind_of(x["kernel"]) for x in result.launches} - optional == dict(
        real
    ).keys() - optional
    assert result.time_us == pytest.approx(sum(time for _, time in real), rel=0.15)
    assert result.origins["stand-in"] == 1


def test_views_and_empty_tensors_launch_nothing(gpu, kernels):
    x = torch.empty(64, 64, device="cuda")
    assert kernels(lambda: (x.T[1:].unsqueeze(0), x.view(-1), x[:0] + 1, torch.empty_like(x))) == []


def test_an_op_without_a_stand_in_is_listed_and_is_not_free(gpu):
    x = torch.randn(4096, 4096, device="cuda")
    result = gpusim.simulate(gpusim.capture(torch.fft.rfft, x))
    assert [op.name for op in result.unmodelled] == ["_fft_r2c"]
    assert result.unmodelled[0].time_us > x.nbytes / 3.35e6
    assert "unmodelled" in result.accuracy


def test_another_librarys_op_is_unmodelled_too(gpu):
    library = torch.library.Library("gpusim_test", "DEF")
    library.define("scale(Tensor x) -> Tensor")
    library.impl("scale", torch.empty_like, "Meta")
    program = gpusim.capture(torch.ops.gpusim_test.scale, torch.ones(8, device="cuda"))
    assert [op.name for op in gpusim.simulate(program).unmodelled] == ["gpusim_test::scale"]
    library._destroy()


def test_autocast_chooses_the_kernels(gpu):
    layer = torch.nn.Linear(2048, 2048).cuda()
    x = torch.randn(2048, 2048, device="cuda")
    full = gpusim.simulate(gpusim.capture(layer, x))
    with torch.autocast("cuda", torch.bfloat16):
        half = gpusim.simulate(gpusim.capture(layer, x))
    assert full.flops == 0 < half.flops
    assert half.time_us < full.time_us / 4


def test_a_gather_reads_the_rows_that_its_indices_name(gpu):
    table = torch.randn(1 << 16, 1024, device="cuda")

    def read_bytes(indices):
        result = gpusim.simulate(gpusim.capture(F.embedding, indices, table))
        return result.counters["dram__bytes_read.sum"]

    assert read_bytes(torch.arange(4096, device="cuda")) == pytest.approx(16 << 20, rel=0.01)
    assert read_bytes(torch.zeros(4096, dtype=torch.long, device="cuda")) < 1 << 17


def test_launches_are_credited_to_their_modules_forward_and_backward(gpu):
    inner = torch.nn.Sequential(torch.nn.GELU(), torch.nn.Linear(64, 64, bias=False))
    model = torch.nn.Sequential(torch.nn.LayerNorm(64), inner).cuda()
    x = torch.randn(64, 64, device="cuda")
    result = gpusim.simulate(gpusim.capture(lambda: model(x).sum().backward()))
    modules = {launch["op"]: launch["module"] for launch in result.launches}
    assert modules["aten::gelu"] == modules["aten::gelu_backward"] == "Sequential.1.0"
    assert modules["aten::native_layer_norm_backward"] == "Sequential.0"
    assert modules["aten::sum"] == ""


def test_peak_memory_is_what_pytorch_reports(gpu):
    x = torch.empty(1 << 24, device="cuda")
    program = gpusim.capture(lambda: (x + 1) * 2)
    assert gpusim.simulate(program).peak_memory_bytes == 3 * x.nbytes
    assert torch.cuda.max_memory_allocated() == 3 * x.nbytes


@pytest.mark.parametrize("arch", ["b200", "mi300x", "rtx5090"])
def test_a_transformer_layer_is_wholly_modelled_on_other_gpus(arch):
    with gpusim.virtual_gpu(arch):
        layer = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True).to("cuda", torch.half)
        x = torch.randn(4, 256, 256, device="cuda", dtype=torch.half)
        program = gpusim.capture(lambda: layer(x).sum().backward())
    result = gpusim.simulate(program, arch)
    assert result.unmodelled == []
    assert "unvalidated" in result.accuracy


def test_the_result_says_that_bags_are_taken_to_be_equal(gpu):
    bags = torch.nn.EmbeddingBag(100, 64).cuda()
    indices, starts = (torch.tensor(x, device="cuda") for x in ([1, 2, 3, 4], [0, 3]))
    result = gpusim.simulate(gpusim.capture(lambda: bags(indices, starts)))
    assert "taken to be of equal size" in " ".join(str(result).split())
