"""Causes in how single instructions use memory: spills, strides, widths, atomics and banks."""

from collections.abc import Iterator

from gpusim.arch.schema import LINE_BYTES, SECTOR_BYTES
from gpusim.results.causes.cause import Cause, Run, Stream, line_of
from gpusim.results.records import OpRecord, ratio, total
from gpusim.rules.banks import WORD_BYTES
from gpusim.support.dtypes import element_bytes
from gpusim.support.text.words import counted, duration, figure, listed, scaled
from gpusim.trace import ops
from gpusim.trace.resources import LOCAL

VECTOR_BYTES = 16
POOR_USE = 0.5
"""An access is uncoalesced if it uses no more than this share of the sectors that it touches."""
FEWEST_SECTORS = 4
"""An instruction that touches fewer sectors is a look-up, which cannot do better."""
LARGE = 0.25
SLIGHT = 0.02
"""A cause is clear if it makes up the first share of the traffic, and absent below the second."""
_LARGE_SPILL = 0.1
_LARGE_CONFLICTS = 0.1
"""The share of the time for which conflicts keep the shared-memory port busy."""
_HOT_LATENCIES = 8
_HOT_REQUESTS = 32
"""Atomics contend if they queue for so many of L2's latencies, and so many go to each line."""

STRIDE_FIX = (
    "let neighbouring lanes take neighbouring addresses: make the tile at least 32 B wide along "
    "the tensor's contiguous axis, or lay the tensor out the other way"
)
SPILL_FIX = "give each thread fewer live values: more warps, a smaller tile, or no cap on registers"


def spills(run: Run) -> Iterator[Cause]:
    records = [x for x in run.launch.ops if x.tensor == LOCAL and x.counts["sectors"]]
    stored = sum(x.counts["sectors"] for x in records if x.writes) * SECTOR_BYTES
    loaded = sum(x.counts["sectors"] for x in records if x.reads) * SECTOR_BYTES
    share = ratio(stored + loaded, stored + loaded + run.moved_bytes)
    if share < SLIGHT:
        return
    what = "registers spill, or an array is indexed" if run.written.machine else "registers spill"
    message = (
        f"{what}: {scaled(stored)} go to local memory and {scaled(loaded)} come back, beside "
        f"{scaled(run.moved_bytes)} for the tensors, at {run.launch.trace.registers} registers a "
        "thread"
    )
    # Only machine code knows which line spills. Otherwise it is taken to be the hardest at work.
    busiest = (x for x in run.launch.ops if isinstance(x.op, ops.Compute | ops.Mma))
    is_guessed = run.written.conventions.from_source and not run.launch.trace.machine
    line = line_of(busiest, "issue") if is_guessed else line_of(records, "sectors")
    size = stored + loaded
    is_clear = share >= _LARGE_SPILL
    yield Cause("spill", message, SPILL_FIX, line, size, is_clear, run.launch, tuple(records))


def narrow_accesses(run: Run) -> Iterator[Cause]:
    unaligned = [x for x in run.streams if _lost_width(run, x)]
    small = [x for x in run.streams if x not in unaligned and _has_small_elements(run, x)]
    if (share := _share(run, unaligned)) >= SLIGHT:
        lane, widest = min(filter(None, (_lost_width(run, x) for x in unaligned)))
        lost = ", and cannot be pipelined" if run.multiplies and lane < WORD_BYTES else ""
        message = (
            f"accesses are narrow: {listed([x.name for x in unaligned])} move {lane} B a lane "
            f"where their tiles allow {widest} B{lost}"
        )
        fix = (
            "make the pitches, the sizes in masks and the pointers multiples of 16, and tell the "
            "compiler so of any that it cannot see (tl.multiple_of)"
            if run.written.conventions.from_source
            else "align the rows to 16 B, and move 16 B a lane"
        )
        is_clear = share >= LARGE and (lane < WORD_BYTES or run.written.conventions.from_source)
        records = _records(unaligned)
        line = line_of(records, "instructions")
        yield Cause("unaligned", message, fix, line, share, is_clear, run.launch, records)
    if (share := _share(run, small)) >= LARGE:
        records = _records(small)
        lane = min(lane_bytes(x) for x in records)
        message = f"accesses are narrow: {listed([x.name for x in small])} move {lane} B a lane"
        fix = f"give each thread {VECTOR_BYTES} B in a row, and move them as one vector"
        line = line_of(records, "instructions")
        yield Cause("small elements", message, fix, line, share, True, run.launch, records)


def _lost_width(run: Run, stream: Stream) -> tuple[int, int] | None:
    """Return the bytes that a lane moves, and those that it could, if it is much narrower."""
    written = run.tile_ops(stream) if stream.mode != "update" else []
    for op, threads in written:
        row = row_bytes(run, op)
        widest = min(VECTOR_BYTES, row, row * op.region.rows // threads)
        # Narrow instructions that go over the same sectors are written as repeats of a wide one.
        repeats = written.count((op, threads)) if run.written.conventions.from_source else 1
        lane = min(max(op.lane_bytes // repeats, 1), max(map(lane_bytes, stream.records)))
        if 0 < lane <= WORD_BYTES and widest >= 4 * lane:
            return lane, widest
    return None


def _has_small_elements(run: Run, stream: Stream) -> bool:
    is_small = all(0 < lane_bytes(record) < WORD_BYTES for record in stream.records)
    return is_small and stream.used_bytes > POOR_USE * stream.moved_bytes


def uncoalesced(run: Run) -> Iterator[Cause]:
    """Yield the streams that waste sectors, and those that only take many lines for their bytes."""
    streams = [x for x in run.streams if x.mode != "update"]
    wasteful = [_part(run, x, SECTOR_BYTES, "sectors") for x in streams]
    wasteful = [x for x in wasteful if x.records]
    wasted = sum(x.moved_bytes - x.used_bytes for x in wasteful)
    if (share := ratio(wasted, run.moved_bytes)) >= SLIGHT:
        worst = max(wasteful, key=lambda x: x.moved_bytes - x.used_bytes)
        each = worst.total("sectors") / worst.total("instructions")
        needed = each * worst.used_bytes / worst.moved_bytes
        message = (
            f"accesses are uncoalesced: {listed([x.name for x in wasteful])} touch "
            f"{scaled(sum(x.moved_bytes for x in wasteful))} of sectors to use "
            f"{scaled(sum(x.used_bytes for x in wasteful))}, with {figure(each)} sectors a request "
            f"where {figure(max(needed, 1))} would do"
        )
        line = line_of(worst.records, "sectors")
        records = _records(wasteful)
        yield Cause(
            "strided", message, STRIDE_FIX, line, wasted, share >= LARGE, run.launch, records
        )
        return
    short = [x for x in (_part(run, x, LINE_BYTES, "requests") for x in streams) if x.records]
    if _share(run, short) >= LARGE:
        requests = sum(x.total("requests") for x in short)
        each = sum(x.used_bytes for x in short) / requests
        message = (
            f"accesses coalesce poorly: {listed([x.name for x in short])} use {figure(each)} B of "
            f"each {LINE_BYTES} B line that they ask for"
        )
        records = _records(short)
        fix = f"make the tile {LINE_BYTES} B wide along the tensor's contiguous axis"
        line = line_of(records, "requests")
        yield Cause("short runs", message, fix, line, requests, False, run.launch, records)


def _part(run: Run, stream: Stream, unit_bytes: int, count: str) -> Stream:
    """Return the accesses of a stream that use little of each sector, or of each line."""

    def is_poor(record: OpRecord) -> bool:
        counts = record.counts
        is_spread = counts[count] >= FEWEST_SECTORS * counts["instructions"] > 0
        return is_spread and counts["lane_bytes"] <= POOR_USE * unit_bytes * counts[count]

    # A compiler may give each thread a long run, which several instructions then use up.
    rows = [row_bytes(run, op) for op, _ in run.tile_ops(stream)]
    has_long_rows = min(rows, default=0) >= unit_bytes
    records = () if has_long_rows else tuple(filter(is_poor, stream.records))
    return Stream(stream.tensor, stream.mode, records)


def hot_atomics(run: Run) -> Iterator[Cause]:
    for stream in (x for x in run.streams if x.mode == "update"):
        requests = stream.total("requests")
        wait_ns = stream.total("atomic_wait") / requests / 1e3
        whole = run.launch.trace.tensors[stream.tensor].bytes / LINE_BYTES
        lines = max(round(min(stream.total("write_misses") or whole, whole)), 1)
        if wait_ns >= _HOT_LATENCIES * run.arch.l2.latency_ns and requests >= _HOT_REQUESTS * lines:
            message = (
                f"atomics contend: {requests:,.0f} requests go to {counted(lines, 'line')} of "
                f"{stream.tensor}, and each queues for {duration(wait_ns / 1e3)} at its slice of L2"
            )
            fix = (
                "add up more in each CTA before its atomic, or spread the sums over several copies"
            )
            line = line_of(stream.records, "atomic_wait")
            size = requests / lines
            yield Cause("hot atomics", message, fix, line, size, True, run.launch, stream.records)


def bank_conflicts(run: Run) -> Iterator[Cause]:
    records = tuple(x for x in run.launch.ops if x.counts["conflicts"])
    conflicts = total([run.launch], "conflicts")
    share = conflict_share(run.launch.sm_cycles, conflicts)
    if share < SLIGHT:
        return
    worst = max(records, key=lambda record: record.counts["conflicts"])
    ways = ratio(worst.counts["wavefronts"], worst.counts["wavefronts"] - worst.counts["conflicts"])
    buffers = [slot.buffer for slot, _ in worst.traits.lane_accesses] if worst.traits else []
    place = buffers[0] if buffers else "shared memory"
    message = (
        f"bank conflicts in {place} are {figure(ways)}-way: "
        f"{conflicts:,.0f} extra wavefronts hold the port for {share:.0%} of the time"
    )
    width = max(lane_bytes(worst), WORD_BYTES)
    fix = (
        f"pad each row by {width} B, or swizzle it: keep piece c of {width} B of row r at "
        f"c ^ (r % {LINE_BYTES // width})"
    )
    line = line_of(records, "conflicts")
    is_clear = share >= _LARGE_CONFLICTS
    yield Cause("bank conflicts", message, fix, line, conflicts, is_clear, run.launch, records)


def conflict_share(sm_cycles: float, conflicts: float) -> float:
    return min(ratio(conflicts, sm_cycles), 1)


def lane_bytes(record: OpRecord) -> int:
    """Return what each lane of an access moves, or 0 for any other op."""
    return record.op.lane_bytes if isinstance(record.op, ops.GlobalAccess | ops.LaneAccess) else 0


def row_bytes(run: Run, op: ops.GlobalAccess) -> int:
    """Return the bytes that lie in a row in memory. Rows that touch count as one."""
    region = op.region
    touch = region.pitch == region.columns and not region.per_row
    elements = region.columns * (region.rows if touch else 1)
    return elements * element_bytes(run.written.tensors[region.tensor].dtype)


def _share(run: Run, streams: list[Stream]) -> float:
    return ratio(sum(stream.used_bytes for stream in streams), run.used_bytes)


def _records(streams: list[Stream]) -> tuple[OpRecord, ...]:
    return tuple(record for stream in streams for record in stream.records)
