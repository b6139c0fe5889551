"""Chooses SMs for the next CTAs: the least loaded, in the order that `gpc.dispatch` names."""

import numpy as np

from gpusim.arch import Arch, schema
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled
from gpusim.engine.core.state import PerGpc, PerSm
from gpusim.engine.core.storage import Storage
from gpusim.engine.sm.residents import NOBODY, Launch, Residents, Sm
from gpusim.rules.occupancy import SPARE_CLUSTER

_FULL = 1 << 30


class Placer:
    in_runs: bool
    """Whether consecutive CTAs go along one GPC, rather than round the GPCs."""
    fixed: bool
    """Whether a CTA's index names its GPC."""
    next_gpc: int


class SmRange:
    first: int
    end: int


class Placement(Residents):
    gpc: schema.Gpc
    smem: schema.Smem
    placer: Placer
    sm_ranges: PerGpc[SmRange]
    sm_order: PerSm[int]
    """The order in which equally loaded SMs get CTAs."""
    chosen: PerSm[int]


@on_build
def _build(storage: Storage, arch: Arch) -> None:
    in_runs = arch.gpc.dispatch == "runs"
    storage.set("placer", in_runs=in_runs, fixed=arch.gpc.dispatch == "fixed")
    ends = np.cumsum(arch.gpc_sizes)
    storage.set("sm_ranges", first=ends - arch.gpc_sizes, end=ends)

    spare = min(arch.gpc.spare_sms, arch.sm.count)
    rest = list(range(spare, arch.sm.count))
    if not in_runs:
        places = [place for size in arch.gpc_sizes for place in range(size)]
        # A GPC whose spare SMs went first starts again from its next one.
        turns = [place - spare if sm - place < spare else place for sm, place in enumerate(places)]
        rest.sort(key=turns.__getitem__)
    storage["sm_order"][:] = [*range(spare), *rest]


@compiled
def _load(g: Placement, sm: Sm, launch: Launch) -> int:
    """Return the SM's CTAs, or _FULL if it has no room for another of this launch."""
    fits = (
        sm.ctas < g.sm.max_ctas
        and sm.warps + launch.warps <= g.sm.max_warps
        and sm.registers + launch.registers <= g.sm.registers
        and sm.smem_bytes + launch.smem_bytes <= g.smem.size_bytes
    )
    return sm.ctas if fits else _FULL


@compiled
def choose_in_gpc(g: Placement, gpc: int, launch: Launch) -> int:
    """Return the GPC's least loaded SM, or NOBODY if all are full."""
    least = _FULL
    chosen = NOBODY
    for index in range(g.sm_ranges[gpc].first, g.sm_ranges[gpc].end):
        load = _load(g, g.sms[index], launch)
        if load < least:
            least = load
            chosen = index
    return chosen


@compiled
def choose_sms(g: Placement, launch: Launch) -> int:
    """List in `chosen` the least loaded SMs, the spare ones first. Returns how many to use."""
    least = _FULL - 1
    count = 0
    spare = 0
    for place in range(g.sm.count):
        index = g.sm_order[place]
        load = _load(g, g.sms[index], launch)
        if load < least:
            least = load
            count = spare = 0
        if load == least:
            g.chosen[count] = index
            count += 1
            spare += index < g.gpc.spare_sms
    wanted = min(count, launch.ctas - launch.started)
    if g.placer.in_runs:  # The last few CTAs are spread evenly, not packed into the first GPCs.
        for position in range(spare, wanted):
            spread = (position - spare) * (count - spare) // (wanted - spare)
            g.chosen[position] = g.chosen[spare + spread]
    return wanted


@compiled
def choose_cluster(g: Placement, launch: Launch) -> int:
    """List in `chosen` the SMs of one cluster, and return how many that is, or 0.

    They come from the next GPC in turn among those whose SMs are least loaded.
    """
    gpcs = len(g.sm_ranges)
    lowest_sm = g.gpc.spare_sms if launch.cluster > SPARE_CLUSTER else 0
    for most in range(g.sm.max_ctas):
        any_has_room = False
        for turn in range(gpcs):
            sms = g.sm_ranges[(g.placer.next_gpc + turn) % gpcs]
            count = free = 0
            for index in range(max(sms.first, lowest_sm), sms.end):
                load = _load(g, g.sms[index], launch)
                free += load < _FULL
                if load <= most:
                    g.chosen[count] = index
                    count += 1
            if count >= launch.cluster:
                g.placer.next_gpc += turn + 1
                return launch.cluster
            any_has_room |= free >= launch.cluster
        if not any_has_room:
            break
    return 0
