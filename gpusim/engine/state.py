"""The whole GPU, as compiled code sees it."""

from gpusim.arch import Arch, schema
from gpusim.engine import (
    addressing,
    barriers,
    bursts,
    caches,
    clock,
    dispatch,
    events,
    gpc,
    hbm,
    l1,
    placement,
    ports,
    recorder,
    sampling,
    skipping,
)
from gpusim.engine import queues as team_queues
from gpusim.engine import records as r
from gpusim.engine.memory import Memory
from gpusim.engine.native import Rows

_SECTIONS = ("sm", "clock", "gpc", "launch", "issue", "tensor", "smem", "l1", "tma")
_WRITTEN_FIRST = ("events", "ends", "group_ends", "copies", "requests", "spans")


class Sizes:
    gpcs: int
    allocations: int
    lines: int
    atom_bytes: int
    l1_fetch_bytes: int
    warp_size: int
    unified: int
    """Whether L1 and shared memory have one port."""
    counts_stores: int
    """Whether stores wait in line with loads, as under vmcnt."""
    burst: int
    max_trips: int
    epoch: int
    """The time from which the tags count."""
    registers: int
    mbarriers: int
    requests: int
    credits: int
    l1_lines: int
    """The last five are the rows that each team, CTA, port or SM has in an array."""


class Gpu:
    sizes: Sizes
    agenda: events.Agenda
    buckets: Rows[events.Bucket]
    occupied: Rows[int]
    events: Rows[events.Event]

    code: Rows[r.Instruction]
    axes: Rows[addressing.Axis]
    tables: Rows[int]
    descriptors: Rows[int]
    members: Rows[r.Member]
    launches: Rows[r.Launch]
    tallies: Rows[r.Tally]
    allocations: Rows[hbm.Allocation]

    dispatcher: dispatch.Dispatcher
    placer: placement.Placer
    sm_order: Rows[int]
    chosen: Rows[int]
    sms: Rows[r.Sm]
    ctas: Rows[r.Cta]
    teams: Rows[r.Team]
    registers: Rows[int]
    queues: Rows[team_queues.Queue]
    ends: Rows[int]
    group_ends: Rows[int]

    mbarriers: Rows[barriers.Mbarrier]
    arrived_warps: Rows[int]
    clusters: Rows[barriers.Cluster]
    cluster_ctas: Rows[int]

    ports: Rows[r.Port]
    copies: Rows[addressing.Copy]
    requests: Rows[int]
    credits: Rows[int]
    routes: Rows[int]
    runs: Rows[bursts.Run]
    sampler: sampling.Sampler
    skipper: skipping.Skipper
    l1_lines: Rows[int]

    spans: Rows[recorder.Span]
    samples: Rows[recorder.Sample]
    recorder: recorder.Recorder

    regulator: clock.Regulator
    gpcs: Rows[gpc.Gpc]
    links: gpc.Links
    pending_reads: Rows[gpc.PendingRead]

    l2: caches.Level
    l3: caches.Level
    lines: Rows[int]
    slices: Rows[int]
    fabric: caches.Fabric
    fabric_links: Rows[int]
    dram: hbm.Dram
    channels: Rows[hbm.Channel]
    banks: Rows[hbm.Bank]

    sm: schema.Sm
    clock: schema.Clock
    gpc: schema.Gpc
    launch: schema.Launch
    issue: schema.Issue
    tensor: schema.Tensor
    smem: schema.Smem
    l1: schema.L1
    tma: schema.Tma


def build(arch: Arch, burst: int, max_trips: int, timeline: bool) -> Memory:
    """An idle GPU, which still lacks its memory system."""
    memory = Memory(Gpu, _WRITTEN_FIRST)
    for name in _SECTIONS:
        if section := getattr(arch, name):
            memory.set(name, **{x: getattr(section, x) for x in memory[name].dtype.names})
    sizes = arch.gpc_sizes
    memory.set(
        "sizes",
        gpcs=len(sizes),
        atom_bytes=arch.hbm.atom_bytes,
        burst=burst,
        max_trips=max_trips,
        l1_fetch_bytes=arch.l1.fetch_bytes,
        unified=not arch.has("lds"),
        counts_stores=arch.has("waitcnt"),
        warp_size=arch.sm.warp_size,
    )
    ctas = arch.sm.count * arch.sm.max_ctas
    teams = arch.sm.count * arch.sm.max_warps
    queues = teams * team_queues.QUEUES
    for name, count in {
        "sms": arch.sm.count,
        "ctas": ctas,
        "clusters": ctas,
        "cluster_ctas": ctas * barriers.MAX_CLUSTER,
        "arrived_warps": ctas * barriers.NAMED,
        "teams": teams,
        "queues": queues,
        "ends": queues * team_queues.DEPTH,
        "group_ends": queues * team_queues.DEPTH,
    }.items():
        memory.allocate(name, count)
    memory.set("sms", gpc=[index for index, size in enumerate(sizes) for _ in range(size)])
    events.build(memory)
    recorder.build(memory, timeline)
    for unit in (placement, ports, bursts):
        unit.build(memory, arch)
    return memory


def build_memory_system(memory: Memory, arch: Arch, one_in: int = 1, kept: float = 1) -> None:
    """For one line in `one_in`, of a kernel that touches the share `kept` of its data."""
    for unit in (sampling, l1, gpc, hbm):
        unit.build(memory, arch, one_in)
    caches.build(memory, arch, one_in, kept)
