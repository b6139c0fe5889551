"""How a warp's global access coalesces into 128-byte cache lines and 32-byte sectors."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES


def sector_mask(line: int, start: int, end: int) -> int:
    """Return a bit for each sector of cache line number `line` that the bytes [start, end) touch.

    The engine compiles this function, so it may use only integer arithmetic.
    """
    first = max(start - line * LINE_BYTES, 0) // SECTOR_BYTES
    last = min(end - 1 - line * LINE_BYTES, LINE_BYTES - 1) // SECTOR_BYTES
    return (2 << last) - (1 << first)


@dataclass(frozen=True)
class Footprint:
    """The exact numbers of distinct cache lines and sectors that one warp's access touches."""

    lines: int
    sectors: int


def coalesce(addresses: Iterable[int | None], lane_bytes: int) -> Footprint:
    """Count the cache lines and sectors that one warp's global load or store touches.

    Args:
        addresses: Each lane's byte address, or None for an idle lane.
        lane_bytes: The bytes that each lane moves.

    Returns:
        The counts, as `lines` and `sectors`.
    """
    masks: dict[int, int] = {}
    for start in addresses:
        if start is None:
            continue
        end = start + lane_bytes
        for line in range(start // LINE_BYTES, (end - 1) // LINE_BYTES + 1):
            masks[line] = masks.get(line, 0) | sector_mask(line, start, end)
    return Footprint(len(masks), sum(mask.bit_count() for mask in masks.values()))
