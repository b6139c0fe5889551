"""Finds races, by comparing each access to shared or tensor memory with the earlier ones."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpusim.checker.order import agents
from gpusim.checker.order.agents import FENCED, Agent, Ends, Moment
from gpusim.checker.order.footprints import Footprint, overlap
from gpusim.checker.order.pipelining import Issued, why_unordered
from gpusim.checker.order.witness import Witnesses, action, barrier_name, told
from gpusim.trace.ops import effects
from gpusim.trace.ops.shapes import Mover

NO_STREAM = -1
RELEASE = "remove relaxed=True from the cluster barrier"

_WAITS = {
    agents.TCGEN05: "k.tcgen05_commit to an mbarrier, and wait for that very phase",
    agents.TMEM: "k.wait_for its token",
    agents.VM: "k.waitcnt(vm=n), where n loads at most follow it",
    agents.LDS: "k.waitcnt(lgkm=0)",
}


class Place(NamedTuple):
    """A stage of a buffer, an allocation of tensor memory, or the right to that allocation."""

    rank: int
    space: Literal["shared", "tmem", "lease"]
    name: str
    stage: int = 0


@dataclass(slots=True)
class Access:
    """One read or write of a place, which lasts from its moment until its `ends`."""

    moment: Moment
    footprint: Footprint
    offset: int
    writes: bool
    ends: Ends
    stream: int = NO_STREAM
    """The queue, if it is one in which an agent's accesses can keep their order."""
    mover: Mover | None = None
    """The unit that makes an access to shared memory."""
    use: effects.TmemUse | None = None
    """What an MMA, a copy, a load or a store does to tensor memory."""
    unwritten: bool = False
    """Whether nothing had been written there."""


class Memory:
    """The latest access of each kind to each place in a cluster."""

    def __init__(self, first_cta: int, found: Witnesses) -> None:
        self._first_cta = first_cta
        self._found = found
        self._history: dict[Place, dict[Hashable, Access]] = defaultdict(dict)

    def access(self, place: Place, new: Access) -> None:
        """Record an access, and report each earlier one that it races with."""
        agent = new.moment.agent
        op = new.moment.step.op
        start = new.offset + new.footprint.start
        end = new.offset + new.footprint.end
        by_proxy = new.mover in ("tma", "tensor cores")
        history = self._history[place]
        new.unwritten = True
        for old in history.values():
            if not (old.writes or new.writes):
                continue
            if old.offset + old.footprint.start >= end or old.offset + old.footprint.end <= start:
                continue
            new.unwritten &= not old.writes
            if not agent.follows(old.ends):
                self._report_race(place, old, new)
            elif by_proxy and _lacks_fence(old, agent):
                self._report_proxy(place, old, new)
            elif old.mover == "threads" and not agent.follows_read(old.moment):
                self._report_relaxed(place, old, new)
        history[agent.number, id(op), new.offset, new.footprint] = new  # it ends after its like

    def _report_race(self, place: Place, old: Access, new: Access) -> None:
        """Report accesses with no wait between them, unless they keep their order without one."""
        cause = ""
        if old.moment.agent is new.moment.agent and old.stream == new.stream != NO_STREAM:
            if not (overtaking := _overtaking(old, new)):
                return
            cause = f"; {overtaking}"
        if not (span := _contested(place, old, new)):
            return

        def explain() -> tuple[str, str]:
            where = self._where(place, *span)
            message = f"{_named(old)} is not ordered with {_named(new)}, {where}{cause}"
            return message, _fix(old, new)

        rule = "race.shared" if place.space == "shared" else "race.tmem"
        self._found.add(rule, [new.moment, old.moment], explain)

    def _report_proxy(self, place: Place, old: Access, new: Access) -> None:
        if not (span := _common(old, new, across_warps=False)):
            return

        def explain() -> tuple[str, str]:
            where = self._where(place, *span)
            message = f"no async proxy fence lies between {_named(old)} and {_named(new)}, {where}"
            return message, f"put k.fence() after {action(old.moment.step)}, before it signals"

        self._found.add("race.proxy", [new.moment, old.moment], explain)

    def _report_relaxed(self, place: Place, old: Access, new: Access) -> None:
        """It only warns, since a read whose value was used before the barrier is over anyway."""
        if not (span := _contested(place, old, new)):
            return

        def explain() -> tuple[str, str]:
            message = (
                f"only a relaxed barrier, which orders no accesses, lies between {_named(old)} and "
                f"{_named(new)}, {self._where(place, *span)}"
            )
            return message, RELEASE

        self._found.add("race.relaxed", [new.moment, old.moment], explain, "warning")

    def _where(self, place: Place, first: int, last: int) -> str:
        cta = f"in CTA {self._first_cta + place.rank}"
        if place.space == "shared":
            return f"on bytes {first:,} to {last:,} of {place.name}[{place.stage}] {cta}"
        return f"on columns {first} to {last} of {place.name} {cta}"


def _named(access: Access) -> str:
    if isinstance(access.moment.step.effect, effects.Lease):
        return f"the {told(access.moment)}"
    return f"the {'write' if access.writes else 'read'} by {told(access.moment)}"


def _overtaking(old: Access, new: Access) -> str | None:
    """Return why an agent's access may overtake an earlier one in the same queue, if it may.

    A warp's loads and stores of tensor memory keep their order, as PTX ISA 9.4 says.
    """
    if old.stream != agents.TCGEN05:
        return None
    assert old.use and new.use
    return why_unordered(
        Issued(old.moment, old.use, old.offset), Issued(new.moment, new.use, new.offset)
    )


def _common(old: Access, new: Access, across_warps: bool) -> tuple[int, int] | None:
    """Return the first and the last byte or column of a place that both accesses touch."""
    span = overlap(old.footprint, new.footprint, new.offset - old.offset, across_warps)
    return (old.offset + span[0], old.offset + span[1]) if span else None


def _contested(place: Place, old: Access, new: Access) -> tuple[int, int] | None:
    """Return what the accesses have in common, apart from what each warp keeps to itself."""
    first = old.moment.agent
    second = new.moment.agent
    siblings = first.sibling is second
    if place.space == "shared":
        by_own_lanes = old.moment.step.op is new.moment.step.op and old.offset == new.offset
        apart = siblings and by_own_lanes
    else:
        by_warps = old.stream == new.stream == agents.TMEM
        apart = by_warps and (siblings or first.quarters.isdisjoint(second.quarters))
    return None if apart else _common(old, new, siblings)


def _lacks_fence(access: Access, agent: Agent) -> bool:
    """Whether a thread's access lacks a proxy fence, as far as the agent knows.

    cp.async needs none: Triton puts none between it and wgmma.
    """
    moment = access.moment
    return access.mover == "threads" and bool(agent.clock[FENCED, moment.agent.number] <= moment.at)


def _fix(old: Access, new: Access) -> str:
    """Word the smallest change that orders two racing accesses."""
    if old.moment.agent.team == new.moment.agent.team:
        backwards = new.moment.at < old.moment.at
    else:  # a read of nothing has come too early
        backwards = old.unwritten and not old.writes
    old, new = (new, old) if backwards else (old, new)
    first = old.moment
    second = new.moment
    agent = second.agent
    before = f"before {action(second.step)}"
    if isinstance(copy := first.step.effect, effects.Deliver):
        return f"wait for that copy's phase of {barrier_name(first.step, copy.barrier)} {before}"
    row, _, count = old.ends[0][0]
    if row > FENCED and not first.agent.follows(old.ends):
        waiter = agent if agent.team == first.agent.team else first.agent
        return f"{before}, {waiter.team} must {_wait(waiter, row, count)}"
    if row == agents.VISIBLE and agent.follows([[first.mark]]):
        return f"a relaxed barrier publishes no writes: {RELEASE}"
    if first.agent.team == agent.team:
        return f"put k.sync() {before}"
    if first.agent.rank != agent.rank:
        return f"put k.cluster_sync() between them, or an mbarrier that is waited on {before}"
    sibling = first.agent.sibling
    if sibling and agent.clock[agents.ORDER, sibling.number] > first.at:
        return 'only one warp has signalled: arrive by="warp", or k.sync() before the arrival'
    ended = f"it has ended ({_wait(first.agent, row, count)})" if row > FENCED else "it"
    return f"arrive on an mbarrier after {ended}, and wait on that {before}"


def _wait(agent: Agent, queue: int, count: int) -> str:
    """Word the wait for the first `count` entries of one of the agent's queues."""
    if queue in _WAITS:
        return _WAITS[queue]
    name = next(name for name, row in agents.QUEUES.items() if row == queue)
    since = sum(issued >= count for issued in agent.groups[queue])
    call = f'k.wait_group("{name}"'
    return f"{call}, {since - 1}) or fewer" if since else f'k.commit("{name}") and {call})'
