"""What times a Triton kernel: its machine code or its TTGIR, and all of its CTAs or some."""

import pytest

triton = pytest.importorskip("triton")

import triton.language as tl
from support import HBM_READ, L2_WRITES

import gpusim
from gpusim.engine.chip import device, sparing_device

INSTRUCTIONS = "smsp__inst_executed.sum"
LOCAL_STORES = "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum"
STORED = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"


@triton.jit
def sines(x, out):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + at, tl.sin(tl.load(x + at)))


def waves(ctas):
    return gpusim.from_triton(sines, (ctas,), *[((ctas * 512,), "fp32") for _ in range(2)])


@pytest.mark.parametrize(
    ("gpu", "timing", "by_machine_code"),
    [
        ("h100", "auto", True),
        ("h100", "ttgir", False),
        ("b200", "auto", False),
        ("b200", "machine-code", True),
        ("mi300x", "auto", False),
    ],
)
def test_machine_code_is_the_default_only_on_hopper(gpu, timing, by_machine_code):
    result = gpusim.simulate(waves(4), gpu, timing=timing)
    assert bool(result.listing) == by_machine_code
    assert {tensor.name for tensor in result.tensors} >= {"x", "out"}


@triton.jit
def fetched(x, at):
    return tl.load(x + at)


@triton.jit
def sums(x, y, out):
    at = tl.arange(0, 1024)
    tl.store(out + at, tl.load(x + at) + fetched(y, at))


def test_machine_code_puts_traffic_on_the_same_lines_as_the_ttgir():
    work = gpusim.from_triton(sums, (1,), *[((1024,), "fp32") for _ in range(3)])
    results = (gpusim.simulate(work, timing=x) for x in ("machine-code", "ttgir"))
    machine, tiles = (
        {x.source: x.delivered_bytes for x in result.source_lines if x.delivered_bytes}
        for result in results
    )
    assert machine == tiles
    assert len(machine) == 2


def test_machine_code_is_refused_where_there_is_none():
    with pytest.raises(gpusim.InputError, match="has no cubin"):
        gpusim.simulate(waves(4), "mi300x", timing="machine-code")


def test_a_saved_trace_keeps_its_machine_code(tmp_path):
    gpusim.save_trace(waves(4)("h100"), tmp_path / "trace.json")
    again = gpusim.simulate(gpusim.load_trace(tmp_path / "trace.json"))
    assert again.time_us == gpusim.simulate(waves(4)).time_us


@pytest.mark.parametrize("timing", ["machine-code", "ttgir"])
def test_the_stack_of_a_sines_slow_path_is_no_spill(timing):
    assert gpusim.simulate(waves(4), timing=timing).counters[LOCAL_STORES] == 0


@pytest.mark.parametrize("timing", ["machine-code", "ttgir"])
def test_a_long_launch_loses_waves_and_says_so(monkeypatch, timing):
    monkeypatch.setattr(device, "_EVENTS_PER_CALL", 1 << 12)
    monkeypatch.setattr(sparing_device, "MOST_EVENTS", 1 << 18)
    work = waves(20 * 16 * 132)
    # What is left of a launch that is really cut is still far larger than L2.
    gpu = gpusim.load_arch("h100", {"l2.size_bytes": "0.125x"})
    cut, whole = (gpusim.simulate(work, gpu, timing=timing, every_cta=x) for x in (False, True))
    assert whole.shortcuts is None
    assert cut.shortcuts.ctas > 0.25
    assert "of the CTAs were left out" in cut.accuracy
    assert max(unit.utilisation for unit in cut.units) <= 1
    assert cut.time_us == pytest.approx(whole.time_us, rel=0.15)
    for name in (INSTRUCTIONS, HBM_READ, L2_WRITES):
        assert cut.counters[name] == pytest.approx(whole.counters[name], rel=0.02)


@triton.jit
def pieces(x, out, width):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + at, tl.load(x + at // width * 2 * width + at % width), at < width * width)


def test_narrow_stores_in_a_row_reach_l2_once():
    work = gpusim.from_triton(pieces, (1,), ((4096,), "fp32"), ((512,), "fp32"), 33)
    counters = gpusim.simulate(work).counters
    assert counters[STORED] == 4 * 64
    assert counters[L2_WRITES] == 64


@triton.jit
def column_sums(x, out, rows):
    at = tl.arange(0, 64)
    sums = tl.zeros((64,), tl.float32)
    for start in range(0, rows, 64):
        sums += tl.sum(tl.load(x + (start + at)[:, None] * 64 + at[None, :]), 0)
    tl.store(out + at, sums)


def test_a_loop_may_carry_a_reduced_tile():
    work = gpusim.from_triton(column_sums, (1,), ((256, 64), "fp32"), ((64,), "fp32"), 256)
    assert gpusim.simulate(work, "mi300x").tensors[0].name == "x"
    assert gpusim.simulate(work, timing="ttgir").counters[HBM_READ] == 256 * 64 * 4


@triton.jit
def unless_small(x, out):
    at = tl.arange(0, 128)
    values = tl.load(x + at)
    if tl.max(values) > 1e-3:
        tl.store(out + at, values)


@pytest.mark.parametrize("timing", ["machine-code", "ttgir"])
def test_a_branch_on_data_is_assumed_and_listed(timing):
    work = gpusim.from_triton(unless_small, (1,), ((128,), "fp32"), ((128,), "fp32"))
    result = gpusim.simulate(work, timing=timing)
    assert result.counters[STORED] == 16
    assert result.assumptions or "is taken to go its costlier way" in result.accuracy
