"""HBM: channels that move bytes in turn, and stop for refresh."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.engine.native import Memory, compiled
from gpusim.engine.tags import scatter, sector_count

if TYPE_CHECKING:
    from gpusim.engine.records import Tally
    from gpusim.engine.state import Gpu


class Dram:
    channels: int
    """Behind each L2 partition."""
    interleave_shift: int
    sector_time: float
    latency: int
    refresh_interval: int
    refresh: int


class Channel:
    free: int
    next_refresh: int


class Allocation:
    """A tensor's place, so that a write-back can be counted against it."""

    first_line: int
    written_sectors: int


def build(memory: Memory, arch: Arch) -> None:
    hbm = arch.hbm
    per_partition = hbm.bus_bits // hbm.channel_bits // arch.l2.partitions
    count = per_partition * arch.l2.partitions
    interval = round(hbm.refresh_interval_ns * 1e3)
    memory.set(
        "dram",
        channels=per_partition,
        interleave_shift=(hbm.interleave_bytes // LINE_BYTES).bit_length() - 1,
        sector_time=SECTOR_BYTES * 1e12 * count / (hbm.peak_bytes_per_second * hbm.efficiency),
        latency=round(hbm.latency_ns * 1e3),
        refresh_interval=interval,
        refresh=round(hbm.refresh_ns * 1e3),
    )
    memory.allocate("channels", count)["next_refresh"] = [
        channel * interval // count for channel in range(count)
    ]


@compiled
def _transfer(g: Gpu, home: int, line: int, sectors: int, now: int) -> int:
    dram = g.dram
    channel = g.channels[
        home * dram.channels + scatter(line >> dram.interleave_shift, dram.channels)
    ]
    start = max(channel.free, now)
    if start >= channel.next_refresh:
        latest = start - (start - channel.next_refresh) % dram.refresh_interval
        start = max(start, latest + dram.refresh)
        channel.next_refresh = latest + dram.refresh_interval
    channel.free = start + int(sectors * dram.sector_time)
    g.regulator.hbm_sectors += sectors
    return channel.free


@compiled
def read(g: Gpu, home: int, line: int, mask: int, at: int, now: int, tally: Tally) -> int:
    """When sectors asked for at time `at` arrive."""
    tally.hbm_reads += sector_count(mask)
    return max(at, _transfer(g, home, line, sector_count(mask), now)) + g.dram.latency


@compiled
def write(g: Gpu, home: int, line: int, mask: int, now: int, tally: Tally) -> int:
    """When the channel has taken the sectors."""
    low, high = 0, g.sizes.allocations
    while high - low > 1:
        middle = (low + high) >> 1
        if g.allocations[middle].first_line <= line:
            low = middle
        else:
            high = middle
    g.allocations[low].written_sectors += sector_count(mask)
    tally.hbm_writes += sector_count(mask)
    return _transfer(g, home, line, sector_count(mask), now)
