import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpusim
from gpusim import InputError, Kernel, Layout
from gpusim.trace.stepper import Stepper

OPERATORS = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    operator.and_,
    operator.or_,
    operator.xor,
    operator.lshift,
    operator.rshift,
    operator.lt,
    operator.le,
    operator.gt,
    operator.ge,
    operator.eq,
    operator.ne,
]


def delays(k, role="main", team=0):
    """The values that a kernel passes to k.delay."""
    stepper = Stepper(k.trace(), 0, role, team)
    return [stepper.value(op.cycles) for op in stepper if op.op == "delay"]


def accesses(k):
    stepper = Stepper(k.trace(), 0, "main")
    return [run for op in stepper for run in stepper.accesses(op)]


@given(st.integers(-99, 99), st.integers(1, 17))
def test_traced_arithmetic_is_pythons(a, b):
    k = Kernel("k", 1)
    for apply in OPERATORS:
        for left, right in ((k.var(a), b), (a, k.var(b)), (k.var(a), k.var(b))):
            k.delay(apply(left, right))
    assert delays(k) == [apply(a, b) for apply in OPERATORS for _ in range(3)]


@given(st.integers(-5, 9), st.integers(-5, 9), st.sampled_from([1, 2, 5, -1, -3]))
def test_a_traced_range_is_pythons(start, stop, step):
    k = Kernel("k", 1)
    for i in k.range(k.var(start), stop, step):
        k.delay(i)
    assert delays(k) == list(range(start, stop, step))


def test_while_branches_and_carried_variables():
    k = Kernel("collatz", 1)
    n = k.var(6)
    with k.while_(lambda: n != 1):
        with k.when(n % 2):
            n.set(3 * n + 1)
        with k.otherwise():
            n //= 2
        k.delay(n)
        k.exit(when=n == 4)
    assert delays(k) == [3, 10, 5, 16, 8, 4]


def test_code_outside_roles_is_run_by_all():
    k = Kernel("k", 1)
    k.delay(1)
    with k.role("a", warps=1):
        k.delay(2)
    with k.role("b", warps=3, team=1):
        k.delay(10 + k.warp_id)
    k.delay(3)
    assert (delays(k, "a"), delays(k, "b", 2)) == ([1, 2, 3], [1, 12, 3])


def test_a_tile_is_masked_at_edges_and_ragged_ends():
    k = Kernel("k", 1)
    x = k.tensor("x", (10, 6), "fp32")
    k.load(x.tile((8, 4), (4, 4)))
    k.load(x.tile((0, 0), (4, 2), ends=(k.var(1), None)))
    assert accesses(k) == [(208, 8), (232, 8), (0, 8)]


def test_a_layout_is_the_source_of_addresses():
    k = Kernel("k", 1)
    layout = Layout(((2, 3), 4), ((100, 1), 7))
    k.load(k.tensor("x", layout, "uint8").tile((1, 2), (3, 4)))
    assert accesses(k) == [(layout(i, j), 1) for i in (1, 2, 3) for j in (2, 3)]


def test_a_page_table_steers_a_gather_after_being_loaded():
    k = Kernel("k", 1)
    pages, cache = k.table("pages", [5, 2]), k.tensor("cache", (16, 8), "fp16")
    k.load(cache.gather(4, lambda r: (pages[r // 2] * 2 + r % 2, 0), columns=8, valid_rows=3))
    assert accesses(k) == [(0, 4), (0, 4), (4, 4), (160, 16), (176, 16), (64, 16)]
    kinds = [op.op for op in k.trace().roles["main"].program]
    assert kinds == ["load", "await", "load"]


def test_ops_keep_their_source_line():
    k = Kernel("k", 1)
    k.sync()
    (op,) = k.trace().roles["main"].program
    line = test_ops_keep_their_source_line.__code__.co_firstlineno + 2
    assert op.source == f"test_builder.py:{line}"


def leave_a_loop(k):
    for _ in k.range(4):
        break


def forget_to_set(k):
    i = k.var(0)
    with k.while_(lambda: i < 4):
        i = i + 1


def borrow_a_value(k):
    with k.role("a", warps=1):
        x = k.block_id + 1
    with k.role("b", warps=1):
        k.delay(x)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda k: bool(k.block_id > 0), "k.when"),
        (lambda k: range(k.block_id), "k.range"),
        (lambda k: k.block_id * 0.5, "whole number"),
        (lambda k: k.block_id // 0, "cannot compute"),
        (lambda k: k.compute(8, expo=1), "did you mean 'exp'"),
        (lambda k: k.tensor("x", (4,), "bfloat16"), "unknown dtype"),
        (lambda k: k.load(k.tensor("x", (4,), "fp32")), "tensor.tile"),
        (lambda k: k.tensor("x", (4,), "fp32")[0], "no table"),
        (lambda k: k.table("x", [0.5]), "whole numbers"),
        (lambda k: [k.mbarriers("b"), k.mbarriers("b")], "declared twice"),
        (lambda k: k.wait_group("tma"), "queue"),
        (lambda k: k.warp_id, "team=1"),
        (lambda k: k.otherwise().__enter__(), "must follow"),
        (forget_to_set, "can never end"),
        (leave_a_loop, "break"),
        (borrow_a_value, "never computes"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    k = gpusim.Kernel("k", 1)
    with pytest.raises(InputError, match=message):
        mistake(k)
        k.trace()
