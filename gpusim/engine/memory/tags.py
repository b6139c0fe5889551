"""Sectored, set-associative tags with LRU replacement, for every cache.

An entry is one word, since the host's own caches bound the simulator's speed. From the top, it
holds the tag, the time at which the line's data is there, a bit for each dirty sector and a bit
for each valid one. A tag can hit while its fill is still on the way. A set keeps its entries in
order of use, the latest first.

Consecutive lines go to consecutive sets. One pass over all the sets is called a lap, and a line's
tag is the number of its lap.
"""

from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import Rows
from gpusim.engine.memory.requests import ALL_SECTORS, SECTORS

_TIME_SHIFT = 2 * SECTORS
_TAG_SHIFT = 35
_TIME_STEP = 10
"""Fill times are kept in steps of 2^10 ps, counted from the cache's epoch."""
_LAST_STEP = (1 << (_TAG_SHIFT - _TIME_SHIFT)) - 1
_LAPS = (1 << (63 - _TAG_SHIFT - 1)) - 1
_LONGEST_EPOCH = _LAST_STEP << (_TIME_STEP - 2)


@inlined
def dirty_sectors(entry: int) -> int:
    return (entry >> SECTORS) & ALL_SECTORS


@inlined
def written(entry: int, mask: int) -> int:
    """Return the entry with those sectors valid and dirty."""
    return entry | mask << SECTORS | mask


@inlined
def ready_time(entry: int, epoch: int) -> int:
    return epoch + (((entry >> _TIME_SHIFT) & _LAST_STEP) << _TIME_STEP)


@inlined
def filled(entry: int, mask: int, ready: int, epoch: int) -> int:
    """Return the entry with those sectors valid, and its data there no sooner than `ready`."""
    step = min((ready - epoch + (1 << (_TIME_STEP - 1))) >> _TIME_STEP, _LAST_STEP)
    timeless = entry & ~(_LAST_STEP << _TIME_SHIFT)
    return max(entry, timeless | step << _TIME_SHIFT) | mask


@compiled
def renew_epoch(lines: Rows[int], epoch: int, now: int) -> int:
    """Move a cache's epoch up to now before its fill times outgrow their bits. Returns it."""
    if now - epoch <= _LONGEST_EPOCH:
        return epoch
    for index in range(len(lines)):
        steps = min((lines[index] >> _TIME_SHIFT) & _LAST_STEP, (now - epoch) >> _TIME_STEP)
        lines[index] -= steps << _TIME_SHIFT
    return now


@inlined
def scatter(value: int) -> int:
    """Return a 32-bit hash that spreads consecutive values evenly, and strided ones at random."""
    value ^= (value >> 9) ^ (value >> 17)
    return ((value & 0x7FFFFFFF) * 0x9E3779B1) & 0xFFFFFFFF


@inlined
def pick(hashed: int, count: int) -> int:
    """Turn a 32-bit hash into a number below `count`."""
    return (hashed & 0xFFFFFFFF) * count >> 32


@inlined
def _first_set(lap: int, sets: int) -> int:
    """Each lap starts at a set of its own, so that no stride keeps meeting one set."""
    return pick((lap & _LAPS) * 0x9E3779B1, sets)


@inlined
def locate(line: int, sets: int, per_set: float) -> tuple[int, int]:
    """Return the line's lap and its set. `per_set` is 1 / sets, which spares a division."""
    lap = int((line + 0.5) * per_set)
    index = line - lap * sets + _first_set(lap, sets)
    return lap, index - sets if index >= sets else index


@inlined
def tag_of(lap: int) -> int:
    """Tags start at 1, so that an entry of zeros is empty."""
    return (lap & _LAPS) + 1


@inlined
def line_of(entry: int, index: int, sets: int) -> int:
    """Return the line that an entry of set `index` holds. This is the inverse of `locate`."""
    lap = (entry >> _TAG_SHIFT) - 1
    index -= _first_set(lap, sets)
    return lap * sets + (index + sets if index < 0 else index)


@inlined
def bring_to_front(lines: Rows[int], first: int, ways: int, tag: int) -> int:
    """Make `tag` the set's first entry, with no sectors if it was absent.

    Returns the entry that was evicted, or 0.
    """
    moved = lines[first]
    if moved >> _TAG_SHIFT == tag:
        return 0
    for way in range(first + 1, first + ways):
        lines[way], moved = moved, lines[way]
        if moved >> _TAG_SHIFT == tag:
            lines[first] = moved
            return 0
    lines[first] = tag << _TAG_SHIFT
    return moved


@inlined
def clean_excess(lines: Rows[int], first: int, ways: int, dirty_ways: int) -> int:
    """If the set has one dirty line too many, clean the least recently used of them.

    Returns that entry as it was, or 0.
    """
    for way in range(first, first + ways):
        entry = lines[way]
        dirty_ways -= dirty_sectors(entry) != 0
        if dirty_ways < 0:
            lines[way] = entry & ~(ALL_SECTORS << SECTORS)
            return entry
    return 0
