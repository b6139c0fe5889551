"""Runs a warp's machine program until it must wait."""

from typing import TypeVar, assert_never

from gpusim.engine.core import events
from gpusim.engine.core.events import EventKind
from gpusim.engine.core.native import compiled, inlined, prefetch
from gpusim.engine.program.instructions import LAST_PRIVATE, Kind
from gpusim.engine.program.machine import LAST_BOOKED, LAST_OWN, Step
from gpusim.engine.sm import execute, queues, scoreboards, teams
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.execute import EXITED, RUN_AHEAD, Listener
from gpusim.engine.sm.pacing import Server
from gpusim.engine.sm.teams import BLOCKED
from gpusim.engine.warps import accesses, copies, lanes, paths, schedulers, signals, tensor_memory


class Warps(copies.Copies, paths.Paths, tensor_memory.TensorMemory, execute.Executor):
    pass


G = TypeVar("G", bound=Warps)


@compiled
def run_warp(g: G, index: int, now: int, serve: Server[G], on_exit: Listener[G]) -> None:
    """Run a warp from its current instruction on, and schedule its next event if it has one.

    Once its scheduler turns to it, a warp runs on for two bursts' time unless it must wait.
    """
    team = g.teams[index]
    expect_next(g)
    horizon = after(g, team, schedulers.next_turn(g, index, now), 2 * g.pacing.burst)
    for _ in range(RUN_AHEAD):
        kind = g.code[team.pc].kind
        if kind == Kind.MACHINE:
            step = g.actions[team.pc].step
            if step > LAST_OWN and team.time > (horizon if step <= LAST_BOOKED else now):
                break
            end = _step(g, index, now, serve)
        elif kind > LAST_PRIVATE and team.time > now:
            break
        elif kind == Kind.EXIT and scoreboards.waits_to_exit(g, index):
            return
        else:
            end = execute.execute(g, index, now)
        if end >= 0:
            teams.complete(g, team, end)
        elif end == EXITED:
            on_exit(g, index)
            return
        elif end == BLOCKED:
            return
    teams.wake(g, index, team.time)


@inlined
def expect_next(g: Warps) -> None:
    """Have the host fetch the state of the warp that runs next, which its caches cannot keep."""
    if g.agenda.count:
        event = events.upcoming(g)
        if event.kind == EventKind.TEAM:
            prefetch(g.teams, event.index)
            # A team's record reaches into the cache line in which the next one starts.
            prefetch(g.teams, min(event.index + 1, len(g.teams) - 1))
            scoreboards.expect(g, event.index)
            lanes.expect(g, event.index, event.data)


@inlined
def _step(g: G, index: int, now: int, serve: Server[G]) -> int:
    team = g.teams[index]
    step = g.actions[team.pc].step
    match step:
        case Step.BLOCK:
            execute.fetch(g, team)
            return schedulers.run_block(g, index, now)
        case Step.WAIT:
            return scoreboards.wait(g, index, g.paths[team.pc].to)
        case Step.ACCESS:
            return accesses.access(g, index, now, serve)
        case Step.BRANCH:
            return paths.branch(g, index)
        case Step.INDIRECT_BRANCH:
            return paths.indirect_branch(g, index)
        case Step.EXPECT:
            return paths.expect(g, index)
        case Step.LEAVE:
            return paths.leave(g, index)
        case Step.CONVERGE:
            return paths.converge(g, index)
        case Step.END_LANES:
            return paths.end_lanes(g, index)
        case Step.TRAP:
            return paths.trap(g, index)
        case Step.WGMMA:
            if queues.waits_for_room(g, index, queues.of_instruction(g, index)):
                return BLOCKED
            return schedulers.wgmma(g, index, now)
        case Step.COPY:
            return copies.copy(g, index, now)
        case Step.BARRIER:
            return signals.meet(g, index, now)
        case Step.MBARRIER_INIT | Step.MBARRIER_UPDATE:
            return signals.update(g, index, now)
        case Step.MBARRIER_TEST:
            return signals.test(g, index, now)
        case Step.TAKE_TMEM:
            return tensor_memory.take(g, index, now)
        case Step.FREE_TMEM:
            return tensor_memory.free(g, index, now)
        case Step.TMEM_ACCESS:
            return tensor_memory.access(g, index, now)
        case Step.TCGEN05:
            return tensor_memory.multiply(g, index, now)
        case _:
            return assert_never(step)
