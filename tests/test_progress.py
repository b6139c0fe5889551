"""Progress bars."""

from types import SimpleNamespace

import pytest

import gpusim
from gpusim.engine.chip import device, method
from gpusim.support import progress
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


@pytest.mark.parametrize(
    ("total", "lines"),
    [
        (3600, ["10 of 3,600 done in 0:00:10, about 0:59:50 to go", "20 of", "40 of"]),
        (None, ["40 done in 0:00:40, no estimate yet"]),
        (39, []),
    ],
)
def test_long_work_says_how_long_where_no_bar_is_drawn(monkeypatch, capsys, total, lines):
    clock = SimpleNamespace(monotonic=lambda: second)
    second = 0
    monkeypatch.delenv("FORCE_COLOR")
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr("rich.console.monotonic", clock.monotonic)
    with progress_bar("counting") as advance:
        for second in range(1, min(total or 50, 50)):
            advance(second, total)
    said = capsys.readouterr().err.splitlines()
    assert len(said) == len(lines)
    assert all(x.startswith(f"gpusim: counting: {y}") for x, y in zip(said, lines, strict=True))
