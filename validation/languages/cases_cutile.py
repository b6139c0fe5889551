"""cuTile launches for `suite.py`: gpusim's own kernels, and those of NVIDIA's package tilegym.

The kernels of tilegym that tune themselves are launched with fixed settings, so that the card and
the simulator cannot choose differently.
"""

import importlib
import math
import runpy
from functools import cache, partial
from pathlib import Path

import cuda.tile as ct
import numpy as np
import torch
from torch.nn import functional

_WORKLOADS = Path(__file__).parents[2] / "workloads"


@ct.kernel
def gather_rows(table, index, out, WIDTH: ct.Constant[int]):
    row = ct.load(index, (ct.bid(0),), ())
    ct.store(out, (ct.bid(0), 0), ct.load(table, (row, 0), (1, WIDTH)))


@cache
def _own(file, name):
    return runpy.run_path(str(_WORKLOADS / file))[name]


def _tilegym(module):
    return importlib.import_module(f"tilegym.ops.cutile.{module}")


def _random(*shape, dtype=torch.float16):
    torch.manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, device="cuda")


def _checked(launch, expected):
    """`launch` returns its output."""

    def check():
        wanted = expected().float()
        error = (launch().float() - wanted).abs().max() / wanted.abs().max()
        assert error < 0.02, f"the relative error is {error}"

    launch.check = check
    return launch


def _launch(grid, kernel, out, *arguments):
    def launch():
        ct.launch(torch.cuda.current_stream(), grid, kernel, arguments)
        return out

    return launch


def gemm(m, n, k, tile=(128, 128, 64), **hints):
    kernel = _own("cutile_gemm.py", "gemm").replace_hints(**hints)
    a, b, c = _random(m, k), _random(k, n), _random(m, n)
    grid = ct.cdiv(m, tile[0]), ct.cdiv(n, tile[1])
    return _checked(_launch(grid, kernel, c, a, b, c, *tile), lambda: a @ b)


def attention(heads, tokens, width, tile=(128, 128)):
    kernel = _own("studies/cutile_attention.py", "attention")
    q, k, v, out = (x.clone() for x in _random(4, heads, tokens, width))
    scale = math.log2(math.e) / math.sqrt(width)
    launch = _launch((tokens // tile[0], heads), kernel, out, q, k, v, out, scale, width, *tile)
    return _checked(launch, lambda: functional.scaled_dot_product_attention(q, k, v))


def gather(rows, width):
    table, out = _random(4 * rows, width), _random(rows, width)
    index = np.random.default_rng(0).integers(4 * rows, size=rows, dtype="int32")
    index = torch.from_numpy(index).cuda()
    launch = _launch((rows,), gather_rows, out, table, index, out, width)
    return _checked(launch, lambda: table[index])


def causal_attention(heads, tokens, width):
    kernel = _tilegym("attention")._fmha_kernel.replace_hints(occupancy=2)
    q, k, v, out = (x.clone() for x in _random(4, 1, heads, tokens, width, dtype=torch.bfloat16))
    settings = width**-0.5, 0, width, heads, 64, 64, 1, True, True
    launch = _launch((tokens // 64, heads), kernel, out, q, k, v, out, *settings)
    return _checked(
        launch, lambda: functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    )


def group_gemm(groups, m, n, k):
    """A persistent kernel that is given lists, and so builds its tensor maps itself."""
    kernel = _tilegym("group_gemm")._group_gemm_kernel
    rows = [m + 128 * group for group in range(groups)]
    a, b, c = zip(*((_random(x, k), _random(k, n), _random(x, n)) for x in rows), strict=True)
    launch = _launch((132,), kernel, c[-1], [*a], [*b], [*c], 128, 128, 64, 132, False)
    return _checked(launch, lambda: a[-1] @ b[-1])


def bmm(batch, m, n, k):
    a, b = _random(batch, m, k), _random(batch, k, n)
    return _checked(partial(_tilegym("bmm").bmm, a, b, static_persistent=False), lambda: a @ b)


def rms_norm(rows, width):
    x, weight = _random(rows, width, dtype=torch.bfloat16), _random(width, dtype=torch.bfloat16)
    launch = partial(_tilegym("rms_norm").rms_norm, x, (width,), weight, 1e-5)
    return _checked(launch, lambda: functional.rms_norm(x, (width,), weight, 1e-5))


def softmax(rows, width):
    x = _random(rows, width, dtype=torch.float32)
    launch = partial(_tilegym("softmax").softmax, x, use_multi_wave=True)
    return _checked(launch, lambda: x.softmax(-1))


def transpose(rows, width):
    x = _random(rows, width)
    return _checked(partial(_tilegym("transpose").transpose, x), lambda: x.T)


def _sized(function, *sizes):
    return {f"{function.__name__}-{'x'.join(map(str, x))}": partial(function, *x) for x in sizes}


CASES = {
    **_sized(gemm, (4096, 4096, 4096), (2048, 2048, 2048), (1000, 3000, 1000)),
    "gemm-4096x4096x4096-pairs": partial(gemm, 4096, 4096, 4096, (256, 128, 64), num_ctas=2),
    **_sized(attention, (32, 2048, 128), (16, 1024, 64)),
    **_sized(gather, (4096, 1024), (16384, 2048)),
    **_sized(causal_attention, (16, 1024, 64), (16, 2048, 128)),
    **_sized(group_gemm, (4, 512, 1024, 1024), (8, 256, 2048, 2048)),
    **_sized(bmm, (16, 512, 512, 512), (8, 1024, 1024, 1024)),
    **_sized(rms_norm, (1024, 4096), (8192, 2048)),
    **_sized(softmax, (2048, 1024), (4096, 4000)),
    **_sized(transpose, (2048, 2048), (4096, 8192)),
}
