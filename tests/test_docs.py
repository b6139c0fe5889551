"""The manual's commands and examples run."""

import re
import shlex

import pytest
from support import ROOT

import gpusim
from gpusim.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WORKED = ROOT / "docs" / "worked-studies.md"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("workloads", "validation"):
        (tmp_path / folder).symlink_to(ROOT / folder)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language) and page != WORKED]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def status(line):
    with pytest.raises(SystemExit) as caught:
        main(shlex.split(line, comments=True)[1:])
    return caught.value.code


@pages_with("sh")
def test_commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    needs_no_card = r"gpusim (?!probe|validate)|gpusim validate --arch h200"
    commands = [line for line in lines if re.match(needs_no_card, line)]
    assert commands
    assert [status(line) for line in commands] == [int("# fails" in line) for line in commands]


@pages_with("python")
def test_python_examples(page, capsys):
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), {})
        assert capsys.readouterr().out


@pytest.mark.parametrize("section", WORKED.read_text().split("\n## ")[1:], ids=lambda x: x[:16])
def test_a_worked_study_gives_the_figures_that_it_quotes(section, capsys):
    assert status(re.search(r"gpusim sweep .*", section)[0]) == 0
    printed, quoted = capsys.readouterr().out, re.findall(r"([\d.]+)\sµs", section)
    assert quoted and [x for x in quoted if f" {x} us" not in printed] == []


def test_the_example_study(tmp_path, capsys):
    (text,) = blocks(ROOT / "docs" / "studies.md", "toml")
    (tmp_path / "study.toml").write_text(text)
    assert status("gpusim sweep study.toml") == 0
    assert "Fastest for arch=b200" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists()
        titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in (re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles)


def test_the_example_arch_file(tmp_path):
    (text,) = blocks(ROOT / "docs" / "gpus.md", "toml")
    (tmp_path / "mine.toml").write_text(text)
    result = gpusim.simulate(gpusim.workload("copy", count=64), tmp_path / "mine.toml")
    assert "L3" in [unit.name for unit in result.units]


def test_the_readme_shows_what_the_first_command_prints(capsys):
    status("gpusim run gemm m=4096 n=4096 k=4096")
    printed = " ".join(capsys.readouterr().out.split())
    (sample,) = blocks(ROOT / "README.md", "text")
    for line in sample.replace("...", "").splitlines():
        assert " ".join(line.split()) in printed
