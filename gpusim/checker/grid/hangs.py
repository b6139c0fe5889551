"""Finds programs that wait for ever, by running the waits of the whole grid."""

from gpusim.arch import Arch
from gpusim.checker.effort import SECOND, Effort
from gpusim.checker.findings import Findings
from gpusim.checker.grid.schedules import SEEDS, Schedule
from gpusim.checker.grid.worlds import Worlds, element_of
from gpusim.frontends.triton.concrete.events import Wait
from gpusim.support.diagnostics import Finding, Severity
from gpusim.support.text.words import counted

_SHUFFLING = 0.5 * SECOND


def hangs(worlds: Worlds, slots: int, arch: Arch, effort: Effort) -> Findings:
    """Check a launch of which `slots` programs can be resident together."""
    launch = worlds.launch
    name = launch.module.name
    if not worlds.code("hangs").kept:
        return Findings()
    shuffling = effort.share(1, _SHUFFLING)
    for seed in (None, *(SEEDS if worlds.signalled else ())):
        schedule = Schedule(worlds.fresh("hangs"), range(launch.programs), seed, slots)
        is_over = schedule.run(effort if seed is None else shuffling)
        if is_over and schedule.waiting:
            return Findings([_deadlock(worlds, schedule, arch, effort)])
        if not is_over and seed is None:
            part = f"the first part of its run, in which {len(schedule.ended):,} programs ended"
            return Findings(gaps=[f"{name}: hangs between programs were looked for only in {part}"])
        if not is_over:
            break
    order = f"its programs are taken to start in the order of their ids, {slots:,} at a time"
    return Findings(gaps=[f"{name}: {order}"] if worlds.signalled else [])


def _deadlock(worlds: Worlds, schedule: Schedule, arch: Arch, effort: Effort) -> Finding:
    launch = worlds.launch
    unstarted = launch.programs - len(schedule.started)
    roomy = Schedule(worlds.fresh("hangs"), range(launch.programs))
    if not unstarted or (roomy.run(effort.share(0.5)) and roomy.waiting):
        return endless_wait(worlds, schedule)
    slots = len(schedule.waiting)
    message = (
        f"{_waits(worlds, schedule)}. They fill {arch.name}, which holds {slots:,} of the "
        f"{launch.programs:,} programs at once, so the other {unstarted:,} never start"
    )
    fix = (
        f"launch at most {slots:,} programs and loop over the work, with "
        "launch_cooperative_grid=True; or end the kernel at the wait, and go on in a second"
    )
    return Finding(_severity(worlds), "deadlock", message, fix)


def endless_wait(worlds: Worlds, schedule: Schedule) -> Finding:
    """Return the finding for programs that would wait however many were resident."""
    wait = schedule.waiting[min(schedule.waiting)]
    severity: Severity = "warning" if worlds.zeroed else _severity(worlds)
    if not wait.reads:
        message = f"{_waits(worlds, schedule)}, since a trip changes nothing that the loop tests"
        return Finding(severity, "endless-loop", message, "advance the loop's counter")
    message = f"{_waits(worlds, schedule)}, and no program that can run will change that"
    fix = (
        "check its initial value and the value waited for; free each lock on every path, and take "
        "locks in one order"
    )
    return Finding(severity, "deadlock", message, fix)


def _waits(worlds: Worlds, schedule: Schedule) -> str:
    launch = worlds.launch
    program = min(schedule.waiting)
    wait = schedule.waiting[program]
    others = len(schedule.waiting) - 1
    crowd = f", as do {counted(others, 'other')}" if others else ""
    stays = f"stays for ever at {wait.loop.source}{_reading(wait)}"
    return f"{launch.module.name}: {launch.named(program)} {stays}{crowd}"


def _reading(wait: Wait) -> str:
    if not wait.reads:
        return ""
    touch = wait.reads[0]
    return f" while {element_of(touch, int(touch.offsets[0]))} is {touch.values[0]:,}"


def _severity(worlds: Worlds) -> Severity:
    """A hang is only a warning if a signal that was not followed might end it."""
    return "warning" if worlds.has_doubtful_signals or worlds.assembly else "error"
