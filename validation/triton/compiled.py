"""PyTorch programs. Each Triton kernel that torch.compile makes of one is a case.

PROGRAMS[family] is (batch, function), and function(device) is (run, inputs, check): `run()` calls
the compiled program, and `check()` is the relative error of its last result against eager PyTorch.
"""

import torch
from kinds import BF16, FP16, FP32, Tensors, error, zipf
from torch.nn import functional as F

PROGRAMS = {}
TEMPLATES = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}


def program(batch, dtype, compare=error, **settings):
    """Registers a function that returns a program and its inputs."""

    def register(function):
        def build(device):
            torch.manual_seed(0)
            eager, *inputs = function(Tensors(device, dtype))
            fast = torch.compile(eager, fullgraph=True, **settings)
            results = []
            return (
                lambda: results.append(fast(*inputs)),
                inputs,
                lambda: compare(results[-1], eager(*inputs)),
            )

        PROGRAMS[f"compiled_{function.__name__}"] = batch, build
        return build

    return register


def same_size(got, want):
    """For programs that draw their own random numbers."""
    return error(got.float().norm(dim=-1).mean(), want.float().norm(dim=-1).mean())


@program("first", BF16)
def bias_gelu(t):
    return lambda x, bias: F.gelu(x + bias), t.random(8192, 3072), t.random(3072)


@program("first", FP16)
def layer_norm(t):
    def normalised(x, gain, bias):
        return F.layer_norm(x, x.shape[-1:], gain, bias)

    return normalised, t.random(32, 577, 1024), t.random(1024), t.random(1024)


@program("first", BF16)
def masked_softmax(t):
    def weights(scores, padding):
        return (scores * 0.125).masked_fill(padding, float("-inf")).softmax(-1)

    padding = torch.arange(512) >= torch.randint(100, 513, (8, 1, 1, 1))
    return weights, t.random(8, 12, 512, 512), padding.to(t.device)


@program("first", FP16)
def channels_last(t):
    return lambda x: x.permute(0, 2, 3, 1).contiguous(), t.random(32, 256, 56, 56)


@program("first", FP32)
def embedding_sum(t):
    ids = zipf(100000, 4096 * 32).view(4096, 32).to(t.device)
    return lambda ids, table: F.embedding(ids, table).sum(1), ids, t.random(100000, 256)


@program("first", FP32)
def column_mean(t):
    return lambda x: x.mean(0), t.random(32768, 1024)


@program("first", BF16, options=TEMPLATES)
def linear_relu(t):
    return lambda x, w: F.linear(x, w).relu(), t.random(2048, 1024), t.random(4096, 1024)


@program("second", BF16, dynamic=True)
def rms_norm(t):
    def normalised(x, gain):
        wide = x.float()
        return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    return normalised, t.random(6000, 4096), t.random(4096)


@program("second", BF16, compare=same_size)
def residual_dropout(t):
    return lambda x, rest: rest + F.dropout(x, 0.1), t.random(16384, 1024), t.random(16384, 1024)


@program("second", FP16)
def cat(t):
    def joined(a, b):
        return torch.cat([F.silu(a), b], 1)

    return joined, t.random(8, 640, 64, 64), t.random(8, 320, 64, 64)


@program("second", BF16)
def log_softmax_nll(t):
    def loss(logits, labels):
        return F.nll_loss(logits.float().log_softmax(1), labels)

    labels = zipf(32000, 2048).to(t.device)
    return loss, t.random(2048, 32000), labels


@program("second", BF16)
def rope(t):
    def rotated(x, cos, sin):
        x = x.transpose(1, 2)
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat([-high, low], -1) * sin

    return rotated, t.random(2, 2048, 32, 128), t.random(2048, 128), t.random(2048, 128)


@program("second", FP32)
def group_norm(t):
    def activated(x, gain, bias):
        return F.silu(F.group_norm(x, 32, gain, bias))

    return activated, t.random(8, 320, 64, 64), t.random(320), t.random(320)


@program("second", FP16, options=TEMPLATES)
def bmm(t):
    return lambda a, b: torch.bmm(a, b) * 0.125, t.random(32, 1024, 512), t.random(32, 512, 256)
