"""What happened when: every op on one SM, and the load on the whole GPU."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.results.breakdown import activities_of
from gpusim.results.records import LaunchRecord, OpRecord, Recording
from gpusim.results.stalls import is_wait, opcode, reason_of, with_instructions
from gpusim.support.text.words import counted
from gpusim.trace import ops
from gpusim.trace.ops.machine import Instruction


@dataclass(frozen=True)
class Span:
    """The time that a team spends in an op or, if `asynchronous`, that its copy or MMA runs."""

    cta: int
    team: int
    role: str
    op: str
    tensor: str | None
    activity: str
    source: str
    asynchronous: bool
    start_us: float
    end_us: float


@dataclass(frozen=True)
class Load:
    """The whole GPU's mean load over an interval. `tensor` and `hbm` are shares of the peak."""

    start_us: float
    end_us: float
    tensor: float
    hbm: float
    l2_read_bytes_per_second: float
    sm_mhz: float


@dataclass(frozen=True)
class Timeline:
    """One launch as seen on the SM of its first CTA. Times count from the first launch's start."""

    kernel: str
    roles: list[str]
    sm: int
    start_us: float
    end_us: float
    spans: list[Span]
    truncated: bool
    """Whether the SM went on after the spans had filled up."""
    load: list[Load]


def timelines(launches: Sequence[LaunchRecord], arch: Arch) -> list[Timeline]:
    """Return a timeline for each launch that was recorded."""
    return [
        _timeline(launch, launch.recording, launches[0].start_ps, arch)
        for launch in launches
        if launch.recording
    ]


def _timeline(launch: LaunchRecord, recording: Recording, origin: int, arch: Arch) -> Timeline:
    def us(time: int) -> float:
        return (time - origin) / 1e6

    names = {id(x): _machine_name(x, at) for x, at in with_instructions(launch)}
    described = [
        (x.role, names.get(id(x), x.kind), x.tensor, activity, x.op.source if x.op else "")
        for x, activity in zip(launch.ops, activities_of(launch), strict=True)
    ]
    spans = []
    for cta, team, pc, apart, start, end in recording.spans.tolist():
        what = described[int(pc)]
        spans.append(Span(cta, team, *what, bool(apart), us(start), us(end)))
    samples = recording.samples
    l2_peak = arch.l2.peak_bytes_per_second
    times = samples["time"].tolist()
    per_sector = SECTOR_BYTES * 1e12
    tensor = _busy(times, samples["tensor_time"] / arch.sm.count)
    hbm = _busy(times, samples["hbm_sectors"] * per_sector / arch.hbm.peak_bytes_per_second)
    l2 = _busy(times, samples["l2_sectors"] * per_sector / l2_peak)
    load = [
        Load(us(start), us(end), next(tensor), next(hbm), next(l2) * l2_peak, 1e6 / period)
        for (start, end), period in zip(
            itertools.pairwise(times), samples["period"][1:].tolist(), strict=True
        )
    ]
    return Timeline(
        launch.trace.name,
        list(launch.trace.roles),
        recording.sm,
        us(launch.start_ps),
        us(launch.end_ps),
        sorted(spans, key=lambda x: x.start_us),
        recording.truncated,
        load,
    )


def _machine_name(record: OpRecord, instruction: Instruction) -> str:
    """Name an op of a machine program by its instruction, or a wait by its stall reason."""
    if isinstance(record.op, ops.Block):
        return counted(len(record.op.instructions), "instruction")
    return reason_of(record.op) if is_wait(record.op) or not record.op else opcode(instruction)


def _busy(times: list[int], booked: NDArray[Any]) -> Iterator[float]:
    """Yield the share of each interval for which a unit is busy.

    `booked` is the running total of its work, in picoseconds. Work is booked when it is asked
    for, so what exceeds an interval is served in the next.
    """
    backlog = 0.0
    for length, work in zip(np.diff(times).tolist(), np.diff(booked).tolist(), strict=True):
        served = min(backlog + work, length)
        backlog += work - served
        yield served / length
