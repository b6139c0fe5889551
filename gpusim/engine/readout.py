"""Reads what a launch did out of the GPU's memory."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim.engine import recorder
from gpusim.engine.lowering import Program
from gpusim.engine.memory import Memory
from gpusim.results import LaunchRecord, OpRecord, Recording

TALLY_BANKS = 2
"""The second is for the trips that stand in for a gap in fast mode."""


@dataclass(frozen=True)
class Snapshot:
    """The GPU-wide counts at one moment. A launch is credited with their growth."""

    time: int
    gpc_cycles: NDArray[np.float64]
    sm_active: int
    written: Counter[str]

    @classmethod
    def take(cls, memory: Memory, now: int, tensors: list[str]) -> "Snapshot":
        gpcs = memory["gpcs"]
        sms = memory["sms"]
        active = sms["active_time"] + (sms["ctas"] > 0) * (now - sms["active_since"])
        written: Counter[str] = Counter()
        for name, sectors in zip(tensors, memory["allocations"]["written_sectors"], strict=False):
            written[name] += int(sectors)
        cycles = gpcs["cycles"] + (now - gpcs["counted"]) / gpcs["period"]
        return cls(now, cycles, int(active.sum()), written)


def tallies(memory: Memory, index: int, program: Program) -> NDArray[Any]:
    """A row for each bank, and in it a Tally for each step."""
    first = memory["launches"][index]["tally_offset"] + program.first_pc
    banks: NDArray[Any] = memory["tallies"][first : first + TALLY_BANKS * len(program.steps)]
    return banks.reshape(TALLY_BANKS, -1)


def read_launch(
    memory: Memory,
    index: int,
    program: Program,
    tallied: NDArray[Any],
    start: Snapshot,
    end: Snapshot,
) -> LaunchRecord:
    launch = memory["launches"][index]
    trace = program.trace
    names = tallied.dtype.names or ()
    records = []
    rows = tallied.view(np.int64).reshape(len(tallied), -1).tolist()
    for (role, op, price), tally in zip(program.steps, rows, strict=True):
        counts = dict(zip(names, tally, strict=True))
        executions = tally[0]
        for name, each in vars(price).items():
            counts[name] = each * executions
        counts["weight"] *= trace.roles[role].team
        counts["warp_instructions"] = counts.pop("size") * trace.roles[role].team
        record = OpRecord(role, op, trace.tensor_of(op) if op else None, counts)
        counts["l2_reads"] = counts["sectors"] - counts["merged"] if record.reads else 0
        counts["l2_hits"] = counts["l2_reads"] - counts["l2_misses"]
        counts["sectors"] += counts["l1_hits"]
        records.append(record)
    cycles = end.gpc_cycles - start.gpc_cycles
    return LaunchRecord(
        trace=trace,
        occupancy=program.occupancy,
        start_ps=start.time,
        end_ps=end.time,
        cycles=round(cycles.max()),
        sm_cycles=float(cycles @ memory["gpcs"]["sms"]),
        sm_active_ps=end.sm_active - start.sm_active,
        warp_ps=int(launch["warp_time"]),
        written_sectors=dict(end.written - start.written),
        ops=records,
        recording=_recording(memory, program),
    )


def _recording(memory: Memory, program: Program) -> Recording | None:
    state = memory["recorder"][0]
    if not state["on"]:
        return None
    spans = memory["spans"][: state["spans"]].copy()
    spans["pc"] -= program.first_pc
    samples = memory["samples"][: state["samples"]].copy()
    return Recording(int(state["sm"]), spans, len(spans) == recorder.MAX_SPANS, samples)
