"""`gpusim check` on logs that hold the dumps of refused descriptors."""

import io
import json
from pathlib import Path

import pytest
from support import ROOT

import gpusim

SAMPLES = ROOT / "tests" / "samples"
SOUND = (SAMPLES / "cutlass_dumps.txt").read_text()
NULL = (SAMPLES / "cutlass_dump.txt").read_text()
FLASHINFER = (SAMPLES / "flashinfer_dump.txt").read_text()
TRITON = (SAMPLES / "triton_dump.txt").read_text()
TRITONS_STATUS = "RuntimeError: Triton Error [CUDA]: Failed to create tensor map descriptor: "
MIXED = f"{SOUND}{FLASHINFER}{TRITONS_STATUS}invalid device context\n{TRITON}"


@pytest.fixture
def judge(command):
    def call(text, encoding="utf-8"):
        Path("run.log").write_bytes(text.encode(encoding))
        status, out, err = command("check run.log --json")
        return status, json.loads(out) if out else err

    return call


def rules(answer):
    return [finding["rule"] for finding in answer["findings"]]


def test_each_of_several_sound_dumps_is_legal_and_the_status_points_elsewhere(judge, command):
    status, answer = judge(SOUND)
    assert (status, answer["verdict"]) == (0, "3 dumps, all legal on h100 (exact).")
    assert [dump["lines"] for dump in answer["dumps"]] == [[2], [15], [28]]
    assert "dims=128,385,24,1 strides=6144,256,0 box=64,176,1,1" in answer["dumps"][2]["descriptor"]
    status, out, _ = command("check run.log")
    assert (status, out.count("Legal on h100")) == (0, 3)
    assert out.count("status 999 (unknown error) is not about the descriptor") == 1


def test_each_dump_of_a_mixed_log_has_its_own_verdict_and_status(judge):
    status, answer = judge(MIXED)
    assert (status, answer["verdict"]) == (1, "5 dumps, 2 illegal on h100 (exact).")
    assert [(x["driver_status"].split()[0], rules(x)) for x in answer["dumps"]] == [
        *[("999", ["tma.status"])] * 3,
        ("1", ["tma.stride"]),
        ("201", ["tma.stride", "tma.status"]),
    ]


def test_a_dump_that_every_rank_repeats_is_shown_once(judge):
    status, answer = judge(NULL * 2)
    assert (status, answer["verdict"]) == (1, "2 dumps, 2 illegal on h100 (exact).")
    assert [dump["lines"] for dump in answer["dumps"]] == [[1, 13]]


def test_flashinfers_entries_beyond_the_rank_are_ignored(judge):
    it = gpusim.parse_tensor_map(FLASHINFER)
    assert (it.dtype, it.dims, it.strides) == ("bfloat16", (128, 32, 1, 90210), (256, 2, 16384))
    assert (it.box, it.element_strides, it.swizzle) == ((64, 32, 1, 1), (1, 1, 1, 1), "128B")
    status, answer = judge(FLASHINFER)
    (finding,) = answer["findings"]
    assert status == 1 and "dimension 2 (0 is innermost), 2 B" in finding["message"]


@pytest.mark.parametrize(
    ("printed", "cause"),
    [
        (" 700", "an earlier kernel faulted"),
        (" due to an illegal memory access was encountered", "700 (an illegal"),
        (". device-side assert triggered", "an earlier kernel faulted"),
        (" invalid device context", "no live CUDA context"),
        (" 201", "no live CUDA context"),
        (" 999", "cannot find the driver's function"),
        (" 46", "status 46 is not about"),
        (" due to a new failure", "status 'a new failure' is not about"),
    ],
)
def test_any_status_but_invalid_value_clears_the_descriptor(judge, printed, cause):
    legal = FLASHINFER.replace("256 2 ", "256 8192 ")
    status, answer = judge(legal.replace(" due to invalid argument", printed))
    assert (status, rules(answer)) == (0, ["tma.status"])
    assert cause in answer["findings"][0]["message"]


def test_a_legal_descriptor_that_the_driver_called_invalid_gets_a_note(judge):
    status, answer = judge(FLASHINFER.replace("256 2 ", "256 8192 "))
    assert (status, rules(answer)) == (0, [])
    assert "aligned to 64 B" in answer["notes"][-1]


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("2025-03-13T08:15:02.113Z {}\n", "utf-8"),
        ("[rank3]: {}\r\n", "utf-8-sig"),
        ("\x1b[1;36m(Worker pid=71)\x1b[0m ERROR 03-13 08:15:02 [core.py:9] {}\x1b[0m\n", "utf-8"),
        ("server-1  | {}  \r\n", "utf-16"),
        ('{{"log":"{}\\n","stream":"stderr"}}\n', "utf-8"),
    ],
)
def test_a_log_reads_the_same_however_its_lines_are_dressed(judge, line, encoding):
    assert judge("".join(map(line.format, MIXED.splitlines())), encoding) == judge(MIXED)


def test_a_log_copied_from_a_web_page_has_spaces_that_do_not_break(judge):
    assert judge(MIXED.replace(" ", "\u00a0")) == judge(MIXED)


def test_common_words_around_a_dump_are_not_its_keys(judge):
    noise = "hidden dim 4096\nformat 3\nShape: 4 4\nshape=[2, 3] rank=0 fill=1\n"
    for dump in (NULL, FLASHINFER, TRITON):
        assert judge(noise + dump + noise) == judge(dump)


@pytest.mark.parametrize("dump", [NULL, FLASHINFER.split("\n", 2)[2], TRITON])
def test_two_dumps_are_refused_at_any_overlap(judge, dump):
    lines = dump.splitlines(True)
    for cut in range(1, len(lines)):
        status, said = judge("".join([*lines[:cut], lines[0], *lines[cut:], *lines[1:]]))
        assert status == 2 and "interleaved" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SOUND[SOUND.index("boxDim") :], "lacks its start"),
        (SOUND[: SOUND.rindex("boxDim")], "lacks its boxDim"),
        (FLASHINFER.replace("dim: 4", "dim: 5").replace(" 913", ""), "rank 5 needs more"),
        (TRITON.replace("padding=0", "padding=0 pixelsPerColumn=8"), "check im2col"),
    ],
)
def test_a_log_with_a_dump_that_cannot_be_judged_is_refused(judge, text, message):
    status, said = judge(text)
    assert status == 2 and message in said


def test_what_serves_one_descriptor_refuses_several(judge, command):
    judge(SOUND)
    assert "need one dump" in command("check run.log --picture box.png")[2]
    with pytest.raises(gpusim.InputError, match=r"several dumps.*line 15"):
        gpusim.parse_tensor_map(SOUND)


def test_standard_input_is_never_cut_short_in_silence(command, monkeypatch):
    log = SOUND + "\u2588" * 400_000 + "\n" + NULL
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(log.encode())))
    status, _, err = command("check -")
    assert status == 2 and "limit of 1 MiB" in err
