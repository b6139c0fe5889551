"""Mbarriers. Their counts follow `rules.mbarrier`, and this module adds the time."""

from typing import Any

from gpusim.arch import Arch, schema
from gpusim.engine.core import events
from gpusim.engine.core.events import EventKind
from gpusim.engine.core.faults import fault
from gpusim.engine.core.hooks import on_cta_start
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import Rows
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.instructions import Queue
from gpusim.engine.program.loading import Program, on_load
from gpusim.engine.sm import clusters, queues, teams
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.residents import NOBODY, Team, TeamState
from gpusim.engine.sm.teams import BLOCKED, value
from gpusim.rules import mbarrier
from gpusim.rules.mbarrier import LIMIT

OUT_OF_RANGE = fault(
    "mbarrier.range",
    "got more arrivals than its phase still expects, or its bytes left the range of 2^20",
    "match its count to the arrivals",
)
_NO_SUCH_BARRIER = fault("out-of-bounds", "there is no barrier {value}", "wrap the index")

# A signal is an event. Its index holds a slot and a barrier. Its data holds the low bits of the
# CTA's serial, the arrivals and the bytes. Counts are cut to just outside their legal range.
_FIELD_BITS = 22
_FIELD = (1 << _FIELD_BITS) - 1
_SERIAL = (1 << 18) - 1
_TOO_MANY = LIMIT + 1

for rule in (mbarrier.init, mbarrier.passes, mbarrier.update):
    compiled(rule)


class Mbarrier:
    """See `rules.mbarrier.State`."""

    expected: int
    pending: int
    tx: int
    phase: int


class MbarrierFile:
    width: int
    """The mbarriers of each CTA."""


class Mbarriers(queues.Queues, clusters.Clusters):
    gpc: schema.Gpc
    mbarrier_file: MbarrierFile
    mbarriers: Rows[Mbarrier]


@on_load
def _make_room(storage: Storage, _: Arch, program: Program) -> None:
    width = storage.widen("mbarriers", len(storage["ctas"]), program.shape.barriers)
    storage.set("mbarrier_file", width=width)


@on_cta_start
def _initialise(g: Mbarriers, slot: int) -> None:
    launch = g.launches[g.ctas[slot].launch]
    for barrier in range(launch.barriers):
        mbarrier.init(state_of(g, slot, barrier), g.tables[launch.first_barrier + barrier])


def counts(storage: Storage, slot: int, barrier: int) -> Any:
    """Return the `Mbarrier` record of one of a CTA's barriers."""
    return storage["mbarriers"][slot * storage["mbarrier_file"]["width"][0] + barrier]


@inlined
def state_of(g: Mbarriers, slot: int, barrier: int) -> Mbarrier:
    return g.mbarriers[slot * g.mbarrier_file.width + barrier]


@inlined
def named_by(g: Mbarriers, team: Team) -> int:
    """Return which of its CTA's barriers the team's current instruction names."""
    use = g.barrier_uses[team.pc]
    return use.first + value(g, team, use.position)


@inlined
def exists(g: Mbarriers, index: int) -> bool:
    """Say whether the barrier that the instruction names, if any, exists. If not, it faults."""
    team = g.teams[index]
    use = g.barrier_uses[team.pc]
    position = value(g, team, use.position)
    if use.length and not 0 <= position < use.length:
        teams.fail(g, _NO_SUCH_BARRIER, index, position)
        return False
    return True


@compiled
def init(g: Mbarriers, team: Team, now: int) -> int:
    mbarrier.init(state_of(g, team.cta, named_by(g, team)), g.arrivals[team.pc].arrivals)
    return after(g, team, now, g.code[team.pc].cycles)


@compiled
def wait(g: Mbarriers, team: Team, now: int) -> int:
    barrier = named_by(g, team)
    parity = value(g, team, g.phase_waits[team.pc].parity)
    team.time = after(g, team, now, g.code[team.pc].cycles)
    if mbarrier.passes(state_of(g, team.cta, barrier), parity):
        return team.time
    team.state = TeamState.AT_MBARRIER
    team.waits_on = barrier
    return BLOCKED


@compiled
def arrive(g: Mbarriers, index: int, now: int) -> int:
    """Arrive here or in a peer, either now or once the team's cp.asyncs have landed."""
    team = g.teams[index]
    arrival = g.arrivals[team.pc]
    slot = clusters.target_of(g, index)
    if slot == NOBODY:
        return BLOCKED
    lands = now
    if arrival.after_cp_async:
        landed = queues.end_of_all(g, queues.of(index, Queue.CP_ASYNC))
        if landed == queues.UNKNOWN:
            team.state = TeamState.AT_QUEUE
            return BLOCKED
        lands = max(now, landed)
    if slot != team.cta:
        lands = after(g, team, lands, g.gpc.peer_latency)
    tx = value(g, team, arrival.tx)
    if lands > now:
        signal(g, lands, slot, named_by(g, team), arrival.arrivals, tx)
    else:
        update(g, slot, named_by(g, team), arrival.arrivals, tx, now)
    return after(g, team, now, g.code[team.pc].cycles)


@compiled
def commit_mmas(g: Mbarriers, index: int, now: int) -> int:
    """Arrive once when the team's earlier tcgen05 MMAs and copies have ended."""
    team = g.teams[index]
    ranks = value(g, team, g.multicasts[team.pc].ranks)
    if ranks and not clusters.can_reach(g, index, ranks):
        return BLOCKED
    issued = after(g, team, now, g.code[team.pc].cycles)
    lands = max(issued, queues.end_of_all(g, queues.of(index, Queue.MMA)))
    signal_ranks(g, lands, team, ranks, False, named_by(g, team), 1, 0)
    return issued


@compiled
def signal_ranks(
    g: Mbarriers, time: int, team: Team, ranks: int, pair: bool, barrier: int, count: int, tx: int
) -> None:
    """Schedule `count` arrivals and `tx` bytes on a barrier of each rank in a mask.

    A mask of 0 is the team's own CTA. With `pair`, each signal goes to the rank's pair leader.
    """
    if not ranks and not pair:
        signal(g, time, team.cta, barrier, count, tx)
        return
    if not ranks:
        ranks = 1 << clusters.rank_of(g, team)
    for rank in range(clusters.MAX_CLUSTER):
        if (ranks >> rank) & 1:
            slot = clusters.peer(g, team, rank & ~1 if pair else rank)
            if slot != NOBODY:
                signal(g, time, slot, barrier, count, tx)


@compiled
def signal(g: Mbarriers, time: int, slot: int, barrier: int, arrivals: int, tx: int) -> None:
    data = g.ctas[slot].serial & _SERIAL
    data = data << _FIELD_BITS | min(arrivals, _TOO_MANY)
    data = data << _FIELD_BITS | (min(max(tx, -_TOO_MANY), _TOO_MANY) + _TOO_MANY)
    events.schedule(g, time, EventKind.SIGNAL, slot << _FIELD_BITS | barrier, data)


@compiled
def deliver(g: Mbarriers, place: int, data: int, now: int) -> None:
    """Let a scheduled signal land, unless its CTA has gone."""
    slot = place >> _FIELD_BITS
    cta = g.ctas[slot]
    if cta.live_warps > 0 and (cta.serial & _SERIAL) == data >> (2 * _FIELD_BITS):
        arrivals = (data >> _FIELD_BITS) & _FIELD
        update(g, slot, place & _FIELD, arrivals, (data & _FIELD) - _TOO_MANY, now)


@compiled
def update(g: Mbarriers, slot: int, barrier: int, arrivals: int, tx: int, now: int) -> None:
    """Change a barrier's counts, and release its waiters if that ends the phase."""
    state = state_of(g, slot, barrier)
    phase = state.phase
    index = g.ctas[slot].first_team
    if not mbarrier.update(state, arrivals, tx):
        teams.fail(g, OUT_OF_RANGE, index, barrier)
    while index != NOBODY and state.phase != phase:
        team = g.teams[index]
        if team.state == TeamState.AT_MBARRIER and team.waits_on == barrier:
            teams.release(g, index, after(g, team, now, g.code[team.pc].latency))
        index = team.next_team
