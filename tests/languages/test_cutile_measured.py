"""cuTile's launches against those on an H100, and cuTile under the virtual GPU."""

import struct

import pytest
from support import ROOT, measured

import gpusim
from gpusim.frontends.cuda.tile_kernels import tile_launch
from gpusim.frontends.sass.launch import kernel_in
from gpusim.rules.tma.encoding import MAP_BYTES

ct = pytest.importorskip("cuda.tile")
torch = pytest.importorskip("torch")

RECORDED = {row["id"]: row["recorded"] for row in measured("languages_cutile")}
BANKS = {row["id"]: bytes.fromhex(row["bank"]) for row in measured("cutile_banks")}
OWN_KERNELS = ("gemm", "attention", "gather")
QUICK = (
    "gemm-4096x4096x4096-pairs",
    "gemm-1000x3000x1000",
    "gather-4096x1024",
    "transpose-2048x2048",
)
CASES = [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in RECORDED]


@ct.kernel
def add_one(x, out, TILE: ct.Constant[int]):
    ct.store(out, (ct.bid(0),), ct.load(x, (ct.bid(0),), (TILE,)) + 1)


def maps_in(hidden):
    """Only the first 64 B of a map are written. On the card, the rest is from other launches."""
    return [hidden[at : at + 64] for at in range(len(hidden) % MAP_BYTES, len(hidden), MAP_BYTES)]


@pytest.mark.parametrize("case", CASES)
def test_a_launch_equals_the_recorded_one_and_the_cards_constant_bank(case, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "validation" / "languages")
    from comparing import captured, differences

    if not case.startswith(OWN_KERNELS):
        with gpusim.virtual_gpu("h100"):
            pytest.importorskip("tilegym")
    program = captured("cutile", case)
    assert differences(program, RECORDED[case]) == []

    # A recording's tensor maps come from the same host code as ours. The bank's are the driver's.
    built = program._recording.kernels[program._recording.calls[0].kernel]
    assert built.symbol == RECORDED[case][0]["kernel"]
    bank = BANKS[case].ljust(1 << 12, b"\0")
    assert struct.unpack_from("<6I", bank) == (*built.block, *built.grid)
    assert struct.unpack_from("<3I", bank, 0x144) == built.cluster
    cubin = program._recording.cubins[built.cubin]
    kernel = kernel_in(cubin)
    *visible, last = (bank[at : at + size] for at, size in kernel.parameters)
    if kernel.host_code:
        launch = tile_launch(cubin, built.symbol, (1, 1, 1), visible, 132)
        assert maps_in(launch.parameters[-1]) == maps_in(last)
        assert maps_in(last) or launch.own_buffers


def test_a_program_reads_the_integers_that_a_kernel_computed():
    real = ct.launch
    with gpusim.virtual_gpu("h100"):
        x = torch.arange(256, dtype=torch.int32, device="cuda")
        out = torch.empty_like(x)
        stream = torch.cuda.current_stream()
        program = gpusim.capture(lambda: ct.launch(stream, (2,), add_one, (x, out, 128)))
        assert out.tolist() == list(range(1, 257))
    assert [trace.name for trace in program("h100")] == ["add_one"]
    assert ct.launch is real


def test_cutiles_search_is_given_simulated_times():
    with gpusim.virtual_gpu("h100"):
        x, out = torch.empty(2, 1 << 16, device="cuda")
        found = ct.tune.exhaustive_search(
            [8, 1024],
            torch.cuda.current_stream(),
            lambda tile: (len(x) // tile,),
            add_one,
            lambda tile: (x, out, tile),
            quiet=True,
        )
    assert len(found.successes) == 2
    assert found.best.config == 1024
