import re

import pytest

from gpusim import InputError, budget, occupancy

TILE = {"tile": (128, 256, 64), "dtype": "fp16", "stages": 4, "warps": 8}


def test_a_tile_against_a_smaller_limit(h100):
    tight = budget(h100, **TILE, smem_limit=166_912)
    (finding,) = tight.findings
    assert "196,608 B of shared memory, 29,696 over" in finding.message
    assert "at most 3" in finding.fix
    assert "scratch and barriers are unknown" in tight.notes[0]
    assert budget(h100, **TILE).fits
    assert not budget(h100, **TILE, scratch=40_000).fits
    for text in tight.nearest:
        *tile, stages = map(int, re.findall(r"\d+", text)[:4])
        assert budget(h100, **TILE | {"tile": tile, "stages": stages}, smem_limit=166_912).fits
    assert tight.nearest[0].startswith("tile=128x256x64 stages=3")


@pytest.mark.parametrize(
    ("producer", "consumer", "fix"),
    [(40, 232, None), (24, 240, None), (40, 240, "give consumer 232"), (20, 232, "multiple of 8")],
)
def test_setmaxnreg_shares_out_the_launchs_registers(h100, producer, consumer, fix):
    found = budget(h100, **TILE, roles={"producer": (4, producer), "consumer": (8, consumer)})
    assert (found.registers, found.accumulators) == (168, 128)
    assert [fix in finding.fix for finding in found.findings] == ([True] if fix else [])


def test_accumulators_are_in_registers_or_in_tensor_memory():
    large = TILE | {"tile": (256, 256, 32)}
    assert [finding.rule for finding in budget("h100", **large).findings] == ["fit.accumulators"]
    blackwell = budget("b200", **large | {"stages": 2}, registers=64)
    assert (blackwell.fits, blackwell.tmem.columns, blackwell.occupancy.limiter) == (
        True,
        512,
        "tensor memory",
    )


@pytest.mark.parametrize(("registers", "waves"), [(64, 8), (65, 7), (128, 4), (256, 2), (264, 1)])
def test_waves_on_each_simd_of_an_mi300x(registers, waves):
    assert occupancy("mi300x", 256, registers, 0).ctas == waves
    assert occupancy("mi300x", 256, 64, 32_769).ctas == 1


@pytest.mark.parametrize(
    "bad", [{"tile": (1, 2)}, {"stages": 0}, {"tmem": [0]}, {"roles": {"a": ()}}]
)
def test_bad_parameters(h100, bad):
    with pytest.raises(InputError):
        budget(h100, **bad)
