"""Linear layouts against enumeration, NumPy's shape operations and Triton's own class."""

import random

import numpy as np
import pytest

from gpusim import InputError, LinearLayout, parse_layout

BLOCKED = (
    "#ttg.blocked<{sizePerThread=[2, 4], threadsPerWarp=[4, 8], warpsPerCTA=[2, 1], order=[1, 0]}>"
)


def any_linear(rng, inputs=("register", "lane"), shape=None, dims=None, affine=True):
    shape = shape or [1 << rng.randint(0, 3) for _ in range(2)]

    def point():
        return [rng.randrange(size) for size in shape]

    sizes = (
        inputs if isinstance(inputs, dict) else {name: 1 << rng.randint(0, 4) for name in inputs}
    )
    bases = {name: [point() for _ in range(size.bit_length() - 1)] for name, size in sizes.items()}
    return LinearLayout(bases, shape, point() if affine else None, dims)


def held(layout, tensor):
    """The value in each input."""
    return tensor.ravel("F")[layout(np.arange(layout.size))]


def test_compose_invert_and_broadcasts_against_enumeration():
    rng = random.Random(0)
    for _ in range(2000):
        a = any_linear(rng)
        b = any_linear(rng, ["x"], a.extents[::-1], list(a.inputs)[::-1])
        x = rng.randrange(b.size)
        assert a.compose(b).apply(x=x) == a.apply(**dict(zip(b.dims, b.apply(x=x), strict=True)))
        image = set(a(np.arange(a.size)).tolist())
        assert a.size >> sum(mask.bit_count() for mask in a.broadcasts().values()) == len(image)
        assert parse_layout(str(b)) == b
        if len(image) == a.cosize:
            assert a(a.invert()(np.arange(a.cosize))).tolist() == list(range(a.cosize))
        else:
            with pytest.raises(InputError, match="nothing maps to"):
                a.invert()


def test_products_compositions_and_inverses_equal_tritons():
    theirs = pytest.importorskip("triton.tools").LinearLayout
    rng, inverted = random.Random(1), 0

    def other(x):
        return theirs.from_bases(
            [(n, [list(v) for v in g]) for n, g in x.bases], list(x.dims), list(x.shape), False
        )

    for _ in range(2000):
        a = any_linear(rng, affine=False)
        b = any_linear(rng, ["lane", "warp"], dims=["dim1", "dim2"], affine=False)
        inner = any_linear(rng, ["x"], a.extents, list(a.inputs), affine=False)
        assert other(a * b) == other(a) * other(b)
        assert other(a.compose(inner)) == other(inner).compose(other(a))
        if a.size == a.cosize and not any(a.broadcasts().values()):
            assert other(a.invert()) == other(a).invert()
            inverted += 1
    assert inverted > 50


def test_shape_operations_move_no_data():
    rng = random.Random(2)
    for _ in range(1000):
        a = any_linear(rng, shape=[1 << rng.randint(0, 2) for _ in range(3)])
        x, order = np.arange(a.cosize).reshape(a.shape), rng.sample(range(3), 3)
        shape = [a.shape[order[0]], a.cosize // a.shape[order[0]]]
        for layout, tensor in (
            (a.transpose(order), x.transpose(order)),
            (a.reshape(shape), x.reshape(shape)),
            (a.expand_dims(1), x[:, None]),
            (a.flip(order[0]), np.flip(x, order[0])),
            (a.join().split(), x),
        ):
            assert (held(layout, tensor) == held(a, x)).all()
        assert (held(a.join(), np.stack([x, -x], -1))[1::2] == -held(a, x)).all()
        half = a.inputs["lane"] // 2
        assert not half or (held(a.slice("lane", half, half), x) == held(a, x)[a.size // 2 :]).all()


def test_broadcasting_undoes_a_reduction_with_each_thread_keeping_its_rows():
    layout = parse_layout(BLOCKED, (16, 64))
    again = layout.reduce(1).expand_dims(1).broadcast_to((16, 64))
    assert layout.reduce(1).broadcasts()["lane"] == 0b111
    assert not any(again.broadcasts().values())
    assert {again.apply(lane=9, register=r)[0] for r in range(16)} == {2, 3}


def test_vector_width():
    layout = parse_layout(BLOCKED, (16, 64))
    assert (layout.vector_width(0), layout.vector_width(1)) == (2, 4)
    with pytest.raises(InputError, match="not linear"):
        layout.slice("lane", 4, 8)
