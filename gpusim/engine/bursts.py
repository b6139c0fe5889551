"""A port's requests on their way: paced, held back while too many are unanswered, and served.

One event issues one burst: the requests that leave within a short horizon.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.engine import barriers, caches, gpc, l1, sampling, teams
from gpusim.engine.addressing import Copy
from gpusim.engine.gpc import Gpc
from gpusim.engine.memory import Memory
from gpusim.engine.native import compiled, inlined, keep_apart
from gpusim.engine.records import (
    ACCESS,
    ATOMIC,
    READ,
    TMA,
    Instruction,
    Tally,
    Team,
)
from gpusim.engine.tags import ALL_SECTORS, SECTORS, filled, ready_time, sector_count
from gpusim.rules.banks import WORD_BYTES
from gpusim.support.integers import next_power_of_two

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

MAX_BURST = 1024
CREDIT = 8
"""Requests in a row that share a credit."""


class Run:
    """Those requests of a burst that share a credit, and when the first leaves."""

    start: int
    end: int
    at: int
    credit: int
    answer: int
    """When the last answer sets out from L2."""


def build(memory: Memory, arch: Arch) -> None:
    by_tma = arch.tma.reads_in_flight if arch.tma else 0
    window = max(arch.l1.reads_in_flight, 2 * arch.l1.writes_in_flight, by_tma)
    credits = 2 * max(next_power_of_two(window) // CREDIT, 2)
    memory.allocate("credits", 2 * arch.sm.count * credits)
    memory.set("sizes", credits=credits)
    for name in ("routes", "runs"):
        memory.allocate(name, 2 * MAX_BURST)


@inlined
def _credit(g: Gpu, index: int, request: int) -> int:
    return index * g.sizes.credits + ((request // CREDIT) & (g.sizes.credits - 1))


@inlined
def _terms(g: Gpu, index: int, op: Instruction, period: float) -> tuple[int, int, int]:
    """The time between requests, the latency of a hit, and how many may be unanswered."""
    tma = index & 1 == TMA
    cycles = g.tma.request_cycles
    if not tma:
        lane = op.warp_bytes / g.sizes.warp_size
        rate = min(g.l1.bytes, lane * g.l1.wide_lanes) if lane > WORD_BYTES else g.l1.bytes
        cycles = max(g.l1.request_cycles, min(op.row_bytes, LINE_BYTES) / rate)
    latency = int((g.tma.latency if tma else g.l1.miss_latency) * period) + g.l2.latency
    window = g.tma.reads_in_flight if tma else g.l1.reads_in_flight
    if op.variant != READ:
        cycles = max(cycles, min(op.row_bytes, LINE_BYTES) / g.gpc.sm_write_bytes)
        window = g.l1.writes_in_flight * (1 + (op.row_bytes <= LINE_BYTES // 2))  # in half lines
    return int(cycles * period), latency, max(window, 2 * CREDIT)


@inlined
def _take(g: Gpu, index: int, pace: int, window: int, now: int, horizon: int) -> tuple[int, int]:
    """Fill `g.runs` with what can leave before the horizon. Returns the requests and the runs."""
    port = g.ports[index]
    most = min(port.end_request - port.next_request, g.sizes.burst, window - CREDIT)
    at = max(port.free, now)
    count = 0
    runs = 0
    while count < most:
        at = max(at, g.credits[_credit(g, index, port.sent + count - window)])
        if at >= horizon:
            break
        run = g.runs[runs]
        run.at, run.credit, run.start = at, _credit(g, index, port.sent + count), count
        run.end = min(count + CREDIT - (port.sent + count) % CREDIT, most)
        at = at + pace * (run.end - count)
        count = run.end
        runs = runs + 1
    port.free = at
    port.sent = port.sent + count
    port.next_request = port.next_request + count
    return count, runs


@inlined
def _prepare(g: Gpu, team: Team, op: Instruction, first: int, count: int, missed: int) -> None:
    """Route the requests, and have the host fetch what they will meet."""
    group = g.gpcs[team.gpc]
    reads = op.variant == READ
    for position in range(first, first + count if op.cached else first):
        l1.expect(g, team.sm, g.requests[position] >> SECTORS)
    caches.route_burst(g, first, count, group.partition, missed or not reads)
    for position in range(first, first + count if reads else first):
        gpc.expect(g, group, g.requests[position] >> SECTORS)


@inlined
def issue(g: Gpu, index: int, copy: Copy, op: Instruction, now: int) -> None:
    """Issue one burst, a credit's worth at a time."""
    port = g.ports[index]
    team = g.teams[copy.team]
    reads = op.variant == READ
    group = g.gpcs[team.gpc]
    sm = g.sms[team.sm]
    tally = g.tallies[team.tally_offset + copy.pc]
    pace, latency, window = _terms(g, index, op, group.period)
    first = index * g.sizes.requests + port.next_request
    count, runs = _take(g, index, pace, window, now, now + int(g.sizes.burst * group.period))
    if count == 0:
        port.free = port.free if reads else max(port.free, sm.outbound)
        return
    least = g.tma.multicast_bytes if copy.multicast else g.sizes.l1_fetch_bytes
    if reads and least > SECTOR_BYTES and not op.cached:
        for position in range(first, first + count):
            g.requests[position] |= caches.widen(g.requests[position] & ALL_SECTORS, least)

    followed = count
    first_run = 0
    end_run = runs
    if g.sampler.shift:
        followed = sampling.choose(g, op, first, runs, pace, tally)
        first_run = runs
        end_run = runs + followed
    _prepare(g, team, op, first, followed, port.missed)
    misses = tally.l2_misses
    sectors = 0
    reader = gpc.reader_bit(group, team.sm)
    leaving = max(sm.outbound, g.runs[0].at)
    for number in range(first_run, end_run):
        run = g.runs[number]
        if not reads:
            answer, moved = _write(g, team, op, run, first, now, tally)
        elif op.cached:
            answer, moved = _read_through_l1(g, team, op, run, first, pace, latency, now, tally)
        else:
            answer, moved = _read(g, group, reader, op, run, first, pace, now, tally)
        run.answer = answer
        sectors = sectors + moved
    if g.sampler.shift:
        sectors = sampling.spread(g, op, runs, followed, sectors, pace)
    for number in range(runs):
        run = g.runs[number]
        g.credits[run.credit] = max(g.credits[run.credit], run.answer + latency)
        port.done = max(port.done, run.answer + latency)
    tally.sectors += sectors
    port.missed = tally.l2_misses - misses
    if reads:
        g.regulator.l2_sectors += sectors
        landed = receive(g, copy, op, sectors * SECTOR_BYTES, count, tally, now)
        port.done = max(port.done, landed + latency if sectors else 0)
    else:
        sm.outbound = max(sm.outbound, leaving + sectors * _sector_time(g, group))
        sm.port = teams.after(g, team, max(sm.port, now), count * g.sizes.unified)
        port.free = max(port.free, sm.outbound)


@inlined
def _read(
    g: Gpu,
    group: Gpc,
    reader: int,
    op: Instruction,
    run: Run,
    first: int,
    pace: int,
    now: int,
    tally: Tally,
) -> tuple[int, int]:
    """When the last answer sets out from L2, and the sectors that were asked of it."""
    at = run.at
    last = 0
    sectors = 0
    for position in range(run.start, run.end):
        request = g.requests[first + position]
        route = g.routes[position]
        line = request >> SECTORS
        mask = request & ALL_SECTORS
        last = max(
            last, gpc.read(g, group, reader, line, route, mask, op.fetch_bytes, at, now, tally)
        )
        at = at + pace
        sectors = sectors + sector_count(mask)
    return last, sectors


@compiled
def _read_through_l1(
    g: Gpu,
    team: Team,
    op: Instruction,
    run: Run,
    first: int,
    pace: int,
    latency: int,
    now: int,
    tally: Tally,
) -> tuple[int, int]:
    """As `_read`; hits count as if they had set out from L2 `latency` before they are there."""
    keep_apart()
    at = run.at
    last = 0
    sectors = 0
    epoch = g.sizes.epoch
    group = g.gpcs[team.gpc]
    reader = gpc.reader_bit(group, team.sm)
    for position in range(run.start, run.end):
        request = g.requests[first + position]
        route = g.routes[position]
        line = request >> SECTORS
        held = l1.claim(g, team.sm, line)
        mask = caches.widen(request & ALL_SECTORS & ~g.l1_lines[held], g.sizes.l1_fetch_bytes)
        if mask:
            leaves = gpc.read(g, group, reader, line, route, mask, op.fetch_bytes, at, now, tally)
            g.l1_lines[held] = filled(g.l1_lines[held], mask, leaves + latency, epoch)
        there = max(teams.after(g, team, at, g.l1.latency), ready_time(g.l1_lines[held], epoch))
        tally.l1_hits += sector_count(request & ALL_SECTORS & ~mask)
        at = at + pace
        last = max(last, there - latency)
        sectors = sectors + sector_count(mask)
    return last, sectors


@compiled
def receive(
    g: Gpu, copy: Copy, op: Instruction, size_bytes: int, lines: int, tally: Tally, now: int
) -> int:
    """Book the inbound link and the shared-memory port of each receiver."""
    team = g.teams[copy.team]
    cycles = size_bytes / LINE_BYTES * g.smem.fill_cycles if g.sizes.unified or op.stages else 0.0
    if op.kind != ACCESS and op.row_bytes < LINE_BYTES:
        cycles = lines * g.smem.narrow_fill_cycles
    landed = now
    rank = 0
    ranks = max(copy.multicast, 1)
    while ranks >> rank:
        slot = team.cta
        if copy.multicast:
            slot = barriers.peer(g, g.ctas[slot], rank) if ranks >> rank & 1 else barriers.NOBODY
        if slot != barriers.NOBODY:
            sm = g.sms[g.ctas[slot].sm]
            sm.inbound = max(sm.inbound, now) + int(size_bytes * g.links.sm_byte_time)
            sm.port = teams.after(g, team, max(sm.port, now), cycles)
            tally.delivered_bytes += size_bytes
            landed = max(landed, sm.inbound)
        rank += 1
    return landed


@inlined
def _sector_time(g: Gpu, group: Gpc) -> int:
    return int(SECTOR_BYTES / g.gpc.sm_write_bytes * group.period)


@compiled
def _write(
    g: Gpu, team: Team, op: Instruction, run: Run, first: int, now: int, tally: Tally
) -> tuple[int, int]:
    keep_apart()
    sm = g.sms[team.sm]
    group = g.gpcs[team.gpc]
    atomic = op.variant == ATOMIC
    sector_time = _sector_time(g, group)
    last = 0
    sectors = 0
    for position in range(run.start, run.end):
        request = g.requests[first + position]
        route = g.routes[position]
        line = request >> SECTORS
        mask = request & ALL_SECTORS
        at = max(sm.outbound, run.at)
        sm.outbound = at + sector_count(mask) * sector_time
        last = max(last, gpc.write(g, group, line, route, mask, atomic, at, now, tally))
        sectors += sector_count(mask)
        if op.cached:  # local memory: written through, and kept for the reload
            g.l1_lines[l1.claim(g, team.sm, line)] |= mask
    return last, sectors
