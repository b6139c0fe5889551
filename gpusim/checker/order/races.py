"""Finds races, by comparing each access to shared or tensor memory with the earlier ones."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpusim.checker.order import agents
from gpusim.checker.order.agents import FENCED, Agent, Ends, Moment
from gpusim.checker.order.footprints import Footprint, overlap
from gpusim.checker.order.witness import Witnesses, action, barrier_name, told
from gpusim.trace.ops import effects
from gpusim.trace.ops.shapes import Mover

NO_STREAM = -1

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
    """The queue, if it is one in which an agent's accesses keep their order."""
    mover: Mover | None = None
    """The unit that makes an access to shared memory."""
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
            if old.moment.agent is agent and old.stream == new.stream != NO_STREAM:
                continue
            if not agent.follows(old.ends):
                self._report(place, old, new, fenced=True)
            elif by_proxy and _lacks_fence(old, agent):
                self._report(place, old, new, fenced=False)
        history[agent.number, id(op), new.offset, new.footprint] = new  # it ends after its like

    def _report(self, place: Place, old: Access, new: Access, fenced: bool) -> None:
        shift = new.offset - old.offset
        siblings = old.moment.agent.sibling is new.moment.agent
        if siblings and fenced and _by_own_lanes(place, old, new):
            return
        if not (span := overlap(old.footprint, new.footprint, shift, siblings and fenced)):
            return

        def explain() -> tuple[str, str]:
            where = self._where(place, *(old.offset + x for x in span))
            first, second = (f"{_kind(x)}{told(x.moment)}" for x in (old, new))
            if not fenced:
                message = f"no async proxy fence lies between the {first} and the {second}, {where}"
                return message, f"put k.fence() after {action(old.moment.step)}, before it signals"
            return f"the {first} is not ordered with the {second}, {where}", _fix(old, new)

        rule = "race.shared" if place.space == "shared" else "race.tmem"
        self._found.add(rule if fenced else "race.proxy", [new.moment, old.moment], explain)

    def _where(self, place: Place, first: int, last: int) -> str:
        cta = f"in CTA {self._first_cta + place.rank}"
        if place.space == "shared":
            return f"on bytes {first:,} to {last:,} of {place.name}[{place.stage}] {cta}"
        return f"on columns {first} to {last} of {place.name} {cta}"


def _kind(access: Access) -> str:
    if isinstance(access.moment.step.effect, effects.Lease):
        return ""
    return "write by " if access.writes else "read by "


def _lacks_fence(access: Access, agent: Agent) -> bool:
    """Whether a thread's access lacks a proxy fence, as far as the agent knows.

    cp.async needs none: Triton puts none between it and wgmma.
    """
    moment = access.moment
    return access.mover == "threads" and bool(agent.clock[FENCED, moment.agent.number] <= moment.at)


def _by_own_lanes(place: Place, old: Access, new: Access) -> bool:
    """Whether a team's warps each keep to their own part in both accesses."""
    if place.space == "shared":
        return old.moment.step.op is new.moment.step.op and old.offset == new.offset
    return old.stream == new.stream == agents.TMEM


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
        return "a relaxed barrier publishes no writes: use k.cluster_sync() or k.sync()"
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
