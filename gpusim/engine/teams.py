"""A team's registers, its scalar instructions, and how it stops and resumes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import events, recorder
from gpusim.engine.native import compiled, inlined, lowest_bit
from gpusim.engine.records import (
    ARITH,
    LAST_SCALAR,
    RUNNING,
    Instruction,
    Launch,
    Member,
    Tally,
    Team,
)
from gpusim.trace import ops
from gpusim.trace.arithmetic import ADD, DIV, MOD, MUL, apply, defined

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


@compiled
def begin(g: Gpu, index: int, launch: Launch, member: Member, cta: int) -> None:
    """Put a team at the start of its program, with the registers of CTA number `cta`."""
    team = g.teams[index]
    team.pc = member.pc
    team.trips = 0
    team.loop = 0
    team.registers = first = index * g.sizes.registers
    for register in range(launch.constants):
        g.registers[first + register] = g.tables[launch.first_constant + register]
    g.registers[first] = cta % launch.grid_x  # in the order of ops.GIVEN_REGISTERS
    g.registers[first + 1] = cta // launch.grid_x % launch.grid_y
    g.registers[first + 2] = cta // (launch.grid_x * launch.grid_y)
    g.registers[first + 3] = cta % launch.cluster
    g.registers[first + 4] = member.number


@inlined
def evaluate(g: Gpu, index: int, op: Instruction) -> None:
    """Run an ARITH or LOOKUP."""
    evaluate_in(g, index, g.teams[index].registers, g.teams[index].pc, op)


@inlined
def evaluate_in(g: Gpu, index: int, first: int, pc: int, op: Instruction) -> None:
    """The same, for callers that keep the team's first register and its place at hand."""
    a = g.registers[first + op.a]
    result = 0
    if op.kind == ARITH:
        b = g.registers[first + op.b]
        if op.variant <= MUL:  # the commonest, without a branch for each
            result = a * b if op.variant == MUL else a + b if op.variant == ADD else a - b
        elif (op.variant == DIV or op.variant == MOD) and b > 0 and b & b - 1 == 0:
            result = a >> lowest_bit(b) if op.variant == DIV else a & b - 1
        elif defined(op.variant, b):
            result = apply(op.variant, a, b)
        else:
            events.fail_at(g, events.ARITHMETIC, index, pc, b)
    elif 0 <= a < op.count:
        result = g.tables[op.first + a]
    else:
        events.fail_at(g, events.TABLE_INDEX, index, pc, a)
    g.registers[first + op.target] = result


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
    team.state = RUNNING
    team.time = max(team.time, time)
    events.schedule(g, team.time, events.TEAM, index, 0)


@compiled
def release(g: Gpu, index: int, time: int) -> None:
    """End the instruction that a team is blocked in."""
    team = g.teams[index]
    complete(g, team, max(team.time, time))
    wake(g, index, time)
