"""Leaves a gap in the middle of long loops, and lets the trips after the gap stand in for it.

Every team of every CTA leaves out the same trips, a whole number of rounds of its barriers, so
pipelines and the sharing between CTAs go on as before. The standing-in trips are tallied apart,
and time is stretched by the share of the CTAs that are in them.
"""

from gpusim.engine.core.faults import fault
from gpusim.engine.core.hooks import on_team_start
from gpusim.engine.core.native import compiled, inlined, keep_apart
from gpusim.engine.core.state import PerCta, PerInstruction, PerTeam
from gpusim.engine.sm import lookahead, teams

_UNEVEN = fault("fast-mode", "its loop ends sooner than others", "use exact mode")


class Skipper:
    """The gap of the running launch, if it has one."""

    launch: int
    lead: int
    """The trips before the gap."""
    gap: int
    stand_ins: int
    second_tally: int
    """The distance from an instruction's tally to the one for its standing-in trips."""
    teams_in: int
    ctas_in: int
    """Those that are in the standing-in trips now. A cluster goes by one role of its leader."""
    counted: int
    stretch: float
    """How much time is left out for each picosecond that passes now."""
    skipped: float
    """The time that was left out up to `counted`."""


class Shortcut:
    """What applies to the loop that a jump back closes."""

    has_gap: bool
    paces: bool
    """Whether time is stretched while a team is in its standing-in trips."""


class Looping:
    """A team's last jump back, and how often in a row it was taken."""

    pc: int
    trips: int


class Skipping(lookahead.Lookahead):
    skipper: Skipper
    shortcuts: PerInstruction[Shortcut]
    loopings: PerTeam[Looping]
    pacers_in: PerCta[int]
    """A CTA's pacing teams that are in the standing-in trips."""


@on_team_start
def _forget(g: Skipping, index: int) -> None:
    g.loopings[index].trips = 0


@inlined
def count_trip(g: Skipping, index: int) -> None:
    """Note that a team is about to take a jump back, and take it across the gap if it is there."""
    skipper = g.skipper
    if not skipper.gap:
        return
    pc = g.teams[index].pc
    looping = g.loopings[index]
    looping.trips = looping.trips + 1 if looping.pc == pc else 1
    looping.pc = pc
    if g.shortcuts[pc].has_gap:
        if looping.trips == skipper.lead:
            _leave_out(g, index)
            _stand_in(g, index, 1)
        elif looping.trips == skipper.lead + skipper.stand_ins:
            _stand_in(g, index, -1)


@compiled
def count_time(g: Skipping, now: int) -> float:
    """Add up the time that was left out. Returns how many picoseconds each now stands for."""
    state = g.skipper
    state.skipped += (now - state.counted) * state.stretch
    state.counted = now
    state.stretch = 0.0
    if state.ctas_in:
        share = state.ctas_in / max(g.launches[state.launch].running, 1)
        state.stretch = min(share, 1.0) * state.gap / state.stand_ins
    return 1 + state.stretch


@compiled
def _leave_out(g: Skipping, index: int) -> None:
    """Run only the scalar code of the gap's trips, so that the registers move on."""
    keep_apart()
    team = g.teams[index]
    left = g.skipper.gap
    edge = team.pc
    top = g.jumps[edge].to
    team.pc = top
    while left and top <= team.pc <= edge:
        left -= lookahead.step(g, index)
    team.pc = edge
    if left:
        teams.fail(g, _UNEVEN, index, left)


@compiled
def _stand_in(g: Skipping, index: int, change: int) -> None:
    """Let a team enter the standing-in trips if `change` is 1, or leave them if it is -1."""
    team = g.teams[index]
    state = g.skipper
    cluster = g.launches[state.launch].cluster
    if g.shortcuts[team.pc].paces and g.ctas[team.cta].index % cluster == 0:
        was_in = g.pacers_in[team.cta] > 0
        g.pacers_in[team.cta] += change
        if (g.pacers_in[team.cta] > 0) != was_in:
            state.ctas_in += change * cluster
    team.tally_offset += change * state.second_tally
    state.teams_in += change
    count_time(g, g.agenda.now)
