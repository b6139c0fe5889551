"""The counters of NVIDIA's GPUs, against Nsight Compute's measurements and by hand."""

import functools

import pytest
from results.small_kernels import (
    BLOCK,
    copying,
    idling,
    multiplying,
    multiplying_in_registers,
    reading_twice,
    tma_copying,
)
from support import (
    DELIVERED,
    FABRIC,
    HBM_READ,
    L2_HITS,
    L2_READS,
    L2_WRITES,
    h100_with,
    measured,
    run,
    steady,
)

from gpusim import Kernel, load_workload, simulate

LOAD_REQUESTS = "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum"
LOADED = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"
STORED = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"
L2_HIT_RATE = "lts__t_sector_hit_rate.pct"
TENSOR_ACTIVE = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
WARPS_ACTIVE = "sm__warps_active.avg.pct_of_peak_sustained_active"
SECTORS = BLOCK // 32


@functools.cache
def simulated_and_measured(launch):
    (row,) = (row for row in measured("kernels") if row["id"] == launch)
    return run(row["workload"], **row["params"]).counters, row["counters"]


@pytest.mark.parametrize("launch", ["copy-084", "copy-223", "copy-485", "transpose-014"])
def test_counts_that_follow_from_the_addresses_equal_the_measured_ones(launch):
    ours, theirs = simulated_and_measured(launch)
    exact = [LOAD_REQUESTS, LOADED, STORED, DELIVERED, L2_READS, L2_WRITES, L2_HITS]
    exact += [name for name in theirs if "mem_shared_op" in name]
    assert {name: ours[name] for name in exact} == {name: theirs[name] for name in exact}
    assert ours[HBM_READ] == pytest.approx(theirs[HBM_READ], rel=0.01)  # the GPU also reads code


def test_the_launch_and_its_occupancy_limits_equal_the_measured_ones():
    ours, theirs = simulated_and_measured("gemm-464")
    names = [name for name in theirs if name.startswith("launch__") and "static" not in name]
    assert {name: ours[name] for name in names} == {name: theirs[name] for name in names}
    assert (ours["launch__grid_size"], ours["launch__block_size"]) == (8 * 40, 128)


@pytest.mark.parametrize("name", [TENSOR_ACTIVE, WARPS_ACTIVE, L2_HIT_RATE])
def test_a_gemms_percentages_are_near_the_measured_ones(name):
    ours, theirs = simulated_and_measured("gemm-464")
    assert ours[name] == pytest.approx(theirs[name], rel=0.1)


def test_time_is_in_nanoseconds_and_clocks_are_in_hertz():
    arch = steady(launch__start_ns=1000, launch__end_ns=1000, launch__cta_latency=0)
    counters = simulate(idling(1, 98_000), arch).counters
    assert counters["gpu__time_duration.sum"] == pytest.approx(100_000, rel=1e-3)
    assert counters["sm__cycles_elapsed.max"] == pytest.approx(100_000, rel=1e-3)
    assert counters["sm__cycles_elapsed.avg.per_second"] == pytest.approx(1e9)
    assert counters["lts__cycles_elapsed.avg.per_second"] == 1.71e9


def test_l2_counts_a_sector_again_when_it_crosses_the_fabric():
    counters = simulate(copying(64)).counters
    assert counters["lts__t_sectors.sum"] == 2 * 64 * SECTORS + counters[FABRIC]
    reads_across = counters["lts__t_sectors_op_read.sum"] - 64 * SECTORS
    assert 0 < reads_across < counters[FABRIC]


def test_every_read_of_l2_is_a_hit_or_a_miss():
    counters = simulate(reading_twice(cached=False), h100_with(l2__partitions=1)).counters
    misses = counters["lts__t_sectors_srcunit_tex_op_read_lookup_miss.sum"]
    assert (counters[L2_READS], counters[L2_HITS], misses) == (2 * SECTORS, SECTORS, SECTORS)


def test_a_write_always_counts_as_a_hit_in_l2():
    k = Kernel("fill", 16)
    k.store(k.tensor("y", 16 * BLOCK, "uint8").tile(k.block_id * BLOCK, BLOCK))
    assert simulate(k).counters[L2_HIT_RATE] == 100
    assert simulate(copying(16), h100_with(l2__partitions=1)).counters[L2_HIT_RATE] == 50


def test_tma_traffic_reaches_l2_but_not_the_load_store_unit():
    counters = simulate(tma_copying(2)).counters
    assert (counters[L2_READS], counters[L2_WRITES]) == (2 * SECTORS, 2 * SECTORS)
    assert (counters[LOAD_REQUESTS], counters[LOADED], counters[STORED]) == (0, 0, 0)


def test_spills_count_as_local_memory_and_not_as_global():
    k = Kernel("spill", 1, warps=2)
    k.local_store(5)
    k.wait_for(k.local_load(3))
    counters = simulate(k).counters
    each_word = 64 * 4 // 32
    assert counters["l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum"] == 5 * each_word
    assert counters["l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum"] == 3 * each_word
    assert (counters[LOADED], counters[STORED]) == (0, 0)


def test_a_read_of_a_peers_shared_memory_arrives_over_the_crossbar_without_l2():
    k = Kernel("peer", 2, warps=1, cluster=2)
    words = k.shared("words", (32,), "fp32")
    k.cluster_sync()
    k.shared_access("ld.b32", words, cta=1 - k.cluster_rank)
    k.cluster_sync()
    counters = simulate(k).counters
    assert counters["l1tex__m_xbar2l1tex_read_bytes_mem_dshared.sum"] == 2 * 128
    assert (counters[DELIVERED], counters[L2_READS]) == (2 * 128, 0)
    assert counters["launch__cluster_size"] == 2


def test_achieved_occupancy_leaves_out_the_sms_that_hold_no_cta():
    counters = simulate(idling(3, 100_000, warps=16), steady()).counters
    assert counters[WARPS_ACTIVE] == pytest.approx(100 * 16 / 64, rel=0.01)


@pytest.mark.parametrize("kernel", [multiplying(1, 10), multiplying_in_registers(10)])
def test_the_tensor_pipe_is_active_for_its_flops_at_the_dense_rate(kernel):
    result = simulate(kernel, steady())
    active_cycles = result.counters[TENSOR_ACTIVE] / 100 * result.cycles * 132
    assert active_cycles == pytest.approx(result.flops / 4096, rel=1e-3)


def test_tcgen05_reads_its_operands_from_shared_memory_a_wavefront_for_128_bytes():
    name = "l1tex__data_pipe_tc_wavefronts_mem_shared.sum"
    counters = simulate(load_workload("tmem_kernel.py", tiles=1, steps=3), "b200").counters
    assert counters[name] == 3 * 2 * (128 * 64 * 2) // 128
    assert counters["sm__sass_inst_executed_op_tmem_ldt.sum"] > 0
    assert counters["sm__sass_inst_executed_op_tmem_stt.sum"] == 0
    assert name not in simulate(copying(1), "h100").counters


def test_several_launches_are_summed_and_each_keeps_its_shape_in_the_table():
    result = simulate([copying(2), copying(3, source="u", target="v")])
    assert result.counters[LOADED] == 5 * SECTORS
    assert not any(name.startswith("launch__") for name in result.counters)
    assert list(result.to_frame("counters")["launch__grid_size"]) == [2, 3]
