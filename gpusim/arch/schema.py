"""Every parameter of a GPU, with its unit and meaning. The values are in `archs/`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gpusim.arch.fields import Section, delay, parameter, positive, unit_of, whole
from gpusim.arch.policies import Policy

Origin = Literal["spec", "measured", "published", "fitted", "assumed", "override"]
Feature = Literal[
    "tma",
    "tma_gather",
    "tma_packed",
    "cp_async",
    "clusters",
    "setmaxnreg",
    "wgmma",
    "tcgen05",
    "mma_sync",
    "block_scale",
    "mbarrier",
    "lds",
    "buffer_loads",
    "lds_direct",
    "waitcnt",
    "mfma",
]

LINE_BYTES = 128
SECTOR_BYTES = 32


class Sm(Section):
    """How many SMs there are, what they can run, and what each one holds at once."""

    count: int = whole("SMs", "SMs on the GPU", 2048)
    features: tuple[Feature, ...] = parameter("names", "What kernels may use")
    device_name: str = parameter("name", "What its driver calls the GPU, by which libraries tune")
    counters: Literal["nsight", "rocprof"] = parameter("name", "Whose names the counters have")
    warp_size: Literal[32, 64] = parameter("threads", "Threads in a warp")
    schedulers: int = whole("count", "Warp schedulers, each issuing once a cycle", 16)
    max_warps: int = whole("warps", "Resident warps", 256)
    max_ctas: int = whole("CTAs", "Resident CTAs", 128)
    max_cta_threads: int = whole("threads", "Threads in a CTA", 4096)
    code_bytes: int = whole("B", "Code that its instruction caches hold; 0 if unknown", 1 << 30, 0)
    named_barriers: int = whole("count", "Named barriers, shared by resident CTAs", 4096)
    registers: int = whole("registers", "32-bit registers", 1 << 22)
    max_thread_registers: int = whole("registers", "Registers of one thread", 4096)
    register_granule: int = whole("registers", "A warp's registers are a multiple", 4096)
    tmem_columns: int = whole("columns", "Tensor memory, of 128 lanes; 0 for none", 1 << 16, 0)


class Clock(Section):
    """The SM clock, and how it falls under load."""

    max_mhz: float = positive("MHz", "SM clock with the tensor cores idle", 1e4)
    tensor_ratio: float = positive("ratio", "A GPC's clock while any of its SMs does MMAs", 1)
    tensor_hold_ns: float = delay("ns", "How long that lasts after the last MMA")
    droop_knee: float = delay("load", "Chip-wide load above which the clock sinks further")
    droop_slope: float = parameter("ratio/load", "Clock lost per load above the knee", ge=0, le=2)
    droop_time_ns: float = positive("ns", "Time constant of the load's average", 1e9)
    l2_load: float = delay("load/(TB/s)", "Load of L2 reads; busy tensor cores are load 1")
    hbm_load: float = delay("load/(TB/s)", "Load of HBM traffic")
    pinned_mhz: float = parameter("MHz", "A fixed SM clock; 0 follows the load", ge=0, le=1e4)


class Gpc(Section):
    """The groups of SMs (on AMD, the XCDs), and their links to L2."""

    sms: tuple[int, ...] = parameter("SMs", "SMs in each GPC; refitted to sm.count", min_length=1)
    partition: tuple[int, ...] = parameter("index", "L2 partition of each GPC", min_length=1)
    dispatch: Literal["runs", "round_robin", "fixed"] = parameter(
        "name", "Neighbouring CTAs share a GPC, go round those with room, or go to index mod GPCs"
    )
    spare_sms: int = whole("SMs", "SMs that fill first and take no cluster above 2", 2048, 0)
    max_cluster: int = whole("CTAs", "CTAs in a cluster", 16)
    read_bytes: float = positive("B/L2 cycle", "Link from L2 to a GPC")
    write_bytes: float = positive("B/L2 cycle", "Link from a GPC to L2")
    sm_read_bytes: float = positive("B/L2 cycle", "Link into an SM")
    sm_write_bytes: float = positive("B/cycle", "Link out of an SM")
    merge_readers: int = whole("reads", "Reads of a GPC that one L2 read can serve", 15)
    merge_window: float = parameter(
        "L2 cycles", "How long a served read takes joiners", ge=-1e6, le=1e6
    )
    merge_entries: int = whole("lines", "Reads that a GPC's coalescer tracks", 1 << 16)
    peer_latency: float = delay("cycles", "One way to another SM of the cluster")
    peer_bytes: float = positive("B/cycle", "From an SM to the others of its cluster")


class Launch(Section):
    """The costs of starting and ending a launch, and of dispatching its CTAs."""

    start_ns: float = positive("ns", "From a launch's start to its first CTA")
    end_ns: float = delay("ns", "From the last CTA and write to the launch's end")
    cta_interval_ns: float = delay("ns", "Between two CTAs leaving a dispatcher")
    warp_interval_ns: float = delay("ns", "Added to that for each warp of a CTA")
    trigger_ns: float = delay("ns", "Added to that if the CTA triggers dependent launches")
    cta_latency: float = delay("cycles", "From a free slot to a running CTA")
    queued_ns: float = positive("ns", "Start and end together, for a launch within a program")
    gap_ns: float = delay("ns", "Between two launches of a graph")
    replay_ns: float = delay("ns", "Between two replays of a graph")
    host_bytes_per_ns: float = positive("B/ns", "A copy to or from the host's pinned memory")
    fetch_ns: float = delay("ns/instruction", "First fetch of the code, from cold caches")


class Issue(Section):
    """What a warp pays to issue instructions and to synchronise."""

    scalar: float = positive("cycles", "An instruction that needs the one before")
    control: float = positive("cycles", "An op on traced values; compilers overlap some of them")
    branch: float = positive("cycles", "A jump that is taken")
    vector: float = positive("cycles", "Between independent instructions of one warp")
    slot: float = positive("cycles", "A busy scheduler's time for each instruction")
    fma_slot: float = positive("cycles", "The same for fp32 adds and multiplies")
    dependent: float = delay("cycles", "Until the result of tile arithmetic can be used")
    memory_instructions: float = delay("instructions", "Per global access, address included")
    tensor_instructions: float = delay("instructions", "A built-in kernel finds a tensor's tile")
    division_instructions: float = delay("instructions", "It divides by a size that is an argument")
    signal_instructions: float = delay("instructions", "It finds a ring's stage, to wait or signal")
    sync: float = delay("cycles", "A named barrier, before its cost per warp")
    sync_per_warp: float = delay("cycles", "Added for each warp at the barrier")
    cluster_sync: float = delay("cycles", "From a cluster barrier's last arrival to release")
    fence: float = delay("cycles", "A proxy fence")
    cluster_fence: float = delay("cycles", "Publishing earlier writes to the cluster")
    group: float = delay("cycles", "Committing or testing an asynchronous group")
    shuffle: float = delay("cycles", "Latency of a warp shuffle")


class Pipes(Section):
    """The throughput of one SM's arithmetic pipes."""

    fma: float = positive("lanes/cycle", "fp32 adds and multiplies")
    fp64: float = positive("lanes/cycle", "fp64 adds and multiplies")
    alu: float = positive("lanes/cycle", "Integer work, compares, selects, min and max")
    mufu: float = positive("lanes/cycle", "Exponentials, logarithms, reciprocals")


class Warp(Section):
    """What a warp pays when it runs machine code, beyond the stall counts in that code."""

    slot: float = positive("cycles", "A busy scheduler's time for each instruction")
    register_read: float = delay("cycles", "A register bank's time for each operand")
    contended_read: float = delay("cycles", "Each operand but the first, while a wgmma runs")
    imad: float = positive("lanes/cycle", "Integer multiplies; a 64-bit result takes twice as long")
    uniform: float = positive("cycles", "Between two uniform instructions of a sub-core")
    arithmetic_latency: float = delay("cycles", "Of arithmetic that holds a scoreboard, as MUFU")
    special_latency: float = delay("cycles", "Of reading a special register")
    constant_latency: float = delay("cycles", "Of a load from constant memory")
    shared_latency: float = delay("cycles", "Of a shuffle, or a shared load of one wavefront")
    mbarrier_latency: float = delay("cycles", "Of testing an mbarrier")
    branch: float = delay("cycles", "Added by a branch that is taken")
    reconverge: float = delay("cycles", "Added by a wait at a convergence barrier")
    access_queue: int = whole("instructions", "Global accesses that wait for the unit", 128)
    writes_in_flight: int = whole("requests", "Unacknowledged writes of an SM's warps", 1 << 14)
    fill_replays: float = delay("ratio", "Replays of a shared access while a copy fills its port")
    operand_replays: float = delay("ratio", "The same while a wgmma runs")
    shared_queue: float = delay("cycles", "Backlog of the shared-memory port that holds a warp up")


class Tensor(Section):
    """One SM's tensor cores."""

    flops_16bit: float = positive(
        "FLOP/cycle", "Dense 16-bit rate of an SM; half the bits double it"
    )
    flops_fp32: float = delay("FLOP/cycle", "The rate for IEEE fp32; 0 if they do not take it")
    flops_fp64: float = delay("FLOP/cycle", "The same for fp64")
    narrow_ratio: float = positive("ratio", "The rate of int8 and fp4, over what their bits give")
    fp6_bits: Literal[4, 8] = parameter("bit", "The type whose rate 6-bit values have")
    latency: float = delay("cycles", "From an asynchronous MMA leaving the pipe to its signal")
    pair_latency: float = delay("cycles", "Added for a CTA pair")
    queue: float = delay("instructions", "Asynchronous MMAs that their issuer can leave behind")
    setup_instructions: float = delay("instructions", "For each, its descriptors included")
    sync_efficiency: float = positive("ratio", "mma.sync's or MFMA's share of the dense rate", 1)
    sync_latency: float = delay("cycles", "Between two dependent ones")


class Tmem(Section):
    """The speed of tensor memory."""

    read_bytes: float = positive("B/cycle", "From tensor memory to the registers of four warps")
    write_bytes: float = positive("B/cycle", "The other way")
    latency: float = delay("cycles", "Of a load or store")
    allocate: float = delay("cycles", "An allocation that need not wait, or a release")


class Smem(Section):
    """One SM's shared memory (on AMD, the LDS)."""

    size_bytes: int = whole("B", "Shared memory of an SM", 1 << 24)
    reserved_bytes: int = whole("B", "Taken by the system for each CTA", 1 << 20, 0)
    granule_bytes: int = whole("B", "A CTA's share is a multiple", 1 << 20)
    carveouts_kib: tuple[int, ...] = parameter("KiB", "The ways to split the pool with L1")
    banks: int = whole("count", "Banks of four bytes", 256, least=4)
    write_banks: int = whole("count", "Those that stores and 96-bit reads reach", 256, least=4)
    wide_read_lanes: tuple[Annotated[int, Field(ge=1, le=63)], ...] = parameter(
        "masks", "LDS: lanes whose XOR is made of these share a phase of a wide read", max_length=6
    )
    direct_bytes: int = whole("B", "Widest lane of a direct-to-LDS load; 0 for none", 16, 0)
    latency: float = delay("cycles", "Of a conflict-free load")
    store_bytes: float = positive("B/cycle", "The way there for stores' data and addresses")
    fill_cycles: float = delay("cycles", "Port time that an arriving line takes from others")
    narrow_fill_cycles: float = delay("cycles", "The same for a TMA row of less than a line")


class Mbarrier(Section):
    """The costs of arriving at an mbarrier and of waiting on it."""

    arrive: float = delay("cycles", "Issuing an arrival or expect_tx")
    wait: float = delay("cycles", "A wait that passes at once")
    wake: float = delay("cycles", "From a phase's end to a sleeping waiter running")
    diverged_wake: float = delay("cycles", "The same for one thread whose warp has diverged")


class L1(Section):
    """One SM's L1 cache and its load-store unit."""

    pool_bytes: int = whole("B", "L1 and shared memory together", 1 << 24)
    ways: int = whole("count", "Associativity", 64)
    fetch_bytes: Literal[32, 64, 128] = parameter("B", "Smallest read from L2")
    bytes: float = positive("B/cycle", "What it delivers to the lanes")
    wide_lanes: float = positive("lanes/cycle", "Addresses that it takes of lanes above 4 B")
    latency: float = delay("cycles", "Of a hit")
    miss_latency: float = delay("cycles", "The part of a miss spent in the GPC")
    request_cycles: float = positive("cycles", "Per line that an instruction touches")
    access_cycles: float = delay("cycles", "Between two global accesses of one warp")
    queue: int = whole("requests", "Reads that wait in the unit while their warp goes on", 8192, 0)
    reads_in_flight: int = whole("requests", "Unanswered reads of an SM", 8192)
    writes_in_flight: int = whole("requests", "Unanswered whole-line writes of an SM", 8192)
    merged_stores: int = whole("count", "Stores in a row to a sector that merge; more do not", 32)


class Tma(Section):
    """One SM's TMA engine."""

    issue: float = delay("cycles", "The issuing warp's cost of a copy")
    setup_instructions: float = delay("instructions", "Per copy, the election included")
    latency: float = delay("cycles", "The part of a copy's latency spent in the GPC")
    request_cycles: float = positive("cycles", "Per line of a box")
    reads_in_flight: int = whole("requests", "Unanswered reads of an SM", 8192)
    descriptor_ns: float = delay("ns", "First use of a descriptor, from cold caches")
    multicast_bytes: int = whole("B", "Smallest piece that a multicast moves", 128, 32)


class Cache(Section):
    """A sliced, set-associative cache that SMs share."""

    size_bytes: int = whole("B", "Capacity", 1 << 32, least=1 << 14)
    slices: int = whole("count", "Slices that serve requests in parallel", 4096)
    ways: int = whole("count", "Associativity", 64)
    dirty_ways: int = whole("count", "Dirty lines in a set before one is written back", 64)
    clock_mhz: float = positive("MHz", "Clock", 1e4)
    slice_bytes: float = positive("B/cycle", "What a slice serves; one request at most")
    latency_ns: float = delay("ns", "Added by a look-up here")
    replacement: Policy = parameter("policy", "Which line leaves: lru, fifo, random or rrip")

    @property
    def peak_bytes_per_second(self) -> float:
        return self.slice_bytes * self.slices * self.clock_mhz * 1e6


class L2(Cache):
    """The L2 cache, which is divided into partitions that a fabric joins."""

    partitions: int = whole("count", "Parts of L2, each serving its own GPCs", 16)
    sharing: Literal["homes", "private"] = parameter(
        "name", "Lines have a home partition, or each is on its own and is flushed after a launch"
    )
    interleave_bytes: int = whole("B", "Runs of addresses with one home", 1 << 20, 128)
    fabric_latency_ns: float = delay("ns", "Added by leaving a partition")
    fabric_bytes: float = positive("B/cycle", "Link into each partition")
    fabric_header_bytes: float = delay("B", "What each request takes of that link besides its data")
    write_policy: Policy = parameter("policy", "write_back, write_through or write_around")
    address_hash: Policy = parameter("policy", "Picks set and slice: scatter, modulo or xor_fold")
    prefetcher: Policy = parameter("policy", "What else a miss fetches: none, next_line or stride")
    prefetch_degree: int = whole("lines", "How many lines the prefetcher fetches for a miss", 64)
    hints: Literal["heeded", "ignored"] = parameter("name", "Whether eviction hints have effect")
    persisting_bytes: int = whole("B", "Set aside for evict_last; one way at least", 1 << 32, 0)
    partial_ways: int = whole(
        "count", "Lines of a set with partly written sectors; 0 if those need no read", 64, 0
    )


class Hbm(Section):
    """The GPU's DRAM: its channels, their banks and their timing."""

    capacity_bytes: int = whole("B", "Capacity", 1 << 42)
    clock_mhz: float = positive("MHz", "Memory clock; data moves on both edges", 1e5)
    bus_bits: int = whole("bit", "Width of all channels together", 1 << 18, least=64)
    channel_bits: int = whole("bit", "Width of a channel", 1024)
    atom_bytes: Literal[32, 64, 128] = parameter("B", "Smallest read")
    interleave_bytes: int = whole("B", "Runs of addresses in one row of one bank", 1 << 20, 128)
    latency_ns: float = delay("ns", "Added by a miss, unloaded")
    banks: int = whole("count", "Banks of a channel, each with one open row", 1024)
    row_cycle_ns: float = delay("ns", "Between two rows opening in one bank")
    activate_ns: float = delay("ns", "Between two rows opening in one channel")
    row_miss_ns: float = delay("ns", "Bus time that a channel loses for each row that it opens")
    turnaround_ns: float = delay("ns", "Bus time lost on a batch of writes amid reads")
    write_batch_bytes: int = whole("B", "Writes that a channel gathers", 1 << 20, 32)
    refresh_interval_ns: float = parameter("ns", "Between refreshes of a channel", ge=10, le=1e9)
    refresh_ns: float = delay("ns", "How long a refresh holds the channel")
    least_line_bytes: float = delay("B", "Part of a line takes the bus for as long as so many")
    least_pair_bytes: float = delay("B", "Parts of two 256 B pairs of lines start this much apart")
    address_hash: Policy = parameter("policy", "Picks the channel: scatter, modulo or xor_fold")

    @property
    def peak_bytes_per_second(self) -> float:
        return self.clock_mhz * 2e6 * self.bus_bits / 8


class Tlb(Section):
    """Address translation: a TLB in each GPC, one that they share, and the page table."""

    page_bytes: int = whole("B", "A page; a power of two", 1 << 34, least=4096)
    pages_per_entry: int = whole("count", "Neighbouring pages in an entry; a power of two", 1024)
    entries: int = whole("count", "Entries of a GPC's TLB", 1 << 16)
    ways: int = whole("count", "Associativity of both TLBs", 64)
    miss_ns: float = delay("ns", "Added by asking the shared TLB")
    miss_interval_ns: float = delay("ns", "Between two misses of one GPC")
    shared_entries: int = whole("count", "Entries of the shared TLB", 1 << 18)
    walk_ns: float = delay("ns", "Added by a walk of the page table")
    walkers: int = whole("count", "Walks at once", 4096)

    @property
    def entry_bytes(self) -> int:
        return self.page_bytes * self.pages_per_entry


class Provenance(Section):
    """Where a parameter's value came from."""

    origin: Origin
    source: str = ""


class Arch(Section):
    """An immutable description of a GPU. Make one with `load_arch`.

    Parameters are grouped in sections, as in `arch.l2.size_bytes`. The section of a unit that
    the GPU lacks is None. `provenance` gives the origin of each value by its dotted key.
    """

    name: str
    title: str
    sm: Sm
    clock: Clock
    gpc: Gpc
    launch: Launch
    issue: Issue
    pipes: Pipes
    warp: Warp | None = None
    tensor: Tensor
    smem: Smem
    tmem: Tmem | None = None
    mbarrier: Mbarrier | None = None
    l1: L1
    tma: Tma | None = None
    l2: L2
    l3: Cache | None = None
    hbm: Hbm
    tlb: Tlb | None = None
    provenance: dict[str, Provenance] = Field(repr=False)

    def has(self, feature: Feature) -> bool:
        """Return whether kernels may use `feature`, such as "tma" or "wgmma"."""
        return feature in self.sm.features

    @property
    def max_cta_smem(self) -> int:
        """The most bytes of shared memory that one CTA can ask for."""
        return self.smem.size_bytes - self.smem.reserved_bytes

    @property
    def gpc_sizes(self) -> list[int]:
        """The SMs of each GPC: `gpc.sms`, grown or shrunk evenly in pairs to total `sm.count`."""
        sizes = list(self.gpc.sms)
        while missing := self.sm.count - sum(sizes):
            at = sizes.index(min(sizes) if missing > 0 else max(sizes))
            sizes[at] += max(-2, -sizes[at], min(2, missing))
        return [size for size in sizes if size]

    def values(self) -> dict[str, Any]:
        """Return every parameter's value by its dotted key, such as "l2.size_bytes"."""
        sections = {name: x for name, x in self if isinstance(x, Section)}
        return {f"{name}.{key}": x for name, section in sections.items() for key, x in section}

    def describe(self) -> dict[str, dict[str, Any]]:
        """Return every parameter's value, unit, meaning, origin and source, by its dotted key."""
        described = {}
        for key, value in self.values().items():
            section, name = key.split(".")
            field = type(getattr(self, section)).model_fields[name]
            entry = {"value": value, "unit": unit_of(field), "meaning": field.description}
            described[key] = entry | self.provenance[key].model_dump()
        return described

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Reject values that are each in range but contradict one another."""
        hbm = self.hbm
        l2 = self.l2
        gpc = self.gpc
        rules = {
            "gpc.sms must hold sizes from 1 to 2048": all(0 < size <= 2048 for size in gpc.sms),
            "smem.reserved_bytes must be below smem.size_bytes": self.max_cta_smem > 0,
            "l1.pool_bytes must be above smem.size_bytes": (
                self.l1.pool_bytes > self.smem.size_bytes
            ),
            "l2.slices must be at least l2.partitions": l2.slices >= l2.partitions,
            "tlb.page_bytes and tlb.pages_per_entry must be powers of two": (
                self.tlb is None or self.tlb.entry_bytes.bit_count() == 1
            ),
            "hbm.bus_bits must hold a channel for each of l2.partitions": (
                hbm.bus_bits // hbm.channel_bits >= l2.partitions
            ),
            "hbm.refresh_ns must be at most half of hbm.refresh_interval_ns": (
                hbm.refresh_ns <= hbm.refresh_interval_ns / 2
            ),
            "clock.pinned_mhz must be 0 or at least 1": not 0 < self.clock.pinned_mhz < 1,
            "smem.write_banks must be at most smem.banks": self.smem.write_banks <= self.smem.banks,
            "clusters need a gpc.dispatch other than fixed": (
                gpc.dispatch != "fixed" or not self.has("clusters")
            ),
        }
        needs: tuple[tuple[Feature, str, object], ...] = (
            ("tma", "a [tma] section", self.tma),
            ("tma", "the feature mbarrier", self.has("mbarrier")),
            ("mbarrier", "an [mbarrier] section", self.mbarrier),
            ("tcgen05", "a [tmem] section", self.tmem),
            ("tcgen05", "sm.tmem_columns above 0", self.sm.tmem_columns),
            ("tcgen05", "the feature mbarrier", self.has("mbarrier")),
            ("lds_direct", "smem.direct_bytes of 4 or more", self.smem.direct_bytes >= 4),
            ("buffer_loads", "the feature waitcnt", self.has("waitcnt")),
            ("lds_direct", "the feature waitcnt", self.has("waitcnt")),
        )
        for feature, what, present in needs:
            rules[f"the feature {feature} needs {what}"] = bool(present) or not self.has(feature)
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)
        return self
