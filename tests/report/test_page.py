import html
import json
import re
import threading

import pytest
from support import HBM_READ, ROOT, h100_with, run

import gpusim
from gpusim.cli import main
from gpusim.report import result_tables
from gpusim.report.page import banks, findings
from gpusim.support.text.words import duration, percent, scaled


def text(markup):
    """What a reader sees, with single spaces."""
    shown = re.sub(r"<(script|style).*?</\1>", "", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", shown)).split())


def section(page, name):
    return text(re.search(rf'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1])


def pipelines(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])


def command(*arguments):
    with pytest.raises(SystemExit) as caught:
        main(["run", *map(str, arguments)])
    return caught.value.code


def test_the_verdict_comes_first_and_the_tables_are_the_terminals(buckets):
    page = text(buckets.to_html().partition("<body>")[2])
    time = f"{duration(buckets.time_us)} estimated, {buckets.cycles:,} cycles"
    assert page.startswith(
        f"ragged_attention on {buckets.arch.title} {time} {buckets.bottleneck} "
        f"Accuracy: {buckets.accuracy}."
    )
    terminal = " ".join(str(buckets).split())
    for table in (result_tables.launches(buckets), result_tables.tensors(buckets)):
        cells = " ".join(str(cell) for row in table.rows for cell in row)
        assert cells in page and cells in terminal
    assert f"{HBM_READ} {buckets.counters[HBM_READ]:,}" in page
    assert all(
        x.code in page for x in buckets.source_lines if x.share > 0.01 and "  " not in x.code
    )


@pytest.mark.parametrize(
    ("arch", "links"),
    [
        ("h100", ["SM links", "GPC links", "HBM"]),
        ("b200", ["SM links", "GPC links", "HBM"]),
        ("rtx5090", ["SM links", "GPC links", "HBM"]),
        ("mi300x", ["SM links", "GPC links", "L2 fabric", "HBM"]),
    ],
)
def test_the_chart_has_each_unit_and_the_bytes_of_each_link(gemm, arch, links):
    result = gemm(arch)
    page = result.to_html()
    chart = section(page, "memory")
    assert re.findall(r'class="link [^>]*data-unit="(.*?)"', page) == links
    for unit in result.units:
        shown = f"{unit.name} {percent(unit.utilisation)}"
        if unit.name in links:
            shown += f" {scaled(unit.read_bytes)} read {scaled(unit.written_bytes)} written"
        assert (shown in chart) != (arch == "rtx5090" and unit.name == "L2 fabric")
        assert unit.hit_rate is None or f"{percent(unit.hit_rate)} hit rate" in chart


def test_private_partitions_have_their_fabric_behind_l2():
    page = run("copy", h100_with(l2__sharing="private"), count=4096).to_html()
    assert re.findall(r'class="link [^>]*data-unit="(.*?)"', page)[2:] == ["L2 fabric", "HBM"]


def test_the_roofline_has_the_peak_of_the_dtype_at_the_clock_that_ran():
    arch = h100_with(clock__pinned_mhz=1000)
    for dtype, per_cycle in (("bf16", 4096), ("fp8", 8192)):
        result = run("gemm", arch, m=512, n=512, k=512, dtype=dtype)
        line, units = result.roofline, {unit.name: unit for unit in result.units}
        assert (line.dtypes, line.sm_mhz) == ((dtype,), pytest.approx(1000))
        assert line.peak_flops_per_second == pytest.approx(132 * per_cycle * 1e9)
        reached = line.flops_per_second / line.peak_flops_per_second
        assert reached == pytest.approx(units["tensor cores"].utilisation * line.reachable)
        hbm = line.levels[0]
        assert hbm.bytes_per_second / hbm.peak_bytes_per_second == pytest.approx(
            units["HBM"].utilisation
        )
        assert hbm.intensity * hbm.moved_bytes == pytest.approx(2 * 512**3)
        assert scaled(line.peak_flops_per_second, "FLOP/s") in section(result.to_html(), "roofline")


def test_the_roofline_names_the_lowest_roof():
    assert run("paged_attention", lengths=[512]).roofline.limit.name == "HBM"
    assert run("gemm", m=2048, n=2048, k=1024).roofline.limit is None


def test_a_roofline_without_flops_or_without_bytes(conflicted):
    assert "no tensor-core FLOPs" in section(conflicted.to_html(), "roofline")
    warm = run("gemm", cache="warm", m=256, n=256, k=256)
    assert warm.roofline.levels[0].moved_bytes == 0
    assert warm.to_html().count("<circle") == 1


def test_bank_conflicts_are_mapped_worst_first_and_found(conflicted):
    worst, other = conflicted.shared_accesses
    counter = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum"
    assert (worst.conflicts, other.conflicts) == (conflicted.counters[counter], 0)
    assert [len(words) for words in banks.stacks(worst.worst)] == [32] + [0] * 31
    page = conflicted.to_html()
    assert re.findall(r"\d+-way", section(page, "banks")) == ["32-way", "1-way"]
    (finding,) = gpusim.check(conflicted.traces)
    assert f"{finding.message} Fix: {finding.fix}" in section(page, "findings")


def test_every_span_is_on_the_page(buckets):
    drawn = {x["number"]: x for x in pipelines(buckets.to_html())}
    for number, timeline in enumerate(buckets.timeline, 1):
        rows = [row for x in drawn[number]["slots"] for lane in x["lanes"] for row in lane["rows"]]
        lengths = sorted(length for row in rows for length in row[3::4])
        expected = sorted(1e3 * (x.end_us - x.start_us) for x in timeline.spans)
        assert lengths == pytest.approx(expected, abs=1.01)


def test_many_launches_make_a_small_page(endless_record):
    page = gpusim.simulate([endless_record.trace()] * 8).to_html()
    assert len(page) < 1_000_000
    assert "the 5 longest of 8 launches" in section(page, "timeline")


def test_a_slow_or_refusing_checker_leaves_the_rest(conflicted, monkeypatch):
    def refuse(*_):
        raise gpusim.InputError("too large")

    monkeypatch.setattr(findings, "check", refuse)
    assert "Not checked: the checker stopped: too large" in text(conflicted.to_html())
    released = threading.Event()
    monkeypatch.setattr(findings, "check", lambda *_: released.wait())
    monkeypatch.setattr(findings, "PATIENCE_SECONDS", 0.01)
    page = text(conflicted.to_html())
    released.set()
    assert "Not checked: the checker needs more than" in page and conflicted.bottleneck in page


def test_names_stay_text(hostile):
    for markup in (hostile.to_html(), hostile._repr_html_()):
        assert "<img" not in markup and "<!--" not in markup
        assert hostile.workload in text(markup)
    assert pipelines(hostile.to_html())[0]["kernel"] == hostile.workload


def test_a_notebook_gets_no_script_and_no_check(gemm, monkeypatch):
    monkeypatch.setattr("gpusim.report.page.checked", pytest.fail)
    fragment = gemm()._repr_html_()
    assert "<script" not in fragment
    assert gemm().bottleneck in text(fragment) and gemm().accuracy in text(fragment)


def test_nothing_launched():
    result = gpusim.simulate([])
    assert all("There is no work" in x for x in (result.to_html(), result._repr_html_()))


def test_a_device_without_a_timeline(tmp_path):
    device = gpusim.Device("h100")
    result = device.env.run(device.stream().launch(gpusim.workload("copy", count=64)))
    assert "kept no timeline" in section(result.to_html(), "timeline")
    with pytest.raises(gpusim.InputError, match="timeline=True"):
        result.save_timeline(tmp_path / "out.json")


def test_the_command_writes_the_same_bytes_and_keeps_json_clean(tmp_path, capsys):
    page, events = tmp_path / "out.html", tmp_path / "out.json"
    assert command("copy", "count=4096", "--json", "--report", page, "--timeline", events) == 0
    out, err = capsys.readouterr()
    result = run("copy", count=4096)
    assert json.loads(out) == result.to_dict()
    assert err == f"Timeline: {events}\nReport: {page}\n"
    assert page.read_text("utf-8") == result.to_html()


def test_a_deadlock_gets_a_page_of_findings(tmp_path):
    page = tmp_path / "out.html"
    assert command(ROOT / "workloads" / "deadlock.py", "--report", page) == 1
    assert "Fix: expect 16,384 B less" in section(page.read_text("utf-8"), "findings")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--report kernel.py", "end its name in .html"),
        ("--report missing/out.html", "folder does not exist"),
        ("--report folder.html", "it is a folder"),
        ("--timeline out.html", "end its name in .json"),
        ("--timeline out.json --save-trace ./out.json", "would replace the trace"),
    ],
)
def test_a_bad_path_is_refused_before_the_run(options, complaint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gpusim, "simulate", pytest.fail)
    (tmp_path / "folder.html").mkdir()
    assert command("copy", "count=64", *options.split()) == 2
    assert complaint in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["folder.html"]
