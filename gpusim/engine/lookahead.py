"""Finds endless loops early.

A team's path depends on its scalar code alone, so running that ahead on a copy of its registers
shows within a moment what simulating its loads would take hours to show.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import events, teams
from gpusim.engine.native import compiled, inlined
from gpusim.engine.records import EXIT, JUMP, LAST_SCALAR

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

INTERVAL = 4096
"""Trips of all teams between two looks."""


@inlined
def count_trip(g: Gpu, index: int) -> None:
    g.dispatcher.trips += 1
    if g.dispatcher.trips >= INTERVAL and not g.teams[index].will_end:
        g.dispatcher.trips = 0
        _run_ahead(g, index)


@inlined
def step(g: Gpu, index: int) -> bool:
    """Pass one instruction, without its time or its effects. Returns whether it jumped back."""
    team = g.teams[index]
    op = g.code[team.pc]
    pc = team.pc
    if op.kind == JUMP and teams.value(g, team, op.a) == 0:
        team.pc = op.first
        return op.first <= pc
    if op.kind < LAST_SCALAR:
        teams.evaluate(g, index, op)
    team.pc += 1
    return False


@compiled
def _run_ahead(g: Gpu, index: int) -> None:
    team = g.teams[index]
    trips = 0
    pc = team.pc
    own = team.registers
    spare = g.sm.count * g.sm.max_warps * g.sizes.registers
    for register in range(g.sizes.registers):
        g.registers[spare + register] = g.registers[own + register]
    team.registers = spare
    while g.code[team.pc].kind != EXIT and not g.agenda.fault:
        at = team.pc
        trips += step(g, index)
        if trips > g.sizes.max_trips:
            events.fail_at(g, events.ENDLESS, index, at, g.sizes.max_trips)
    team.pc = pc
    team.registers = own
    team.will_end = 1
