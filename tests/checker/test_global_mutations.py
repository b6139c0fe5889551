"""Correct kernels are broken at random, and each verdict is compared with a search."""

import importlib.util
import random

import pytest

triton = pytest.importorskip("triton")

from interleavings import LANES, SIZE, WARPS, Step, faults, source

import gpusim

GUARDS_ATOMICS = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9)
BARRIER = Step("barrier")
SOUND = {
    "tiles": [Step("load", "a", 40, 40), Step("store", "a", 40, 40), Step("store", "b", 24, 24)],
    "read back": [
        Step("store", "a"),
        BARRIER,
        Step("load", "a", turn=32),
        BARRIER,
        Step("store", "a"),
    ],
    "sum": [Step("load", "a"), Step("add", "b", pitch=0), Step("add", "b", pitch=16)],
    "lock": [
        Step("lock"),
        Step("load", "a", pitch=0),
        Step("store", "a", pitch=0),
        BARRIER,
        Step("unlock"),
    ],
    "grid barrier": [
        Step("store", "a"),
        Step("add", "b", pitch=0),
        BARRIER,
        Step("arrive"),
        Step("await"),
        Step("load", "a", shift=LANES),
        Step("load", "b", pitch=0),
    ],
}


def mutated(steps, draw):
    at = draw.randrange(len(steps))
    step = steps[at]
    options = [[]]
    if step.tensor:
        options += [
            [step._replace(width=min(step.width + draw.choice([1, 8, 24]), LANES))],
            [step._replace(pitch=max(step.pitch - draw.choice([1, 16]), 0))],
            [step._replace(turn=draw.choice([1, 32]))],
            [step._replace(op="store")],
        ]
    if step.op == "add":
        options.append([step._replace(op="load"), step._replace(op="store")])
    if draw.random() < 0.15 and at:
        return [*steps[: at - 1], step, steps[at - 1], *steps[at + 1 :]]
    return [*steps[:at], *draw.choice(options), *steps[at + 1 :]]


def checked(steps, programs, folder):
    path = folder / "mutant.py"
    path.write_text(source(steps, programs))
    spec = importlib.util.spec_from_file_location("mutant", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    tensors = [gpusim.TensorSpec(SIZE, "fp32") for _ in range(3)]
    flags = gpusim.TensorSpec(2, "int32", values=[0, 0])
    work = gpusim.from_triton(module.kernel, (programs,), *tensors, flags, num_warps=WARPS)
    names = {"race.global": "race", "deadlock": "hang"}
    return {names.get(x.rule, x.rule) for x in gpusim.check(work) if x.severity == "error"}


@pytest.mark.parametrize("name", SOUND)
def test_the_kernels_are_sound_before_they_are_mutated(name, tmp_path):
    assert faults(SOUND[name], 2, GUARDS_ATOMICS) == set()
    assert checked(SOUND[name], 2, tmp_path) == set()


SEEDS = [x if x < 3 else pytest.param(x, marks=pytest.mark.slow) for x in range(60)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", SOUND)
def test_a_mutant_gets_the_verdict_of_a_search_of_all_interleavings(name, seed, tmp_path):
    draw = random.Random(f"{name} {seed}")
    steps = SOUND[name]
    for _ in range(draw.choice([1, 1, 2])):
        steps = mutated(steps, draw)
    programs = draw.choice([2, 3])
    assert checked(steps, programs, tmp_path) == faults(steps, programs, GUARDS_ATOMICS), steps
