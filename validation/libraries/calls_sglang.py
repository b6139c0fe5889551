"""Calls of SGLang 0.5.5's kernels for serving."""

import importlib
import importlib.util
import sys
import types
from unittest import mock

import torch
import triton.language as tl
from drawing import (
    BF16,
    FP16,
    FP32,
    I32,
    below,
    ints,
    lengths,
    program,
    rand,
    rows_and_width,
    starts,
)

PACKAGES = (
    "layers.moe.fused_moe_triton",
    "layers.quantization",
    "layers.attention.mamba.ops",
)
SERVER_PARTS = ("sgl_kernel", "sglang.srt._custom_ops", "sglang.srt.layers.deep_gemm_wrapper")


def sglang(path):
    """Import one file of kernels, without running the packages' start-up code for the server."""
    if "sglang" not in sys.modules:
        [root] = importlib.util.find_spec("sglang").submodule_search_locations
        for package in PACKAGES:
            parts = ["srt", *package.split(".")]
            for depth in range(len(parts) + 1):
                name = ".".join(["sglang", *parts[:depth]])
                sys.modules[name] = types.ModuleType(name)
                sys.modules[name].__path__ = ["/".join([root, *parts[:depth]])]
        absent = ["is_hip", "is_cpu", "get_bool_env_var", "cpu_has_amx_support"]
        answers = {name: lambda *_: False for name in (*absent, "supports_custom_op")}
        answers |= {"is_cuda": lambda: True, "get_device_name": torch.cuda.get_device_name}
        sys.modules["sglang.srt.utils"] = mock.MagicMock(**answers)
        sys.modules.update({name: mock.MagicMock() for name in SERVER_PARTS})
    with mock.patch("torch.library.register_fake"):
        return importlib.import_module(f"sglang.srt.layers.{path}")


def slots(total, page):
    """Return each token's place in a cache whose pages are shuffled."""
    pages = torch.randperm(-(-total // page), device="cuda")
    return (pages[:, None] * page + torch.arange(page, device="cuda")).flatten()[:total]


def decode(pick, heads, kv_heads, dim, value_dim):
    batch, mean = pick((2, 12000), (8, 3000), (16, 1000), (48, 1200), (64, 300), (160, 400))
    page, splits = pick(1, 16, 64), pick(4, 8, 8, 16)
    edges = starts(lengths(batch, mean))
    k = rand(edges[-1] + page, kv_heads, dim)
    v = k[..., :value_dim] if value_dim != dim else torch.randn_like(k)
    inputs = [rand(batch, heads, dim), k, v, rand(batch, heads, value_dim), ints(edges)]
    inputs += [slots(edges[-1], page), rand(batch, heads, splits, value_dim, dtype=FP32)]
    inputs += [rand(batch, heads, splits, dtype=FP32), ints([splits] * batch), splits, dim**-0.5]
    return lambda: sglang("attention.triton_ops.decode_attention").decode_attention_fwd(*inputs)


@program(6)
def sglang_decode_grouped(pick):
    dim = pick(64, 128, 128, 256)
    return decode(pick, *pick((32, 8), (64, 8), (28, 4), (16, 2), (8, 1)), dim, dim)


@program(2)
def sglang_decode_plain(pick):
    heads, dim = pick(8, 12, 16), pick(64, 128)
    return decode(pick, heads, heads, dim, dim)


@program(2)
def sglang_decode_latent(pick):
    return decode(pick, pick(16, 32, 64), 1, 576, 512)


@program(3)
def sglang_extend(pick):
    batch, new = pick((2, 700), (6, 200), (16, 60), (24, 4))
    heads, kv_heads, dim = *pick((32, 8), (16, 16), (28, 4)), pick(64, 128)
    fresh = lengths(batch, new)
    old = starts(lengths(batch, pick(100, 600, 1500)))
    inputs = [rand(sum(fresh), count, dim) for count in (heads, kv_heads, kv_heads, heads)]
    inputs += [rand(old[-1] + 16, kv_heads, dim) for _ in range(2)]
    inputs += [ints(starts(fresh)), ints(old), slots(old[-1], 16), None, True, None, max(fresh)]
    return lambda: sglang("attention.triton_ops.extend_attention").extend_attention_fwd(*inputs)


@program()
def sglang_prefill(pick):
    sizes = lengths(pick(4, 12), pick(300, 700))
    dim = pick(64, 128)
    inputs = [rand(sum(sizes), count, dim) for count in (16, 4, 4, 16)]
    inputs += [ints(starts(sizes)[:-1]), ints(sizes), max(sizes)]
    return lambda: sglang("attention.triton_ops.prefill_attention").context_attention_fwd(*inputs)


@program()
def sglang_merge(pick):
    shape = pick(64, 500, 2000), pick(16, 32), pick(64, 128)
    inputs = [x for _ in range(2) for x in (rand(*shape), rand(*shape[:2], dtype=FP32))]
    return lambda: sglang("attention.triton_ops.merge_state").merge_state_triton(*inputs)


@program(3)
def sglang_moe(pick):
    tokens, block_m = pick((4, 16), (32, 16), (200, 32), (512, 64), (1024, 128))
    experts, top, n, k = pick((64, 6, 1408, 2048), (8, 2, 3584, 4096), (32, 4, 1024, 3072))
    chosen = torch.rand(tokens, experts).topk(top).indices
    padding = chosen.numel()
    order, owners = [], []
    for expert in range(experts):
        own = (chosen.flatten() == expert).nonzero().flatten().tolist()
        order += own + [padding] * (-len(own) % block_m)
        owners += [expert] * -(-len(own) // block_m)
    most = padding + experts * (block_m - 1)
    tables = [ints(order + [padding] * (most - len(order)))]
    tables += [ints(owners + [0] * (most // block_m + 1 - len(owners))), ints([len(order)])]
    config = {"BLOCK_SIZE_M": block_m, "BLOCK_SIZE_N": pick(64, 128), "GROUP_SIZE_M": pick(1, 8)}
    config |= {"BLOCK_SIZE_K": pick(64, 128), "num_warps": pick(4, 8), "num_stages": pick(2, 3)}
    out = rand(tokens, top, n)
    inputs = [rand(tokens, k), rand(experts, n, k), None, out, None, None, None]
    inputs += [rand(tokens, top, dtype=FP32), chosen.to("cuda", I32), *tables, True, top, config]
    inputs += [tl.bfloat16, *[False] * 5]
    kernels = sglang("moe.fused_moe_triton.fused_moe_triton_kernels")

    def run():
        kernels.invoke_fused_moe_kernel(*inputs)
        kernels.moe_sum_reduce_triton(out, rand(tokens, n), 1.0)

    return run


@program()
def sglang_block_int8(pick):
    m, n, k = pick(16, 256, 1024), pick(2048, 7168), pick(2048, 4096)
    kernels = sglang("quantization.int8_kernel")
    x, b, scales = rand(m, k), below(100, n, k, dtype=torch.int8), rand(n // 128, k // 128)

    def run():
        a, own = kernels.per_token_group_quant_int8(x, 128)
        kernels.w8a8_block_int8_matmul(a, b, own, scales.float(), [128, 128], BF16)
        kernels.per_token_quant_int8(x)

    return run


@program()
def sglang_awq(pick):
    m, n, k = pick(1, 32, 64), pick(2048, 6144), pick(2048, 4096)
    kernels = sglang("quantization.awq_triton")
    x = rand(m, k, dtype=FP16)
    packed, zeros = (below(1 << 31, rows, n // 8, dtype=I32) for rows in (k, k // 128))
    inputs = packed, rand(k // 128, n, dtype=FP16), zeros
    return lambda: (kernels.awq_gemm_triton(x, *inputs, 8), kernels.awq_dequantize_triton(*inputs))


@program()
def sglang_elementwise(pick):
    rows, width = rows_and_width(pick)
    kernels = sglang("elementwise")
    x, gain = rand(rows, width), rand(width)

    def run():
        kernels.fused_dual_residual_rmsnorm(x, x + 1, gain, gain + 1, 1e-6)
        kernels.gelu_and_mul_triton(x)
        kernels.fused_softcap(x, 30.0)

    return run


@program()
def sglang_mamba_step(pick):
    batch, heads = pick(4, 32, 96), pick(32, 64)
    x = rand(batch, heads, 64)
    inputs = [rand(2 * batch, heads, 64, 128), x, rand(batch, heads, 64)]
    inputs += [-rand(heads, 64, 128, dtype=FP32).exp(), rand(batch, 8, 128), rand(batch, 8, 128)]
    options = {"D": rand(heads, 64), "dt_bias": rand(heads, 64), "dt_softplus": True}
    options["state_batch_indices"] = torch.randperm(2 * batch, device="cuda")[:batch].to(I32)
    kernels = sglang("attention.mamba.ops.mamba_ssm")
    return lambda: kernels.selective_state_update(*inputs, **options, out=torch.empty_like(x))


@program()
def sglang_mamba_scan(pick):
    tokens, heads = pick(1024, 3000), pick(32, 64)
    x = rand(1, tokens, heads, 64)
    inputs = [x, rand(1, tokens, heads), -rand(heads, dtype=FP32).exp()]
    inputs += [rand(1, tokens, 8, 128), rand(1, tokens, 8, 128), pick(128, 256)]
    scan = sglang("attention.mamba.ops.ssd_combined").mamba_chunk_scan_combined
    return lambda: scan(*inputs, dt_softplus=True, out=torch.empty_like(x))
