"""Answers a program that times its own launches, as autotuners and CUDA events do."""

from collections.abc import Callable

from gpusim.capturing.recorder import Recorder
from gpusim.engine import Simulation
from gpusim.kernels.programs.program import Program
from gpusim.kernels.programs.recording import Recording
from gpusim.results.program import ProgramResult

_TRIAL_EVENTS = 2_000_000
"""An autotuner's launch is cut down to about so many events, which take a second or so."""
_PENALTY = 1000


def trial_ms(recorder: Recorder, function: Callable[[], object]) -> float:
    """Return the milliseconds of one call from cold caches, as `do_bench` would measure them."""
    with recorder.trial() as take:
        function()
    result = _run(Simulation(recorder.arch, most_events=_TRIAL_EVENTS), take.finished("trial"))
    # The time of an unmodelled launch is far too short, and must not win.
    return result.time_us / 1e3 * (_PENALTY if result.unmodelled else 1)


def elapsed_ms(recorder: Recorder, recording: Recording) -> float:
    return _run(Simulation(recorder.arch, "warm"), recording).graph_time_us / 1e3


def _run(how: Simulation, recording: Recording) -> ProgramResult:
    result = how.run(Program._of(recording))
    assert isinstance(result, ProgramResult)
    return result
