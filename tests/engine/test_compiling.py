"""The engine's cache. No test here waits for a real compilation."""

import os
import signal
import subprocess
import sys

import pytest
from support import ROOT

from gpusim import GpusimError
from gpusim.engine.chip import compiling
from gpusim.support.files import text

CODE = os.urandom(20_000)


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Give the engine an empty cache and a compiler that only counts its runs."""
    made = []
    monkeypatch.setenv("GPUSIM_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "_compiled_apart", lambda: made.append(CODE) or CODE)
    return made


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[:-1], lambda x: x[:4096] + bytes(4096) + x[8192:]],
    ids=["empty", "cut short", "zeroed"],
)
def test_a_damaged_engine_is_compiled_again_and_once(compilations, tmp_path, damage):
    compiling.machine_code()
    (stored,) = (tmp_path / "engines").iterdir()
    stored.write_bytes(damage(stored.read_bytes()))
    assert [compiling.machine_code(), compiling.machine_code()] == [CODE, CODE]
    assert len(compilations) == 2


def test_an_engine_in_a_read_only_cache_is_used(compilations, monkeypatch, capsys):
    compiling.machine_code()
    capsys.readouterr()
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not bind root.
    monkeypatch.delattr(text, "write_atomically")
    assert compiling.machine_code() == CODE
    assert (len(compilations), capsys.readouterr().err) == (1, "")


def test_a_cache_that_cannot_be_written_costs_only_a_warning(compilations, tmp_path, capsys):
    (tmp_path / "engines").touch()
    assert compiling.machine_code() == CODE
    assert "set GPUSIM_CACHE_DIR" in capsys.readouterr().err


def test_a_failed_compilation_is_reported_and_not_stored(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUSIM_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "__name__", "no_such_module")
    with pytest.raises(GpusimError, match=r"(?s)ended with status 1.*no_such_module"):
        compiling.machine_code()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_ctrl_c_stops_the_first_compilation(tmp_path):
    command = [sys.executable, "-m", "gpusim", "run", "copy", "count=1"]
    environment = os.environ | {"GPUSIM_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment, cwd=ROOT) as process:
        assert b"compiling the engine" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.stderr.read() and process.wait() == 130
    assert not list(tmp_path.iterdir())
