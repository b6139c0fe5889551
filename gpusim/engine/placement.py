"""Which SMs the next CTAs go to: the least loaded, in the order that `gpc.dispatch` names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch
from gpusim.engine.memory import Memory
from gpusim.engine.native import compiled
from gpusim.engine.records import Launch, Sm
from gpusim.rules.occupancy import SPARE_CLUSTER

if TYPE_CHECKING:
    from gpusim.engine.gpc import Gpc
    from gpusim.engine.state import Gpu

FULL = 1 << 30
NOWHERE = -1


class Placer:
    in_runs: int
    fixed: int
    next_gpc: int


def build(memory: Memory, arch: Arch) -> None:
    in_runs = arch.gpc.dispatch == "runs"
    spare = min(arch.gpc.spare_sms, arch.sm.count)
    places = [place for size in arch.gpc_sizes for place in range(size)]
    rest = range(spare, arch.sm.count)
    # A GPC whose spare SMs went first starts again from its next one.
    turn = [place - spare * (sm - place < spare) for sm, place in enumerate(places)]
    memory.set("placer", in_runs=in_runs, fixed=arch.gpc.dispatch == "fixed")
    memory.allocate("chosen", arch.sm.count)
    memory.allocate("sm_order", arch.sm.count)[:] = [
        *range(spare),
        *(rest if in_runs else sorted(rest, key=turn.__getitem__)),
    ]


@compiled
def _load(g: Gpu, sm: Sm, launch: Launch) -> int:
    """The SM's CTAs, or FULL if it has no room for another of this launch."""
    fits = (
        sm.ctas < g.sm.max_ctas
        and sm.warps + launch.warps <= g.sm.max_warps
        and sm.registers + launch.registers <= g.sm.registers
        and sm.smem_bytes + launch.smem_bytes <= g.smem.size_bytes
    )
    return sm.ctas if fits else FULL


@compiled
def choose_in_gpc(g: Gpu, group: Gpc, launch: Launch) -> int:
    least = FULL
    chosen = NOWHERE
    for index in range(group.first_sm, group.first_sm + group.sms):
        load = _load(g, g.sms[index], launch)
        if load < least:
            least = load
            chosen = index
    return chosen


@compiled
def choose_sms(g: Gpu, launch: Launch) -> int:
    """List the least loaded SMs in `g.chosen`, the spare ones first. Runs are spread evenly."""
    least = FULL - 1
    count = 0
    spare = 0
    for place in range(g.sm.count):
        index = g.sm_order[place]
        load = _load(g, g.sms[index], launch)
        if load < least:
            least = load
            count = 0
            spare = 0
        if load == least:
            g.chosen[count] = index
            count = count + 1
            spare = spare + (index < g.gpc.spare_sms)
    wanted = min(count, launch.ctas - launch.started)
    for position in range(spare, wanted if g.placer.in_runs else 0):
        g.chosen[position] = g.chosen[
            spare + (position - spare) * (count - spare) // (wanted - spare)
        ]
    return wanted


@compiled
def choose_cluster(g: Gpu, launch: Launch) -> int:
    """List SMs for one cluster, from the next GPC among those whose SMs are least loaded."""
    state = g.placer
    for most in range(g.sm.max_ctas):
        roomy = False
        for turn in range(g.sizes.gpcs):
            group = g.gpcs[(state.next_gpc + turn) % g.sizes.gpcs]
            first = max(group.first_sm, g.gpc.spare_sms if launch.cluster > SPARE_CLUSTER else 0)
            count = free = 0
            for index in range(first, group.first_sm + group.sms):
                load = _load(g, g.sms[index], launch)
                free += load < FULL
                if load <= most:
                    g.chosen[count] = index
                    count += 1
            if count >= launch.cluster:
                state.next_gpc += turn + 1
                return launch.cluster
            roomy |= free >= launch.cluster
        if not roomy:
            break
    return 0
