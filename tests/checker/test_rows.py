"""What the checker works out from rows of global memory, against sets of elements."""

import itertools
import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import gpusim
from gpusim.checker.overlaps import Runs, overlaps
from gpusim.checker.views import View

RUNS = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9), st.integers(0, 2)), max_size=7)


def runs_of(given_runs):
    starts, sizes, ctas = np.array(given_runs, np.int64).reshape(-1, 3).T
    return Runs.sorted([Runs(starts, starts + sizes, ctas, np.zeros_like(ctas))])


def crossings(pairs):
    """For each pair of runs that overlap, whether their CTAs differ."""
    return {a[2] != b[2] for a, b in pairs if a[0] < b[0] + b[1] and b[0] < a[0] + a[1]}


@settings(max_examples=400)
@given(RUNS, RUNS)
def test_an_overlap_between_ctas_is_never_passed_over(stores, loads):
    writes = runs_of(stores)
    found = [*overlaps(writes, writes, 1), *overlaps(writes, runs_of(loads), 1)]
    expected = crossings([*itertools.combinations(stores, 2), *itertools.product(stores, loads)])
    assert all(x.start < x.end for x in found)
    assert bool(found) == bool(expected)
    assert any(x.ctas[0] != x.ctas[1] for x in found) == (True in expected)


@given(st.data())
def test_a_view_holds_just_the_elements_that_numpy_says(data):
    array = np.arange(4 * 5 * 6).reshape(4, 5, 6)
    cuts = st.builds(slice, st.integers(0, 2), st.integers(3, 6), st.integers(1, 3))
    view = array[data.draw(st.tuples(cuts, cuts, cuts))].transpose(
        data.draw(st.permutations(range(3)))
    )
    view = np.broadcast_to(view, (2, *view.shape))
    strides = [stride // 8 for stride in view.strides]
    own = View(gpusim.TensorSpec(view.shape, "int64", strides, offset=int(view.flat[0])))
    inside = own.holds(8 * np.arange(-3, 130), 8)
    assert set(np.flatnonzero(inside) - 3) == set(view.flat)
    index = json.loads(own.element("", 8 * int(view.max())))
    assert view[tuple(index)] == view.max()


def shifting(shift):
    k = gpusim.Kernel("shift", 8)
    x = k.tensor("x", (9, 64), "fp32", writes="partial")
    k.wait_for(k.load(x.tile((k.block_id + shift, 0), (1, 64))))
    k.store(x.tile((k.block_id, 0), (1, 64)))
    return k


def test_a_built_kernel_may_not_read_what_another_cta_writes():
    (finding,) = gpusim.check(shifting(1))
    assert (finding.severity, finding.rule) == ("error", "race.global")
    in_place = gpusim.check(shifting(0))
    assert in_place == []
    assert in_place.gaps == ["shift: the order of its overlapping accesses to x was not checked"]
