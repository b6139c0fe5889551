"""Each SM's two ways to global memory: the load-store unit and the TMA engine.

A port works through its queue in order. It turns the operation at the head into requests, issues
them in bursts, and then tells whoever waits for the operation when it will end.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine import (
    addressing,
    barriers,
    bursts,
    events,
    pipes,
    queues,
    recorder,
    teams,
)
from gpusim.engine.addressing import Copy
from gpusim.engine.memory import Memory
from gpusim.engine.native import compiled
from gpusim.engine.records import (
    ACCESS,
    AT_QUEUE,
    ATOMIC,
    GATHER,
    READ,
    SEND,
    WRITE,
    Instruction,
    Port,
    Tally,
)

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

QUEUE = 256
"""Room for an access by every warp of an SM."""


def build(memory: Memory, arch: Arch) -> None:
    memory.allocate("ports", 2 * arch.sm.count)
    memory.allocate("copies", 2 * arch.sm.count * QUEUE)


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
    g.copies[index * QUEUE + port.tail % QUEUE].submitted = now
    port.tail += 1
    if port.tail - port.head == 1:
        events.schedule(g, max(port.free, now), events.PORT, index, 0)


@compiled
def pump(g: Gpu, index: int, now: int) -> None:
    port = g.ports[index]
    copy = g.copies[index * QUEUE + port.head % QUEUE]
    op = g.code[copy.pc]
    team = g.teams[copy.team]
    tally = g.tallies[team.tally_offset + copy.pc]
    if not port.expanded:
        first = end = index * g.sizes.requests
        port.holding = op.kind == ACCESS or op.kind == GATHER  # these read the team's registers
        if port.holding:
            end = addressing.expand_access(g, copy.team, op, first, tally)
        elif op.variant != SEND:
            end = addressing.expand_copy(g, op, copy, first)
        tally.requests += end - first
        port.expanded = 1
        port.next_request = 0
        port.end_request = end - first
        port.free = port.done = max(port.free, now, copy.earliest)
        if port.holding and end > first:
            team.time = max(team.time, teams.after(g, team, port.free, op.latency))
    bursts.issue(g, index, copy, op, now)
    if port.holding and port.end_request - port.next_request <= g.l1.queue * (op.variant == READ):
        port.holding = 0
        # A long burst ends well after `now`, and only its last requests wait in the queue.
        queued = teams.after(g, team, port.free, -g.l1.queue) if g.sampler.shift else now
        teams.release(g, copy.team, max(now, queued) if op.variant == READ else port.free)
    if port.next_request == port.end_request:
        _finish(g, index, copy, op, tally, now)
        if team.watched:
            recorder.note(g, team, copy.pc, True, copy.submitted, port.done)
        port.expanded = 0
        port.head += 1
    if port.head != port.tail:
        events.schedule(g, port.free, events.PORT, index, 0)


@compiled
def _finish(g: Gpu, index: int, copy: Copy, op: Instruction, tally: Tally, now: int) -> None:
    """The last request has left: tell whoever depends on the operation when it will end."""
    port = g.ports[index]
    team = g.teams[copy.team]
    cta = g.ctas[team.cta]
    queue = copy.team * queues.QUEUES + op.queue
    if op.variant == WRITE or op.variant == ATOMIC:
        launch = g.launches[cta.launch]
        launch.last_write = max(launch.last_write, port.done)
    if op.kind == ACCESS:
        if op.variant == WRITE and not g.sizes.counts_stores:
            return
    elif op.queue == queues.BULK:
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
        landed = max(port.free, bursts.receive(g, copy, op, copy.fill_bytes, lines, tally, now))
        port.done = max(port.done, teams.after(g, team, landed, g.tma.latency) + g.l2.latency)
    barriers.signal_ranks(g, port.done, team, copy.multicast, op.pair, copy.barrier, 0, -copy.bytes)
