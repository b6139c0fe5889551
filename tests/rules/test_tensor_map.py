import pytest
from support import measured

from gpusim import InputError, TensorMap
from gpusim.support.diagnostics import errors


def test_a_descriptor_has_errors_exactly_when_the_driver_refused_it(h100):
    rows = measured("tensor_maps")
    accepted = [not errors(TensorMap(**row["map"]).check(h100)) for row in rows]
    assert len(rows) == 3000
    assert accepted == [row["accepted"] for row in rows]


def test_every_measured_copy_lands_where_the_hardware_put_it():
    rows = measured("tma_placement")
    assert len(rows) == 250
    for row in rows:
        placement = TensorMap(**row["map"]).placement(row["start"], row["smem_offset"])
        assert (placement.tx_bytes, placement.chunks) == (row["tx_bytes"], row["chunks"])


@pytest.mark.parametrize(("depth", "accepted"), [(7, True), (8, False)])
def test_the_driver_rounds_strided_boxes_down_when_it_sizes_them(h100, depth, accepted):
    """As seen on an H100: with a stride of 2, seven planes count as three."""
    box = TensorMap("uint8", (1024,) * 3, (1024, 1 << 20), (256, 256, depth), 0, (1, 1, 2))
    assert (not errors(box.check(h100))) == accepted


def test_an_odd_pitch_gets_the_padding_that_cures_it(h100):
    (finding,) = TensorMap("bfloat16", (511, 256), (1022,), (64, 64)).check(h100)
    assert "1022 B" in finding.message
    assert "512 elements" in finding.fix


def test_loads_may_overhang_but_stores_may_not_start_below_zero(h100):
    tensor_map = TensorMap("float16", (64, 64), (128,), (64, 64))
    assert tensor_map.check(h100, (-8, 32)) == []
    assert errors(tensor_map.check(h100, (-8, 32), store=True))
    assert errors(tensor_map.check(h100, (3, 0)))
    with pytest.raises(InputError, match="2 coordinates"):
        tensor_map.check(h100, (0,))
