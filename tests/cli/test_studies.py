"""sweep, tune, sensitivity and diff from the command line."""

import json
from pathlib import Path

import pandas as pd
import pytest

import gpusim
from gpusim.cli.spaces import grid_of

GEMM = "gemm m=256 n=256 k=512"


def test_the_notation_for_values():
    given = ["a=2..4,8", "b=64..192:64", "c=x,true,1.5", "lengths=12,7", "buckets=[1,2],[3]"]
    assert grid_of(given, ["gpc.sms=16,18", "l2.ways=2x,8"]) == {
        "a": [2, 3, 4, 8],
        "b": [64, 128, 192],
        "c": ["x", True, 1.5],
        "lengths": [[12, 7]],
        "buckets": [[1, 2], [3]],
        "gpc.sms": [[16, 18]],
        "l2.ways": ["2x", 8],
    }


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_table_holds_every_row(command, kind):
    status, out, _ = command(
        f"sweep {GEMM} stages=2,99 --set l2.ways=2x,8 --arch h100,b200 --out t.{kind}"
    )
    assert status == 0 and out.startswith("Fastest of 8 points") and "Illegal: 4 points" in out
    saved = getattr(pd, f"read_{kind}")(f"t.{kind}")
    work = gpusim.workload("gemm", m=256, n=256, k=512)
    frame = gpusim.sweep(work, ["h100", "b200"], {"stages": [2, 99], "l2.ways": ["2x", 8]})
    assert list(saved["time_us"]) == pytest.approx(list(frame["time_us"]), nan_ok=True)
    assert list(saved["error"].dropna()) == list(frame["error"].dropna())


def test_a_users_text_stays_text(command):
    command(f"sweep {GEMM} 'load=tma,=1+1,$\\frac$' --out t.csv --plot p.svg")
    assert list(pd.read_csv("t.csv")["load"]) == ["tma", "'=1+1", "$\\frac$"]
    assert "$\\frac$" in Path("p.svg").read_text()


def test_a_study_file_and_flags_that_change_it(command, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "lengths.csv").write_text("40\n9\n")
    (tmp_path / "in" / "study.toml").write_text(
        'workload = "ragged_attention"\narch = ["h100", "b200"]\n'
        '[parameters]\nlengths = "lengths.csv"\nhbm.latency_ns = 200\n'
        '[[sweep]]\nbatching = ["padded", "packed"]\n[[sweep]]\ncausal = false\n'
    )
    rows = json.loads(command("sweep in/study.toml --json")[1])
    assert [(x["arch"], x["batching"], x["causal"]) for x in rows][3:] == [
        ("b200", "packed", None),
        ("h100", None, False),
        ("b200", None, False),
    ]
    work = gpusim.workload("ragged_attention", lengths=[40, 9], batching="padded")
    arch = gpusim.load_arch("h100", {"hbm.latency_ns": 200})
    assert rows[0]["time_us"] == gpusim.simulate(work, arch).time_us
    rows = json.loads(command("sweep in/study.toml batching=packed --arch h200 --json")[1])
    assert [x["arch"] for x in rows] == ["h200"] * 2
    assert "run it with gpusim sweep" in command("run in/study.toml")[2]


def test_lines_and_heat_maps_show_the_frame():
    work = gpusim.workload("gemm", m=256, n=256, k=512)
    frame = gpusim.sweep(work, "h100", {"stages": [4, 2, 99], "block_n": [64, 128]})
    (axes,) = gpusim.plot_sweep(frame).axes
    narrow = frame[frame["block_n"] == 64].sort_values("stages")
    assert list(axes.lines[0].get_xdata()) == [2, 4, 99]
    assert list(axes.lines[0].get_ydata()[:2]) == list(narrow["time_us"][:2])
    axes = gpusim.plot_sweep(frame, y="cycles", heat_map=True).axes[0]
    assert list(axes.images[0].get_array()[0][:2]) == list(narrow["cycles"][:2])
    assert [x.get_text() for x in axes.texts].count("illegal") == 2


def test_no_legal_point_is_an_error_finding(command):
    status, out, _ = command(f"sweep {GEMM} stages=98,99")
    assert status == 1 and out.startswith("No point is legal") and "shared memory" in out


def test_json_of_the_other_studies(command):
    tuned = json.loads(command(f"tune {GEMM} stages=2,4 --json --out t.csv")[1])
    assert tuned["time_us"] == tuned["ranked"][0]["time_us"] and len(pd.read_csv("t.csv")) == 2
    levers = json.loads(command("sensitivity copy count=64 --json")[1])["levers"]
    assert levers[0]["lever"] == "launch overhead"
    for stages in (2, 4):
        Path(f"{stages}.json").write_text(command(f"run {GEMM} stages={stages} --json")[1])
    assert command("diff 2.json 4.json") == command(f"diff {GEMM} stages=2,4")
    assert json.loads(command("diff 2.json 4.json --json")[1])["inputs"][0]["name"] == "stages"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"sweep {GEMM} stages=2,,3", "commas"),
        (f"sweep {GEMM} stages=6..2", "must hold 1 to"),
        (f"sweep {GEMM} stages=1..999999999", "must hold 1 to"),
        (f"sweep {GEMM} --set stages=2", "unknown arch key"),
        (f"sweep {GEMM} stages=2,3 --out t.xlsx", ".csv, .parquet"),
        (f"sweep {GEMM} stages=2,3 --plot no/p.png", "folder does not exist"),
        (f"sweep {GEMM} stages=2,3 --heat-map p.png", "two parameters must vary"),
        (f"sweep {GEMM} stages=2,3 --show dram_bytes", "did you mean"),
        (f"sweep {GEMM} --jobs 2 --scheduler x", "jobs or a scheduler"),
        (f"run {GEMM} --set gpc.sms=2x", "no single number"),
        (f"run {GEMM} --fast --timeline t.json", "keeps no timeline"),
        (f"sensitivity {GEMM} --factor 1", "factor must be"),
        (f"diff {GEMM} stages=2,3,4", "two values"),
        ("diff a.json b.json", "cannot read a.json"),
    ],
)
def test_bad_input(command, line, message):
    status, _, said = command(line)
    assert status == 2 and message in said
