"""Who holds tensor memory, and whether a request can always be granted."""

from collections import defaultdict

from gpusim.arch import Arch
from gpusim.checker.order.agents import Moment
from gpusim.rules.occupancy import occupancy
from gpusim.rules.tmem import granted
from gpusim.trace import Trace


class Leases:
    """The allocations of tensor memory that the CTAs of a cluster hold."""

    def __init__(self, trace: Trace, arch: Arch) -> None:
        self._trace = trace
        self._arch = arch
        threads = trace.warps * arch.sm.warp_size
        self._resident = occupancy(arch, threads, trace.registers, trace.shared_bytes).ctas
        self.held: dict[int, dict[str, Moment]] = defaultdict(dict)
        """Each rank's allocations, and when it took them."""

    def refusal(self, rank: int, name: str) -> str | None:
        """Return why a request may never be granted, or None if it always is.

        It assumes the worst: that every CTA on the SM holds what this one does.
        """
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
        return f"it asks for {wanted} columns, while {holders} {held} of the {columns}"
