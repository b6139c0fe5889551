"""Clusters: which CTAs belong together, and the barrier at which all of their warps meet."""

from gpusim.arch import Arch, schema
from gpusim.engine.core.faults import fault
from gpusim.engine.core.hooks import on_build, on_cta_start, on_team_start
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.state import PerCta, PerTeam, Rows
from gpusim.engine.core.storage import Storage
from gpusim.engine.sm import teams
from gpusim.engine.sm.clock import after
from gpusim.engine.sm.residents import NOBODY, Team, TeamState
from gpusim.engine.sm.teams import BLOCKED, value
from gpusim.rules.tma import copies

MAX_CLUSTER = 16

PEER_GONE = fault(
    "cluster", "the CTA of rank {value} has exited", "end the kernel with k.cluster_sync()"
)
_NO_SUCH_PEER = fault("cluster", "the cluster has no rank {value}", "launch with a larger cluster")
_WIDE_MASK = fault(*copies.MASK_FAULT)

for rule in copies.RULES:
    inlined(rule)


class Cluster:
    live_warps: int
    """Zero means that the row is free."""
    first_serial: int
    arrived: int
    """The warps that have arrived in the barrier's current phase."""
    phase: int
    released: int
    """When the warps of the last phase may go on."""


class Newest:
    cluster: int


class Clusters(teams.Teams):
    issue: schema.Issue
    clusters: PerCta[Cluster]
    newest: Newest
    cluster_of: PerCta[int]
    cluster_ctas: Rows[int]
    """The slot of each rank of each cluster."""
    arrived_for: PerTeam[int]
    """The phase that a team's arrival will begin, or 0 if it has not arrived."""


@on_build
def _build(storage: Storage, _: Arch) -> None:
    storage.allocate("cluster_ctas", len(storage["clusters"]) * MAX_CLUSTER)


@on_cta_start
def _join(g: Clusters, slot: int) -> None:
    """The CTAs of a cluster start one after another, in the order of their ranks."""
    cta = g.ctas[slot]
    launch = g.launches[cta.launch]
    rank = cta.index % launch.cluster
    if rank == 0:
        while g.clusters[g.newest.cluster].live_warps:
            g.newest.cluster = (g.newest.cluster + 1) % len(g.clusters)
        cluster = g.clusters[g.newest.cluster]
        cluster.live_warps = launch.warps * launch.cluster
        cluster.first_serial = cta.serial
        cluster.arrived = cluster.phase = 0
    g.cluster_of[slot] = g.newest.cluster
    g.cluster_ctas[g.newest.cluster * MAX_CLUSTER + rank] = slot


@on_team_start
def _forget_arrival(g: Clusters, index: int) -> None:
    g.arrived_for[index] = 0


@inlined
def _size(g: Clusters, team: Team) -> int:
    return g.launches[g.ctas[team.cta].launch].cluster


@compiled
def rank_of(g: Clusters, team: Team) -> int:
    return g.ctas[team.cta].index % _size(g, team)


@compiled
def peer(g: Clusters, team: Team, rank: int) -> int:
    """Return the slot of that rank in the team's cluster, or NOBODY once its CTA has exited."""
    cluster = g.cluster_of[team.cta]
    slot = g.cluster_ctas[cluster * MAX_CLUSTER + rank]
    other = g.ctas[slot]
    is_alive = other.live_warps > 0 and other.serial == g.clusters[cluster].first_serial + rank
    return slot if is_alive else NOBODY


@compiled
def target_of(g: Clusters, index: int) -> int:
    """Return the slot of the CTA that the current instruction goes to, or NOBODY on a fault."""
    team = g.teams[index]
    if not g.peers[team.pc].remote:
        return team.cta
    return slot_of(g, index, value(g, team, g.peers[team.pc].rank))


@compiled
def slot_of(g: Clusters, index: int, rank: int) -> int:
    """Return the slot of a rank in a team's cluster. If there is none, fault and return NOBODY."""
    team = g.teams[index]
    if not 0 <= rank < _size(g, team):
        teams.fail(g, _NO_SUCH_PEER, index, rank)
        return NOBODY
    slot = peer(g, team, rank)
    if slot == NOBODY:
        teams.fail(g, PEER_GONE, index, rank)
    return slot


@compiled
def can_reach(g: Clusters, index: int, ranks: int) -> bool:
    """Say whether every rank of a multicast mask is still running. If not, that is a fault."""
    team = g.teams[index]
    if not copies.is_legal_mask(ranks, _size(g, team)):
        teams.fail(g, _WIDE_MASK, index, ranks)
        return False
    for rank in range(_size(g, team)):
        if (ranks >> rank) & 1 and peer(g, team, rank) == NOBODY:
            teams.fail(g, PEER_GONE, index, rank)
            return False
    return True


@compiled
def arrive(g: Clusters, index: int, now: int) -> int:
    """Arrive at the cluster barrier, without waiting."""
    team = g.teams[index]
    cluster = g.clusters[g.cluster_of[team.cta]]
    cluster.arrived += team.warps
    g.arrived_for[index] = cluster.phase + 1
    _open_if_full(g, team, now)
    return after(g, team, now, g.code[team.pc].cycles)


@compiled
def wait(g: Clusters, index: int, now: int) -> int:
    """Wait until the phase in which the team arrived is over."""
    team = g.teams[index]
    cluster = g.clusters[g.cluster_of[team.cta]]
    if 0 < g.arrived_for[index] <= cluster.phase:
        g.arrived_for[index] = 0
        return max(now, cluster.released)
    team.state = TeamState.AT_CLUSTER
    return BLOCKED


@compiled
def leave(g: Clusters, index: int, now: int) -> None:
    """Stop counting on a team that exits."""
    team = g.teams[index]
    cluster = g.clusters[g.cluster_of[team.cta]]
    cluster.live_warps -= team.warps
    if g.arrived_for[index] > cluster.phase:
        cluster.arrived -= team.warps
    _open_if_full(g, team, now)


@compiled
def _open_if_full(g: Clusters, last: Team, now: int) -> None:
    cluster = g.clusters[g.cluster_of[last.cta]]
    if cluster.arrived == 0 or cluster.arrived < cluster.live_warps:
        return
    cluster.arrived = 0
    cluster.phase += 1
    cluster.released = after(g, last, now, g.issue.cluster_sync)
    for rank in range(_size(g, last)):
        slot = peer(g, last, rank)
        index = NOBODY if slot == NOBODY else g.ctas[slot].first_team
        while index != NOBODY:
            if g.teams[index].state == TeamState.AT_CLUSTER and g.arrived_for[index] > 0:
                g.arrived_for[index] = 0
                teams.release(g, index, cluster.released)
            index = g.teams[index].next_team
