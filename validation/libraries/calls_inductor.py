"""PyTorch 2.11 programs, for which torch.compile writes the kernels."""

import torch
from drawing import BF16, FP32, below, both_ways, learned, program, rand, rows_and_width
from torch.nn import functional as F

MASKS = {
    "causal": lambda b, h, q, k: q >= k,
    "window": lambda b, h, q, k: (q >= k) & (q - k < 512),
    "documents": lambda b, h, q, k: q // 400 == k // 400,
    "all": lambda b, h, q, k: k >= 0,
}
TEMPLATES = {
    "max_autotune": True,
    "max_autotune_gemm_backends": "TRITON",
    "max_autotune_conv_backends": "TRITON",
}


def compiled(function, *inputs, **options):
    fast = torch.compile(function, dynamic=False, **options)
    return lambda: fast(*inputs)


def flex(mask, queries, keys):
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    blocks = create_block_mask(MASKS[mask], None, None, queries, keys)
    fast = torch.compile(flex_attention, dynamic=False)
    return lambda *inputs: fast(*inputs, block_mask=blocks, enable_gqa=True)


@program(2)
def flex_training(pick):
    batch, tokens = pick((1, 3072), (2, 1536), (6, 768))
    heads, kv_heads, dim = *pick((16, 4), (8, 8)), pick(64, 128)
    inputs = [learned(batch, count, tokens, dim) for count in (heads, kv_heads, kv_heads)]
    return both_ways(flex(pick("causal", "window", "documents"), tokens, tokens), *inputs)


@program(2)
def flex_decode(pick):
    batch, keys, dim = pick(2, 8, 32), pick(1024, 2048, 8192), pick(64, 128)
    inputs = rand(batch, 16, 1, dim), rand(batch, 4, keys, dim), rand(batch, 4, keys, dim)
    attend = flex("all", 1, keys)
    return lambda: attend(*inputs)


@program(2)
def inductor_linear(pick):
    m, n, k = pick(16, 200, 1024, 3000), pick(1024, 4096, 5504), pick(512, 2048)
    activation = pick(F.gelu, F.silu, F.relu)
    inputs = rand(m, k), rand(n, k), rand(n)
    return compiled(lambda *x: activation(F.linear(*x)), *inputs, options=TEMPLATES)


@program()
def inductor_convolution(pick):
    channels, size = pick((64, 56), (128, 28), (256, 14))
    inputs = rand(pick(8, 16), channels, size, size), rand(channels, channels, 3, 3)
    return compiled(lambda *x: F.conv2d(*x, padding=1).relu(), *inputs, options=TEMPLATES)


def model_step(model, trains, *inputs, **named):
    model = model.to("cuda", BF16).train(trains)
    fast = torch.compile(model, dynamic=False)

    def run():
        with torch.set_grad_enabled(trains):
            out = fast(*inputs, **named)
        if trains:
            loss = out.float().square().mean() if torch.is_tensor(out) else out[0]
            torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)

    return run


@program(4)
def compiled_language_model(pick):
    import transformers

    width = pick(768, 1024, 2048)
    sizes = {"hidden_size": width, "num_attention_heads": width // 64, "vocab_size": 32000}
    sizes |= {"intermediate_size": 4 * width, "num_key_value_heads": 4, "num_hidden_layers": 1}
    name = pick("gpt2", "qwen3", "gemma2", "gpt_neox", "mistral", "phi")
    config = transformers.AutoConfig.for_model(name, use_cache=False, **sizes)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    words = below(32000, *pick((1, 1024), (4, 512), (8, 200)))
    trains = pick(True, True, False)
    return model_step(model, trains, words, **({"labels": words} if trains else {}))


@program(3)
def compiled_vision_model(pick):
    import timm

    name, options = pick(
        ("resnet10t", {}),
        ("convnext_atto", {"depths": (1, 1, 1, 1)}),
        ("vit_small_patch16_224", {"depth": 1}),
        ("mobilenetv3_small_050", {}),
        ("swin_tiny_patch4_window7_224", {"depths": (2,), "num_heads": (3,)}),
    )
    order = pick(torch.channels_last, torch.contiguous_format)
    model = timm.create_model(name, **options).to(memory_format=order)
    images = rand(pick(16, 48), 3, 224, 224).contiguous(memory_format=order)
    return model_step(model, name != "mobilenetv3_small_050" and pick(True, False), images)


@program()
def compiled_scatter(pick):
    def step(x, source, target):
        return torch.zeros_like(x).index_add_(0, target, x[source] * 0.5).relu()

    nodes, edges = pick(2000, 30000, 100000), pick(50000, 150000)
    x = rand(nodes, pick(16, 48, 128), dtype=FP32)
    return compiled(step, x, below(nodes, edges), below(nodes, edges))


@program()
def compiled_optimiser(pick):
    def step(weight, gradient, mean, variance):
        mean.lerp_(gradient, 0.1)
        variance.lerp_(gradient.square(), 0.01)
        weight.sub_(1e-3 * mean / (variance.abs().sqrt() + 1e-8))
        return gradient.norm()

    shape = rows_and_width(pick)
    return compiled(step, *(rand(*shape, dtype=FP32) for _ in range(4)))


@program()
def compiled_rows(pick):
    def step(x):
        return x.cumsum(-1), x.argmax(0), x.T.contiguous(), F.pad(x, (3, 3)).var(-1)

    return compiled(step, rand(*rows_and_width(pick), dtype=pick(BF16, FP32)))
