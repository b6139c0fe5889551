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
        ("run copy count=8 --arch b200", "cannot simulate b200"),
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
