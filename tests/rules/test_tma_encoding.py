import numpy as np
import pytest
from support import measured

from gpusim import TensorMap
from gpusim.rules.tma import encoding
from gpusim.rules.tma.formats import BITS

ROWS = measured("tensor_map_bytes")
TILED = [row for row in ROWS if "box" in row["map"]]
AT = 3


def words_of(data, kind="<u4"):
    """The words of a map, at index AT among others."""
    return np.pad(np.frombuffer(data, kind).astype(np.int64), AT, constant_values=-1)


def test_maps_are_encoded_as_the_driver_encodes_them():
    assert len(TILED) == 190
    for row in TILED:
        tensor_map = TensorMap(**row["map"])
        assert encoding.encode(tensor_map, tensor_map.address).hex() == row["hex"]


@pytest.mark.parametrize("kind", ["<u4", "<i4"])
def test_the_readers_recover_the_drivers_arguments(kind):
    for row in TILED:
        given = TensorMap(**row["map"])
        words = words_of(bytes.fromhex(row["hex"]), kind)
        dims = range(encoding.rank(words, AT))
        assert encoding.address(words, AT) == given.address
        assert encoding.element_bits(words, AT) == BITS[given.dtype]
        assert encoding.promotion_bytes(words, AT) == given.promotion_bytes
        assert encoding.swizzle_bytes(words, AT) == given.swizzle_span
        assert tuple(encoding.size(words, AT, d) for d in dims) == given.dims
        assert tuple(encoding.stride_bytes(words, AT, d) for d in dims[1:]) == given.strides
        assert tuple(encoding.box(words, AT, d) for d in dims) == given.box
        assert tuple(encoding.element_stride(words, AT, d) for d in dims) == given.element_strides


def test_tiled_maps_are_told_from_im2col_maps():
    verdicts = [encoding.is_tiled(words_of(bytes.fromhex(row["hex"])), AT) for row in ROWS]
    assert verdicts == ["box" in row["map"] for row in ROWS]
    assert verdicts.count(False) == 10


def test_a_map_that_cute_dsl_builds_is_tiled():
    written = "00002000 00700000 12652400 80000000" + " 00000000" * 4
    written += "ff030000 ff030000 00000000 00000000 00000000 0000003f 7f000000 00000000"
    assert encoding.is_tiled(words_of(bytes.fromhex(written).ljust(128, b"\0")), AT)


@pytest.mark.parametrize("data", [bytes(128), b"\xff" * 128, bytes(range(0, 256, 2))])
def test_other_data_is_no_map(data):
    assert not encoding.is_tiled(words_of(data), AT)
