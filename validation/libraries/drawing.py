"""What the programs share: their register, and random tensors on the GPU.

A program takes `pick`, which returns one of its arguments at random, and returns a function that
makes one call of a library.
"""

import itertools

import torch

PROGRAMS = {}
BF16 = torch.bfloat16
FP16 = torch.float16
FP32 = torch.float32
FP8 = torch.float8_e4m3fn
I32 = torch.int32
I64 = torch.int64


def program(draws=1):
    """Register a program, which each set calls with so many draws of its sizes."""

    def register(make):
        for number in range(draws):
            PROGRAMS[f"{make.__name__}.{number}"] = make
        return make

    return register


def rand(*shape, dtype=BF16):
    return torch.randn(shape, device="cuda").to(dtype)


def learned(*shape, dtype=BF16):
    return rand(*shape, dtype=dtype).requires_grad_()


def ints(values, dtype=I32):
    return torch.tensor(values, dtype=dtype, device="cuda")


def below(limit, *shape, dtype=I64):
    return torch.randint(limit, shape, device="cuda").to(dtype)


def lengths(batch, mean):
    """Draw the lengths of sequences from a log-normal distribution, as serving has them."""
    drawn = torch.empty(batch).log_normal_(-0.3, 0.8) * mean
    return drawn.clamp(3, 5 * mean).int().tolist()


def starts(sizes):
    return [0, *itertools.accumulate(sizes)]


def rows_and_width(pick):
    return pick(300, 1024, 2500, 4096, 8192), pick(768, 1536, 2048, 3584, 4096, 5120)


def both_ways(forward, *inputs, **options):
    """Return a function that runs `forward`, and then its backward pass."""
    wanted = [x for x in inputs if getattr(x, "requires_grad", False)]

    def run():
        results = forward(*inputs, **options)
        results = results if isinstance(results, tuple) else [results]
        outputs = [x for x in results if getattr(x, "requires_grad", False)]
        seeds = [torch.randn_like(x) for x in outputs]
        torch.autograd.grad(outputs, wanted, seeds, allow_unused=True)

    return run
