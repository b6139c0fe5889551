"""Finds what is wrong with a kernel, without time. Only machine code needs the engine."""

import math

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.checker import machine
from gpusim.checker.captured import program_findings
from gpusim.checker.effort import Effort
from gpusim.checker.findings import Findings, merged
from gpusim.checker.launches import order_findings, plan_findings, token_findings
from gpusim.frontends.tileir.launch import TileLaunch
from gpusim.results import Result
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError, KernelError
from gpusim.trace import WorkloadLike, as_workload
from gpusim.trace.legality import launch_findings
from gpusim.trace.program import Schedule
from gpusim.trace.workload import Plan

__all__ = ["Findings", "check", "check_plan", "findings_of_run", "order_findings"]


def check(work: WorkloadLike, arch: ArchLike = DEFAULT_ARCH, *, effort: float = 1) -> Findings:
    """Find what is wrong with a kernel on a GPU, without simulating its time.

    It looks for hangs and races, accesses out of bounds, outputs that are written twice or never,
    exceeded budgets, illegal descriptors, bank conflicts, spills and wasted sectors. In a Triton
    kernel that includes races in global memory, waits between programs and 32-bit overflow.

    Machine code is run once instead. That finds exceeded budgets, accesses out of bounds, illegal
    TMA copies, bank conflicts, spills, wasted sectors and the hangs of that one schedule. A cuTile
    kernel also has the tokens of its Tile IR judged, and the findings have its `time_us`.

    Args:
        work: A workload, a `Kernel`, a `Trace`, a list of launches, or a function from an `Arch`
            to launches. Of a captured `Program`, each distinct Triton launch is checked.
        arch: The GPU: a name, the path of an arch file, or an `Arch`.
        effort: How many times the usual work to do, before it samples or stops.

    Returns:
        The findings, which are empty if nothing is wrong. A faulty kernel raises nothing. Their
        `gaps` say what was assumed, sampled or left out, and they are `exact` if nothing was.

    Raises:
        InputError: If `work` or `arch` cannot be understood, or machine code needs the contents
            of a buffer that were not given.
    """
    arch = as_arch(arch)
    try:
        plan = as_workload(work).plan(arch)
    except KernelError as error:
        return Findings(error.findings, gaps=["it cannot be built, so nothing more was checked"])
    return check_plan(plan, arch, effort)


def check_plan(plan: Plan, arch: Arch, effort: float = 1) -> Findings:
    """Do what `check` does, for launches that are already built."""
    if not (isinstance(effort, int | float) and 0 < effort < math.inf):
        raise InputError(f"effort must be a positive number, not {effort!r}")
    if isinstance(plan, Schedule):
        return program_findings(plan, arch, effort)
    return plan_findings(plan, arch, Effort(scale=effort))


def findings_of_run(result: Result) -> Findings:
    """Return what `check` finds in launches of machine code, from a run that is already made."""
    illegal = Findings(launch_findings(result.traces, result.arch))
    if not isinstance(result._source, TileLaunch):
        return merged([illegal, machine.judge(result)])
    run = machine.judge(result, machine.LEFT_OUT_OF_TILES)
    return merged([illegal, token_findings(result._source), run])
