"""The launches that are built for CuTe DSL equal those that were recorded on an H100."""

import importlib.metadata

import pytest
from support import ROOT, measured

pytest.importorskip("cutlass")
pytest.importorskip("torch")

RECORDED = {row["id"]: row["recorded"] for row in measured("languages_cute")}
RECORDED_WITH = {"nvidia-cutlass-dsl": "4.9.1"}
QUACK, FLASH = {"quack-kernels": "0.6.5"}, {"flash-attn-4": "4.0.0b43"}
LIBRARIES = {"quack": QUACK, "attention": FLASH, "paged": FLASH}
QUICK = (
    "gemm-2048x3072x1024x3",
    "transpose-2048x2048",
    "gather-50000x4096x1024",
    "quack_softmax-256x131072",
)
CASES = [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in RECORDED]


@pytest.mark.parametrize("case", CASES)
def test_a_launch_equals_the_recorded_one(case, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "validation" / "languages")
    from comparing import captured, differences

    needed = RECORDED_WITH | LIBRARIES.get(case.replace("-", "_").partition("_")[0], {})
    for name, version in needed.items():
        if [x.version for x in importlib.metadata.distributions(name=name)][:1] != [version]:
            pytest.skip(f"it was recorded with {name} {version}")
    assert differences(captured("cute", case), RECORDED[case]) == []
