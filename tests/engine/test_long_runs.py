"""Runs that are endless or very long: they are found, report their progress, and can be stopped."""

import signal

import pytest
from support import findings

import gpusim
from gpusim.engine import compile_engine
from gpusim.engine.chip import device


def looping(statements, trips=None, ctas=1):
    """A loop that counts in so many statements, for ever unless `trips` is given."""
    k = gpusim.Kernel("looping", ctas)
    count = k.var(0)
    with k.while_(lambda: count != (-1 if trips is None else trips * statements)):
        for _ in range(statements):
            count += 1
    return k


@pytest.mark.parametrize("statements", [1, 100])
def test_the_search_for_a_loops_end_is_bounded_by_instructions(monkeypatch, statements):
    monkeypatch.setattr(device, "MAX_STEPS", 1_000_000)
    (finding,) = findings(looping(statements))
    trips = int(finding.message.split()[-2].replace(",", ""))
    assert finding.rule == "endless-loop"
    assert 100_000 < trips * statements <= 1_000_000


def test_max_trips_alone_decides_once_it_is_given(monkeypatch):
    monkeypatch.setattr(device, "MAX_STEPS", 1_000)
    assert findings(looping(100, trips=10_000))[0].rule == "endless-loop"
    assert gpusim.simulate(looping(100, trips=10_000), max_trips=10_000).time_us > 0


def test_a_signal_stops_the_search_for_a_loops_end():
    """Without that, the search would reach its limit and report the loop."""

    def interrupt(*_):
        raise KeyboardInterrupt

    compile_engine()
    gpu = gpusim.Device("h100", max_trips=1_000_000_000)
    launch = gpu.stream().launch(looping(1))
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
            gpu.env.run(launch)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert gpu._storage["fault"]["code"][0] == 0


def test_a_few_costly_events_are_watched_too_and_give_the_same_time():
    kernel = looping(10, trips=40_000, ctas=32)
    told = []
    gpu = gpusim.Device("h100")
    gpu._watcher = lambda elapsed_ps, *_: told.append(elapsed_ps)
    paused = gpu.env.run(gpu.stream().launch(kernel))
    assert len(set(told)) > 1
    assert paused.time_us == gpusim.simulate(kernel, stepping=True).time_us
