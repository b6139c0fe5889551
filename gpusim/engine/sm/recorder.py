"""Keeps a timeline of the running launch: every op on one SM, and the whole GPU's load."""

from gpusim.arch import Arch
from gpusim.engine.core.hooks import on_build, on_cta_start, on_team_start
from gpusim.engine.core.native import compiled, keep_apart
from gpusim.engine.core.state import Rows, Scratch
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.loading import Program, on_launch
from gpusim.engine.sm.clock import Clocks
from gpusim.engine.sm.residents import NOBODY, Team
from gpusim.results import Recording

MAX_SPANS = 8192
MAX_SAMPLES = 512


class Recorder:
    on: bool
    sm: int
    """The SM that is watched, which is that of the launch's first CTA."""
    spans: int
    samples: int
    ticks: int
    stride: int
    """The ticks from one sample to the next. It doubles whenever the samples fill up."""


class Span:
    """The time that a team spent in an instruction, or that its asynchronous work took."""

    cta: int
    team: int
    pc: int
    asynchronous: bool
    start: int
    end: int


class Sample:
    """The GPU's running totals at one tick, and the watched SM's period."""

    time: int
    tensor_time: int
    l2_sectors: int
    hbm_sectors: int
    period: float


class Timeline(Clocks):
    recorder: Recorder
    spans: Scratch[Span]
    samples: Rows[Sample]


@on_build
def _build(storage: Storage, _: Arch) -> None:
    storage.allocate("spans", MAX_SPANS)
    storage.allocate("samples", MAX_SAMPLES)
    storage.set("recorder", sm=NOBODY)


@on_launch
def _restart(storage: Storage, _: Program) -> None:
    storage.set("recorder", spans=0, samples=0, ticks=0, stride=1)


def recording(storage: Storage, first_pc: int) -> Recording | None:
    """Copy out the timeline, with instructions counted from `first_pc`."""
    state = storage["recorder"][0]
    if not state["on"]:
        return None
    spans = storage["spans"][: state["spans"]].copy()
    spans["pc"] -= first_pc
    samples = storage["samples"][: state["samples"]].copy()
    return Recording(int(state["sm"]), spans, len(spans) == MAX_SPANS, samples)


@on_cta_start
def _choose_sm(g: Timeline, slot: int) -> None:
    cta = g.ctas[slot]
    if g.recorder.on and g.launches[cta.launch].started == 1:
        g.recorder.sm = cta.sm


@on_team_start
def _watch(g: Timeline, index: int) -> None:
    g.teams[index].watched = g.teams[index].sm == g.recorder.sm


@compiled
def note(g: Timeline, team: Team, pc: int, asynchronous: bool, start: int, end: int) -> None:
    """Add a span of a team that is watched."""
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
def sample(g: Timeline, now: int) -> None:
    """Add a sample, if one is due at this tick."""
    state = g.recorder
    if state.ticks % state.stride == 0:
        if state.samples == MAX_SAMPLES:
            state.samples //= 2
            state.stride *= 2
            for index in range(state.samples):
                g.samples[index] = g.samples[2 * index]
        row = g.samples[state.samples]
        row.time = now
        row.tensor_time = g.work.tensor_time
        row.l2_sectors = g.work.l2_sectors
        row.hbm_sectors = g.dram.moved
        row.period = g.gpc_clocks[g.sms[max(state.sm, 0)].gpc].period
        state.samples += 1
    state.ticks += 1
