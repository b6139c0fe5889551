"""TileLang kernels: the bundled GEMM, those of `tilelang_kernels.py`, and DeepSeek's.

The kinds that start with `tk_` need `pip install --no-deps tile-kernels==2.1.0`.
"""

import functools
import runpy
from pathlib import Path

import tilelang
import tilelang_kernels
import torch
from torch.nn import functional

EXAMPLE = Path(__file__).parents[2] / "workloads" / "tilelang_gemm.py"


def normal(*shape, dtype=torch.float16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def checked(launch, expected, tolerance=2e-2):
    def check():
        torch.testing.assert_close(
            launch().float(), expected().float(), rtol=tolerance, atol=tolerance
        )

    launch.check = check
    return launch


def gemm(m, n, k, tile_n, stages):
    kernel = runpy.run_path(str(EXAMPLE))["gemm"]
    a, b = normal(m, k), normal(k, n) / k**0.5
    return checked(lambda: kernel(a, b, 128, tile_n, 64, stages, False), lambda: a @ b)


def attention(heads, length, width, causal):
    kernel = tilelang_kernels.attention(heads, length, width, bool(causal))
    q, k, v = (normal(heads, length, width) for _ in range(3))
    return checked(
        lambda: kernel(q, k, v),
        lambda: functional.scaled_dot_product_attention(q, k, v, is_causal=bool(causal)),
    )


def rms_norm(rows, width):
    x, weight = normal(rows, width, dtype=torch.bfloat16), normal(width, dtype=torch.bfloat16)
    return checked(
        lambda: tilelang_kernels.rms_norm(x, weight, 1e-5),
        lambda: functional.rms_norm(x.float(), (width,), weight.float(), 1e-5),
    )


def gather(rows, count, width):
    kernel = tilelang.compile(tilelang_kernels.gather(width), out_idx=[2])
    table = normal(rows, width)
    index = torch.randint(rows, (count,), dtype=torch.int32).cuda()
    return checked(lambda: kernel(table, index), lambda: table[index.long()], 0)


def transpose(rows, columns):
    kernel = tilelang_kernels.scaled_transpose()
    x = normal(rows, columns + 64, dtype=torch.float32)[:, 32 : 32 + columns]
    return checked(lambda: kernel(x, 0.5), lambda: x.T * 0.5, 0)


def tk_cast(rows, width):
    from tile_kernels.quant import per_token_cast

    x = normal(rows, width, dtype=torch.bfloat16)

    def launch():
        return per_token_cast(x, "e4m3", 128)

    def restored():
        values, scales = launch()
        return values.float() * scales.repeat_interleave(128, dim=1)

    launch.check = checked(restored, lambda: x, 0.07).check
    return launch


def tk_topk(tokens, experts, k):
    from tile_kernels.moe import topk_gate

    scores = normal(tokens, experts, dtype=torch.float32)

    def launch():
        return topk_gate(scores, k)

    launch.check = checked(lambda: scores.gather(1, launch()), lambda: scores.topk(k)[0], 0).check
    return launch


def tk_swiglu(rows, width):
    from tile_kernels.quant import swiglu_forward

    x = normal(rows, 2 * width, dtype=torch.bfloat16)
    return checked(
        lambda: swiglu_forward(x, "bf16"),
        lambda: functional.silu(x[:, :width].float()) * x[:, width:],
    )


def tk_norm(rows, width):
    from tile_kernels.quant import norm_forward

    x, weight = normal(rows, width, dtype=torch.bfloat16), normal(width, dtype=torch.bfloat16)
    return checked(
        lambda: norm_forward(x, weight, 1e-5)[0],
        lambda: functional.rms_norm(x.float(), (width,), weight.float(), 1e-5),
    )


SIZES = {
    gemm: [(4096, 4096, 4096, 256, 3), (2048, 2048, 2048, 128, 4), (1000, 5120, 1024, 128, 3)],
    attention: [(16, 2048, 128, 0), (32, 2048, 64, 1), (16, 1024, 128, 1)],
    rms_norm: [(8192, 4096), (2048, 8192), (4000, 1024)],
    gather: [(50000, 16384, 1024), (200000, 65536, 128), (32000, 2048, 4096)],
    transpose: [(4096, 4096), (1024, 3072)],
    tk_cast: [(8192, 7168), (2048, 4096)],
    tk_topk: [(16384, 256, 8), (4096, 128, 6)],
    tk_norm: [(8192, 7168), (2048, 2048)],
    tk_swiglu: [(8192, 3072), (2048, 2048)],
}


def seeded(make, sizes):
    torch.manual_seed(0)
    return make(*sizes)


CASES = {
    f"{make.__name__}-{'x'.join(map(str, sizes))}": functools.partial(seeded, make, sizes)
    for make, every in SIZES.items()
    for sizes in every
}
