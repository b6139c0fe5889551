"""The manual's reference pages agree with the code, and its links lead somewhere."""

import re
from typing import get_args

import pytest
from pydantic import BaseModel
from support import ROOT

import gpusim

DOCS = ROOT / "docs"


def documented_fields():
    """Returns, for each op and object of the trace format, whether each field is required."""
    found = {}
    for line in (DOCS / "trace-format.md").read_text().splitlines():
        if line.startswith("| `"):
            names, fields = line.split("|")[1:3]
            required = {name: bool(bold) for bold, name in re.findall(r"(\*\*)?`(\w+)`", fields)}
            found |= dict.fromkeys(re.findall(r"`(\w+)`", names), required)
    return found


def actual_fields(kind):
    """Returns the same for a type, and for every type that it holds."""
    found = {}
    held = get_args(kind)
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = kind.model_fields
        names = get_args(fields["op"].annotation) if "op" in fields else [kind.__name__]
        own = {name for name, x in fields.items() if not x.exclude} - {"op", "source"}
        found = {name: {x: fields[x].is_required() for x in own} for name in names}
        held = [field.annotation for name, field in fields.items() if name != "machine_code"]
    for inner in held:
        found |= actual_fields(inner)
    return found


def test_the_trace_format_lists_every_op_and_field():
    assert documented_fields() == actual_fields(gpusim.Trace)


def test_the_api_reference_has_each_public_name_once():
    text = "".join(page.read_text() for page in (DOCS / "api").glob("*.md"))
    assert sorted(re.findall(r"^::: gpusim\.(\w+)$", text, re.M)) == sorted(gpusim.__all__)


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    """The links within the manual are checked when the site is built."""
    prose = re.sub("```.*?```", "", (ROOT / "README.md").read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    linked = {ROOT / target for target in targets}
    assert [path for path in linked if not path.exists()] == []
    assert set(DOCS.glob("*.md")) - linked == {DOCS / "index.md", DOCS / "changelog.md"}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda x: x.name
)
def test_the_files_that_a_page_names_exist(page):
    folders = "archs|benchmarks|gpusim|tests|traces|validation|workloads"
    named = re.findall(rf"`((?:{folders})/[\w./]*)`", page.read_text())
    real = [path for path in named if "NAME" not in path]
    assert [path for path in real if not (ROOT / path).exists()] == []
