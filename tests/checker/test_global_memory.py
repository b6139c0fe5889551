"""Races, hangs and wrong addresses of Triton kernels in global memory."""

import importlib.util
import json
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")

import grid_kernels as kernels
from grid_kernels import floats

import gpusim
from gpusim import TensorSpec
from gpusim.report.kernel_check import explain_kernel

GUARDS_ATOMICS = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9)
ABOUT_SPEED = ("banks", "spill", "uncoalesced")


def verdict(work, arch="h100"):
    found = gpusim.check(work, arch)
    return {f"{x.severity} {x.rule}" for x in found if x.rule not in ABOUT_SPEED}


def told(work, arch="h100"):
    """The text of all errors, of which there must be some."""
    found = [str(x) for x in gpusim.check(work, arch) if x.severity == "error"]
    assert found
    return "\n".join(found)


def reported(name):
    path = Path(__file__).with_name("reported") / f"{name}.py"
    if "import torch" in path.read_text():
        pytest.importorskip("torch")
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("name", "finding", "words"),
    [
        ("overlapping_tiles", "error race.global", "on out[1, 0], with different values"),
        ("read_back", "error race.global", "put tl.debug_barrier() before the load"),
        ("early_unlock", None if GUARDS_ATOMICS else "error race.global", "before the atomic_xchg"),
        pytest.param(
            "grid_barrier",
            "error deadlock",
            "holds 2,112 of the 4,096 programs",
            marks=pytest.mark.slow,
        ),
        ("carried_offset_wraps", "error out-of-bounds", "it would be qkv[99865, "),
        ("batch_product_wraps", "error out-of-bounds", "it would be w[274, 0, 0]"),
        ("autotune_accumulates", "warning autotune.restore", 'restore_value=["totals"]'),
        ("expanded_gradient", "error out-of-bounds", "it is expanded"),
        ("same_value_stores", "warning output.twice", "with the same value"),
        ("sliced_gradient", "error out-of-bounds", "but outside the view"),
        ("column_sums", None, ""),
        pytest.param("tutorial_matmul", None, "", marks=pytest.mark.slow),
    ],
)
def test_a_reported_fault_is_found_and_its_fix_is_clean(name, finding, words):
    case = reported(name)
    arch = getattr(case, "ARCH", "h100")
    found = [x for x in gpusim.check(case.bad(), arch) if x.rule not in ABOUT_SPEED]
    assert {f"{x.severity} {x.rule}" for x in found} == ({finding} if finding else set())
    assert not finding or words in str(found[0])
    assert verdict(case.good(), arch) == set()


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (kernels.stencil(in_place=True), "write to another tensor"),
        (kernels.split_sum("plain"), "tl.atomic_add"),
        (kernels.split_sum("counted"), "tl.atomic_add"),
        (kernels.split_sum("narrow"), 'scope="gpu"'),
        (kernels.split_sum("cleared"), "set its initial value before the launch"),
        (kernels.scatter(twin_of=7), "by program 312"),
        (kernels.scatter(twin_of=40_001), "more than once"),
        (kernels.chain(send="relaxed"), 'sem="release" or "acq_rel"'),
        (kernels.chain(receive="relaxed"), 'sem="acquire" or "acq_rel"'),
        (kernels.chain(send="plain"), "tl.atomic_xchg"),
        (kernels.chain(receive="volatile"), 'tl.atomic_add(..., 0, sem="acquire")'),
        (kernels.chain(scope="cta"), 'scope="gpu"'),
        (kernels.last_one_sums("release"), 'sem="acquire" or "acq_rel"'),
        (kernels.locked_sum("test, then set"), "on total["),
        (kernels.locked_sum("plain unlock"), "tl.atomic_xchg"),
        (kernels.advance(barrier=False), "by every warp of program 0"),
        (kernels.same_product(shift=1), "with different values"),
        (kernels.reused_barrier(rearmed=False), "no wait enforces their order"),
        (kernels.fold("rows"), "more than once"),
        (kernels.fold("pairs"), "more than once"),
        (kernels.boxes(step=16), "the TMA store"),
    ],
    ids=lambda x: getattr(x, "name", x),
)
def test_a_race_is_an_error_that_comes_with_its_fix(work, words):
    assert verdict(work) == {"error race.global"}
    assert words in told(work)


@pytest.mark.parametrize(
    "work",
    [
        kernels.stencil(in_place=False),
        kernels.split_sum("atomic"),
        kernels.scatter(),
        kernels.chain(),
        kernels.last_one_sums("acq_rel"),
        kernels.locked_sum("sound"),
        kernels.locked_sum("test, then test and set"),
        kernels.reused_barrier(rearmed=True),
        kernels.two_locks(in_order=True),
        kernels.codebook("int32"),
        kernels.work_queue(),
        kernels.advance(barrier=True),
        kernels.in_place(512),
        kernels.in_place(16),  # the other warps load copies, and drop them
        kernels.fold("sums"),
        kernels.boxes(),
        kernels.far_rows("wide"),
        kernels.far_rows("hashed"),
        kernels.halves(width=64),
        kernels.tuned_copy(2048),
    ],
    ids=lambda x: x.name,
)
def test_a_sound_kernel_gets_no_finding(work):
    assert verdict(work) == set()


@pytest.mark.parametrize("arch", ["b200", "mi300x"])
def test_the_verdicts_hold_on_other_gpus(arch):
    assert verdict(kernels.stencil(in_place=True), arch) == {"error race.global"}
    assert verdict(kernels.chain(), arch) == set()
    assert verdict(kernels.same_product(shift=0), arch) == {"warning output.twice"}


def test_what_may_be_harmless_is_only_a_warning():
    assert verdict(kernels.same_product(shift=0)) == {"warning output.twice"}
    assert verdict(kernels.winner()) == {"warning race.global"}
    narrow_window = set() if GUARDS_ATOMICS else {"warning race.global"}
    assert verdict(kernels.locked_sum("first writer stores")) == narrow_window


def test_a_wait_for_a_program_that_cannot_start_is_a_deadlock():
    two_sms = gpusim.load_arch(
        "h100", {"sm.count": 2, "gpc.sms": [1, 1], "gpc.partition": [0, 1], "gpc.spare_sms": 0}
    )
    assert "holds 4 of the 12 programs at once" in told(kernels.partners(distance=4), two_sms)
    assert verdict(kernels.partners(distance=3), two_sms) == set()


def test_a_lock_that_is_never_freed_is_a_deadlock():
    text = told(kernels.locked_sum("no unlock"))
    assert "while lock[0] is 1, as do 10 others, and no program that can run will change" in text


def test_locks_that_are_taken_in_a_cycle_are_a_deadlock():
    assert verdict(kernels.two_locks(in_order=False)) == {"error deadlock"}


def test_a_loop_that_changes_nothing_is_endless():
    assert "error endless-loop" in {
        f"{x.severity} {x.rule}" for x in gpusim.check(kernels.spin(), effort=0.02)
    }


def test_a_fence_in_inline_assembly_leaves_a_race_in_doubt():
    found = gpusim.check(kernels.fenced_flag())
    assert [(x.severity, x.rule) for x in found] == [("warning", "race.global")]
    assert any("inline assembly" in gap for gap in found.gaps)


@pytest.mark.skipif(not GUARDS_ATOMICS, reason="tl.atomic_poll is new in Triton 3.9")
def test_a_poll_waits_and_acquires_as_a_loop_does():
    assert verdict(kernels.polled()) == set()
    assert verdict(kernels.polled(sem="relaxed")) == {"error race.global"}
    assert verdict(kernels.polled(wanted=2)) == {"error deadlock"}


def test_a_lock_without_values_is_taken_to_be_free_and_the_gaps_say_so():
    found = gpusim.check(kernels.locked_sum("sound", TensorSpec(2, "int32")))
    assert found == []
    assert "_locked_sum: lock was given no values, and is taken to start at 0" in found.gaps


def test_a_cooperative_grid_must_be_resident_at_once(tmp_path):
    fitting, too_large = (
        kernels.in_place(512, programs, launch_cooperative_grid=True) for programs in (2112, 2113)
    )
    assert verdict(fitting) == set()
    assert verdict(too_large) == {"error fit.grid"}
    gpusim.save_trace(too_large("h100"), tmp_path / "saved.json")
    with pytest.raises(gpusim.DoesNotFitError, match="holds only 2,112"):
        gpusim.simulate(gpusim.load_trace(tmp_path / "saved.json"))


@pytest.mark.parametrize("how", ["while", "masked", "from the end"])
def test_an_offset_that_wraps_is_named_and_no_mask_is_advised(how):
    text = told(kernels.far_rows(how))
    assert "a 32-bit product" in text
    assert "overflows" in text
    assert "tl.int64" in text
    assert "mask the" not in text


def test_an_overflow_that_stays_in_bounds_is_still_an_error():
    assert "which changes the mask of the store" in told(kernels.square("mask", 50_000))
    assert "which changes the number of trips" in told(kernels.square("loop", 1 << 16))
    assert "is the wrong element of book (128x16); an 8-bit product" in told(
        kernels.codebook("uint8")
    )


def test_the_end_of_a_loop_is_reached_however_long_it_is():
    wrapping, fitting = (gpusim.check(kernels.long_sum(x), effort=0.05) for x in (3 << 20, 2 << 20))
    assert "a 32-bit sum" in wrapping[0].message
    assert [x.rule for x in fitting] == ["coverage"]
    assert any("a sample of trips at each end" in gap for gap in fitting.gaps)


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (kernels.rows(floats(8, 100), 100, masked=False), "mask the access"),
        (kernels.rows(floats(8, 100), 128), "but x_stride is 128"),
        (kernels.rows(floats(8, 100), 100, width=101), "its mask lets that through"),
        (kernels.rows(floats(8, 128), 128, masked=False, programs=9), "correct the grid"),
        (kernels.rows(TensorSpec((8, 100), "fp32", (0, 1)), 100), "it is expanded"),
        (kernels.rows(TensorSpec((8, 100), "fp32", (200, 1)), 100), "uses another stride"),
        (kernels.rows(TensorSpec((8, 100), "fp32", (200, 2)), 200), "uses another stride"),
        (kernels.halves(width=65), "its mask lets that through"),
        (kernels.scatter(last=-1), "comes from the values of index"),
        (kernels.boxes(rows=256), "its descriptor is larger"),
        (kernels.tuned_copy(1280), "with WIDTH=1024"),
    ],
    ids=lambda x: getattr(x, "name", x),
)
def test_an_access_outside_its_view_is_put_down_to_its_cause(work, cause):
    assert "error out-of-bounds" in verdict(work)
    assert cause in told(work)


def test_a_verdict_is_exact_only_if_nothing_was_left_out():
    assert gpusim.check(kernels.stencil(in_place=False)).exact
    assert gpusim.check(kernels.in_place(512)).exact
    (gap,) = gpusim.check(kernels.in_place(512, programs=1 << 20), effort=0.3).gaps[-1:]
    assert "were checked in a sample of" in gap
    assert "of 1,048,576 programs" in gap
    assert not gpusim.check(kernels.chain()).exact


def test_the_answer_lists_the_gaps(h100):
    answer = explain_kernel(kernels.chain(), h100)
    assert "0 errors, 0 warnings (with 2 gaps, listed below)" in str(answer)
    assert "Gap: _hand_on: the signals through flags were followed in a few" in str(answer)
    assert json.loads(answer.to_json())["exact"] is False


def test_the_assertion_fails_on_errors_and_on_what_it_is_told_to_forbid():
    assert gpusim.assert_sound(kernels.stencil(in_place=False), exact=True) == []
    with pytest.raises(AssertionError, match=r"error \[race.global\].*\n  fix: write to another"):
        gpusim.assert_sound(kernels.stencil(in_place=True))
    assert len(gpusim.assert_sound(kernels.winner())) >= 1
    with pytest.raises(AssertionError, match="unknown data decides"):
        gpusim.assert_sound(kernels.winner(), forbid=["race.global"])
    with pytest.raises(AssertionError, match=r"Gap: .* in a few schedules"):
        gpusim.assert_sound(kernels.chain(), exact=True)
    with pytest.raises(AssertionError, match="later ops were not checked"):
        gpusim.assert_sound(kernels.stencil(in_place=False), effort=1e-6)
