"""What happened when: every op on one SM, and the load on the whole GPU."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.results.breakdown import activity_of
from gpusim.results.records import LaunchRecord, Recording


@dataclass(frozen=True)
class Span:
    """A team in an op; or, if `asynchronous`, a copy or an MMA that the team set going."""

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
    """Means over an interval. `tensor` and `hbm` are shares of the GPU's peak."""

    start_us: float
    end_us: float
    tensor: float
    hbm: float
    l2_read_bytes_per_second: float
    sm_mhz: float


@dataclass(frozen=True)
class Timeline:
    """One launch, on the SM of its first CTA. Times count from the first launch's start."""

    kernel: str
    sm: int
    start_us: float
    end_us: float
    spans: list[Span]
    truncated: bool
    """Whether the SM went on after the spans had filled up."""
    load: list[Load]


def timelines(launches: Sequence[LaunchRecord], arch: Arch) -> list[Timeline]:
    return [
        _timeline(launch, launch.recording, launches[0].start_ps, arch)
        for launch in launches
        if launch.recording
    ]


def _timeline(launch: LaunchRecord, recording: Recording, origin: int, arch: Arch) -> Timeline:
    def us(time: int) -> float:
        return (time - origin) / 1e6

    described = [
        (x.role, x.kind, x.tensor, activity_of(x, launch), x.op.source if x.op else "")
        for x in launch.ops
    ]
    spans = [
        Span(cta, team, *described[pc], bool(apart), us(start), us(end))
        for cta, team, pc, apart, start, end in recording.spans.tolist()
    ]
    load = []
    for before, now in itertools.pairwise(recording.samples.tolist()):
        span, tensor, l2, hbm = (b - a for a, b in zip(before[:4], now[:4], strict=True))
        rate = SECTOR_BYTES * 1e12 / span
        shares = tensor / arch.sm.count / span, hbm * rate / arch.hbm.peak_bytes_per_second
        load.append(Load(us(before[0]), us(now[0]), *shares, l2 * rate, 1e6 / now[4]))
    return Timeline(
        launch.trace.name, recording.sm, us(launch.start_ps), us(launch.end_ps),
        sorted(spans, key=lambda x: x.start_us), recording.truncated, load,
    )  # fmt: skip
