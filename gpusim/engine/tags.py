"""Sectored, set-associative tags with LRU replacement, for every cache.

A set keeps its lines in order of use, so that a hit is usually the first one looked at.
"""

from __future__ import annotations

from gpusim.engine.native import Rows, inlined

SECTORS = 4
ALL_SECTORS = (1 << SECTORS) - 1
LINE_SHIFT = 2 * SECTORS


class Line:
    key: int
    """The line's number, then a bit for each dirty sector, then one for each valid sector."""
    ready: int
    """When its data is there: a tag can hit while the fill is on its way."""


@inlined
def sector_count(mask: int) -> int:
    return (0x4332322132212110 >> (4 * mask)) & 15


@inlined
def dirty_sectors(key: int) -> int:
    return (key >> SECTORS) & ALL_SECTORS


@inlined
def scatter(value: int, buckets: int) -> int:
    """A hash that spreads runs evenly and strides at random."""
    value ^= value >> 9 ^ value >> 17
    return (((value & 0x7FFFFFFF) * 0x9E3779B1) & 0xFFFFFFFF) * buckets >> 32


@inlined
def bring_to_front(lines: Rows[Line], first: int, ways: int, line: int) -> int:
    """Make `line` the set's first, empty if it was absent. Returns the key that fell out, or 0."""
    front = lines[first]
    key, ready = front.key, front.ready
    if key >> LINE_SHIFT == line:
        return 0
    for way in range(1, ways):
        entry = lines[first + way]
        entry.key, key = key, entry.key
        entry.ready, ready = ready, entry.ready
        if key >> LINE_SHIFT == line:
            front.key, front.ready = key, ready
            return 0
        if key == 0:
            break
    front.key, front.ready = line << LINE_SHIFT, 0
    return key


@inlined
def clean_excess(lines: Rows[Line], first: int, ways: int, dirty_ways: int) -> int:
    """Clean the line that is one dirty line too many. Returns its key as it was, or 0."""
    for way in range(ways):
        entry = lines[first + way]
        key = entry.key
        dirty_ways -= dirty_sectors(key) != 0
        if dirty_ways < 0:
            entry.key = key & ~(ALL_SECTORS << SECTORS)
            return key
    return 0
