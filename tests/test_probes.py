"""The probe runner, with stand-ins for the GPU's tools."""

import json
import os

import pytest

from gpusim import InputError
from gpusim.calibration.probes import PROBES, run_probes

NVCC = """
case "$*" in
  --version) echo "release 13.0, V13.0.88" ;;
  *pipes.cu*) echo "wgmma is not supported" >&2; exit 1 ;;
  *) for out; do :; done; printf '#!/bin/sh\\necho "{}"\\n' > "$out"; chmod +x "$out" ;;
esac
"""


def test_a_probe_that_does_not_build_is_recorded_and_the_others_run(tmp_path, monkeypatch):
    for name, script in {"nvcc": NVCC, "nvidia-smi": "echo 'NVIDIA A100, 8.0, 580.1'"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    manifest = run_probes(tmp_path / "out")
    assert manifest == json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert (manifest["gpu"]["driver_version"], "sm_80" in manifest["nvcc"]) == ("580.1", True)
    assert "wgmma" in manifest["probes"]["pipes"]["failed"]
    assert {path.stem for path in (tmp_path / "out").glob("*.jsonl")} == set(PROBES) - {"pipes"}


def test_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="need an NVIDIA GPU"):
        run_probes(tmp_path / "out")
