"""Calls of Liger Kernel 0.8.7 and Cut Cross-Entropy 25.1.1: training layers, both ways."""

import importlib

from drawing import FP32, below, both_ways, learned, program, rand, rows_and_width


def liger(name):
    functions = importlib.import_module("liger_kernel.transformers.functional")
    return getattr(functions, f"liger_{name}")


def distribution(rows, words):
    return rand(rows, words, dtype=FP32).log_softmax(-1)


def rows_and_words(pick):
    return pick(256, 600, 1024), pick(16384, 32000, 50304, 65024)


@program(2)
def liger_rms_norm(pick):
    rows, width = pick(rows_and_width(pick), rows_and_width(pick), (pick(20000, 50000), 128))
    return both_ways(liger("rms_norm"), learned(rows, width), learned(width), 1e-6)


@program()
def liger_add_rms_norm(pick):
    rows, width = rows_and_width(pick)
    inputs = learned(rows, width), learned(rows, width), learned(width)
    return both_ways(liger("fused_add_rms_norm"), *inputs, 1e-6)


@program(2)
def liger_layer_norm(pick):
    rows, width = rows_and_width(pick)
    inputs = learned(rows, width), learned(width), learned(width)
    return both_ways(liger("layer_norm"), *inputs, 1e-6)


@program()
def liger_group_norm(pick):
    channels = pick(64, 128, 320)
    x = learned(pick(8, 16, 32), channels, pick(256, 1024, 3136), dtype=FP32)
    gain, bias = (learned(channels, dtype=FP32) for _ in range(2))
    return both_ways(liger("group_norm"), x, gain, bias, channels, 32, 1e-6)


@program()
def liger_dyt(pick):
    rows, width = rows_and_width(pick)
    return both_ways(liger("dyt"), learned(rows, width), learned(1), learned(width), learned(width))


@program()
def liger_rope(pick):
    batch, tokens, dim = pick(1, 2, 4), pick(500, 1024, 3000), pick(64, 128)
    heads = pick((32, 8), (28, 4), (12, 12))
    q, k = (learned(batch, tokens, count, dim).transpose(1, 2) for count in heads)
    return both_ways(liger("rope"), q, k, rand(1, tokens, dim), rand(1, tokens, dim))


@program(2)
def liger_gated(pick):
    shape = pick(512, 1300, 2048), pick(3072, 8192, 11008, 18944)
    return both_ways(liger(pick("swiglu", "geglu")), learned(*shape), learned(*shape))


@program(2)
def liger_activation(pick):
    name = pick("softmax", "relu_squared", "sparsemax")
    return both_ways(liger(name), learned(*rows_and_width(pick), dtype=FP32))


@program(2)
def liger_cross_entropy(pick):
    rows, words = rows_and_words(pick)
    options = {"label_smoothing": pick(0.0, 0.1)}
    return both_ways(liger("cross_entropy"), learned(rows, words), below(words, rows), **options)


@program(2)
def liger_divergence(pick):
    name = pick("kl_div", "jsd", "tvd")
    shape = rows_and_words(pick)
    target = distribution(*shape) if name == "jsd" else distribution(*shape).exp()
    return both_ways(liger(name), distribution(*shape).requires_grad_(), target)


@program()
def liger_token_attention(pick):
    heads, tokens = pick(4, 8), pick(256, 512)
    scores = learned(pick(2, 4), heads, tokens, tokens)
    return both_ways(liger("multi_token_attention"), scores, learned(heads, heads, 3, 3), padding=1)


@program()
def liger_neighborhood(pick):
    shape = pick(1, 2), pick(4, 8), pick(384, 512), pick(32, 64, 128)
    return both_ways(liger("fused_neighborhood_attention"), *(learned(*shape) for _ in range(3)))


@program()
def cut_cross_entropy(pick):
    from cut_cross_entropy import linear_cross_entropy

    rows, width, words = pick(512, 1024), pick(1024, 2048), pick(16384, 32000)
    e, c = ((rand(count, width) / 8).requires_grad_() for count in (rows, words))
    return both_ways(linear_cross_entropy, e, c, below(words, rows))
