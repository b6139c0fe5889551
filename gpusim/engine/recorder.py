"""Keeps a timeline of the running launch: every op on one SM, and the whole GPU's load."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine.memory import Memory
from gpusim.engine.native import compiled, keep_apart

if TYPE_CHECKING:
    from gpusim.engine.records import Team
    from gpusim.engine.state import Gpu

MAX_SPANS = 8192
MAX_SAMPLES = 512
NOWHERE = -1


class Recorder:
    on: int
    sm: int
    """That of the launch's first CTA."""
    spans: int
    samples: int
    ticks: int
    stride: int
    """Ticks from one sample to the next. It doubles whenever the samples fill up."""
    tensor_time: int
    l2_sectors: int
    hbm_sectors: int


class Span:
    cta: int
    team: int
    pc: int
    asynchronous: int
    start: int
    end: int


class Sample:
    """Running totals."""

    time: int
    tensor_time: int
    l2_sectors: int
    hbm_sectors: int
    period: float


def build(memory: Memory, on: bool) -> None:
    memory.allocate("spans", MAX_SPANS)
    memory.allocate("samples", MAX_SAMPLES)
    memory.set("recorder", on=on, sm=NOWHERE)


def restart(memory: Memory) -> None:
    memory.set("recorder", spans=0, samples=0, ticks=0, stride=1)


@compiled
def note(g: Gpu, team: Team, pc: int, asynchronous: bool, start: int, end: int) -> None:
    """For a team that is watched."""
    keep_apart()
    if end > start and g.recorder.spans < MAX_SPANS:
        span = g.spans[g.recorder.spans]
        span.cta = g.ctas[team.cta].index
        span.team = team.number
        span.pc = pc
        span.asynchronous = asynchronous
        span.start = start
        span.end = end
        g.recorder.spans += 1


@compiled
def _store(sample: Sample, time: int, tensor: int, l2: int, hbm: int, period: float) -> None:
    sample.time = time
    sample.tensor_time = tensor
    sample.period = period
    sample.l2_sectors = l2
    sample.hbm_sectors = hbm


@compiled
def sample(g: Gpu, now: int) -> None:
    """Before the regulator's tick, which forgets the work since the last."""
    state = g.recorder
    work = g.regulator
    state.tensor_time += work.tensor_time
    state.l2_sectors += work.l2_sectors
    state.hbm_sectors += work.hbm_sectors
    if state.ticks % state.stride == 0:
        if state.samples == MAX_SAMPLES:
            state.samples = MAX_SAMPLES // 2
            state.stride = 2 * state.stride
            for index in range(state.samples):
                x = g.samples[2 * index]
                _store(
                    g.samples[index], x.time, x.tensor_time, x.l2_sectors, x.hbm_sectors, x.period
                )
        period = g.gpcs[g.sms[max(state.sm, 0)].gpc].period
        row = g.samples[state.samples]
        _store(row, now, state.tensor_time, state.l2_sectors, state.hbm_sectors, period)
        state.samples += 1
    state.ticks += 1
