"""Calls of one or two of PyTorch's own ops, which test the stand-ins one by one."""

import torch
from drawing import BF16, FP16, FP32, below, both_ways, learned, program, rand, rows_and_width
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

WIDTHS = (512, 768, 1024, 2048, 3072, 4096, 5632, 8192, 14336)


def calling(function, *inputs, **options):
    return lambda: function(*inputs, **options)


def weights(n, k, dtype=BF16):
    """Return so many matrices that none stays in L2, as in a model with many layers."""
    count = min(max(150_000_000 // (n * k * dtype.itemsize), 1), 24)
    return [rand(n, k, dtype=dtype) for _ in range(count)]


@program(36)
def op_linear_decode(pick):
    m, n, k = pick(1, 1, 2, 4, 8, 16, 32, 64, 128), pick(*WIDTHS, 32000, 128256), pick(*WIDTHS)
    x = rand(m, k)
    layers = weights(n, k)
    return lambda: [F.linear(x, weight) for weight in layers]


@program(24)
def op_linear(pick):
    m, n, k = pick(200, 512, 1024, 2048, 3000, 4096, 8192, 25088), pick(*WIDTHS), pick(*WIDTHS[:6])
    dtype = pick(BF16, BF16, FP16)
    return both_ways(F.linear, learned(m, k, dtype=dtype), learned(n, k, dtype=dtype))


@program(8)
def op_linear_narrow(pick):
    m, n, k = pick(6272, 25088, 100352), pick(64, 96, 256, 384), pick(64, 96, 256, 384)
    return both_ways(F.linear, learned(m, k), learned(n, k), learned(n))


@program(4)
def op_linear_odd(pick):
    m, n, k = pick(8, 1024, 2048), pick(1001, 30522, 50257), pick(768, 1024)
    return both_ways(F.linear, learned(m, k), learned(n, k))


@program(12)
def op_linear_fp32(pick):
    m, n, k = pick(1, 32, 256, 1024, 4096), pick(*WIDTHS[:6]), pick(*WIDTHS[:6])
    return calling(F.linear, rand(m, k, dtype=FP32), rand(n, k, dtype=FP32))


@program(5)
def op_linear_tf32(pick):
    m, n, k = pick(32, 256, 1024, 4096), pick(*WIDTHS[:6]), pick(*WIDTHS[:6])
    x, weight = rand(m, k, dtype=FP32), rand(n, k, dtype=FP32)

    def run():
        torch.set_float32_matmul_precision("high")
        F.linear(x, weight)
        torch.set_float32_matmul_precision("highest")

    return run


@program(4)
def op_linear_fp8(pick):
    m, n, k = pick(16, 512, 4096), pick(*WIDTHS[3:]), pick(*WIDTHS[3:])
    a, b = (rand(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
    one = torch.ones((), device="cuda")
    return calling(torch._scaled_mm, a, b.T, one, one, out_dtype=BF16)


@program(12)
def op_batched_product(pick):
    batch, tokens, dim = pick(8, 32, 96), pick(128, 200, 512, 1024), pick(64, 128)
    rows, dtype = pick(1, tokens, tokens), pick(BF16, BF16, FP32)
    q, k, v = (rand(batch, count, dim, dtype=dtype) for count in (rows, tokens, tokens))
    return lambda: q @ k.mT @ v


def heads(batch, count, tokens, dim, dtype=BF16):
    return learned(batch, tokens, count, dim, dtype=dtype).transpose(1, 2)


def prefill(pick, dtype=BF16):
    batch, tokens = pick((1, 4096), (2, 2048), (4, 1024), (1, 1024), (8, 512), (32, 197))
    count, dim = pick(12, 16, 32), pick(64, 64, 128)
    return [heads(batch, count, tokens, dim, dtype) for _ in "qkv"]


@program(14)
def op_attention(pick):
    inputs = prefill(pick)
    tokens = inputs[0].shape[2]
    mask = torch.ones(tokens, tokens, dtype=torch.bool, device="cuda").tril()
    options = pick({}, {"is_causal": True}, {"is_causal": True}, {"attn_mask": mask})
    return both_ways(F.scaled_dot_product_attention, *inputs, **options)


@program(8)
def op_attention_chosen(pick):
    backend, dtype = pick(
        (SDPBackend.FLASH_ATTENTION, BF16),
        (SDPBackend.FLASH_ATTENTION, BF16),
        (SDPBackend.EFFICIENT_ATTENTION, BF16),
        (SDPBackend.EFFICIENT_ATTENTION, FP32),
    )
    attend = sdpa_kernel(backend)(F.scaled_dot_product_attention)
    return both_ways(attend, *prefill(pick, dtype), is_causal=pick(True, False))


@program(12)
def op_attention_decode(pick):
    batch, tokens, dim = pick(1, 1, 4, 16, 64), pick(129, 513, 1025, 4097), pick(64, 128)
    count, kv_heads = pick((32, 8), (32, 32), (16, 2))
    q = rand(batch, count, 1, dim)
    layers = [[rand(batch, kv_heads, tokens, dim) for _ in "kv"] for _ in range(4)]
    return lambda: [F.scaled_dot_product_attention(q, *x, enable_gqa=True) for x in layers]


@program(24)
def op_convolution(pick):
    inward, size = pick((3, 224), (64, 56), (128, 28), (256, 14), (512, 7), (96, 56))
    outward = 64 if inward == 3 else inward * pick(1, 2)
    width, stride = pick((7, 2), (4, 4), (16, 16)) if inward == 3 else pick((3, 1), (3, 2), (1, 1))
    groups = pick(1, 1, 1, inward) if outward == inward and width > 1 else 1
    order, dtype = pick(torch.channels_last, torch.contiguous_format), pick(BF16, BF16, FP32)
    x, weight = (
        rand(*shape, dtype=dtype).contiguous(memory_format=order).requires_grad_()
        for shape in ((pick(16, 64), inward, size, size), (outward, inward // groups, width, width))
    )
    return both_ways(
        F.conv2d, x, weight, stride=stride, padding=width % 2 * (width // 2), groups=groups
    )


POINTWISE = {
    "add": lambda x, y: x + y,
    "scale": lambda x, y: x * 0.5,
    "bias": lambda x, y: x + y[0],
    "by_row": lambda x, y: x * y[:, :1],
    "promoted": lambda x, y: x.float() * y.bfloat16(),
    "gelu": lambda x, y: F.gelu(x),
    "silu": lambda x, y: F.silu(x),
    "power": lambda x, y: x.pow(2).rsqrt(),
    "where": lambda x, y: torch.where(x > 0, x, y),
    "transposed": lambda x, y: x.T.contiguous(),
    "halves": lambda x, y: torch.cat([-x[:, x.shape[1] // 2 :], x[:, : x.shape[1] // 2]], -1),
    "stacked": lambda x, y: torch.cat([x, y]),
    "dropout": lambda x, y: F.dropout(x, 0.1),
    "random": lambda x, y: torch.randn_like(x),
    "copied": lambda x, y: (x.clone(), torch.zeros_like(y)),
}
REDUCING = {
    "sum": lambda x: x.sum(),
    "row_mean": lambda x: x.mean(-1),
    "column_sum": lambda x: x.sum(0),
    "argmax": lambda x: x.argmax(-1),
    "norm": lambda x: x.norm(),
    "cumsum": lambda x: x.cumsum(-1),
    "topk": lambda x: x.topk(8),
    "sort": lambda x: x.sort(),
}
NORMALISING = {
    "softmax": lambda x, w: x.softmax(-1),
    "layer_norm": lambda x, w: F.layer_norm(x, w.shape, w, w),
    "rms_norm": lambda x, w: F.rms_norm(x, w.shape, w),
}
IMAGING = {
    "batch_norm": lambda x, w: F.batch_norm(x, None, None, w, w, training=True),
    "group_norm": lambda x, w: F.group_norm(x, 32, w, w),
    "max_pool": lambda x, w: F.max_pool2d(x, 3, 2, 1),
    "average_pool": lambda x, w: F.avg_pool2d(x, 2),
    "upsample": lambda x, w: F.interpolate(x, scale_factor=2),
}


def each_of(functions, make):
    """Register three draws of `make(pick, function)` for each of the named functions."""
    for name, function in functions.items():

        def made(pick, function=function):
            return make(pick, function)

        made.__name__ = f"op_{name}"
        program(3)(made)


def matrix(pick):
    rows, width = rows_and_width(pick)
    return rand(pick(rows, rows, rows, 8), width, dtype=pick(BF16, BF16, FP32))


def pointwise(pick, function):
    x = matrix(pick)
    return calling(function, x, x.clone())


def normalising(pick, function):
    x = matrix(pick).requires_grad_()
    return both_ways(function, x, learned(x.shape[1], dtype=x.dtype))


def imaging(pick, function):
    channels, size = pick((64, 56), (128, 28), (256, 14))
    order, dtype = pick(torch.channels_last, torch.contiguous_format), pick(BF16, FP32)
    x = rand(pick(16, 64), channels, size, size, dtype=dtype).contiguous(memory_format=order)
    return both_ways(function, x.requires_grad_(), learned(channels, dtype=dtype))


each_of(POINTWISE, pointwise)
each_of(REDUCING, lambda pick, function: calling(function, matrix(pick)))
each_of(NORMALISING, normalising)
each_of(IMAGING, imaging)


@program(4)
def op_cross_entropy(pick):
    rows, words = pick(64, 1024, 2048), pick(1000, 32000, 128256)
    logits = learned(rows, words, dtype=pick(BF16, FP32))
    return both_ways(F.cross_entropy, logits, below(words, rows))


@program(4)
def op_embedding(pick):
    words, width = pick(32000, 128256), pick(768, 2048)
    return both_ways(F.embedding, below(words, pick(8, 2048, 8192)), learned(words, width))


@program(4)
def op_indexing(pick):
    x = rand(*rows_and_width(pick))
    rows = below(len(x), pick(64, 2000))
    return lambda: (x.index_add_(0, rows, x[rows]), x.index_select(0, rows))


@program(2)
def op_gather(pick):
    x = rand(*rows_and_width(pick))
    columns = below(x.shape[1], len(x), pick(1, 8, 256))
    return lambda: x.scatter_(1, columns, x.gather(1, columns))


@program(4)
def op_optimiser(pick):
    parameters = [learned(pick(*WIDTHS[:5]), 1024, dtype=FP32) for _ in range(pick(6, 24))]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return torch.optim.AdamW(parameters, fused=pick(True, None)).step


@program(2)
def op_transfer(pick):
    pinned = torch.empty(pick(1 << 20, 1 << 24), pin_memory=True)
    x = pinned.cuda()
    return lambda: (x.copy_(pinned), pinned.copy_(x))


@program()
def op_tiny(pick):
    x = rand(32, dtype=FP32)
    return lambda: [x.fill_(1) for _ in range(50)]
