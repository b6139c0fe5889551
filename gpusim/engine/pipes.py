"""An SM's issue slots, arithmetic and tensor pipes, and its shared-memory port.

The four sub-cores are pooled. Each pipe keeps the time at which its booked work is done. Teams
that meet in a pipe take turns, so both end late and stay in step.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import clock, queues, recorder
from gpusim.engine.native import compiled, inlined
from gpusim.engine.records import READ, RUNNING, Instruction, Sm, Team
from gpusim.engine.teams import after, tally_of

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu


@inlined
def _share(free: int, now: int, work: float, teams: int) -> tuple[int, int]:
    """A pipe's new free time, and when this work ends: teams take turns, so it can overtake."""
    if work == 0:
        return free, now
    free = max(free, now) + int(work)
    return free, min(free, now + int(work) * teams)


@inlined
def issue(sm: Sm, now: int, work: float) -> int:
    sm.issue, end = _share(sm.issue, now, work, sm.teams)
    return end


@inlined
def _port(sm: Sm, now: int, work: float) -> int:
    sm.port, end = _share(sm.port, now, work, sm.teams + 1)  # fills take turns too
    return end


@inlined
def _hold_up(g: Gpu, index: int, end: int, delay: int) -> None:
    """A newcomer takes turns with work that was to be done at `end`, so its waiter wakes later."""
    team = g.teams[index]
    if team.state == RUNNING and team.time >= end:
        team.time += delay


@compiled
def work(g: Gpu, index: int, op: Instruction, now: int) -> int:
    """Arithmetic, mma.sync, shuffles or shared stores: all of its pipes run at once."""
    team = g.teams[index]
    sm = g.sms[team.sm]
    gpc = g.gpcs[team.gpc]
    if op.tensor > 0:
        clock.note_tensor_work(g, gpc, now, op.tensor)
    period = gpc.period
    if sm.worker != index and sm.issue > now:
        _hold_up(g, sm.worker, sm.worked, int(min(sm.issue - now, op.issue * period)))
    sm.fma, fma = _share(sm.fma, now, op.fma * period, sm.teams)
    sm.alu, alu = _share(sm.alu, now, op.alu * period, sm.teams)
    sm.mufu, mufu = _share(sm.mufu, now, op.mufu * period, sm.teams)
    sm.tensor, tensor = _share(sm.tensor, now, op.tensor * period, sm.teams)
    shared = max(issue(sm, now, op.issue * period), _port(sm, now, op.port * period))
    end = max(max(fma, alu), max(mufu, tensor), max(shared, team.streamed))
    end = after(g, team, max(end, after(g, team, now, op.cycles)), op.latency)
    if end > sm.worked:
        sm.worker = index
        sm.worked = end
    return end


@compiled
def shared_load(g: Gpu, team: Team, op: Instruction, now: int) -> int:
    """Loads stream into the arithmetic that follows, which may start on the first of them."""
    sm = g.sms[team.sm]
    follows_another = team.streamed > now
    start = team.streamed if follows_another else after(g, team, now, op.latency)
    sm.port = after(g, team, max(sm.port, now), op.port)
    served = min(
        after(g, team, sm.port, op.latency), after(g, team, start, op.port * (sm.teams + 1))
    )
    team.streamed = max(after(g, team, start, op.cycles), served)
    return now if follows_another else start


@compiled
def send(g: Gpu, team: Team, source: int, size_bytes: int, now: int) -> int:
    """When bytes that leave SM `source` for another of its cluster have arrived."""
    sm = g.sms[source]
    sm.outbound = after(g, team, max(sm.outbound, now), size_bytes / g.gpc.peer_bytes)
    return after(g, team, sm.outbound, g.gpc.peer_latency)


@compiled
def peer_access(g: Gpu, team: Team, op: Instruction, peer: int, now: int) -> int:
    """Distributed shared memory: the peer's banks, and the network one way or both."""
    served = _port(g.sms[peer], now, op.port * g.gpcs[team.gpc].period)
    tally_of(g, team).peer_bytes += op.row_bytes
    arrived = send(g, team, peer if op.variant == READ else team.sm, op.row_bytes, now)
    back = g.gpc.peer_latency + g.smem.latency if op.variant == READ else 0.0
    return after(g, team, max(served, arrived), back)


@compiled
def wgmma(g: Gpu, index: int, op: Instruction, now: int) -> int:
    """The tensor pipe runs no faster than the port feeds it."""
    team = g.teams[index]
    sm = g.sms[team.sm]
    clock.note_tensor_work(g, g.gpcs[team.gpc], now, op.tensor)
    if sm.multiplier != index and sm.tensor > now:
        taken = int(min(sm.tensor - now, op.tensor * g.gpcs[team.gpc].period))
        _hold_up(g, sm.multiplier, sm.multiplied, taken)
        queues.postpone(g, sm.multiplier * queues.QUEUES + queues.MMA, taken)
    sm.port = after(g, team, max(sm.port, now), op.port)
    start = max(sm.tensor, now)
    sm.tensor = max(after(g, team, start, op.tensor), sm.port)
    if team.watched:
        recorder.note(g, team, team.pc, True, start, sm.tensor)
    issued = after(g, team, now, op.cycles)
    queue = index * queues.QUEUES + queues.MMA
    g.registers[team.registers + op.target] = queues.issue(g, queue)
    sm.multiplier, sm.multiplied = index, after(g, team, max(sm.tensor, issued), g.tensor.latency)
    queues.settle(g, queue, sm.multiplied)
    return max(issued, after(g, team, sm.tensor, -op.latency))
