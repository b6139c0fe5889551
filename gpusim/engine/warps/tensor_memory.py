"""A warp's use of tensor memory and the tcgen05 pipe, which `sm.tmem` times."""

from gpusim.engine.core import vectors
from gpusim.engine.core.faults import fault
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import Tallies
from gpusim.engine.program.machine import MMA_COLUMNS, MMA_ROWS
from gpusim.engine.sm import clusters, queues, scoreboards, teams, tmem
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.residents import NOBODY, TeamState
from gpusim.engine.sm.teams import BLOCKED
from gpusim.engine.warps import accesses, lanes
from gpusim.engine.warps.lanes import ALL_LANES, uniform
from gpusim.rules.tmem import LEAST_COLUMNS

_NO_SHAPE = fault(
    "mma.shape", "a tcgen05.mma has no size of {value}", "check its instruction descriptor"
)
_NO_SIZE = fault(
    "tmem.allocation", "it asks for {value} columns", "ask for a power of two from 32 to 512"
)


class Tally:
    tensor: int
    flops: int
    """What the MMAs took whose shape is known only as they run."""


class TensorMemory(accesses.Accesses, tmem.Tmem):
    """A CTA's `held_allocations` has a bit for each unit of 32 columns that it holds."""

    product_tallies: Tallies[Tally]


@inlined
def _taken_units(g: TensorMemory, sm: int) -> int:
    taken = 0
    for slot in range(sm * g.sm.max_ctas, (sm + 1) * g.sm.max_ctas):
        taken |= g.held_allocations[slot]
    return taken


@compiled
def take(g: TensorMemory, index: int, now: int) -> int:
    """Take an aligned run of units, the same in both SMs of a pair, or wait until there is one."""
    team = g.teams[index]
    op = g.tmem_steps[team.pc]
    count = uniform(g, index, op.a)
    units = g.sm.tmem_columns // LEAST_COLUMNS
    if not 0 < count <= units:
        return teams.fail(g, _NO_SIZE, index, count * LEAST_COLUMNS)
    other = team.cta
    if g.pairings[team.pc].pair:
        other = clusters.slot_of(g, index, g.warps[index].rank ^ 1)
        if other == NOBODY:
            return BLOCKED
    taken = _taken_units(g, team.sm) | _taken_units(g, g.ctas[other].sm)
    for first in range(0, units - count + 1, count):
        run = ((1 << count) - 1) << first
        if not taken & run:
            g.held_allocations[team.cta] |= run
            g.held_allocations[other] |= run
            lanes.assign(g, g.warps[index], op.target, ALL_LANES, vectors.spread(first), 0)
            return after(g, team, now, g.code[team.pc].cycles)
    team.state = TeamState.AT_TMEM
    return BLOCKED


@compiled
def free(g: TensorMemory, index: int, now: int) -> int:
    """Give units back. Any waiting warp tries again, since its pair may be on this SM."""
    team = g.teams[index]
    g.held_allocations[team.cta] &= uniform(g, index, g.tmem_steps[team.pc].a)
    end = after(g, team, now, g.code[team.pc].cycles)
    for other in range(len(g.teams)):
        if g.teams[other].state == TeamState.AT_TMEM:
            teams.wake(g, other, end)
    return end


@compiled
def access(g: TensorMemory, index: int, now: int) -> int:
    pc = g.teams[index].pc
    end = tmem.access(g, index, now)
    done = queues.end_of_all(g, queues.of_instruction(g, index))
    scoreboards.hold_until(g, index, g.tmem_steps[pc].target, done)
    return end


@compiled
def multiply(g: TensorMemory, index: int, now: int) -> int:
    """Queue an MMA at the price of the shape that its registers give."""
    team = g.teams[index]
    op = g.tmem_steps[team.pc]
    m = uniform(g, index, op.a)
    n = uniform(g, index, op.b)
    k = uniform(g, index, op.c)
    row = 0
    while row < len(MMA_ROWS) and MMA_ROWS[row] != m:
        row += 1
    if row == len(MMA_ROWS):
        return teams.fail(g, _NO_SHAPE, index, m)
    column = n // MMA_COLUMNS[0] - 1
    if not 0 <= column < len(MMA_COLUMNS):
        return teams.fail(g, _NO_SHAPE, index, n)
    work = g.products[op.first_product + row * len(MMA_COLUMNS) + column]
    tally = g.product_tallies[teams.tally_row(team)]
    tally.tensor += int(work.tensor)
    tally.flops += 2 * m * n * k
    g.access_tallies[teams.tally_row(team)].port += int(work.port)
    return tmem.queue_work(g, index, now, work.tensor, work.port, work.drain, work.backlog)
