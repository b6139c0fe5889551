"""Where the bytes and the time went: by unit, by tensor and by role."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.results.records import LaunchRecord, OpRecord, among, ratio, total
from gpusim.trace import ops
from gpusim.trace.workload import footprint

TENSOR_CORES = "tensor cores"
TENSOR_MEMORY = "tensor memory"
CONTROL = "addresses and control"
LOADS = "waiting for loads"
_ACTIVITIES = {
    CONTROL: ("arith", "lookup", "jump", "commit"),
    "issuing loads": ("load", "cp_async", "lds_load", "tma_load", "tma_gather", "bulk_load"),
    "stores": ("store", "atomic", "tma_store", "tma_reduce", "bulk_store", "bulk_send"),
    "shared memory": ("shared", "shuffle"),
    TENSOR_CORES: ("wgmma", "mma_sync", "mfma", "tcgen05", "tcgen05_commit", "tmem_copy"),
    TENSOR_MEMORY: ("tmem_load", "tmem_store", "tmem_free"),
    "waiting for tensor memory to allocate": ("tmem_alloc",),
    LOADS: ("waitcnt",),
    "arithmetic": ("compute", "delay"),
    "barriers and fences": ("arrive", "sync", "cluster_arrive", "cluster_wait", "fence", "init"),
    "draining before exit": ("exit",),
}


@dataclass(frozen=True)
class Unit:
    """`utilisation` is the share of the peak of all such units, over the whole time."""

    name: str
    utilisation: float
    read_bytes: int | None = None
    written_bytes: int | None = None
    hit_rate: float | None = None


@dataclass(frozen=True)
class TensorTraffic:
    name: str
    size_bytes: int
    delivered_bytes: int
    l2_read_bytes: int
    hbm_read_bytes: int
    stored_bytes: int
    hbm_written_bytes: int


@dataclass(frozen=True)
class Activity:
    """A share of a role's time, and the source line that takes the most of it."""

    kernel: str
    role: str
    activity: str
    share: float
    source: str


def units(launches: Sequence[LaunchRecord], arch: Arch) -> list[Unit]:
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
    reads, writes, fabric = (sector_bytes(name) for name in ("l2_reads", "l2_writes", "fabric"))
    hbm_reads = sector_bytes("hbm_reads")
    hbm_writes = sector_bytes("hbm_writes")
    by_tma, tma_in, tma_out = (
        round(count(name, lambda record: isinstance(record.op, ops.Copy)))
        for name in ("requests", "delivered_bytes", "l2_writes")
    )
    tma_busy = ratio(by_tma * tma.request_cycles, sm_cycles) if tma else 0
    unified = not arch.has("lds")
    fills = count("requests", lambda x: x.reads and (unified or x.kind == "lds_load"))
    stores = count("requests", lambda record: unified and record.writes)
    port = count("port") + fills * arch.smem.fill_cycles + stores
    looked_up = (count("requests") - by_tma) * arch.l1.request_cycles
    loaded, stored = (
        round(count("sectors", among(*kinds))) * SECTOR_BYTES
        for kinds in (("load", "cp_async", "lds_load"), ("store", "atomic"))
    )
    evicted = sector_bytes("evicted")
    cached = count("sectors", lambda record: getattr(record.op, "cached", False))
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
            count("l1_hits") / cached if cached else None,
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
            ratio(reads + writes + fabric * twice, arch.l2.peak_bytes_per_second * seconds),
            reads,
            writes,
            count("l2_hits") / count("l2_reads") if reads else None,
        ),
        Unit(
            "L2 fabric",
            ratio(fabric + evicted, arch.l2.fabric_bytes * arch.l2.partitions * l2_cycles),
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


def tensors(launches: Sequence[LaunchRecord]) -> list[TensorTraffic]:
    sizes = footprint(launch.trace for launch in launches)
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for launch in launches:
        for record in launch.ops:
            counts[record.tensor].update(record.counts)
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
    ]


def roles(launches: Sequence[LaunchRecord]) -> list[Activity]:
    """For each role of each kernel, its activities from the longest down."""
    times: dict[tuple[str, str], dict[str, Counter[str]]] = {}
    for launch in launches:
        for record in launch.ops:
            role = times.setdefault((launch.trace.name, record.role), defaultdict(Counter))
            source = record.op.source if record.op else ""
            role[activity_of(record, launch)][source] += round(record.counts["time"])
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


def activity_of(record: OpRecord, launch: LaunchRecord) -> str:
    op = record.op
    if isinstance(op, ops.Wait):
        return f"waiting on mbarrier {op.barrier.barriers}"
    if isinstance(op, ops.Compute) and op.chained:
        return CONTROL
    if isinstance(op, ops.WaitGroup):
        return {"cp_async": LOADS, "mma": TENSOR_CORES, "bulk": "stores"}[op.queue]
    if isinstance(op, ops.Await):
        for other in launch.ops:
            if isinstance(other.op, ops.Mma | ops.TmemTransfer) and other.op.token == op.token:
                return activity_of(other, launch)
        return LOADS
    return next(name for name, kinds in _ACTIVITIES.items() if record.kind in kinds)
