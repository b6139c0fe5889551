"""A team's asynchronous work, in order: one mechanism for tokens, vmcnt and every kind of group.

Each operation takes the next number of its queue. Its end time is known once it has been issued
in full, which can be long before it ends, so a waiter needs no event to learn it.
"""

from gpusim.arch import Arch
from gpusim.engine.core.hooks import on_build, on_team_start
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import Rows, Scratch
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.instructions import Queue
from gpusim.engine.sm import teams
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.residents import TeamState
from gpusim.engine.sm.teams import BLOCKED, value
from gpusim.trace.ops import MAX_PENDING_GROUPS

UNKNOWN = -1
"""The end time of an operation that has not been issued in full."""
_QUEUES = max(Queue) + 1
_DEPTH = MAX_PENDING_GROUPS + 1


class Counts:
    """How far one queue of one team has got."""

    issued: int
    known: int
    """The operations whose end time is known."""
    groups: int


class Queues(teams.Teams):
    queues: Rows[Counts]
    ends: Scratch[int]
    """The end times of each queue's latest operations."""
    marks: Scratch[int]
    """The last operation of each of its latest groups; under vmcnt, each one's instructions."""


@on_build
def _build(storage: Storage, _: Arch) -> None:
    queues = len(storage["teams"]) * _QUEUES
    storage.allocate("queues", queues)
    storage.allocate("ends", queues * _DEPTH)
    storage.allocate("marks", queues * _DEPTH)


@on_team_start
def _empty(g: Queues, index: int) -> None:
    for queue in range(index * _QUEUES, (index + 1) * _QUEUES):
        counts = g.queues[queue]
        counts.issued = counts.known = counts.groups = 0


@inlined
def of(index: int, queue: Queue) -> int:
    """Return the number by which the other functions know one of a team's queues."""
    return index * _QUEUES + queue


@inlined
def of_instruction(g: Queues, index: int) -> int:
    """Return the queue that a team's current instruction uses."""
    return of(index, g.code[g.teams[index].pc].queue)


@inlined
def _slot(queue: int, number: int) -> int:
    return queue * _DEPTH + number % _DEPTH


@compiled
def issue(g: Queues, queue: int) -> int:
    """Number the next operation, and return its token."""
    g.queues[queue].issued += 1
    return g.queues[queue].issued * _QUEUES + queue % _QUEUES


@compiled
def weigh(g: Queues, queue: int, instructions: int) -> None:
    """Note how many instructions the newest operation counts as under vmcnt."""
    g.marks[_slot(queue, g.queues[queue].issued)] = instructions


@compiled
def settle(g: Queues, queue: int, end: int) -> None:
    """Give its end time to the oldest operation that has none. It cannot overtake the others."""
    counts = g.queues[queue]
    before = g.ends[_slot(queue, counts.known)] if counts.known else 0
    counts.known += 1
    g.ends[_slot(queue, counts.known)] = max(end, before)


@compiled
def postpone(g: Queues, queue: int, delay: int) -> None:
    """Let the newest settled operation end later than was thought."""
    g.ends[_slot(queue, g.queues[queue].known)] += delay


@compiled
def _end_of(g: Queues, queue: int, number: int) -> int:
    """Return when operation `number` and all before it end, or UNKNOWN."""
    counts = g.queues[queue]
    number = min(number, counts.issued)
    if number <= max(counts.issued - _DEPTH, 0):
        return 0
    return g.ends[_slot(queue, number)] if number <= counts.known else UNKNOWN


@compiled
def end_of_all(g: Queues, queue: int) -> int:
    return _end_of(g, queue, g.queues[queue].issued)


@compiled
def _is_held(g: Queues, index: int, until: int) -> bool:
    """Make the team try again at `until`, which may be UNKNOWN, unless that time has come."""
    team = g.teams[index]
    if until == UNKNOWN:
        team.state = TeamState.AT_QUEUE
    elif until > team.time:
        teams.wake(g, index, until)
    else:
        return False
    return True


@compiled
def waits_for_room(g: Queues, index: int, queue: int) -> bool:
    """Hold the team up if its queue cannot take another operation yet, and say whether it is."""
    return _is_held(g, index, _end_of(g, queue, g.queues[queue].issued + 1 - _DEPTH))


@compiled
def waits_to_exit(g: Queues, index: int) -> bool:
    """Hold the team up while anything will write its registers or read its shared memory."""
    first = of(index, Queue.LOAD)
    for queue in range(first, of(index, Queue.BULK)):
        if _is_held(g, index, end_of_all(g, queue)):
            return True
    return False


@inlined
def commit(g: Queues, index: int) -> int:
    """Close a group of all the operations that were issued since the last."""
    queue = of(index, g.groupings[g.teams[index].pc].groups)
    counts = g.queues[queue]
    counts.groups += 1
    g.marks[_slot(queue, counts.groups)] = counts.issued
    return _end_wait(g, index, 0)


@inlined
def wait_group(g: Queues, index: int) -> int:
    """Wait for all but the newest groups."""
    grouping = g.groupings[g.teams[index].pc]
    groups = of(index, grouping.groups)
    group = g.queues[groups].groups - grouping.pending
    last = g.marks[_slot(groups, group)] if group > 0 else 0
    return _end_wait(g, index, _end_of(g, of(index, grouping.ends), last))


@inlined
def wait_count(g: Queues, index: int) -> int:
    """Wait for each operation that is not wholly among the newest so many instructions."""
    grouping = g.groupings[g.teams[index].pc]
    queue = of(index, grouping.ends)
    pending = grouping.pending
    last = g.queues[queue].issued
    while last > 0 and g.marks[_slot(queue, last)] <= pending:
        pending -= g.marks[_slot(queue, last)]
        last -= 1
    return _end_wait(g, index, _end_of(g, queue, last))


@inlined
def wait_token(g: Queues, index: int) -> int:
    """Wait for the operation whose token is in a register."""
    team = g.teams[index]
    token = value(g, team, g.token_waits[team.pc].token)
    return _end_wait(g, index, _end_of(g, index * _QUEUES + token % _QUEUES, token // _QUEUES))


@inlined
def _end_wait(g: Queues, index: int, ready: int) -> int:
    team = g.teams[index]
    if ready == UNKNOWN:
        team.state = TeamState.AT_QUEUE
        return BLOCKED
    return max(ready, after(g, team, team.time, g.code[team.pc].cycles))
