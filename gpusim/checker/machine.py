"""Checks launches of machine code by running them once, since only a run finds their addresses."""

import math
from collections.abc import Iterator, Sequence

from gpusim.arch import Arch
from gpusim.checker.effort import Effort
from gpusim.checker.findings import Findings
from gpusim.results import Result
from gpusim.results.assumptions import Assumption
from gpusim.results.shared import SharedUse
from gpusim.support.diagnostics import Finding, KernelError, errors
from gpusim.support.text.words import counted, percent
from gpusim.trace import Trace, as_workload
from gpusim.trace.legality import launch_findings

LEFT_OUT = "races, layouts, and outputs that are written twice or never"
LEFT_OUT_OF_TILES = (
    "races between tile blocks or within a scatter, and outputs that are never written"
)
_MOST_LISTED = 8
_MOST_EVENTS = 600_000
"""A long launch of independent CTAs is cut down to about so many of the engine's events."""


def run_once(traces: Sequence[Trace], arch: Arch, effort: Effort, left_out: str) -> Findings:
    """Run the launches in order. A value that they need and that is not known is an InputError."""
    return run_for_time(traces, arch, left_out, math.ceil(_MOST_EVENTS * effort.scale))[0]


def run_for_time(
    traces: Sequence[Trace], arch: Arch, left_out: str, most_events: int | None = None
) -> tuple[Findings, float | None]:
    """Also return the time in microseconds, if they end. By default it is that of `simulate`."""
    from gpusim.engine import Simulation

    if errors(launch_findings(traces, arch)):
        reason = "it cannot be launched, so nothing but its fit was checked"
        return Findings(gaps=[f"{trace.name}: {reason}" for trace in traces]), None
    try:
        result = Simulation(arch, most_events=most_events).run(as_workload(list(traces)))
    except KernelError as error:
        stopped = (
            "one schedule was run up to its first fault or hang, with a guess for any condition "
            f"on unknown data; bank conflicts, {left_out} were not looked for"
        )
        return Findings(error.findings, gaps=[f"{x.name}: {stopped}" for x in traces]), None
    return judge(result, left_out), result.time_us


def judge(result: Result, left_out: str = LEFT_OUT) -> Findings:
    """Return what a run that has ended shows about its launches of machine code."""
    assumptions = result.assumptions
    skipped = result.shortcuts.ctas if result.shortcuts else 0
    share = f"a sample, {percent(1 - skipped)}, of the" if skipped else "all"
    gaps = [
        f"{trace.name}: one schedule of {share} {counted(trace.ctas, 'CTA')} was run, "
        f"{_assumed([x for x in assumptions if x.kernel == trace.name])}; "
        f"{left_out} were not looked for"
        for trace in result.traces
        if trace.machine
    ]
    conflicted = [use for use in result.shared_accesses if use.conflicts and use.worst is None]
    return Findings([*_bank_findings(conflicted), *_traffic_findings(result)], gaps=gaps)


def _traffic_findings(result: Result) -> Iterator[Finding]:
    for cause in result._diagnosis.seen:
        if cause.kind == "spill" or (cause.kind == "strided" and cause.is_clear):
            message = f"{cause.launch.trace.name}, at {cause.line}: {cause.message}"
            yield Finding("warning", cause.rule, message, cause.fix)


def _assumed(assumptions: Sequence[Assumption]) -> str:
    if not assumptions:
        return "with nothing assumed"
    guesses = list(dict.fromkeys(f"at {x.source} {x.assumed}" for x in assumptions))
    if len(guesses) > _MOST_LISTED:
        guesses[_MOST_LISTED:] = [f"and {len(guesses) - _MOST_LISTED} more that `gpusim run` lists"]
    words = f"assuming that {', '.join(guesses)}"
    if buffers := dict.fromkeys(x.buffer for x in assumptions if x.buffer):
        words += f" (the contents of {', '.join(buffers)} are not known)"
    return words


def _bank_findings(uses: Sequence[SharedUse]) -> Iterator[Finding]:
    fix = "pad or swizzle the array, so that the lanes of a phase use different banks"
    for use in uses[:_MOST_LISTED]:
        message = (
            f"{use.instruction} at {use.source} takes {use.wavefronts:,} wavefronts, of which "
            f"{use.conflicts:,} are bank conflicts ({use.mean_ways:.3g}-way on average)"
        )
        yield Finding("warning", "banks", message, fix)
    if rest := uses[_MOST_LISTED:]:
        conflicts = counted(sum(use.conflicts for use in rest), "bank conflict")
        message = f"there are {conflicts} in {counted(len(rest), 'more place')}"
        yield Finding("warning", "banks", message, "find them in the report's listing")
