"""A warp's loads, stores and atomics, in which each lane has its own address."""

from typing import TypeVar

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.engine.core import vectors
from gpusim.engine.core.faults import fault
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, count_bits, inlined, keep_apart, lowest_bit
from gpusim.engine.core.state import PerTeam, Rows, Tallies, Word
from gpusim.engine.core.storage import Storage
from gpusim.engine.memory import partial
from gpusim.engine.memory.requests import ALL_SECTORS, SECTORS, sector_count
from gpusim.engine.program.instructions import Direction
from gpusim.engine.program.machine import Access, Space
from gpusim.engine.sm import clusters, dsmem, pipes, ports, queues, scoreboards, teams
from gpusim.engine.sm.addressing import PORTS_PER_SM
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.pacing import Server
from gpusim.engine.sm.residents import NOBODY, TeamState
from gpusim.engine.sm.teams import BLOCKED
from gpusim.engine.warps import banks, lanes, moving, packing, regions, schedulers, values
from gpusim.engine.warps.lanes import ALL_LANES, Warp
from gpusim.trace.lane_arithmetic import LANES, WORD
from gpusim.trace.ops.machine import LOCAL_WINDOW, RANK_SHIFT, SHARED_WINDOW

OFFSET_BITS = (1 << RANK_SHIFT) - 1
"""The part of a shared address that counts bytes."""
_HASH_BITS = (1 << 56) - 1
_SECTOR_SHIFT = SECTOR_BYTES.bit_length() - 1

OUTSIDE_SHARED = fault(
    "out-of-bounds",
    "byte {value:,} of shared memory is misaligned, or beyond what the launch has",
    "check the index, and the launch's dynamic shared memory",
)
_OUTSIDE_STACK = fault("out-of-bounds", "byte {value:,} is beyond the stack", "check the index")
_MISALIGNED = fault("misaligned", "the address {value:#x} is misaligned", "use a narrower access")


class Tally:
    wavefronts: int
    conflicts: int
    beside_wgmma: int
    """The wavefronts that met a running wgmma."""
    port: int
    """The cycles of the shared-memory port."""


class Streak:
    """A warp's latest stores, if they all touch parts of the same sectors."""

    requests: int
    """A hash of those sectors."""
    stores: int


class Accesses(schedulers.Schedulers, moving.Moving, regions.Regions, ports.Ports):
    sectors: Rows[Word]
    streaks: PerTeam[Streak]
    access_tallies: Tallies[Tally]


@on_build
def _build(storage: Storage, _: Arch) -> None:
    storage.allocate("sectors", 1 + LANES)


G = TypeVar("G", bound=Accesses)


@compiled
def access(g: G, index: int, now: int, serve: Server[G]) -> int:
    team = g.teams[index]
    warp = g.warps[index]
    op = g.accesses[team.pc]
    taking = lanes.acting(g, index, True)
    if op.matrices:
        taking &= (1 << (8 * op.matrices)) - 1
    if op.copies and taking:
        if queues.waits_for_room(g, index, queues.of_instruction(g, index)):
            return BLOCKED
        reading = taking & lanes.taking_part(g, index, op.reads, op.reads_negated, True)
        if not _clear_destination(g, index, taking):
            return BLOCKED
        taking = reading
    if not taking:
        return team.time
    if not (lanes.is_known(g, index, op.low, taking) and lanes.is_known(g, index, op.high, taking)):
        return BLOCKED
    if op.reduction >= 0 and op.words:
        values.save_operands(g, warp, op)
    window = lanes.word(g, warp, op.high, lowest_bit(taking)) if op.space == Space.GENERIC else 0
    if op.space == Space.SHARED:
        return _shared(g, index, team.cta, taking, now)
    if window == SHARED_WINDOW:
        return _in_cluster(g, index, taking, now)

    port = PORTS_PER_SM * team.sm + ports.LSU
    operation = ports.draft(g, port, index, now)
    first = ports.first_prepared(g, port, g.ports[port].tail)
    is_local = op.space == Space.LOCAL or window == LOCAL_WINDOW
    if is_local:
        count = _local(g, index, taking, first) - first
    else:
        count = _global(g, index, taking, first) - first
    if g.fault.code:
        return BLOCKED
    if op.is_free:
        return team.time
    if op.is_packed:
        count = _packed(g, index, taking, first) - first
    tally = g.addressing_tallies[teams.tally_row(team)]
    tally.instructions += 1
    tally.lane_bytes += count_bits(taking) * op.lane_bytes
    sectors = 0
    for position in range(first, first + count):
        sectors += sector_count(g.prepared_requests[position] & ALL_SECTORS)
    is_store = g.transfers[team.pc].direction == Direction.WRITE
    is_narrow = is_store and count_bits(taking) * op.lane_bytes < sectors * SECTOR_BYTES
    if not is_local:
        address = moving.address_of(g, warp, op, lowest_bit(taking))
        regions.set_policy(g, index, operation, op.policy, address)
        if is_narrow and not op.is_packed:
            operation.is_narrow = True
            _note_lanes(g, index, taking)
    if _merges(g, index, is_narrow, first, count):
        g.l1_tallies[teams.tally_row(team)].l1_hits += sectors
        served = pipes.use_port(g, team, team.sm, now, count)
        return max(team.time, after(g, team, served, -g.warp.shared_queue))
    operation.prepared = count
    operation.width = sectors * SECTOR_BYTES // count
    operation.scoreboard = op.scoreboard
    operation.lag = team.time - now
    operation.earliest = g.pipes[team.sm].port
    _read_out(g, index, taking, count, sectors, now)
    scoreboards.hold(g, index, op.scoreboard)
    operation.taken = op.taken
    scoreboards.hold(g, index, op.taken)
    if op.copies:
        queues.issue(g, queues.of_instruction(g, index))

    state = g.ports[port]
    state.tail += 1
    if state.tail - state.head == 1:  # The port is idle, so this needs no event of its own.
        ports.pump(g, port, now, serve)
    elif state.tail - state.head > g.warp.access_queue:
        operation.holds_warp = True
        team.state = TeamState.AT_PORT
        return BLOCKED
    return team.time


@compiled
def _note_lanes(g: Accesses, index: int, taking: int) -> None:
    """Tell L2 which bytes a store writes, since it does not fill all its sectors."""
    keep_apart()
    op = g.accesses[g.teams[index].pc]
    shift = regions.last_region(g, index).shift
    while taking:
        start = moving.address_of(g, g.warps[index], op, lowest_bit(taking)) + shift
        partial.note_run(g, start, start + op.lane_bytes)
        taking &= taking - 1


@inlined
def _merges(g: Accesses, index: int, is_narrow_store: bool, first: int, count: int) -> bool:
    """Say whether L1 merges an access into the warp's last: narrow stores to the same sectors."""
    streak = g.streaks[index]
    if not is_narrow_store:
        streak.requests = 0
        return False
    requests = g.ctas[g.teams[index].cta].serial
    for position in range(first, first + count):
        requests = (requests * 31 + g.prepared_requests[position]) & _HASH_BITS
    streak.stores = streak.stores + 1 if requests == streak.requests else 1
    streak.requests = requests
    return 1 < streak.stores <= g.l1.merged_stores


@inlined
def _read_out(g: Accesses, index: int, taking: int, requests: int, sectors: int, now: int) -> None:
    """Book the port for a load's way from L1 to its registers, or a copy's to shared memory."""
    team = g.teams[index]
    op = g.accesses[team.pc]
    transfer = g.transfers[team.pc]
    if transfer.direction != Direction.READ:
        return
    cycles = max(requests, count_bits(taking) * op.lane_bytes / LINE_BYTES)
    if op.copies and not transfer.cached:  # Its fills are that way, and are booked as they come.
        cycles -= sectors / SECTORS * g.smem.fill_cycles
    pipes.use_port(g, team, team.sm, now, cycles)
    g.access_tallies[teams.tally_row(team)].port += int(cycles)


@inlined
def _coalesce(g: Accesses, first: int, end: int, address: int) -> int:
    """Add a lane's sector to the requests from `first` up to `end`, and return their new end."""
    request = (address // LINE_BYTES) << SECTORS | 1 << (address // SECTOR_BYTES & (SECTORS - 1))
    twin = end - 1
    while twin >= first and (g.prepared_requests[twin] ^ request) > ALL_SECTORS:
        twin -= 1
    if twin < first:
        g.prepared_requests[end] = request
        return end + 1
    g.prepared_requests[twin] |= request
    return end


@inlined
def _in_rounds(g: Accesses, end: int, addresses: vectors.Vector, taking: int) -> int:
    """Add an atomic's requests. Lanes with one address need a request each."""
    while taking:
        first = end
        unseen = taking
        while unseen:
            address = vectors.of_lane(addresses, lowest_bit(unseen))
            end = _coalesce(g, first, end, address)
            taking &= ~(unseen & -unseen)
            unseen &= vectors.nonzero(addresses != address)
    return end


@inlined
def _global(g: Accesses, index: int, taking: int, first: int) -> int:
    """Write the requests of a global access from `first` on, and return where they end."""
    team = g.teams[index]
    warp = g.warps[index]
    op = g.accesses[team.pc]
    machine = lanes.machine_of(g, warp)
    addresses = (lanes.vector(g, warp, op.high) << 32 | lanes.vector(g, warp, op.low)) + op.offset
    misaligned = taking & vectors.nonzero(addresses & (op.lane_bytes - 1))
    if misaligned:
        teams.fail(g, _MISALIGNED, index, moving.address_of(g, warp, op, lowest_bit(misaligned)))
        return first
    # Only a lane whose sector is not that of the lane before it can add to the requests.
    sectors = (addresses >> _SECTOR_SHIFT) & WORD
    vectors.store(g.sectors, 1, sectors, ALL_LANES)
    leads = vectors.nonzero(vectors.load(g.sectors, 0) != sectors) | ~(taking << 1)

    tally = g.region_tallies[teams.tally_row(team)]
    end = first
    highest = -1
    while taking:  # Each turn takes the lanes of one tensor, of which there is nearly always one.
        address = moving.address_of(g, warp, op, lowest_bit(taking))
        region = g.tensor_regions[machine.first_region + max(tally.last_tensor - 1, 0)]
        if not tally.last_tensor or not region.address <= address <= region.end - op.lane_bytes:
            if regions.find_tensor(g, index, address, op.lane_bytes) == NOBODY:
                return end
            region = g.tensor_regions[machine.first_region + tally.last_tensor - 1]
        is_inside = (addresses >= region.address) & (addresses <= region.end - op.lane_bytes)
        inside = taking & vectors.nonzero(is_inside)
        taking &= ~inside
        new = inside & (leads | ~(inside << 1))
        if g.transfers[team.pc].direction == Direction.ATOMIC:
            end = _in_rounds(g, end, addresses + region.shift, inside)
            new = 0
        while new:
            address = moving.address_of(g, warp, op, lowest_bit(new)) + region.shift
            is_new_line = address // LINE_BYTES > highest  # This spares a search for its twin.
            highest = max(highest, address // LINE_BYTES)
            end = _coalesce(g, end if is_new_line else first, end, address)
            new &= new - 1
        if op.copies:
            if machine.follows_shared:
                moving.copy(g, index, tally.last_tensor - 1, inside)
        elif op.targets or (region.first_word >= 0 and g.transfers[team.pc].direction):
            is_uniform = inside & vectors.nonzero(addresses != address) == 0
            moving.with_global(g, index, tally.last_tensor - 1, inside, is_uniform)
    return end


@compiled
def _packed(g: Accesses, index: int, taking: int, first: int) -> int:
    """Write a global access's requests anew, as `packing` places its lanes."""
    keep_apart()
    team = g.teams[index]
    warp = g.warps[index]
    op = g.accesses[team.pc]
    region = regions.last_region(g, index)
    addresses = (lanes.vector(g, warp, op.high) << 32 | lanes.vector(g, warp, op.low)) + op.offset
    run, stride = packing.pattern(addresses, taking, op.lane_bytes)
    end = first
    while taking:
        offset = vectors.of_lane(addresses, lowest_bit(taking)) - region.address
        place = packing.packed(offset, run, stride, max(region.end - region.address, 1))
        end = _coalesce(g, first, end, region.address + region.shift + place)
        taking &= taking - 1
    return end


@compiled
def _clear_destination(g: Accesses, index: int, taking: int) -> bool:
    """Check where a cp.async goes. Its lanes that read nothing leave zeros there."""
    team = g.teams[index]
    warp = g.warps[index]
    op = g.accesses[team.pc]
    if not lanes.is_known(g, index, op.shared, taking):
        return False
    if not _fill_offsets(g, index, warp, op, lanes.vector(g, warp, op.shared), taking):
        return False
    zeroed = taking & ~lanes.holds(g, warp, op.reads, op.reads_negated)
    for lane in range(LANES if zeroed and lanes.machine_of(g, warp).follows_shared else 0):
        if (zeroed >> lane) & 1:
            values.forget_shared(g, team.cta, g.offsets[lane], op.lane_bytes, 0)
    return True


@inlined
def _fill_offsets(
    g: Accesses, index: int, warp: Warp, op: Access, addresses: vectors.Vector, taking: int
) -> bool:
    """Put each lane's byte of shared memory into `offsets`. Returns False on a fault."""
    offsets = addresses & OFFSET_BITS
    vectors.store(g.offsets, 0, offsets, ALL_LANES)
    last = lanes.machine_of(g, warp).shared_bytes - op.lane_bytes
    wrong = taking & vectors.nonzero((offsets > last) | (offsets & (op.lane_bytes - 1)))
    if wrong:
        teams.fail(g, OUTSIDE_SHARED, index, g.offsets[lowest_bit(wrong)])
    return wrong == 0


@compiled
def _in_cluster(g: Accesses, index: int, taking: int, now: int) -> int:
    """Access shared memory by generic addresses, which may name another CTA in each lane."""
    warp = g.warps[index]
    op = g.accesses[g.teams[index].pc]
    ready = now
    while taking and ready != BLOCKED:
        address = (lanes.word(g, warp, op.low, lowest_bit(taking)) + op.offset) & WORD
        ranks = (lanes.vector(g, warp, op.low) + op.offset) & (WORD ^ OFFSET_BITS)
        alike = taking & vectors.nonzero(ranks == address & ~OFFSET_BITS)
        taking &= ~alike
        slot = clusters.slot_of(g, index, address >> RANK_SHIFT)
        ready = BLOCKED if slot == NOBODY else _shared(g, index, slot, alike, now)
    return ready


@compiled
def _shared(g: Accesses, index: int, slot: int, taking: int, now: int) -> int:
    team = g.teams[index]
    warp = g.warps[index]
    op = g.accesses[team.pc]
    direction = g.transfers[team.pc].direction
    if not _fill_offsets(g, index, warp, op, lanes.vector(g, warp, op.low) + op.offset, taking):
        return BLOCKED
    is_load = direction == Direction.READ
    wavefronts, conflicts = banks.wavefronts(g, taking, op.lane_bytes, is_load and not op.matrices)
    if op.is_free:
        wavefronts -= conflicts
        conflicts = 0
    cycles = 2 * wavefronts if direction == Direction.ATOMIC else wavefronts
    tally = g.access_tallies[teams.tally_row(team)]
    tally.wavefronts += wavefronts
    tally.conflicts += conflicts
    tally.beside_wgmma += wavefronts if schedulers.runs_wgmma(g, index) else 0
    tally.port += cycles
    if lanes.machine_of(g, warp).follows_shared and (op.targets or not is_load):
        moving.with_shared(g, index, slot, taking)

    served = max(pipes.use_port(g, team, team.sm, now, cycles), after(g, team, team.time, cycles))
    scoreboards.hold_until(g, index, op.taken, served)
    ready = after(g, team, served, g.warp.shared_latency - 1)
    if slot != team.cta:
        source = g.ctas[slot].sm if is_load else team.sm
        size = count_bits(taking) * op.lane_bytes
        arrived = dsmem.send(g, team, source, size, teams.tally_row(team), team.time)
        ready = after(g, team, max(ready, arrived), g.gpc.peer_latency)
    scoreboards.hold_until(g, index, op.scoreboard, ready)
    return max(team.time, after(g, team, served, -g.warp.shared_queue))


@compiled
def _local(g: Accesses, index: int, taking: int, first: int) -> int:
    """Write the requests of a local access. The lanes' stacks are interleaved, word by word."""
    team = g.teams[index]
    warp = g.warps[index]
    op = g.accesses[team.pc]
    machine = lanes.machine_of(g, warp)
    g.region_tallies[teams.tally_row(team)].last_tensor = machine.local_region + 1
    region = g.tensor_regions[machine.first_region + machine.local_region]
    frame = region.shift + index * machine.stack_bytes * LANES
    unit = max(op.lane_bytes, 4)
    is_followed = op.targets or g.transfers[team.pc].direction != Direction.READ
    end = first
    offsets = (lanes.vector(g, warp, op.low) + op.offset) & WORD
    offset = vectors.of_lane(offsets, 0)
    is_whole = taking == ALL_LANES and vectors.nonzero(offsets != offset) == 0
    if is_whole and offset <= machine.stack_bytes - op.lane_bytes:  # as in nearly every spill
        line = (frame + (offset & -unit) * LANES) // LINE_BYTES
        end += unit * LANES // LINE_BYTES
        for position in range(first, end):
            g.prepared_requests[position] = (line + position - first) << SECTORS | ALL_SECTORS
        if not (machine.follows_local and is_followed):
            return end
        if not op.targets and not op.words and op.lane_bytes >= 4:
            cell = index * g.frames.cells + offset // 4 * LANES
            for position in range(op.lane_bytes // 4 * LANES):
                g.local_cells[cell + position] = values.UNKNOWN_CELL
            return end
    for lane in range(LANES):
        if (taking >> lane) & 1:
            offset = (lanes.word(g, warp, op.low, lane) + op.offset) & WORD
            if offset > machine.stack_bytes - op.lane_bytes:
                teams.fail(g, _OUTSIDE_STACK, index, offset)
                return end
            end = _coalesce(g, first, end, frame + (offset & -unit) * LANES + lane * unit)
            if machine.follows_local and is_followed:
                cell = index * g.frames.cells + offset // 4 * LANES + lane
                values.exchange(g, index, g.local_cells, cell, LANES, lane, offset & 3)
    return end
