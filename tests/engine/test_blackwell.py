import pytest
from support import DELIVERED, extra_ns, findings

import gpusim
from gpusim import Kernel

STEADY = gpusim.load_arch("b200", {"clock.pinned_mhz": 1000, "launch.fetch_ns": 0})


def burst(m, n, dtype="bf16", a_in_tmem=False, pair=False):
    def make(trips):
        k = Kernel("burst", 1 + pair, warps=1, cluster=1 + pair)
        a, b = (k.shared(x, (256, 32), "uint8", swizzle=32) for x in "ab")
        tmem, done = k.tmem("tmem", 512), k.mbarriers("done")
        k.tmem_alloc(tmem, pair=pair)
        k.cluster_sync()
        with k.when(k.cluster_rank == 0):
            for _ in range(trips):
                depth = {"bf16": 16, "fp8": 32, "fp4": 64}[dtype]
                source = tmem.at(256, 8) if a_in_tmem else a
                to = tmem.at(0, 256)
                k.tcgen05(m, n, depth, dtype, a=source, b=b, accumulator=to, pair=pair)
            k.tcgen05_commit(done)
            k.wait(done, parity=0)
        k.cluster_sync()
        k.tmem_free(tmem, pair=pair)
        return k

    return make


@pytest.mark.parametrize(
    ("mma", "cycles"),
    [  # SemiAnalysis's measurements
        (burst(128, 256), 128),
        (burst(64, 256), 128),
        (burst(128, 64), 48),
        (burst(128, 64, a_in_tmem=True), 32),
        (burst(256, 256, pair=True), 128),
        (burst(128, 256, "fp8", pair=True), 64),
        (burst(128, 256, "fp4"), 128),
    ],
)
def test_tcgen05_runs_at_the_slower_of_its_pipe_and_its_operand_reads(mma, cycles):
    assert extra_ns(mma, STEADY) == pytest.approx(cycles, rel=0.02)


def holding(columns, ctas=2, frees=True):
    k = Kernel("hold", ctas)
    tmem = k.tmem("tmem", columns)
    k.tmem_alloc(tmem)
    k.delay(10_000)
    if frees:
        k.tmem_free(tmem)
    return k


def test_an_allocation_waits_for_the_columns_of_another_cta():
    one_sm = gpusim.load_arch(STEADY, {"sm.count": 1, "gpc.spare_sms": 0})
    beside, after = (gpusim.simulate(holding(x), one_sm).time_us for x in (256, 257))
    assert after - beside == pytest.approx(10, rel=0.03)


def test_columns_that_are_kept_or_never_granted_are_errors():
    assert "tmem" in findings(holding(32, frees=False), arch="b200")[0].rule
    k = Kernel("greedy", 1)
    for name in "ab":
        k.tmem_alloc(k.tmem(name, 512))
    with pytest.raises(gpusim.GpusimError, match=r"512|tensor memory"):
        gpusim.simulate(k, "b200")


def test_a_tensor_memory_load_takes_its_bytes_over_the_rate():
    def make(trips):
        k = Kernel("read", 1)
        tmem = k.tmem("tmem", 128)
        k.tmem_alloc(tmem)
        for _ in range(trips):
            k.tmem_load(tmem)
        k.tmem_free(tmem)
        return k

    assert extra_ns(make, STEADY) == pytest.approx(128 * 128 * 4 / STEADY.tmem.read_bytes, rel=0.02)


def test_a_pair_loads_each_tile_of_b_once():
    tile = {"m": 512, "n": 512, "k": 512, "block_m": 128, "block_n": 256}
    alone, paired = (
        gpusim.simulate(gpusim.workload("gemm", **tile, cluster_m=x), "b200").counters[DELIVERED]
        for x in (1, 2)
    )
    assert (alone, paired) == (8 * (128 + 256) * 1024, 8 * (128 + 128) * 1024)


def test_the_epilogue_runs_beside_the_next_tile():
    def time(waves):
        work = gpusim.workload("gemm", m=128 * 8 * waves, n=256, k=2048, block_m=128, block_n=256)
        return gpusim.simulate(work, gpusim.load_arch(STEADY, {"sm.count": 8}), "warm").time_us

    mma_us, stores_us = 2048 / 16 * 128 / 1e3, 128 * 256 * 2 / STEADY.gpc.sm_write_bytes / 1e3
    assert mma_us <= (time(6) - time(2)) / 4 < mma_us + stores_us < time(1)


def test_pages_of_one_token_are_gathered_four_rows_at_a_time():
    work = gpusim.workload("paged_attention", lengths=[300, 77], page_size=1)
    result = gpusim.simulate(work, "b200")
    read = {tensor.name: tensor.hbm_read_bytes for tensor in result.tensors}
    assert result.parameters["load"] == "gather4"
    assert read["k"] == read["v"] == 377 * 8 * 128 * 2
