"""The SMs' clock. Each GPC slows while it does tensor work, and all sink under sustained load."""

import math

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch, schema
from gpusim.arch.schema import SECTOR_BYTES
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import PerGpc
from gpusim.engine.core.storage import Storage
from gpusim.engine.memory.hbm import Hbm
from gpusim.engine.sm.residents import Residents, Team

TICK = 500_000
"""The regulator is stepped this often, in picoseconds, which is well inside its time constants."""
LOWEST_DROOP = 0.25


class GpcClock:
    period: float
    cycles: float
    """The cycles that it had made by the time `counted`."""
    counted: int
    tensor_until: int
    """It runs at the slower rate of tensor work until this time."""


class Work:
    """Running totals of what loads the chip."""

    tensor_time: int
    l2_sectors: int


class Regulator:
    last_tick: int
    load: float
    tensor_time: int
    l2_sectors: int
    hbm_sectors: int
    """The three totals as they were at the last tick."""


class Clocks(Residents, Hbm):
    clock: schema.Clock
    gpc_clocks: PerGpc[GpcClock]
    work: Work
    regulator: Regulator


@on_build
def _build(storage: Storage, arch: Arch) -> None:
    storage.set("gpc_clocks", period=1e6 / (arch.clock.pinned_mhz or arch.clock.max_mhz))


def cycles_so_far(storage: Storage, now: int) -> NDArray[np.float64]:
    """Return the cycles that each GPC has made."""
    clocks = storage["gpc_clocks"]
    return np.asarray(clocks["cycles"] + (now - clocks["counted"]) / clocks["period"])


@inlined
def period_of(g: Clocks, team: Team) -> float:
    return g.gpc_clocks[team.gpc].period


@inlined
def after(g: Clocks, team: Team, time: int, cycles: float) -> int:
    """Return the time that is so many of the team's cycles after `time`."""
    return time + int(cycles * period_of(g, team))


@compiled
def note_tensor_work(g: Clocks, team: Team, now: int, cycles: float) -> None:
    """Slow the team's GPC down until a while after this work."""
    gpc = g.gpc_clocks[team.gpc]
    was_idle = gpc.tensor_until <= now
    work = int(cycles * gpc.period)
    gpc.tensor_until = max(gpc.tensor_until, now + work + int(g.clock.tensor_hold_ns * 1e3))
    g.work.tensor_time += work
    if was_idle:
        _retune(g, gpc, now)


@compiled
def tick(g: Clocks, now: int, time_scale: float) -> None:
    """Let the chip's load follow the work since the last tick, and set each GPC's period.

    Each picosecond since then stands for `time_scale` real ones.
    """
    state = g.regulator
    clock = g.clock
    span = now - state.last_tick
    tensor_time = g.work.tensor_time - state.tensor_time
    l2_sectors = g.work.l2_sectors - state.l2_sectors
    hbm_sectors = g.dram.moved - state.hbm_sectors
    traffic = clock.l2_load * l2_sectors + clock.hbm_load * hbm_sectors
    load = (tensor_time / g.sm.count + traffic * SECTOR_BYTES) / span  # B/ps is TB/s.
    remembered = math.exp(-span * time_scale / (clock.droop_time_ns * 1e3))
    state.load = load + (state.load - load) * remembered
    state.last_tick = now
    state.tensor_time += tensor_time
    state.l2_sectors += l2_sectors
    state.hbm_sectors += hbm_sectors
    for index in range(len(g.gpc_clocks)):
        _retune(g, g.gpc_clocks[index], now)


@compiled
def _retune(g: Clocks, gpc: GpcClock, now: int) -> None:
    """Count the GPC's cycles up to now, and set its period from here on."""
    clock = g.clock
    gpc.cycles += (now - gpc.counted) / gpc.period
    gpc.counted = now
    droop = 1 - clock.droop_slope * max(g.regulator.load - clock.droop_knee, 0.0)
    mhz = clock.max_mhz * max(droop, LOWEST_DROOP)
    if now < gpc.tensor_until:
        mhz *= clock.tensor_ratio
    gpc.period = 1e6 / (clock.pinned_mhz if clock.pinned_mhz > 0 else mhz)
