"""Each SM's two ways to global memory: the load-store unit and the TMA engine.

A port works through its queue in order. It turns the operation at the head into requests, issues
them in bursts, and then tells whoever waits for the operation when it will end.
"""

from typing import TypeVar

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine.core import events
from gpusim.engine.core.events import EventKind
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import Rows, Scratch, Tallies
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.instructions import Direction, Kind, Queue
from gpusim.engine.sm import addressing, clusters, dsmem, mbarriers, pacing, queues, recorder, teams
from gpusim.engine.sm.addressing import PORTS_PER_SM, Operation
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.pacing import Flow, Server
from gpusim.engine.sm.residents import TeamState
from gpusim.engine.sm.teams import BLOCKED, value

_LSU = 0
_TMA = 1
_DEPTH = 256
"""The operations that a port's queue holds, which is room for one by every warp of an SM."""


class Port:
    head: int
    tail: int
    expanded: bool
    """Whether the operation at the head has been turned into requests."""
    holding: bool
    """Whether the team that made it still waits for the unit to take them all."""


class PortTerms:
    counts_stores: bool
    """Whether stores wait in line with loads, as they do under vmcnt."""
    long_bursts: bool
    """Whether a burst ends well after its event, so that only its last requests are queued."""


class Tally:
    requests: int


class Ports(pacing.Pacing, dsmem.Dsmem, mbarriers.Mbarriers):
    port_terms: PortTerms
    ports: Rows[Port]
    operations: Scratch[Operation]
    port_tallies: Tallies[Tally]


G = TypeVar("G", bound=Ports)


@on_build
def _build(storage: Storage, arch: Arch) -> None:
    storage.allocate("ports", PORTS_PER_SM * arch.sm.count)
    storage.allocate("operations", PORTS_PER_SM * arch.sm.count * _DEPTH)
    storage.set("port_terms", counts_stores=arch.has("waitcnt"))


@compiled
def access(g: Ports, index: int, now: int) -> int:
    """Hand an access to the load-store unit. The team stays until there is room for all of it."""
    team = g.teams[index]
    op = g.code[team.pc]
    transfer = g.transfers[team.pc]
    port = PORTS_PER_SM * team.sm + _LSU
    operation = _draft(g, port, index, now)
    # With one port, it waits behind the reads of shared memory, those of wgmma included.
    operation.earliest = g.pipes[team.sm].port if g.pacing.unified else 0
    queue = queues.of(index, op.queue)
    if transfer.direction != Direction.WRITE or g.port_terms.counts_stores:
        teams.assign(g, team, op.token, queues.issue(g, queue))
    if g.port_terms.counts_stores and op.queue == Queue.LOAD:
        queues.weigh(g, queue, transfer.weight)
    _submit(g, port, now)
    team.state = TeamState.AT_PORT
    team.time = after(g, team, now, op.cycles)
    return BLOCKED


@compiled
def copy(g: Ports, index: int, now: int) -> int:
    """Hand a tensor copy, a gather or a bulk copy to the TMA engine."""
    team = g.teams[index]
    op = g.code[team.pc]
    transfer = g.transfers[team.pc]
    port = PORTS_PER_SM * team.sm + _TMA
    if g.ports[port].tail - g.ports[port].head == _DEPTH:
        teams.wake(g, index, max(g.flows[port].free, after(g, team, now, op.cycles + 1)))
        return BLOCKED
    ranks = value(g, team, g.multicasts[team.pc].ranks)
    if ranks and not clusters.can_reach(g, index, ranks):
        return BLOCKED

    operation = _draft(g, port, index, now)
    operation.barrier = mbarriers.named_by(g, team)
    operation.multicast = ranks
    if op.kind == Kind.BULK_COPY:
        if not addressing.place_bulk(g, index, operation):
            return BLOCKED
        operation.earliest = now
    else:
        if op.kind == Kind.TENSOR_COPY:
            addressing.clip_box(g, index, operation, transfer.direction != Direction.READ)
        else:
            operation.bytes = transfer.rows * transfer.row_bytes
            operation.fill_bytes = 0
        if g.descriptors[transfer.descriptor] == 0:
            g.descriptors[transfer.descriptor] = now + int(g.tma.descriptor_ns * 1e3)
        operation.earliest = g.descriptors[transfer.descriptor]
    queues.issue(g, queues.of(index, op.queue))
    if op.queue == Queue.BULK:
        queues.issue(g, queues.of(index, Queue.BULK_READ))
    _submit(g, port, now)

    issued = after(g, team, now, op.cycles)
    if op.kind != Kind.GATHER:
        return issued
    team.state = TeamState.AT_PORT
    team.time = issued
    return BLOCKED


@compiled
def _draft(g: Ports, port: int, index: int, now: int) -> Operation:
    """Start the record of a team's current instruction, which `_submit` will add to the queue."""
    state = g.ports[port]
    if state.head == state.tail:
        state.head = state.tail = 0
    operation = g.operations[port * _DEPTH + state.tail % _DEPTH]
    operation.team = index
    operation.pc = g.teams[index].pc
    operation.submitted = now
    operation.multicast = 0
    return operation


@compiled
def _submit(g: Ports, port: int, now: int) -> None:
    state = g.ports[port]
    state.tail += 1
    if state.tail - state.head == 1:
        events.schedule(g, max(g.flows[port].free, now), EventKind.PORT, port, 0)


@compiled
def pump(g: G, port: int, now: int, serve: Server[G]) -> None:
    """Issue the next burst of the operation at the head of a port's queue."""
    state = g.ports[port]
    flow = g.flows[port]
    operation = g.operations[port * _DEPTH + state.head % _DEPTH]
    if not state.expanded:
        _expand(g, port, operation, now)
    pacing.issue(g, port, operation, now, serve)
    if state.holding:
        _release_if_taken(g, state, flow, operation, now)
    if flow.next_request == flow.end_request:
        _finish(g, flow, operation, now)
        team = g.teams[operation.team]
        if team.watched:
            recorder.note(g, team, operation.pc, True, operation.submitted, flow.done)
        state.expanded = False
        state.head += 1
    if state.head != state.tail:
        events.schedule(g, flow.free, EventKind.PORT, port, 0)


@inlined
def _expand(g: Ports, port: int, operation: Operation, now: int) -> None:
    state = g.ports[port]
    flow = g.flows[port]
    team = g.teams[operation.team]
    op = g.code[operation.pc]
    first = port * g.request_file.width
    # An access and a gather read the team's registers row by row, so it must stay in them.
    state.holding = op.kind == Kind.ACCESS or op.kind == Kind.GATHER
    if state.holding:
        count = addressing.expand_access(g, operation.team, first) - first
    else:
        count = addressing.expand_copy(g, operation, first) - first
    g.port_tallies[team.tally_offset + operation.pc].requests += count
    state.expanded = True
    flow.next_request = 0
    flow.end_request = count
    flow.free = flow.done = max(flow.free, now, operation.earliest)
    if state.holding and count:
        team.time = max(team.time, after(g, team, flow.free, op.latency))


@inlined
def _release_if_taken(g: Ports, state: Port, flow: Flow, operation: Operation, now: int) -> None:
    """Let the team go on once its writes have left, or the rest of its reads fit the queue."""
    reads = g.transfers[operation.pc].direction == Direction.READ
    if flow.end_request - flow.next_request > (g.l1.queue if reads else 0):
        return
    state.holding = False
    if not reads:
        taken = flow.free
    elif g.port_terms.long_bursts:
        taken = max(now, after(g, g.teams[operation.team], flow.free, -g.l1.queue))
    else:
        taken = now
    teams.release(g, operation.team, taken)


@compiled
def _finish(g: Ports, flow: Flow, operation: Operation, now: int) -> None:
    """The last request has left. Tell whoever depends on the operation when it will end."""
    team = g.teams[operation.team]
    op = g.code[operation.pc]
    direction = g.transfers[operation.pc].direction
    if direction == Direction.WRITE or direction == Direction.ATOMIC:
        launch = g.launches[g.ctas[team.cta].launch]
        launch.last_write = max(launch.last_write, flow.done)
    if op.kind == Kind.ACCESS:
        if direction == Direction.WRITE and not g.port_terms.counts_stores:
            return
    elif op.queue == Queue.BULK:
        source_is_free = after(g, team, flow.free, g.smem.latency)
        queues.settle(g, queues.of(operation.team, Queue.BULK_READ), source_is_free)
    else:
        _land(g, flow, operation, now)
    queues.settle(g, queues.of(operation.team, op.queue), flow.done)
    if team.state == TeamState.AT_QUEUE:
        teams.wake(g, operation.team, now)


@compiled
def _land(g: Ports, flow: Flow, load: Operation, now: int) -> None:
    """Add a TMA load's fill, and signal the barrier of each CTA that receives it."""
    team = g.teams[load.team]
    transfer = g.transfers[load.pc]
    if transfer.direction == Direction.SEND:
        flow.done = dsmem.send(g, team, team.sm, load.bytes, team.tally_offset + load.pc, flow.free)
    elif load.fill_bytes:
        lines = (load.fill_bytes - 1) // min(transfer.row_bytes, LINE_BYTES) + 1
        flow.free = after(g, team, flow.free, lines * g.tma.request_cycles)
        landed = max(flow.free, pacing.receive(g, load, load.fill_bytes, lines, now))
        flow.done = max(flow.done, after(g, team, landed, g.tma.latency) + g.l2.latency)
    pair = g.pairings[load.pc].pair
    mbarriers.signal_ranks(g, flow.done, team, load.multicast, pair, load.barrier, 0, -load.bytes)
