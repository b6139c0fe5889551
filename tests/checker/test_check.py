import re

import pytest
from support import example_arch, measured, single_examples

import gpusim
from gpusim import Kernel
from gpusim.trace import ops
from gpusim.trace.lockstep import Lockstep
from gpusim.trace.stepper import Stepper

TILE = (8, 64)


def loading(start=lambda k: (0, 0), ctas=4, swizzle=128, **buffer):
    k = Kernel("k", ctas)
    k.shared("before", (64,), "bf16")
    tile = k.shared("tile", TILE, "bf16", **({"swizzle": 128} | buffer))
    full, box = k.mbarriers("full"), k.tensor("x", (100, 100 + 4), "bf16").tensor_map(TILE, swizzle)
    k.tma_load(tile, box, start(k), barrier=full)
    k.arrive_expect_tx(full, 1024)
    k.wait(full, parity=0)
    k.shared_access("ld.b128", tile)
    return k


def layout_findings(kernel, arch="h100"):
    """These kernels leave out their barriers, and care nothing for their outputs."""
    return [x for x in gpusim.check(kernel, arch) if not x.rule.startswith(("race", "output"))]


def only(kernel, arch="h100"):
    (finding,) = layout_findings(kernel, arch)
    return finding


def test_an_overhanging_box_and_a_late_expect_are_legal():
    assert layout_findings(loading(lambda k: (96, 96))) == []


def test_the_one_cta_with_an_odd_coordinate_is_found():
    finding = only(loading(lambda k: (0, 3 * (k.block_id == 70_001)), ctas=100_000))
    assert (finding.rule, "CTA 70001" in finding.message) == ("tma.start", True)


def test_writer_and_reader_disagree_off_the_swizzles_period():
    finding = only(loading(alignment=128))
    assert "64 of 64 chunks" in finding.message
    assert layout_findings(loading(alignment=1024)) == []


def test_a_descriptor_with_another_swizzle_than_its_buffer():
    assert only(loading(swizzle=0)).fix == "give the descriptor swizzle 128B"


def test_stages_of_64_bytes_miss_the_alignment():
    k = Kernel("k", 1)
    ring, box = (
        k.shared("ring", (1, 32), "bf16", stages=2),
        k.tensor("x", (8, 32), "bf16").tensor_map((1, 32)),
    )
    k.tma_load(ring[1], box, (0, 0), barrier=k.mbarriers("full"))
    assert "stage 1 of ring is at byte 64" in only(k).message


def test_a_stage_out_of_range_in_a_late_trip_and_a_store_over_a_rows_end():
    k = Kernel("k", 3)
    ring = k.shared("ring", TILE, "bf16", stages=4)
    box = k.tensor("x", gpusim.Layout((64, 100), (104, 1)), "bf16").tensor_map(TILE)
    for i in k.range(k.block_id + 3):
        k.tma_store(box, (0, 64), ring[i])
    found = layout_findings(k)
    assert [(x.severity, x.rule) for x in found] == [
        ("error", "out-of-bounds"),
        ("warning", "tma.store-edge"),
    ]
    assert "CTA 2" in found[0].message


def test_the_layout_that_a_bank_warning_suggests_is_clean():
    def transposing(layout):
        k = Kernel("k", 1)
        tile = k.shared("tile", (32, 32), "fp32", layout=layout)
        k.shared_access("st.b32", tile)
        k.shared_access("ld.b32", tile, gpusim.Layout(1024, 1))
        return k

    finding = only(transposing("(32,32):(32,1)"))
    assert (finding.severity, "1,024 wavefronts for 32" in finding.message) == ("warning", True)
    assert layout_findings(transposing(re.search("the layout (.*): its", finding.fix)[1])) == []


def test_an_operand_that_no_descriptor_can_read():
    def multiplying(layout):
        k = Kernel("k", 1)
        k.wgmma(64, 64, 64, "bf16", b=k.shared("b", (64, 64), "bf16", layout=layout))
        return k

    finding = only(multiplying("(64,64):(72,1)"))
    assert layout_findings(multiplying(re.search("use (.*), at", finding.fix)[1])) == []
    assert only(multiplying("(64,64):(72,1)"), "b200").rule == "feature"


def test_roles_that_ask_for_too_many_registers():
    k = Kernel("k", 1, registers=168)
    for name, warps, registers in (("producer", 4, 56), ("consumer", 8, 232)):
        with k.role(name, warps, registers=registers):
            k.delay(1)
    assert only(k).fix == "give consumer 224"


def test_parameters_that_tma_cannot_take_are_findings():
    assert only(gpusim.workload("gemm", m=256, n=256, k=511, load="tma")).rule == "tma.stride"


@pytest.mark.parametrize(
    "family", ["gemm", "cublas", "paged_attention", "ragged_attention", "tma_stream"]
)
def test_kernels_that_ran_on_the_hardware_have_no_errors(h100, family):
    stride = 11 if family == "tma_stream" else 4  # its loops are long
    for row in [row for row in measured("kernels") if row["family"] == family][::stride]:
        found = gpusim.check(gpusim.workload(row["workload"], **row["params"]), h100)
        assert [x for x in found if x.severity == "error" or x.rule == "coverage"] == [], row["id"]


def test_the_examples():
    found = {
        path.name: {x.rule for x in gpusim.check(gpusim.load_workload(path), example_arch(path))}
        for path in single_examples()
    }
    assert {name: rules for name, rules in found.items() if rules} == {
        "transpose_conflicts.toml": {"banks"},
        "deadlock.py": {"deadlock"},
    }


def test_lockstep_gives_each_team_the_copies_that_it_makes_alone(h100):
    (trace,) = gpusim.workload("ragged_attention", lengths=[12, 300, 7], q_heads=2, kv_heads=1)(
        h100
    )
    teams, together = Lockstep(trace, "main"), {cta: [] for cta in range(trace.ctas)}
    for op in teams:
        for cta, *start in (
            zip(teams.ctas, *map(teams.value, op.start), strict=True)
            if isinstance(op, ops.TensorCopy)
            else ()
        ):
            together[cta].append(start)
    for cta, starts in together.items():
        alone = Stepper(trace, cta, "main")
        assert starts == [
            list(map(alone.value, op.start)) for op in alone if isinstance(op, ops.TensorCopy)
        ]
    assert len({len(starts) for starts in together.values()}) > 2


@pytest.mark.parametrize(
    ("tile", "box"), [((8, 64), (8, 32)), ((16, 32), (8, 64)), ((2, 64), (2, 32))]
)
def test_a_box_whose_rows_are_not_the_tiles_rows(tile, box):
    k = Kernel("k", 1)
    tile = k.shared("tile", tile, "bf16")
    k.tma_load(
        tile, k.tensor("x", (64, 128), "bf16").tensor_map(box), (0, 0), barrier=k.mbarriers("full")
    )
    k.shared_access("ld.b128", tile)
    assert only(k).rule == "tma.agreement"


def test_a_tile_stored_with_another_swizzle_than_it_was_loaded_with():
    k = Kernel("k", 2, cluster=2)
    tile, x = k.shared("tile", TILE, "bf16", swizzle=128), k.tensor("x", (64, 64), "bf16")
    k.tma_load(
        tile, x.tensor_map(TILE, 128), (0, 0), barrier=k.mbarriers("full")[k.block_id], multicast=7
    )
    k.tma_store(x.tensor_map(TILE), (0, 0), tile)
    assert [x.rule for x in layout_findings(k)] == ["cluster", "out-of-bounds", "tma.agreement"]


def test_advice_keeps_the_pieces_that_cp_async_writes():
    def copying(layout):
        k = Kernel("k", 1)
        tile = k.shared("tile", (32, 32), "fp32", layout=layout)
        k.cp_async(tile, k.tensor("x", (32, 32), "fp32").tile((0, 0), (32, 32)))
        k.shared_access("ld.b32", tile, gpusim.Layout(1024, 1))
        return k

    advised = re.search("the layout (.*): its", only(copying("(32,32):(32,1)")).fix)[1]
    assert "128 wavefronts" in only(copying(advised)).message
    assert only(copying("(32,32):(33,1)")).rule == "cp_async.layout"


def test_an_8_bit_operand_whose_k_is_not_contiguous():
    k = Kernel("k", 1)
    k.wgmma(
        64,
        128,
        64,
        "fp8",
        b=k.shared("b", (128, 64), "fp8", layout="Sw<3,4,3> o 0 o (128,64):(1,128)"),
    )
    assert "only 16-bit" in only(k).message
