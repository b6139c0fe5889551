"""Starts CTAs where there is room, and ends launches.

Launches are served in order. Where CTAs have a fixed GPC, each GPC has a dispatcher of its own,
which goes through its share at its own pace.
"""

from gpusim.engine import fast
from gpusim.engine.chip import placement
from gpusim.engine.core import events
from gpusim.engine.core.events import EventKind
from gpusim.engine.core.hooks import on_cta_start, on_team_start
from gpusim.engine.core.native import compiled
from gpusim.engine.core.state import PerGpc
from gpusim.engine.memory import l2
from gpusim.engine.sm import clusters, named_barriers, residents, teams, tmem
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.residents import NOBODY, Launch, TeamState
from gpusim.engine.warps.execute import Warps

_ANY_GPC = -1

_reset_for_cta = on_cta_start.joined()
_reset_for_team = on_team_start.joined()


class Dispatcher:
    first_waiting: int
    last_waiting: int
    """The ends of the list of launches that wait for SMs. Each is a row plus one, and 0 is none."""
    free: int
    """When it has started all the CTAs that it was given."""
    serial: int


class GpcDispatcher:
    launch: int
    """The serial of the launch that it is working on."""
    next_cta: int
    free: int


class Dispatch(Warps, fast.Fast, placement.Placement):
    dispatcher: Dispatcher
    gpc_dispatchers: PerGpc[GpcDispatcher]


@compiled
def enqueue(g: Dispatch, index: int, now: int) -> None:
    """Let a launch start its CTAs, once all the launches before it have started theirs."""
    state = g.dispatcher
    if state.first_waiting:
        g.launches[state.last_waiting - 1].following = index + 1
    else:
        state.first_waiting = index + 1
    state.last_waiting = index + 1
    _dispatch(g, now, now, _ANY_GPC)


@compiled
def retire(g: Dispatch, index: int) -> None:
    """A team has exited. The last of a CTA frees its place, and the last of a launch ends it."""
    now = g.agenda.now
    team = g.teams[index]
    cta = g.ctas[team.cta]
    launch = g.launches[cta.launch]
    launch.warp_time += team.warps * (now - cta.started)
    cta.live_warps -= team.warps
    clusters.leave(g, index, now)
    named_barriers.recount(g, team.cta, now)
    team.state = TeamState.EXITED
    if cta.live_warps:
        return

    tmem.require_released(g, index)
    member = cta.first_team
    while member != NOBODY:
        g.teams[member].state = TeamState.FREE
        member = g.teams[member].next_team
    residents.occupy(g.sms[team.sm], launch, -1, now)
    launch.running -= 1
    launch.held_time += now - cta.placed
    launch.longest_life = max(launch.longest_life, now - cta.placed)
    if launch.running == 0 and launch.started == launch.ctas:
        flushed = l2.flush(g, now, teams.tally_row(team) - 1)  # It counts against the exit.
        end = max(flushed, launch.last_write) + int(g.launch.end_ns * 1e3)
        events.schedule(g, end, EventKind.FINISH, cta.launch, 0)
    _dispatch(g, now, after(g, team, now, g.launch.cta_latency), team.gpc)


@compiled
def _dispatch(g: Dispatch, now: int, earliest: int, freed: int) -> None:
    """Place as many CTAs as fit, to start from `earliest` on. `freed` is the GPC with new room."""
    state = g.dispatcher
    while state.first_waiting:
        index = state.first_waiting - 1
        launch = g.launches[index]
        if launch.started == launch.ctas:
            state.first_waiting = launch.following
            freed = _ANY_GPC
            continue
        if g.placer.fixed:
            for gpc in range(len(g.gpc_dispatchers)):
                if freed == _ANY_GPC or freed == gpc:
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
            _start_cta(g, index, launch.started, g.chosen[position], now, state.free)


@compiled
def _deal(g: Dispatch, index: int, gpc: int, now: int, earliest: int) -> None:
    """Start as many as fit of the GPC's share: CTA `gpc`, and one in each round after it."""
    launch = g.launches[index]
    own = g.gpc_dispatchers[gpc]
    if own.launch != launch.serial:
        own.launch = launch.serial
        own.next_cta = gpc
    while own.next_cta < launch.ctas:
        sm = placement.choose_in_gpc(g, gpc, launch)
        if sm == NOBODY:
            return
        own.free = max(own.free, earliest) + _interval(g, launch)
        _start_cta(g, index, own.next_cta, sm, now, own.free)
        own.next_cta += len(g.gpc_dispatchers)


@compiled
def _interval(g: Dispatch, launch: Launch) -> int:
    """Return the time that a dispatcher takes over one CTA."""
    extra = launch.warps * g.launch.warp_interval_ns + launch.triggers * g.launch.trigger_ns
    return int((g.launch.cta_interval_ns + extra) * 1e3)


@compiled
def _start_cta(g: Dispatch, index: int, number: int, sm: int, now: int, start: int) -> None:
    """Give CTA `number` of a launch its place on an SM now, and let it run from `start` on."""
    launch = g.launches[index]
    launch.started += 1
    launch.running += 1
    launch.most_running = max(launch.most_running, launch.running)
    residents.occupy(g.sms[sm], launch, 1, now)
    slot = sm * g.sm.max_ctas
    while g.ctas[slot].live_warps:
        slot += 1
    g.dispatcher.serial += 1
    cta = g.ctas[slot]
    cta.live_warps = launch.warps
    cta.launch = index
    cta.sm = sm
    cta.index = fast.place_in_grid(g, number)
    cta.serial = g.dispatcher.serial
    cta.placed = now
    cta.started = start
    cta.first_team = NOBODY
    _reset_for_cta(g, slot)
    for member in range(launch.first_member, launch.first_member + launch.members):
        _start_team(g, slot, member)


@compiled
def _start_team(g: Dispatch, slot: int, member_index: int) -> None:
    cta = g.ctas[slot]
    member = g.members[member_index]
    launch = g.launches[cta.launch]
    index = cta.sm * g.sm.max_warps
    while g.teams[index].state != TeamState.FREE:
        index += 1
    team = g.teams[index]
    team.cta = slot
    team.sm = cta.sm
    team.gpc = g.sms[cta.sm].gpc
    team.warps = member.warps
    team.number = member.number
    team.tally_offset = launch.tally_offset
    team.time = team.since = cta.started
    team.streamed = 0
    team.next_team = cta.first_team
    cta.first_team = index
    teams.begin(g, team, launch, member, cta.index)
    _reset_for_team(g, index)
    teams.wake(g, index, cta.started)
