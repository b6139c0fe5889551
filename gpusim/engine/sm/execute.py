"""Runs a team's instructions until it must wait, handing each to the unit that it belongs to.

A team runs its private instructions ahead of the clock. Whatever others can see runs at the
clock's time, in an event of its own if the team has got ahead.
"""

from collections.abc import Callable
from typing import TypeVar, assert_never

from gpusim.arch import schema
from gpusim.engine.core.faults import fault
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import PerInstruction
from gpusim.engine.program.instructions import LAST_PRIVATE, Kind, Queue
from gpusim.engine.sm import (
    clusters,
    dsmem,
    lookahead,
    mbarriers,
    named_barriers,
    pipes,
    ports,
    queues,
    teams,
    tmem,
)
from gpusim.engine.sm.clock import after, period_of
from gpusim.engine.sm.residents import Team
from gpusim.engine.sm.teams import BLOCKED, value
from gpusim.rules.tma import copies

RUN_AHEAD = 4096
"""The most instructions in one event, so that even an empty loop lets the clock and the user in."""
_LONGEST_DELAY = 1 << 32
EXITED = -2
"""What the exit returns, in place of its end time."""

_NO_SUCH_STAGE = fault("out-of-bounds", "the buffer has no stage {value}", "wrap the index")
_OUTSIDE_STAGE = fault(
    "out-of-bounds",
    "byte {value:,} of the stage is misaligned, or leaves no room for the op",
    "keep the offset aligned and within the tile",
)


class Executor(ports.Ports, tmem.Tmem, named_barriers.NamedBarriers, lookahead.Lookahead):
    launch: schema.Launch
    fetched: PerInstruction[int]
    """When an instruction first reached an SM, or 0 while it has not. Code is fetched cold once."""


G = TypeVar("G", bound=Executor)
Listener = Callable[[G, int], None]
"""Is told the index of a team."""
Gate = Callable[[G, int], bool]
"""Is asked whether the team with that index may go on."""


@compiled
def run(g: G, index: int, now: int, may_jump_back: Gate[G], on_exit: Listener[G]) -> None:
    """Run a team from its current instruction on, and schedule its next event if it has one."""
    team = g.teams[index]
    slots = 0.0  # The schedulers' cycles that this event has used, which are booked at its end.
    for _ in range(RUN_AHEAD):
        op = g.code[team.pc]
        fetch(g, team)
        if op.kind < Kind.JUMP:
            slots = _run_scalars(g, index, slots)
            continue
        if op.kind == Kind.JUMP:
            _jump(g, index, may_jump_back)
        else:
            if op.kind != Kind.WORK and op.kind != Kind.SHARED_LOAD:
                team.time = max(team.time, team.streamed)
            if op.kind > LAST_PRIVATE and team.time > now:
                break
            end = execute(g, index, now)
            if end == EXITED:
                on_exit(g, index)
            if end == EXITED or end == BLOCKED:
                team.time = max(team.time, _book_slots(g, index, slots + op.issue, now))
                return
            teams.complete(g, team, end)
        if op.kind != Kind.WORK:  # That kind books its own slots.
            slots += op.issue
    teams.wake(g, index, _book_slots(g, index, slots, now))


@inlined
def fetch(g: Executor, team: Team) -> None:
    """Hold a team up until its current instruction has been fetched."""
    if g.fetched[team.pc] == 0:
        g.fetched[team.pc] = team.time + int(g.code[team.pc].size * g.launch.fetch_ns * 1e3)
    team.time = max(team.time, g.fetched[team.pc])


@inlined
def _book_slots(g: Executor, index: int, cycles: float, now: int) -> int:
    team = g.teams[index]
    return pipes.book_issue(g, team.sm, now, cycles * period_of(g, team))


@inlined
def _run_scalars(g: Executor, index: int, slots: float) -> float:
    """Run consecutive ARITHs and LOOKUPs. Returns `slots` plus theirs.

    These are most of all instructions, so the team's state is kept in locals meanwhile.
    """
    team = g.teams[index]
    pc = team.pc
    time = team.time
    since = team.since
    period = period_of(g, team)
    tally_offset = team.tally_offset
    first_register = team.first_register
    while True:
        teams.evaluate(g, index, first_register, pc, pc)
        time += int(g.code[pc].cycles * period)
        slots += g.code[pc].issue
        tally = g.team_tallies[tally_offset + pc]
        tally.executions += 1
        tally.time += time - since
        since = time
        pc += 1
        if g.code[pc].kind >= Kind.JUMP or not 0 < g.fetched[pc] <= time:
            team.pc = pc
            team.time = team.since = time
            return slots


@inlined
def _jump(g: G, index: int, may_jump_back: Gate[G]) -> None:
    team = g.teams[index]
    op = g.code[team.pc]
    jump = g.jumps[team.pc]
    is_taken = value(g, team, jump.unless) == 0
    if is_taken and jump.to <= team.pc:
        lookahead.count_trip(g, index)
        is_taken = may_jump_back(g, index)
    if not is_taken:
        teams.complete(g, team, after(g, team, team.time, op.cycles))
        return
    teams.complete(g, team, after(g, team, team.time, op.latency))
    team.pc = jump.to


@compiled
def execute(g: Executor, index: int, now: int) -> int:
    """Run the team's current instruction, which is not scalar."""
    team = g.teams[index]
    op = g.code[team.pc]
    if op.kind > LAST_PRIVATE and not _can_start(g, index):
        return BLOCKED
    match op.kind:
        case Kind.PAUSE:
            return after(g, team, team.time, op.cycles)
        case Kind.DELAY:
            cycles = value(g, team, g.delays[team.pc].cycles)
            return after(g, team, team.time, min(max(cycles, 0), _LONGEST_DELAY))
        case Kind.COMMIT:
            return queues.commit(g, index)
        case Kind.AWAIT:
            return queues.wait_token(g, index)
        case Kind.WAIT_COUNT:
            return queues.wait_count(g, index)
        case Kind.WAIT_GROUP:
            return queues.wait_group(g, index)
        case Kind.WORK:
            return pipes.work(g, index, now)
        case Kind.SHARED_LOAD:
            return pipes.shared_load(g, team, now)
        case Kind.WGMMA:
            return pipes.wgmma(g, index, now)
        case Kind.PEER_ACCESS:
            return dsmem.access(g, index, now)
        case Kind.TCGEN05:
            return tmem.multiply(g, index, now)
        case Kind.TMEM_ACCESS:
            return tmem.access(g, index, now)
        case Kind.ALLOCATE:
            return tmem.allocate(g, index, now)
        case Kind.RELEASE:
            return tmem.release(g, index, now)
        case Kind.ACCESS:
            return ports.access(g, index, now)
        case Kind.GATHER | Kind.TENSOR_COPY | Kind.BULK_COPY:
            return ports.copy(g, index, now)
        case Kind.INIT:
            return mbarriers.init(g, team, now)
        case Kind.ARRIVE:
            return mbarriers.arrive(g, index, now)
        case Kind.MMA_COMMIT:
            return mbarriers.commit_mmas(g, index, now)
        case Kind.WAIT:
            return mbarriers.wait(g, team, now)
        case Kind.SYNC:
            meeting = g.meetings[team.pc]
            return named_barriers.meet(g, team, meeting.barrier, meeting.warps, meeting.waits, now)
        case Kind.CLUSTER_ARRIVE:
            return clusters.arrive(g, index, now)
        case Kind.CLUSTER_WAIT:
            return clusters.wait(g, index, now)
        case Kind.EXIT:
            if queues.waits_to_exit(g, index):
                return BLOCKED
            teams.complete(g, team, now)
            return EXITED
        case Kind.ARITH | Kind.LOOKUP | Kind.JUMP | Kind.MACHINE:
            raise AssertionError("the caller runs these kinds itself")
        case _:
            return assert_never(op.kind)


@inlined
def _can_start(g: Executor, index: int) -> bool:
    """Fault if the instruction names a place that does not exist, or wait for room in its queue."""
    if not (
        _is_in_buffer(g, index) and tmem.holds_columns(g, index) and mbarriers.exists(g, index)
    ):
        return False
    queue = g.code[g.teams[index].pc].queue
    return queue == Queue.NONE or not queues.waits_for_room(g, index, queues.of(index, queue))


@inlined
def _is_in_buffer(g: Executor, index: int) -> bool:
    team = g.teams[index]
    use = g.buffer_uses[team.pc]
    if not use.stages:
        return True
    offset = value(g, team, use.offset)
    stage = value(g, team, use.stage)
    fits = copies.lies_within(offset, use.least_bytes, use.stage_bytes)
    if not (fits and copies.is_aligned(offset, use.alignment)):
        teams.fail(g, _OUTSIDE_STAGE, index, offset)
    elif not 0 <= stage < use.stages:
        teams.fail(g, _NO_SUCH_STAGE, index, stage)
    else:
        return True
    return False
