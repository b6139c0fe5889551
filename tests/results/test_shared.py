"""The bank conflicts of a kernel's shared-memory accesses."""

import math

import pytest
from results.small_kernels import copying, striding

from gpusim import Kernel, Layout, simulate


@pytest.mark.parametrize("stride", [1, 2, 3, 8, 32, 33, 48])
def test_a_stride_of_s_words_takes_gcd_of_s_and_32_wavefronts(stride):
    (use,) = simulate(striding(3, 5, stride)).shared_accesses
    ways = math.gcd(stride, 32)
    assert (use.instruction, use.buffer) == ("ld.b32", "words")
    assert (use.wavefronts, use.conflicts) == (15 * ways, 15 * (ways - 1))
    assert (use.worst.wavefronts, use.worst.conflicts) == (ways, ways - 1)


def test_a_wide_access_takes_several_wavefronts_without_any_conflict():
    (use,) = simulate(striding(1, 1, stride=4, instruction="ld.b128")).shared_accesses
    assert (use.wavefronts, use.conflicts) == (32 * 16 // 128, 0)


def test_the_access_with_most_conflicts_comes_first_however_rarely_it_runs():
    k = Kernel("mixed", 1, warps=1)
    words = k.shared("words", (1024,), "fp32")
    for _ in k.range(100):
        k.shared_access("st.b32", words, Layout(32, 1))
    k.shared_access("ld.b32", words, Layout(32, 2))
    uses = [(x.instruction, x.wavefronts, x.conflicts) for x in simulate(k).shared_accesses]
    assert uses == [("ld.b32", 2, 1), ("st.b32", 100, 0)]


def test_an_unrolled_line_is_one_entry_that_shows_its_worst_access():
    k = Kernel("unrolled", 1, warps=1)
    words = k.shared("words", (1024,), "fp32")
    for stride, trips in ((1, 1), (16, 1), (2, 100)):
        for _ in k.range(trips):
            k.shared_access("ld.b32", words, Layout(32, stride))
    (use,) = simulate(k).shared_accesses
    assert (use.wavefronts, use.conflicts) == (1 + 16 + 200, 0 + 15 + 100)
    assert [collision.ways for collision in use.worst.collisions] == [16]


def test_one_line_has_an_entry_for_each_buffer():
    k = Kernel("two_buffers", 1, warps=1)
    for name in "ab":
        k.shared_access("ld.b32", k.shared(name, (32,), "fp32"))
    assert sorted(use.buffer for use in simulate(k).shared_accesses) == ["a", "b"]


def test_only_shared_memory_accesses_that_run_are_listed():
    assert simulate([copying(1), striding(1, trips=0, stride=2)]).shared_accesses == []
