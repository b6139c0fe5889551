"""The rule for the built-in kernels' scalar code has the counts of compiled code."""

import runpy

import pytest
from support import ROOT

import gpusim

pytest.importorskip("cuda.bindings")


def test_the_arch_file_has_what_the_script_counts():
    counts = runpy.run_path(ROOT / "validation" / "scalar_code.py")["counts"]()
    issue = gpusim.load_arch("h100").issue
    assert {key: getattr(issue, key) for key in counts} == pytest.approx(counts, rel=0.1)
