"""Starts CTAs where there is room, and ends launches.

Launches are served in order. Where CTAs have a fixed GPC, each GPC has a dispatcher of its own
and goes through its share at its own pace.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import barriers, caches, events, l1, placement, queues, recorder, teams
from gpusim.engine.barriers import MAX_CLUSTER, NAMED, NOBODY
from gpusim.engine.native import compiled
from gpusim.engine.records import EXITED, FREE, Launch, Sm
from gpusim.rules.mbarrier import init

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

ANY_GPC = -1


class Dispatcher:
    first_waiting: int
    """One more than the launch that is being dispatched."""
    last_waiting: int
    free: int
    serial: int
    next_cluster: int
    trips: int
    """Loop trips of all teams since the last look-ahead."""


@compiled
def enqueue(g: Gpu, index: int, now: int) -> None:
    state = g.dispatcher
    if state.first_waiting:
        g.launches[state.last_waiting - 1].following = index + 1
    else:
        state.first_waiting = index + 1
    state.last_waiting = index + 1
    _dispatch(g, now, now, ANY_GPC)


@compiled
def _dispatch(g: Gpu, now: int, earliest: int, freed: int) -> None:
    """`freed` is the GPC that has gained room."""
    state = g.dispatcher
    while state.first_waiting:
        index = state.first_waiting - 1
        launch = g.launches[index]
        if launch.started == launch.ctas:
            state.first_waiting = launch.following
            freed = ANY_GPC
            continue
        if g.placer.fixed:
            for gpc in range(max(freed, 0), g.sizes.gpcs if freed == ANY_GPC else freed + 1):
                _deal(g, index, gpc, now, earliest)
            if launch.started < launch.ctas:
                return
            continue
        if launch.cluster > 1:
            count = placement.choose_cluster(g, launch)
        else:
            count = placement.choose_sms(g, launch)
        if count == 0:
            return
        for position in range(count):
            state.free = max(state.free, earliest) + _interval(g, launch)
            _start(g, index, launch.started, g.chosen[position], now, state.free)


@compiled
def _deal(g: Gpu, index: int, gpc: int, now: int, earliest: int) -> None:
    """Start what the GPC has room for of CTAs gpc, gpc + GPCs, and so on."""
    launch = g.launches[index]
    group = g.gpcs[gpc]
    if group.launch != launch.serial:
        group.launch = launch.serial
        group.next_cta = gpc
    while group.next_cta < launch.ctas:
        sm = placement.choose_in_gpc(g, group, launch)
        if sm == placement.NOWHERE:
            return
        group.dispatched = max(group.dispatched, earliest) + _interval(g, launch)
        _start(g, index, group.next_cta, sm, now, group.dispatched)
        group.next_cta += g.sizes.gpcs


@compiled
def _interval(g: Gpu, launch: Launch) -> int:
    return int((g.launch.cta_interval_ns + launch.warps * g.launch.warp_interval_ns) * 1e3)


@compiled
def _start(g: Gpu, index: int, number: int, sm_index: int, now: int, start: int) -> None:
    state = g.dispatcher
    launch = g.launches[index]
    sm = g.sms[sm_index]
    slot = sm_index * g.sm.max_ctas
    while g.ctas[slot].live_warps:
        slot += 1
    if sm.ctas == 0:
        sm.active_since = now
        if sm.l1_launch != launch.serial:
            sm.l1_launch = launch.serial
            l1.reset(g, sm_index, launch.l1_sets)
    _occupy(sm, launch, 1)
    cta = g.ctas[slot]
    rank = number % launch.cluster
    state.serial += 1
    cta.live_warps = launch.warps
    cta.launch = index
    cta.sm = sm_index
    cta.index = number
    cta.serial = state.serial
    cta.started = start
    cta.first_team = NOBODY
    if launch.started == 0:
        g.recorder.sm = sm_index if g.recorder.on else recorder.NOWHERE
    launch.started += 1
    launch.running += 1

    if rank == 0:
        while g.clusters[state.next_cluster].live_warps:
            state.next_cluster = (state.next_cluster + 1) % (g.sm.count * g.sm.max_ctas)
        cluster = g.clusters[state.next_cluster]
        cluster.live_warps = launch.warps * launch.cluster
        cluster.first_serial = cta.serial
        cluster.arrived = cluster.phase = 0
    cta.cluster = state.next_cluster
    g.cluster_ctas[cta.cluster * MAX_CLUSTER + rank] = slot
    for barrier in range(NAMED):
        g.arrived_warps[slot * NAMED + barrier] = 0
    for barrier in range(launch.barriers):
        count = g.tables[launch.first_barrier + barrier]
        init(g.mbarriers[slot * g.sizes.mbarriers + barrier], count)
    for member in range(launch.first_member, launch.first_member + launch.members):
        _start_team(g, slot, member)


@compiled
def _start_team(g: Gpu, slot: int, member_index: int) -> None:
    cta = g.ctas[slot]
    member = g.members[member_index]
    launch = g.launches[cta.launch]
    index = cta.sm * g.sm.max_warps
    while g.teams[index].state != FREE:
        index += 1
    team = g.teams[index]
    team.cta, team.sm, team.gpc, team.warps = slot, cta.sm, g.sms[cta.sm].gpc, member.warps
    team.tally_offset = launch.tally_offset
    team.next_team = cta.first_team
    cta.first_team = index
    team.time = team.since = cta.started
    team.number = member.number
    team.watched = cta.sm == g.recorder.sm
    team.streamed = team.cluster_phase = team.will_end = 0
    teams.begin(g, index, launch, member, cta.index)
    for queue in range(index * queues.QUEUES, (index + 1) * queues.QUEUES):
        g.queues[queue].issued = g.queues[queue].known = g.queues[queue].groups = 0
    teams.wake(g, index, cta.started)


@compiled
def _occupy(sm: Sm, launch: Launch, ctas: int) -> None:
    sm.ctas += ctas
    sm.teams += ctas * launch.members
    sm.warps += ctas * launch.warps
    sm.registers += ctas * launch.registers
    sm.smem_bytes += ctas * launch.smem_bytes


@compiled
def retire(g: Gpu, index: int, now: int) -> None:
    """A team has exited. The last of a CTA frees its place; the last of a launch ends it."""
    team = g.teams[index]
    cta = g.ctas[team.cta]
    sm = g.sms[team.sm]
    launch = g.launches[cta.launch]
    launch.warp_time += team.warps * (now - cta.started)
    barriers.leave(g, team, now)
    team.state = EXITED
    if cta.live_warps:
        return
    if cta.allocations:
        events.fail_at(g, events.TMEM_LEAK, index, team.pc - 1, cta.allocations)
    member = cta.first_team
    while member != NOBODY:
        g.teams[member].state = FREE
        member = g.teams[member].next_team
    _occupy(sm, launch, -1)
    if sm.ctas == 0:
        sm.active_time += now - sm.active_since
    launch.running -= 1
    if launch.running == 0 and launch.started == launch.ctas:
        flushed = caches.flush(g, now, g.tallies[team.tally_offset + team.pc - 1])
        end = max(flushed, launch.last_write) + int(g.launch.end_ns * 1e3)
        events.schedule(g, end, events.FINISH, cta.launch, 0)
    _dispatch(g, now, teams.after(g, team, now, g.launch.cta_latency), team.gpc)
