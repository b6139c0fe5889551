"""What the Triton front end does where Triton itself is missing."""

import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support import ROOT

import gpusim
from gpusim.frontends.triton.launch.compiler import import_triton


@pytest.mark.parametrize(("platform", "fix"), [("linux", "pip install"), ("darwin", "needs Linux")])
def test_the_advice_suits_the_platform(monkeypatch, platform, fix):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(gpusim.InputError, match=fix):
        import_triton()


def test_no_extra_asks_for_triton_on_macos():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = [Requirement(x) for extra in project["optional-dependencies"].values() for x in extra]
    markers = [need.marker for need in needs if need.name == "triton"]
    assert markers and all(x and not x.evaluate({"sys_platform": "darwin"}) for x in markers)


@pytest.mark.parametrize("opening", ["!tt.ptr<", "tensor<1x", "!tt.tensordesc<"])
def test_a_deeply_nested_type_is_refused(tmp_path, opening):
    (tmp_path / "k.ttgir").write_text(
        'module attributes {ttg.target = "cuda:90"} {\n'
        f"tt.func public @k(%a: {opening * 3000}f32{'>' * 3000}) {{\ntt.return\n}}\n}}"
    )
    with pytest.raises(gpusim.InputError, match="line 2: types nest over 32 deep"):
        gpusim.load_workload(tmp_path / "k.ttgir", grid=1)
