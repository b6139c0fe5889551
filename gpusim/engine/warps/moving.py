"""Moves the values that steer, between a warp's registers and the memory that an access names."""

from gpusim.engine.core.native import compiled, inlined, keep_apart, lowest_bit
from gpusim.engine.program.instructions import Direction
from gpusim.engine.program.machine import Access
from gpusim.engine.sm.residents import NOBODY
from gpusim.engine.warps import banks, lanes, values
from gpusim.engine.warps.lanes import Warp


class Moving(values.Values, banks.Banks):
    pass


@inlined
def address_of(g: Moving, warp: Warp, op: Access, lane: int) -> int:
    return (
        lanes.word(g, warp, op.high, lane) << 32 | lanes.word(g, warp, op.low, lane)
    ) + op.offset


@compiled
def with_global(g: Moving, index: int, tensor: int, taking: int, is_uniform: bool) -> None:
    keep_apart()
    pc = g.teams[index].pc
    warp = g.warps[index]
    op = g.accesses[pc]
    machine = lanes.machine_of(g, warp)
    region = g.tensor_regions[machine.first_region + tensor]
    if region.first_word < 0 or (is_uniform and g.transfers[pc].direction == Direction.READ):
        address = address_of(g, warp, op, lowest_bit(taking))
        for position in range(op.targets):
            cell = values.read_global(g, machine, tensor, address + 4 * position)
            values.take(g, warp, op, taking, position, cell, address & 3)
        return
    while taking:
        lane = lowest_bit(taking)
        taking &= taking - 1
        address = address_of(g, warp, op, lane)
        if values.cell_in(region, address + op.lane_bytes - 1) != NOBODY:
            values.exchange(
                g, index, g.words, values.cell_in(region, address), 1, lane, address & 3
            )
        else:
            for position in range(op.targets):
                values.take(g, warp, op, 1 << lane, position, 0, 0)


@compiled
def copy(g: Moving, index: int, tensor: int, taking: int) -> None:
    """Copy the values of a cp.async to the places that are in `offsets`."""
    keep_apart()
    team = g.teams[index]
    warp = g.warps[index]
    op = g.accesses[team.pc]
    machine = lanes.machine_of(g, warp)
    has_contents = g.tensor_regions[machine.first_region + tensor].first_word >= 0
    cell = values.from_tensor(tensor + 1)
    first = g.shared_extents[team.cta].first
    words = op.lane_bytes // 4
    while taking:
        lane = lowest_bit(taking)
        taking &= taking - 1
        for position in range(words):
            if has_contents:
                address = address_of(g, warp, op, lane) + 4 * position
                cell = values.read_global(g, machine, tensor, address)
            g.shared_cells[first + g.offsets[lane] // 4 + position] = cell


@inlined
def with_shared(g: Moving, index: int, slot: int, taking: int) -> None:
    op = g.accesses[g.teams[index].pc]
    first = g.shared_extents[slot].first
    only_forgets = not op.targets and not op.words and op.lane_bytes >= 4
    if op.matrices and not only_forgets:
        values.exchange_matrices(g, index, first, g.offsets, taking)
        return
    while taking:
        lane = lowest_bit(taking)
        taking &= taking - 1
        cell = first + g.offsets[lane] // 4
        if only_forgets:
            for position in range(op.lane_bytes // 4):
                g.shared_cells[cell + position] = values.UNKNOWN_CELL
        else:
            values.exchange(g, index, g.shared_cells, cell, 1, lane, g.offsets[lane] & 3)
