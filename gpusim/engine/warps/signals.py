"""A warp's use of named barriers, and of mbarriers, which it names by their addresses."""

from gpusim.engine.core import vectors
from gpusim.engine.core.faults import fault
from gpusim.engine.core.native import compiled, lowest_bit
from gpusim.engine.core.state import PerTeam
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.instructions import Queue
from gpusim.engine.program.machine import MAX_MBARRIERS, NO_VALUE, Machine, Step
from gpusim.engine.sm import clusters, mbarriers, named_barriers, queues, teams
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.residents import NOBODY, TeamState
from gpusim.engine.sm.teams import BLOCKED
from gpusim.engine.warps import lanes
from gpusim.engine.warps.accesses import OFFSET_BITS, OUTSIDE_SHARED
from gpusim.rules import mbarrier
from gpusim.trace.lane_arithmetic import LANES, TRUE, signed
from gpusim.trace.ops.machine import RANK_SHIFT

_PATIENCE = 64
"""A warp whose tests have failed so often in a row is polling, and sleeps until the phase ends."""

_TOO_MANY = fault("limit", "it has more than {value} mbarriers", "reuse some")


class Signals(lanes.Lanes, mbarriers.Mbarriers, named_barriers.NamedBarriers):
    failed_tests: PerTeam[int]


def address_of(storage: Storage, machine: Machine, barrier: int) -> int:
    return int(storage["tables"][machine.first_mbarrier + 1 + barrier])


@compiled
def number_of(g: Signals, index: int, address: int) -> int:
    """Return which of a CTA's mbarriers lies at a shared address. They are numbered as met."""
    machine = lanes.machine_of(g, g.warps[index])
    offset = address & OFFSET_BITS
    count = g.tables[machine.first_mbarrier]
    for number in range(count):
        if g.tables[machine.first_mbarrier + 1 + number] == offset:
            return number
    if offset & 7 or offset >= machine.shared_bytes:
        teams.fail(g, OUTSIDE_SHARED, index, offset)
    if count == MAX_MBARRIERS:
        teams.fail(g, _TOO_MANY, index, MAX_MBARRIERS)
        return 0
    g.tables[machine.first_mbarrier] += 1
    g.tables[machine.first_mbarrier + 1 + count] = offset
    return count


@compiled
def meet(g: Signals, index: int, now: int) -> int:
    team = g.teams[index]
    signal = g.signals[team.pc]
    barrier = lanes.uniform(g, index, signal.place) % named_barriers.BARRIERS
    warps = (lanes.uniform(g, index, signal.amount) + LANES - 1) // LANES
    return named_barriers.meet(g, team, barrier, warps, signal.waits != 0, now)


@compiled
def update(g: Signals, index: int, now: int) -> int:
    """Initialise or update an mbarrier in each lane. Lanes that name the same one go together."""
    team = g.teams[index]
    warp = g.warps[index]
    signal = g.signals[team.pc]
    taking = lanes.acting(g, index, True)
    for value in (signal.place, signal.amount, signal.tx, signal.multicast):
        if not lanes.is_known(g, index, value, taking):
            return BLOCKED
    lands = now
    if taking and signal.after != Queue.NONE:
        lands = queues.end_of_all(g, queues.of(index, signal.after))
        if lands == queues.UNKNOWN:
            team.state = TeamState.AT_QUEUE
            return BLOCKED
    while taking:
        leader = lowest_bit(taking)
        address = lanes.word(g, warp, signal.place, leader)
        alike = taking & vectors.nonzero(lanes.vector(g, warp, signal.place) == address)
        taking &= ~alike
        arrivals = tx = 0
        for lane in range(leader, LANES):
            if (alike >> lane) & 1:
                arrivals += lanes.word(g, warp, signal.amount, lane)
                tx += signed(lanes.word(g, warp, signal.tx, lane))
        barrier = number_of(g, index, address)
        state = mbarriers.state_of(g, team.cta, barrier)
        ranks = lanes.word(g, warp, signal.multicast, leader)
        slot = clusters.slot_of(g, index, address >> RANK_SHIFT)
        if slot == NOBODY or (ranks and not clusters.can_reach(g, index, ranks)):
            return BLOCKED
        if signal.target != NO_VALUE:
            lanes.assign(g, warp, signal.target, alike, vectors.spread((state.phase & 1) << 31), 0)
        if signal.drops:
            mbarriers.state_of(g, slot, barrier).expected -= arrivals
        if g.actions[team.pc].step == Step.MBARRIER_INIT:
            mbarrier.init(state, lanes.word(g, warp, signal.amount, leader))
            state.phase = lanes.word(g, warp, signal.tx, leader) >> 31
        elif ranks:
            mbarriers.signal_ranks(g, max(lands, now), team, ranks, False, barrier, arrivals, tx)
        elif slot != team.cta:
            arrives = after(g, team, max(lands, now), g.gpc.peer_latency)
            mbarriers.signal(g, arrives, slot, barrier, arrivals, tx)
        elif lands > now:
            mbarriers.signal(g, lands, slot, barrier, arrivals, tx)
        else:
            mbarriers.update(g, slot, barrier, arrivals, tx, now)
    return now


@compiled
def test(g: Signals, index: int, now: int) -> int:
    """Test an mbarrier's phase in each lane. A warp that sleeps does so on one that fails."""
    team = g.teams[index]
    warp = g.warps[index]
    signal = g.signals[team.pc]
    taking = lanes.acting(g, index, True)
    if not taking:
        return now
    for value in (signal.place, signal.amount):
        if not lanes.is_known(g, index, value, taking):
            return BLOCKED
    passed = failed = barrier = 0
    rest = taking
    while rest:
        address = lanes.word(g, warp, signal.place, lowest_bit(rest))
        parity = lanes.word(g, warp, signal.amount, lowest_bit(rest))
        alike = rest & vectors.nonzero(lanes.vector(g, warp, signal.place) == address)
        alike &= vectors.nonzero(lanes.vector(g, warp, signal.amount) == parity)
        rest &= ~alike
        number = number_of(g, index, address)
        if mbarrier.passes(mbarriers.state_of(g, team.cta, number), parity >> 31):
            passed |= alike
        else:
            failed = alike
            barrier = number
    sleeps = failed != 0 and (signal.waits != 0 or g.failed_tests[index] >= _PATIENCE)
    g.failed_tests[index] = g.failed_tests[index] + 1 if failed and not sleeps else 0
    if sleeps:
        passed |= failed
    if passed:
        lanes.assign(g, warp, signal.target, passed, vectors.spread(TRUE), 0)
    if passed != taking:
        lanes.assign(g, warp, signal.target, taking & ~passed, vectors.spread(0), 0)
    if not sleeps:
        return now
    team.state = TeamState.AT_MBARRIER
    team.waits_on = barrier
    return BLOCKED
