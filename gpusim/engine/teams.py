"""A team's registers, its scalar instructions, and how it stops and resumes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import events, recorder
from gpusim.engine.native import compiled, inlined
from gpusim.engine.records import ARITH, LAST_SCALAR, RUNNING, Instruction, Tally, Team
from gpusim.trace import ops
from gpusim.trace.arithmetic import apply, defined

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

BLOCKED = -1
"""What an instruction returns, in place of its end time, when it cannot end yet."""
ROW = ops.GIVEN_REGISTERS.index(ops.ROW)

inlined(apply)
inlined(defined)


@inlined
def value(g: Gpu, team: Team, register: int) -> int:
    return g.registers[team.registers + register]


@inlined
def tally_of(g: Gpu, team: Team) -> Tally:
    return g.tallies[team.tally_offset + team.pc]


@inlined
def after(g: Gpu, team: Team, time: int, cycles: float) -> int:
    return time + int(cycles * g.gpcs[team.gpc].period)


@inlined
def evaluate(g: Gpu, index: int, op: Instruction) -> None:
    """Run an ARITH or LOOKUP."""
    team = g.teams[index]
    a, result = value(g, team, op.a), 0
    if op.kind == ARITH:
        b = value(g, team, op.b)
        if defined(op.variant, b):
            result = apply(op.variant, a, b)
        else:
            events.fail(g, events.ARITHMETIC, index, b)
    elif 0 <= a < op.count:
        result = g.tables[op.first + a]
    else:
        events.fail(g, events.TABLE_INDEX, index, a)
    g.registers[team.registers + op.target] = result


@inlined
def complete(g: Gpu, team: Team, time: int) -> None:
    """End the current instruction."""
    tally = tally_of(g, team)
    tally.executions += 1
    tally.time += time - team.since
    if team.watched and g.code[team.pc].kind > LAST_SCALAR:
        recorder.note(g, team, team.pc, False, team.since, time)
    team.time = team.since = time
    team.pc += 1


@compiled
def wake(g: Gpu, index: int, time: int) -> None:
    """Let a team try its current instruction again."""
    team = g.teams[index]
    team.state, team.time = RUNNING, max(team.time, time)
    events.schedule(g, team.time, events.TEAM, index, 0)


@compiled
def release(g: Gpu, index: int, time: int) -> None:
    """End the instruction that a team is blocked in."""
    team = g.teams[index]
    complete(g, team, max(team.time, time))
    wake(g, index, time)
