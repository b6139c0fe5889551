"""Gluon's slices of tensor memory, cluster barriers and arrivals mean what their PTX does."""

import pytest

triton = pytest.importorskip("triton", minversion="3.9")

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier
from triton.experimental.gluon.language.nvidia.hopper import cluster

import gpusim
from gpusim import TensorSpec
from gpusim.support.diagnostics import errors

OUT = TensorSpec(512, "fp32")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def broken_rules(work, arch="b200"):
    found = gpusim.check(work, arch)
    assert "every schedule" in found.coverage[0]
    return {x.rule for x in errors(found)}


@gluon.jit
def part_of(whole, CUT: gl.constexpr):
    part = whole.slice(CUT[0], CUT[1], dim=CUT[2])
    if len(whole.shape) == 3:
        part = part.index(0)
    return part


@gluon.jit
def overlapped(out, SHAPE: gl.constexpr, BLOCK: gl.constexpr, TO: gl.constexpr, FROM: gl.constexpr):
    """Loads one slice while an MMA writes another."""
    whole = blackwell.allocate_tensor_memory(
        gl.float32, SHAPE, blackwell.TensorMemoryLayout(BLOCK, 1)
    )
    to = part_of(whole, TO)
    layout: gl.constexpr = gl.NVMMASharedLayout(32, 16)
    a = gl.allocate_shared_memory(gl.float16, [to.shape[0], 16], layout)
    b = gl.allocate_shared_memory(gl.float16, [16, to.shape[1]], layout)
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, 1)
    blackwell.tcgen05_mma(a, b, to, mbarriers=[done])
    values = part_of(whole, FROM).load()
    mbarrier.wait(done, 0)
    gl.store(out, gl.sum(gl.sum(values, 1), 0))


@pytest.mark.parametrize(
    ("shape", "block", "to", "source", "columns", "races"),
    [
        ((2, 128, 32), (128, 32), (0, 1, 0), (1, 1, 0), [(32, 32)], False),
        slow((2, 128, 32), (128, 32), (1, 1, 0), (1, 1, 0), [(32, 32)], True),
        ((256, 32), (128, 32), (0, 128, 0), (128, 128, 0), [(32, 32)], False),
        ((256, 32), (128, 32), (0, 128, 0), (16, 16, 1), [(16, 16), (48, 16)], True),
        slow((256, 32), (128, 16), (0, 16, 1), (128, 128, 0), [(16, 16), (48, 16)], True),
        slow((256, 32), (128, 16), (0, 16, 1), (16, 16, 1), [(32, 32)], False),
    ],
)
def test_a_slice_of_tensor_memory_lies_where_tritons_ptx_reads_it(
    shape, block, to, source, columns, races
):
    work = gpusim.from_triton(overlapped, (1,), OUT, shape, block, to, source)
    ops = [op for _, op in work("b200")[0].all_ops()]
    assert [(x.columns.first, x.columns.count) for x in ops if x.op == "tmem_load"] == columns
    assert sum(x.m * x.n for x in ops if x.op == "tcgen05") == 128 * 32
    assert broken_rules(work) == ({"race.tmem"} if races else set())


@pytest.mark.slow
@pytest.mark.parametrize(("row", "expected"), [(0, {"race.tmem"}), (64, set())])
def test_slices_of_64_rows_share_their_columns_but_not_their_lanes(row, expected):
    cuts = (0, 64, 0), (row, 64, 0)
    assert (
        broken_rules(gpusim.from_triton(overlapped, (1,), OUT, (128, 32), (64, 32), *cuts))
        == expected
    )


@pytest.mark.slow
def test_a_product_into_a_slice_with_gaps_is_left_to_the_machine_code():
    work = gpusim.from_triton(overlapped, (1,), OUT, (256, 32), (128, 32), (0, 16, 1), (16, 16, 1))
    assert "with gaps" in work.plan(gpusim.load_arch("b200")).caveats[-1]


@gluon.jit
def nothing():
    pass


@gluon.jit
def meet():
    cluster.barrier()


@gluon.jit
def put(pointers, values):
    gl.store(pointers, values)


@gluon.jit
def exchanged(out, RELAXED: gl.constexpr):
    """Each warp reads what others wrote, while a partition is idle."""
    narrow: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0], cga_layout=[[1]])
    wide: gl.constexpr = gl.BlockedLayout([2], [32], [4], [0], cga_layout=[[1]])
    layout: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0], cga_layout=[[1]])
    tile = gl.allocate_shared_memory(gl.float32, [512], layout)
    tile.store(gl.arange(0, 512, narrow).to(gl.float32))
    cluster.barrier(relaxed=RELAXED)
    gl.warp_specialize(
        [(put, (out + gl.arange(0, 512, wide), tile.load(wide))), (nothing, ())], [4]
    )


@pytest.mark.parametrize(("relaxed", "expected"), [(True, {"race.shared"}), (False, set())])
def test_a_relaxed_cluster_barrier_has_no_fence(relaxed, expected):
    work = gpusim.from_triton(exchanged, (1,), OUT, relaxed, num_ctas=2)
    (trace,) = work("b200")
    assert len(trace.roles) == 2
    assert any(op.op == "fence" for _, op in trace.all_ops()) != relaxed
    assert broken_rules(work) == expected


@gluon.jit
def met_by_a_partition():
    gl.warp_specialize([(meet, ()), (nothing, ())], [4], [24])


@pytest.mark.slow
def test_a_cluster_barrier_within_a_partition_does_not_wait_for_the_others():
    assert gpusim.check(gpusim.from_triton(met_by_a_partition, (1,), num_ctas=2), "b200") == []


@gluon.jit
def multiply(out):
    a = gl.allocate_shared_memory(gl.float16, [64, 16], gl.NVMMASharedLayout(32, 16))
    b = gl.allocate_shared_memory(gl.float16, [16, 16], gl.NVMMASharedLayout(32, 16))
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 16, 16])
    total = hopper.warpgroup_mma(a, b, gl.zeros([64, 16], gl.float32, layout))
    gl.store(out, gl.sum(gl.sum(total, 1), 0))


@gluon.jit
def small_partition_first(out):
    gl.warp_specialize([(nothing, ()), (put, (out + 1, 0.0)), (multiply, (out,))], [1, 4])


def test_the_compiler_aligns_a_warpgroup_that_is_listed_after_a_lone_warp():
    work = gpusim.from_triton(small_partition_first, (1,), OUT)
    assert [role.warps for role in work("h100")[0].roles.values()] == [4, 1, 4, 3]
    assert broken_rules(work, "h100") == set()


@gluon.jit
def routed(ARRIVER: gl.constexpr, HOW: gl.constexpr):
    """Only one CTA comes to the arrival, which CTA 0 alone can make for both."""
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    rank = gl.inline_asm_elementwise("mov.u32 $0, %cluster_ctarank;", "=r", [], gl.int32, True, 1)
    if HOW == "arrive":
        mbarrier.arrive(landed, pred=rank == ARRIVER, from_cta=0)
    else:
        mbarrier.expect(landed, 0, pred=rank == ARRIVER, from_cta=0)
    mbarrier.wait(landed, 0)


@pytest.mark.parametrize(
    ("arriver", "how", "expected"),
    [(0, "arrive", []), slow(1, "arrive", ["deadlock"]), slow(0, "expect", [])],
)
def test_an_arrival_from_another_cta_is_left_to_the_machine_code(arriver, how, expected):
    work = gpusim.from_triton(routed, (1,), arriver, how, num_ctas=2)
    assert "arrivals in other CTAs" in work.plan(gpusim.load_arch("b200")).caveats[-1]
    assert [x.rule for x in gpusim.check(work, "b200")] == expected


@gluon.jit
def one_for_both(COUNT: gl.constexpr):
    landed = mbarrier.allocate_mbarrier(two_ctas=True)
    mbarrier.init(landed, COUNT)
    mbarrier.arrive(landed)
    mbarrier.wait(landed, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "expected"), [(1, set()), (2, {"deadlock"})])
def test_an_mbarrier_of_two_ctas_is_left_to_the_machine_code(count, expected):
    work = gpusim.from_triton(one_for_both, (1,), count, num_ctas=2)
    assert "mbarrier of several CTAs" in work.plan(gpusim.load_arch("b200")).caveats[-1]
    assert {x.rule for x in gpusim.check(work, "b200")} == expected
