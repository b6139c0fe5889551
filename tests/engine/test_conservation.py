"""Bytes in equal bytes out. The oracle is the stepper, which makes its own addresses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DELIVERED,
    FABRIC,
    HBM_READ,
    HBM_WRITTEN,
    L2_HITS,
    L2_READS,
    L2_WRITES,
    h100_with,
    run,
)

import gpusim
from gpusim.engine.memory.tags import dirty_sectors
from gpusim.trace.stepper import Stepper, teams

WORKLOADS = [
    ("gemm", {"m": 200, "n": 264, "k": 320, "block_m": 64, "load": "cp_async"}),
    ("gemm", {"m": 256, "n": 256, "k": 256, "block_m": 128, "block_k": 128, "load": "tma"}),
    ("grouped_gemm", {"lengths": [70, 0, 3], "n": 256, "k": 128}),
    ("paged_attention", {"lengths": [100, 0, 700], "kv_heads": 2, "q_heads": 8, "split_len": 256}),
    (
        "ragged_attention",
        {"lengths": [12, 200, 7], "q_heads": 2, "kv_heads": 1, "load": "cp_async"},
    ),
    ("copy", {"count": 5000, "width": 4, "stride": 9}),
    ("gather", {"table_rows": 300, "rows": 500, "row_bytes": 96}),
]


def touched(traces, writes, grain):
    """The distinct pieces of each tensor that the launches read or write."""
    pieces = set()
    for trace in traces:
        for cta, role, team in teams(trace):
            stepper = Stepper(trace, cta, role, team)
            for op in stepper:
                if op.op.endswith("store") == writes:
                    for at, size in stepper.accesses(op):
                        span = range(at // grain, (at + size - 1) // grain + 1)
                        pieces.update((trace.tensor_of(op), piece) for piece in span)
    return pieces


@pytest.mark.parametrize(("name", "parameters"), WORKLOADS)
def test_what_fits_in_l2_is_read_from_hbm_once(name, parameters):
    work = gpusim.workload(name, **parameters)
    assert gpusim.simulate(work).counters[HBM_READ] == 64 * len(touched(work("h100"), False, 64))


@pytest.mark.parametrize(("name", "parameters"), WORKLOADS)
def test_every_stored_sector_is_written_back_or_still_dirty(name, parameters):
    work = gpusim.workload(name, **parameters)
    gpu = gpusim.Device(h100_with(l2__size_bytes=16384))
    result = gpu.env.run(gpu.stream().launch(work))
    dirty = sum(dirty_sectors(int(entry)).bit_count() for entry in gpu._storage["l2_lines"])
    kept = result.counters[HBM_WRITTEN] // 32 + dirty
    assert len(touched(work("h100"), True, 32)) <= kept <= result.counters[L2_WRITES]
    assert sum(t.hbm_written_bytes for t in result.tensors) == result.counters[HBM_WRITTEN]


def test_each_level_passes_on_what_it_misses():
    size = 8192 * 1024 * 2
    counters = run("tma_stream", rows=8192, cols=1024).counters
    assert counters[DELIVERED] == 32 * counters[L2_READS] == counters[HBM_READ] == size
    assert counters[L2_HITS] == 0
    assert 32 * counters[FABRIC] == pytest.approx(size / 2, rel=0.02)


def test_merging_saves_l2_reads_but_not_deliveries():
    size, stream = 4096 * 1024 * 2, {"rows": 4096, "cols": 1024, "readers": 2, "passes": 1}
    merged, apart = (run("tma_stream", h100_with(gpc__merge_readers=n), **stream) for n in (4, 1))
    assert merged.counters[DELIVERED] == apart.counters[DELIVERED] == 2 * size
    assert 32 * apart.counters[L2_READS] == 2 * size
    assert 32 * merged.counters[L2_READS] == pytest.approx(size, rel=0.05)


@pytest.mark.parametrize(("box_cols", "widening"), [(64, 1), (16, 2)])
def test_a_multicast_is_read_once_and_delivered_to_each(box_cols, widening):
    size = 1024 * 1024 * 2 * widening
    counters = run(
        "tma_stream",
        h100_with(gpc__merge_readers=1),
        rows=1024,
        cols=1024,
        box_cols=box_cols,
        readers=4,
        multicast=True,
    ).counters
    assert (32 * counters[L2_READS], counters[DELIVERED]) == (size, 4 * size)


def test_an_added_cache_level_takes_traffic_off_hbm():
    l3 = {
        "size_bytes": 64 << 20,
        "slices": 64,
        "ways": 16,
        "dirty_ways": 16,
        "clock_mhz": 1700,
        "slice_bytes": 64,
        "latency_ns": 50,
    }
    small = {"l2__size_bytes": 1 << 20}
    plain, deeper = (
        run("copy", h100_with(**small, **more), "warm", count=1 << 19).counters
        for more in ({}, {f"l3__{key}": value for key, value in l3.items()})
    )
    assert (plain[HBM_READ], deeper[HBM_READ], deeper[HBM_WRITTEN]) == (8 << 20, 0, 0)


@given(
    st.integers(1, 40),
    st.integers(1, 70),
    st.integers(0, 90),
    st.integers(0, 40),
    st.sampled_from([4, 8, 16]),
)
def test_the_engine_coalesces_each_warp_instruction_as_the_rule_does(
    rows, lanes, gap, start, width
):
    dtype, pitch = {4: "uint32", 8: "uint64", 16: "b128"}[width], lanes + gap + start
    k = gpusim.Kernel("k", 1)
    k.load(k.tensor("x", (rows, pitch), dtype).tile((0, start), (rows, lanes)), width, cached=False)
    result = gpusim.simulate(k)
    addresses = [(r * pitch + start + lane) * width for r in range(rows) for lane in range(lanes)]
    warps = [gpusim.coalesce(addresses[at : at + 32], width) for at in range(0, len(addresses), 32)]
    assert result.counters["l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum"] == len(warps)
    assert result.counters[DELIVERED] == 32 * sum(warp.sectors for warp in warps)
    assert result.lines == sum(warp.lines for warp in warps)


@given(st.tuples(st.integers(-3, 3), st.integers(-20, 40), st.integers(-6, 6)))
def test_a_box_reads_what_is_in_bounds_and_delivers_the_rest_as_fill(start):
    k = gpusim.Kernel("k", 1)
    boxes = k.tensor("x", (3, 30, 64), "fp32").tensor_map((2, 16, 32), l2_promotion=0)
    tile, full = k.shared("tile", (2, 16, 32), "fp32"), k.mbarriers("full")
    k.arrive_expect_tx(full, tile.bytes)
    k.tma_load(tile, boxes, (start[0], start[1], 8 * start[2]), barrier=full)
    k.wait(full, 0)
    counters = gpusim.simulate(k).counters
    assert counters[DELIVERED] == tile.bytes
    assert counters[L2_READS] == len(touched([k.trace()], False, 32))
