"""Global accesses as cache lines and sectors."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES


def sector_mask(line: int, start: int, end: int) -> int:
    """A bit for each sector of `line` that the bytes [start, end) touch. The engine compiles it."""
    first = max(start - line * LINE_BYTES, 0) // SECTOR_BYTES
    last = min(end - 1 - line * LINE_BYTES, LINE_BYTES - 1) // SECTOR_BYTES
    return (2 << last) - (1 << first)


@dataclass(frozen=True)
class Footprint:
    """What one warp's instruction asks of the memory system. Exact."""

    lines: int
    sectors: int


def coalesce(addresses: Iterable[int | None], lane_bytes: int) -> Footprint:
    """Each lane moves `lane_bytes` at its byte address; None is an idle lane."""
    masks: dict[int, int] = {}
    for start in addresses:
        if start is not None:
            end = start + lane_bytes
            for line in range(start // LINE_BYTES, (end - 1) // LINE_BYTES + 1):
                masks[line] = masks.get(line, 0) | sector_mask(line, start, end)
    return Footprint(len(masks), sum(mask.bit_count() for mask in masks.values()))
