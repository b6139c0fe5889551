"""What an op reaches: which CTAs, which bytes and columns, and whether they are still there."""

from collections.abc import Hashable

from gpusim.checker.order.agents import ORDER, Agent, Ends, Moment
from gpusim.checker.order.footprints import run_of
from gpusim.checker.order.leases import Leases, Refusal
from gpusim.checker.order.races import NO_STREAM, RELEASE, Access, Memory, Place
from gpusim.checker.order.steps import Script
from gpusim.checker.order.witness import Witnesses, told
from gpusim.rules.tma.copies import is_legal_mask, lies_within
from gpusim.trace import ops
from gpusim.trace.ops import effects

_FIXES = {
    "out-of-bounds": "wrap the index, or declare more",
    "cluster": "address ranks of the cluster, and let even ones lead pairs",
    "tmem.allocation": "allocate it once, put a barrier after that, and free it once at the end",
}


class Fault(Exception):
    """The run cannot go on; a finding has said why."""


class Reach:
    """Checks the CTAs and the memory that each step addresses, and hands it on for races."""

    def __init__(
        self, script: Script, agents: list[Agent], first_cta: int, found: Witnesses
    ) -> None:
        self._trace = script.trace
        self._footprints = script.footprints
        self._agents = agents
        self._first_cta = first_cta
        self._found = found
        self._memory = Memory(first_cta, found)
        self._leases = Leases(script.trace, script.arch)
        self._addressed: dict[Hashable, tuple[Moment, int, Ends]] = {}

    def require(self, agent: Agent, holds: bool, cause: str, rule: str = "out-of-bounds") -> None:
        """Unless the condition holds, report the agent's current step and raise Fault."""
        if not holds:
            moment = agent.now()
            self._found.add(rule, [moment], lambda: (f"{told(moment)}: {cause}", _FIXES[rule]))
            raise Fault

    def rank(self, agent: Agent, cta: int) -> int:
        """Return the rank that an op's `cta` operand means."""
        if cta == ops.OWN_CTA:
            return agent.rank
        self.require(agent, 0 <= cta < self._trace.cluster, f"there is no rank {cta}", "cluster")
        return cta

    def ranks(self, agent: Agent, mask: int) -> list[int]:
        """Return the ranks that a multicast mask means."""
        size = self._trace.cluster
        legal = is_legal_mask(mask, size)
        self.require(agent, legal, f"the mask {mask:#b} leaves the cluster", "cluster")
        return [rank for rank in range(size) if mask >> rank & 1] or [agent.rank]

    def pair(self, agent: Agent) -> list[int]:
        """Return the ranks of the CTA pair that the agent's CTA must lead."""
        self.require(agent, agent.rank % 2 == 0, "its rank leads no pair", "cluster")
        return [agent.rank, agent.rank + 1]

    def shared(
        self, agent: Agent, rank: int, use: effects.SharedUse, ends: Ends, stream: int = NO_STREAM
    ) -> None:
        """Record a use of a rank's shared memory, which lasts until `ends`."""
        step = agent.step
        buffer = self._trace.buffers[use.slot.buffer]
        stage = step[use.slot.stage]
        offset = step[use.slot.offset]
        mover = use.shape.mover
        footprint = self._footprints.of(use, step.__getitem__)
        # The tensor cores' footprints are only estimates, so just their start is checked.
        size = 1 if mover == "tensor cores" else footprint.end
        inside = 0 <= stage < buffer.stages and lies_within(offset, size, buffer.stage_bytes)
        self.require(agent, inside, f"from byte {offset:,} it leaves the buffer")
        if footprint.one_warp and not agent.leads:
            return
        access = Access(agent.now(), footprint, offset, use.writes, ends, stream, mover)
        self._memory.access(Place(rank, "shared", use.slot.buffer, stage), access)
        if rank != agent.rank or mover == "tma":
            self.address(agent, rank, ends)

    def tmem(self, agent: Agent, rank: int, use: effects.TmemUse, ends: Ends, stream: int) -> None:
        """Record a use of a rank's tensor memory, which lasts until `ends`."""
        columns = use.columns
        name = columns.allocation
        first = agent.step[columns.first]
        inside = 0 <= first <= self._trace.tmem[name] - columns.count
        self.require(agent, inside, f"from column {first} it leaves its allocation")
        access = Access(
            agent.now(), run_of(columns.count), first, use.writes, ends, stream, use=use
        )
        self._memory.access(Place(rank, "tmem", name), access)
        self._require_held(agent, rank, name)

    def lease(self, agent: Agent, lease: effects.Lease) -> Refusal | None:
        """Take or free tensor memory. Returns why that must wait, if it must.

        Both count as writes of every column. Freeing for a pair needs the peer's lease too.
        """
        name = lease.allocation
        held = self._leases.held[agent.rank]
        moment = agent.now()
        if lease.takes:
            self.require(agent, name not in held, "the CTA holds it already", "tmem.allocation")
        if refusal := self._leases.refusal(moment, lease):
            return refusal
        access = Access(moment, run_of(self._trace.tmem[name]), 0, True, [[agent.mark()]])
        self._memory.access(Place(agent.rank, "tmem", name), access)
        if lease.pair:
            rank = agent.rank if lease.takes else agent.rank ^ 1
            of_lease = Access(moment, access.footprint, 0, lease.takes, access.ends)
            self._memory.access(Place(rank, "lease", name), of_lease)
        if lease.takes:
            held[name] = moment
        else:
            self._require_held(agent, agent.rank, name)
            held.pop(name, None)
        return None

    def _require_held(self, agent: Agent, rank: int, name: str) -> None:
        if name not in self._leases.held[rank]:
            moment = agent.now()
            rule = "tmem.allocation"
            cause = f"can come while CTA {self._first_cta + rank} does not hold it"
            self._found.add(rule, [moment], lambda: (f"{told(moment)} {cause}", _FIXES[rule]))

    def address(self, agent: Agent, rank: int, ends: Ends) -> None:
        """Note that the current step needs that CTA to have started, and to stay until `ends`."""
        moment = agent.now()
        step = agent.step
        key = (agent.number, id(step.op), rank, *step.values.values())
        first = key not in self._addressed
        self._addressed[key] = (moment, rank, ends)  # it ends after its like
        started = (agent.clock[ORDER, x.number] for x in self._agents if x.rank == rank)
        if first and rank != agent.rank and not any(started):
            message = f"{told(moment)} can come before CTA {self._first_cta + rank} has started"
            fix = "begin the kernel with k.cluster_sync()"
            self._found.add("race.start", [moment], lambda: (message, fix), "warning")

    def check_exits(self) -> None:
        """Report the CTAs that can exit while they are addressed, or hold tensor memory."""
        for moment, rank, ends in self._addressed.values():
            staying = [x for x in self._agents if x.rank == rank and x.follows(ends)]
            if not staying:
                self._report_exit(moment, rank)
            elif moment.step.traits.lane_accesses and not any(
                agent.follows_read(moment) for agent in staying
            ):
                self._report_relaxed_exit(moment, rank)
        for held in self._leases.held.values():
            for allocation in held.values():
                self._report_leak(allocation)

    def _report_exit(self, moment: Moment, rank: int) -> None:
        message = f"CTA {self._first_cta + rank} can exit before {told(moment)} is done with it"
        fix = "end the kernel with k.cluster_sync()"
        if wait := _wait_for_copy(moment.step.effect):
            then = f", then {fix}" if self._trace.cluster > 1 else ""
            fix = f"before the end, {wait}{then}"
        self._found.add("race.exit", [moment], lambda: (message, fix))

    def _report_relaxed_exit(self, moment: Moment, rank: int) -> None:
        message = (
            f"only a relaxed barrier, which orders no accesses, lies between {told(moment)} and "
            f"the exit of CTA {self._first_cta + rank}, whose memory it reads"
        )
        self._found.add("race.relaxed", [moment], lambda: (message, RELEASE), "warning")

    def _report_leak(self, allocation: Moment) -> None:
        message = f"the CTA exits while it holds what {told(allocation)} took"
        self._found.add("tmem.allocation", [allocation], lambda: (message, "end with k.tmem_free"))


def _wait_for_copy(effect: effects.Effect) -> str | None:
    """Say how to wait for a TMA copy, if the effect is that of one."""
    if isinstance(effect, effects.Deliver):
        return "wait on its barrier"
    if isinstance(effect, effects.Access) and effect.queue == "bulk":
        return 'k.commit it, and k.wait_group("bulk", read=True)'
    return None
