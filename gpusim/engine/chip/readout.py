"""Reads what a launch did out of the GPU's state."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.engine.core.state import Per
from gpusim.engine.core.storage import Storage
from gpusim.engine.memory import hbm
from gpusim.engine.program.loading import Program, Step
from gpusim.engine.sm import clock, recorder, residents
from gpusim.results import LaunchRecord, OpRecord
from gpusim.trace import Trace

Counts = Mapping[str, NDArray[np.int64]]


@dataclass(frozen=True)
class Snapshot:
    """The GPU-wide totals at one moment. A launch is credited with their growth."""

    time: int
    gpc_cycles: NDArray[np.float64]
    sm_active: int
    written: Counter[str]

    @classmethod
    def take(cls, storage: Storage, now: int, tensors: Sequence[str]) -> "Snapshot":
        return cls(
            time=now,
            gpc_cycles=clock.cycles_so_far(storage, now),
            sm_active=residents.active_time(storage, now),
            written=hbm.written_sectors(storage, tensors),
        )


@dataclass(frozen=True)
class Flight:
    """A launch that has been submitted, in row `index` of the GPU's launches."""

    program: Program
    index: int
    tallies: slice
    """Its rows of every unit's tallies."""
    start: Snapshot


def tallied(storage: Storage, flight: Flight) -> Counts:
    """Return every unit's counters by name, each with a row per bank and a column per step."""
    steps = len(flight.program.steps)
    return {
        name: storage[array][name][flight.tallies].reshape(-1, steps)
        for array in storage.arrays(Per.TALLY)
        for name in storage[array].dtype.names
    }


def read_launch(
    storage: Storage, arch: Arch, flight: Flight, counts: Counts, end: Snapshot
) -> LaunchRecord:
    """Make the record of a launch that has ended, given each counter's value for each step."""
    program = flight.program
    start = flight.start
    rows = np.column_stack(list(counts.values())).tolist()
    launch = storage["launches"][flight.index]
    cycles = end.gpc_cycles - start.gpc_cycles
    return LaunchRecord(
        trace=program.trace,
        occupancy=program.occupancy,
        start_ps=start.time,
        end_ps=end.time,
        cycles=round(cycles.max()),
        sm_cycles=float(cycles @ np.array(arch.gpc_sizes)),
        sm_active_ps=end.sm_active - start.sm_active,
        warp_ps=int(launch["warp_time"]),
        unevenness=float(launch["longest_life"]) * launch["ctas"] / max(launch["held_time"], 1),
        written_sectors=dict(end.written - start.written),
        ops=[
            _op_record(program.trace, step, dict(zip(counts, row, strict=True)))
            for step, row in zip(program.steps, rows, strict=True)
        ],
        recording=recorder.recording(storage, program.first_pc),
    )


def _op_record(trace: Trace, step: Step, counts: dict[str, float]) -> OpRecord:
    """Add to an instruction's counters what follows from them and from its price."""
    executions = counts["executions"]
    for name, each in vars(step.price).items():
        counts[name] = counts.get(name, 0) + each * executions
    warps = trace.roles[step.role].team
    counts["weight"] *= warps
    counts["warp_instructions"] = counts.pop("size") * warps
    tensor = trace.tensor_of(step.op) if step.op else None
    if counts["last_tensor"]:
        tensor = list(trace.tensors)[int(counts["last_tensor"]) - 1]
    record = OpRecord(step.role, step.op, tensor, counts)
    counts["l2_reads"] = counts["sectors"] - counts["merged"] if record.reads else 0
    counts["l2_hits"] = counts["l2_reads"] - counts["l2_misses"]
    counts["sectors"] += counts["l1_hits"]
    return record
