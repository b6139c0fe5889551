"""A CTA's named barriers, at which a stated number of warps meet."""

from gpusim.arch import Arch, schema
from gpusim.engine.core.hooks import on_build, on_cta_start
from gpusim.engine.core.native import compiled
from gpusim.engine.core.state import Rows
from gpusim.engine.core.storage import Storage
from gpusim.engine.sm import teams
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.residents import NOBODY, Team, TeamState
from gpusim.engine.sm.teams import BLOCKED

BARRIERS = 16


class NamedBarriers(teams.Teams):
    issue: schema.Issue
    arrived_warps: Rows[int]


@on_build
def _build(storage: Storage, _: Arch) -> None:
    storage.allocate("arrived_warps", len(storage["ctas"]) * BARRIERS)


@on_cta_start
def _clear(g: NamedBarriers, slot: int) -> None:
    for barrier in range(BARRIERS):
        g.arrived_warps[slot * BARRIERS + barrier] = 0


def arrived_warps(storage: Storage, slot: int, barrier: int) -> int:
    return int(storage["arrived_warps"][slot * BARRIERS + barrier])


@compiled
def meet(g: NamedBarriers, team: Team, barrier: int, warps: int, waits: bool, now: int) -> int:
    """Arrive at a barrier of so many warps, or of all if that is 0, and perhaps wait there."""
    g.arrived_warps[team.cta * BARRIERS + barrier] += team.warps
    if waits:
        team.state = TeamState.AT_SYNC
        team.waits_on = barrier
        team.waits_for = warps
    _open_if_full(g, team.cta, barrier, warps, now)
    return BLOCKED if waits else after(g, team, now, g.issue.scalar)


@compiled
def recount(g: NamedBarriers, slot: int, now: int) -> None:
    """Open any barrier that waited only for warps which have just exited."""
    index = g.ctas[slot].first_team
    while index != NOBODY:
        team = g.teams[index]
        if team.state == TeamState.AT_SYNC:
            _open_if_full(g, slot, team.waits_on, team.waits_for, now)
        index = team.next_team


@compiled
def _open_if_full(g: NamedBarriers, slot: int, barrier: int, warps: int, now: int) -> None:
    cta = g.ctas[slot]
    needed = warps if warps else cta.live_warps
    if g.arrived_warps[slot * BARRIERS + barrier] < needed:
        return
    g.arrived_warps[slot * BARRIERS + barrier] = 0
    cycles = g.issue.sync + g.issue.sync_per_warp * needed
    index = cta.first_team
    while index != NOBODY:
        team = g.teams[index]
        if team.state == TeamState.AT_SYNC and team.waits_on == barrier:
            teams.release(g, index, after(g, team, now, cycles))
        index = team.next_team
