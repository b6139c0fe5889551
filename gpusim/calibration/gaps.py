"""Finds where a measurement and its simulation differ, and the likely reason."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from gpusim.arch.counters import TIME
from gpusim.calibration.local_memory import local_memory
from gpusim.calibration.metrics import (
    CLOCK,
    CYCLES,
    DELIVERED,
    HBM_READ,
    HBM_WRITTEN,
    L2_READS,
    L2_WRITES,
    LOCAL_LOADS,
    LOCAL_STORES,
    METRICS,
    TENSOR,
)

FAR = 2.5
"""Traffic of this many times the simulated is beyond 64-byte DRAM accesses and the model's error.
"""
FAR_BELOW = 8
"""The same limit for less traffic. It is wider, as caches and merging do save that much."""

_SOURCES = {
    HBM_WRITTEN: (L2_WRITES,),
    HBM_READ: (L2_READS, DELIVERED),
    L2_READS: (DELIVERED,),
    L2_WRITES: (),
    DELIVERED: (),
    LOCAL_STORES: (),
    LOCAL_LOADS: (),
}
"""What feeds each kind of traffic. However poor a cache, it passes on no more than that."""
_EFFECTS = (TIME, CYCLES, TENSOR)
"""These follow from the others, so they are blamed last."""


@dataclass(frozen=True)
class Gap:
    """A metric whose measured and simulated values differ by more than its tolerance."""

    metric: str
    measured: float
    simulated: float
    cause: str
    foreign: bool
    """Whether it is traffic that no GPU parameter explains, so that the workload is wrong."""


def gaps(measured: Mapping[str, float], simulated: Mapping[str, float]) -> list[Gap]:
    """Return every difference beyond its tolerance, the most telling first."""
    found = []
    for name, metric in METRICS.items():
        real = measured.get(name)
        ours = simulated_value(simulated, name)
        if real is None or ours is None or not abs(real - ours) > metric.floor:
            continue
        if _ratio(real, ours) > 1 + metric.tolerance:
            foreign = name in _SOURCES and _is_foreign(name, real, ours, simulated)
            found.append(Gap(name, real, ours, _cause(name, real, ours, measured), foreign))
    return sorted(found, key=rank, reverse=True)


def unexplained(measured: Mapping[str, float], simulated: Mapping[str, float]) -> str | None:
    """Return why no GPU parameter should be fitted to this launch, or None if one may be."""
    gap = next((gap for gap in gaps(measured, simulated) if gap.foreign), None)
    if gap is None:
        return None
    metric = METRICS[gap.metric]
    real, ours = (f"{x * metric.bytes / 1e6:,.1f} MB" for x in (gap.measured, gap.simulated))
    if gap.metric == HBM_WRITTEN and L2_WRITES in simulated:
        ours += f", of {_bytes(simulated, L2_WRITES) / 1e6:,.1f} MB that the workload stores"
    return f"{metric.label}: {real} measured against {ours}. Likely cause: {gap.cause}"


def simulated_value(simulated: Mapping[str, float], name: str) -> float | None:
    """Return a simulated counter, or None. Absent counters of local memory mean 0."""
    return simulated.get(name, 0 if name in (LOCAL_LOADS, LOCAL_STORES) else None)


def _bytes(counters: Mapping[str, float], name: str) -> float:
    return counters.get(name, 0) * METRICS[name].bytes


def _ratio(a: float, b: float) -> float:
    return max(a, b) / min(a, b) if min(a, b) > 0 else math.inf


def _is_foreign(name: str, real: float, ours: float, simulated: Mapping[str, float]) -> bool:
    if real < ours:
        return _ratio(real, ours) > (FAR_BELOW if _SOURCES[name] else FAR)
    most = max(_bytes(simulated, source) for source in (name, *_SOURCES[name]))
    return real * METRICS[name].bytes > FAR * most


def _cause(name: str, real: float, ours: float, measured: Mapping[str, float]) -> str:
    metric = METRICS[name]
    local = local_memory(measured)
    cause = metric.more if real > ours else metric.less
    if name == CLOCK:
        return f"{cause}{real / 1e6:.0f}"
    if real > ours and local.used and name in (*_SOURCES, TIME, CYCLES):
        return local.explanation
    if name in (HBM_WRITTEN, L2_WRITES) and real > FAR * ours:  # the usual sign of spills
        return f"{cause}; {local.explanation}" if local.use == "none" else local.explanation
    return cause


def rank(gap: Gap) -> tuple[bool, bool, float]:
    """Return a key that grows with how telling a gap is.

    Foreign traffic ranks highest, from HBM inwards. The rest rank by how many tolerances they are
    off.
    """
    metric = METRICS[gap.metric]
    if gap.foreign:
        return True, True, -list(_SOURCES).index(gap.metric)
    ratio = _ratio(gap.measured + metric.floor, gap.simulated + metric.floor)
    return False, gap.metric not in _EFFECTS, math.log(ratio) / math.log1p(metric.tolerance)
