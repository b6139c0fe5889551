"""A warp's scoreboards, each of which says when the results that hold it will have arrived."""

from gpusim.arch import Arch
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, inlined, lowest_bit, prefetch
from gpusim.engine.core.state import Rows
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.machine import NO_SCOREBOARD
from gpusim.engine.sm import teams
from gpusim.engine.sm.residents import TeamState
from gpusim.engine.sm.teams import BLOCKED

_BOARDS = NO_SCOREBOARD + 1


class Scoreboard:
    ready: int
    unsettled: int
    """The accesses that hold it and are still in a port's queue, so that their end is not known."""


class Scoreboards(teams.Teams):
    scoreboards: Rows[Scoreboard]


@on_build
def _build(storage: Storage, _: Arch) -> None:
    storage.allocate("scoreboards", len(storage["teams"]) * _BOARDS)


@inlined
def expect(g: Scoreboards, index: int) -> None:
    """Hint that a warp will soon use its scoreboards. Only the host's speed changes."""
    prefetch(g.scoreboards, index * _BOARDS)
    prefetch(g.scoreboards, index * _BOARDS + NO_SCOREBOARD - 1)


@inlined
def hold_until(g: Scoreboards, index: int, board: int, ready: int) -> None:
    scoreboard = g.scoreboards[index * _BOARDS + board]
    scoreboard.ready = max(scoreboard.ready, ready)


@inlined
def hold(g: Scoreboards, index: int, board: int) -> None:
    """Hold a scoreboard until `settle` says for how long."""
    g.scoreboards[index * _BOARDS + board].unsettled += 1


@compiled
def settle(g: Scoreboards, index: int, board: int, ready: int, now: int) -> None:
    scoreboard = g.scoreboards[index * _BOARDS + board]
    scoreboard.ready = max(scoreboard.ready, ready)
    scoreboard.unsettled -= 1
    team = g.teams[index]
    if (
        scoreboard.unsettled == 0
        and team.state == TeamState.AT_SCOREBOARD
        and team.waits_on == board
    ):
        teams.wake(g, index, scoreboard.ready if board != NO_SCOREBOARD else now)


@inlined
def wait(g: Scoreboards, index: int, boards: int) -> int:
    """Wait for the scoreboards in a mask. For NO_SCOREBOARD, it is enough that all have settled."""
    team = g.teams[index]
    ready = team.time
    while boards:
        board = lowest_bit(boards)
        boards &= boards - 1
        scoreboard = g.scoreboards[index * _BOARDS + board]
        if scoreboard.unsettled:
            team.state = TeamState.AT_SCOREBOARD
            team.waits_on = board
            return BLOCKED
        if board != NO_SCOREBOARD:
            ready = max(ready, scoreboard.ready)
    return ready


@compiled
def waits_to_exit(g: Scoreboards, index: int) -> bool:
    """Hold a warp up until its loads have arrived and its stores have left."""
    ready = wait(g, index, (1 << _BOARDS) - 1)
    if ready > g.teams[index].time:
        teams.wake(g, index, ready)
        return True
    return ready == BLOCKED
