"""Matrix descriptors and tensor memory."""

import numpy as np
import pytest
from support import measured

from gpusim import InputError, MatrixDescriptor, TmemAccess, matrix_descriptors, tmem_allocation
from gpusim.layout.tiles import offsets
from gpusim.rules.tensor_cores import tcgen05_problem
from gpusim.rules.tma.formats import strips

TILE = "Sw<3,3,3> o 0 o (64,64):(64,1)"


@pytest.mark.parametrize("arch", ["h100", "h200"])
def test_wgmma_reads_the_addresses_that_the_hardware_read(arch):
    rows = measured("wgmma_operands", arch)
    assert len(rows) == 200
    for row in rows:
        it = MatrixDescriptor(
            **{key: x for key, x in row.items() if key not in ("mode", "addresses")}
        )
        read = it.addresses(64, "fp16")
        assert (read[:, ::8] if it.major == "K" else read[::8]).tolist() == row["addresses"]
        assert MatrixDescriptor.decode(it.encode(), major=it.major) == it


@pytest.mark.parametrize("span", [0, 32, 64, 128])
@pytest.mark.parametrize("along", [0, 1])
@pytest.mark.parametrize("address", [2048, 384])
def test_each_of_tmas_layouts_has_descriptors_that_read_it(h100, span, along, address):
    tile = strips((128, 64), 16, span, along)
    found = matrix_descriptors(h100, tile, "bf16", address=address)
    assert (
        np.hstack([it.addresses(128, "bf16") for it in found]) == address + 2 * offsets(tile)
    ).all()
    assert {it.major for it in found} == {"K" if along else "MN"}


def test_encodings_and_refusals():
    assert matrix_descriptors("h100", TILE, "bf16")[1].encode() == 0x4000_0040_0001_0002
    assert matrix_descriptors("b200", TILE, "bf16")[1].encode() == 0x4000_4040_0001_0002
    with pytest.raises(InputError, match="would read row"):
        matrix_descriptors("h100", "(64,64):(64,1)", "bf16")
    transposed = strips((128, 64), 8, 128, 0)
    assert matrix_descriptors("b200", transposed, "fp8")[0].major == "MN"
    with pytest.raises(InputError, match="only 16-bit"):
        matrix_descriptors("h100", transposed, "fp8")
    assert [x.rule for x in MatrixDescriptor(8, 16, 16).check("b200", "bf16")] == [
        "mma.descriptor",
        "mma.feature",
    ]


def test_tcgen05_shapes():
    assert tcgen05_problem(128, 40, "bf16") is tcgen05_problem(256, 48, "fp8", pair=True) is None
    assert "nearest is 48" in tcgen05_problem(128, 40, "int8")
    assert "no m = 64" in tcgen05_problem(64, 64, "fp4", scaled=True)


def test_separate_allocations_round_up():
    separate = tmem_allocation("b200", [384, 4, 4, 4])
    (finding,) = separate.findings
    assert "512 + 32 + 32 + 32 = 608 of 512" in finding.message
    assert "one allocation of 512" in finding.fix
    assert separate.merged.findings == []
    assert [x.rule for x in tmem_allocation("b200", [32, 64]).findings] == ["tmem.order"]
    assert "no tensor memory" in tmem_allocation("h100", [32]).findings[0].message


@pytest.mark.parametrize(
    ("shape", "cells"),
    [
        ("32x32b", lambda t: [(t, 0)]),
        ("16x64b", lambda t: [(t // 4 + 8 * (t % 2), t // 2 % 2)]),
        ("16x128b", lambda t: [(t // 4 + r, t % 4) for r in (0, 8)]),
        ("16x256b", lambda t: [(t // 4 + r, 2 * (t % 4) + c) for r in (0, 8) for c in (0, 1)]),
        ("16x32bx2", lambda t: [(t % 16, t // 16)]),
    ],
)
def test_access_shapes(shape, cells):
    assert TmemAccess(shape).cells.tolist() == [[list(x) for x in cells(t)] for t in range(32)]
    repeated = TmemAccess(shape, 8).cells.reshape(-1, 2)
    assert len(np.unique(repeated, axis=0)) == len(repeated)


@pytest.mark.parametrize(
    ("access", "rules"),
    [
        (TmemAccess("16x256b", 32, warp=5, lane=48), []),
        (TmemAccess("32x32b", warp=1, lane=0), ["tmem.lanes"]),
        (TmemAccess("32x32b", lane=16), ["tmem.lanes"]),
        (TmemAccess("16x256b", 64), ["tmem.registers"]),
        (TmemAccess("32x32b", 32, column=496), ["tmem.columns"]),
    ],
)
def test_a_warp_reaches_only_its_own_lanes(access, rules):
    assert [finding.rule for finding in access.check("b200")] == rules
