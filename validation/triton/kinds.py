"""The registry of kinds of kernel, and the helpers with which a kind makes and checks tensors."""

import functools
import inspect
import math

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor

KINDS = {}
SMALL = {}
CASES = []
TOLERANCE = 0.02
BF16 = torch.bfloat16
FP16 = torch.float16
FP32 = torch.float32


class Tensors:
    """Makes tensors of one device and, unless told otherwise, one type."""

    def __init__(self, device, dtype):
        self.device = device
        self.dtype = dtype

    def random(self, *shape, dtype=None):
        return torch.randn(shape, device=self.device, dtype=dtype or self.dtype)

    def zeros(self, *shape, dtype=None):
        return torch.zeros(shape, device=self.device, dtype=dtype or self.dtype)

    def matmul_operands(self, m, n, k, k_major_b=False, c_dtype=None):
        """Random a and b and a zeroed c. With `k_major_b`, b is stored as (n, k)."""
        a = self.random(m, k)
        b = self.random(n, k) if k_major_b else self.random(k, n)
        return a, b, self.zeros(m, n, dtype=c_dtype)


def kind(batch, small, *measured):
    """Registers a kind. A parameter set is a type, then the function's other arguments."""

    def register(function):
        family = function.__name__
        names = ["dtype", *list(inspect.signature(function).parameters)[1:]]

        def build(device, dtype, **params):
            torch.manual_seed(0)
            return function(Tensors(device, dtype), **params)

        KINDS[family] = build
        SMALL[family] = dict(zip(names, small, strict=True))
        for i, values in enumerate(measured):
            params = dict(zip(names, values, strict=True))
            CASES.append(
                {"id": f"{family}-{i}", "family": family, "batch": batch, "params": params}
            )
        return build

    return register


first = functools.partial(kind, "first")
second = functools.partial(kind, "second")


def error(got, want):
    return float((got.float() - want.float()).norm() / want.float().norm())


def config(warps, stages=3, **constants):
    return {"num_warps": warps, "num_stages": stages, **constants}


def zipf(classes, count):
    """Token ids as text has them: a few are very common."""
    ranks = torch.multinomial(1 / torch.arange(1.0, classes + 1), count, replacement=True)
    return torch.randperm(classes)[ranks]


def scores(q, k, causal):
    s = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    hidden = torch.ones(s.shape[-2:], dtype=torch.bool, device=s.device).triu(1)
    return s.masked_fill(hidden, -math.inf) if causal else s


def attention_gradients(q, k, v, do, causal):
    """What the forward pass leaves for the backward (lse, delta), and the true dq, dk, dv."""
    q, k, v = (x.float().requires_grad_() for x in (q, k, v))
    s = scores(q, k, causal)
    out = s.softmax(-1) @ v
    saved = [x.detach().contiguous() for x in (s.logsumexp(-1), (out * do).sum(-1))]
    return saved, torch.autograd.grad(out, (q, k, v), do.float())


def gluon_operands(tensors, blocks, warps):
    """Descriptors of a, b and c, and the layout of c's accumulator."""
    dtype = {BF16: gl.bfloat16, FP16: gl.float16}[tensors[0].dtype]
    descriptors = [
        GluonDescriptor.from_tensor(x, block, gl.NVMMASharedLayout.get_default_for(block, dtype))
        for x, block in zip(tensors, blocks, strict=True)
    ]
    return descriptors, gl.NVMMADistributedLayout([3, 0], [warps, 1], [16, blocks[2][1], 16])
