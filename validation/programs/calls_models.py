"""Whole models in eager mode, built from their configurations without weights."""

import torch
from drawing import BF16, below, program, rand

LLAMA_1B = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
LLAMA_8B = LLAMA_1B | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "tie_word_embeddings": False,
}
QWEN_1B = {
    "model_type": "qwen2",
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}
PYTHIA_1B = {
    "model_type": "gpt_neox",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 16,
    "vocab_size": 50304,
}


def language_model(config):
    import transformers

    with torch.device("cuda"):
        config = transformers.AutoConfig.for_model(**config)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=BF16)


def decode_step(config, batch, tokens):
    """Return a step that adds one token to each of `batch` sequences of `tokens`."""
    model = language_model(config).eval()
    words = below(config["vocab_size"], batch, tokens + 1)
    with torch.no_grad():
        cache = model(words[:, :-1], logits_to_keep=1).past_key_values

    @torch.no_grad()
    def run():
        model(words[:, -1:], past_key_values=cache).logits.argmax(-1)
        cache.crop(-1)

    return run


def training_step(config, batch, tokens):
    """Return a step of the forward pass, the backward pass and AdamW."""
    model = language_model(config | {"use_cache": False}).train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5)
    words = below(config["vocab_size"], batch, tokens)

    def run():
        model(words, labels=words).loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return run


def each_model(**configs):
    for name, config in configs.items():

        def decode(pick, config=config):
            return decode_step(config, pick(1, 4, 16), pick(256, 1024, 2048))

        def training(pick, config=config):
            return training_step(config, *pick((1, 1024), (2, 1024), (4, 512), (2, 2048)))

        for make in (decode, training):
            make.__name__ = f"model_{name}_{make.__name__}"
            program()(make)


each_model(llama=LLAMA_1B, qwen=QWEN_1B, pythia=PYTHIA_1B)


@program()
def model_encoder(pick):
    width = pick(512, 768, 1024)
    layer = torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).cuda()
    x = rand(pick(8, 32), pick(128, 512), width, dtype=torch.float32)

    def run():
        with torch.autocast("cuda", BF16):
            loss = model(x).square().mean()
        torch.autograd.grad(loss, list(model.parameters()))

    return run


@program(2)
def model_vision(pick):
    from wild import vision_models

    name = pick("resnet50", "resnet18", "vit_small_patch16_224", "convnext_tiny")
    order = pick(torch.channels_last, torch.contiguous_format)
    model = vision_models().create_model(name).to("cuda", BF16).to(memory_format=order)
    images = rand(pick(16, 64), 3, 224, 224).contiguous(memory_format=order)
    return lambda: torch.autograd.grad(model(images).mean(), list(model.parameters()))
