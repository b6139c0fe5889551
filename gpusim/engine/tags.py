"""Sectored, set-associative tags with LRU replacement, for every cache.

An entry is one word, since the host's own caches bound the simulator's speed. From the top:
the tag; when the line's data is there (a tag can hit while its fill is on the way); a bit for
each dirty sector; a bit for each valid one. A set keeps its entries in order of use.
"""

from gpusim.engine.native import Rows, compiled, count_bits, inlined

SECTORS = 4
ALL_SECTORS = (1 << SECTORS) - 1

_TIME_SHIFT = 2 * SECTORS
_TAG_SHIFT = 35
_TIME_STEP = 10
"""Fill times are kept in steps of 2^10 ps."""
_LAST_STEP = (1 << _TAG_SHIFT - _TIME_SHIFT) - 1
_LAPS = (1 << 63 - _TAG_SHIFT - 1) - 1
EPOCH = _LAST_STEP << _TIME_STEP - 2
"""The longest that the tags' times may go without a new origin."""


@inlined
def sector_count(mask: int) -> int:
    return count_bits(mask)


@inlined
def dirty_sectors(entry: int) -> int:
    return (entry >> SECTORS) & ALL_SECTORS


@inlined
def ready_time(entry: int, epoch: int) -> int:
    return epoch + (((entry >> _TIME_SHIFT) & _LAST_STEP) << _TIME_STEP)


@inlined
def filled(entry: int, mask: int, ready: int, epoch: int) -> int:
    """The entry with those sectors valid from `ready` on."""
    step = min((ready - epoch + (1 << _TIME_STEP - 1)) >> _TIME_STEP, _LAST_STEP)
    return max(entry, entry & ~(_LAST_STEP << _TIME_SHIFT) | step << _TIME_SHIFT) | mask


@compiled
def rebase(lines: Rows[int], count: int, elapsed: int) -> None:
    for index in range(count):
        steps = min((lines[index] >> _TIME_SHIFT) & _LAST_STEP, elapsed >> _TIME_STEP)
        lines[index] -= steps << _TIME_SHIFT


@inlined
def scatter(value: int) -> int:
    """A 32-bit hash that spreads runs evenly and strides at random."""
    value ^= value >> 9 ^ value >> 17
    return ((value & 0x7FFFFFFF) * 0x9E3779B1) & 0xFFFFFFFF


@inlined
def _turn(lap: int, sets: int) -> int:
    return (((lap & _LAPS) * 0x9E3779B1) & 0xFFFFFFFF) * sets >> 32


@inlined
def locate(line: int, sets: int, per_set: float) -> tuple[int, int]:
    """The line's lap round the sets, and its set. Each lap starts at a set of its own."""
    lap = int((line + 0.5) * per_set)
    index = line - lap * sets + _turn(lap, sets)
    return lap, index - sets if index >= sets else index


@inlined
def tag_of(lap: int) -> int:
    return (lap & _LAPS) + 1


@inlined
def line_of(entry: int, index: int, sets: int) -> int:
    """The inverse of `locate`."""
    lap = (entry >> _TAG_SHIFT) - 1
    index -= _turn(lap, sets)
    return lap * sets + (index + sets if index < 0 else index)


@inlined
def bring_to_front(lines: Rows[int], first: int, ways: int, tag: int) -> int:
    """Make `tag` the set's first entry, empty if it was absent. Returns what fell out, or 0."""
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
    """Clean the entry that is one dirty line too many. Returns it as it was, or 0."""
    for way in range(first, first + ways):
        entry = lines[way]
        dirty_ways -= dirty_sectors(entry) != 0
        if dirty_ways < 0:
            lines[way] = entry & ~(ALL_SECTORS << SECTORS)
            return entry
    return 0
