"""An SM's issue slots, its arithmetic and tensor pipes, and its shared-memory port.

The four sub-cores are pooled. Each pipe keeps the time at which its booked work is done. Teams
that meet in a pipe take turns, so both end late and stay in step.
"""

from gpusim.arch import schema
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import PerSm
from gpusim.engine.program.instructions import Queue
from gpusim.engine.sm import clock, queues, recorder, teams
from gpusim.engine.sm.clock import after, period_of
from gpusim.engine.sm.residents import Team, TeamState


class SmPipes:
    """When each pipe and link of one SM has done the work that is booked on it."""

    issue: int
    fma: int
    alu: int
    mufu: int
    tensor: int
    port: int
    operands: int
    """When the wgmmas of single warps have read their operands, which threads' accesses delay."""
    inbound: int
    outbound: int
    multiplier: int
    """The team that booked the last wgmma, which ends at `multiplied`."""
    multiplied: int
    worker: int
    """The team that booked the arithmetic which ends last, at `worked`."""
    worked: int


class Pipes(queues.Queues):
    tensor: schema.Tensor
    pipes: PerSm[SmPipes]


@inlined
def _share(free: int, now: int, work: float, sharers: int) -> tuple[int, int]:
    """Book work on a pipe. Returns the pipe's new free time, and when this work ends.

    The sharers take turns, so short work can overtake what was booked before it.
    """
    if work == 0:
        return free, now
    free = max(free, now) + int(work)
    return free, min(free, now + int(work) * sharers)


@inlined
def book_issue(g: Pipes, sm: int, now: int, work: float) -> int:
    """Book picoseconds of an SM's schedulers, and return when they are served."""
    pipes = g.pipes[sm]
    pipes.issue, end = _share(pipes.issue, now, work, g.sms[sm].teams)
    return end


@inlined
def book_port(g: Pipes, sm: int, now: int, work: float) -> int:
    """Book picoseconds of an SM's shared-memory port, and return when they are served."""
    pipes = g.pipes[sm]
    pipes.port, end = _share(pipes.port, now, work, g.sms[sm].teams + 1)  # Fills take turns too.
    return end


@inlined
def use_port(g: Pipes, team: Team, sm: int, now: int, cycles: float) -> int:
    """Book an SM's shared-memory port, which serves in order. Returns when it is done."""
    g.pipes[sm].operands += int(cycles * period_of(g, team))
    return fill(g, team, sm, now, cycles)


@inlined
def fill(g: Pipes, team: Team, sm: int, now: int, cycles: float) -> int:
    """Book the port for TMA's lines, which do not delay a warp's wgmma (probes/fills.cu)."""
    pipes = g.pipes[sm]
    pipes.port = max(pipes.port, now) + int(cycles * period_of(g, team))
    return pipes.port


@inlined
def _hold_up(g: Pipes, index: int, end: int, delay: int) -> None:
    """A newcomer takes turns with a team's work that was to end at `end`, so it wakes later."""
    team = g.teams[index]
    if team.state == TeamState.RUNNING and team.time >= end:
        team.time += delay


@compiled
def work(g: Pipes, index: int, now: int) -> int:
    """Run arithmetic, mma.sync, shuffles or shared stores, in all of their pipes at once."""
    team = g.teams[index]
    op = g.code[team.pc]
    demand = g.demands[team.pc]
    pipes = g.pipes[team.sm]
    sharers = g.sms[team.sm].teams
    if demand.tensor > 0:
        clock.note_tensor_work(g, team, now, demand.tensor)
    period = period_of(g, team)
    if pipes.worker != index and pipes.issue > now:
        _hold_up(g, pipes.worker, pipes.worked, int(min(pipes.issue - now, op.issue * period)))

    pipes.fma, fma = _share(pipes.fma, now, demand.fma * period, sharers)
    pipes.alu, alu = _share(pipes.alu, now, demand.alu * period, sharers)
    pipes.mufu, mufu = _share(pipes.mufu, now, demand.mufu * period, sharers)
    pipes.tensor, tensor = _share(pipes.tensor, now, demand.tensor * period, sharers)
    issued = book_issue(g, team.sm, now, op.issue * period)
    stored = book_port(g, team.sm, now, demand.port * period)
    alone = after(g, team, now, op.cycles)
    end = max(fma, alu, mufu, tensor, issued, stored, team.streamed, alone)
    end = after(g, team, end, op.latency)
    if end > pipes.worked:
        pipes.worker = index
        pipes.worked = end
    return end


@compiled
def shared_load(g: Pipes, team: Team, now: int) -> int:
    """Start loads that stream into the arithmetic after them, which may begin with the first."""
    op = g.code[team.pc]
    port = g.demands[team.pc].port
    pipes = g.pipes[team.sm]
    follows_another = team.streamed > now
    start = team.streamed if follows_another else after(g, team, now, op.latency)
    pipes.port = after(g, team, max(pipes.port, now), port)
    served_last = after(g, team, pipes.port, op.latency)
    served_in_turns = after(g, team, start, port * (g.sms[team.sm].teams + 1))
    team.streamed = max(after(g, team, start, op.cycles), min(served_last, served_in_turns))
    return now if follows_another else start


@compiled
def wgmma(g: Pipes, index: int, now: int) -> int:
    """Queue a wgmma. The tensor pipe runs no faster than the port feeds it."""
    team = g.teams[index]
    op = g.code[team.pc]
    demand = g.demands[team.pc]
    pipes = g.pipes[team.sm]
    clock.note_tensor_work(g, team, now, demand.tensor)
    if pipes.multiplier != index and pipes.tensor > now:
        taken = int(min(pipes.tensor - now, demand.tensor * period_of(g, team)))
        _hold_up(g, pipes.multiplier, pipes.multiplied, taken)
        queues.postpone(g, queues.of(pipes.multiplier, Queue.MMA), taken)

    pipes.port = after(g, team, max(pipes.port, now), demand.port)
    start = max(pipes.tensor, now)
    pipes.tensor = max(after(g, team, start, demand.tensor), pipes.port)
    if team.watched:
        recorder.note(g, team, team.pc, True, start, pipes.tensor)

    issued = after(g, team, now, op.cycles)
    pipes.multiplier = index
    pipes.multiplied = after(g, team, max(pipes.tensor, issued), g.tensor.latency)
    queue = queues.of(index, op.queue)
    teams.assign(g, team, op.token, queues.issue(g, queue))
    queues.settle(g, queue, pipes.multiplied)
    # The team goes on once the rest of its work fits into the pipe's own queue.
    return max(issued, after(g, team, pipes.tensor, -op.latency))
