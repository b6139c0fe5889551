"""Simulates many measured launches, on several cores."""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple, Self

from pydantic import ValidationError

from gpusim.arch import Arch
from gpusim.calibration.compiled import WORKLOAD, compiled_workload
from gpusim.calibration.measurements import Measurement
from gpusim.calibration.published import TABLES
from gpusim.calibration.replays import REPLAYS
from gpusim.diagnostics import GpusimError
from gpusim.files.validation import invalid
from gpusim.kernels import workload
from gpusim.results.accuracy import TIME


class Run(NamedTuple):
    counters: dict[str, float]
    error: str = ""


class Runner:
    """`jobs=None` uses every core. The workers last until the `with` block ends."""

    def __init__(self, jobs: int | None) -> None:
        self._jobs = jobs or os.cpu_count() or 1
        self._pool: ProcessPoolExecutor | None = None

    def __enter__(self) -> Self:
        from gpusim.engine.loop import entry_points

        entry_points()  # compile once, before the workers look for it
        if self._jobs > 1:
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self._jobs, context, _leave_interrupts_to_the_parent)
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def __call__(self, rows: Sequence[Measurement], archs: Sequence[Arch]) -> Iterator[Run]:
        if self._pool and len(rows) > 1:
            return self._pool.map(_run, rows, archs)
        return map(_run, rows, archs)


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _run(row: Measurement, arch: Arch) -> Run:
    from gpusim.engine import simulate

    try:
        if table := TABLES.get(row.workload):
            return Run(table.model_validate(row.params).simulated(arch))
        if row.workload == WORKLOAD:
            return Run(simulate(compiled_workload(row), arch, row.cache).counters)
        if row.workload in REPLAYS:  # a probe times itself from inside the kernel
            time = simulate(REPLAYS[row.workload](arch, **row.params), arch, row.cache).counters[
                TIME
            ]
            return Run({TIME: time - arch.launch.start_ns - arch.launch.end_ns})
        traces = workload(row.workload, **row.params)(arch)
        if len(traces) == 1 or row.cache == "warm":
            return Run(simulate(traces, arch, row.cache).counters)
        each = [simulate(trace, arch).counters for trace in traces]  # as a profiler runs them
        return Run({name: sum(x[name] for x in each) for name in each[0] if name.endswith(".sum")})
    except ValidationError as error:
        return Run({}, str(invalid(error, row.workload)))
    except GpusimError as error:
        return Run({}, str(error))
