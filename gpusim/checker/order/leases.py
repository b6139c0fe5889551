"""Who holds tensor memory, and whether a request can always be granted."""

from collections import defaultdict
from typing import NamedTuple

from gpusim.arch import Arch
from gpusim.checker.order.agents import Mark, Moment
from gpusim.rules.occupancy import occupancy
from gpusim.rules.tmem import granted
from gpusim.trace import Trace
from gpusim.trace.ops.effects import Lease


class Refusal(NamedTuple):
    """Why taking or freeing tensor memory may wait for ever, and the fix."""

    cause: str
    fix: str


class Leases:
    """The allocations of tensor memory that the CTAs of a cluster hold."""

    def __init__(self, trace: Trace, arch: Arch) -> None:
        self._trace = trace
        self._arch = arch
        threads = trace.warps * arch.sm.warp_size
        self._resident = occupancy(arch, threads, trace.registers, trace.shared_bytes).ctas
        self.held: dict[int, dict[str, Moment]] = defaultdict(dict)
        """Each rank's allocations, and when it took them."""
        self._asked: dict[tuple[int, str, bool], set[Mark]] = defaultdict(set)
        """The steps at which each rank has come to take, or to free, an allocation of its pair."""

    def refusal(self, moment: Moment, lease: Lease) -> Refusal | None:
        """Note a request, and return why it may not be granted yet, or None if it always is."""
        lacking = self._lack_of_peer(moment, lease) if lease.pair else None
        if lease.takes and not lacking:
            return self._lack_of_room(moment.agent.rank, lease.allocation)
        return lacking

    def _lack_of_peer(self, moment: Moment, lease: Lease) -> Refusal | None:
        """The first CTA of a pair may wait for the second. It need not, so that orders nothing."""
        rank = moment.agent.rank
        own, peers = (self._asked[x, lease.allocation, lease.takes] for x in (rank, rank ^ 1))
        own.add(moment.mark)
        if len(peers) >= len(own):
            return None
        cause = f"with pair=True it needs a warp of rank {rank ^ 1} too, which does not come to it"
        return Refusal(cause, "do it in both CTAs of the pair, on the same side of each barrier")

    def _lack_of_room(self, rank: int, name: str) -> Refusal | None:
        """It assumes the worst: that every CTA on the SM holds what this one does."""
        trace = self._trace
        columns = self._arch.sm.tmem_columns
        held = sum(granted(trace.tmem[x]) for x in self.held[rank])
        wanted = granted(trace.tmem[name])
        if not held:
            return None
        ctas = max(min(self._resident, trace.ctas, columns // held), 1)
        if ctas * held + wanted <= columns:
            return None
        holders = f"{ctas} CTAs on its SM can each hold" if ctas > 1 else "its CTA holds"
        cause = f"it asks for {wanted} columns, while {holders} {held} of the {columns}"
        return Refusal(cause, "allocate everything at once, or free some first")
