"""Where the bytes and the time went: by unit, by tensor and by role."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.results.records import LaunchRecord, OpRecord, by_lsu, ratio, total
from gpusim.trace import ops
from gpusim.trace.ops import effects, shapes
from gpusim.trace.ops.machine import SHARED_WINDOW
from gpusim.trace.workload import footprint

TENSOR_CORES = ops.Activity.TENSOR_CORES.value
TENSOR_MEMORY = ops.Activity.TENSOR_MEMORY.value
ISSUING = ops.Activity.ISSUING.value
BRANCHING = ops.Activity.BRANCHING.value
CONTROL = ops.Activity.CONTROL.value
LOADS = ops.Activity.WAITING_FOR_LOADS.value
MEMORY_SYSTEM = ("GPC links", "L2", "L2 fabric", "L3", "HBM")
"""The units that all SMs share."""
_EXITING = "draining before exit"
_OWN_MEMORY = SHARED_WINDOW << 32
"""From here on lie no buffers, but the parameters, the grid's barrier and module variables."""


@dataclass(frozen=True)
class Unit:
    """The load on one kind of hardware unit.

    `utilisation` is the share of the peak of all such units, over the whole time. The bytes and
    the hit rate are None for a unit that has none.
    """

    name: str
    utilisation: float
    read_bytes: int | None = None
    written_bytes: int | None = None
    hit_rate: float | None = None


@dataclass(frozen=True)
class TensorTraffic:
    """One tensor's bytes: those delivered to the SMs, read from L2 and HBM, stored and written."""

    name: str
    size_bytes: int
    delivered_bytes: int
    l2_read_bytes: int
    hbm_read_bytes: int
    stored_bytes: int
    hbm_written_bytes: int


@dataclass(frozen=True)
class Activity:
    """The share of a role's time that one activity takes, and the line that takes most of that."""

    kernel: str
    role: str
    activity: str
    share: float
    source: str


def units(launches: Sequence[LaunchRecord], arch: Arch) -> list[Unit]:
    """Return the load on each unit, from the SM's pipes down to HBM."""
    count = functools.partial(total, launches)
    seconds = sum(launch.time_ps for launch in launches) * 1e-12
    sm_cycles = sum(launch.sm_cycles for launch in launches)
    l2_cycles = seconds * arch.l2.clock_mhz * 1e6
    gpcs = len(arch.gpc_sizes)
    tma = arch.tma
    twice = arch.l2.sharing == "homes"  # what crosses the fabric meets a second slice

    def sector_bytes(name: str) -> int:
        return round(count(name)) * SECTOR_BYTES

    delivered = round(count("delivered_bytes"))
    reads = sector_bytes("l2_reads")
    writes = sector_bytes("l2_writes")
    fabric = sector_bytes("fabric")
    hbm_reads = sector_bytes("hbm_reads")
    hbm_writes = sector_bytes("hbm_writes")
    by_tma = round(count("requests", _uses_tma))
    tma_in = round(count("delivered_bytes", _uses_tma))
    tma_out = round(count("l2_writes", _uses_tma))
    tma_busy = ratio(by_tma * tma.request_cycles, sm_cycles) if tma else 0
    unified = not arch.has("lds")
    # TMA fills take the port for each row, however narrow, and the threads' by the byte.
    by_threads = count(
        "delivered_bytes", lambda x: _fills_shared(x) or (unified and not _uses_tma(x))
    )
    # In machine code, TMA's leave a wgmma's operands alone, and so do not add up with them.
    by_tiles = count("requests", lambda x: x.reads and _uses_tma(x) and not _is_machine_copy(x))
    fills = by_tiles + by_threads / LINE_BYTES
    stores = count("requests", lambda record: unified and record.writes)
    port = count("port") + fills * arch.smem.fill_cycles + stores
    looked_up = (count("requests") - by_tma) * arch.l1.request_cycles
    loaded = round(count("sectors", by_lsu("read"))) * SECTOR_BYTES
    stored = round(count("sectors", by_lsu("write", "update"))) * SECTOR_BYTES
    evicted = sector_bytes("evicted")
    cached = count(
        "sectors", lambda x: isinstance(x.shape, shapes.Rows | shapes.Addressed) and x.shape.cached
    )
    inbound = ratio(delivered, arch.gpc.sm_read_bytes * arch.sm.count * l2_cycles)
    found = [
        Unit(TENSOR_CORES, ratio(count("tensor"), sm_cycles)),
        Unit("issue slots", ratio(count("warp_instructions") / arch.sm.schedulers, sm_cycles)),
        Unit("fp32 pipe", ratio(count("fma"), sm_cycles)),
        Unit("integer pipe", ratio(count("alu"), sm_cycles)),
        Unit("MUFU pipe", ratio(count("mufu"), sm_cycles)),
        Unit("shared-memory port", ratio(port, sm_cycles)),
        *([Unit(TENSOR_MEMORY, ratio(count("tmem"), sm_cycles))] if arch.tmem else []),
        Unit(
            "L1",
            ratio(max(looked_up, (loaded + stored) / arch.l1.bytes), sm_cycles),
            loaded,
            stored,
            count("l1_hits", by_lsu("read")) / cached if cached else None,
        ),
        *([Unit("TMA engines", tma_busy, tma_in, tma_out * SECTOR_BYTES)] if tma else []),
        Unit(
            "SM links",
            max(inbound, ratio(writes, arch.gpc.sm_write_bytes * sm_cycles)),
            delivered,
            writes,
        ),
        Unit(
            "GPC links",
            ratio(
                max(reads / arch.gpc.read_bytes, writes / arch.gpc.write_bytes), gpcs * l2_cycles
            ),
            reads,
            writes,
        ),
        Unit(
            "L2",
            ratio(
                reads + writes + (fabric if twice else 0), arch.l2.peak_bytes_per_second * seconds
            ),
            reads,
            writes,
            count("l2_hits") / count("l2_reads") if reads else None,
        ),
        Unit(
            "L2 fabric",
            ratio(
                fabric + evicted + count("fabric_requests") * arch.l2.fabric_header_bytes,
                arch.l2.fabric_bytes * arch.l2.partitions * l2_cycles,
            ),
            round(count("fabric", lambda record: record.reads)) * SECTOR_BYTES,
            round(count("fabric", lambda record: record.writes)) * SECTOR_BYTES + evicted,
        ),
    ]
    if l3 := arch.l3:
        asked = sector_bytes("l3_reads")
        peak = l3.peak_bytes_per_second
        hit_rate = 1 - hbm_reads / asked if asked else None
        found.append(Unit("L3", ratio(asked, peak * seconds), asked, None, hit_rate))
    busy = ratio(hbm_reads + hbm_writes, arch.hbm.peak_bytes_per_second * seconds)
    return [*found, Unit("HBM", busy, hbm_reads, hbm_writes)]


def _uses_tma(record: OpRecord) -> bool:
    return record.mover == "tma"


def _is_machine_copy(record: OpRecord) -> bool:
    return isinstance(record.op, ops.AddressedCopy)


def _fills_shared(record: OpRecord) -> bool:
    """Whether the op is a load by the threads that goes straight to shared memory."""
    return record.mover == "lsu" and record.traits is not None and bool(record.traits.uses)


def tensors(launches: Sequence[LaunchRecord]) -> list[TensorTraffic]:
    """Return the traffic of each tensor, summed over the launches.

    What a launch of machine code has beside its buffers is listed only if it has traffic.
    """
    sizes = footprint(launch.trace for launch in launches)
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for launch in launches:
        for record in launch.ops:
            counts[record.tensor].update(record.counts)
    hidden = {
        name
        for launch in launches
        for name, tensor in launch.trace.tensors.items()
        if (tensor.address or 0) >= _OWN_MEMORY and not counts[name]["sectors"]
    }
    return [
        TensorTraffic(
            name,
            size,
            counts[name]["delivered_bytes"],
            counts[name]["l2_reads"] * SECTOR_BYTES,
            counts[name]["hbm_reads"] * SECTOR_BYTES,
            counts[name]["l2_writes"] * SECTOR_BYTES,
            sum(launch.written_sectors.get(name, 0) for launch in launches) * SECTOR_BYTES,
        )
        for name, size in sizes.items()
        if name not in hidden
    ]


def roles(launches: Sequence[LaunchRecord]) -> list[Activity]:
    """Return the activities of each role of each kernel, from the longest down."""
    times: dict[tuple[str, str], dict[str, Counter[str]]] = {}
    for launch in launches:
        for record, activity in zip(launch.ops, activities_of(launch), strict=True):
            role = times.setdefault((launch.trace.name, record.role), defaultdict(Counter))
            for source, share in _lines_of(record.op).items():
                role[activity][source] += round(record.counts["time"] * share)
    found = []
    for who, activities in times.items():
        whole = sum(sources.total() for sources in activities.values())
        shares = [
            Activity(*who, name, sources.total() / whole, sources.most_common(1)[0][0])
            for name, sources in activities.items()
            if sources.total()
        ]
        found += sorted(shares, key=lambda activity: -activity.share)
    return found


def _lines_of(op: ops.Op | None) -> dict[str, float]:
    if op and op.op == "block":
        return op.line_shares()
    return {op.source if op else "": 1}


def activities_of(launch: LaunchRecord) -> list[str]:
    """Return the activity of each of the launch's ops.

    A wait for a token counts as the work that it waits for, unless that is a global access.
    """
    awaited: dict[str | int, str] = {}
    for record in launch.ops:
        if (traits := record.traits) and traits.token and not traits.tensor:
            awaited.setdefault(traits.token, traits.activity.value)

    def activity(traits: ops.Traits) -> str:
        if isinstance(traits.effect, effects.WaitPhase):
            return f"{traits.activity} {traits.effect.barrier.barriers}"
        if isinstance(traits.effect, effects.WaitToken):
            return awaited.get(traits.effect.token, traits.activity.value)
        return traits.activity.value

    return [activity(record.traits) if record.traits else _EXITING for record in launch.ops]
