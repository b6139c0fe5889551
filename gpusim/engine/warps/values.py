"""The values that pass through global, shared and local memory, as far as they steer.

A cell holds one word of memory. Above the word it has a bit for each byte that is not known, and
above those the origin of such bytes, as in `Lanes.unknown`. Values move when an instruction is
issued, which is right for any kernel that has no race.
"""

from gpusim.arch import Arch
from gpusim.engine.core import vectors
from gpusim.engine.core.faults import fail_at, fault
from gpusim.engine.core.hooks import on_cta_start
from gpusim.engine.core.native import compiled, inlined, lowest_bit
from gpusim.engine.core.state import Large, PerCta, Rows, Word
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.instructions import Direction
from gpusim.engine.program.loading import Program, on_launch, on_load
from gpusim.engine.program.machine import NO_VALUE, Access, Machine, Region
from gpusim.engine.program.machine_memory import initial_words, unknown_words
from gpusim.engine.sm.residents import NOBODY
from gpusim.engine.warps import lanes
from gpusim.engine.warps.lanes import Warp
from gpusim.trace import lane_arithmetic as arithmetic
from gpusim.trace.lane_arithmetic import LANES, WORD, Reduction

UNKNOWN_SHIFT = 32
_ORIGIN_SHIFT = 36
UNKNOWN_CELL = 0xF << UNKNOWN_SHIFT
_ARENAS = 2
"""An SM's cells would hold its shared memory so many times, since launches leave gaps."""

NO_ROOM = fault("limit", "an SM has no room to follow shared memory", "use fewer streams")


class Extent:
    first: int
    end: int


class Frames:
    cells: int
    """The cells of each warp's local memory."""


class Values(lanes.Lanes):
    shared_cells: Large[int]
    shared_extents: PerCta[Extent]
    local_cells: Rows[int]
    frames: Frames
    operands: Rows[int]


@on_load
def _make_room(storage: Storage, arch: Arch, program: Program) -> None:
    machine = program.machine
    storage.allocate("operands", 2 * LANES)
    if machine and machine.follows_shared:
        storage.widen("shared_cells", arch.sm.count, _ARENAS * arch.smem.size_bytes // 4)
    if machine and machine.follows_local:
        wanted = machine.stack_bytes // 4 * LANES
        storage.set("frames", cells=storage.widen("local_cells", len(storage["warps"]), wanted))


@on_launch
def _restore_contents(storage: Storage, program: Program) -> None:
    """Each launch finds the contents that its trace gives, whatever an earlier one wrote."""
    if program.machine:
        regions = storage["tensor_regions"][program.machine.first_region :]
        tensors = program.trace.tensors.values()
        for origin, (tensor, region) in enumerate(zip(tensors, regions, strict=False), 1):
            if tensor.contents is not None:
                cells = storage["words"][region["first_word"] :][: region["words"]]
                given = initial_words(tensor)
                cells[: len(given)] = given
                rest = cells[len(given) :]
                rest[rest != 0] = 0  # Pages that were never written stay untouched.
                if tensor.known is not None:
                    cells[unknown_words(tensor, len(cells))] = from_tensor(origin)


@on_cta_start
def _place_shared(g: Values, slot: int) -> None:
    """Give the CTA the first cells of its SM that no resident CTA has."""
    cta = g.ctas[slot]
    number = g.launches[cta.launch].machine
    own = g.shared_extents[slot]
    own.first = own.end = 0
    if not number or not g.machines[number - 1].follows_shared:
        return
    size = (g.machines[number - 1].shared_bytes + 3) // 4
    room = len(g.shared_cells) // g.sm.count
    first = cta.sm * room
    other = cta.sm * g.sm.max_ctas
    while other < (cta.sm + 1) * g.sm.max_ctas:
        taken = g.shared_extents[other]
        if g.ctas[other].live_warps and taken.first < first + size and first < taken.end:
            first = taken.end
            other = cta.sm * g.sm.max_ctas
        else:
            other += 1
    if first + size > (cta.sm + 1) * room:
        fail_at(g, NO_ROOM, 0, 0, 0)
        first = cta.sm * room
    own.first = first
    own.end = first + size


@inlined
def from_tensor(origin: int) -> int:
    """Return the cell that a tensor without contents has everywhere."""
    return UNKNOWN_CELL | origin << _ORIGIN_SHIFT


@inlined
def cell_in(region: Region, address: int) -> int:
    """Return an address's cell of `words`, or NOBODY if none is kept."""
    number = (address >> 2) - (region.address >> 2)
    return region.first_word + number if number < region.words else NOBODY


@inlined
def read_global(g: Values, machine: Machine, number: int, address: int) -> int:
    """Return the cell at an address of the program's tensor `number`."""
    region = g.tensor_regions[machine.first_region + number]
    if region.first_word < 0:
        return from_tensor(number + 1)
    cell = cell_in(region, address)
    return 0 if cell == NOBODY else g.words[cell]


@inlined
def take(
    g: Values, warp: Warp, access: Access, taking: int, position: int, cell: int, byte: int
) -> None:
    """Give a target register, in some lanes, the word of a cell or its part from `byte` on."""
    target = g.tables[access.first_target + position]
    if target == NO_VALUE:
        return
    bits = 8 * min(access.lane_bytes, 4)
    value = (cell >> (8 * byte)) & ((1 << bits) - 1)
    if access.signed:
        value -= (value >> (bits - 1)) << bits
    is_unknown = (cell >> (UNKNOWN_SHIFT + byte)) & ((1 << (bits // 8)) - 1)
    entry = (cell >> _ORIGIN_SHIFT) << LANES | taking if is_unknown else 0
    if taking & (taking - 1):
        lanes.assign(g, warp, target, taking, vectors.spread(value), entry)
    else:
        lanes.assign_lane(g, warp, target, lowest_bit(taking), value, entry)


@inlined
def _given_cell(g: Values, warp: Warp, access: Access, lane: int, position: int) -> int:
    """Return one word of a lane's data, as a cell."""
    value = g.tables[access.first_word + position] if position < access.words else NO_VALUE
    if value == NO_VALUE:
        return UNKNOWN_CELL
    entry = lanes.doubt(g, warp, value)
    return from_tensor(entry >> LANES) if (entry >> lane) & 1 else lanes.word(g, warp, value, lane)


@inlined
def _merged(old: int, new: int, byte: int, size_bytes: int) -> int:
    """Return a cell with the low bytes of another written into it, from `byte` on."""
    if size_bytes >= 4:
        return new
    part = ((1 << (8 * size_bytes)) - 1) | ((1 << size_bytes) - 1) << UNKNOWN_SHIFT
    mask = (part & WORD) << (8 * byte) | (part & UNKNOWN_CELL) << byte
    moved = (new & part & WORD) << (8 * byte) | (new & part & UNKNOWN_CELL) << byte
    origin = max(old, new) >> _ORIGIN_SHIFT << _ORIGIN_SHIFT
    return origin | old & (UNKNOWN_CELL | WORD) & ~mask | moved


@compiled
def exchange(
    g: Values, index: int, cells: Rows[int], first: int, stride: int, lane: int, byte: int
) -> None:
    """Do one lane's load, store or atomic. Its words are in `cells`, `stride` apart."""
    warp = g.warps[index]
    pc = g.teams[index].pc
    access = g.accesses[pc]
    direction = g.transfers[pc].direction
    for position in range(access.targets):
        take(g, warp, access, 1 << lane, position, cells[first + position * stride], byte)
    if direction == Direction.READ:
        return
    for position in range(max(access.lane_bytes // 4, 1)):
        old = cells[first + position * stride]
        new = UNKNOWN_CELL
        if direction == Direction.WRITE:
            new = _given_cell(g, warp, access, lane, position)
        elif access.reduction >= 0 and access.words:
            new = _updated(g, warp, access, lane, old)
        cells[first + position * stride] = _merged(old, new, byte, access.lane_bytes)


@compiled
def exchange_matrices(g: Values, index: int, first: int, offsets: Rows[Word], rows: int) -> None:
    """Do an ldmatrix or stmatrix. Lane 8m + r gives row r of matrix m, which four lanes share."""
    warp = g.warps[index]
    access = g.accesses[g.teams[index].pc]
    while rows:
        row = lowest_bit(rows)
        rows &= rows - 1
        matrix = row // 8
        for column in range(4):
            lane = 4 * (row % 8) + column
            cell = first + offsets[row] // 4 + column
            if not access.targets:
                g.shared_cells[cell] = _given_cell(g, warp, access, lane, matrix)
            elif matrix < access.targets:
                take(g, warp, access, 1 << lane, matrix, g.shared_cells[cell], 0)


@inlined
def _updated(g: Values, warp: Warp, access: Access, lane: int, old: int) -> int:
    new = g.operands[lane]
    expected = g.operands[LANES + lane] if access.words > 1 else old
    if access.reduction == Reduction.EXCHANGE and access.words == 1:
        return new
    if (old | new | expected) & UNKNOWN_CELL:
        return max(old, new, expected) & ~WORD | UNKNOWN_CELL
    return arithmetic.combine(access.reduction, old, new) & WORD if old == expected else old


@compiled
def save_operands(g: Values, warp: Warp, access: Access) -> None:
    """Keep an atomic's operands, since its result may overwrite their registers."""
    for position in range(2):
        for lane in range(LANES):
            g.operands[position * LANES + lane] = _given_cell(g, warp, access, lane, position)


@compiled
def forget_shared(g: Values, slot: int, start: int, size_bytes: int, cell: int) -> None:
    """Fill a range of a CTA's shared memory with one cell."""
    extent = g.shared_extents[slot]
    first = extent.first + start // 4
    for number in range(first, min(first + size_bytes // 4, extent.end)):
        g.shared_cells[number] = cell
