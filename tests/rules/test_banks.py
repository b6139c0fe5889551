import pytest
from support import measured

from gpusim import InputError, bank_conflicts


def test_every_measured_pattern_costs_what_the_hardware_counted(h100):
    rows = measured("banks")
    costs = [bank_conflicts(h100, row["instruction"], row["offsets"]) for row in rows]
    assert len(rows) == 2000
    assert [(c.wavefronts, c.conflicts) for c in costs] == [
        (r["wavefronts"], r["conflicts"]) for r in rows
    ]


@pytest.mark.parametrize(("stride", "wavefronts", "conflicts"), [(128, 32, 28), (16, 4, 0)])
def test_four_wavefronts_of_wide_loads_are_no_conflict(stride, wavefronts, conflicts):
    cost = bank_conflicts("h100", "ld.b128", range(0, 32 * stride, stride))
    assert (cost.wavefronts, cost.conflicts) == (wavefronts, conflicts)


def test_an_idle_warp_costs_nothing(h100):
    assert bank_conflicts(h100, "st.b32", [None] * 32).wavefronts == 0


@pytest.mark.parametrize(
    ("instruction", "offsets", "message"),
    [
        ("ld.b129", [0] * 32, "did you mean 'ld.b128'"),
        ("ld.b32", [0] * 31, "needs 32 offsets"),
        ("ld.b64", [0] * 31 + [4], "lane 31.*multiple of 8"),
        ("ld.b32", [-4] * 32, "lane 0"),
    ],
)
def test_impossible_accesses_are_refused(h100, instruction, offsets, message):
    with pytest.raises(InputError, match=message):
        bank_conflicts(h100, instruction, offsets)
