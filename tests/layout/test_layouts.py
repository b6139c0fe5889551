import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpusim import InputError, Layout, LinearLayout, Swizzle, parse_layout

leaves = st.lists(st.tuples(st.integers(1, 6), st.integers(0, 24)), min_size=1, max_size=3)
layouts = leaves.map(lambda pairs: Layout(*zip(*pairs, strict=True)))


def enumerate_offsets(layout):
    ranges = [[i * stride for i in range(extent)] for extent, stride in layout.leaves]
    return [sum(terms) for terms in itertools.product(*ranges[::-1])]


@given(layouts)
def test_an_index_walks_the_first_mode_fastest(layout):
    expected = enumerate_offsets(layout)
    assert [layout(i) for i in range(layout.size)] == expected
    assert [layout.coalesce()(i) for i in range(layout.size)] == expected
    assert layout.cosize == max(expected) + 1
    assert parse_layout(str(layout)) == layout


@given(layouts, layouts)
def test_a_composition_is_right_or_refused(outer, inner):
    try:
        composed = outer.compose(inner)
    except InputError as error:
        assert "is no layout: index" in str(error)
    else:
        assert enumerate_offsets(composed) == [outer(inner(i)) for i in range(inner.size)]


def test_compositions_that_exist_are_found():
    composed = parse_layout("(6,2):(8,2)").compose(parse_layout("(4,3):(3,1)"))
    assert str(composed) == "((2,2),3):((24,2),8)"


def test_an_inadmissible_composition_gives_a_witness():
    with pytest.raises(InputError, match="index 5 maps to 8"):
        parse_layout("(6,2):(1,7)").compose(parse_layout("(3,2):(2,3)"))


def test_nested_coordinates():
    layout = parse_layout("((_128,_16),_4):((_64,_1),_16)")
    assert layout((3, 2), 1) == layout(3 + 2 * 128, 1) == 3 * 64 + 2 + 16


@given(st.integers(0, 3), st.integers(0, 4), st.integers(3, 4), st.booleans())
def test_a_swizzle_is_its_own_inverse(bits, base, shift, leftwards):
    swizzle, offsets = Swizzle(bits, base, -shift if leftwards else shift), np.arange(1 << 11)
    assert (swizzle(swizzle(offsets)) == offsets).all()


def test_a_swizzled_layout_and_its_linear_form_agree():
    swizzled = parse_layout("Sw<3,3,3> o _0 o (_8,_64):(_64,_1)")
    linear = LinearLayout({"index": [[swizzled(1 << bit)] for bit in range(9)]})
    assert swizzled(1, 0) == 72
    assert (linear(np.arange(512)) == swizzled(np.arange(512))).all()


def test_a_linear_layout_xors_the_bases_of_set_bits():
    layout = parse_layout("#ttg.linear<{lane = [[0, 1], [0, 2], [1, 1]], warp = [], block = []}>")
    assert (layout.shape, layout.apply(lane=5), layout.apply(lane=6)) == ((2, 4), (1, 0), (1, 3))
    assert parse_layout(str(layout)) == layout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(4,8):(8;1)", "character 9"),
        ("(4,8):", "character 7"),
        ("(4,8):(8,1,2)", "nest alike"),
        ("(0,8):(8,1)", "at least 1"),
        ("(" * 100, "nests at most"),
    ],
)
def test_bad_text_is_located(text, message):
    with pytest.raises(InputError, match=message):
        parse_layout(text)
