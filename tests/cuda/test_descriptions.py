"""Launches of PTX and cubins: `launch.toml`, the choice of code, and the messages."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import gpusim
from gpusim.cli import main
from gpusim.frontends.cuda import toolkit

pytest.importorskip("cuda.bindings")

STORED = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"
SYMBOL = "_ZN3own7scatterILj4EEEvPKiPff"
PTX = f"""
.version 8.0
.target sm_90a
.address_size 64
.visible .entry {SYMBOL}(.param .u64 index, .param .u64 out, .param .f32 value) {{
    .reg .b32 %r<2>; .reg .b64 %d<3>; .reg .f32 %f;
    ld.param.u64 %d0, [index];
    ld.param.u64 %d1, [out];
    ld.param.f32 %f, [value];
    mov.u32 %r0, %tid.x;
    mad.wide.u32 %d0, %r0, 4, %d0;
    ld.global.u32 %r1, [%d0];
    mad.wide.u32 %d1, %r1, 4, %d1;
    st.global.f32 [%d1], %f;
    ret;
}}
"""
LAUNCH = """
version = 1
workload = "kernel.ptx"
grid = [2, 1, 1]
block = [32, 1, 1]
cluster = [1, 1, 1]
smem_bytes = 0
parameters = ["00000000007f0000", "00002000007f0000", "0000803f"]

[[buffers]]
address = 0x7f0000000000
bytes = 512
contents = "index.bin"

[[buffers]]
address = 0x7f0000200000
bytes = 4096
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cubin = toolkit.assemble(PTX, "sm_90a")
    Path("kernel.ptx").write_text(PTX)
    Path("kernel.cubin").write_bytes(cubin)
    Path("cut.cubin").write_bytes(cubin[: len(cubin) // 2])
    Path("index.bin").write_bytes((np.arange(32, dtype="int32") * 8).tobytes())
    Path("launch.toml").write_text(LAUNCH)


def stored(work, arch="h100"):
    return gpusim.simulate(work, arch).counters[STORED]


def test_a_launch_runs_under_its_short_name():
    work = gpusim.load_workload("launch.toml")
    assert (work.name, work("h100")[0].name, stored(work)) == ("scatter", "scatter", 64)


def test_the_shapes_can_be_overridden():
    work = gpusim.load_workload("launch.toml", grid="3x2", block=8, smem_bytes=4096)
    assert (stored(work), work("h100")[0].smem_bytes) == (48, 4096)


def test_a_suitable_cubin_is_preferred_whatever_the_gpu_is_called(monkeypatch):
    monkeypatch.delattr(toolkit, "assemble")
    Path("b300.toml").write_text('version = 2\nextends = "h100"\n')
    for arch in ("h200", "b300.toml"):
        assert gpusim.load_workload("launch.toml")(arch)[0].machine.architecture == "sm_90"


def test_ptx_is_assembled_for_another_gpu():
    plan = gpusim.load_workload("launch.toml").plan("b200")
    assert plan.traces[0].machine.architecture == "sm_100"
    assert plan.caveats == ("PTX that was compiled for sm_90a is assembled for sm_100",)


def test_tritons_assembler_serves_without_the_extra(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setitem(sys.modules, "nvidia", None)
    Path("plain.ptx").write_text(PTX.replace("sm_90a", "sm_80"))
    assert (
        stored(gpusim.from_cuda("plain.ptx", "scatter", 1, 32, np.zeros(32, "i"), (9, "f32"), 1))
        == 1
    )


def test_a_missing_assembler_gives_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia", None)
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(gpusim.InputError, match=r'needs ptxas: pip install "gpusim\[cuda\]"'):
        toolkit.assemble(PTX, "sm_120")


def test_a_sweep_runs_in_workers():
    space = {"grid": [1, 3], "l2.ways": [16]}
    frame = gpusim.sweep("launch.toml", ["h100", "b200"], space, jobs=2)
    assert sorted(frame[STORED]) == [32, 32, 96, 96]


@pytest.mark.parametrize(
    ("file", "name"),
    [("kernel.cubin", "own::scatter<4>"), ("kernel.cubin", SYMBOL), ("c.ptx", "c")],
)
def test_compiled_code_tells_the_types_of_numbers(file, name):
    Path("c.ptx").write_text(PTX.replace(SYMBOL, "c"))
    (trace,) = gpusim.from_cuda(file, name, 1, 32, None, None, 3)("h100")
    assert struct.unpack_from("QQf", trace.machine.constants, 0x210) == (0, 0, 3.0)


def test_a_tuple_for_compiled_code_is_laid_out_by_its_own_types():
    def launch(*members):
        return gpusim.from_cuda("kernel.cubin", "scatter", 1, 32, members, None, 0)("h100")[0]

    constants = launch(True, np.int16(7), 2.0).machine.constants
    assert struct.unpack_from("?hf", constants, 0x210) == (True, 7, 2.0)
    with pytest.raises(gpusim.InputError, match="arg1 takes 8 B, and its tuple fills 12"):
        launch(1, 2, 3)


@pytest.mark.parametrize(
    ("old", "new", "arch", "message"),
    [
        ("kernel.ptx", "cut.cubin", "h100", "cut.cubin: the cubin is truncated"),
        ("kernel.ptx", "kernel.cubin", "b200", "architecture sm_90, and b200 runs sm_100"),
        ("kernel.ptx", "later.ptx", "h100", "architecture sm_100a, and h100 runs sm_90"),
        ("kernel.ptx", "wgmma.ptx", "b200", "b200 runs sm_100, for which it does not assemble"),
        ("kernel.ptx", "broken.ptx", "h100", "broken.ptx does not assemble"),
        ("kernel.ptx", "absent.ptx", "h100", "cannot read absent.ptx"),
        ("", "", "mi300x", "scatter is NVIDIA's code"),
        ("index.bin", "gone.bin", "h100", "arg1@0x7f0000000000 are missing: cannot read gone.bin"),
        ('contents = "index.bin"', "", "h100", "arg1@0x7f0000000000, whose contents are missing"),
        ('contents = "index.bin"', 'name = "pages"', "h100", "pages, whose contents are missing"),
        ("bytes = 512", "bytes = 64", "h100", "can take 64 B of contents, and index.bin has 128"),
        (', "0000803f"', "", "h100", "argument 3 is missing"),
        ('"0000803f"', '"803f"', "h100", "parameter 3 of scatter takes 4 B, not 2"),
        ('"0000803f"', '"0x3f8"', "h100", "parameter 3 must be bytes in hex"),
        ("bytes = 512", "bytes = 0x200010", "h100", "arg2@0x7f0000200000 overlap by 16 B"),
        ("bytes = 512", "bytes = 512\nknown = []", "h100", "both contents and known parts"),
        ("4096", '8\nknown = [{offset = 7, hex = "0000"}]', "h100", "ends beyond its 8 B"),
        ("4096", '8\nknown = [{offset = 0, hex = "x"}]', "h100", "must be bytes in hex"),
        ("grid = [2, 1, 1]", "", "h100", "grid is required"),
        ("grid = [2, 1, 1]", "grid = [0]", "h100", "the grid has 1 to 3 sizes from 1"),
        ("smem_bytes", "smem_byte", "h100", "did you mean 'smem_bytes'"),
        ("smem_bytes = 0", 'kernel = "scater"', "h100", "unknown kernel 'scater'"),
    ],
)
def test_a_mistake_is_named(capsys, old, new, arch, message):
    Path("later.ptx").write_text(PTX.replace("sm_90a", "sm_100a"))
    Path("wgmma.ptx").write_text(PTX.replace("ret;", "wgmma.fence.sync.aligned; ret;"))
    Path("broken.ptx").write_text(PTX.replace("ret;", "oops;"))
    Path("launch.toml").write_text(LAUNCH.replace(old, new))
    with pytest.raises(SystemExit) as caught:
        main(["run", "launch.toml", "--arch", arch])
    assert message in " ".join(capsys.readouterr().err.split())
    assert caught.value.code == 2
