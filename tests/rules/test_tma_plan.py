import random

import numpy as np
import pytest
from support import sampled

from gpusim import Layout, plan_tma
from gpusim.rules.tma.formats import strips

TILE = "Sw<3,3,3> o 0 o (64,64):(64,1)"


def assert_copies_the_tile(plan, size):
    """Replays the copies with the placement rule, which the hardware tests hold exact."""
    memory = {}
    for start, offset in plan.copies:
        for at, source, count in plan.map.placement(start, offset).chunks:
            memory |= {at + i * size: source + i * size for i in range(count)}
    for at in np.ndindex(*plan.shared.extents):
        assert memory[plan.shared(at) * size] == plan.tensor(at) * size


@sampled("plans", 40, 200)
def test_every_plan_and_every_repair_puts_each_element_in_its_place(h100, plans):
    rng, outcomes = random.Random(0), []
    for _ in range(plans):
        size, along = rng.choice((1, 2, 4)), rng.randint(0, 1)
        shape = [8 * rng.randint(1, 3), rng.choice((32, 128, 256)) // size][:: 1 if along else -1]
        pitch = rng.choice((512, 512, 515))
        tensor = Layout((300, 300), (pitch, 1) if along == (rng.random() < 0.9) else (1, pitch))
        padded = shape[along] + rng.choice((0, 1, 16 // size))
        rows = Layout(tuple(shape), (padded, 1) if along else (1, padded))
        shared = rng.choice((rows, strips(shape, 8 * size, rng.choice((0, 32, 64, 128)), along)))
        plan = plan_tma(h100, tensor, shared, f"uint{8 * size}")
        assert_copies_the_tile(plan if plan.realisable else plan.repair, size)
        outcomes.append(plan.realisable)
    assert plans / 4 < sum(outcomes) < 3 * plans / 4


def test_an_odd_pitch_is_padded_and_nothing_else_changes(h100):
    plan = plan_tma(h100, "(256,511):(511,1)", TILE, "bf16")
    assert [finding.rule for finding in plan.findings] == ["tma.stride"]
    assert (str(plan.repair.tensor), plan.repair.shared) == ("(256,511):(512,1)", plan.shared)
    assert (plan.repair.map.box, plan.repair.map.swizzle) == ((64, 64), "128B")


@pytest.mark.parametrize(
    ("tensor", "shared", "rules"),
    [
        (
            "(256,511):(511,1)",
            "Sw<3,3,4> o 0 o (64,128):(128,1)",
            ["tma.shared-layout", "tma.stride"],
        ),
        ("(256,256):(512,2)", TILE, ["tma.contiguous"]),
        ("(256,256):(1,256)", TILE, ["tma.shared-layout"]),
    ],
)
def test_all_broken_rules_come_with_a_repair(h100, tensor, shared, rules):
    plan = plan_tma(h100, tensor, shared, "bf16")
    assert [finding.rule for finding in plan.findings] == rules
    assert_copies_the_tile(plan.repair, 2)


def test_a_tile_across_pages_takes_a_dimension_for_them(h100):
    plan = plan_tma(h100, "((16,100),64):((64,8192),1)", TILE, "bf16")
    assert (plan.map.box, len(plan.copies)) == ((64, 16, 4), 1)
    assert_copies_the_tile(plan, 2)
