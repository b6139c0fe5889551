"""The counters of AMD's GPUs, by the definitions that rocprof gives them on gfx942."""

import pytest
from results.small_kernels import (
    BLOCK,
    copying,
    idling,
    multiplying_in_registers,
    reading_twice,
    striding,
)

from gpusim import Kernel, Layout, load_arch, simulate

MI300X = load_arch("mi300x", {"clock.pinned_mhz": 1000})


def counters_of(kernel):
    return simulate(kernel, MI300X).counters


def test_l2_is_read_in_128_byte_requests_and_written_in_64_byte_ones():
    counters = counters_of(copying(8))
    assert counters["TCP_TCC_READ_REQ_sum"] == counters["TCC_READ_sum"] == 8 * BLOCK // 128
    assert counters["TCP_TCC_WRITE_REQ_sum"] == counters["TCC_WRITE_sum"] == 8 * BLOCK // 64
    assert counters["TCC_REQ_sum"] == counters["TCC_READ_sum"] + counters["TCC_WRITE_sum"]
    assert counters["TCC_REQ_sum"] == counters["TCC_HIT_sum"] + counters["TCC_MISS_sum"]


def test_fetch_size_and_write_size_follow_from_the_fabrics_requests():
    counters = counters_of(copying(8))
    whole_lines = counters["TCC_BUBBLE_sum"]
    fetched = 128 * whole_lines + 64 * (counters["TCC_EA0_RDREQ_sum"] - whole_lines)
    wide = counters["TCC_EA0_WRREQ_64B_sum"]
    written = 64 * wide + 32 * (counters["TCC_EA0_WRREQ_sum"] - wide)
    assert counters["FETCH_SIZE"] == fetched == 8 * BLOCK
    assert counters["WRITE_SIZE"] == written == 8 * BLOCK


def test_a_lone_dirty_sector_leaves_l2_in_a_32_byte_request():
    k = Kernel("scatter", 1, warps=1)
    k.store(k.tensor("y", Layout((64,), (32,)), "fp32").tile(0, 64))
    counters = counters_of(k)
    assert (counters["TCC_EA0_WRREQ_sum"], counters["TCC_EA0_WRREQ_64B_sum"]) == (64, 0)
    assert counters["WRITE_SIZE"] == 64 * 32


def test_a_read_that_bypasses_l1_hits_in_l2_the_second_time():
    counters = counters_of(reading_twice(cached=False))
    assert counters["TCC_HIT_sum"] == counters["TCC_MISS_sum"] == BLOCK // 128
    assert (counters["L2CacheHit"], counters["FETCH_SIZE"]) == (50, BLOCK)


def test_only_the_first_write_to_a_line_misses():
    k = Kernel("fill", 1)
    k.store(k.tensor("y", BLOCK, "uint8").tile(0, BLOCK))
    counters = counters_of(k)
    assert counters["TCC_HIT_sum"] == counters["TCC_MISS_sum"] == BLOCK // 128


def test_an_atomic_is_a_write_instruction_but_no_write_request():
    k = Kernel("add", 1, warps=1)
    k.atomic(k.tensor("y", 64, "fp32").tile(0, 64))
    counters = counters_of(k)
    assert (counters["SQ_INSTS_VMEM_WR"], counters["TCC_WRITE_sum"]) == (1, 0)
    assert counters["TCC_ATOMIC_sum"] == counters["TCC_REQ_sum"] == 256 // 64


def test_a_wave_has_64_lanes():
    counters = counters_of(copying(3))
    assert (counters["Workgroup_Size"], counters["Grid_Size"]) == (4 * 64, 3 * 4 * 64)
    assert counters["SQ_WAVES"] == 3 * 4
    assert counters["SQ_INSTS_VMEM_RD"] == counters["SQ_INSTS_VMEM_WR"] == 3 * BLOCK // (64 * 16)


@pytest.mark.parametrize(("stride", "ways"), [(1, 1), (4, 4), (32, 32)])
def test_the_lds_serves_a_wave_in_two_halves_of_32_banks(stride, ways):
    counters = counters_of(striding(1, 5, stride, "ds_read_b32", lanes=64))
    assert counters["SQ_INSTS_LDS"] == 5
    assert counters["SQ_LDS_IDX_ACTIVE"] == 5 * 2 * ways
    assert counters["SQ_LDS_BANK_CONFLICT"] == 5 * 2 * (ways - 1)


def test_a_16x16x16_mfma_keeps_its_simd_busy_for_16_cycles():
    instructions = 10 * (128 // 16) * (128 // 16) * (64 // 16)
    counters = counters_of(multiplying_in_registers(10, "mfma"))
    assert counters["SQ_VALU_MFMA_BUSY_CYCLES"] == 16 * instructions


def test_active_cycles_are_summed_over_the_eight_xcds():
    result = simulate(idling(1, 10_000), MI300X)
    assert result.counters["duration_ns"] == pytest.approx(result.time_us * 1e3)
    assert result.counters["GRBM_GUI_ACTIVE"] == pytest.approx(8e3 * result.time_us, abs=1)


def test_the_lds_is_allocated_in_blocks_of_512_bytes():
    assert counters_of(idling(1, 1, smem_bytes=1100))["LDS_Block_Size"] == 1536


def test_several_launches_are_summed_and_have_no_one_shape():
    counters = counters_of([copying(2), copying(3)])
    assert counters["SQ_WAVES"] == 5 * 4
    assert "Grid_Size" not in counters
