"""The records that several units share. Times are in picoseconds."""

(
    ARITH, LOOKUP, JUMP, PAUSE, DELAY, COMMIT, AWAIT, WAIT_COUNT, WAIT_GROUP,
    WORK, SHARED_LOAD, PEER_ACCESS,
    WGMMA, TCGEN05, TMEM_ACCESS, ACCESS, GATHER, TENSOR_COPY, BULK_COPY,
    INIT, ARRIVE, MMA_COMMIT, WAIT, SYNC, CLUSTER_ARRIVE, CLUSTER_WAIT, ALLOCATE, RELEASE, EXIT,
) = range(29)  # fmt: skip
LAST_SCALAR = JUMP
LAST_PRIVATE = WAIT_GROUP
"""Instructions up to here touch only their team, which may run them ahead of the clock."""

READ, WRITE, ATOMIC, SEND = range(4)

LSU, TMA = range(2)
"""SM n has the ports 2n + LSU and 2n + TMA."""

FREE, EXITED, RUNNING, AT_PORT, AT_QUEUE, AT_MBARRIER, AT_SYNC, AT_CLUSTER, AT_TMEM = range(9)


class Instruction:
    """A trace's op, priced for one GPU. Fields marked (r) hold a register's number."""

    kind: int
    variant: int
    """An operator, a queue, a named barrier, or READ, WRITE, ATOMIC or SEND."""
    a: int
    b: int
    c: int
    """(r) Operands, in the order that the op's lowering gives."""
    target: int
    """(r) Takes the result or the token."""
    first: int
    count: int
    """A range: of a table's values, the per-row code, a box's axes; or a jump's target."""
    fetched: int
    """When the instruction first reached an SM; 0 while it has not."""
    issue: float
    cycles: float
    """`issue` is work for the schedulers; `cycles` is the team's own time when alone."""
    latency: float
    size: float
    """Machine instructions in the code."""
    fma: float
    alu: float
    mufu: float
    tensor: float
    port: float
    tmem: float
    """Cycles of each pipe, of the shared-memory port and of tensor memory."""
    drain: float
    """From an asynchronous op leaving its pipe to its end."""
    pair: int
    """1 where a CTA pair shares the work, or its leader gets the signal."""
    weight: int
    """The instructions of each warp, as s_waitcnt counts them."""
    allocation: int
    column: int
    last_column: int
    """An allocation's bit; (r) the first column that is touched, and the most that it may be."""
    stage: int
    stages: int
    """(r) A buffer's stage, and how many it has."""
    offset: int
    last_offset: int
    alignment: int
    """(r) Bytes into that stage, the most that fit, and what they must be a multiple of."""
    barrier: int
    first_barrier: int
    barriers: int
    """(r) An index into an array of mbarriers, and that array's place among the CTA's."""
    queue: int
    address: int
    end: int
    """The tensor's bytes."""
    frame_bytes: int
    """For local memory: from one resident team's copy of the tensor to the next one's."""
    rows: int
    row_bytes: int
    pitch: int
    element_bytes: int
    warp_bytes: int
    lane_bytes: int
    """What each row's address must be a multiple of."""
    cached: int
    fetch_bytes: int
    descriptor: int
    followed: int
    sent: int
    """Fast mode: the sectors that the caches have seen, and what they took from beyond L1."""
    delay: int
    """The longest wait of the last burst that had followed lines."""
    unsampled: int
    surveyed: int
    loops: int
    fewest: int
    most: int
    """Runs that the survey saw. For a jump back: the loops that it closed, and their trips."""
    present: int
    """The loops in whose probed trip it ran."""
    last_start: int
    last_size: int
    last_trip: int
    returns: int
    repeats: int
    """How often its address was lower than in the trip before, and the same."""
    resized: int
    """The first trip, after the pipeline has filled, in which its mask changed."""
    shortened: int
    paces: int
    """For a jump back: whether its loop has the gap, and whether the time is stretched by it."""


class Tally:
    """What one instruction did in one launch. Traffic is in sectors unless named otherwise."""

    executions: int
    time: int
    instructions: int
    requests: int
    sectors: int
    """Those that left the SM or came to it."""
    l1_hits: int
    delivered_bytes: int
    peer_bytes: int
    merged: int
    l2_misses: int
    l2_writes: int
    half_writes: int
    """Writes, counted in half lines."""
    write_misses: int
    fabric: int
    fabric_hits: int
    fabric_lines: int
    evicted: int
    evicted_halves: int
    """What a private L2 asks of the fabric: lines read, sectors written, whole halves of those."""
    l3_reads: int
    hbm_reads: int
    hbm_writes: int
    asked: int
    followed: int
    """In fast mode, all the sectors that were asked for, and those that the caches saw."""


class Launch:
    ctas: int
    grid_x: int
    grid_y: int
    cluster: int
    warps: int
    registers: int
    smem_bytes: int
    serial: int
    l1_sets: int
    first_member: int
    members: int
    first_constant: int
    constants: int
    first_barrier: int
    barriers: int
    tally_offset: int
    """Added to an instruction's index, gives its tally's."""
    started: int
    running: int
    following: int
    """One more than the next launch that waits for SMs."""
    last_write: int
    warp_time: int


class Member:
    """A team that each CTA of a launch has."""

    pc: int
    warps: int
    number: int


class Sm:
    gpc: int
    ctas: int
    teams: int
    warps: int
    registers: int
    smem_bytes: int
    issue: int
    fma: int
    alu: int
    mufu: int
    tensor: int
    port: int
    tmem: int
    inbound: int
    outbound: int
    """When each pipe and link has done the work booked on it."""
    multiplier: int
    multiplied: int
    worker: int
    worked: int
    """The teams that booked the last wgmma and the last arithmetic, and when those end."""
    tmem_columns: int
    l1_sets: int
    l1_launch: int
    active_since: int
    active_time: int


class Cta:
    live_warps: int
    launch: int
    sm: int
    index: int
    serial: int
    first_team: int
    cluster: int
    """Its place in `Gpu.clusters`."""
    allocations: int
    """A bit for each allocation of tensor memory that it holds."""
    started: int
    pacers_in: int
    """Fast mode: its pacing teams that are in the trips which stand in for a gap."""


class Team:
    state: int
    pc: int
    time: int
    since: int
    """When the current instruction began."""
    streamed: int
    """When its shared-memory loads have all arrived."""
    cta: int
    sm: int
    gpc: int
    warps: int
    registers: int
    tally_offset: int
    next_team: int
    waits_on: int
    cluster_phase: int
    will_end: int
    """Whether the look-ahead has seen its exit."""
    loop: int
    trips: int
    """The last jump back, and how often in a row it was taken."""
    number: int
    watched: int
    """Whether the timeline shows it."""


class Port:
    head: int
    tail: int
    expanded: int
    holding: int
    """Whether the team that made the access at the head still waits for room."""
    next_request: int
    end_request: int
    """Counted from the port's own part of `Gpu.requests`."""
    free: int
    sent: int
    missed: int
    """Whether the last burst went beyond its own partition: a hint for the host's prefetch."""
    done: int
    """When everything issued so far for the operation at the head has ended."""
