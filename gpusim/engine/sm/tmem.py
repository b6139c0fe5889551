"""Tensor memory, and the tcgen05 pipe that works on it.

MMAs and copies run in the order of their issue, whoever issues them. A pair's take both SMs.
"""

from gpusim.engine.core.faults import fail_at, fault
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import PerCta, PerSm
from gpusim.engine.sm import clock, clusters, pipes, queues, recorder, teams
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.residents import NOBODY, TeamState
from gpusim.engine.sm.teams import BLOCKED, value

LEAK = fault("tmem.allocation", "exits while it holds tensor memory", "end with k.tmem_free")
_HELD = fault("tmem.allocation", "the CTA holds it already", "let one team allocate it")
_NOT_HELD = fault(
    "tmem.allocation",
    "the CTA does not hold this tensor memory",
    "put a barrier after k.tmem_alloc, and another before k.tmem_free",
)
_OUTSIDE = fault("tmem.columns", "from column {value} it leaves its allocation", "wrap it")
_NOT_LEADER = fault("cluster", "rank {value} leads no pair", "let even ranks issue it")


class SmTmem:
    taken_columns: int
    port: int
    """When the loads and stores that are booked have been served."""


class Tmem(pipes.Pipes, clusters.Clusters):
    tmems: PerSm[SmTmem]
    held_allocations: PerCta[int]
    """A bit for each of the trace's allocations that a CTA holds."""


@compiled
def allocate(g: Tmem, index: int, now: int) -> int:
    """Take columns, or wait until the SM has them."""
    team = g.teams[index]
    lease = g.leases[team.pc]
    tmem = g.tmems[team.sm]
    if g.held_allocations[team.cta] & lease.allocation:
        return teams.fail(g, _HELD, index, 0)
    if tmem.taken_columns + lease.columns > g.sm.tmem_columns:
        team.state = TeamState.AT_TMEM
        return BLOCKED
    tmem.taken_columns += lease.columns
    g.held_allocations[team.cta] |= lease.allocation
    return after(g, team, now, g.code[team.pc].cycles)


@compiled
def release(g: Tmem, index: int, now: int) -> int:
    """Give columns back, and let the SM's teams that wait for some try again."""
    team = g.teams[index]
    lease = g.leases[team.pc]
    if not g.held_allocations[team.cta] & lease.allocation:
        return teams.fail(g, _NOT_HELD, index, 0)
    g.tmems[team.sm].taken_columns -= lease.columns
    g.held_allocations[team.cta] ^= lease.allocation
    end = after(g, team, now, g.code[team.pc].cycles)
    for other in range(team.sm * g.sm.max_warps, (team.sm + 1) * g.sm.max_warps):
        if g.teams[other].state == TeamState.AT_TMEM:
            teams.wake(g, other, end)
    return end


@compiled
def require_released(g: Tmem, index: int) -> None:
    """Fault if the CTA whose last team has just exited still holds columns."""
    team = g.teams[index]
    if g.held_allocations[team.cta]:
        fail_at(g, LEAK, index, team.pc - 1, 0)


@inlined
def holds_columns(g: Tmem, index: int) -> bool:
    """Say whether the CTA holds the columns that the instruction touches. If not, it faults."""
    team = g.teams[index]
    use = g.column_uses[team.pc]
    if not use.allocations:
        return True
    column = value(g, team, use.column)
    if use.allocations & ~g.held_allocations[team.cta]:
        teams.fail(g, _NOT_HELD, index, 0)
    elif not 0 <= column <= use.last_column:
        teams.fail(g, _OUTSIDE, index, column)
    else:
        return True
    return False


@compiled
def access(g: Tmem, index: int, now: int) -> int:
    """Start a load into registers, or a store from them."""
    team = g.teams[index]
    op = g.code[team.pc]
    demand = g.demands[team.pc]
    tmem = g.tmems[team.sm]
    tmem.port = after(g, team, max(tmem.port, now), demand.tmem)
    end = max(after(g, team, tmem.port, demand.drain), after(g, team, now, op.latency))
    queue = queues.of(index, op.queue)
    teams.assign(g, team, op.token, queues.issue(g, queue))
    queues.settle(g, queue, end)
    return after(g, team, now, op.cycles)


@compiled
def multiply(g: Tmem, index: int, now: int) -> int:
    pc = g.teams[index].pc
    demand = g.demands[pc]
    return queue_work(g, index, now, demand.tensor, demand.port, demand.drain, g.code[pc].latency)


@compiled
def queue_work(
    g: Tmem, index: int, now: int, tensor: float, port: float, drain: float, backlog: float
) -> int:
    """Queue an MMA or a copy, which runs at the slower of the pipe and its operand reads."""
    team = g.teams[index]
    op = g.code[team.pc]
    own = other = g.pipes[team.sm]
    share = 1.0
    if g.pairings[team.pc].pair:
        rank = clusters.rank_of(g, team)
        if rank & 1:
            return teams.fail(g, _NOT_LEADER, index, rank)
        slot = clusters.peer(g, team, rank + 1)
        if slot == NOBODY:
            return teams.fail(g, clusters.PEER_GONE, index, rank + 1)
        other = g.pipes[g.ctas[slot].sm]
        share = 0.5
    clock.note_tensor_work(g, team, now, tensor)

    start = max(own.tensor, other.tensor, now)
    own.port = other.port = after(g, team, max(own.port, other.port, now), port * share)
    end = max(after(g, team, start, max(tensor, port) * share), own.port)
    own.tensor = other.tensor = end
    if team.watched:
        recorder.note(g, team, team.pc, True, start, end)

    issued = after(g, team, now, op.cycles)
    queue = queues.of(index, op.queue)
    queues.issue(g, queue)
    queues.settle(g, queue, after(g, team, max(end, issued), drain))
    # The team goes on once the rest of its work fits into the pipe's own queue.
    return max(issued, after(g, team, end, -backlog))
