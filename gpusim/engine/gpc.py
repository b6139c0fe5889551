"""A GPC's way to L2: its links, and the coalescer that merges its SMs' reads of one line."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.engine import caches
from gpusim.engine.memory import Memory
from gpusim.engine.native import count_bits, inlined, prefetch
from gpusim.engine.tags import SECTORS, sector_count
from gpusim.support.integers import round_up

if TYPE_CHECKING:
    from gpusim.engine.records import Tally
    from gpusim.engine.state import Gpu


FINE = 256
_SPARE_SLOTS = 4
"""Sampled lines fall on the merge table at random, where whole runs spread evenly."""
_READER_BITS = 20
_LINE_SHIFT = _READER_BITS + SECTORS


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
    launch: int
    next_cta: int
    dispatched: int
    """The last three are its own dispatcher's."""


class Links:
    read_sector_time: int
    write_sector_time: int
    """In picoseconds times FINE."""
    sm_byte_time: float
    merge_window: int


class PendingRead:
    key: int
    """The line's number, a bit for each SM that the answer goes to, and the sectors."""
    ready: int
    """When L2 has the answer. A read that waits for the link takes no more joiners."""


def build(memory: Memory, arch: Arch, one_in: int) -> None:
    gpc = arch.gpc
    sizes = arch.gpc_sizes
    cycle = 1e6 / arch.l2.clock_mhz
    wanted = max(gpc.merge_entries // max(one_in // _SPARE_SLOTS, 1), 1)
    indices = range(len(sizes))
    entries = round_up(wanted, 4)
    memory.allocate("gpcs", len(sizes))
    memory.set(
        "gpcs",
        partition=[gpc.partition[i % len(gpc.partition)] % arch.l2.partitions for i in indices],
        first_sm=[sum(sizes[:i]) for i in indices],
        sms=sizes,
        first_pending=[i * entries for i in indices],
        period=1e6 / (arch.clock.pinned_mhz or arch.clock.max_mhz),
    )
    memory.set("gpc", merge_entries=wanted)
    memory.allocate("pending_reads", len(sizes) * entries)
    memory.set(
        "links",
        read_sector_time=FINE * cycle * SECTOR_BYTES / gpc.read_bytes * one_in,
        write_sector_time=FINE * cycle * SECTOR_BYTES / gpc.write_bytes * one_in,
        sm_byte_time=cycle / gpc.sm_read_bytes,
        merge_window=round(cycle * gpc.merge_window),
    )


@inlined
def _slot(g: Gpu, gpc: Gpc, line: int) -> int:
    """Neighbouring lines get neighbouring slots, which the host fetches together."""
    spread = (((line >> 2) & 0x7FFFFFFF) * 0x9E3779B1) & 0xFFFFFFFF
    return gpc.first_pending + ((spread * g.gpc.merge_entries >> 32) ^ (line & 3))


@inlined
def expect(g: Gpu, gpc: Gpc, line: int) -> None:
    """Hint that the line will be read soon. Only the host's speed changes."""
    prefetch(g.pending_reads, _slot(g, gpc, line))


@inlined
def reader_bit(gpc: Gpc, sm: int) -> int:
    return 1 << SECTORS + (sm - gpc.first_sm) % _READER_BITS


@inlined
def read(
    g: Gpu,
    gpc: Gpc,
    reader: int,
    line: int,
    route: int,
    mask: int,
    fetch_bytes: int,
    at: int,
    now: int,
    tally: Tally,
) -> int:
    """When the sectors set out from L2. One answer can go to several SMs, once to each."""
    pending = g.pending_reads[_slot(g, gpc, line)]
    key = pending.key
    if key >> _LINE_SHIFT == line:
        readers = count_bits((key >> SECTORS) & (1 << _READER_BITS) - 1)
        joins = (key & (mask | reader) == mask) & (readers < g.gpc.merge_readers)
        if joins & (at < pending.ready + g.links.merge_window):
            pending.key = key | reader
            tally.merged += sector_count(mask)
            return max(at, pending.ready, gpc.inbound)
    ready = caches.read(g, gpc.partition, line, route, mask, fetch_bytes, at, now, tally)
    gpc.inbound = max(gpc.inbound, now) + sector_count(mask) * g.links.read_sector_time // FINE
    pending.key = line << _LINE_SHIFT | reader | mask
    pending.ready = ready
    return max(ready, gpc.inbound)


@inlined
def write(
    g: Gpu,
    gpc: Gpc,
    line: int,
    route: int,
    mask: int,
    atomic: bool,
    at: int,
    now: int,
    tally: Tally,
) -> int:
    """When the write's answer sets out from L2."""
    gpc.outbound = max(gpc.outbound, now) + sector_count(mask) * g.links.write_sector_time // FINE
    at = max(at, gpc.outbound)
    return caches.write(g, gpc.partition, line, route, mask, atomic, at, now, tally)
