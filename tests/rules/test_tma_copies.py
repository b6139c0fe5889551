import numpy as np
import pytest

from gpusim.rules.tma import copies


@pytest.mark.parametrize(
    ("coordinate", "store", "legal"),
    [
        (8, True, True),
        (4, False, False),
        (-8, False, True),
        (-8, True, False),
        (-(1 << 31), False, True),
        (-(1 << 31) - 8, False, False),
        ((1 << 31) - 8, True, True),
        (1 << 31, False, False),
    ],
)
def test_a_box_starts_on_a_chunk_within_32_bits_and_a_store_not_below_0(coordinate, store, legal):
    assert copies.is_legal_start(coordinate, 8, store) == legal
    assert len(list(copies.start_findings([coordinate, 0], 8, 16, store))) == (0 if legal else 1)


def test_a_bulk_copy_moves_one_or_more_whole_chunks():
    first = np.array([0, 16, 8, 0, 0, 0])
    size = np.array([16, 4096, 16, 24, 0, -16])
    assert copies.is_legal_bulk(first, size).tolist() == [True, True, False, False, False, False]


def test_a_copy_may_end_at_the_last_byte_but_not_beyond():
    offset = np.array([0, 48, 49, -1])
    assert copies.lies_within(offset, np.full(4, 16), 64).tolist() == [True, True, False, False]


def test_a_mask_names_only_ranks_of_the_cluster():
    masks = np.array([0, 0b11, 0b100, -1])
    assert copies.is_legal_mask(masks, 2).tolist() == [True, True, False, False]


def test_a_descriptor_made_in_the_kernel_has_an_aligned_address_and_pitch():
    assert copies.is_legal_window(0, 0)
    assert copies.is_legal_window(32, 48)
    assert not any(copies.is_legal_window(*x) for x in [(8, 16), (16, 8), (-16, 16), (16, -16)])


def test_every_stage_of_a_buffer_must_be_aligned():
    assert copies.buffer_finding("a", 128, 1, 200, 128) is None
    assert copies.buffer_finding("a", 128, 2, 200, 128).fix == "pad each stage to 256 B"
    assert copies.buffer_finding("a", 64, 1, 256, 128).fix == "move it to byte 128"
