"""The shared caches: L2 in partitions, and an optional memory-side L3.

An SM always asks its own partition. Either every line has a home partition, in front of its HBM
channel, and the others fetch it over the fabric and keep a copy. Or the partitions are private:
each keeps what its SMs touch, all misses and write-backs cross the fabric, and a launch's end
empties them, since they are not coherent.

Queues are booked at `now`, the time of the event, so that they are served in causal order; `at`
is when the request leaves its SM, at most a burst later. A request ends with its slowest queue.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch, Cache
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.engine import hbm
from gpusim.engine.memory import Memory
from gpusim.engine.native import compiled, inlined, keep_apart, prefetch
from gpusim.engine.sampling import fewer
from gpusim.engine.tags import (
    ALL_SECTORS,
    EPOCH,
    SECTORS,
    bring_to_front,
    clean_excess,
    dirty_sectors,
    filled,
    line_of,
    locate,
    ready_time,
    rebase,
    scatter,
    sector_count,
    tag_of,
)
from gpusim.support.diagnostics import InputError

if TYPE_CHECKING:
    from gpusim.engine.records import Tally
    from gpusim.engine.state import Gpu


_SLICE_BITS = 12
_SET_BITS = 23


class Level:
    """One cache. `sets` and `slices` are those of each partition; no sets means no cache."""

    sets: int
    per_set: float
    ways: int
    dirty_ways: int
    slices: int
    first_line: int
    first_slice: int
    cycle: int
    sector_time: int
    latency: int


class Fabric:
    partitions: int
    private: int
    share: int
    """A partition's part of the range of a hash."""
    interleave_shift: int
    sector_time: float
    latency: int


def build(memory: Memory, arch: Arch, one_in: int, kept: float) -> None:
    l2 = arch.l2
    levels: list[tuple[str, Cache | None, int]] = [("l2", l2, l2.partitions), ("l3", arch.l3, 1)]
    lines = slices = 0
    for name, cache, partitions in levels:
        if cache is not None:
            # Only the last level holds data for longer than a few trips of a loop.
            size = cache.size_bytes * (kept if cache is (arch.l3 or l2) else 1)
            sets = max(int(size) // (LINE_BYTES * cache.ways * partitions * one_in), 1)
            if sets >> _SET_BITS:
                raise InputError(f"{name} has {sets:,} sets, above the limit; give it more ways")
            each, slower = fewer(cache.slices // partitions, one_in)
            cycle = 1e6 / cache.clock_mhz * slower
            memory.set(
                name,
                sets=sets,
                per_set=1 / sets,
                ways=cache.ways,
                dirty_ways=cache.dirty_ways,
                slices=each,
                first_line=lines,
                first_slice=slices,
                cycle=round(cycle),
                sector_time=round(cycle * SECTOR_BYTES / cache.slice_bytes),
                latency=round(cache.latency_ns * 1e3),
            )
            lines = lines + sets * cache.ways * partitions
            slices = slices + cache.slices
    memory.allocate("lines", lines)
    memory.set("sizes", lines=lines)
    memory.allocate("slices", slices)
    memory.allocate("fabric_links", l2.partitions)
    memory.set(
        "fabric",
        partitions=l2.partitions,
        private=l2.sharing == "private",
        share=(1 << 32) // l2.partitions,
        interleave_shift=(l2.interleave_bytes // LINE_BYTES).bit_length() - 1,
        sector_time=1e6 / l2.clock_mhz * SECTOR_BYTES / l2.fabric_bytes * one_in,
        latency=round(l2.fabric_latency_ns * 1e3),
    )


@compiled
def renew_epoch(g: Gpu, now: int) -> None:
    """Keep fill times within the bits that a tag has for them."""
    if now - g.sizes.epoch > EPOCH:
        rebase(g.lines, g.sizes.lines, now - g.sizes.epoch)
        rebase(g.l1_lines, g.sm.count * g.sizes.l1_lines, now - g.sizes.epoch)
        g.sizes.epoch = now


@inlined
def _first_way(level: Level, partition: int, index: int) -> int:
    return level.first_line + (partition * level.sets + index) * level.ways


@inlined
def _home(g: Gpu, lap: int, index: int) -> int:
    """Successive laps alternate a set's homes, which keeps the partitions evenly filled."""
    fabric = g.fabric
    turned = scatter(index >> fabric.interleave_shift) + lap * fabric.share
    return (turned & 0xFFFFFFFF) * fabric.partitions >> 32


@inlined
def route(line: int, sets: int, per_set: float, slices: int) -> int:
    """Where a line lives in any L2 partition: its tag, set and slice, in one word."""
    lap, index = locate(line, sets, per_set)
    return (tag_of(lap) << _SET_BITS | index) << _SLICE_BITS | scatter(line >> 1) * slices >> 32


@inlined
def _tag(route: int) -> int:
    return route >> _SET_BITS + _SLICE_BITS


@inlined
def _set(route: int) -> int:
    return (route >> _SLICE_BITS) & (1 << _SET_BITS) - 1


@inlined
def _home_of(g: Gpu, route: int) -> int:
    return _home(g, _tag(route) - 1, _set(route))


@compiled
def route_burst(g: Gpu, first: int, count: int, side: int, far_too: int) -> None:
    """Fill `g.routes` for some of `g.requests`, and have the host fetch the tags they will meet."""
    keep_apart()
    l2 = g.l2
    sets = l2.sets
    per_set = l2.per_set
    slices = l2.slices
    ways = l2.ways
    for position in range(count):
        g.routes[position] = route(g.requests[first + position] >> SECTORS, sets, per_set, slices)
    for position in range(count):
        index = _set(g.routes[position])
        prefetch(g.lines, (side * sets + index) * ways)
        if far_too and not g.fabric.private:
            far = (_home_of(g, g.routes[position]) * sets + index) * ways
            prefetch(g.lines, (side * sets + index) * ways + ways - 1)
            prefetch(g.lines, far)
            prefetch(g.lines, far + ways - 1)


@inlined
def _serve(g: Gpu, level: Level, index: int, mask: int, now: int) -> int:
    index += level.first_slice
    done = max(g.slices[index], now) + max(level.cycle, sector_count(mask) * level.sector_time)
    g.slices[index] = done
    return done


@inlined
def _serve_l2(g: Gpu, partition: int, route: int, mask: int, now: int) -> int:
    return _serve(g, g.l2, partition * g.l2.slices + (route & (1 << _SLICE_BITS) - 1), mask, now)


@inlined
def _carry(g: Gpu, link: int, mask: int, now: int) -> int:
    done = max(g.fabric_links[link], now) + int(sector_count(mask) * g.fabric.sector_time)
    g.fabric_links[link] = done
    return done


@inlined
def _cross(g: Gpu, home: int, into: int, route: int, mask: int, now: int) -> int:
    """Carry sectors over the fabric, and through the line's home slice."""
    return max(_carry(g, into, mask, now), _serve_l2(g, home, route, mask, now))


@compiled
def _to_hbm(g: Gpu, line: int, mask: int, now: int, tally: Tally) -> int:
    keep_apart()
    lap, index = locate(line, g.l2.sets, g.l2.per_set)
    return hbm.write(g, _home(g, lap, index), line, mask, now, tally)


@compiled
def _visit_l3(g: Gpu, line: int, mask: int, dirty: bool, now: int, tally: Tally) -> tuple[int, int]:
    """The line's place in L3, and when its slice and any write-back are done."""
    keep_apart()
    l3 = g.l3
    lap, index = locate(line, l3.sets, l3.per_set)
    first = _first_way(l3, 0, index)
    done = _serve(g, l3, scatter(line) * l3.slices >> 32, mask, now)
    for turn in range(1 + dirty):
        if turn == 0:
            out = bring_to_front(g.lines, first, l3.ways, tag_of(lap))
        else:
            g.lines[first] |= mask << SECTORS | mask
            out = clean_excess(g.lines, first, l3.ways, l3.dirty_ways)
        if dirty_sectors(out):
            taken = _to_hbm(g, line_of(out, index, l3.sets), dirty_sectors(out), now, tally)
            done = max(done, taken) if dirty else done
    return first, done


@compiled
def _write_back(g: Gpu, side: int, entry: int, index: int, now: int, tally: Tally) -> int:
    """Send the dirty sectors of an entry of L2's set `index` down. Returns when they are taken."""
    keep_apart()
    line = line_of(entry, index, g.l2.sets)
    mask = dirty_sectors(entry)
    crossed = now
    if g.fabric.private:
        crossed = _carry(g, side, mask, now)
        tally.evicted += sector_count(mask)
        tally.evicted_halves += sector_count(mask & mask >> 1 & 0b0101)
    if g.l3.sets:
        return max(crossed, _visit_l3(g, line, mask, True, now, tally)[1])
    return max(crossed, _to_hbm(g, line, mask, now, tally))


@compiled
def flush(g: Gpu, now: int, tally: Tally) -> int:
    """Write back and empty private partitions. Returns when that is done."""
    l2 = g.l2
    done = now
    for index in range(l2.sets if g.fabric.private else 0):
        for side in range(g.fabric.partitions):
            place = first = _first_way(l2, side, index)
            while place < first + l2.ways and g.lines[place]:
                if dirty_sectors(g.lines[place]):
                    done = max(done, _write_back(g, side, g.lines[place], index, now, tally))
                g.lines[place] = 0
                place = place + 1
    return done


@inlined
def _claim(g: Gpu, partition: int, route: int, now: int, tally: Tally) -> int:
    """The line's place in an L2 partition, after any eviction."""
    first = _first_way(g.l2, partition, _set(route))
    evicted = bring_to_front(g.lines, first, g.l2.ways, _tag(route))
    if dirty_sectors(evicted):
        _write_back(g, partition, evicted, _set(route), now, tally)
    return first


@compiled
def _through_l3(g: Gpu, home: int, line: int, mask: int, at: int, now: int, tally: Tally) -> int:
    keep_apart()
    tally.l3_reads += sector_count(mask)
    place, served = _visit_l3(g, line, mask, False, now, tally)
    at = max(at, served)
    entry = g.lines[place]
    if mask & ~entry:
        ready = hbm.read(g, home, line, mask & ~entry, at, now, tally)
        g.lines[place] = entry = filled(entry, mask, ready, g.sizes.epoch)
    return max(at, ready_time(entry, g.sizes.epoch)) + g.l3.latency


@compiled
def _fill(
    g: Gpu,
    side: int,
    near: int,
    line: int,
    route: int,
    wanted: int,
    at: int,
    now: int,
    tally: Tally,
) -> None:
    """Fetch what `side` lacks of `wanted` into the line's place there, `near`."""
    keep_apart()
    mask = wanted & ~g.lines[near]
    home = _home_of(g, route)
    place = near
    if g.fabric.private and mask:
        at = max(at, _carry(g, side, mask, now)) + g.fabric.latency
        tally.fabric += sector_count(mask)
        tally.fabric_lines += 1
    elif home != side and mask:
        at = max(at, _cross(g, home, side, route, mask, now))
        place = _claim(g, home, route, now, tally)
        tally.fabric += sector_count(mask)
        tally.fabric_hits += sector_count(mask & g.lines[place])
    missing = mask & ~g.lines[place]
    if missing:
        if g.l3.sets:
            ready = _through_l3(g, home, line, missing, at, now, tally)
        else:
            ready = hbm.read(g, home, line, missing, at, now, tally)
        g.lines[place] = filled(g.lines[place], missing, ready, g.sizes.epoch)
    if place != near:
        ready = max(at, ready_time(g.lines[place], g.sizes.epoch)) + g.fabric.latency
        g.lines[near] = filled(g.lines[near], mask, ready, g.sizes.epoch)


@compiled
def _fill_whole(g: Gpu, side: int, line: int, at: int, now: int, tally: Tally) -> None:
    keep_apart()
    way = route(line, g.l2.sets, g.l2.per_set, g.l2.slices)
    _fill(g, side, _claim(g, side, way, now, tally), line, way, ALL_SECTORS, at, now, tally)


@inlined
def widen(mask: int, size_bytes: int) -> int:
    """Every sector of the aligned pieces of that size which the mask touches."""
    if size_bytes <= SECTOR_BYTES:
        return mask
    if size_bytes >= LINE_BYTES:
        return ALL_SECTORS if mask else 0
    return mask | (mask & 0b0101) << 1 | (mask & 0b1010) >> 1


@inlined
def read(
    g: Gpu,
    side: int,
    line: int,
    route: int,
    mask: int,
    fetch_bytes: int,
    at: int,
    now: int,
    tally: Tally,
) -> int:
    """When the sectors can leave their slice. A miss fetches `fetch_bytes` around them."""
    at = max(at, _serve_l2(g, side, route, mask, now))
    place = _claim(g, side, route, now, tally)
    missing = mask & ~g.lines[place]
    if missing == 0:
        return max(at, ready_time(g.lines[place], g.sizes.epoch))
    tally.l2_misses += sector_count(missing)
    _fill(g, side, place, line, route, widen(missing, fetch_bytes), at, now, tally)
    ready = max(at, ready_time(g.lines[place], g.sizes.epoch))
    if fetch_bytes > LINE_BYTES:
        _fill_whole(g, side, line ^ 1, at, now, tally)
    return ready


@inlined
def write(
    g: Gpu,
    side: int,
    line: int,
    route: int,
    mask: int,
    atomic: bool,
    at: int,
    now: int,
    tally: Tally,
) -> int:
    """When the line's home has the sectors. An atomic needs their old values first."""
    l2 = g.l2
    home = side if g.fabric.private else _home_of(g, route)
    tally.l2_writes += sector_count(mask)
    tally.half_writes += sector_count((mask | mask >> 1) & 0b0101)
    at = max(at, _serve_l2(g, side, route, mask, now))
    if home != side:
        g.lines[_claim(g, side, route, now, tally)] |= mask
        at = max(at, _cross(g, home, home, route, mask, now)) + g.fabric.latency
        tally.fabric += sector_count(mask)
    place = _claim(g, home, route, now, tally)
    tally.write_misses += g.lines[place] & ALL_SECTORS == 0
    if atomic:
        _fill(g, home, place, line, route, widen(mask, g.sizes.atom_bytes), at, now, tally)
        ready = ready_time(g.lines[place], g.sizes.epoch)
        at = max(at, ready, _serve_l2(g, home, route, mask, now))
    was_clean = dirty_sectors(g.lines[place]) == 0
    g.lines[place] |= mask << SECTORS | mask
    excess = clean_excess(g.lines, place, l2.ways, l2.dirty_ways) if was_clean else 0
    return max(at, _write_back(g, home, excess, _set(route), now, tally)) if excess else at
