"""Tensor memory, and the tcgen05 pipe that works on it.

MMAs and copies run in the order of their issue, whoever issues them. A pair's takes both SMs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import barriers, clock, events, queues, recorder, teams
from gpusim.engine.native import compiled
from gpusim.engine.records import AT_TMEM, Instruction
from gpusim.engine.teams import BLOCKED, after, value

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu


@compiled
def allocate(g: Gpu, index: int, op: Instruction, now: int) -> int:
    team = g.teams[index]
    sm = g.sms[team.sm]
    cta = g.ctas[team.cta]
    if cta.allocations & op.allocation:
        events.fail(g, events.TMEM_HELD, index, 0)
        return BLOCKED
    if sm.tmem_columns + op.count > g.sm.tmem_columns:
        team.state = AT_TMEM
        return BLOCKED
    sm.tmem_columns = sm.tmem_columns + op.count
    cta.allocations = cta.allocations | op.allocation
    return after(g, team, now, op.cycles)


@compiled
def release(g: Gpu, index: int, op: Instruction, now: int) -> int:
    team = g.teams[index]
    g.sms[team.sm].tmem_columns -= op.count
    g.ctas[team.cta].allocations ^= op.allocation
    end = after(g, team, now, op.cycles)
    for other in range(team.sm * g.sm.max_warps, (team.sm + 1) * g.sm.max_warps):
        if g.teams[other].state == AT_TMEM:
            teams.wake(g, other, end)
    return end


@compiled
def reaches(g: Gpu, index: int, op: Instruction) -> bool:
    """Whether the CTA holds the columns that the op touches."""
    team = g.teams[index]
    column = value(g, team, op.column)
    if op.allocation & ~g.ctas[team.cta].allocations:
        events.fail(g, events.TMEM_NOT_HELD, index, 0)
    elif not 0 <= column <= op.last_column:
        events.fail(g, events.TMEM_COLUMN, index, column)
    return g.agenda.fault == events.NO_FAULT


@compiled
def access(g: Gpu, index: int, op: Instruction, now: int) -> int:
    team = g.teams[index]
    sm = g.sms[team.sm]
    queue = index * queues.QUEUES + op.queue
    sm.tmem = after(g, team, max(sm.tmem, now), op.tmem)
    g.registers[team.registers + op.target] = queues.issue(g, queue)
    queues.settle(g, queue, max(after(g, team, sm.tmem, op.drain), after(g, team, now, op.latency)))
    return after(g, team, now, op.cycles)


@compiled
def multiply(g: Gpu, index: int, op: Instruction, now: int) -> int:
    team = g.teams[index]
    own = other = g.sms[team.sm]
    if op.pair:
        rank = barriers.rank_of(g, team)
        slot = barriers.peer(g, g.ctas[team.cta], rank ^ 1)
        if rank & 1 or slot == barriers.NOBODY:
            events.fail(g, events.NOT_LEADER if rank & 1 else events.PEER_GONE, index, rank | 1)
            return BLOCKED
        other = g.sms[g.ctas[slot].sm]
    clock.note_tensor_work(g, g.gpcs[team.gpc], now, op.tensor)
    share = 1 / (1 + op.pair)
    start = max(own.tensor, other.tensor, now)
    own.port = other.port = after(g, team, max(own.port, other.port, now), op.port * share)
    end = max(after(g, team, start, max(op.tensor, op.port) * share), own.port)
    own.tensor = other.tensor = end
    if team.watched:
        recorder.note(g, team, team.pc, True, start, end)
    queue = index * queues.QUEUES + op.queue
    issued = after(g, team, now, op.cycles)
    queues.issue(g, queue)
    queues.settle(g, queue, after(g, team, max(end, issued), op.drain))
    return max(issued, after(g, team, end, -op.latency))
