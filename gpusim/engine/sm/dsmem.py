"""Distributed shared memory: the network between the SMs of a cluster."""

from gpusim.arch import schema
from gpusim.engine.core.native import compiled
from gpusim.engine.core.state import Tallies
from gpusim.engine.program.instructions import Direction
from gpusim.engine.sm import clusters, pipes
from gpusim.engine.sm.clock import after, period_of
from gpusim.engine.sm.residents import NOBODY, Team
from gpusim.engine.sm.teams import BLOCKED, tally_row


class Tally:
    peer_bytes: int


class Dsmem(pipes.Pipes, clusters.Clusters):
    gpc: schema.Gpc
    smem: schema.Smem
    dsmem_tallies: Tallies[Tally]


@compiled
def send(g: Dsmem, team: Team, source: int, size_bytes: int, tally: int, now: int) -> int:
    """Return when bytes that leave SM `source` for another of its cluster have arrived."""
    g.dsmem_tallies[tally].peer_bytes += size_bytes
    link = g.pipes[source]
    link.outbound = after(g, team, max(link.outbound, now), size_bytes / g.gpc.peer_bytes)
    return after(g, team, link.outbound, g.gpc.peer_latency)


@compiled
def access(g: Dsmem, index: int, now: int) -> int:
    """Load from or store to a peer. It takes the peer's banks, and the network one way or both."""
    team = g.teams[index]
    slot = clusters.target_of(g, index)
    if slot == NOBODY:
        return BLOCKED
    peer = g.ctas[slot].sm
    transfer = g.transfers[team.pc]
    loads = transfer.direction == Direction.READ
    served = pipes.book_port(g, peer, now, g.demands[team.pc].port * period_of(g, team))
    arrived = send(g, team, peer if loads else team.sm, transfer.row_bytes, tally_row(team), now)
    asking = g.gpc.peer_latency + g.smem.latency if loads else 0.0
    return after(g, team, max(served, arrived), asking)
