"""CuTe's algebra against enumeration and against pycute."""

import itertools
import math
import random

import numpy as np
import pytest

import gpusim
from gpusim import InputError, Layout, Swizzle, SwizzledLayout, parse_layout

CASES = 3000


def any_layout(rng, extents=(1, 2, 2, 3, 4, 4, 6, 8)):
    """Half are permutations of a dense layout with gaps, for which most operations exist."""
    shape = [rng.choice(extents) for _ in range(rng.randint(1, 4))]
    stride, reach = [rng.choice((0, 1, 2, 3, 4, 6, 8, 12, 16, 24)) for _ in shape], 1
    for at in rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.5 else ():
        stride[at] = reach * rng.choice((1, 1, 1, 2))
        reach = stride[at] * shape[at]
    cut = rng.randint(0, len(shape))
    return Layout(*((tuple(x[:cut]), *x[cut:]) if cut > 1 else tuple(x) for x in (shape, stride)))


def pairs(seed):
    rng = random.Random(seed)
    return [(any_layout(rng), any_layout(rng)) for _ in range(CASES)]


def table(layout):
    return (layout(np.arange(layout.size)) + np.zeros(layout.size, int)).tolist()


def attempt(operation, *arguments):
    try:
        return operation(*arguments)
    except (InputError, AssertionError, ZeroDivisionError):  # the last two are pycute's
        return None


@pytest.fixture(scope="module")
def pycute():
    return pytest.importorskip("pycute", reason="pycute comes with nvidia-cutlass")


def ours(layout):
    return layout and attempt(Layout, layout.shape, layout.stride)


def test_composition_is_exact_and_exists_wherever_pycutes_is_right(pycute):
    agreed = caught = 0
    for a, b in pairs(1):
        truth, mine = [a(x) for x in table(b)], attempt(a.compose, b)
        theirs = ours(
            attempt(pycute.composition, *(pycute.Layout(x.shape, x.stride) for x in (a, b)))
        )
        assert mine is None or table(mine) == truth
        if theirs and table(theirs) == truth:
            assert mine.extents == theirs.extents
            agreed += 1
        caught += bool(theirs and not mine)
    assert agreed > 1000
    assert caught > 10


@pytest.mark.parametrize("name", ["logical_divide", "logical_product"])
def test_divide_and_product_equal_pycutes(pycute, name):
    compared = 0
    for a, b in pairs(2):
        a = a.coalesce()  # pycute extends a layout beyond its size after coalescing it
        mine = attempt(getattr(a, name), b)
        theirs = ours(
            attempt(getattr(pycute, name), *(pycute.Layout(x.shape, x.stride) for x in (a, b)))
        )
        if mine and theirs and mine.size == theirs.size < 1 << 16:
            assert table(mine) == table(theirs), (a, b)
            compared += 1
    assert compared > 700


def test_coalesce_complement_and_inverses_equal_pycutes(pycute):
    compared = 0
    for a, b in pairs(3):
        other = pycute.Layout(a.shape, a.stride)
        assert a.coalesce() == ours(pycute.coalesce(other))
        if mine := attempt(a.complement, b.size):
            assert mine == ours(pycute.complement(other, b.size))
        if mine and gpusim.injective(a):
            assert a.right_inverse() == ours(pycute.right_inverse(other))
            theirs = ours(pycute.left_inverse(other))
            assert [theirs(x) for x in table(a)] == [a.left_inverse()(x) for x in table(a)]
            compared += 1
    assert compared > 1000


def test_the_laws_of_complements_and_inverses():
    for a, b in pairs(4):
        offsets, right = table(a), a.right_inverse()
        assert bool(gpusim.injective(a)) == (len(set(offsets)) == a.size)
        assert [a(x) for x in table(right)] == list(range(right.size))
        if left := attempt(a.left_inverse):
            assert [left(x) for x in offsets] == list(range(a.size))
        rest = attempt(a.complement, b.size)
        assert gpusim.is_tractable(a) == bool(rest)
        if rest:
            tiled = sorted(x + y for x in set(offsets) for y in table(rest))
            assert tiled == list(range(len(tiled)))
            assert len(tiled) >= b.size
            assert table(gpusim.tuple_morphism(a).layout()) == offsets


def test_the_normal_form_decides_equivalence():
    rng, by_table = random.Random(5), {}
    layouts = [any_layout(rng, (1, 2, 3, 4)) for _ in range(CASES)]
    for layout in layouts:
        assert by_table.setdefault(tuple(table(layout)), layout.coalesce()) == layout.coalesce()
    layouts.sort(key=table)
    for a, b in itertools.pairwise(layouts):
        assert bool(gpusim.equivalent(a, b)) == (table(a) == table(b))


def test_a_tuple_morphism():
    assert (
        str(gpusim.tuple_morphism(parse_layout("(4,8,3):(16,1,0)")))
        == "(4,8,3) --(3,1,*)--> (8,2,4)"
    )
    with pytest.raises(InputError, match="stride 3 is no multiple of 4"):
        gpusim.tuple_morphism(parse_layout("(4,4):(1,3)"))


@pytest.mark.parametrize(
    ("outer", "inner", "witness"),
    [
        ("(4,6,8):(2,3,5)", "6:3", "0, 6, 7, 8, 9, 15"),
        ("(6,2):(1,7)", "(3,2):(2,3)", r"maps to 8.*imply 7.*coordinate \(2,1\)"),
    ],
)
def test_the_compositions_that_cute_gets_wrong(outer, inner, witness):
    with pytest.raises(InputError, match=witness):
        parse_layout(outer).compose(parse_layout(inner))


def test_large_layouts_divide_by_mode_without_enumeration():
    tiled = Layout.row_major((1 << 20, 1 << 20)).logical_divide((128, 64))
    assert str(tiled) == "((128,8192),(64,16384)):((1048576,134217728),(1,64))"


def test_conversion_to_linear_and_back_keeps_the_function_or_gives_the_reason():
    rng, converted = random.Random(6), 0
    for _ in range(CASES):
        swizzle = Swizzle(bits := rng.randint(0, 2), rng.randint(0, 2), bits + rng.randint(0, 2))
        layout = SwizzledLayout(swizzle, any_layout(rng, (1, 2, 4)), rng.choice((0, 0, 1, 64)))
        values, bits = table(layout), range(int(math.log2(layout.size)))
        is_affine = all(
            values[i ^ 1 << b] ^ values[i] == values[1 << b] ^ values[0]
            for i in range(layout.size)
            for b in bits
        )
        linear = attempt(gpusim.to_linear, layout)
        assert bool(linear) == is_affine, layout
        if linear:
            assert table(linear) == values
            assert layout.offset or table(gpusim.to_strided(linear)) == values
            assert gpusim.equivalent(linear, layout)
            converted += 1
    assert converted > 1000
    with pytest.raises(InputError, match="no power of two"):
        gpusim.to_linear(parse_layout("(3,4):(1,3)"))
    with pytest.raises(InputError, match="no shape:stride form"):
        gpusim.to_strided(gpusim.LinearLayout({"x": [[1], [3], [7], [15]]}))
