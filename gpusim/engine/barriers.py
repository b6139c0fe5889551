"""Mbarriers, named barriers and the cluster barrier."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import events
from gpusim.engine.native import compiled
from gpusim.engine.records import AT_CLUSTER, AT_MBARRIER, AT_SYNC, Cta, Instruction, Team
from gpusim.engine.teams import BLOCKED, after, release, value
from gpusim.rules.mbarrier import LIMIT, init, passes, update

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

NAMED = 16
MAX_CLUSTER = 16
NOBODY = -1
_FIELD = 22
_SERIAL = (1 << 18) - 1

for rule in (init, passes, update):
    compiled(rule)


class Mbarrier:
    expected: int
    pending: int
    tx: int
    phase: int


class Cluster:
    live_warps: int
    arrived: int
    phase: int
    released: int
    first_serial: int


@compiled
def rank_of(g: Gpu, team: Team) -> int:
    cta = g.ctas[team.cta]
    return cta.index % g.launches[cta.launch].cluster


@compiled
def peer(g: Gpu, cta: Cta, rank: int) -> int:
    """The cluster's CTA of that rank, or NOBODY once it has exited."""
    slot = g.cluster_ctas[cta.cluster * MAX_CLUSTER + rank]
    other = g.ctas[slot]
    alive = other.live_warps > 0 and other.serial == g.clusters[cta.cluster].first_serial + rank
    return slot if alive else NOBODY


@compiled
def signal(g: Gpu, time: int, slot: int, barrier: int, arrivals: int, tx: int) -> None:
    """Schedule an arrival or a byte count on a CTA's barrier."""
    tx = min(max(tx, -LIMIT - 1), LIMIT + 1) + LIMIT + 1
    counts = min(arrivals, LIMIT + 1) << _FIELD | tx
    data = (g.ctas[slot].serial & _SERIAL) << 2 * _FIELD | counts
    events.schedule(g, time, events.SIGNAL, slot << _FIELD | barrier, data)


@compiled
def signal_ranks(
    g: Gpu, time: int, team: Team, ranks: int, pair: int, barrier: int, arrivals: int, tx: int
) -> None:
    """The same for each rank of a mask, 0 being the team's own; with `pair`, for their leaders."""
    if ranks | pair == 0:
        signal(g, time, team.cta, barrier, arrivals, tx)
        return
    ranks = ranks if ranks else 1 << rank_of(g, team)
    for rank in range(MAX_CLUSTER):
        slot = peer(g, g.ctas[team.cta], rank & ~pair) if ranks >> rank & 1 else NOBODY
        if slot != NOBODY:
            signal(g, time, slot, barrier, arrivals, tx)


@compiled
def deliver(g: Gpu, index: int, data: int, now: int) -> None:
    """A scheduled signal lands, unless its CTA has gone."""
    field = (1 << _FIELD) - 1
    slot = index >> _FIELD
    cta = g.ctas[slot]
    if cta.live_warps > 0 and cta.serial & _SERIAL == data >> 2 * _FIELD:
        arrive(g, slot, index & field, (data >> _FIELD) & field, (data & field) - LIMIT - 1, now)


@compiled
def arrive(g: Gpu, slot: int, barrier: int, arrivals: int, tx: int, now: int) -> None:
    state = g.mbarriers[slot * g.sizes.mbarriers + barrier]
    phase = state.phase
    index = g.ctas[slot].first_team
    if not update(state, arrivals, tx):
        events.fail(g, events.BARRIER_RANGE, index, barrier)
    while index != NOBODY and state.phase != phase:
        team = g.teams[index]
        if team.state == AT_MBARRIER and team.waits_on == barrier:
            release(g, index, after(g, team, now, g.code[team.pc].latency))
        index = team.next_team


@compiled
def wait(g: Gpu, team: Team, op: Instruction, barrier: int, now: int) -> int:
    team.time = after(g, team, now, op.cycles)
    if passes(g.mbarriers[team.cta * g.sizes.mbarriers + barrier], value(g, team, op.a)):
        return team.time
    team.state = AT_MBARRIER
    team.waits_on = barrier
    return BLOCKED


@compiled
def sync(g: Gpu, team: Team, op: Instruction, now: int) -> int:
    """`op.count` warps meet at barrier `op.variant`; `op.first` says whether this team waits."""
    g.arrived_warps[team.cta * NAMED + op.variant] += team.warps
    if op.first:
        team.state = AT_SYNC
        team.waits_on = op.variant
    open_if_full(g, team.cta, op.variant, op.count, now)
    return BLOCKED if op.first else after(g, team, now, g.issue.scalar)


@compiled
def open_if_full(g: Gpu, slot: int, barrier: int, warps: int, now: int) -> None:
    cta = g.ctas[slot]
    needed = warps if warps else cta.live_warps
    if g.arrived_warps[slot * NAMED + barrier] < needed:
        return
    g.arrived_warps[slot * NAMED + barrier] = 0
    index = cta.first_team
    while index != NOBODY:
        team = g.teams[index]
        if team.state == AT_SYNC and team.waits_on == barrier:
            release(g, index, after(g, team, now, g.issue.sync + g.issue.sync_per_warp * needed))
        index = team.next_team


@compiled
def cluster_arrive(g: Gpu, team: Team, now: int) -> None:
    cluster = g.clusters[g.ctas[team.cta].cluster]
    cluster.arrived += team.warps
    team.cluster_phase = cluster.phase + 1
    open_cluster_if_full(g, team, now)


@compiled
def cluster_wait(g: Gpu, team: Team, now: int) -> int:
    cluster = g.clusters[g.ctas[team.cta].cluster]
    if 0 < team.cluster_phase <= cluster.phase:
        team.cluster_phase = 0
        return max(now, cluster.released)
    team.state = AT_CLUSTER
    return BLOCKED


@compiled
def open_cluster_if_full(g: Gpu, last: Team, now: int) -> None:
    cta = g.ctas[last.cta]
    cluster = g.clusters[cta.cluster]
    if cluster.arrived == 0 or cluster.arrived < cluster.live_warps:
        return
    cluster.arrived, cluster.released = 0, after(g, last, now, g.issue.cluster_sync)
    cluster.phase += 1
    for rank in range(g.launches[cta.launch].cluster):
        slot = peer(g, cta, rank)
        index = NOBODY if slot == NOBODY else g.ctas[slot].first_team
        while index != NOBODY:
            team = g.teams[index]
            if team.state == AT_CLUSTER and team.cluster_phase > 0:
                team.cluster_phase = 0
                release(g, index, cluster.released)
            index = team.next_team


@compiled
def leave(g: Gpu, team: Team, now: int) -> None:
    """Barriers of all warps stop counting a team that exits."""
    cta = g.ctas[team.cta]
    cluster = g.clusters[cta.cluster]
    cta.live_warps -= team.warps
    cluster.live_warps -= team.warps
    if team.cluster_phase > cluster.phase:
        cluster.arrived -= team.warps
    open_cluster_if_full(g, team, now)
    index = cta.first_team
    while index != NOBODY:
        other = g.teams[index]
        if other.state == AT_SYNC:
            open_if_full(g, team.cta, other.waits_on, g.code[other.pc].count, now)
        index = other.next_team
