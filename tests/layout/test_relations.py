import random

import numpy as np
import pytest

from gpusim import InputError, Layout, LinearLayout, parse_layout, to_linear, to_relation

pytest.importorskip("islpy", reason="the isl extra is not installed")


def test_proofs_equal_enumeration_also_for_odd_sizes():
    rng = random.Random(0)
    for _ in range(20):
        layout = Layout(
            (rng.randint(1, 5), (rng.randint(1, 3), 3)),
            (rng.randint(0, 20), (rng.randint(0, 9), rng.randint(1, 24))),
        )
        relation, values, at = (
            to_relation(layout),
            layout(np.arange(layout.size)),
            rng.randrange(layout.size),
        )
        assert relation(at) == values[at]
        assert bool(relation.is_injective()) == (len(set(values)) == layout.size)
        assert relation.within(layout.cosize)
        assert not relation.within(layout.cosize - 1)
        assert relation.equals(layout.coalesce())


def test_linear_layouts_export_with_their_origins():
    rng = random.Random(1)
    for _ in range(40):
        bases = [[rng.randrange(4), rng.randrange(4)] for _ in range(5)]
        layout = LinearLayout({"a": bases[:2], "b": bases[2:4]}, (4, 4), bases[4])
        relation = to_relation(layout)
        assert relation(3, 2) == layout.apply(a=3, b=2)
        assert bool(relation.is_injective()) == (not any(layout.broadcasts().values()))


def test_a_swizzle_equals_its_linear_form_and_differs_from_another():
    tile = parse_layout("Sw<3,3,3> o 0 o (64,64):(64,1)")
    assert to_relation(tile).equals(to_linear(tile))
    assert to_relation(tile).is_injective()
    assert "sends" in to_relation(tile).equals("Sw<3,3,4> o 0 o (64,64):(64,1)").witness


def test_a_composition_that_is_no_layout_is_still_a_relation():
    relation = to_relation("(4,6,8):(2,3,5)").compose("6:3")
    assert [relation(i) for i in range(6)] == [0, 6, 7, 8, 9, 15]
    with pytest.raises(InputError, match="no strides give"):
        relation.to_layout()
    assert (
        str(to_relation("(6,2):(8,2)").compose("(4,3):(3,1)").to_layout()) == "((2,2),3):((24,2),8)"
    )


def test_ragged_and_symbolic_domains():
    rows = to_relation("(3,1023):(1000,1)")
    assert not rows.is_injective()
    assert [rows.ragged([2, 2, 0])(i) for i in range(4)] == [0, 1000, None, 1]
    assert rows.ragged([12, 1000, 7]).is_injective()
    assert rows.ragged([12, 1000, 7]).within(2007)
    assert rows.ragged([12, 1000, 7]).within(2006).witness == "(2, 6) maps to (2006,)"
    assert rows.where("c1 < n <= 1000", ["n"]).is_injective()
    assert rows.where("c1 < n", ["n"]).within("2000 + n")
    with pytest.raises(InputError, match="ISL"):
        rows.where("c1 <")
