"""Causes in how a launch divides and orders its work: idle SMs, padding, reuse and pipelining."""

from collections.abc import Iterator

from gpusim.arch.schema import SECTOR_BYTES
from gpusim.results import breakdown
from gpusim.results.causes.accesses import LARGE, lane_bytes
from gpusim.results.causes.cause import Cause, Run, Stream, line_of
from gpusim.results.records import OpRecord, ratio
from gpusim.support.integers import cdiv
from gpusim.support.text.words import counted, figure, scaled
from gpusim.trace import Useful, ops
from gpusim.trace.editing import looped
from gpusim.trace.ops import shapes
from gpusim.trace.resources import LOCAL

_SOME_IDLE = 0.12
_MUCH_IDLE = 0.3
_UNEVEN = 1.5
"""The longest CTA of a ragged launch runs at least so many times as long as the average one."""
_MOSTLY_MASKED = 0.4
_BUSY = 0.6
"""A unit this busy is taken to matter, though it may not set the pace."""
_MANY_READS = 4
_SOME_WAITING = 0.08
_MUCH_WAITING = 0.2


def idle_sms(run: Run) -> Iterator[Cause]:
    launch = run.launch
    sms = run.arch.sm.count
    ctas = launch.trace.ctas
    slots = sms * launch.occupancy.ctas
    idle = max(1 - launch.sm_active_ps / (launch.busy_ps(run.arch) * sms), 0)
    is_clear = idle >= _MUCH_IDLE
    # Equal CTAs take longer where more of them share an SM.
    crowding = cdiv(ctas, sms) * sms / ctas if sms < ctas <= slots else 1
    if idle >= _SOME_IDLE and launch.unevenness >= _UNEVEN * crowding:
        message = (
            f"the work is imbalanced: the longest of {ctas:,} CTAs runs "
            f"{figure(launch.unevenness)} times as long as the average, and SMs "
            f"are idle {idle:.0%} of the time"
        )
        fix = "split the long pieces of work among several CTAs, and start the longest first"
        yield Cause("uneven CTAs", message, fix, "", idle, is_clear, launch)
    elif idle >= _SOME_IDLE:
        shape = f"{counted(ctas, 'CTA')} for {sms} SMs"
        if ctas > slots:
            shape = f"{ctas:,} CTAs make {ctas / slots:.2f} waves of {slots:,}"
        message = (
            f"there is too little parallelism: {shape}, so SMs are idle {idle:.0%} of the time"
        )
        fix = "cut the work into more CTAs, with smaller tiles or by splitting the longest loop"
        yield Cause("idle SMs", message, fix, "", idle, is_clear, launch)
    elif ctas <= slots / 2:
        message = (
            f"there is little parallelism: {ctas:,} CTAs fill {ctas / slots:.0%} of the SMs' room"
        )
        fix = "cut the work into more CTAs, which can hide each other's latency"
        yield Cause("few CTAs", message, fix, "", slots / ctas, False, launch)


def padded_job(run: Run, useful: Useful, flops: int) -> Iterator[Cause]:
    """Yield the arithmetic that a workload does beyond the `useful` part of its `flops`."""
    wasted = ratio(flops - useful.flops, flops)
    if wasted >= LARGE:
        message = (
            f"padding wastes {wasted:.0%} of the arithmetic: {scaled(flops, 'FLOP')} are executed "
            f"and {scaled(useful.flops, 'FLOP')} needed"
        )
        fix = "pack the sequences, or use a tile that fits the problem's sizes"
        is_clear = wasted * run.loads[breakdown.TENSOR_CORES] >= _SOME_IDLE
        yield Cause(
            "padding", message, fix, "", flops / max(useful.flops, 1) - 1, is_clear, run.launch
        )


def masked_tiles(run: Run) -> Iterator[Cause]:
    """Yield tiles that are mostly masked. A pipeline masks loads too, so the stores must agree."""
    room = {stream: _unmasked_bytes(run, stream) for stream in run.streams}
    masked = [x for x in run.streams if x.used_bytes <= (1 - _MOSTLY_MASKED) * room[x]]
    loads = [x for x in masked if x.mode == "read"]
    lost = sum(room[x] - x.used_bytes for x in loads)
    if ratio(lost, sum(room[x] for x in room if x.mode == "read")) < LARGE:
        return
    worst = max(loads, key=lambda x: room[x] - x.used_bytes)
    share = 1 - worst.used_bytes / room[worst]
    message = f"tiles are padded: {share:.0%} of the lanes in {worst.name} are masked off"
    stores = [x for x in masked if x.mode != "read"]
    is_clear = any(run.multiplies or x.used_bytes >= LARGE * worst.used_bytes for x in stores)
    fix = "use a tile that fits the problem's sizes"
    line = line_of(worst.records, "executions")
    yield Cause("padding", message, fix, line, share / (1 - share), is_clear, run.launch)


def _unmasked_bytes(run: Run, stream: Stream) -> float:
    """Return what a stream would move if no lane were masked."""

    def each(record: OpRecord) -> int:
        if isinstance(record.shape, shapes.Rows):
            return shapes.tile_bytes(record.shape, run.launch.trace)
        return lane_bytes(record) * run.arch.sm.warp_size

    return max(sum(each(x) * x.counts["executions"] for x in stream.records), stream.used_bytes)


def lost_reuse(run: Run) -> Iterator[Cause]:
    reads = [stream for stream in run.streams if stream.mode == "read"]
    if not reads:
        return
    sizes = {x: run.launch.trace.tensors[x.tensor].bytes for x in reads}
    fetched = {x: x.total("hbm_reads") * SECTOR_BYTES for x in reads}
    again = {x: max(fetched[x] - sizes[x], 0) for x in reads}
    if (share := ratio(sum(again.values()), sum(fetched.values()))) >= LARGE:
        worst = max(reads, key=again.__getitem__)
        message = (
            f"L2 loses reuse: the {scaled(sizes[worst])} of {worst.tensor} are read from HBM "
            f"{figure(fetched[worst] / sizes[worst])} times"
        )
        fix = "order the tiles so that those which share data run at the same time"
        is_clear = share >= 2 * LARGE and run.loads["HBM"] >= _BUSY
        line = line_of(worst.records, "hbm_reads")
        size = sum(again.values())
        yield Cause("read again from HBM", message, fix, line, size, is_clear, run.launch)
    worst = max(reads, key=lambda x: x.total("delivered_bytes"))
    if (times := worst.total("delivered_bytes") / sizes[worst]) >= _MANY_READS:
        message = (
            f"tiles reuse little: the {scaled(sizes[worst])} of {worst.tensor} go to the SMs "
            f"{figure(times)} times"
        )
        fix = "use larger tiles, so that each byte that is loaded does more work"
        line = line_of(worst.records, "delivered_bytes")
        size = sum(x.total("delivered_bytes") for x in reads)
        yield Cause("read again from L2", message, fix, line, size, False, run.launch)


def _steers(run: Run, load: OpRecord) -> bool:
    """Say whether addresses or branches need a load's values, so that it cannot be run ahead."""
    if isinstance(load.op, ops.LaneAccess):
        return any(load.op.targets)
    return run.launch.trace.tensors[str(load.tensor)].values is not None


def exposed_loads(run: Run) -> Iterator[Cause]:
    launch = run.launch
    in_loops = [x for x, is_in in zip(launch.ops, looped(launch.trace), strict=True) if is_in]
    loads = tuple(x for x in in_loops if x.reads and x.tensor != LOCAL and x.counts["sectors"])
    loads = tuple(x for x in loads if not _steers(run, x))
    waits = (ops.Activity.WAITING_FOR_LOADS, ops.Activity.WAITING_ON_MBARRIER)
    waited = sum(x.counts["time"] for x in in_loops if x.traits and x.traits.activity in waits)
    share = ratio(waited, sum(x.counts["time"] for x in launch.ops))
    if not loads or share < _SOME_WAITING:
        return
    traffic = sum(x.counts["sectors"] for x in loads)
    to_registers = sum(x.counts["sectors"] for x in loads if x.kind in ("load", "lane_load"))
    has_one_stage = max((x.stages for x in run.written.buffers.values()), default=0) == 1
    is_plain = to_registers > traffic / 2 or has_one_stage
    resident = min(launch.occupancy.ctas, cdiv(launch.trace.ctas, run.arch.sm.count))
    warps = resident * launch.trace.warps
    state = "not pipelined" if is_plain else "pipelined too shallowly"
    message = (
        f"the loop's loads are {state}: warps wait for them {share:.0%} of the time, with "
        f"{counted(warps, 'warp')} on an SM to hide it"
    )
    fix = "load the data of later trips while this one computes: add stages, or unroll the loop"
    has_room = max(run.loads.get(name, 0) for name in breakdown.MEMORY_SYSTEM) < _BUSY
    is_clear = (
        is_plain and has_room and share >= _MUCH_WAITING and 2 * warps <= run.arch.sm.max_warps
    )
    line = line_of(loads, "sectors")
    yield Cause("exposed loads", message, fix, line, waited, is_clear, launch, loads)
