"""The SM clock. Each GPC slows while it does tensor work; all sink under sustained load."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from gpusim.arch.schema import SECTOR_BYTES
from gpusim.engine.native import compiled

if TYPE_CHECKING:
    from gpusim.engine.gpc import Gpc
    from gpusim.engine.state import Gpu

TICK = 500_000
"""The regulator is stepped this often: well inside its time constants."""
LOWEST_DROOP = 0.25


class Regulator:
    last_tick: int
    load: float
    tensor_time: int
    l2_sectors: int
    hbm_sectors: int
    """The work since the last tick."""


@compiled
def retune(g: Gpu, gpc: Gpc, now: int) -> None:
    """Count the GPC's cycles up to now, and set its period from here on."""
    clock = g.clock
    if gpc.period > 0:
        gpc.cycles += (now - gpc.counted) / gpc.period
    gpc.counted = now
    droop = 1 - clock.droop_slope * max(g.regulator.load - clock.droop_knee, 0.0)
    mhz = clock.max_mhz * max(droop, LOWEST_DROOP)
    if now < gpc.tensor_until:
        mhz *= clock.tensor_ratio
    gpc.period = 1e6 / (clock.pinned_mhz if clock.pinned_mhz > 0 else mhz)


@compiled
def note_tensor_work(g: Gpu, gpc: Gpc, now: int, cycles: float) -> None:
    idle = gpc.tensor_until <= now
    work = int(cycles * gpc.period)
    gpc.tensor_until = max(gpc.tensor_until, now + work + int(g.clock.tensor_hold_ns * 1e3))
    g.regulator.tensor_time += work
    if idle:
        retune(g, gpc, now)


@compiled
def tick(g: Gpu, now: int) -> None:
    state = g.regulator
    clock = g.clock
    span = now - state.last_tick
    traffic = clock.l2_load * state.l2_sectors + clock.hbm_load * state.hbm_sectors
    load = (state.tensor_time / g.sm.count + traffic * SECTOR_BYTES) / span  # B/ps is TB/s
    state.load = load + (state.load - load) * math.exp(
        -span * (1 + g.skipper.stretch) / (clock.droop_time_ns * 1e3)
    )
    state.last_tick = now
    state.tensor_time = state.l2_sectors = state.hbm_sectors = 0
    for index in range(g.sizes.gpcs):
        retune(g, g.gpcs[index], now)
