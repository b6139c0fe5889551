"""The manual's commands and examples run."""

import re
import shlex

import pytest
from support import ROOT

import gpusim
from gpusim.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def status(line):
    with pytest.raises(SystemExit) as caught:
        main(shlex.split(line, comments=True)[1:])
    return caught.value.code


@pages_with("sh")
def test_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("workloads", "validation"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    commands = [
        line
        for line in lines
        if re.match(r"gpusim (run|archs|calibrate|layout|check|compare|validate --arch h200)", line)
    ]
    assert commands
    assert [status(line) for line in commands] == [int("# fails" in line) for line in commands]


@pages_with("python")
def test_python_examples(page, capsys):
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), {})
        assert capsys.readouterr().out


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
