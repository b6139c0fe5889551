"""Each SM's two ways to global memory: the load-store unit and the TMA engine.

A port works through its queue in order, a request at a time, and stalls while too many are
unanswered. One event issues one burst: the requests that leave within a short horizon.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.engine import addressing, barriers, caches, events, gpc, l1, pipes, queues, teams
from gpusim.engine.addressing import Copy
from gpusim.engine.native import Memory, compiled, inlined
from gpusim.engine.records import ACCESS, AT_QUEUE, ATOMIC, READ, SEND, WRITE, Instruction, Tally
from gpusim.engine.tags import ALL_SECTORS, SECTORS, sector_count
from gpusim.integers import next_power_of_two

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

LSU, TMA = range(2)
QUEUE = 256
"""Room for an access by every warp of an SM."""
LOOKAHEAD = 8


class Port:
    head: int
    tail: int
    expanded: int
    next_request: int
    end_request: int
    """Counted from the port's own part of `Gpu.requests`."""
    free: int
    sent: int
    done: int
    """When everything issued so far for the operation at the head has ended."""


def build(memory: Memory, arch: Arch) -> None:
    count = 2 * arch.sm.count
    ring = next_power_of_two(
        max(arch.l1.reads_in_flight, arch.l1.writes_in_flight, arch.tma.reads_in_flight)
    )
    memory.allocate("ports", count)
    memory.allocate("copies", count * QUEUE)
    memory.allocate("answers", count * ring)
    memory.set("sizes", answers=ring)


@compiled
def next_copy(g: Gpu, index: int) -> Copy:
    """The record that `submit` will add to the port's queue."""
    port = g.ports[index]
    if port.head == port.tail:
        port.head = port.tail = 0
    return g.copies[index * QUEUE + port.tail % QUEUE]


@compiled
def submit(g: Gpu, index: int, now: int) -> None:
    port = g.ports[index]
    port.tail += 1
    if port.tail - port.head == 1:
        events.schedule(g, max(port.free, now), events.PORT, index, 0)


@compiled
def pump(g: Gpu, index: int, now: int) -> None:
    port = g.ports[index]
    copy = g.copies[index * QUEUE + port.head % QUEUE]
    op, team = g.code[copy.pc], g.teams[copy.team]
    tally = g.tallies[team.tally_offset + copy.pc]
    if not port.expanded:
        first = end = index * g.sizes.requests
        if op.kind == ACCESS:
            end = addressing.expand_access(g, copy.team, op, first, tally)
        elif op.variant != SEND:
            end = addressing.expand_copy(g, op, copy, first)
        tally.requests += end - first
        port.expanded, port.next_request, port.end_request = 1, 0, end - first
        port.free = port.done = max(port.free, now, copy.earliest)
    if op.variant == READ:
        resume = _read_burst(g, index, copy, op, tally, now)
    else:
        resume = _write_burst(g, index, copy, op, tally, now)
    if port.next_request == port.end_request:
        _finish(g, index, copy, op, tally, now)
        port.expanded, resume = 0, max(port.free, now)
        port.head += 1
    if port.head != port.tail:
        events.schedule(g, resume, events.PORT, index, 0)


@inlined
def _read_burst(g: Gpu, index: int, copy: Copy, op: Instruction, tally: Tally, now: int) -> int:
    """Issue reads up to the horizon. Returns when the next one can leave."""
    port, sm = g.ports[index], index >> 1
    group = g.gpcs[g.sms[sm].gpc]
    tma = index & 1 == TMA
    pace = int((g.tma.request_cycles if tma else g.l1.request_cycles) * group.period)
    latency = int((g.tma.latency if tma else g.l1.miss_latency) * group.period)
    window = g.tma.reads_in_flight if tma else g.l1.reads_in_flight
    granule = g.tma.multicast_bytes if copy.multicast else SECTOR_BYTES
    horizon = now + int(g.sizes.burst * group.period)
    ring, wrap = index * g.sizes.answers, g.sizes.answers - 1
    start = index * g.sizes.requests + port.next_request
    end = index * g.sizes.requests + port.end_request
    at, sent, done, position = max(port.free, now), port.sent, port.done, start
    asked = arrived = 0
    for ahead in range(start, min(start + LOOKAHEAD, end)):
        caches.expect(g, group.partition, g.requests[ahead] >> SECTORS)
    while position < end:
        at = max(at, g.answers[ring + ((sent - window) & wrap)])
        if at >= horizon:
            break
        if position + LOOKAHEAD < end:
            caches.expect(g, group.partition, g.requests[position + LOOKAHEAD] >> SECTORS)
        request = g.requests[position]
        line, mask = request >> SECTORS, caches.widen(request & ALL_SECTORS, granule)
        asked += sector_count(mask)
        held = g.l1_lines[0]
        if op.cached:
            held = l1.claim(g, sm, line)
            mask &= ~held.key
            done = max(done, held.ready, at + int(g.l1.latency * group.period))
        if mask:
            answer = gpc.read(g, group, line, mask, op.fetch_bytes, at, now, tally) + latency
            g.answers[ring + (sent & wrap)] = answer
            sent, arrived, done = sent + 1, arrived + sector_count(mask), max(done, answer)
            if op.cached:
                held.key, held.ready = held.key | mask, max(held.ready, answer)
        at, position = at + pace, position + 1
    tally.sectors += asked
    tally.l1_hits += asked - arrived
    g.regulator.l2_sectors += arrived
    landed = _receive(g, copy, arrived * SECTOR_BYTES, position - start, tally, now)
    port.free, port.sent = at, sent
    port.done = max(done, landed + g.l2.latency + latency) if arrived else done
    port.next_request += position - start
    return at


@compiled
def _receive(g: Gpu, copy: Copy, size_bytes: int, lines: int, tally: Tally, now: int) -> int:
    """Book the inbound link and the shared-memory port of each receiver."""
    team = g.teams[copy.team]
    landed, rank, ranks = now, 0, max(copy.multicast, 1)
    while ranks >> rank:
        slot = team.cta
        if copy.multicast:
            slot = barriers.peer(g, g.ctas[slot], rank) if ranks >> rank & 1 else barriers.NOBODY
        if slot != barriers.NOBODY:
            sm = g.sms[g.ctas[slot].sm]
            sm.inbound = max(sm.inbound, now) + int(size_bytes * g.links.sm_byte_time)
            sm.port = teams.after(g, team, max(sm.port, now), lines)
            tally.delivered_bytes += size_bytes
            landed = max(landed, sm.inbound)
        rank += 1
    return landed


@compiled
def _write_burst(g: Gpu, index: int, copy: Copy, op: Instruction, tally: Tally, now: int) -> int:
    """Issue writes up to the horizon. Returns when the next one can leave."""
    port, team = g.ports[index], g.teams[copy.team]
    sm, group = g.sms[team.sm], g.gpcs[team.gpc]
    tma = index & 1 == TMA
    pace = int((g.tma.request_cycles if tma else g.l1.request_cycles) * group.period)
    latency = int((g.tma.latency if tma else g.l1.miss_latency) * group.period)
    sector_time = int(SECTOR_BYTES / g.gpc.sm_write_bytes * group.period)
    horizon = now + int(g.sizes.burst * group.period)
    ring, wrap = index * g.sizes.answers, g.sizes.answers - 1
    while port.next_request < port.end_request:
        at = max(port.free, now, g.answers[ring + ((port.sent - g.l1.writes_in_flight) & wrap)])
        if at >= horizon:
            return at
        request = g.requests[index * g.sizes.requests + port.next_request]
        line, mask = request >> SECTORS, request & ALL_SECTORS
        sm.outbound = max(sm.outbound, at) + sector_count(mask) * sector_time
        sm.port = max(sm.port, now) + int(group.period)
        answer = gpc.write(g, group, line, mask, op.variant == ATOMIC, at, now, tally) + latency
        g.answers[ring + (port.sent & wrap)] = answer
        tally.sectors += sector_count(mask)
        port.free, port.done = max(at + pace, sm.outbound), max(port.done, answer)
        port.sent += 1
        port.next_request += 1
    return now


@compiled
def _finish(g: Gpu, index: int, copy: Copy, op: Instruction, tally: Tally, now: int) -> None:
    """The last request has left: tell whoever depends on the operation when it will end."""
    port, team = g.ports[index], g.teams[copy.team]
    cta, queue = g.ctas[team.cta], copy.team * queues.QUEUES + op.queue
    if op.variant == WRITE or op.variant == ATOMIC:
        launch = g.launches[cta.launch]
        launch.last_write = max(launch.last_write, port.done)
    if op.kind == ACCESS:
        if op.variant != WRITE:
            queues.settle(g, queue, port.done)
        teams.release(g, copy.team, port.free)
        return
    if op.queue == queues.BULK:
        read = teams.after(g, team, port.free, g.smem.latency)
        queues.settle(g, queue - queues.BULK + queues.BULK_READ, read)
    else:
        _land(g, port, copy, op, tally, now)
    queues.settle(g, queue, port.done)
    if team.state == AT_QUEUE:
        teams.wake(g, copy.team, now)


@compiled
def _land(g: Gpu, port: Port, copy: Copy, op: Instruction, tally: Tally, now: int) -> None:
    """Add a TMA load's fill, and signal the barrier of each CTA that receives it."""
    team = g.teams[copy.team]
    if op.variant == SEND:
        port.done = pipes.send(g, team, team.sm, copy.bytes, port.free)
        tally.peer_bytes += copy.bytes
    elif copy.fill_bytes:
        lines = (copy.fill_bytes - 1) // min(op.row_bytes, LINE_BYTES) + 1
        port.free = teams.after(g, team, port.free, lines * g.tma.request_cycles)
        landed = max(port.free, _receive(g, copy, copy.fill_bytes, lines, tally, now))
        port.done = max(port.done, teams.after(g, team, landed, g.tma.latency) + g.l2.latency)
    if copy.multicast == 0:
        barriers.signal(g, port.done, team.cta, copy.barrier, 0, -copy.bytes)
    for rank in range(barriers.MAX_CLUSTER if copy.multicast else 0):
        if copy.multicast >> rank & 1:
            slot = barriers.peer(g, g.ctas[team.cta], rank)
            if slot != barriers.NOBODY:
                barriers.signal(g, port.done, slot, copy.barrier, 0, -copy.bytes)
