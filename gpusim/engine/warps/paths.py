"""Divergence: a warp's lanes take different branches, run in turn, and converge again.

The lanes that are not active are parked, each at an instruction of its own. When the active ones
exit or must wait for others, those parked at the lowest instruction take over.
"""

from gpusim.arch import Arch
from gpusim.engine.core import vectors
from gpusim.engine.core.faults import fault
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, inlined, lowest_bit
from gpusim.engine.core.state import PerTeam, Rows, Scratch, Word
from gpusim.engine.core.storage import Storage
from gpusim.engine.sm import lookahead, teams
from gpusim.engine.sm.clock import after
from gpusim.engine.warps import lanes
from gpusim.trace.lane_arithmetic import LANES
from gpusim.trace.ops.machine import CONVERGENCE_BARRIERS

MOVED = -3
"""What a step returns, in place of its end time, when it has chosen the next instruction itself."""
_BARRIERS = CONVERGENCE_BARRIERS + 1
"""The last serves the waits that name their lanes by a mask."""

_TRAP = fault("trap", "the kernel traps, or an assertion fails", "check the kernel's arguments")
_WILD_JUMP = fault("out-of-bounds", "it jumps to {value:#x}, which is no target", "check its table")
_ENDLESS = fault(
    "endless-loop",
    "the GPU's warps make more than {value:,} loop trips while none of them ends",
    "check what the loop waits for, or raise max_trips if it really is this long",
)


class Barrier:
    expected: int
    arrived: int
    """A bit for each lane. This is zero whenever no lane is parked, so it needs no reset."""


class Progress:
    trips: int
    """The loop trips of all warps since one of them last ended."""


class Paths(lanes.Lanes, lookahead.Lookahead):
    parked_at: Scratch[Word]
    waiting: PerTeam[int]
    """A bit for each parked lane that waits at a convergence barrier."""
    convergence: Rows[Barrier]
    progress: Progress


@on_build
def _build(storage: Storage, _: Arch) -> None:
    storage.allocate("parked_at", len(storage["teams"]) * LANES)
    storage.allocate("convergence", len(storage["teams"]) * _BARRIERS)


@inlined
def _move(g: Paths, index: int, pc: int, cycles: float) -> int:
    team = g.teams[index]
    if pc <= team.pc:
        g.progress.trips += 1
        if g.progress.trips > g.watchdog.max_trips:
            return teams.fail(g, _ENDLESS, index, g.watchdog.max_trips)
    teams.complete(g, team, after(g, team, team.time, cycles))
    team.pc = pc
    return MOVED


@compiled
def _park(g: Paths, index: int, parked: int, pc: int) -> None:
    g.warps[index].active &= ~parked
    for lane in range(LANES):
        if (parked >> lane) & 1:
            g.parked_at[index * LANES + lane] = pc


@compiled
def _switch(g: Paths, index: int) -> int:
    """No lane is active. Go on with those that are parked at the lowest instruction."""
    warp = g.warps[index]
    if not warp.live:
        g.progress.trips = 0
        return _move(g, index, lanes.machine_of(g, warp).exit_pc, 0.0)
    if warp.live & ~g.waiting[index] == 0:
        _open_a_barrier(g, index)
    ready = warp.live & ~g.waiting[index]
    lowest = 1 << 32
    for lane in range(LANES):
        pc = g.parked_at[index * LANES + lane]
        if (ready >> lane) & 1 and pc <= lowest:
            warp.active = (warp.active if pc == lowest else 0) | 1 << lane
            lowest = pc
    return _move(g, index, lowest, g.code[g.teams[index].pc].latency)


@inlined
def _open_a_barrier(g: Paths, index: int) -> None:
    """All lanes wait. Open a barrier whose other lanes have left or exited, or else any."""
    chosen = index * _BARRIERS
    for number in range(index * _BARRIERS, (index + 1) * _BARRIERS):
        barrier = g.convergence[number]
        if barrier.arrived:
            chosen = number
            if barrier.expected & g.warps[index].live & ~barrier.arrived == 0:
                break
    g.waiting[index] &= ~g.convergence[chosen].arrived
    g.convergence[chosen].arrived = 0


@inlined
def branch(g: Paths, index: int) -> int:
    team = g.teams[index]
    warp = g.warps[index]
    path = g.paths[team.pc]
    taken = lanes.acting(g, index, path.assume_taken != 0)
    if taken == warp.active:
        return _move(g, index, path.to, g.code[team.pc].latency)
    if taken and not path.skips:
        _park(g, index, taken, path.to)
        _park(g, index, warp.active, team.pc + 1)
        return _switch(g, index)
    return team.time


@compiled
def indirect_branch(g: Paths, index: int) -> int:
    team = g.teams[index]
    warp = g.warps[index]
    path = g.paths[team.pc]
    unsure = lanes.doubt(g, warp, path.value) & warp.active
    if unsure:
        lanes.note_assumption(g, index, path.value)
        _park(g, index, unsure, g.tables[path.first + 1])
    while warp.active:
        address = lanes.word(g, warp, path.value, lowest_bit(warp.active))
        row = path.first
        while row < path.end and g.tables[row] != address:
            row += 2
        if row == path.end:
            return teams.fail(g, _WILD_JUMP, index, address)
        alike = vectors.nonzero(lanes.vector(g, warp, path.value) == address)
        _park(g, index, warp.active & alike, g.tables[row + 1])
    return _switch(g, index)


@inlined
def _barrier(g: Paths, index: int) -> Barrier:
    return g.convergence[index * _BARRIERS + g.paths[g.teams[index].pc].to]


@inlined
def expect(g: Paths, index: int) -> int:
    _barrier(g, index).expected = g.warps[index].active
    return g.teams[index].time


@compiled
def leave(g: Paths, index: int) -> int:
    _barrier(g, index).expected &= ~lanes.acting(g, index, False)
    return g.teams[index].time


@compiled
def converge(g: Paths, index: int) -> int:
    """Wait at a convergence barrier, and then go on together with those that wait here too."""
    team = g.teams[index]
    warp = g.warps[index]
    if warp.active == warp.live or not lanes.acting(g, index, True):
        return after(g, team, team.time, g.code[team.pc].latency)
    barrier = _barrier(g, index)
    path = g.paths[team.pc]
    if path.to == CONVERGENCE_BARRIERS:
        barrier.expected = lanes.word(g, warp, path.value, lowest_bit(warp.active))
    arrived = barrier.arrived | warp.active
    if barrier.expected & warp.live & ~arrived:
        barrier.arrived = arrived
        g.waiting[index] |= warp.active
        _park(g, index, warp.active, team.pc + 1)
        return _switch(g, index)
    for lane in range(LANES):
        if (barrier.arrived >> lane) & 1 and g.parked_at[index * LANES + lane] == team.pc + 1:
            warp.active |= 1 << lane
    g.waiting[index] &= ~barrier.arrived
    barrier.arrived = 0
    return after(g, team, team.time, g.code[team.pc].latency)


@inlined
def end_lanes(g: Paths, index: int) -> int:
    warp = g.warps[index]
    ended = lanes.acting(g, index, False)
    warp.live &= ~ended
    warp.active &= ~ended
    return g.teams[index].time if warp.active else _switch(g, index)


@compiled
def trap(g: Paths, index: int) -> int:
    return teams.fail(g, _TRAP, index, 0) if lanes.acting(g, index, False) else g.teams[index].time
