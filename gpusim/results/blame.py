"""Lays the warps' time at the lines that cause it, which are often not those at which they wait.

A wait counts for the accesses that it waits for. Time in a queue counts for whatever fills the
queue. Bank conflicts delay everything behind them, and so count for the port time that they take.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpusim.arch import Arch
from gpusim.results.causes.accesses import conflict_share
from gpusim.results.records import LaunchRecord, OpRecord
from gpusim.results.stalls import block_delays, period_of, with_instructions
from gpusim.trace import Trace, ops
from gpusim.trace.ops import effects
from gpusim.trace.resources import LOCAL

_QUEUED = (ops.Activity.ISSUING_LOADS, ops.Activity.STORES)
Shares = dict[str, float]
"""Lines, each with its weight."""


def source_of(record: OpRecord, trace: Trace) -> str:
    """Return the line of an op. A compiler's spills are no line's doing, and stand apart."""
    if record.tensor == LOCAL and trace.conventions.from_source:
        return LOCAL
    return record.op.source if record.op else ""


def blamed_times(launch: LaunchRecord, arch: Arch) -> dict[str, float]:
    """Return each line's part of all the warps' time, in picoseconds."""
    times: dict[str, float] = defaultdict(float)
    for shares, time in _Blame(launch, arch).pieces():
        whole = sum(shares.values())
        for source, weight in shares.items():
            times[source] += time * weight / whole

    whole = sum(times.values())
    least: dict[str, float] = defaultdict(float)
    for record in launch.ops:
        if conflicts := record.counts["conflicts"]:
            share = conflict_share(launch.sm_cycles, conflicts)
            least[source_of(record, launch.trace)] += whole * share
    raised = {source: time for source, time in least.items() if time > times[source]}
    others = whole - sum(times[source] for source in raised)
    scale = max(whole - sum(raised.values()), 0) / others if others > 0 else 0
    return {source: time * scale for source, time in times.items()} | raised


class _Blame:
    def __init__(self, launch: LaunchRecord, arch: Arch) -> None:
        self._launch = launch
        self._period = period_of(launch, arch)
        self._places = {id(record): at.source for record, at in with_instructions(launch)}
        ran = [record for record in launch.ops if record.counts["executions"]]
        self._queue = self._weighed([x for x in ran if x.mover == "lsu"], "requests")
        self._port = self._weighed([x for x in ran if x.counts["wavefronts"]], "wavefronts")

    def pieces(self) -> Iterator[tuple[Shares, float]]:
        """Yield all of the time, piece by piece, with the lines that share each piece."""
        trace = self._launch.trace
        for at, record in enumerate(self._launch.ops):
            time = record.counts["time"] * trace.roles[record.role].team
            if not time:
                continue
            if isinstance(record.op, ops.Block):
                delays = block_delays(record.op, record, self._period)
                yield from (({x.instruction.source: 1.0}, x.time_ps) for x in delays)
            elif shares := self._causes(at, record) or self._own(record):
                yield shares, time

    def _own(self, record: OpRecord) -> Shares:
        if id(record) in self._places:
            return {self._places[id(record)]: 1}
        return record.op.line_shares() if record.op else {}

    def _causes(self, at: int, record: OpRecord) -> Shares:
        """Return the lines that an op's time is spent on, if they are others than its own."""
        op = record.op
        if record.traits is None:
            return self._queue
        if isinstance(op, ops.ScoreboardWait):
            return self._holders(at, op.scoreboards)
        same_role = (x for x in self._launch.ops if x.role == record.role and x.mover == "lsu")
        match record.traits.effect:
            case effects.WaitToken(token):
                setters = [x for x in same_role if x.traits and x.traits.token == token]
                return self._weighed(setters, "requests")
            case effects.WaitGroups(queue="cp_async"):
                return self._weighed([x for x in same_role if "cp_async" in x.kind], "requests")
            case effects.WaitPending(global_limit=int()):
                return self._weighed(list(same_role), "requests")
        if record.mover == "lsu" and record.traits.activity in _QUEUED:
            return self._queue
        return self._port if record.counts["wavefronts"] else {}

    def _holders(self, at: int, boards: int) -> Shares:
        """Return the accesses behind some scoreboards, looking back to the last wait for each."""
        records = self._launch.ops
        results = []
        operands = []
        for back in range(1, len(records)):
            record = records[at - back]  # Past the start it goes on from the end, as a loop does.
            op = record.op
            if not record.counts["executions"]:
                continue
            if isinstance(op, ops.ScoreboardWait):
                boards &= ~op.scoreboards
            elif isinstance(op, ops.LaneAccess):
                results += [record] if op.done is not None and boards >> op.done & 1 else []
                operands += [record] if op.taken is not None and boards >> op.taken & 1 else []
            if not boards:
                break
        if loads := self._weighed(results, "requests"):
            return loads
        if any(record.counts["requests"] for record in operands):
            return self._queue
        return self._weighed(results + operands, "wavefronts")

    def _weighed(self, records: Sequence[OpRecord], count: str) -> Shares:
        shares: Shares = defaultdict(float)
        for record in records:
            if record.counts[count]:
                shares[source_of(record, self._launch.trace)] += record.counts[count]
        return shares
