"""`gpusim profile` runs a script as it stands."""

import json

import pytest

from gpusim.cli import main

SCRIPT = """
import argparse
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=1)
parser.add_argument("--arch", default="")
parser.add_argument("--marked", action="store_true")
given = parser.parse_args()
if __name__ == "__main__":
    x = torch.ones(5 << 20, device="cuda")
    if given.marked:
        torch.cuda.profiler.start()
    for _ in range(given.steps):
        x.neg_()
    torch.cuda.profiler.stop() if given.marked else print(given.arch, x.sum().item())
    x.abs_()
"""


@pytest.fixture
def profile(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.py").write_text(SCRIPT)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as caught:
            main(["profile", *arguments])
        printed = capsys.readouterr()
        assert caught.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_a_script_gets_its_own_arguments(profile):
    result = json.loads(profile("job.py", "--steps", "3", "--json", "--arch", "h200"))
    assert result["arch"] == "h200"
    assert [x["op"] for x in result["launches"]].count("aten::neg_") == 3
    assert profile("job.py", "--", "--arch", "resnet").startswith("resnet ")


def test_a_script_can_mark_what_is_profiled(profile):
    result = json.loads(profile("--json", "job.py", "--marked", "--steps", "2"))
    assert [x["op"] for x in result["launches"]] == ["aten::neg_"] * 2


def test_a_value_can_be_supplied(profile):
    assert "job.py:16" in profile("job.py")
    printed = profile("job.py", "--value", "job.py:16=12.5")
    assert printed.startswith(" 12.5")
    assert "job.py:16" not in printed
    assert "did you mean 'job.py:16'" in profile("job.py", "--value", "job.py:61=1", status=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import torch\ntorch.ones(3, device='cuda')[7]", "bad.py, line 2: IndexError"),
        ("raise SystemExit(3)", "it exited with 3"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_scripts_failure_names_its_line(profile, tmp_path, text, message):
    (tmp_path / "bad.py").write_text(text)
    assert message in profile("bad.py", status=2)
