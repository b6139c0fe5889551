"""Leaves parts of a launch out while it runs: the middle of long loops, and CTAs or rounds.

Every team of every CTA leaves the same gap in its long loop, a whole number of turns of its
barriers, so pipelines and the sharing between CTAs go on as before. The trips after the gap stand
in for it. They are tallied apart, and time is stretched by the share of the CTAs that are in them.
"""

from gpusim.engine.core.faults import fault
from gpusim.engine.core.hooks import on_team_start
from gpusim.engine.core.native import compiled, inlined, keep_apart
from gpusim.engine.core.state import PerCta, PerInstruction, PerTeam, Rows
from gpusim.engine.sm import lookahead, teams

_UNEVEN = fault("fast-mode", "its loop ends sooner than others", "use exact mode")


class Skipper:
    """The shortcuts of the running launch."""

    launch: int
    is_on: bool
    """Whether any of its loops has a shortcut."""
    weight: float
    """The trips of the gap for each one that stands in."""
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
    holes: int


class Shortcut:
    """What applies to the loop that a jump back closes."""

    lead: int
    """The trips before the gap."""
    gap: int
    stand_ins: int
    paces: bool
    """Whether time is stretched while a team is in its standing-in trips."""
    is_inner: bool
    """Whether it lies within a loop that has a gap."""
    rounds: int
    """If this is not 0, the loop ends after so many trips."""


class Hole:
    """So many of the grid's CTAs are left out, before the one that starts as number `before`."""

    before: int
    ctas: int


class Looping:
    """A team's last jump back, and how often in a row it was taken."""

    pc: int
    trips: int
    rounds: int


class Skipping(lookahead.Lookahead):
    skipper: Skipper
    shortcuts: PerInstruction[Shortcut]
    holes: Rows[Hole]
    loopings: PerTeam[Looping]
    pacers_in: PerCta[int]
    """A CTA's pacing teams that are in the standing-in trips."""


@on_team_start
def _forget(g: Skipping, index: int) -> None:
    g.loopings[index].trips = 0
    g.loopings[index].rounds = 0


@inlined
def place_in_grid(g: Skipping, number: int) -> int:
    """Return which of the grid's CTAs starts as number `number`."""
    place = number
    for at in range(g.skipper.holes):
        place += g.holes[at].ctas if number >= g.holes[at].before else 0
    return place


@inlined
def count_trip(g: Skipping, index: int) -> bool:
    """Note that a team is at a jump back, and take it across a gap. Says whether it may jump."""
    if not g.skipper.is_on:
        return True
    pc = g.teams[index].pc
    shortcut = g.shortcuts[pc]
    if shortcut.is_inner:
        return True
    looping = g.loopings[index]
    looping.trips = looping.trips + 1 if looping.pc == pc else 1
    looping.pc = pc
    if shortcut.gap:
        if looping.trips == shortcut.lead:
            _leave_out(g, index)
            _stand_in(g, index, 1)
        elif looping.trips == shortcut.lead + shortcut.stand_ins:
            _stand_in(g, index, -1)
    if shortcut.rounds:
        looping.rounds += 1
        return looping.rounds < shortcut.rounds
    return True


@compiled
def count_time(g: Skipping, now: int) -> float:
    """Add up the time that was left out. Returns how many picoseconds each now stands for."""
    state = g.skipper
    state.skipped += (now - state.counted) * state.stretch
    state.counted = now
    state.stretch = 0.0
    if state.ctas_in:
        share = state.ctas_in / max(g.launches[state.launch].running, 1)
        state.stretch = min(share, 1.0) * state.weight
    return 1 + state.stretch


@compiled
def _leave_out(g: Skipping, index: int) -> None:
    """Run only the scalar code of the gap's trips, so that the registers move on."""
    keep_apart()
    team = g.teams[index]
    edge = team.pc
    left = g.shortcuts[edge].gap
    top = g.jumps[edge].to
    team.pc = top
    while left and top <= team.pc <= edge:
        is_edge = team.pc == edge
        left -= lookahead.step(g, index) and is_edge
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
