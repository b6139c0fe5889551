"""The manual's examples run, and print what the manual shows.

A page's code blocks are followed in order, in an empty folder:

- A block with `title="name"` is saved as that file.
- A `python` block is run, and must print something.
- In a `sh` block, each gpusim command must succeed, or exit with 1 if it is marked `# fails`.
- A `console` block also shows each command's output, in which `...` stands for anything.
"""

import importlib.util
import re
import runpy
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest
from support import ROOT, can_compile

from gpusim.cli import main

DOCS = ROOT / "docs"
WORKED = DOCS / "worked-studies.md"
FRAGMENTS = (DOCS / "architecture.md", DOCS / "contributing.md")
"""Their code belongs inside gpusim's source, and cannot run alone."""
NEED_A_CLONE = ("calibration.md", "profiles.md")
SLOW_PAGES = (
    "tutorial.md",
    "calibration.md",
    "policies.md",
    "decoder.md",
    "attention.md",
    "studies.md",
    "validation.md",
)
QUICK_STUDIES = ("batching",)
NEEDS_TORCH = re.compile(r"import torch|gpusim profile|block\.py|step\.json")
"""Such blocks are followed by `make test-torch`."""
TOO_SLOW = "gpusim validate --plot scatter.png"


class Block(NamedTuple):
    language: str
    title: str
    text: str


def blocks(page):
    found = re.findall(r'^```(\w*)(?: title="(.*?)")?.*?\n(.*?)^```', page.read_text(), re.M | re.S)
    return [Block(*parts) for parts in found]


def pages_with_examples():
    pages = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
    pages = [page for page in pages if page not in (WORKED, *FRAGMENTS)]
    return [x for x in pages if {b.language for b in blocks(x)} & {"python", "sh", "console"}]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Returns a function that runs a command line, checks its status, and gives its output."""

    def output(line):
        program, *arguments = shlex.split(line, comments=True)
        if program == "python":
            runpy.run_path(*arguments, run_name="__main__")
        else:
            with pytest.raises(SystemExit) as caught:
                main(arguments)
            assert caught.value.code == int("# fails" in line), line
        return capsys.readouterr().out

    return output


def is_shown(printed, shown):
    """Compares word for word, since the terminal's width decides where lines break."""
    pieces = (re.escape(" ".join(piece.split())) for piece in shown.split("..."))
    return bool(re.fullmatch(".*?".join(pieces), " ".join(printed.split())))


def follow(block, number, run):
    text = block.text.replace("\\\n", "")
    if block.title:
        Path(block.title).write_text(block.text)
    elif block.language == "python":
        Path(f"example_{number}.py").write_text(block.text)
        assert run(f"python example_{number}.py")
    elif block.language == "sh":
        for line in text.splitlines():
            if line.startswith("gpusim ") and line != TOO_SLOW:
                run(line)
    elif block.language == "console":
        for exchange in re.split(r"^\$ ", text, flags=re.M)[1:]:
            line, _, shown = exchange.partition("\n")
            printed = run(line)
            assert is_shown(printed, shown), f"$ {line}\n{printed}"


PAGES = [
    pytest.param(x, id=str(x.relative_to(ROOT)), marks=[pytest.mark.slow] * (x.name in SLOW_PAGES))
    for x in pages_with_examples()
]


@pytest.mark.parametrize("page", PAGES)
def test_a_page_can_be_followed(page, run):
    if any("triton" in block.text for block in blocks(page)):
        pytest.importorskip("triton")
    if not all(can_compile(block.text) for block in blocks(page)):
        pytest.skip("a compiler that it uses is not installed")
    if page.name in NEED_A_CLONE:
        for folder in ("workloads", "validation"):
            Path(folder).symlink_to(ROOT / folder)
    for number, block in enumerate(blocks(page)):
        if importlib.util.find_spec("torch") or not NEEDS_TORCH.search(block.text):
            follow(block, number, run)


@pytest.mark.parametrize("shown", ["took 2 us", "took 1 us", "... 2 us ...", "bound ... took ..."])
def test_other_output_than_the_shown_is_noticed(shown):
    assert is_shown("took 1 us\nbound by L2", "took  1 us ... L2")
    assert not is_shown("took 1 us\nbound by L2", shown)


@pytest.mark.parametrize("page", [ROOT / "README.md", DOCS / "tutorial.md"], ids=lambda x: x.name)
def test_the_first_examples_import_nothing_from_the_clone(page):
    code = "".join(block.text for block in blocks(page) if block.language == "python")
    others = {"torch"} if page.name == "README.md" else set()
    assert set(re.findall(r"^(?:from|import) (\w+)", code, re.M)) == {"gpusim", "triton", *others}


def worked_studies():
    for section in WORKED.read_text().split("\n## ")[1:]:
        name = re.search(r"gpusim sweep (\w+)", section)[1]
        marks = [] if name in QUICK_STUDIES else [pytest.mark.slow]
        yield pytest.param(section, id=name, marks=marks)


@pytest.mark.parametrize("section", list(worked_studies()))
def test_a_worked_study_gives_the_figures_that_it_quotes(section, run):
    printed = run(re.search(r"gpusim sweep .*", section)[0])
    quoted = re.findall(r"([\d.]+)\sµs", section)
    assert quoted
    assert [x for x in quoted if f" {x} us" not in printed] == []
