"""cuBLAS's GEMMs, as PyTorch calls them. The shapes are drawn from a model's usual sizes."""

import os
import random

import torch

SEED = int(os.environ.get("SEED", 1))
COUNT = 20
ROWS = (16, 64, 128, 256, 512, 1000, 1024, 2048, 3000, 4096, 8192)
WIDTHS = (768, 1024, 1536, 2048, 3072, 4096, 5120, 7168, 8192, 11008, 14336)
MOST_FLOPS = 3e11
"""Larger launches are drawn again, since they take long to simulate."""


def gemm(m, n, k, dtype, is_linear):
    def make():
        a = torch.randn(m, k, dtype=getattr(torch, dtype), device="cuda")
        b = a.new_empty(n, k).normal_().T if is_linear else a.new_empty(k, n).normal_()
        return lambda: a @ b

    return make


def drawn(chance):
    cases = {}
    while len(cases) < COUNT:
        m, n, k = chance.choice(ROWS), chance.choice(WIDTHS), chance.choice(WIDTHS)
        dtype = chance.choice(("float16", "bfloat16"))
        form = chance.choice(("linear", "matmul"))
        if 2 * m * n * k <= MOST_FLOPS:
            cases[f"{form}-{m}x{n}x{k}-{dtype}"] = gemm(m, n, k, dtype, form == "linear")
    return cases


CASES = drawn(random.Random(SEED))
