"""No import cycle between modules, not even one hidden in a function or behind TYPE_CHECKING."""

import graphlib
import re
import tomllib

import grimp
import pytest
from support import ROOT


def declared_exceptions():
    """Return the patterns of the imports that the contracts in pyproject.toml allow by name."""
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    return [line for each in contracts["contracts"] for line in each.get("ignored_imports", ())]


@pytest.fixture
def graph():
    return grimp.build_graph("gpusim", cache_dir=None)


def test_no_modules_import_each_other_in_a_cycle(graph):
    for pattern in declared_exceptions():
        for found in graph.find_matching_direct_imports(import_expression=pattern):
            graph.remove_import(**found)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_only_the_command_line_uses_the_lazy_public_names(graph):
    """They lead to every layer, by imports that no tool sees."""
    importers = graph.find_modules_that_directly_import("gpusim")
    assert {name.split(".")[1] for name in importers} == {"cli"}


def test_no_module_of_gpusim_is_imported_by_a_string():
    by_string = re.compile(r"(import_module|__import__)\(\s*f?[\"'](gpusim|\.)")
    sources = (ROOT / "gpusim").rglob("*.py")
    assert [path for path in sources if by_string.search(path.read_text())] == []
