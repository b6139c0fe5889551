"""A warp's registers, with a word for each lane.

Only the values that steer are computed. A lane's value can also be unknown, because it comes from
a tensor whose contents were not given, or from an instruction that gpusim does not compute.
"""

import numpy as np

from gpusim.arch import Arch
from gpusim.engine.core import events, vectors
from gpusim.engine.core.faults import fault
from gpusim.engine.core.hooks import on_team_start
from gpusim.engine.core.native import compiled, inlined, lowest_bit, prefetch
from gpusim.engine.core.state import Large, PerTeam, Rows, Tallies, Word
from gpusim.engine.core.storage import Storage
from gpusim.engine.core.vectors import Vector
from gpusim.engine.program.loading import Program, on_load
from gpusim.engine.program.machine import HINTED_REGISTERS, Machine, MachineCode, Value
from gpusim.engine.sm import teams
from gpusim.trace import Trace
from gpusim.trace import lane_arithmetic as arithmetic
from gpusim.trace.lane_arithmetic import LANES, WORD

ALL_LANES = (1 << LANES) - 1
NOT_KNOWN = fault("unknown-value", "it needs a value that comes from ", "")

for _function in arithmetic.FOR_VECTORS:
    inlined(_function)
for _function in arithmetic.FOR_ONE_LANE:
    compiled(_function)


class Warp:
    machine: int
    """Its program's row of `machines` plus one, or 0 for a team that runs no machine program."""
    index: int
    first: int
    """Its first register, among those of all warps."""
    active: int
    """A bit for each lane that runs the current instruction."""
    live: int
    """A bit for each lane that has not exited."""
    cta_x: int
    cta_y: int
    cta_z: int
    rank: int


class LaneFile:
    width: int
    """The registers of each warp."""


class Tally:
    assumed: int
    """The executions at which the guard was not known in some lane."""
    assumed_from: int
    """The origin of the last such guard. See `Lanes.unknown`."""


class Lanes(teams.Teams, MachineCode):
    warps: PerTeam[Warp]
    lane_file: LaneFile
    lanes: Large[Word]
    unknown: Large[int]
    """For each register, a bit for each lane that is not known. Above those is their origin: one
    more than the number of a tensor, or 0 for a result that is not computed. A negative entry means
    that all lanes have the value `~entry`, and spares the host's caches the row of `lanes`."""
    varying: PerTeam[int]
    """A bit for each of a warp's first registers that has used its row of `lanes` lately."""
    results: Rows[Word]
    lane_tallies: Tallies[Tally]


@on_load
def _make_room(storage: Storage, _: Arch, program: Program) -> None:
    if program.machine:
        warps = len(storage["warps"])
        width = storage.widen("unknown", warps, max(program.machine.registers, 1))
        storage.widen("lanes", warps, width * LANES)
        storage.allocate("results", LANES)
        events.expect_crowds(storage)
        storage.set("lane_file", width=width)
        storage.set("warps", index=np.arange(warps), first=np.arange(warps) * width)


@on_team_start
def _begin(g: Lanes, index: int) -> None:
    team = g.teams[index]
    cta = g.ctas[team.cta]
    launch = g.launches[cta.launch]
    warp = g.warps[index]
    warp.machine = launch.machine
    if not warp.machine:
        return
    machine = machine_of(g, warp)
    warp.active = warp.live = (1 << min(machine.threads - team.number * LANES, LANES)) - 1
    for register in range(warp.first, warp.first + machine.registers):
        g.unknown[register] = ~0
    # CTAs are numbered cluster by cluster, and both are counted along x first.
    cluster, warp.rank = divmod(cta.index, launch.cluster)
    rest, x = divmod(cluster, launch.grid_x // machine.cluster_x)
    z, y = divmod(rest, launch.grid_y // machine.cluster_y)
    rest, inner_x = divmod(warp.rank, machine.cluster_x)
    inner_z, inner_y = divmod(rest, machine.cluster_y)
    warp.cta_x = x * machine.cluster_x + inner_x
    warp.cta_y = y * machine.cluster_y + inner_y
    warp.cta_z = z * machine.cluster_z + inner_z


@inlined
def expect(g: Lanes, index: int, pc: int) -> None:
    """Hint that a warp will soon go on from `pc`. Only the host's speed changes."""
    first = index * g.lane_file.width
    prefetch(g.warps, index)
    for register in range(0, min(g.lane_file.width, HINTED_REGISTERS), 8):
        prefetch(g.unknown, first + register)
    registers = g.actions[pc].soon_read & g.varying[index]
    while registers:
        row = (first + lowest_bit(registers)) * LANES
        registers &= registers - 1
        prefetch(g.lanes, row)
        prefetch(g.lanes, row + LANES // 2)


def origin_of_unknown(trace: Trace, origin: int) -> str:
    """Finish the sentence of NOT_KNOWN."""
    if origin:
        return f"{list(trace.tensors)[origin - 1]}, whose contents are missing; give them"
    return "arithmetic that gpusim does not compute, such as an MMA, fp64 or half precision"


@inlined
def machine_of(g: Lanes, warp: Warp) -> Machine:
    return g.machines[warp.machine - 1]


@inlined
def entry_of(g: Lanes, warp: Warp, value: Value) -> int:
    """Return a register's entry of `unknown`. A constant is such an entry itself."""
    return value if value < 0 else g.unknown[warp.first + value]


@inlined
def vector(g: Lanes, warp: Warp, value: Value) -> Vector:
    entry = entry_of(g, warp, value)
    if entry < 0:
        return vectors.spread(~entry)
    return vectors.load(g.lanes, (warp.first + value) * LANES)


@inlined
def word(g: Lanes, warp: Warp, value: Value, lane: int) -> int:
    entry = entry_of(g, warp, value)
    return ~entry if entry < 0 else g.lanes[(warp.first + value) * LANES + lane]


@inlined
def doubt(g: Lanes, warp: Warp, value: Value) -> int:
    """Return a value's unknown lanes and their origin."""
    return max(entry_of(g, warp, value), 0)


@inlined
def joined(first: int, second: int) -> int:
    """Return the entry of `unknown` for a result that needs two values. A tensor is named first."""
    return max(first, second) | (first | second) & ALL_LANES


@inlined
def _unfold(g: Lanes, warp: Warp, register: int) -> None:
    """Move a value that all lanes share into the register's row, so that some lanes can change."""
    entry = g.unknown[warp.first + register]
    if entry < 0:
        vectors.store(g.lanes, (warp.first + register) * LANES, vectors.spread(~entry), ALL_LANES)
        g.unknown[warp.first + register] = 0


@inlined
def set_doubt(g: Lanes, warp: Warp, register: int, lanes: int, entry: int) -> None:
    """Take the entry of `unknown` for some lanes of a register, and keep that of the others."""
    entry &= lanes | ~ALL_LANES
    entry = entry if entry & ALL_LANES else 0
    if warp.live & ~lanes:
        _unfold(g, warp, register)
        kept = g.unknown[warp.first + register] & ~lanes
        entry = joined(entry, kept if kept & ALL_LANES else 0)
    g.unknown[warp.first + register] = entry


@inlined
def assign(g: Lanes, warp: Warp, register: int, lanes: int, value: Vector, entry: int) -> None:
    """Set a register in some lanes. `entry` says which of them are not known."""
    bit = 1 << min(register, HINTED_REGISTERS)
    if warp.live & ~lanes == 0:
        first = vectors.of_lane(value, lowest_bit(lanes)) & WORD
        if entry & lanes == 0 and vectors.nonzero((value & WORD) != first) & lanes == 0:
            g.unknown[warp.first + register] = ~first
            g.varying[warp.index] &= ~bit
            return
        lanes = ALL_LANES
    set_doubt(g, warp, register, lanes, entry)
    vectors.store(g.lanes, (warp.first + register) * LANES, value, lanes)
    g.varying[warp.index] |= bit


@inlined
def assign_lane(g: Lanes, warp: Warp, register: int, lane: int, value: int, entry: int) -> None:
    set_doubt(g, warp, register, 1 << lane, entry)
    g.lanes[(warp.first + register) * LANES + lane] = value


@inlined
def holds(g: Lanes, warp: Warp, guard: Value, negated: bool) -> int:
    """Return the active lanes in which a guard holds, whether or not it is known there."""
    entry = entry_of(g, warp, guard)
    if entry < 0:
        return warp.active if (entry != ~0) != negated else 0
    lanes = vectors.nonzero(vector(g, warp, guard))
    return warp.active & (~lanes if negated else lanes)


@inlined
def taking_part(g: Lanes, index: int, guard: Value, negated: bool, assume: bool) -> int:
    """Return the active lanes in which a guard holds. Where it is not known, `assume` decides."""
    warp = g.warps[index]
    lanes = holds(g, warp, guard, negated)
    unsure = doubt(g, warp, guard) & warp.active
    if not unsure:
        return lanes
    note_assumption(g, index, guard)
    return lanes | unsure if assume else lanes & ~unsure


@compiled
def note_assumption(g: Lanes, index: int, value: Value) -> None:
    """Count that the current instruction goes on without knowing a value."""
    tally = g.lane_tallies[teams.tally_row(g.teams[index])]
    tally.assumed += 1
    tally.assumed_from = doubt(g, g.warps[index], value) >> LANES


@inlined
def acting(g: Lanes, index: int, assume: bool) -> int:
    """Return the lanes that take part in the warp's current instruction."""
    action = g.actions[g.teams[index].pc]
    return taking_part(g, index, action.guard, action.negated, assume)


@inlined
def is_known(g: Lanes, index: int, value: Value, lanes: int) -> bool:
    """Say whether a value is known in some lanes. If not, the run ends."""
    entry = doubt(g, g.warps[index], value)
    if entry & lanes:
        teams.fail(g, NOT_KNOWN, index, entry >> LANES)
    return entry & lanes == 0


@compiled
def uniform(g: Lanes, index: int, value: Value) -> int:
    """Return the value in the first active lane. If it is not known, the run ends."""
    warp = g.warps[index]
    is_known(g, index, value, warp.active & -warp.active)
    return word(g, warp, value, lowest_bit(warp.active))
