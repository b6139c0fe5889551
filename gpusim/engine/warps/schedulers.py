"""An SM's sub-cores. Each has a scheduler and pipes of its own, which a quarter of the warps share.

A block waits for its scheduler to finish the blocks that were booked before it. It then takes as
long as its stall counts say, or until each of its pipes has done its part.
"""

from gpusim.arch import Arch, schema
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import Rows, Tallies
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.machine import Pipe
from gpusim.engine.sm import clock, pipes, queues, recorder, scoreboards, teams
from gpusim.engine.sm.clock import after, period_of
from gpusim.engine.warps import evaluation, lanes

_PIPES = len(Pipe)


class Tally:
    unselected: int
    throttled: int
    """The picoseconds for which a block waited for its scheduler, and then for its pipes."""


class Schedulers(lanes.Lanes, pipes.Pipes, scoreboards.Scoreboards):
    warp: schema.Warp
    sub_cores: Rows[int]
    """When each pipe of each sub-core has done the work that is booked on it."""
    scheduler_tallies: Tallies[Tally]


@on_build
def _build(storage: Storage, arch: Arch) -> None:
    storage.allocate("sub_cores", arch.sm.count * arch.sm.schedulers * _PIPES)


@inlined
def _first_pipe(g: Schedulers, index: int) -> int:
    schedulers = g.sm.schedulers
    return (g.teams[index].sm * schedulers + index % schedulers) * _PIPES


@inlined
def next_turn(g: Schedulers, index: int, now: int) -> int:
    """Return when a warp's scheduler has issued all that is booked on it."""
    return max(g.sub_cores[_first_pipe(g, index) + Pipe.ISSUE], now)


@inlined
def runs_wgmma(g: Schedulers, index: int) -> bool:
    """Say whether a wgmma is under way on a warp's sub-core."""
    return g.sub_cores[_first_pipe(g, index) + Pipe.ACCUMULATORS.value] > g.teams[index].time


@inlined
def _book(g: Schedulers, pipe: int, now: int, work: float) -> int:
    g.sub_cores[pipe] = done = max(g.sub_cores[pipe], now) + int(work)
    return done


@inlined
def run_block(g: Schedulers, index: int, now: int) -> int:
    team = g.teams[index]
    op = g.code[team.pc]
    block = g.blocks[team.pc]
    demand = g.demands[team.pc]
    if block.first_op < block.end_op:
        evaluation.evaluate(g, index, block.first_op, block.end_op)
    if demand.tensor > 0:
        clock.note_tensor_work(g, team, now, demand.tensor)

    period = period_of(g, team)
    first = _first_pipe(g, index)
    start = max(team.time, g.sub_cores[first + Pipe.ISSUE])
    alone = start + int(op.cycles * period)
    overlap = max(g.sub_cores[first + Pipe.ACCUMULATORS.value], start) - start
    lost = block.contention * min(period, overlap / (op.cycles + block.contention))
    _book(g, first + Pipe.ISSUE, now, op.issue * period + lost)
    end = alone + int(lost)
    for number in range(block.first_booking, block.end_booking):
        booking = g.bookings[number]
        end = max(end, _book(g, first + booking.pipe, now, booking.cycles * period))
    served = 0
    if demand.port > 0:
        served = pipes.use_port(g, team, team.sm, now, demand.port)
        end = max(end, after(g, team, served, -g.warp.shared_queue))
    for number in range(block.first_release, block.end_release):
        release = g.releases[number]
        ready = max(end + int(release.cycles * period), served)
        scoreboards.hold_until(g, index, release.scoreboard, ready)

    tally = g.scheduler_tallies[teams.tally_row(team)]
    tally.unselected += start - team.time
    tally.throttled += end - alone
    return end


@compiled
def wgmma(g: Schedulers, index: int, now: int) -> int:
    """Queue a warp's quarter of a wgmma on its own sub-core's tensor pipe."""
    team = g.teams[index]
    op = g.code[team.pc]
    demand = g.demands[team.pc]
    clock.note_tensor_work(g, team, now, demand.tensor)
    pipe = _first_pipe(g, index) + Pipe.TENSOR
    start = max(g.sub_cores[pipe], team.time)
    own = g.pipes[team.sm]
    own.operands = read = after(g, team, max(own.operands, now), demand.port)
    g.sub_cores[pipe] = end = max(after(g, team, start, demand.tensor * g.sm.schedulers), read)
    g.sub_cores[_first_pipe(g, index) + Pipe.ACCUMULATORS.value] = end
    if team.watched:
        recorder.note(g, team, team.pc, True, start, end)
    queue = queues.of(index, op.queue)
    queues.issue(g, queue)
    queues.settle(g, queue, after(g, team, end, g.tensor.latency))
    # The warp goes on once the rest of its work fits into the pipe's own queue.
    return max(team.time, after(g, team, end, -op.latency))
