"""Register layouts against shared layouts, on both vendors, and the search."""

import random

import pytest
from support import PASTED

import gpusim
from gpusim import InputError, LinearLayout, bank_conflicts, check_banks

MI300X = gpusim.load_arch("mi300x")
ROWS_THEN_COLUMNS = "((16,2),8):((1,128),16)"
OPERAND = (
    "#ttg.dot_op<{opIdx = %d, kWidth = 2, parent = #ttg.nvidia_mma<{versionMajor = 2, "
    "versionMinor = 0, warpsPerCTA = [2, 2], instrShape = [16, 8]}>}>"
)


def ways(cost):
    return [collision.ways for collision in cost.collisions]


@pytest.mark.parametrize(
    ("size", "conflicts"),
    [(4, [0, 2, 6, 14, 30, 62]), (8, [0, 4, 12, 28, 60]), (16, [0, 8, 24, 56])],
)
def test_the_published_mi300x_counts(size, conflicts):
    """From nod-ai/amd-shark-ai, docs/empirical-lds: the lanes' stride doubles up to 128 B."""
    strides = [size << step for step in range(len(conflicts))]
    costs = [bank_conflicts(MI300X, f"ds_read_b{8 * size}", range(0, 64 * x, x)) for x in strides]
    assert [cost.conflicts for cost in costs] == conflicts


def test_lds_counts_idle_phases_and_says_what_is_inferred():
    assert bank_conflicts(MI300X, "ds_read_b32", [0] + [None] * 63).wavefronts == 2
    assert bank_conflicts(MI300X, "ds_read2_b64", range(0, 1024, 8)).wavefronts == 8
    assert not bank_conflicts(MI300X, "ds_write_b64", range(0, 512, 8)).confirmed
    with pytest.raises(InputError, match="use ds_read_b128"):
        bank_conflicts(MI300X, "ld.b128", range(0, 1024, 16))


def test_the_colliding_lanes_are_named(h100):
    cost = bank_conflicts(h100, "ld.b128", range(0, 4096, 128))
    assert (cost.wavefronts, cost.conflicts, cost.collisions[1].lanes) == (
        32,
        28,
        tuple(range(8, 16)),
    )
    assert bank_conflicts(h100, "ld.b128", range(0, 512, 16)).collisions == []


@pytest.mark.parametrize(
    ("swizzle", "wavefronts"), [("", 32), ("Sw<3,3,3> o 0 o ", 8), ("Sw<3,3,4> o 0 o ", 4)]
)
def test_ldmatrix_on_rows_of_128_halves(h100, swizzle, wavefronts):
    report = check_banks(
        h100, f"{swizzle}(16,128):(128,1)", "fp16", ROWS_THEN_COLUMNS, read_with="ldmatrix.x4"
    )
    assert report.current.reader.cost.wavefronts == wavefronts
    assert report.best.conflicts == 0
    if report.better:
        by_tma = {
            str(option.layout.swizzle): bool(option.tma)
            for option in report.better
            if option.kind != "padding"
        }
        assert by_tma == {"Sw<3,3,4>": False, "Sw<3,3,3>": True}


def test_a_period_of_16_cures_ds_read_b64():
    report = check_banks(MI300X, "Sw<3,0,5> o 0 o (16,32):(32,1)", "uint64", "(64,1):(1,0)")
    assert ways(report.current.reader.cost) == [2] * 4
    assert report.best.conflicts == 0
    assert (
        check_banks(
            MI300X, "Sw<4,0,5> o 0 o (16,32):(32,1)", "uint64", "(64,1):(1,0)"
        ).current.conflicts
        == 0
    )


@pytest.mark.parametrize(("pitch", "expected"), [(128, [4] * 8), (144, [2] * 8), (160, [])])
def test_ds_read_b128_phases_are_not_neighbouring_lanes(pitch, expected):
    report = check_banks(MI300X, f"(16,64):({pitch // 2},1)", "fp16", "((16,4),8):((1,128),16)")
    assert (report.current.reader.instruction, ways(report.current.reader.cost)) == (
        "ds_read_b128",
        expected,
    )
    assert report.best.conflicts == report.best.writer.cost.conflicts == 0
    padded = [str(x.layout) for x in report.better if x.kind == "padding"]
    assert padded == (["(16,64):(80,1)"] if expected else [])


@pytest.mark.parametrize(("operand", "instruction"), [(0, "ldmatrix.x4"), (1, "ldmatrix.x4.trans")])
def test_mma_operands_are_read_by_ldmatrix(h100, operand, instruction):
    report = check_banks(
        h100, "(64,64):(64,1)", "bf16", OPERAND % operand, "tma", read_with=instruction
    )
    assert ways(report.current.reader.cost) == [8] * 4
    assert [(x.conflicts, x.tma.swizzle, x.mma) for x in report.better] == [(0, "128B", True)]
    assert (
        check_banks(h100, report.best.layout, "bf16", OPERAND % operand).current.reader.instruction
        == instruction
    )


def test_a_layout_that_the_hardware_cannot_express_is_replaced(h100):
    report = check_banks(h100, "(64,64):(72,1)", "bf16", "mma", PASTED[9])
    assert not report.expressible
    assert (report.best.mma, report.best.conflicts) == (True, 0)


@pytest.mark.parametrize("arch", ["h100", "mi300x"])
def test_any_two_linear_layouts_get_a_conflict_free_tile_that_holds_when_rechecked(arch):
    rng, gpu = random.Random(0), gpusim.load_arch(arch)
    lanes = gpu.sm.warp_size.bit_length() - 1

    def scattered():
        bits = rng.sample([[1 << b, 0] for b in range(5)] + [[0, 1 << b] for b in range(5)], 10)
        return LinearLayout(
            {"register": bits[lanes + 1 :], "lane": bits[:lanes], "warp": [bits[lanes]]}
        )

    for _ in range(25):
        reader, writer = scattered(), scattered()
        scalar = (
            {"read_with": "ld.b32", "write_with": "st.b32"}
            if arch == "h100"
            else {"read_with": "ds_read_b32", "write_with": "ds_write_b32"}
        )
        best = check_banks(gpu, "(32,32):(32,1)", "fp32", reader, writer, **scalar).best
        assert gpusim.injective(best.layout)
        for layout, instruction in zip((reader, writer), scalar.values(), strict=True):
            offsets = [
                4 * best.layout(*layout.apply(lane=lane, warp=1, register=5))
                for lane in range(1 << lanes)
            ]
            assert bank_conflicts(gpu, instruction, offsets).conflicts == 0
