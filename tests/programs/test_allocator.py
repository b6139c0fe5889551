"""Addresses follow the rules of PyTorch's caching allocator."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from gpusim.capturing.allocator import Allocator

MB = 1 << 20


def test_segments_have_pytorchs_sizes():
    for size, allocated, reserved in (
        (1, 512, 2),
        (MB, MB, 2),
        (MB + 1, MB + 512, 20),
        (11 * MB, 12 * MB, 12),
    ):
        allocator = Allocator(1 << 40)
        allocator.allocate(size)
        assert (allocator.allocated, allocator.reserved) == (allocated, reserved * MB)


def test_the_smallest_free_block_that_fits_is_taken():
    allocator = Allocator(1 << 40)
    large, small = allocator.allocate(64 * MB), allocator.allocate(32 * MB)
    allocator.free(large)
    allocator.free(small)
    assert allocator.allocate(30 * MB).address == small.address


def test_cached_segments_are_given_up_before_memory_runs_out():
    allocator = Allocator(100 * MB)
    allocator.free(allocator.allocate(60 * MB))
    assert allocator.allocate(80 * MB)
    assert allocator.allocate(80 * MB) is None


@given(st.lists(st.tuples(st.integers(1, 40 * MB) | st.integers(1, MB), st.integers(0, 9))))
def test_blocks_never_overlap_and_all_memory_comes_back(steps):
    allocator = Allocator(1 << 40)
    live = []
    for size, victim in steps:
        live.append(allocator.allocate(size))
        assert live[-1].size >= size
        if victim < len(live):
            allocator.free(live.pop(victim))
        spans = sorted((block.address, block.address + block.size) for block in live)
        assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    for block in live:
        allocator.free(block)
    allocator.release()
    assert (allocator.allocated, allocator.reserved) == (0, 0)
