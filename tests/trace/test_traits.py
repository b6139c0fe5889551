"""Ops state their traits, and the passes need nothing else of them."""

import pickle
from typing import Literal, get_args

import pytest

import gpusim
from gpusim.trace import ops
from gpusim.trace.editing import edited
from gpusim.trace.ops import effects, shapes
from gpusim.trace.ops.base import TileOp

WORKLOADS = [
    ("h100", "gemm", {"m": 256, "n": 256, "k": 256}),
    ("h100", "gemm", {"m": 256, "n": 256, "k": 256, "load": "cp_async"}),
    ("b200", "gemm", {"m": 512, "n": 512, "k": 512}),
    ("mi300x", "gemm", {"m": 256, "n": 256, "k": 256}),
]


def descendants(base):
    for child in base.__subclasses__():
        yield child
        yield from descendants(child)


def test_every_op_is_final_complete_exported_and_in_the_union():
    own = (x for x in descendants(ops.Located) if x.__module__.startswith("gpusim."))
    concrete = {x for x in own if "op" in x.model_fields}
    assert concrete == set(get_args(get_args(ops.Op)[0]))
    for kind in concrete:
        assert kind.__dict__.get("__final__"), f"mypy checks {kind} only if it is @final"
        assert not kind.__abstractmethods__
        assert getattr(ops, kind.__name__) is kind


@pytest.mark.parametrize(("arch", "name", "parameters"), WORKLOADS)
def test_an_effect_covers_every_place_that_its_op_names(arch, name, parameters):
    (trace,) = gpusim.workload(name, **parameters)(arch)
    assert any(ops.slots(op) for _, op in trace.all_ops())
    for _, op in trace.all_ops():
        traits = ops.traits(op)
        columns = {use.columns for use in traits.uses if isinstance(use, effects.TmemUse)}
        assert {use.slot for use in traits.shared_uses} == set(ops.slots(op))
        assert columns == set(ops.columns(op))
        assert all(traits.effect.barrier == barrier for barrier in ops.mbarriers(op))


def test_a_changed_copy_of_an_op_has_traits_of_its_own():
    wait = ops.WaitGroup(queue="mma", pending=0)
    assert ops.traits(wait).effect.pending == 0
    assert ops.traits(wait.model_copy(update={"pending": 2})).effect.pending == 2


def test_asking_for_traits_leaves_an_op_as_it_was():
    asked = ops.Sync(barrier=1)
    fresh = ops.Sync(barrier=1)
    assert ops.traits(asked).effect == effects.Meet(1, 0, True)
    assert asked == fresh
    assert hash(asked) == hash(fresh)
    assert pickle.dumps(asked) == pickle.dumps(fresh)


class Clear(TileOp):
    """An op that no pass has heard of: TMA zeroes 256 B of shared memory, in a bulk group."""

    op: Literal["clear"] = "clear"
    shared: ops.Slot

    def declare(self):
        use = effects.SharedUse(self.shared, shapes.Span(None, 0, 256), writes=True)
        return ops.Traits(
            features=("tma",),
            issuer="one thread",
            activity=ops.Activity.STORES,
            tensor=None,
            effect=effects.Access("bulk", (use,)),
        )


def clear_then_read(waits, offset=0):
    k = gpusim.Kernel("k", 1, warps=1)
    tile = k.shared("tile", (2, 32), "fp32")
    k.delay(1)  # holds the place of the new op
    k.commit("bulk")
    if waits:
        k.wait_group("bulk")
    k.shared_access("ld.b32", tile)
    clear = Clear(shared=ops.Slot(buffer="tile", offset=offset))
    return edited(k.trace(), {("main", 0): clear})


def rules(trace, arch="h100"):
    return {finding.rule for finding in gpusim.check(trace, arch)}


def test_the_checker_judges_a_new_op_by_its_traits_alone():
    assert rules(clear_then_read(waits=True)) == set()
    assert rules(clear_then_read(waits=False)) == {"race.shared", "race.exit"}
    assert rules(clear_then_read(waits=True, offset=16)) == {"out-of-bounds"}
    assert rules(clear_then_read(waits=True, offset=4)) == {"tma.smem-alignment"}
    assert "feature" in rules(clear_then_read(waits=True), "mi300x")


def test_a_compilers_name_alone_makes_two_writes_of_an_element_a_warning():
    k = gpusim.Kernel("k", 2)
    k.store(k.tensor("out", (32,), "fp32").tile(0, 32))
    built = k.trace()
    compiled = built.model_copy(update={"compiler": "any"})
    assert [(x.rule, x.severity) for x in gpusim.check(built)] == [("output.twice", "error")]
    assert [(x.rule, x.severity) for x in gpusim.check(compiled)] == [("output.twice", "warning")]
