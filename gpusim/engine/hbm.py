"""HBM: channels that move bytes in turn, open rows in their banks, and stop for refresh."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.engine.memory import Memory
from gpusim.engine.native import compiled, inlined, keep_apart
from gpusim.engine.sampling import GOLDEN, fewer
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
    banks: int
    row_cycle: int
    activate: int
    turnaround: int
    write_batch: int


class Channel:
    free: int
    next_refresh: int
    activated: int
    written: int
    """Sectors since the bus last turned round."""


class Bank:
    row: int
    opened: int


class Allocation:
    """A tensor's place, so that a write-back can be counted against it."""

    first_line: int
    written_sectors: int


def build(memory: Memory, arch: Arch, one_in: int) -> None:
    hbm = arch.hbm
    per_partition, slower = fewer(hbm.bus_bits // hbm.channel_bits // arch.l2.partitions, one_in)
    count = per_partition * arch.l2.partitions
    banks = max(round(hbm.banks / slower), 1)
    interval = round(hbm.refresh_interval_ns * 1e3)
    memory.set(
        "dram",
        channels=per_partition,
        interleave_shift=(hbm.interleave_bytes // LINE_BYTES).bit_length() - 1,
        sector_time=SECTOR_BYTES * 1e12 * count * one_in / hbm.peak_bytes_per_second,
        latency=round(hbm.latency_ns * 1e3),
        refresh_interval=interval,
        refresh=round(hbm.refresh_ns * 1e3),
        banks=banks,
        row_cycle=round(hbm.row_cycle_ns * 1e3),
        activate=round(hbm.activate_ns * 1e3 * slower),
        turnaround=round(hbm.turnaround_ns * 1e3 * slower),
        write_batch=hbm.write_batch_bytes // SECTOR_BYTES,
    )
    memory.allocate("banks", count * banks)
    memory.allocate("channels", count)["next_refresh"] = [
        channel * interval // count for channel in range(count)
    ]


@inlined
def _transfer(g: Gpu, home: int, line: int, sectors: int, writes: bool, now: int) -> int:
    """When the channel has moved the sectors. Others overtake an access that waits for its bank."""
    dram = g.dram
    row = line >> dram.interleave_shift
    spread = scatter(row) * dram.channels
    index = home * dram.channels + (spread >> 32)
    channel = g.channels[index]
    bank = g.banks[index * dram.banks + ((spread & 0xFFFFFFFF) * dram.banks >> 32)]
    start = max(channel.free, now)
    if start >= channel.next_refresh:
        latest = start - (start - channel.next_refresh) % dram.refresh_interval
        start = max(start, latest + dram.refresh)
        channel.next_refresh = latest + dram.refresh_interval
    if bank.row != row:
        channel.activated = max(start, channel.activated + dram.activate)
        bank.row = row
        bank.opened = max(channel.activated, bank.opened + dram.row_cycle)
    if writes:
        channel.written += sectors
    elif channel.written >= dram.write_batch:
        channel.written = 0
        start = start + dram.turnaround
    channel.free = start + int(sectors * dram.sector_time)
    g.regulator.hbm_sectors += sectors << g.sampler.shift
    return max(channel.free, bank.opened)


@inlined
def read(g: Gpu, home: int, line: int, mask: int, at: int, now: int, tally: Tally) -> int:
    """When sectors asked for at time `at` arrive."""
    tally.hbm_reads += sector_count(mask)
    at += _others_refresh(g) if g.sampler.others else 0
    return max(at, _transfer(g, home, line, sector_count(mask), False, now)) + g.dram.latency


@compiled
def _others_refresh(g: Gpu) -> int:
    """The longest that refresh holds up the rows which a followed line stands for."""
    keep_apart()
    state = g.sampler
    state.chance = (state.chance + GOLDEN) % 1
    since = -math.log(1 - state.chance) * g.dram.refresh_interval / state.others
    return int(max(g.dram.refresh - since, 0.0))


@compiled
def write(g: Gpu, home: int, line: int, mask: int, now: int, tally: Tally) -> int:
    """When the channel has taken the sectors."""
    low = 0
    high = g.sizes.allocations
    while high - low > 1:
        middle = (low + high) >> 1
        if g.allocations[middle].first_line <= line << g.sampler.shift:
            low = middle
        else:
            high = middle
    g.allocations[low].written_sectors += sector_count(mask)
    tally.hbm_writes += sector_count(mask)
    return _transfer(g, home, line, sector_count(mask), True, now)
