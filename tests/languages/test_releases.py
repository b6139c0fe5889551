"""The messages for a compiler that is missing, or of another release. They need no compiler."""

import importlib.metadata
from pathlib import Path

import pytest

import gpusim
from gpusim.frontends.languages.releases import COMPILERS, TILELANG

each_compiler = pytest.mark.parametrize("compiler", COMPILERS, ids=lambda x: x.extra)


def failing_file(folder, compiler):
    path = Path(folder, "kernel.py")
    path.write_text(f"raise ImportError('no such name')\nfrom {compiler.module}.part import name\n")
    return path


@each_compiler
def test_a_file_that_fails_is_told_the_supported_releases(compiler, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "0.0.7")
    with pytest.raises(gpusim.InputError, match="line 1: ImportError") as caught:
        gpusim.load_workload(failing_file(tmp_path, compiler))
    assert f"0.0.7 is not supported; gpusim works with {compiler.releases[0]}, " in str(
        caught.value
    )


@each_compiler
def test_a_missing_compiler_names_its_extra(compiler, tmp_path, monkeypatch):
    def version(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    with pytest.raises(gpusim.InputError, match=rf"gpusim\[{compiler.extra}\]"):
        gpusim.load_workload(failing_file(tmp_path, compiler))
    with pytest.raises(gpusim.InputError, match=rf"gpusim\[{compiler.extra}\]"):
        getattr(gpusim, f"from_{compiler.extra}")(print, 1)


def test_a_release_is_matched_by_whole_numbers(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "0.1.16.post1")
    TILELANG.require()
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "0.1.160")
    with pytest.raises(gpusim.InputError, match="not supported"):
        TILELANG.require()
