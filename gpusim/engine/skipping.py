"""Fast mode leaves out the middle of long loops, and lets the trips after the gap stand for it.

Every team of every CTA leaves out the same trips, a whole number of rounds of its barriers, so
pipelines and the sharing between CTAs go on as before. The standing-in trips are tallied apart,
and the time is stretched by the share of the CTAs that are in them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import events, lookahead
from gpusim.engine.native import compiled, inlined, keep_apart
from gpusim.engine.records import Instruction

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu


class Skipper:
    launch: int
    lead: int
    gap: int
    stand_ins: int
    """Trips before the gap, in it, and standing in for it."""
    second_tally: int
    teams_in: int
    ctas_in: int
    """Those that are in the standing-in trips now. A cluster goes by one role of its leader."""
    counted: int
    stretch: float
    """How much time is left out for each picosecond that passes now."""
    skipped: float
    """The time that was left out."""


@inlined
def count_trip(g: Gpu, index: int, op: Instruction) -> None:
    """At a jump back, which is about to be taken."""
    team = g.teams[index]
    skipper = g.skipper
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
    team = g.teams[index]
    left = g.skipper.gap
    edge = team.pc
    team.pc = op.first
    while left and op.first <= team.pc <= edge:
        left -= lookahead.step(g, index)
    team.pc = edge
    if left:
        events.fail(g, events.UNEVEN, index, left)


@compiled
def _stand_in(g: Gpu, index: int, op: Instruction, change: int) -> None:
    team = g.teams[index]
    state = g.skipper
    cta = g.ctas[team.cta]
    cluster = g.launches[state.launch].cluster
    if op.paces and cta.index % cluster == 0:
        was_in = cta.pacers_in > 0
        cta.pacers_in = cta.pacers_in + change
        state.ctas_in += ((cta.pacers_in > 0) - was_in) * cluster
    team.tally_offset += change * state.second_tally
    state.teams_in += change
    count_time(g, g.agenda.now)


@compiled
def count_time(g: Gpu, now: int) -> None:
    state = g.skipper
    state.skipped += (now - state.counted) * state.stretch
    state.counted = now
    state.stretch = 0.0
    if state.ctas_in:
        share = state.ctas_in / max(g.launches[state.launch].running, 1)
        state.stretch = min(share, 1.0) * state.gap / state.stand_ins
