"""Blackwell's tensor memory and MMAs."""

import pytest
from sass_support import assumptions, cubin, launch, source, unknown

import gpusim

CYCLES = "sm__cycles_elapsed.max"
FLOPS_PER_CYCLE = 8192
SMS = 148


def code(ctas):
    return cubin(f'#define GROUP "{ctas}"\n{source("tcgen05")}', "b200")


def descriptor(m, n, a_type=0):
    return m >> 4 << 24 | n >> 3 << 17 | a_type << 7


def products(ctas, shape, count, scaled=0, columns=256, frees=1, clusters=1):
    arguments = (shape, scaled, count, columns, frees)
    shapes = {"grid": ctas * clusters, "block": 128, "cluster": ctas}
    result = launch(code(ctas), "products", "b200", *arguments, **shapes)
    assert not assumptions(result)
    return result


@pytest.mark.parametrize(("ctas", "m", "n"), [(1, 128, 256), (1, 128, 128), (2, 256, 256)])
def test_mmas_run_at_the_tensor_cores_rate(ctas, m, n):
    few, many = (products(ctas, descriptor(m, n), count) for count in (16, 272))
    each = 2 * m * n * 16
    assert many.flops == 272 * each
    cycles = many.counters[CYCLES] - few.counters[CYCLES]
    assert cycles == pytest.approx(256 * each / FLOPS_PER_CYCLE / ctas, rel=0.02)


@pytest.mark.parametrize("ctas", [1, 2])
def test_the_type_sets_the_depth(ctas):
    m = 128 * ctas
    result = products(ctas, descriptor(m, 64, a_type=2), 1, scaled=descriptor(m, 32))
    assert result.flops == 2 * m * (64 * 8 + 32 * 64)


@pytest.mark.parametrize("ctas", [1, 2])
def test_ctas_wait_for_columns(ctas):
    """One small MMA leaves the pipe nearly idle, so only the columns hold CTAs up."""
    shape = descriptor(128, 16)
    small, large = (
        products(ctas, shape, 1, columns=x, clusters=3 * SMS // ctas) for x in (32, 512)
    )
    assert large.flops == small.flops
    assert large.counters[CYCLES] > small.counters[CYCLES] + 500


def test_misuse_is_refused():
    with pytest.raises(gpusim.GpusimError, match="exits while it holds tensor memory"):
        products(1, descriptor(128, 64), 1, frees=0)
    with pytest.raises(gpusim.GpusimError, match="has no size of 48"):
        products(1, descriptor(48, 64), 1)


def test_work_stealing_does_each_tile_once():
    result = launch(code(1), "stealing", "b200", unknown(6 * 128), grid=6, cluster=2)
    assert not assumptions(result)
    assert result.counters["l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"] == 6 * 4
