"""A warp's TMA copies, whose descriptors are read from memory as the hardware reads them."""

from gpusim.arch import Arch
from gpusim.engine.core.faults import fault
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import Rows
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.instructions import Direction
from gpusim.engine.program.loading import Program, on_launch
from gpusim.engine.sm import addressing, clusters, ports, queues, teams
from gpusim.engine.sm.addressing import PORTS_PER_SM, Operation
from gpusim.engine.sm.residents import NOBODY
from gpusim.engine.sm.teams import BLOCKED
from gpusim.engine.warps import accesses, lanes, regions, signals, values
from gpusim.engine.warps.accesses import OFFSET_BITS
from gpusim.engine.warps.lanes import uniform
from gpusim.rules.tma import copies, encoding
from gpusim.rules.tma.formats import CHUNK_BYTES, SMEM_ALIGNMENT
from gpusim.trace.lane_arithmetic import WORD, signed
from gpusim.trace.ops.machine import RANK_SHIFT

_MAP_WORDS = 16
"""The words of a descriptor that are read."""
_REMEMBERED = 64

_NO_MAP = fault(
    "tma.descriptor",
    "the bytes at {value:#x} are no tiled tensor map of the instruction's rank",
    "pass the TensorMap that the kernel expects",
)

for _reader in encoding.READERS:
    compiled(_reader)


class Fetch:
    address: int
    done: int


class Copies(accesses.Accesses, signals.Signals):
    map_words: Rows[int]
    map_fetches: Rows[Fetch]
    """When the descriptors that were used lately had been fetched, by a hash of their addresses."""


@on_build
def _build(storage: Storage, _: Arch) -> None:
    storage.allocate("map_words", _MAP_WORDS)
    storage.allocate("map_fetches", _REMEMBERED)


@on_launch
def _forget_descriptors(storage: Storage, _: Program) -> None:
    storage["map_fetches"][:] = 0


@compiled
def copy(g: Copies, index: int, now: int) -> int:
    team = g.teams[index]
    op = g.copies[team.pc]
    direction = g.transfers[team.pc].direction
    port = PORTS_PER_SM * team.sm + ports.TMA
    if queues.waits_for_room(g, index, queues.of_instruction(g, index)):
        return BLOCKED
    if ports.waits_for_room(g, port, index, now):
        return BLOCKED
    operation = ports.draft(g, port, index, now)
    address = uniform(g, index, op.high) << 32 | uniform(g, index, op.low)
    shared = uniform(g, index, op.shared)
    operation.multicast = uniform(g, index, op.multicast)
    tensor = NOBODY
    if op.rank:
        tensor = _place_box(g, index, operation, address, now)
    else:
        operation.bytes = operation.row_bytes = operation.width = uniform(g, index, op.size_bytes)
        if not copies.is_legal_bulk(address, operation.bytes):
            teams.fail(g, addressing.BULK_SIZE, index, operation.bytes)
        elif direction == Direction.SEND:
            operation.multicast = 1 << min(address >> RANK_SHIFT, clusters.MAX_CLUSTER)
        else:
            tensor = _locate(g, index, operation, address, operation.bytes)

    offset = shared & OFFSET_BITS
    room = lanes.machine_of(g, g.warps[index]).shared_bytes
    is_aligned = copies.is_aligned(offset, SMEM_ALIGNMENT if op.rank else CHUNK_BYTES)
    if not (is_aligned and copies.lies_within(offset, operation.bytes, room)):
        teams.fail(g, accesses.OUTSIDE_SHARED, index, offset)
    if direction == Direction.READ or direction == Direction.SEND:
        operation.barrier = signals.number_of(g, index, uniform(g, index, op.barrier))
    if g.fault.code or (
        operation.multicast and not clusters.can_reach(g, index, operation.multicast)
    ):
        return BLOCKED
    if direction != Direction.SEND:
        shift = g.tensor_regions[lanes.machine_of(g, g.warps[index]).first_region + tensor].shift
        regions.set_policy(g, index, operation, op.policy, operation.address - shift)
    if direction == Direction.READ:
        _deliver_values(g, index, operation, offset, tensor, address)
    ports.submit_copy(g, port, index, now)
    return now


@inlined
def _locate(g: Copies, index: int, operation: Operation, address: int, size_bytes: int) -> int:
    """Start a copy at an address of the program's, and return the number of its tensor."""
    tensor = regions.find_tensor(g, index, address, size_bytes)
    first = lanes.machine_of(g, g.warps[index]).first_region
    region = g.tensor_regions[first + max(tensor, 0)]
    operation.address = address + region.shift
    operation.end = region.end + region.shift
    return tensor


@compiled
def _place_box(g: Copies, index: int, operation: Operation, address: int, now: int) -> int:
    """Read the descriptor at `address` and clip its box. Returns the number of its tensor."""
    team = g.teams[index]
    op = g.copies[team.pc]
    machine = lanes.machine_of(g, g.warps[index])
    operation.bytes = 0
    earlier = g.region_tallies[teams.tally_row(team)].last_tensor
    holder = regions.find_tensor(g, index, address, encoding.MAP_BYTES)
    if holder == NOBODY:
        return NOBODY
    words = g.map_words
    for position in range(_MAP_WORDS):
        cell = values.read_global(g, machine, holder, address + 4 * position)
        words[position] = cell & WORD
        if cell & values.UNKNOWN_CELL:
            return teams.fail(g, lanes.NOT_KNOWN, index, holder + 1)
    if not encoding.is_tiled(words, 0) or encoding.rank(words, 0) != op.rank:
        return teams.fail(g, _NO_MAP, index, address)
    fetch = g.map_fetches[address // encoding.MAP_ALIGNMENT % _REMEMBERED]
    if fetch.address != address:
        fetch.address = address
        fetch.done = now + int(g.tma.descriptor_ns * 1e3)
    operation.earliest = fetch.done
    operation.fetch_bytes = max(operation.fetch_bytes, encoding.promotion_bytes(words, 0))

    operation.address = encoding.address(words, 0)
    stores = g.transfers[team.pc].direction != Direction.READ
    bits = encoding.element_bits(words, 0)
    whole = inside = 1
    for dim in range(op.rank):
        start = signed(uniform(g, index, g.tables[op.first_start + dim]))
        size = encoding.size(words, 0, dim)
        length = encoding.box(words, 0, dim)
        if not copies.is_legal_start(start, 1 if dim else max(8 * CHUNK_BYTES // bits, 1), stores):
            return teams.fail(g, addressing.BOX_START, index, start)
        stride = step = 1
        if dim:
            stride = encoding.stride_bytes(words, 0, dim)
            step = encoding.element_stride(words, 0, dim)
            length = (length + step - 1) // step
        else:  # The innermost axis is counted in bytes, since an element can be smaller.
            start = start * bits // 8
            size = size * bits // 8
            operation.width = length = length * bits // 8
        whole *= length
        inside *= addressing.clip_axis(operation, dim, start, size, stride, length, step)
    operation.bytes = whole
    operation.fill_bytes = whole - inside
    # The box says which tensor is meant, since a map for ragged rows starts outside its own.
    if not inside:
        tensor = earlier - 1 if earlier else holder
        operation.address = g.tensor_regions[machine.first_region + tensor].address
    return _locate(g, index, operation, operation.address, 1)


@compiled
def _deliver_values(
    g: Copies, index: int, operation: Operation, offset: int, tensor: int, address: int
) -> None:
    """A bulk copy brings its tensor's values along. Those of a box are not followed."""
    team = g.teams[index]
    machine = lanes.machine_of(g, g.warps[index])
    has_contents = g.tensor_regions[machine.first_region + tensor].first_word >= 0
    unknown = values.from_tensor(0 if has_contents else tensor + 1)
    ranks = operation.multicast or 1 << g.warps[index].rank
    for rank in range(clusters.MAX_CLUSTER if machine.follows_shared else 0):
        if not (ranks >> rank) & 1:
            continue
        slot = clusters.peer(g, team, rank)
        if operation.rank or not has_contents:
            values.forget_shared(g, slot, offset, operation.bytes, unknown)
            continue
        first = g.shared_extents[slot].first + offset // 4
        for position in range(operation.bytes // 4):
            cell = values.read_global(g, machine, tensor, address + 4 * position)
            g.shared_cells[first + position] = cell
