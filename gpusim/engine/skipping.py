"""Fast mode leaves out the middle of long loops, and lets the trips after the gap stand for it.

Every team of every CTA leaves out the same trips, a whole number of rounds of its barriers, so
pipelines and the sharing between CTAs go on as before. The standing-in trips are tallied apart,
and the time is stretched by the share of the CTAs that are in them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import addressing, events, lookahead, teams
from gpusim.engine.native import compiled, inlined, keep_apart
from gpusim.engine.records import ACCESS, BULK_COPY, EXIT, Instruction
from gpusim.engine.sampling import GOLDEN

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

SURVEYED_TRIPS = 1 << 22
SURVEYED_ADDRESSES = 1 << 16
PROBED_TRIP = 8


class Skipper:
    launch: int
    lead: int
    gap: int
    stand_ins: int
    """Trips before the gap, in it, and standing in for it."""
    second_tally: int
    teams_in: int
    ctas_in: int
    """Those that are in the standing-in trips now. A cluster goes by one pacing team."""
    counted: int
    stretch: float
    """How much time is left out for each picosecond that passes now."""
    skipped: float
    """The time that was left out."""


@compiled
def survey(g: Gpu, index: int, most_ctas: int) -> None:
    """Count, for a few CTAs spread over an idle launch, each op's runs and each loop's trips."""
    launch, team, budget = g.launches[index], g.teams[0], SURVEYED_TRIPS
    for turn in range(min(most_ctas, launch.ctas)):
        cta = turn if launch.ctas <= most_ctas else int(turn * GOLDEN % 1 * launch.ctas)
        for member in range(launch.first_member, launch.first_member + launch.members):
            teams.begin(g, 0, launch, g.members[member], cta)
            while g.code[team.pc].kind != EXIT and budget and not g.agenda.fault:
                at = team.pc
                _note_op(g, g.code[at], team.trips if team.loop > at else 0)
                if lookahead.step(g, 0):
                    if at != team.loop:
                        _note_loop(g, team.loop, team.trips)
                        team.loop, team.trips = at, 0
                    team.trips, budget = team.trips + 1, budget - 1
            _note_loop(g, team.loop, team.trips)
    g.agenda.fault = events.NO_FAULT  # the run itself will meet it, and explain it


@inlined
def _note_op(g: Gpu, op: Instruction, trips: int) -> None:
    op.surveyed += 1
    op.present += trips == PROBED_TRIP
    if ACCESS <= op.kind <= BULK_COPY and op.surveyed < SURVEYED_ADDRESSES:
        start = addressing.origin(g, 0, op)
        op.returns += trips > 0 and trips == op.last_trip + 1 and start < op.last_start
        op.last_start, op.last_trip = start, trips


@compiled
def _note_loop(g: Gpu, pc: int, trips: int) -> None:
    if trips:
        op = g.code[pc]
        op.fewest = min(op.fewest, trips) if op.loops else trips
        op.most, op.loops = max(op.most, trips), op.loops + 1


@inlined
def count_trip(g: Gpu, index: int, op: Instruction) -> None:
    """At a jump back, which is about to be taken."""
    team, skipper = g.teams[index], g.skipper
    team.trips = team.trips + 1 if team.loop == team.pc else 1
    team.loop = team.pc
    if op.shortened and team.trips == skipper.lead:
        _leave_out(g, index, op)
        _stand_in(g, index, op, 1)
    elif op.shortened and team.trips == skipper.lead + skipper.stand_ins:
        _stand_in(g, index, op, -1)


@compiled
def _leave_out(g: Gpu, index: int, op: Instruction) -> None:
    keep_apart()
    team, left = g.teams[index], g.skipper.gap
    edge, team.pc = team.pc, op.first
    while left and op.first <= team.pc <= edge:
        left -= lookahead.step(g, index)
    team.pc = edge
    if left:
        events.fail(g, events.UNEVEN, index, left)


@compiled
def _stand_in(g: Gpu, index: int, op: Instruction, change: int) -> None:
    team, state = g.teams[index], g.skipper
    cluster = g.launches[state.launch].cluster
    paces = op.paces and team.number == 0 and g.ctas[team.cta].index % cluster == 0
    team.tally_offset += change * state.second_tally
    state.teams_in += change
    state.ctas_in += change * cluster if paces else 0
    count_time(g, g.agenda.now)


@compiled
def count_time(g: Gpu, now: int) -> None:
    state = g.skipper
    state.skipped += (now - state.counted) * state.stretch
    state.counted, state.stretch = now, 0.0
    if state.ctas_in:
        share = state.ctas_in / max(g.launches[state.launch].running, 1)
        state.stretch = min(share, 1.0) * state.gap / state.stand_ins
