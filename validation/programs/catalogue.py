"""The programs of a set, by name. Both measuring and scoring make them here."""

import contextlib
import importlib
import random
import sys
from pathlib import Path
from unittest import mock

import torch
from triton.runtime import Autotuner

sys.path.append(str(Path(__file__).parents[1] / "libraries"))

WILD = 0
"""The seed that stands for the fixed programs of wild.py."""
CALLS = ("models", "inductor", "fla", "sglang", "liger", "conch", "ops")
"""Those that take longest to prepare come first."""


def programs(seed):
    """Return, for each name, a function that sets a program up and returns one call of it."""
    if seed == WILD:
        fixed = importlib.import_module("wild").PROGRAMS
        return {name: _seeded(0, make, *size) for name, (make, size) in fixed.items()}
    for calls in CALLS:
        importlib.import_module(f"calls_{calls}")
    drawn = importlib.import_module("drawing").PROGRAMS
    return {name: _drawn(make, f"{seed} {name}") for name, make in drawn.items()}


def _drawn(make, seed):
    chance = random.Random(seed)
    return _seeded(chance.getrandbits(32), make, lambda *choices: chance.choice(choices))


def _seeded(seed, make, *arguments):
    def prepare():
        torch.manual_seed(seed)
        return make(*arguments)

    return prepare


def import_vision_models():
    """Import timm without torchvision, and take the stand-ins away before others find them."""
    importlib.import_module("wild").vision_models()
    for name, module in list(sys.modules.items()):
        if name.startswith("torchvision") and isinstance(module, mock.Mock):
            del sys.modules[name]


@contextlib.contextmanager
def short_autotuning():
    """Let each of Triton's autotuners choose among three of its configurations."""
    prune = Autotuner.prune_configs

    def three(tuner, arguments):
        configs = prune(tuner, arguments)
        return random.Random(tuner.base_fn.__name__).sample(configs, min(len(configs), 3))

    with mock.patch.object(Autotuner, "prune_configs", three):
        yield
