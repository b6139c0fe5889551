"""Checks a captured program, which is to check each of its distinct Triton launches."""

from dataclasses import replace

from gpusim.arch import Arch
from gpusim.checker.effort import Effort
from gpusim.checker.findings import Findings, checked_in, merged
from gpusim.checker.launches import plan_findings
from gpusim.support.diagnostics import Finding, InputError
from gpusim.support.progress import BRIEF_SECONDS, progress_bar
from gpusim.support.text.words import counted
from gpusim.trace.program import Code, Schedule

_DEPEND_ON_TABLES = ("out-of-bounds", "overflow", "race.global", "deadlock")


def program_findings(schedule: Schedule, arch: Arch, scale: float) -> Findings:
    """Each launch has the effort of a whole check, as if it had been given alone."""
    codes = list(dict.fromkeys(site.code for site in schedule.sites if site.code.is_triton))
    parts = []
    with progress_bar("checking the Triton launches", delay=BRIEF_SECONDS) as advance:
        for code in codes:
            parts.append(_launch(code, schedule, arch, scale))
            advance(len(parts), len(codes))
    others = sum(not site.code.is_triton for site in schedule.sites)
    gaps = [
        *map(str, schedule.guesses),
        "each launch was checked by itself, and not against others",
    ]
    if others:
        gaps.append(
            f"left out: {counted(others, 'launch')} of PyTorch's and libraries' own kernels"
        )
    checked = [f"the program has {counted(len(codes), 'distinct Triton launch')}"]
    if not codes:
        parts.append(
            Findings([Finding("warning", "coverage", "it launches no Triton kernel to check")])
        )
    return merged([Findings((), checked), *parts, Findings(gaps=gaps)])


def _launch(code: Code, schedule: Schedule, arch: Arch, scale: float) -> Findings:
    name = code.plan.traces[0].name
    try:
        if code.origin != "compiled":
            raise InputError(code.reason)
        found = plan_findings(code.plan, arch, Effort(scale=scale))
    except InputError as error:
        return Findings([Finding("warning", "coverage", f"{name} was not checked: {error}")])
    if not any(guess.name.startswith(f"{name}.") for guess in schedule.guesses):
        return found
    return Findings(map(_doubted, found), checked_in(found), found.gaps)


def _doubted(finding: Finding) -> Finding:
    """Return a finding of a launch whose tables had to be made up."""
    if finding.severity != "error" or finding.rule not in _DEPEND_ON_TABLES:
        return finding
    message = f"{finding.message}; but the values that steer it are guesses"
    return replace(finding, severity="warning", message=message)
