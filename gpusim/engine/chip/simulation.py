"""Runs one workload on an idle GPU."""

from typing import Literal, get_args

from gpusim.arch import ArchLike, as_arch
from gpusim.engine.chip.device import BURST
from gpusim.engine.chip.method import Method
from gpusim.engine.chip.sequence import run_program
from gpusim.results import Result
from gpusim.support.defaults import DEFAULT_ARCH, Timing
from gpusim.support.diagnostics import InputError, unknown
from gpusim.trace import WorkloadLike, as_workload
from gpusim.trace.program import Schedule
from gpusim.trace.workload import Plan


def simulate(
    work: WorkloadLike,
    arch: ArchLike = DEFAULT_ARCH,
    cache: Literal["cold", "warm"] = "cold",
    *,
    fast: bool = False,
    stepping: bool = False,
    burst: int = BURST,
    max_trips: int | None = None,
    timing: Timing = "auto",
    every_cta: bool = False,
) -> Result:
    """Run a workload on an idle GPU, and return its time, its counters and its bottleneck.

    Args:
        work: A Workload, a Kernel, a Trace, a list of launches, or a function from an Arch to them.
            A `Program` gives a `ProgramResult`.
        arch: The GPU, as a name, an arch file or an Arch.
        cache: "cold" starts with empty caches. "warm" reports the second of two runs back to back.
        fast: Sample cache lines and leave out what repeats. `Result.accuracy` says at what cost.
        stepping: See `Device`. It is for exact mode only.
        burst: See `Device`. It is for exact mode only.
        max_trips: See `Device`.
        timing: What times a Triton kernel: its "machine-code" or its "ttgir". With "auto" it is
            the machine code on Hopper in exact mode, and otherwise the TTGIR.
        every_cta: Run all the CTAs of a compiled kernel, however long that takes. Otherwise a
            launch that would take over some ten seconds has waves left out, and its result says so.

    Raises:
        KernelError: The kernel deadlocks, faults or does not fit. Its `findings` say why.
    """
    if cache not in ("cold", "warm"):
        raise unknown("cache state", cache, ("cold", "warm"))
    if timing not in get_args(Timing):
        raise unknown("timing", timing, get_args(Timing))
    if fast and (stepping or burst != BURST):
        raise InputError("stepping and burst are for exact mode; leave them out with fast=True")
    how = Simulation(as_arch(arch), cache, fast, timing, stepping, burst, max_trips, every_cta)
    return how.run(as_workload(work))


class Simulation(Method):
    """A way to run any workload, a captured program too."""

    def _run_plan(self, name: str, plan: Plan) -> Result:
        if isinstance(plan, Schedule):
            return run_program(self, name, plan)
        return super()._run_plan(name, plan)
