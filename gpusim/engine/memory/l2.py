"""L2: partitions of sliced, sectored cache, and the fabric between them.

An SM always asks its own partition, which is called its side. There are two arrangements. In the
first, every line has a home partition, and any other side fetches it over the fabric and keeps a
copy. In the second, the partitions are private: each keeps what its SMs touch, all misses and
write-backs cross the fabric, and a launch's end empties them, since they are not coherent.
"""

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.engine.core.hooks import on_build_at_scale, on_tick
from gpusim.engine.core.native import compiled, inlined, keep_apart, prefetch
from gpusim.engine.core.scale import ByLine, ByRequest, Scale
from gpusim.engine.core.state import Rows, Tallies
from gpusim.engine.core.storage import Storage
from gpusim.engine.memory import l3, routing, slices, tags
from gpusim.engine.memory.requests import (
    ALL_SECTORS,
    SECTORS,
    Request,
    sector_count,
    touched_halves,
    whole_halves,
    widen,
)


class Fabric:
    private: bool
    sector_time: float
    header_time: float
    latency: int
    atom_bytes: int
    """The least that is read from behind L2."""


class Tally:
    """Traffic is in sectors unless it is said otherwise."""

    l2_misses: ByLine
    l2_writes: ByRequest
    half_writes: ByRequest
    """Writes, in half lines."""
    write_misses: ByLine
    """Writes that found none of their line, in lines."""
    atomic_wait: ByRequest
    """The picoseconds for which atomics have queued at their slices."""
    fabric: ByLine
    fabric_requests: ByLine
    fabric_hits: ByLine
    fabric_lines: ByLine
    """What a private partition reads over the fabric, in lines."""
    evicted: ByLine
    """What it writes back over the fabric."""
    evicted_halves: ByLine
    """The whole half lines among that."""


class L2(l3.L3):
    l2_lines: Rows[int]
    l2_slices: Rows[int]
    fabric: Fabric
    fabric_links: Rows[int]
    """When the link into each partition is free."""
    l2_tallies: Tallies[Tally]


@on_build_at_scale
def _build(storage: Storage, arch: Arch, scale: Scale) -> None:
    l2 = arch.l2
    slices.build_cache(storage, "l2", l2, l2.partitions, scale, is_last=arch.l3 is None)
    storage.allocate("fabric_links", l2.partitions)
    byte_time = 1e6 / l2.clock_mhz / l2.fabric_bytes * scale.one_in
    storage.set(
        "fabric",
        private=l2.sharing == "private",
        sector_time=SECTOR_BYTES * byte_time,
        header_time=l2.fabric_header_bytes * byte_time,
        latency=round(l2.fabric_latency_ns * 1e3),
        atom_bytes=arch.hbm.atom_bytes,
    )


@on_tick
def _renew_epoch(g: L2, now: int) -> None:
    g.l2.epoch = tags.renew_epoch(g.l2_lines, g.l2.epoch, now)


@compiled
def route_burst(
    g: L2, requests: Rows[int], first: int, count: int, routes: Rows[int], side: int, far_too: bool
) -> None:
    """Route `count` requests from `first` on, and have the host fetch the tags that they meet.

    With `far_too`, it fetches the tags of their homes as well.
    """
    keep_apart()
    sets = g.l2.sets
    per_set = g.l2.per_set
    slice_count = g.l2.slices
    ways = g.l2.ways
    for position in range(count):
        line = requests[first + position] >> SECTORS
        routes[position] = routing.route(line, sets, per_set, slice_count)
    for position in range(count):
        index = routing.set_in(routes[position])
        near = (side * sets + index) * ways
        prefetch(g.l2_lines, near)
        if far_too and not g.fabric.private:
            far = (routing.home_of_route(g, routes[position]) * sets + index) * ways
            prefetch(g.l2_lines, near + ways - 1)
            prefetch(g.l2_lines, far)
            prefetch(g.l2_lines, far + ways - 1)


@inlined
def read(g: L2, side: int, request: Request, fetch_bytes: int, at: int) -> int:
    """Return when the sectors can leave their slice. A miss fetches `fetch_bytes` around them."""
    at = max(at, _serve(g, side, request, request.mask))
    place = _claim(g, side, request)
    missing = request.mask & ~g.l2_lines[place]
    if missing == 0:
        return max(at, _ready_time(g, place))
    g.l2_tallies[request.tally].l2_misses += sector_count(missing)
    _fill(g, side, place, request, widen(missing, fetch_bytes), at)
    ready = max(at, _ready_time(g, place))
    if fetch_bytes > LINE_BYTES:
        _fill_neighbour(g, side, request, at)
    return ready


@inlined
def write(g: L2, side: int, request: Request, atomic: bool, at: int) -> int:
    """Return when the line's home has the sectors. An atomic needs their old values first."""
    mask = request.mask
    home = side if g.fabric.private else routing.home_of_route(g, request.route)
    tally = g.l2_tallies[request.tally]
    tally.l2_writes += sector_count(mask)
    tally.half_writes += touched_halves(mask)
    at = max(at, _serve(g, side, request, mask))
    if home != side:
        g.l2_lines[_claim(g, side, request)] |= mask
        at = max(at, _cross(g, home, home, request, mask)) + g.fabric.latency
        tally.fabric += sector_count(mask)
        tally.fabric_requests += 1
    place = _claim(g, home, request)
    tally.write_misses += (g.l2_lines[place] & ALL_SECTORS) == 0
    if atomic:
        _fill(g, home, place, request, widen(mask, g.fabric.atom_bytes), at)
        served = _serve(g, home, request, mask)
        tally.atomic_wait += served - request.now
        at = max(at, _ready_time(g, place), served)

    was_clean = tags.dirty_sectors(g.l2_lines[place]) == 0
    g.l2_lines[place] = tags.written(g.l2_lines[place], mask)
    excess = tags.clean_excess(g.l2_lines, place, g.l2.ways, g.l2.dirty_ways) if was_clean else 0
    if excess:
        index = routing.set_in(request.route)
        return max(at, _write_back(g, home, excess, index, request.now, request.tally))
    return at


@compiled
def flush(g: L2, now: int, tally: int) -> int:
    """Write back and empty the partitions, if they are private. Returns when that is done."""
    done = now
    if not g.fabric.private:
        return done
    for index in range(g.l2.sets):
        for side in range(g.homes.partitions):
            place = first = _first_way(g, side, index)
            while place < first + g.l2.ways and g.l2_lines[place]:
                if tags.dirty_sectors(g.l2_lines[place]):
                    done = max(done, _write_back(g, side, g.l2_lines[place], index, now, tally))
                g.l2_lines[place] = 0
                place += 1
    return done


@inlined
def _first_way(g: L2, partition: int, index: int) -> int:
    return (partition * g.l2.sets + index) * g.l2.ways


@inlined
def _ready_time(g: L2, place: int) -> int:
    return tags.ready_time(g.l2_lines[place], g.l2.epoch)


@inlined
def _serve(g: L2, partition: int, request: Request, mask: int) -> int:
    index = partition * g.l2.slices + routing.slice_in(request.route)
    return slices.serve(g.l2, g.l2_slices, index, mask, request.now)


@inlined
def _carry(g: L2, link: int, mask: int, now: int) -> int:
    """Book a link of the fabric, and return when the sectors have passed it."""
    busy = g.fabric.header_time + sector_count(mask) * g.fabric.sector_time
    done = max(g.fabric_links[link], now) + int(busy)
    g.fabric_links[link] = done
    return done


@inlined
def _cross(g: L2, home: int, into: int, request: Request, mask: int) -> int:
    """Carry sectors over the fabric into a partition, and through the line's home slice."""
    return max(_carry(g, into, mask, request.now), _serve(g, home, request, mask))


@inlined
def _claim(g: L2, partition: int, request: Request) -> int:
    """Return the line's place in a partition, after evicting another line if need be."""
    index = routing.set_in(request.route)
    first = _first_way(g, partition, index)
    evicted = tags.bring_to_front(g.l2_lines, first, g.l2.ways, routing.tag_in(request.route))
    if tags.dirty_sectors(evicted):
        _write_back(g, partition, evicted, index, request.now, request.tally)
    return first


@compiled
def _write_back(g: L2, side: int, entry: int, index: int, now: int, tally: int) -> int:
    """Send down the dirty sectors of an entry of set `index`. Returns when they are taken."""
    keep_apart()
    mask = tags.dirty_sectors(entry)
    crossed = now
    if g.fabric.private:
        crossed = _carry(g, side, mask, now)
        g.l2_tallies[tally].evicted += sector_count(mask)
        g.l2_tallies[tally].evicted_halves += whole_halves(mask)
    return max(crossed, l3.write(g, tags.line_of(entry, index, g.l2.sets), mask, now, tally))


@compiled
def _fill(g: L2, side: int, near: int, request: Request, wanted: int, at: int) -> None:
    """Fetch what `side` lacks of the `wanted` sectors into `near`, the line's place there."""
    keep_apart()
    mask = wanted & ~g.l2_lines[near]
    if mask == 0:
        return
    tally = g.l2_tallies[request.tally]
    home = routing.home_of_route(g, request.route)
    place = near
    if g.fabric.private:
        at = max(at, _carry(g, side, mask, request.now)) + g.fabric.latency
        tally.fabric += sector_count(mask)
        tally.fabric_lines += 1
    elif home != side:
        at = max(at, _cross(g, home, side, request, mask))
        place = _claim(g, home, request)
        tally.fabric += sector_count(mask)
        tally.fabric_requests += 1
        tally.fabric_hits += sector_count(mask & g.l2_lines[place])
    missing = mask & ~g.l2_lines[place]
    if missing:
        ready = l3.read(g, home, request, missing, at)
        g.l2_lines[place] = tags.filled(g.l2_lines[place], missing, ready, g.l2.epoch)
    if place != near:
        ready = max(at, _ready_time(g, place)) + g.fabric.latency
        g.l2_lines[near] = tags.filled(g.l2_lines[near], mask, ready, g.l2.epoch)


@compiled
def _fill_neighbour(g: L2, side: int, request: Request, at: int) -> None:
    """Fetch the other line of the request's aligned pair, as TMA's 256 B promotion does."""
    keep_apart()
    line = request.line ^ 1
    route = routing.route(line, g.l2.sets, g.l2.per_set, g.l2.slices)
    neighbour = Request(line, route, request.mask, request.now, request.tally)
    _fill(g, side, _claim(g, side, neighbour), neighbour, ALL_SECTORS, at)
