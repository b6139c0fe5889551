"""Paces a port's requests, and holds them back while too many are unanswered.

One event issues one burst, which is the requests that leave within a short horizon. Each run of
requests takes a credit, which comes back with the last of their answers.
"""

from collections.abc import Callable
from typing import TypeVar

from gpusim.arch import Arch, schema
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, inlined, seldom
from gpusim.engine.core.state import Rows, Tallies
from gpusim.engine.core.storage import Storage
from gpusim.engine.memory import strides
from gpusim.engine.memory.requests import ALL_SECTORS, SECTORS, widen
from gpusim.engine.program.instructions import Direction
from gpusim.engine.sm import bursts, clusters, pipes
from gpusim.engine.sm.addressing import PORTS_PER_SM, Operation
from gpusim.engine.sm.bursts import Burst
from gpusim.engine.sm.clock import period_of
from gpusim.engine.sm.residents import NOBODY
from gpusim.rules.banks import WORD_BYTES
from gpusim.rules.eviction import NO_POLICY
from gpusim.support.integers import next_power_of_two

_CREDIT = 8
"""The requests in a row that share a credit."""


class Flow:
    """How far a port has got with the operation at the head of its queue."""

    next_request: int
    end_request: int
    """Both are counted from the port's own part of `requests`."""
    free: int
    """When the next request may leave."""
    done: int
    """When all that it has issued of the operation has ended."""
    sent: int
    """All the requests that it has ever issued, but for those that `written` counts."""
    written: int
    """The writes of single warps, which have credits of their own and so wait for no reads."""
    left: bool
    missed: bool
    """Whether most of its last burst left the SM, and whether any missed in its own partition."""


class PacingTerms:
    burst: int
    """The cycles that a burst spans."""
    credits: int
    """The credits of each port."""
    inbound_byte_time: float
    unified: bool
    """Whether L1 and shared memory have one port between them."""


class Tally:
    sectors: int
    """The sectors that left the SM or came to it."""
    delivered_bytes: int
    credit_wait: int
    """The picoseconds for which ports have stood still for want of a credit."""


class Pacing(bursts.Bursts, clusters.Clusters):
    smem: schema.Smem
    tma: schema.Tma
    warp: schema.Warp
    pacing: PacingTerms
    flows: Rows[Flow]
    credits: Rows[int]
    """When each credit comes back."""
    pacing_tallies: Tallies[Tally]


G = TypeVar("G", bound=Pacing)
Server = Callable[[G, Burst], int]
"""Gives every run of a burst its answer, as `bursts.serve` does, and returns the sectors."""


@on_build
def _build(storage: Storage, arch: Arch) -> None:
    by_tma = arch.tma.reads_in_flight if arch.tma else 0
    writes = max(arch.l1.writes_in_flight, arch.warp.writes_in_flight if arch.warp else 0)
    window = max(arch.l1.reads_in_flight, 2 * writes, by_tma)
    credits = 2 * max(next_power_of_two(window) // _CREDIT, 2)
    ports = PORTS_PER_SM * arch.sm.count
    storage.allocate("flows", ports)
    storage.allocate("credits", 2 * ports * credits)
    storage.set(
        "pacing",
        credits=credits,
        inbound_byte_time=1e6 / arch.l2.clock_mhz / arch.gpc.sm_read_bytes,
        unified=not arch.has("lds"),
    )


@inlined
def issue(g: G, port: int, operation: Operation, now: int, serve: Server[G]) -> None:
    """Issue a port's next burst, if its pace and its credits let any request leave."""
    flow = g.flows[port]
    team = g.teams[operation.team]
    own = g.pipes[team.sm]
    transfer = g.transfers[operation.pc]
    reads = transfer.direction == Direction.READ
    burst = _take(g, port, operation, now)
    if burst.size == 0:
        if not reads:
            flow.free = max(flow.free, own.outbound)
        return
    least_bytes = g.tma.multicast_bytes if operation.multicast else g.l1.fetch_bytes
    if reads and least_bytes > SECTOR_BYTES and not transfer.cached:
        for position in range(burst.first, burst.first + burst.size):
            g.requests[position] |= widen(g.requests[position] & ALL_SECTORS, least_bytes)
    if g.translation.can_miss:
        seldom()
        bursts.translate(g, burst)
    if g.prefetcher.policy:
        seldom()
        line = g.requests[burst.first] >> SECTORS
        strides.watch(g, operation.team, operation.pc, line, flow.next_request == burst.size)

    misses_before = g.l2_tallies[burst.tally].l2_misses
    first_leaves = max(own.outbound, g.runs[0].at)
    sectors = serve(g, burst)
    flow.left = 2 * sectors > burst.size
    flow.missed = g.l2_tallies[burst.tally].l2_misses > misses_before
    g.pacing_tallies[burst.tally].sectors += sectors
    for number in range(burst.runs):
        run = g.runs[number]
        g.credits[run.credit] = max(g.credits[run.credit], run.answer + burst.latency)
        flow.done = max(flow.done, run.answer + burst.latency)

    if reads:
        g.work.l2_sectors += sectors
        landed = receive(g, operation, sectors * SECTOR_BYTES, burst.size, now)
        if sectors:
            flow.done = max(flow.done, landed + burst.latency)
    else:
        own.outbound = max(own.outbound, first_leaves + sectors * bursts.write_time(g, team))
        pipes.use_port(g, team, team.sm, now, burst.size if g.pacing.unified else 0)
        flow.free = max(flow.free, own.outbound)


@inlined
def _terms(g: Pacing, operation: Operation, period: float) -> tuple[int, int, int]:
    """Return the time between requests, the latency of a hit, and how many may be unanswered."""
    transfer = g.transfers[operation.pc]
    request_bytes = min(operation.width, LINE_BYTES)
    if operation.by_lsu:
        lane_bytes = transfer.warp_bytes / g.sm.warp_size
        rate = g.l1.bytes
        if lane_bytes > WORD_BYTES:
            rate = min(rate, lane_bytes * g.l1.wide_lanes)
        cycles = max(g.l1.request_cycles, request_bytes / rate)
        latency = g.l1.miss_latency
        window = g.l1.reads_in_flight
    else:
        cycles = g.tma.request_cycles
        latency = g.tma.latency
        window = g.tma.reads_in_flight
    if transfer.direction != Direction.READ:
        cycles = max(cycles, request_bytes / g.gpc.sm_write_bytes)
        window = g.warp.writes_in_flight if operation.prepared else g.l1.writes_in_flight
        if operation.width <= LINE_BYTES // 2:  # Writes in flight are counted in half lines.
            window *= 2
    return int(cycles * period), int(latency * period) + g.l2.latency, max(window, 2 * _CREDIT)


@inlined
def _credit(g: Pacing, pool: int, request: int) -> int:
    return pool * g.pacing.credits + ((request // _CREDIT) & (g.pacing.credits - 1))


@inlined
def _take(g: Pacing, port: int, operation: Operation, now: int) -> Burst:
    """Fill `runs` with the requests that can leave before the horizon."""
    flow = g.flows[port]
    team = g.teams[operation.team]
    period = period_of(g, team)
    pace, latency, window = _terms(g, operation, period)
    horizon = now + int(g.pacing.burst * period)
    most = min(flow.end_request - flow.next_request, g.pacing.burst, window - _CREDIT)
    is_apart = operation.prepared > 0 and g.transfers[operation.pc].direction != Direction.READ
    pool = port + len(g.flows) if is_apart else port
    sent = flow.written if is_apart else flow.sent
    tally = team.tally_offset + operation.pc
    at = max(flow.free, now)
    size = 0
    runs = 0
    while size < most:
        request = sent + size
        wait = max(g.credits[_credit(g, pool, request - window)] - at, 0)
        g.pacing_tallies[tally].credit_wait += wait
        at += wait
        if at >= horizon:
            break
        run = g.runs[runs]
        run.at = at
        run.credit = _credit(g, pool, request)
        run.start = size
        run.end = min(size + _CREDIT - request % _CREDIT, most)
        at += pace * (run.end - size)
        size = run.end
        runs += 1
    first = port * g.request_file.width + flow.next_request
    flow.free = at
    if is_apart:
        flow.written += size
    else:
        flow.sent += size
    flow.next_request += size
    return Burst(
        operation.team,
        operation.pc,
        tally,
        first,
        size,
        runs,
        pace,
        latency,
        operation.fetch_bytes,
        operation.policy if g.l2.heeds_hints else NO_POLICY,
        operation.is_narrow,
        now,
        flow.left,
        flow.missed,
    )


@compiled
def receive(g: Pacing, operation: Operation, size_bytes: int, lines: int, now: int) -> int:
    """Book the inbound link and the shared-memory port of each receiver. Returns when done."""
    team = g.teams[operation.team]
    pc = operation.pc
    cycles = 0.0
    if not operation.by_lsu and operation.width < LINE_BYTES:
        cycles = lines * g.smem.narrow_fill_cycles
    elif g.pacing.unified or g.buffer_uses[pc].stages:
        cycles = size_bytes / LINE_BYTES * g.smem.fill_cycles
    landed = now
    ranks = max(operation.multicast, 1)
    rank = 0
    while ranks >> rank:
        slot = team.cta
        if operation.multicast:
            slot = clusters.peer(g, team, rank) if (ranks >> rank) & 1 else NOBODY
        if slot != NOBODY:
            receiver = g.pipes[g.ctas[slot].sm]
            busy = int(size_bytes * g.pacing.inbound_byte_time)
            receiver.inbound = max(receiver.inbound, now) + busy
            if operation.by_lsu:
                pipes.use_port(g, team, g.ctas[slot].sm, now, cycles)
            else:
                pipes.fill(g, team, g.ctas[slot].sm, now, cycles)
            g.pacing_tallies[team.tally_offset + pc].delivered_bytes += size_bytes
            landed = max(landed, receiver.inbound)
        rank += 1
    return landed
