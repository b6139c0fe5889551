"""The shared caches: L2 in partitions, and an optional memory-side L3.

Every line has a home partition, in front of its HBM channel. An SM always asks its own
partition, which fetches far lines over the fabric and keeps a copy.

Queues are booked at `now`, the time of the event, so that they are served in causal order; `at`
is when the request leaves its SM, at most a burst later. A request ends with its slowest queue.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch, Cache
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.engine import hbm
from gpusim.engine.native import Memory, compiled, inlined, prefetch
from gpusim.engine.tags import (
    ALL_SECTORS,
    LINE_SHIFT,
    SECTORS,
    bring_to_front,
    clean_excess,
    dirty_sectors,
    scatter,
    sector_count,
)

if TYPE_CHECKING:
    from gpusim.engine.records import Tally
    from gpusim.engine.state import Gpu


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
    interleave_shift: int
    sector_time: float
    latency: int


def build(memory: Memory, arch: Arch) -> None:
    l2 = arch.l2
    levels: list[tuple[str, Cache | None, int]] = [("l2", l2, l2.partitions), ("l3", arch.l3, 1)]
    lines = slices = 0
    for name, cache, partitions in levels:
        if cache is not None:
            sets = max(cache.size_bytes // (LINE_BYTES * cache.ways * partitions), 1)
            cycle = 1e6 / cache.clock_mhz
            memory.set(
                name,
                sets=sets,
                per_set=1 / sets,
                ways=cache.ways,
                dirty_ways=cache.dirty_ways,
                slices=cache.slices // partitions,
                first_line=lines,
                first_slice=slices,
                cycle=round(cycle),
                sector_time=round(cycle * SECTOR_BYTES / cache.slice_bytes),
                latency=round(cache.latency_ns * 1e3),
            )
            lines, slices = lines + sets * cache.ways * partitions, slices + cache.slices
    memory.allocate("lines", lines)
    memory.allocate("slices", slices)
    memory.allocate("fabric_links", l2.partitions)
    memory.set(
        "fabric",
        partitions=l2.partitions,
        interleave_shift=(l2.interleave_bytes // LINE_BYTES).bit_length() - 1,
        sector_time=1e6 / l2.clock_mhz * SECTOR_BYTES / l2.fabric_bytes,
        latency=round(l2.fabric_latency_ns * 1e3),
    )


@inlined
def _locate(level: Level, line: int) -> tuple[int, int]:
    """The line's lap round the sets, and its set. Each lap starts at a set of its own."""
    lap = int((line + 0.5) * level.per_set)
    index = line - lap * level.sets + scatter(lap, level.sets)
    return lap, index - level.sets * (index >= level.sets)


@inlined
def _first_way(level: Level, partition: int, line: int) -> int:
    return level.first_line + (partition * level.sets + _locate(level, line)[1]) * level.ways


@compiled
def _home(g: Gpu, line: int) -> int:
    """Successive laps alternate a set's homes, which keeps the partitions evenly filled."""
    lap, index = _locate(g.l2, line)
    fabric = g.fabric
    return (lap + scatter(index >> fabric.interleave_shift, fabric.partitions)) % fabric.partitions


@inlined
def _serve(g: Gpu, level: Level, partition: int, line: int, mask: int, now: int) -> int:
    index = level.first_slice + partition * level.slices + scatter(line >> 1, level.slices)
    done = max(g.slices[index], now) + max(level.cycle, sector_count(mask) * level.sector_time)
    g.slices[index] = done
    return done


@compiled
def _cross(g: Gpu, home: int, into: int, line: int, mask: int, now: int, tally: Tally) -> int:
    """Carry sectors over the fabric, and through the line's home slice."""
    tally.fabric += sector_count(mask)
    done = max(g.fabric_links[into], now) + int(sector_count(mask) * g.fabric.sector_time)
    g.fabric_links[into] = done
    return max(done, _serve(g, g.l2, home, line, mask, now))


@compiled
def _to_hbm(g: Gpu, key: int, now: int, tally: Tally) -> int:
    line = key >> LINE_SHIFT
    if not dirty_sectors(key):
        return 0
    return hbm.write(g, _home(g, line), line, dirty_sectors(key), now, tally)


@compiled
def _claim_l3(g: Gpu, line: int, now: int, tally: Tally) -> int:
    first = _first_way(g.l3, 0, line)
    _to_hbm(g, bring_to_front(g.lines, first, g.l3.ways, line), now, tally)
    return first


@compiled
def _write_back(g: Gpu, key: int, now: int, tally: Tally) -> int:
    """Send an L2 line's dirty sectors down. Returns when they are taken."""
    l3 = g.l3
    if l3.sets == 0:
        return _to_hbm(g, key, now, tally)
    line, mask = key >> LINE_SHIFT, dirty_sectors(key)
    first = _claim_l3(g, line, now, tally)
    g.lines[first].key |= mask << SECTORS | mask
    excess = clean_excess(g.lines, first, l3.ways, l3.dirty_ways)
    return max(_serve(g, l3, 0, line, mask, now), _to_hbm(g, excess, now, tally))


@inlined
def _claim(g: Gpu, partition: int, line: int, now: int, tally: Tally) -> int:
    """The line's place in an L2 partition, after any eviction."""
    first = _first_way(g.l2, partition, line)
    evicted = bring_to_front(g.lines, first, g.l2.ways, line)
    if dirty_sectors(evicted):
        _write_back(g, evicted, now, tally)
    return first


@compiled
def _from_below(g: Gpu, home: int, line: int, mask: int, at: int, now: int, tally: Tally) -> int:
    l3 = g.l3
    if l3.sets == 0:
        return hbm.read(g, home, line, mask, at, now, tally)
    tally.l3_reads += sector_count(mask)
    at = max(at, _serve(g, l3, 0, line, mask, now))
    entry = g.lines[_claim_l3(g, line, now, tally)]
    if mask & ~entry.key:
        entry.ready = max(entry.ready, hbm.read(g, home, line, mask & ~entry.key, at, now, tally))
        entry.key |= mask
    return max(at, entry.ready) + l3.latency


@compiled
def _fill(g: Gpu, side: int, line: int, wanted: int, at: int, now: int, tally: Tally) -> None:
    """Fetch what the partition lacks of `wanted`."""
    near = g.lines[_claim(g, side, line, now, tally)]
    mask, home = wanted & ~near.key, _home(g, line)
    if mask == 0:
        return
    if home == side:
        ready = _from_below(g, home, line, mask, at, now, tally)
    else:
        at = max(at, _cross(g, home, side, line, mask, now, tally))
        far = g.lines[_claim(g, home, line, now, tally)]
        tally.fabric_hits += sector_count(mask & far.key)
        if mask & ~far.key:
            far.ready = max(far.ready, _from_below(g, home, line, mask & ~far.key, at, now, tally))
            far.key |= mask
        ready = max(at, far.ready) + g.fabric.latency
    near.key |= mask
    near.ready = max(near.ready, ready)


@inlined
def widen(mask: int, size_bytes: int) -> int:
    """Every sector of the aligned pieces of that size which the mask touches."""
    if size_bytes >= LINE_BYTES:
        return ALL_SECTORS
    if size_bytes > SECTOR_BYTES:
        return mask | (mask & 0b0101) << 1 | (mask & 0b1010) >> 1
    return mask


@inlined
def expect(g: Gpu, side: int, line: int) -> None:
    """Hint that the line will be looked up soon. Only the host's speed changes."""
    prefetch(g.lines, _first_way(g.l2, side, line))


@inlined
def read(
    g: Gpu, side: int, line: int, mask: int, fetch_bytes: int, at: int, now: int, tally: Tally
) -> int:
    """When the sectors can leave their slice. A miss fetches `fetch_bytes` around them."""
    at = max(at, _serve(g, g.l2, side, line, mask, now))
    entry = g.lines[_claim(g, side, line, now, tally)]
    missing = mask & ~entry.key
    tally.l2_reads += sector_count(mask)
    tally.l2_hits += sector_count(mask ^ missing)
    if missing:
        _fill(g, side, line, widen(missing, fetch_bytes), at, now, tally)
        at = max(at, entry.ready)
        if fetch_bytes > LINE_BYTES:
            _fill(g, side, line ^ 1, ALL_SECTORS, now, now, tally)
        return at
    return max(at, entry.ready)


@compiled
def write(
    g: Gpu, side: int, line: int, mask: int, atomic: bool, at: int, now: int, tally: Tally
) -> int:
    """When the line's home has the sectors. An atomic needs their old values first."""
    l2, home = g.l2, _home(g, line)
    tally.l2_writes += sector_count(mask)
    at = max(at, _serve(g, l2, side, line, mask, now))
    if home != side:
        g.lines[_claim(g, side, line, now, tally)].key |= mask
        at = max(at, _cross(g, home, home, line, mask, now, tally)) + g.fabric.latency
    first = _claim(g, home, line, now, tally)
    entry = g.lines[first]
    if atomic:
        if mask & ~entry.key:
            _fill(g, home, line, widen(mask, g.sizes.atom_bytes), at, now, tally)
        at = max(at, entry.ready, _serve(g, l2, home, line, mask, now))
    was_clean = dirty_sectors(entry.key) == 0
    entry.key |= mask << SECTORS | mask
    excess = clean_excess(g.lines, first, l2.ways, l2.dirty_ways) if was_clean else 0
    return max(at, _write_back(g, excess, now, tally)) if excess else at
