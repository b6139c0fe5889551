"""Runs a team's instructions until it must wait."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import (
    addressing,
    barriers,
    dispatch,
    events,
    lookahead,
    pipes,
    ports,
    queues,
    skipping,
    teams,
    tmem,
)
from gpusim.engine import records as r
from gpusim.engine.native import compiled, inlined
from gpusim.engine.queues import QUEUES, UNKNOWN
from gpusim.engine.records import Instruction
from gpusim.engine.teams import BLOCKED, after, value
from gpusim.rules.mbarrier import init
from gpusim.rules.tma.formats import CHUNK_BYTES

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

RUN_AHEAD = 4096
"""Instructions in one event, so that even an empty loop lets the clock and the user in."""


@compiled
def run(g: Gpu, index: int, now: int) -> None:
    team = g.teams[index]
    issue = 0.0
    for _ in range(RUN_AHEAD):
        op = g.code[team.pc]
        if op.fetched == 0:
            op.fetched = team.time + int(op.size * g.launch.fetch_ns * 1e3)
        team.time = max(team.time, op.fetched)
        if op.kind < r.JUMP:
            issue = _arithmetic(g, index, issue)
            continue
        if op.kind == r.JUMP:
            _jump(g, index, op)
        else:
            if op.kind != r.WORK and op.kind != r.SHARED_LOAD:
                team.time = max(team.time, team.streamed)
            if op.kind > r.LAST_PRIVATE and team.time > now:
                break
            end = (
                _private(g, index, op) if op.kind <= r.LAST_PRIVATE else _shared(g, index, op, now)
            )
            if end == BLOCKED:
                team.time = max(team.time, _pay(g, index, issue + op.issue, now))
                return
            teams.complete(g, team, end)
        issue += 0.0 if op.kind == r.WORK else op.issue
    teams.wake(g, index, _pay(g, index, issue, now))


@inlined
def _pay(g: Gpu, index: int, cycles: float, now: int) -> int:
    """Book the issue slots of this event's instructions."""
    team = g.teams[index]
    return pipes.issue(g.sms[team.sm], now, cycles * g.gpcs[team.gpc].period)


@inlined
def _arithmetic(g: Gpu, index: int, issue: float) -> float:
    """A run of scalar instructions, which are most of all. Returns `issue` plus their slots."""
    team = g.teams[index]
    pc = team.pc
    time = team.time
    since = team.since
    period = g.gpcs[team.gpc].period
    tallies = team.tally_offset
    first = team.registers
    while True:
        op = g.code[pc]
        tally = g.tallies[tallies + pc]
        teams.evaluate_in(g, index, first, pc, op)
        time += int(op.cycles * period)
        tally.executions = tally.executions + 1
        tally.time = tally.time + time - since
        pc = pc + 1
        since = time
        issue = issue + op.issue
        if g.code[pc].kind >= r.JUMP or not 0 < g.code[pc].fetched <= time:
            team.pc = pc
            team.time = time
            team.since = time
            return issue


@inlined
def _jump(g: Gpu, index: int, op: Instruction) -> None:
    team = g.teams[index]
    if value(g, team, op.a) == 0:
        if op.first <= team.pc:
            lookahead.count_trip(g, index)
            skipping.count_trip(g, index, op)
        teams.complete(g, team, after(g, team, team.time, op.latency))
        team.pc = op.first
        return
    teams.complete(g, team, after(g, team, team.time, op.cycles))


@inlined
def _private(g: Gpu, index: int, op: Instruction) -> int:
    team = g.teams[index]
    ready = 0
    if op.kind == r.DELAY:
        return after(g, team, team.time, min(max(value(g, team, op.a), 0), 1 << 32))
    if op.kind == r.COMMIT:
        queues.commit(g, index * QUEUES + op.variant)
    elif op.kind == r.AWAIT:
        ready = queues.end_of_token(g, index, value(g, team, op.a))
    elif op.kind == r.WAIT_COUNT:
        loads = index * QUEUES + queues.LOAD
        ready = queues.end_of(g, loads, queues.last_outside(g, loads, op.count))
    elif op.kind == r.WAIT_GROUP:
        last = queues.last_before(g, index * QUEUES + op.variant, op.count)
        ready = queues.end_of(g, index * QUEUES + op.queue, last)
    if ready == UNKNOWN:
        team.state = r.AT_QUEUE
        return BLOCKED
    return max(ready, after(g, team, team.time, op.cycles))


@compiled
def _shared(g: Gpu, index: int, op: Instruction, now: int) -> int:
    """An instruction that others can see, and that therefore runs at the clock's time."""
    team = g.teams[index]
    kind = op.kind
    if op.stages and not _in_buffer(g, index, op):
        return BLOCKED
    if op.allocation and kind != r.ALLOCATE and not tmem.reaches(g, index, op):
        return BLOCKED
    barrier = value(g, team, op.barrier)
    if op.barriers and not _within(g, index, barrier, op.barriers, events.BARRIER_INDEX):
        return BLOCKED
    barrier += op.first_barrier
    if r.WGMMA <= kind <= r.BULK_COPY and _held(
        g, index, queues.room_at(g, index * QUEUES + op.queue)
    ):
        return BLOCKED
    if kind == r.WORK:
        return pipes.work(g, index, op, now)
    if kind == r.SHARED_LOAD:
        return pipes.shared_load(g, team, op, now)
    if kind == r.WGMMA:
        return pipes.wgmma(g, index, op, now)
    if kind == r.WAIT:
        return barriers.wait(g, team, op, barrier, now)
    if kind == r.SYNC:
        return barriers.sync(g, team, op, now)
    if kind == r.ACCESS:
        return _access(g, index, op, now)
    if r.GATHER <= kind <= r.BULK_COPY:
        return _copy(g, index, op, barrier, now)
    if kind == r.ARRIVE or kind == r.PEER_ACCESS:
        return _reach(g, index, op, barrier, now)
    if kind == r.TCGEN05:
        return tmem.multiply(g, index, op, now)
    if kind == r.MMA_COMMIT:
        return _commit(g, index, op, barrier, now)
    if kind == r.TMEM_ACCESS:
        return tmem.access(g, index, op, now)
    if kind == r.ALLOCATE:
        return tmem.allocate(g, index, op, now)
    if kind == r.RELEASE:
        return tmem.release(g, index, op, now)
    if kind == r.INIT:
        init(g.mbarriers[team.cta * g.sizes.mbarriers + barrier], op.count)
        return after(g, team, now, op.cycles)
    if kind == r.CLUSTER_ARRIVE:
        barriers.cluster_arrive(g, team, now)
        return after(g, team, now, op.cycles)
    if kind == r.CLUSTER_WAIT:
        return barriers.cluster_wait(g, team, now)
    return _exit(g, index, now)


@compiled
def _within(g: Gpu, index: int, position: int, count: int, fault: int) -> bool:
    if not 0 <= position < count:
        events.fail(g, fault, index, position)
    return 0 <= position < count


@compiled
def _in_buffer(g: Gpu, index: int, op: Instruction) -> bool:
    team = g.teams[index]
    offset = value(g, team, op.offset)
    if not 0 <= offset <= op.last_offset or offset & op.alignment - 1:
        events.fail(g, events.SHARED_OFFSET, index, offset)
        return False
    return _within(g, index, value(g, team, op.stage), op.stages, events.STAGE)


@compiled
def _held(g: Gpu, index: int, until: int) -> bool:
    """Whether the team must try again later; `until` may be UNKNOWN."""
    team = g.teams[index]
    if until == UNKNOWN:
        team.state = r.AT_QUEUE
    elif until > team.time:
        teams.wake(g, index, until)
    else:
        return False
    return True


@compiled
def _access(g: Gpu, index: int, op: Instruction, now: int) -> int:
    """The team stays in the instruction until the unit has room for all of its requests."""
    team = g.teams[index]
    port = 2 * team.sm + r.LSU
    copy = ports.next_copy(g, port)
    copy.team = index
    copy.pc = team.pc
    copy.multicast = 0
    copy.earliest = g.sms[team.sm].port * g.sizes.unified  # behind operand reads, wgmma's too
    if op.variant != r.WRITE or g.sizes.counts_stores:
        g.registers[team.registers + op.target] = queues.issue(g, index * QUEUES + op.queue)
    if g.sizes.counts_stores and op.queue == queues.LOAD:
        queues.weigh(g, index * QUEUES + op.queue, op.weight)
    ports.submit(g, port, now)
    team.state, team.time = r.AT_PORT, after(g, team, now, op.cycles)
    return BLOCKED


@compiled
def _copy(g: Gpu, index: int, op: Instruction, barrier: int, now: int) -> int:
    team = g.teams[index]
    port = 2 * team.sm + r.TMA
    if g.ports[port].tail - g.ports[port].head == ports.QUEUE:
        teams.wake(g, index, max(g.ports[port].free, after(g, team, now, op.cycles + 1)))
        return BLOCKED
    ranks = 0 if op.kind == r.GATHER else value(g, team, op.c)
    if ranks and not _running(g, index, ranks):
        return BLOCKED
    copy = ports.next_copy(g, port)
    copy.team = index
    copy.pc = team.pc
    copy.barrier = barrier
    copy.multicast = ranks
    copy.earliest = now
    if op.kind != r.BULK_COPY:
        copy.bytes = op.rows * op.row_bytes
        copy.fill_bytes = 0
        if op.kind == r.TENSOR_COPY:
            addressing.clip_box(g, index, op, copy, op.variant != r.READ)
        if g.descriptors[op.descriptor] == 0:
            g.descriptors[op.descriptor] = now + int(g.tma.descriptor_ns * 1e3)
        copy.earliest = g.descriptors[op.descriptor]
    else:
        offset = value(g, team, op.a) * op.element_bytes
        size = value(g, team, op.b)
        room = op.last_offset + 1 - value(g, team, op.offset)
        if not 0 < size <= room or (offset | size) % CHUNK_BYTES:
            events.fail(g, events.BULK_SIZE, index, size)
            return BLOCKED
        if offset < 0:
            events.fail(g, events.ADDRESS, index, offset)
            return BLOCKED
        copy.address = op.address + offset
        copy.row_bytes = size
        copy.bytes = size
        copy.fill_bytes = 0
    queues.issue(g, index * QUEUES + op.queue)
    if op.queue == queues.BULK:
        queues.issue(g, index * QUEUES + queues.BULK_READ)
    ports.submit(g, port, now)
    if op.kind == r.GATHER:
        team.state, team.time = r.AT_PORT, after(g, team, now, op.cycles)
        return BLOCKED
    return after(g, team, now, op.cycles)


@compiled
def _running(g: Gpu, index: int, ranks: int) -> bool:
    """Whether the cluster has every rank of the mask, and none of them has exited."""
    cta = g.ctas[g.teams[index].cta]
    cluster = g.launches[cta.launch].cluster
    if not _within(g, index, ranks, 1 << cluster, events.MULTICAST):
        return False
    for rank in range(cluster):
        if ranks >> rank & 1 and barriers.peer(g, cta, rank) == barriers.NOBODY:
            events.fail(g, events.PEER_GONE, index, rank)
            return False
    return True


@compiled
def _commit(g: Gpu, index: int, op: Instruction, barrier: int, now: int) -> int:
    team = g.teams[index]
    ranks = value(g, team, op.c)
    issued = after(g, team, now, op.cycles)
    if ranks and not _running(g, index, ranks):
        return BLOCKED
    lands = max(issued, queues.end_of_all(g, index * QUEUES + queues.MMA))
    barriers.signal_ranks(g, lands, team, ranks, 0, barrier, 1, 0)
    return issued


@compiled
def _reach(g: Gpu, index: int, op: Instruction, barrier: int, now: int) -> int:
    """An arrival or a shared access, here or (`op.first`) in the CTA of cluster rank `op.c`."""
    team = g.teams[index]
    slot = team.cta
    lands = now
    if op.first:
        rank = value(g, team, op.c)
        cta = g.ctas[slot]
        if not _within(g, index, rank, g.launches[cta.launch].cluster, events.PEER):
            return BLOCKED
        slot = barriers.peer(g, cta, rank)
        if slot == barriers.NOBODY:
            events.fail(g, events.PEER_GONE, index, rank)
            return BLOCKED
    if op.kind == r.PEER_ACCESS:
        return pipes.peer_access(g, team, op, g.ctas[slot].sm, now)
    if op.variant:
        landed = queues.end_of_all(g, index * QUEUES + queues.CP_ASYNC)
        if landed == UNKNOWN:
            team.state = r.AT_QUEUE
            return BLOCKED
        lands = max(now, landed)
    if slot != team.cta:
        lands = after(g, team, lands, g.gpc.peer_latency)
    if lands > now:
        barriers.signal(g, lands, slot, barrier, op.count, value(g, team, op.a))
    else:
        barriers.arrive(g, slot, barrier, op.count, value(g, team, op.a), now)
    return after(g, team, now, op.cycles)


@compiled
def _exit(g: Gpu, index: int, now: int) -> int:
    """A team leaves once nothing will write its registers or read its shared memory."""
    for queue in range(queues.BULK):
        if _held(g, index, queues.end_of_all(g, index * QUEUES + queue)):
            return BLOCKED
    teams.complete(g, g.teams[index], now)
    dispatch.retire(g, index, now)
    return BLOCKED
