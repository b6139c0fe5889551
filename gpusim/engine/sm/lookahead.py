"""Runs a team's scalar code without its time or its effects, which finds endless loops early.

A team's path depends on its scalar code alone. Running that ahead, on a copy of its registers,
shows within a moment what simulating its loads would take hours to show.
"""

from gpusim.engine.core.faults import fail_at, fault
from gpusim.engine.core.hooks import on_team_start
from gpusim.engine.core.native import compiled, heed_signals, inlined
from gpusim.engine.core.state import PerTeam
from gpusim.engine.program.instructions import Kind
from gpusim.engine.sm import teams

_INTERVAL = 4096
"""The loop trips of all teams between two looks."""
_PAUSE_EFFORT = 1 << 24
"""So many instructions take about a tenth of a second."""

_ENDLESS = fault(
    "endless-loop",
    "its loops make more than {value:,} trips",
    "check the loop's condition, or raise max_trips if it really is this long",
)


class Watchdog:
    max_trips: int
    max_steps: int
    """A look also ends after so many instructions, so that long trips do not make it long."""
    trips: int
    """The loop trips of all teams since the last look."""
    effort: int
    """About how many instructions loops and looks have run, since Python last had control."""


class Lookahead(teams.Teams):
    watchdog: Watchdog
    will_end: PerTeam[bool]
    """Whether a look has seen the team's exit."""


@on_team_start
def _forget(g: Lookahead, index: int) -> None:
    g.will_end[index] = False


@inlined
def count_trip(g: Lookahead, index: int) -> None:
    """Note that a team jumps back, and now and then look whether it will ever end."""
    pc = g.teams[index].pc
    g.watchdog.effort += pc + 1 - g.jumps[pc].to
    g.watchdog.trips += 1
    if g.watchdog.trips >= _INTERVAL and not g.will_end[index]:
        g.watchdog.trips = 0
        _run_ahead(g, index)


@inlined
def needs_pause(g: Lookahead) -> bool:
    """Say whether Python should get control, to show progress. An event can hold many trips."""
    return g.watchdog.effort > _PAUSE_EFFORT


@inlined
def step(g: Lookahead, index: int) -> bool:
    """Pass one instruction, without its time or its effects. Returns whether it jumped back."""
    team = g.teams[index]
    pc = team.pc
    kind = g.code[pc].kind
    if kind == Kind.JUMP and teams.value(g, team, g.jumps[pc].unless) == 0:
        team.pc = g.jumps[pc].to
        return team.pc <= pc
    if kind < Kind.JUMP:
        teams.evaluate(g, index, team.first_register, pc, pc)
    team.pc += 1
    return False


@compiled
def _run_ahead(g: Lookahead, index: int) -> None:
    team = g.teams[index]
    pc = team.pc
    own = team.first_register
    spare = g.register_file.spare
    for register in range(g.register_file.width):
        g.registers[spare + register] = g.registers[own + register]
    team.first_register = spare
    trips = steps = 0
    while g.code[team.pc].kind != Kind.EXIT and not g.fault.code:
        at = team.pc
        steps += 1
        if step(g, index):
            if trips >= g.watchdog.max_trips or steps > g.watchdog.max_steps:
                fail_at(g, _ENDLESS, index, at, trips)
            trips += 1
        heed_signals(steps)
    g.watchdog.effort += steps
    team.pc = pc
    team.first_register = own
    g.will_end[index] = True
