"""Progress bars."""

import pytest

import gpusim
from gpusim.engine.chip import device, method
from gpusim.support.progress import progress_bar


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")


def test_only_the_outermost_bar_is_drawn(capsys):
    with progress_bar("outer"), progress_bar("inner") as advance:
        advance(1, 2)
    drawn = capsys.readouterr().err
    assert "outer" in drawn and "inner" not in drawn


def test_a_simulation_shows_a_bar_only_once_it_has_lasted(monkeypatch, capsys):
    monkeypatch.setattr(device, "_EVENTS_PER_CALL", 1 << 10)
    for seconds, is_drawn in ((3600, False), (0, True)):
        monkeypatch.setattr(method, "BRIEF_SECONDS", seconds)
        gpusim.simulate(gpusim.workload("copy", count=1 << 18))
        assert ("simulating the CTAs of copy" in capsys.readouterr().err) == is_drawn
