"""Im2col, stores and odd copies against the hardware; Blackwell's modes against its manual."""

import pytest
from support import ROOT, measured

from gpusim import Im2colMap, InputError, TensorMap, check_agreement, load_arch, parse_tensor_map
from gpusim.support.diagnostics import errors

GPUS = pytest.mark.parametrize("arch", ["h100", "h200"])
CUTLASS, TRITON = (
    (ROOT / "tests" / "samples" / f"{x}_dump.txt").read_text() for x in ("cutlass", "triton")
)


def rules(findings):
    return [finding.rule for finding in findings]


@GPUS
def test_im2col_descriptors_have_errors_exactly_when_the_driver_refused(arch):
    rows, gpu = measured("im2col_maps", arch), load_arch(arch)
    assert len(rows) == 1500
    assert [
        row for row in rows if row["accepted"] == bool(errors(Im2colMap(**row["map"]).check(gpu)))
    ] == []


@pytest.mark.parametrize(
    ("arch", "name"),
    [
        *((a, n) for a in ("h100", "h200") for n in ("im2col_copies", "tma_stores")),
        ("h100", "tma_odd_copies"),
    ],
)
def test_copies_fault_or_land_as_on_the_hardware(h100, arch, name):
    for row in measured(name, arch):
        it = (Im2colMap if "im2col" in row["mode"] else TensorMap)(**row["map"])
        store, extra = "store" in row["mode"], {key: row[key] for key in ("offsets",) if key in row}
        found = it.check(h100, row["start"], store, **extra) + check_agreement(
            it, row["smem_offset"] % 128
        )
        assert bool(errors(found)) == ("fault" in row), row
        if "fault" not in row:
            placement = it.placement(row["start"], row["smem_offset"], store, **extra)
            chunks = [
                [at, source, count * it.element_bytes] for at, source, count in placement.chunks
            ]
            assert chunks == sorted(row["chunks"]), row
            assert store or placement.tx_bytes == row["tx_bytes"]


def test_a_store_that_spills_past_a_rows_end_is_a_warning(h100):
    it = TensorMap("bf16", (511, 256), (1024,), (64, 64))
    (finding,) = it.check(h100, (448, 0), store=True)
    assert (finding.severity, "the 1 element after" in finding.message) == ("warning", True)
    assert it.check(h100, (384, 0), store=True) == it.check(h100, (448, 0)) == []


def test_every_repair_is_legal_and_few_descriptors_have_none(h100):
    refused = [TensorMap(**row["map"]) for row in measured("tensor_maps") if not row["accepted"]]
    repairs = [it.repaired(h100) for it in refused]
    assert not any(errors(it.check(h100)) for it in repairs if it)
    beyond = {"tma.rank", "tma.size", "tma.stride"}
    assert all(
        beyond & set(rules(it.check(h100)))
        for it, fixed in zip(refused, repairs, strict=True)
        if not fixed
    )
    padded = TensorMap("bf16", (511, 256, 2), (1022, 256 * 1022), (64, 64, 1)).repaired(h100)
    assert (padded.dims, padded.strides) == ((511, 256, 2), (1024, 256 * 1024))


def test_a_reader_that_unswizzles_from_the_tiles_start():
    it = TensorMap("bf16", (64, 8), (128,), (64, 8), swizzle="128B")
    (finding,) = check_agreement(it, 128)
    assert "64 of 64 chunks" in finding.message
    assert "offset 1024" in finding.fix
    assert check_agreement(it, 1024, "Sw<3,3,3> o 0 o (8,64):(64,1)") == []
    (plain,) = check_agreement(it, 1024, "(8,64):(64,1)")
    assert ("56 of 64" in plain.message, plain.fix) == (True, "give the descriptor swizzle none")


@pytest.mark.parametrize(
    ("changes", "broken"),
    [
        ({}, []),
        ({"dims": (192, 8)}, ["tma.packed"]),
        ({"box": (64, 8)}, ["tma.packed"]),
        ({"strides": (144,)}, ["tma.stride"]),
        ({"address": 16}, ["tma.address"]),
        ({"swizzle": "128B_atom_64B"}, ["tma.packed"]),
        ({"dtype": "16u6_align16b", "swizzle": "128B_atom_64B"}, []),
        ({"dtype": "16u4_align8b", "dims": (255, 8)}, ["tma.packed"]),
        ({"dtype": "16u4_align8b", "box": (256, 8)}, []),
        ({"oob_fill": "nan"}, ["tma.fill"]),
    ],
)
def test_packed_types_on_blackwell(h100, changes, broken):
    fields = {
        "dtype": "16u4_align16b",
        "dims": (256, 8),
        "strides": (256,),
        "box": (128, 8),
        "swizzle": "128B",
    }
    it = TensorMap(**fields | changes)
    assert rules(it.check("b200")) == broken
    assert "tma.dtype" in rules(it.check(h100))
    assert it.repaired("b200").check("b200") == []


def test_padded_values_take_more_room_than_they_count_on_the_barrier():
    it = TensorMap("16u6_align16b", (128, 2), (96,), (128, 2))
    placement = it.placement((0, 0))
    assert (placement.tx_bytes, it.smem_bytes, placement.chunks[9]) == (192, 256, [144, 108, 16])
    assert rules(it.check("b200", (64, 0))) == ["tma.start"]


def test_atom_swizzles_move_whole_atoms():
    chunks = (
        TensorMap("fp32", (32, 8), (128,), (32, 8), swizzle="128B_atom_32B")
        .placement((0, 0))
        .chunks
    )
    assert [source for _, source, _ in chunks[8:12]] == [160, 176, 128, 144]


def test_gather4():
    it = TensorMap("bf16", (64, 100), (128,), (16, 1))
    assert it.check("b200", (16, 7, 99, 100, 0), gather=True) == []
    assert [
        source for _, source, _ in it.placement((16, 7, 99, 100, 0), gather=True).chunks[::2]
    ] == [928, 12704, None, 32]
    assert rules(it.check("h100", gather=True)) == ["tma.gather"]
    assert rules(TensorMap("bf16", (64, 100), (128,), (16, 4)).check("b200", gather=True)) == [
        "tma.gather"
    ]


def test_cutlasss_dump(h100):
    it = parse_tensor_map(f"starting\n{CUTLASS}Error: Failed to initialize the TMA descriptor 1")
    assert (it.dtype, it.dims, it.strides, it.box) == (
        "float16",
        (512, 2048, 1),
        (1024, 2097152),
        (64, 128, 1),
    )
    assert [finding.message for finding in it.check(h100)] == ["the tensor's address is null"]
    assert (
        parse_tensor_map(
            CUTLASS.replace("address   0", "address   0x7f00").replace("\n", "\r\n")
        ).check(h100)
        == []
    )


@pytest.mark.parametrize("strides", ["[1022]", "[1022, 261632]"])
def test_tritons_dump(h100, strides):
    it = parse_tensor_map(TRITON.replace("[1022]", strides))
    assert (it.dtype, it.dims, it.swizzle) == ("bfloat16", (511, 256), "128B")
    assert rules(it.check(h100)) == ["tma.stride"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("".join(2 * line for line in CUTLASS.splitlines(True)), "several dumps"),
        (CUTLASS.replace("dim            3", "dim            3format"), "line 3, character 16"),
        (CUTLASS + "boxDim         (8,8,1,1,1)", "several dumps"),
        (TRITON.replace("elemSize=2", "elemSize=4"), "has elements of 2 B"),
        (TRITON.replace("shape=[511, 256]", ""), "lacks its shape"),
    ],
)
def test_damaged_dumps_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_tensor_map(text)
