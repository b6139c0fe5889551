"""gpusim layout and gpusim check, as a user runs them."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import PASTED, ROOT

import gpusim
from gpusim.cli import main

SAMPLES = ROOT / "tests" / "samples"


@pytest.fixture
def run(capsys):
    def command(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(list(map(str, arguments)))
        return caught.value.code, "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize("text", PASTED)
def test_every_pasted_form_gets_an_answer(run, text):
    status, printed = run("layout", text, "--json")
    assert status == 0
    assert "(exact)" in printed or "is not defined" in json.loads(printed)["verdict"]


def test_the_nearest_legal_descriptor_passes_when_pasted_back(run):
    status, printed = run("check", SAMPLES / "triton_dump.txt", "--json")
    assert status == 1
    assert run("check", "tensor_map", *json.loads(printed)["nearest_legal"].split())[0] == 0


def test_an_answer_needs_no_engine_and_reads_standard_input():
    code = "import sys, gpusim.cli as c\ntry: c.main(['check', '-'])\nfinally: print(*sys.modules)"
    dump = (SAMPLES / "cutlass_dump.txt").read_text()
    done = subprocess.run([sys.executable, "-c", code], input=dump, capture_output=True, text=True)
    assert (done.returncode, "address is null" in done.stdout) == (1, True)
    assert not {"numba", "matplotlib", "pandas"} & set(done.stdout.split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("layout (4,8):(8;1)", "character 9"),
        ("layout compose (4,6,8):(2,3,5) 6:3", "0, 6, 7, 8, 9, 15"),
        ("layout compose 4:1", "cannot take 1 operand"),
        ("layout (4,8):(8,1) --at 4,0", "no index or coordinate"),
        ("layout banks (8,8):(8,1)", "give --dtype"),
        ("layout banks (8,8):(1,1) --dtype fp32", "both map to"),
        ("layout missing.txt", "cannot read missing.txt"),
        ("layout 4:1 --picture a.jpg", "end its name"),
        ("check tensor_map dtype=bf16 dims=64", "box is required"),
        ("check tensor_map dtype=bf16 dims=64 box=8 swizle=128B", "did you mean 'swizzle'"),
        ("check budget stages=two", "whole number"),
        ("check tmem shape=8x8b", "32x32b"),
        ("check copy count=8 --fallback", "needs a tiled descriptor"),
        ("run gemm m=8 n=8 k=8 load=tma --arch mi300x", "load=buffer"),
    ],
)
def test_bad_input(run, line, message):
    status, printed = run(*line.split())
    assert (status, message in printed) == (2, True), printed


def test_pictures_as_files_and_in_notebooks(tmp_path):
    box = gpusim.TensorMap("bf16", (100, 40), (208,), (64, 16), swizzle="128B")
    for subject, words in [
        (gpusim.parse_layout(PASTED[9]), "lane:register"),
        (gpusim.parse_layout(PASTED[1]), "Offsets of 8x64"),
        (gpusim.parse_layout(PASTED[16]), "rows 16..31"),
        (
            gpusim.check_banks(
                "h100", "(32,32):(32,1)", "fp32", "(32,32):(1,32)", read_with="ld.b32"
            ),
            "Fixed: ",
        ),
        (box.placement((64, 32)), "fill"),
        (gpusim.tmem_allocation("b200", {"$a_<b>$": 384, "c": 4}), "In one allocation"),
        (gpusim.TmemAccess("16x64b"), "thread:register"),
    ]:
        svg = subject._repr_svg_()
        assert words in svg
        assert ElementTree.fromstring(svg).tag.endswith("svg")
    gpusim.draw(box, tmp_path / "box.png")
    assert (tmp_path / "box.png").read_bytes().startswith(b"\x89PNG")
    assert gpusim.Layout(1 << 30, 1)._repr_svg_() is None


MAP = "check tensor_map dtype=bf16 dims=64,99 strides=128"
OPERAND = PASTED[2].replace(" ", "")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        (f"{MAP} box=64,1 gather=true start=0,7,3,9,1 --arch b200", 0, "tx bytes 512"),
        (f"{MAP} box=64,8 gather=true --arch b200", 1, "box=64,1"),
        (f"{MAP} box=128,8 swizzle=128B smem_offset=64", 1, "2 broken rules"),
        (f"{MAP} box=64,8 smem_offset=1048576", 1, "fit.smem"),
        (f"{MAP} box=64,64 swizzle=128B reader={PASTED[11].replace(' ', '')}", 0, "Legal"),
        (f"layout {OPERAND}", 0, "1 box of 128x64"),
        (f"layout mma {OPERAND}", 0, "accept it"),
        (f"layout equal {PASTED[10].replace(' ', '')} {PASTED[1].replace(' ', '')}", 0, "The same"),
        ("layout tma gmem_ptr[16b](0x7f02)o(256,512):(512,1) (64,64):(64,1)", 1, "0x7f02"),
        ("layout tma (1024,1024):(1024,1) (3,24):(25,1) --dtype fp16", 1, "(3,24):(24,1)"),
        ("layout divide (6,4):(4,1) 4", 2, "is no layout"),
        ("check budget tile=256x256x64 tmem=32 --arch b200", 1, "544 of 512"),
        ("check budget tile=128x256x64 roles=producer:4,consumer:4", 1, "take 256"),
        ("check budget tile=128x256x64 roles=producer:4:24,c1:4:240,c2:4:232", 0, "128 registers"),
        ("check budget buffers=a:100000:4", 1, "400,000"),
        ("check tcgen05 m=128 n=40 dtype=i8 --arch b200", 1, "nearest is 48"),
    ],
)
def test_answers(run, line, status, words):
    code, printed = run(*line.split())
    assert (code, words in " ".join(printed.split())) == (status, True), printed


def test_python_reads_text_as_the_commands_do():
    tile = "S<3,4,3> o 0 o (64,64):(64,1)"
    assert gpusim.plan_tma("h100", "(256,512):(512,1)", tile, "bf16").realisable
    assert gpusim.matrix_descriptors("h100", tile, "bf16")[0].swizzle == "128B"
    assert gpusim.equivalent("(2,4):(1,2)", "8:1")
    encoding = "#ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]}>"
    column = f"!ttg.memdesc<32x1xf32, {encoding}, #smem, mutable, 32x32>"
    assert (
        gpusim.check_banks("h100", column, "fp32", "(32,1):(1,0)").current.reader.cost.conflicts
        == 31
    )
