"""A GPC's way to L2: its links, and the coalescer that merges its SMs' reads of one line."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.engine import caches
from gpusim.engine.native import Memory, inlined
from gpusim.engine.tags import LINE_SHIFT, SECTORS, scatter, sector_count

if TYPE_CHECKING:
    from gpusim.engine.records import Tally
    from gpusim.engine.state import Gpu


class Gpc:
    partition: int
    first_sm: int
    sms: int
    first_pending: int
    inbound: int
    outbound: int
    period: float
    cycles: float
    counted: int
    tensor_until: int


class Links:
    read_sector_time: float
    write_sector_time: float
    sm_byte_time: float
    merge_window: int


class PendingRead:
    key: int
    """The line's number, then how many more reads may join, then its sectors."""
    leaves: int


def build(memory: Memory, arch: Arch) -> None:
    gpc, sizes, cycle = arch.gpc, arch.gpc_sizes, 1e6 / arch.l2.clock_mhz
    indices = range(len(sizes))
    memory.allocate("gpcs", len(sizes))
    memory.set(
        "gpcs",
        partition=[gpc.partition[i % len(gpc.partition)] % arch.l2.partitions for i in indices],
        first_sm=[sum(sizes[:i]) for i in indices],
        sms=sizes,
        first_pending=[i * gpc.merge_entries for i in indices],
        period=1e6 / (arch.clock.pinned_mhz or arch.clock.max_mhz),
    )
    memory.allocate("pending_reads", len(sizes) * gpc.merge_entries)
    memory.set(
        "links",
        read_sector_time=cycle * SECTOR_BYTES / gpc.read_bytes,
        write_sector_time=cycle * SECTOR_BYTES / gpc.write_bytes,
        sm_byte_time=cycle / gpc.sm_read_bytes,
        merge_window=round(cycle * gpc.merge_window),
    )


@inlined
def read(
    g: Gpu, gpc: Gpc, line: int, mask: int, fetch_bytes: int, at: int, now: int, tally: Tally
) -> int:
    """When the sectors reach the GPC."""
    pending = g.pending_reads[gpc.first_pending + scatter(line, g.gpc.merge_entries)]
    key = pending.key
    same = key >> LINE_SHIFT == line and mask & ~key == 0
    if same and (key >> SECTORS) & 15 and at < pending.leaves + g.links.merge_window:
        pending.key = key - (1 << SECTORS)
        tally.merged += sector_count(mask)
        return max(at, pending.leaves) + g.l2.latency
    ready = caches.read(g, gpc.partition, line, mask, fetch_bytes, at, now, tally)
    gpc.inbound = max(gpc.inbound, now) + int(sector_count(mask) * g.links.read_sector_time)
    pending.key = line << LINE_SHIFT | (g.gpc.merge_readers - 1) << SECTORS | mask
    pending.leaves = max(ready, gpc.inbound)
    return pending.leaves + g.l2.latency


@inlined
def write(
    g: Gpu, gpc: Gpc, line: int, mask: int, atomic: bool, at: int, now: int, tally: Tally
) -> int:
    """When the write's answer reaches the GPC."""
    gpc.outbound = max(gpc.outbound, now) + int(sector_count(mask) * g.links.write_sector_time)
    at = max(at, gpc.outbound)
    return caches.write(g, gpc.partition, line, mask, atomic, at, now, tally) + g.l2.latency
