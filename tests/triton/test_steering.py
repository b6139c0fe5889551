"""Addresses and control that come from overflow, floats, scans, counters and locks."""

import numpy as np
import pytest

triton = pytest.importorskip("triton")

import triton.language as tl
from stepped import touched

import gpusim
from gpusim.support.diagnostics import errors

OUT = 4096, "int32"
WORDS = np.random.default_rng(0).integers(-(1 << 31), 1 << 31, 512).astype(np.int32)


def written(kernel, programs, *args):
    """The elements of `out` that are written, and the caveats."""
    plan = gpusim.from_triton(kernel, (programs,), OUT, *args).plan("h100")
    assert errors(gpusim.check(plan.traces)) == []
    spans = touched(plan.traces[0]).get("write out", [])
    return {x for first, last in spans for x in range(first // 4, last // 4 + 1)}, plan.caveats


@triton.jit
def hashing(out, words):
    word = tl.load(words + tl.arange(0, 128))
    mixed = word * 1103515245 + 12345
    tl.store(out + tl.abs((mixed ^ mixed >> 13) * 668265261 % 1000), 0)
    tl.store(out + 1000 + tl.umulhi(word.to(tl.uint32), 1000), 0)


def test_integers_overflow_as_on_the_gpu():
    mixed = WORDS[:128] * np.int32(1103515245) + np.int32(12345)
    hashes = np.abs(np.fmod((mixed ^ mixed >> 13) * np.int32(668265261), 1000))
    scaled = WORDS[:128].view(np.uint32).astype(np.int64) * 1000 >> 32
    assert written(hashing, 1, WORDS) == ({*hashes, *(1000 + scaled)}, ())


@triton.jit
def compacting(out, words):
    bits = tl.load(words + tl.arange(0, 32))[:, None] >> tl.arange(0, 32)[None, :] & 1
    kept = (bits == 1).reshape(1024)
    tl.store(out + tl.arange(0, 1024), 0, kept)
    tl.store(out + 1024 + 2 * tl.cumsum(kept.to(tl.int32), 0, reverse=True), 0, kept)


def test_a_mask_of_single_bits_and_its_scan():
    kept = np.flatnonzero(np.unpackbits(WORDS[:32].view(np.uint8), bitorder="little"))
    assert written(compacting, 1, WORDS) == ({*kept, *(1026 + 2 * np.arange(len(kept)))}, ())


@triton.jit
def resizing(out, scales, shift):
    scale = tl.load(scales + tl.program_id(0))
    if scale > 0:
        at = tl.floor((tl.arange(0, 128) + shift) * scale).to(tl.int32)
        tl.store(out + tl.program_id(0) * 1024 + at, 0)


def test_floats_steer_where_their_values_are_known():
    scales = np.array([2.75, 0, 0.25], np.float32)
    expected = {p * 1024 + int((x + 0.5) * scales[p]) for p in (0, 2) for x in range(128)}
    assert written(resizing, 3, scales, 0.5) == (expected, ())
    with pytest.raises(gpusim.InputError, match=r"steering.py:\d+.*comes from scales"):
        written(resizing, 3, (3, "float32"), 0.5)


@triton.jit
def counting(out, queue, slots, groups, jobs):
    slot = tl.atomic_add(slots + tl.load(groups + tl.program_id(0)), 1)
    tl.store(out + slot, 0)
    job = tl.atomic_add(queue, 2)
    while job < jobs:
        tl.store(out + job, 0)
        job = tl.atomic_add(queue, 2)


def test_counters_hand_out_each_number_once():
    queue, slots, groups = (np.array(x, np.int32) for x in ([100], [10, 20], [1, 0, 1]))
    found, caveats = written(counting, 3, queue, slots, groups, 121)
    assert found == {10, 20, 21, *range(100, 121, 2)}
    assert ["in turn" in x for x in caveats] == [True] * 3


@triton.jit
def locking(out, lock, count, ready):
    seen = 0
    while seen == 0:
        seen = tl.load(ready, volatile=True)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.load(count) == 0:
        tl.store(count, 1)
    else:
        tl.store(out + tl.arange(0, 128), 0)
    tl.atomic_xchg(lock, 0)


def test_waits_end_at_once_and_the_result_says_so():
    zeros = [np.zeros(1, np.int32) for _ in range(3)]
    assert written(locking, 4, *zeros)[0] == set(range(128))
    work = gpusim.from_triton(locking, (4,), OUT, *zeros)
    accuracy = gpusim.simulate(work, max_trips=100_000).accuracy
    assert accuracy.startswith("unvalidated")
    assert (accuracy.count("first try"), accuracy.count("costlier")) == (2, 1)


@triton.jit
def claiming(out, owner):
    tl.store(out + tl.atomic_xchg(owner, tl.program_id(0)), 0)


def test_other_results_of_atomics_are_refused_unless_machine_code_can_run():
    work = gpusim.from_triton(claiming, (4,), OUT, np.zeros(1, np.int32))
    with pytest.raises(gpusim.InputError, match=r"steering.py:\d+.*tt.store.*the schedule decides"):
        work.plan("mi300x")
    (caveat,) = work.plan("h100").caveats
    assert "only its machine code" in caveat and "the schedule decides" in caveat


@triton.jit
def doubled(x):
    return x * 2


@triton.jit
def extremes(out, x, seed):
    at = tl.arange(0, 128)
    values = tl.map_elementwise(doubled, tl.load(x + at)) + tl.rand(seed, at)
    if tl.max(values) > 1:
        values = tl.exp(values)
    tl.device_print("{in %} ", values + tl.extra.cuda.smid())
    tl.atomic_max(out.to(tl.pointer_type(tl.float32)) + at, values)


def test_data_that_changes_little_needs_no_values():
    found, caveats = written(extremes, 1, (128, "float32"), (1 << 63) + 5)
    assert found == set(range(128))
    assert [x.split()[1] for x in caveats] == ["branch", "print", "atomic"]


@triton.jit
def addressed(out, address):
    at = tl.arange(0, 128)
    tl.store(out + at, tl.load(address.to(tl.pointer_type(tl.int32)) + at))


def test_an_address_may_be_a_number():
    (trace,) = gpusim.from_triton(addressed, (1,), OUT, (7 << 40) + 64)("h100")
    assert touched(trace)["read *0x70000000000"] == [[64, 64 + 511]]
