"""Where the bytes and the time went: `Result.units`, `.tensors`, `.roles` and `.waste`."""

import pytest
from results.small_kernels import (
    BLOCK,
    MIB,
    by_name,
    computing,
    copying,
    multiplying,
    reading_twice,
    striding,
    tma_copying,
)
from support import HBM_WRITTEN, h100_with, run, steady

from gpusim import Kernel, Layout, load_arch, simulate

SMS = 132


def busy_cycles(result, unit):
    """Summed over the SMs of a GPU whose clock is pinned."""
    return by_name(result.units)[unit].utilisation * result.cycles * SMS


def shares(result, role):
    return {x.activity: x.share for x in result.roles if x.role == role}


def test_a_cold_copy_passes_each_byte_once_through_every_level():
    units = by_name(simulate(copying(256)).units)
    for name in ("L1", "SM links", "GPC links", "L2"):
        assert (units[name].read_bytes, units[name].written_bytes) == (MIB, MIB), name
    assert units["HBM"].read_bytes == MIB
    assert units["L1"].hit_rate == units["L2"].hit_rate == 0


def test_hbm_utilisation_is_against_the_data_sheets_3_35_tb_per_second():
    result = simulate(copying(256))
    bytes_per_second = MIB / (result.time_us * 1e-6)
    utilisation = by_name(result.units)["HBM"].utilisation
    assert utilisation == pytest.approx(bytes_per_second / 3.35e12, rel=1e-3)


def test_a_line_from_the_far_partition_crosses_the_fabric_and_meets_a_second_slice():
    result = simulate(copying(256))
    units = by_name(result.units)
    fabric = units["L2 fabric"]
    # Either of the two partitions is as likely to be a line's home.
    assert fabric.read_bytes == pytest.approx(MIB / 2, rel=0.2)
    assert fabric.written_bytes == pytest.approx(MIB / 2, rel=0.2)
    served = 2 * MIB + fabric.read_bytes + fabric.written_bytes
    capacity = 80 * 64 * 1710 * result.time_us  # slices, bytes a cycle, cycles a microsecond
    assert units["L2"].utilisation == pytest.approx(served / capacity)


@pytest.mark.parametrize(
    ("cached", "l1_hit_rate", "l2_bytes", "l2_hit_rate"),
    [(True, 0.5, BLOCK, 0), (False, None, 2 * BLOCK, 0.5)],
)
def test_a_second_read_hits_in_l1_unless_it_bypasses_l1(cached, l1_hit_rate, l2_bytes, l2_hit_rate):
    result = simulate(reading_twice(cached), h100_with(l2__partitions=1))
    units = by_name(result.units)
    assert (units["L1"].read_bytes, units["L1"].hit_rate) == (2 * BLOCK, l1_hit_rate)
    assert (units["L2"].read_bytes, units["L2"].hit_rate) == (l2_bytes, l2_hit_rate)
    assert (result.tensors[0].l2_read_bytes, result.tensors[0].hbm_read_bytes) == (l2_bytes, BLOCK)


def test_loads_and_stores_share_the_bandwidth_of_l1():
    result = simulate(copying(2), steady(l1__bytes=4))
    assert busy_cycles(result, "L1") == pytest.approx(2 * 2 * BLOCK / 4, rel=1e-3)


def test_every_byte_that_enters_or_leaves_a_private_l2_crosses_the_fabric():
    result = simulate(copying(256), "mi300x")
    fabric = by_name(result.units)["L2 fabric"]
    assert (fabric.read_bytes, fabric.written_bytes) == (MIB, MIB)
    l2 = result.arch.l2
    capacity = 8 * l2.fabric_bytes * l2.clock_mhz * result.time_us  # a link for each XCD
    assert fabric.utilisation == pytest.approx(2 * MIB / capacity)


@pytest.mark.parametrize("direct", [False, True])
def test_on_amd_only_a_direct_load_takes_time_from_the_lds(direct):
    k = Kernel("load", 1)
    tile = k.tensor("x", BLOCK, "uint8").tile(0, BLOCK)
    if direct:
        k.lds_load(k.shared("to", (BLOCK,), "uint8"), tile)
    else:
        k.load(tile)
    result = simulate(k, load_arch("mi300x", {"smem.fill_cycles": 1}))
    assert (by_name(result.units)["shared-memory port"].utilisation > 0) == direct


def test_tma_moves_a_line_a_request_and_bypasses_l1():
    arch = steady(tma__request_cycles=3)
    result = simulate(tma_copying(8), arch)
    units = by_name(result.units)
    assert units["TMA engines"].read_bytes == units["TMA engines"].written_bytes == 8 * BLOCK
    assert result.lines == 8 * 2 * 32
    assert busy_cycles(result, "TMA engines") == pytest.approx(3 * result.lines, rel=1e-3)
    assert (units["L1"].read_bytes, units["L1"].utilisation) == (0, 0)


@pytest.mark.parametrize(
    ("operation", "pipe", "lanes"),
    [("fma", "fp32 pipe", 128), ("max", "integer pipe", 64), ("exp", "MUFU pipe", 16)],
)
def test_a_pipe_is_busy_for_its_operations_over_its_lanes(operation, pipe, lanes):
    result = simulate(computing(2, 10, **{operation: 1}), steady())
    assert busy_cycles(result, pipe) == pytest.approx(2 * 10 * 16 * 1024 / lanes, rel=1e-3)


def test_four_schedulers_each_issue_a_warp_instruction_a_cycle():
    result = simulate(computing(2, 10, fma=1), steady())
    instructions = result.counters["smsp__inst_executed.sum"]
    assert busy_cycles(result, "issue slots") == pytest.approx(instructions / 4, rel=1e-3)


def test_the_tensor_cores_of_an_sm_do_4096_bf16_flops_a_cycle():
    result = simulate(multiplying(3, 10), steady())
    assert result.flops == 3 * 10 * 2 * 64 * 256 * 64
    assert busy_cycles(result, "tensor cores") == pytest.approx(result.flops / 4096, rel=1e-3)


def test_the_shared_memory_port_serves_a_wavefront_a_cycle():
    result = simulate(striding(2, 10, stride=8), steady())
    assert busy_cycles(result, "shared-memory port") == pytest.approx(2 * 10 * 8, rel=1e-3)


@pytest.mark.parametrize(
    ("arch", "present"),
    [("h100", {"TMA engines"}), ("b200", {"TMA engines", "tensor memory"}), ("mi300x", {"L3"})],
)
def test_only_the_units_that_a_gpu_has_are_listed(arch, present):
    listed = set(by_name(simulate(copying(1), arch).units))
    assert listed & {"TMA engines", "tensor memory", "L3"} == present


def test_the_infinity_cache_misses_once_on_what_eight_xcds_read():
    k = Kernel("broadcast", 8)
    k.load(k.tensor("x", BLOCK, "uint8").tile(0, BLOCK))
    l3 = by_name(simulate(k, "mi300x").units)["L3"]
    assert (l3.read_bytes, l3.hit_rate) == (8 * BLOCK, 7 / 8)


def test_a_lone_word_costs_a_sector_from_l2_and_two_from_hbm():
    k = Kernel("sparse", 1, warps=1)
    k.load(k.tensor("x", Layout((32,), (64,)), "fp32").tile(0, 32))
    (x,) = simulate(k).tensors
    assert (x.delivered_bytes, x.l2_read_bytes, x.hbm_read_bytes) == (32 * 32, 32 * 32, 32 * 64)


def test_tensors_of_one_name_are_one_memory_across_launches():
    tensors = by_name(simulate([copying(4), copying(4, source="y", target="z")]).tensors)
    size = 4 * BLOCK
    traffic = {
        name: (x.size_bytes, x.delivered_bytes, x.hbm_read_bytes, x.stored_bytes)
        for name, x in tensors.items()
    }
    assert traffic == {
        "x": (size, size, size, 0),
        "y": (size, size, 0, size),  # the second launch finds it in L2
        "z": (size, 0, 0, size),
    }


def test_stores_reach_hbm_only_when_l2_cannot_keep_them():
    assert by_name(simulate(copying(1024)).tensors)["y"].hbm_written_bytes == 0
    result = simulate(copying(1024), h100_with(l2__size_bytes=MIB))
    tensors = by_name(result.tensors)
    assert 3 * MIB <= tensors["y"].hbm_written_bytes <= 4 * MIB
    assert tensors["x"].hbm_written_bytes == 0
    assert by_name(result.units)["HBM"].written_bytes == tensors["y"].hbm_written_bytes
    assert result.counters[HBM_WRITTEN] == tensors["y"].hbm_written_bytes


def test_a_roles_time_is_shared_out_among_its_activities_longest_first():
    k = Kernel("handover", 1)
    ready = k.mbarriers("ready")
    with k.role("producer", warps=1):
        k.delay(30_000)
        k.arrive(ready)
    with k.role("consumer", warps=1):
        k.delay(10_000)
        k.wait(ready, parity=0)
    result = simulate(k, steady())
    consumer = shares(result, "consumer")
    assert list(consumer)[:2] == ["waiting on mbarrier ready", "arithmetic"]
    assert list(consumer.values())[:2] == pytest.approx([2 / 3, 1 / 3], abs=0.01)
    assert sum(consumer.values()) == pytest.approx(1)
    assert shares(result, "producer")["arithmetic"] == pytest.approx(1, abs=0.01)


def _await_load(k):
    k.wait_for(k.load(k.tensor("x", 512, "uint8").tile(0, 512)))


def _await_cp_async(k):
    k.cp_async(k.shared("to", (2048,), "uint8"), k.tensor("x", 2048, "uint8").tile(0, 2048))
    k.commit("cp_async")
    k.wait_group("cp_async")


def _await_wgmma(k):
    k.wait_for(k.wgmma(64, 256, 64, "bf16", b=k.shared("b", (256, 64), "bf16", swizzle=128)))


def _chain_addresses(k):
    k.compute(1, integer=100, chained=True)


@pytest.mark.parametrize(
    ("body", "activity"),
    [
        (_await_load, "waiting for loads"),
        (_await_cp_async, "waiting for loads"),
        (_await_wgmma, "tensor cores"),
        (_chain_addresses, "addresses and control"),
    ],
)
def test_a_stall_is_named_after_what_it_waits_for(body, activity):
    k = Kernel("stall", 1, registers=168)
    body(k)
    longest = simulate(k, steady()).roles[0]
    assert longest.activity == activity
    assert longest.share > 0.8


def test_the_masked_rows_of_a_tile_are_wasted_arithmetic():
    waste = run("gemm", m=32, n=128, k=256, block_m=128, block_n=128).waste
    assert (waste.useful_flops, waste.wasted_flops_share) == (2 * 32 * 128 * 256, 0.75)


def test_the_skipped_elements_of_a_strided_read_are_wasted_bytes():
    waste = run("copy", count=1024, width=4, stride=4).waste
    assert (waste.useful_bytes, waste.moved_bytes) == (2 * 4096, 4 * 4096 + 4096)
    assert waste.wasted_bytes_share == pytest.approx(3 / 5)
    assert simulate(copying(1)).waste is None  # it does not say what it needs
