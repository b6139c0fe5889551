import random

import numpy as np
import pytest

from gpusim import InputError, LinearLayout, convert_layout, gather_layout

BITS = [[1 << bit, 0] for bit in range(4)] + [[0, 1 << bit] for bit in range(5)]


def spread(bits):
    return LinearLayout({"register": bits[:3], "lane": bits[3:8], "warp": bits[8:]}, (16, 32))


def swapped(i, j):
    bits = list(BITS)
    bits[i], bits[j] = bits[j], bits[i]
    return spread(bits)


def least_by_enumeration(a, b):
    have, want = (x(np.arange(x.size)).reshape(2, 32, 8) for x in (a, b))
    if (have == want).all():
        return "nothing"
    for method, groups in (("registers", 64), ("shuffles", 2)):
        if all(
            set(w) <= set(h)
            for h, w in zip(have.reshape(groups, -1), want.reshape(groups, -1), strict=True)
        ):
            return method
    return "shared memory"


def test_the_least_method_equals_enumeration(h100):
    rng, seen = random.Random(0), set()
    for _ in range(80):
        bits = list(BITS)
        for _ in range(rng.randint(0, 2)):
            i, j = rng.sample(range(rng.choice((3, 8, 9))), 2)
            bits[i], bits[j] = rng.choice(
                (
                    (bits[j], bits[i]),
                    ([0, 0], bits[j]),
                    ([x ^ y for x, y in zip(bits[i], bits[j], strict=True)], bits[j]),
                )
            )
        target = spread(bits).flip(0) if rng.random() < 0.1 else spread(bits)
        conversion = convert_layout(
            h100, spread(BITS), target, rng.choice(("fp4", "fp8", "fp16", "fp32", "fp64"))
        )
        assert conversion.needs == least_by_enumeration(spread(BITS), target)
        assert conversion.needs in [route.method for route in conversion.routes]
        seen.add(conversion.needs)
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("dtype", "swap", "steps"),
    [
        ("fp32", (0, 2), {}),
        ("fp16", (1, 2), {}),
        ("fp16", (0, 1), {"byte permutes": 4}),
        ("fp4", (1, 2), {"byte permutes": 1}),
        ("fp4", (0, 1), {"byte permutes": 2, "shifts and masks": 2}),
    ],
)
def test_parts_of_a_register_take_permutes(h100, dtype, swap, steps):
    route = convert_layout(h100, spread(BITS), swapped(*swap), dtype).routes[0]
    assert (route.method, route.steps) == ("registers", steps)


def test_shuffles_carry_whole_words_and_lose_to_shared_memory_on_large_tiles(h100):
    lanes_only = convert_layout(h100, spread(BITS), swapped(3, 4), "fp16")
    assert lanes_only.routes[0].steps == {"shuffles": 4}
    mixed = convert_layout(h100, spread(BITS), spread([*BITS[3:6], *BITS[:3], *BITS[6:]]), "fp32")
    assert "shared memory is cheaper above" in mixed.crossover


def test_a_source_that_lacks_an_element_is_refused(h100):
    with pytest.raises(InputError, match=r"holds the element \(1, 0\)"):
        convert_layout(h100, spread([[0, 0], *BITS[1:]]), spread(BITS), "fp16")


def test_gathers(h100):
    down = gather_layout(h100, spread(BITS), 0, "fp32")
    (shuffles,) = (route for route in down.routes if route.method == "shuffles")
    assert (down.needs, shuffles.steps["shuffles"]) == ("shuffles", 64)
    assert "cheaper from" in down.crossover
    assert gather_layout(h100, spread(BITS), 1, "fp32").needs == "shared memory"
