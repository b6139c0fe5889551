"""A team's registers and scalar instructions, and how it stops and resumes."""

import numpy as np

from gpusim.arch import Arch
from gpusim.engine.core import events
from gpusim.engine.core.events import EventKind
from gpusim.engine.core.faults import fail_at, fault
from gpusim.engine.core.native import compiled, inlined, lowest_bit
from gpusim.engine.core.state import Rows, Tallies
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.instructions import LAST_SCALAR, Code, Kind, Member, Register
from gpusim.engine.program.loading import Program, on_load
from gpusim.engine.sm import recorder
from gpusim.engine.sm.residents import Launch, Team, TeamState
from gpusim.trace import ops
from gpusim.trace.arithmetic import ADD, DIV, MOD, MUL, apply, defined

BLOCKED = -1
"""What an instruction returns, in place of its end time, when it cannot end yet."""

_BLOCK_X, _BLOCK_Y, _BLOCK_Z = map(ops.GIVEN_REGISTERS.index, ops.BLOCK)
_CLUSTER_RANK = ops.GIVEN_REGISTERS.index(ops.CLUSTER_RANK)
_TEAM = ops.GIVEN_REGISTERS.index(ops.TEAM)
ROW = ops.GIVEN_REGISTERS.index(ops.ROW)

_TABLE_INDEX = fault("out-of-bounds", "index {value:,} leaves its table", "guard the index")
_ARITHMETIC = fault("arithmetic", "it divides or shifts by {value}", "keep divisors positive")

inlined(apply)
inlined(defined)


class RegisterFile:
    width: int
    """The registers of each team."""
    spare: int
    """The first of one more team's worth, for whatever runs a program without its effects."""


class Tally:
    executions: int
    time: int
    """The picoseconds that teams spent in the instruction."""


class Teams(recorder.Timeline, Code, events.Events):
    register_file: RegisterFile
    registers: Rows[int]
    team_tallies: Tallies[Tally]


@on_load
def _make_room(storage: Storage, _: Arch, program: Program) -> None:
    teams = len(storage["teams"])
    width = storage.widen("registers", teams + 1, program.shape.constants)
    storage.set("register_file", width=width, spare=teams * width)
    storage.set("teams", first_register=np.arange(teams) * width)


@inlined
def value(g: Teams, team: Team, register: Register) -> int:
    return g.registers[team.first_register + register]


@inlined
def assign(g: Teams, team: Team, register: Register, number: int) -> None:
    g.registers[team.first_register + register] = number


@inlined
def tally_row(team: Team) -> int:
    """Return the row of the tallies that belongs to the team's current instruction."""
    return team.tally_offset + team.pc


@compiled
def fail(g: Teams, code: int, index: int, culprit: int) -> int:
    """End the run with a fault in the team's current instruction. Returns BLOCKED."""
    fail_at(g, code, index, g.teams[index].pc, culprit)
    return BLOCKED


@compiled
def begin(g: Teams, team: Team, launch: Launch, member: Member, cta: int) -> None:
    """Put a team at the start of its program, with the registers of the grid's CTA `cta`."""
    team.pc = member.pc
    first = team.first_register
    for register in range(launch.constants):
        g.registers[first + register] = g.tables[launch.first_constant + register]
    g.registers[first + _BLOCK_X] = cta % launch.grid_x
    g.registers[first + _BLOCK_Y] = cta // launch.grid_x % launch.grid_y
    g.registers[first + _BLOCK_Z] = cta // (launch.grid_x * launch.grid_y)
    g.registers[first + _CLUSTER_RANK] = cta % launch.cluster
    g.registers[first + _TEAM] = member.number


@inlined
def evaluate(g: Teams, index: int, first_register: int, pc: int, blamed_pc: int) -> None:
    """Run the ARITH or LOOKUP at `pc`, without its time. A fault is told of `blamed_pc`."""
    result = 0
    if g.code[pc].kind == Kind.LOOKUP:
        lookup = g.lookups[pc]
        position = g.registers[first_register + lookup.position]
        if 0 <= position < lookup.length:
            result = g.tables[lookup.first + position]
        else:
            fail_at(g, _TABLE_INDEX, index, blamed_pc, position)
        g.registers[first_register + lookup.target] = result
        return
    op = g.arithmetic[pc]
    a = g.registers[first_register + op.a]
    b = g.registers[first_register + op.b]
    if op.operator <= MUL:  # These are the commonest, and are chosen without a branch.
        result = a * b if op.operator == MUL else a + b if op.operator == ADD else a - b
    elif (op.operator == DIV or op.operator == MOD) and b > 0 and b & (b - 1) == 0:
        result = a >> lowest_bit(b) if op.operator == DIV else a & (b - 1)
    elif defined(op.operator, b):
        result = apply(op.operator, a, b)
    else:
        fail_at(g, _ARITHMETIC, index, blamed_pc, b)
    g.registers[first_register + op.target] = result


@inlined
def complete(g: Teams, team: Team, time: int) -> None:
    """End the team's current instruction at `time`, and move on to the next."""
    tally = g.team_tallies[tally_row(team)]
    tally.executions += 1
    tally.time += time - team.since
    if team.watched and g.code[team.pc].kind > LAST_SCALAR:
        recorder.note(g, team, team.pc, False, team.since, time)
    team.time = team.since = time
    team.pc += 1


@compiled
def wake(g: Teams, index: int, time: int) -> None:
    """Let a team try its current instruction again."""
    team = g.teams[index]
    team.state = TeamState.RUNNING
    team.time = max(team.time, time)
    events.schedule(g, team.time, EventKind.TEAM, index, team.pc)


@compiled
def release(g: Teams, index: int, time: int) -> None:
    """End the instruction that a team is blocked in, and let it go on."""
    team = g.teams[index]
    complete(g, team, max(team.time, time))
    wake(g, index, time)
