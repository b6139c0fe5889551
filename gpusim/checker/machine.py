"""Checks launches of machine code by running them once, since only a run finds their addresses."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpusim.arch import Arch
from gpusim.results import Result
from gpusim.results.assumptions import Assumption
from gpusim.results.shared import SharedUse
from gpusim.support.diagnostics import Finding, KernelError
from gpusim.support.text.words import counted
from gpusim.trace import Trace

_MOST_LISTED = 8
_LEFT_OUT = "races, layouts, and outputs that are written twice or never were not looked for"


class Checked(NamedTuple):
    findings: list[Finding]
    coverage: list[str]


def run_once(traces: Sequence[Trace], arch: Arch) -> Checked:
    """Run the launches in order. A value that they need and that is not known is an InputError."""
    from gpusim.engine import simulate

    try:
        return judge(simulate(list(traces), arch, every_cta=True))
    except KernelError as error:
        stopped = (
            "one schedule was run up to its first fault or hang, with a guess for any condition "
            f"on unknown data; bank conflicts, {_LEFT_OUT}"
        )
        return Checked(error.findings, [f"{x.name}: {stopped}" for x in traces])


def not_run(traces: Sequence[Trace]) -> Checked:
    """Return the coverage of launches that the GPU would refuse."""
    reason = "it cannot be launched, so nothing but its fit was checked"
    return Checked([], [f"{trace.name}: {reason}" for trace in traces])


def judge(result: Result) -> Checked:
    """Return what a run that has ended shows about its launches of machine code."""
    assumptions = result.assumptions
    share = "some of the" if result.shortcuts and result.shortcuts.ctas else "all"
    coverage = [
        f"{trace.name}: one schedule of {share} {counted(trace.ctas, 'CTA')} was run, "
        f"{_assumed([x for x in assumptions if x.kernel == trace.name])}; {_LEFT_OUT}"
        for trace in result.traces
        if trace.machine
    ]
    conflicted = [use for use in result.shared_accesses if use.conflicts and use.worst is None]
    return Checked([*_bank_findings(conflicted), *_traffic_findings(result)], coverage)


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
