"""Runs the warps of one cluster without time, applying the effect of each step."""

from collections import deque
from collections.abc import Hashable, Iterator
from typing import assert_never

import numpy as np

from gpusim.checker.order import agents, deadlocks, queues
from gpusim.checker.order.agents import ORDER, QUEUES, Agent, Ends
from gpusim.checker.order.deadlocks import Obstacle
from gpusim.checker.order.meetings import Meeting, Round
from gpusim.checker.order.phases import Barrier, Signal
from gpusim.checker.order.races import NO_STREAM
from gpusim.checker.order.reach import Fault, Reach
from gpusim.checker.order.steps import Script, warps_apart
from gpusim.checker.order.witness import Witnesses
from gpusim.rules import mbarrier
from gpusim.rules.tmem import quarter_of
from gpusim.trace import ops
from gpusim.trace.ops import effects, shapes


class Run:
    """One schedule of one cluster. Its teams take at most about `most` steps between them."""

    def __init__(self, script: Script, cluster: int, found: Witnesses, most: int) -> None:
        self._script = script
        self._trace = script.trace
        self._found = found
        self._first_cta = cluster * script.trace.cluster
        self._agents = self._start(script, most)
        self.length = sum(len(agent.steps) for agent in self._agents)
        self._whole = self.length <= most
        self._blank = self._agents[0].clock
        self._reach = Reach(script, self._agents, self._first_cta, found)
        self._barriers: dict[Hashable, Barrier] = {}
        self._meetings: dict[Hashable, Meeting] = {}
        self._named_rounds: dict[Agent, Round] = {}
        self._cluster_rounds: dict[Agent, Round] = {}
        self._in_flight: deque[tuple[Barrier, Signal]] = deque()
        self._eagerly = False

    def _start(self, script: Script, most: int) -> list[Agent]:
        trace = self._trace
        started = list[Agent]()
        count = trace.cluster * sum(x.teams * len(warps_apart(x)) for x in trace.roles.values())
        blank = np.zeros((agents.ROWS, count), np.int32)
        for rank, name, number, first_warp in self._members():
            role = trace.roles[name]
            cta = self._first_cta + rank
            steps = script.steps(cta, name, number, most)
            sizes = warps_apart(role)
            most = max(most - len(steps), 0)
            team = f"CTA {cta} {name} {number}" if role.teams > 1 else f"CTA {cta} {name}"
            parts = [", warp 0", ", other warps"] if len(sizes) > 1 else [""]
            quarters = frozenset(map(quarter_of, range(first_warp, first_warp + role.team)))
            for warps, part in zip(sizes, parts, strict=True):
                leads = part == parts[0]
                started.append(
                    Agent(
                        len(started), rank, team, part, warps, leads, steps, blank, number, quarters
                    )
                )
            if len(sizes) > 1:
                started[-1].sibling = started[-2]
                started[-2].sibling = started[-1]
        return started

    def _members(self) -> Iterator[tuple[int, str, int, int]]:
        """Yield each team's rank, role, number within that role, and first warp."""
        for rank in range(self._trace.cluster):
            first_warp = 0
            for name, role in self._trace.roles.items():
                for number in range(role.teams):
                    yield rank, name, number, first_warp
                    first_warp += role.team

    def finish(self, eagerly: bool) -> None:
        """Run until all agents have exited or are stuck, and report what went wrong.

        Copies and MMAs end at once if `eagerly`, and otherwise only when no agent can go on.
        """
        self._eagerly = eagerly
        log = self._found.log
        log.clear()
        try:
            while True:
                done = len(log)
                stuck = dict[Agent, Obstacle]()
                live = [agent for agent in self._agents if not agent.exited]
                for agent in live:
                    if obstacle := self._advance(agent):
                        stuck[agent] = obstacle
                if len(log) == done and len(stuck) == len(live):
                    if not self._in_flight:
                        break
                    while self._in_flight and len(log) == done:
                        self._deliver(*self._in_flight.popleft())
        except Fault:
            return
        if self._whole and stuck:
            deadlocks.report(stuck, self._found)
        elif self._whole:
            self._reach.check_exits()

    def _advance(self, agent: Agent) -> Obstacle | None:
        """Run an agent as far as it gets, and return what stopped it, unless it exited."""
        while agent.at < len(agent.steps):
            step = agent.step
            if agent.leads or step.traits.issuer != "one thread":
                place = len(self._found.log)  # before those whom it wakes
                if obstacle := self._apply(agent, step.effect):
                    return obstacle
                self._found.log.insert(place, (agent, agent.at))
            agent.at += 1
        agent.exited = self._whole
        for meeting in self._meetings.values():
            meeting.open_if_full()
        return None if self._whole else agent  # its steps were cut short, so it stays for ever

    def _apply(self, agent: Agent, effect: effects.Effect) -> Obstacle | None:
        """Apply the effect of an agent's current step, or return what it must first wait for."""
        match effect:
            case effects.Access():
                self._access(agent, effect)
            case effects.WaitPhase():
                return self._wait(agent, effect)
            case effects.Signal():
                self._arrive(agent, effect)
            case effects.Meet():
                return self._meet(agent, effect)
            case effects.CloseGroup():
                queues.close_group(agent, effect)
            case effects.WaitGroups():
                return queues.wait_groups(agent, effect)
            case effects.Deliver():
                self._copy(agent, effect)
            case effects.UseValues():
                agent.retire(agents.LDS, agent.last_read)
            case effects.WaitPending():
                queues.wait_pending(agent, effect)
            case effects.WaitToken():
                return queues.wait_token(agent, effect)
            case effects.SignalAtEnd():
                self._arrive_at_end(agent, effect)
            case effects.Publish():
                if effect.kind == "proxy_async":  # a cluster fence acts through the next arrival
                    agent.fence()
            case effects.MeetCluster():
                return self._meet_cluster(agent, effect)
            case effects.Reset():
                self._reset(agent, effect)
            case effects.Lease():
                return self._reach.lease(agent, effect)
            case effects.AtAddress():
                raise AssertionError("machine programs are checked by running them")
            case _:
                assert_never(effect)
        return None

    # Memory

    def _access(self, agent: Agent, access: effects.Access) -> None:
        end = queues.issue(agent, access, self._script)
        queue = QUEUES[access.queue]
        if access.pair:
            ranks = self._reach.pair(agent)
        else:
            ranks = [self._reach.rank(agent, agent.step[access.cta])]
        for rank in ranks:
            for use in access.uses:
                if isinstance(use, effects.SharedUse):
                    stream = queue if access.queue == "shared" else NO_STREAM
                    self._reach.shared(agent, rank, use, [[end]], stream)
                else:
                    self._reach.tmem(agent, rank, use, [[end]], queue)

    def _copy(self, agent: Agent, copy: effects.Deliver) -> None:
        size = self._delivered_bytes(agent, copy.to)
        for rank in self._reach.ranks(agent, agent.step[copy.multicast]):
            ends: Ends = []
            self._reach.shared(agent, rank, copy.to, ends)
            if copy.source:
                self._reach.shared(agent, agent.rank, copy.source, ends)
            signalled = rank & ~1 if copy.pair else rank
            self._signal(agent, signalled, copy.barrier, 0, -size, ends, later=True)

    def _delivered_bytes(self, agent: Agent, use: effects.SharedUse) -> int:
        """Return what the agent's part of a copy counts on each receiver's mbarrier."""
        footprints = self._script.footprints
        if isinstance(use.shape, shapes.Box):  # the padding of its rows does not count
            size = footprints.tx_bytes(use.shape.descriptor)
        else:
            size = footprints.of(use, agent.step.__getitem__).end
        if agent.step.traits.issuer == "one thread" or not agent.sibling:
            return size
        others = size * (agent.team_warps - 1) // agent.team_warps
        return size - others if agent.leads else others

    # Mbarriers

    def _barrier(self, agent: Agent, rank: int, reference: ops.BarrierRef) -> Barrier:
        index = agent.step[reference.index]
        array = self._trace.barriers[reference.barriers]
        if (key := (rank, reference.barriers, index)) not in self._barriers:
            self._reach.require(agent, 0 <= index < array.size, "there is no such barrier")
            name = f"{reference.barriers}[{index}] in CTA {self._first_cta + rank}"
            self._barriers[key] = Barrier(name, array.count, self._blank, self._found)
        return self._barriers[key]

    def _reset(self, agent: Agent, reset: effects.Reset) -> None:
        name = self._barrier(agent, agent.rank, reset.barrier).name
        key = (agent.rank, reset.barrier.barriers, agent.step[reset.barrier.index])
        self._barriers[key] = Barrier(name, reset.count, self._blank, self._found)

    def _signal(
        self,
        agent: Agent,
        rank: int,
        reference: ops.BarrierRef,
        arrivals: int,
        tx: int,
        ends: Ends,
        later: bool = False,
        after: int = ORDER,
    ) -> None:
        """Send a signal now or `later`. It may also tell that the queue `after` has drained."""
        barrier = self._barrier(agent, rank, reference)
        moment = agent.now()
        signal = Signal(moment, moment.told(), arrivals, tx, ends)
        if after != ORDER:
            signal.clock[after, agent.number] = agent.issued[after]
        if rank != agent.rank:
            self._reach.address(agent, rank, ends)
        if later and not self._eagerly:
            self._in_flight.append((barrier, signal))
        else:
            self._deliver(barrier, signal)

    def _deliver(self, barrier: Barrier, signal: Signal) -> None:
        phase = barrier.phase
        if not barrier.signal(signal):
            raise Fault
        while barrier.phase != phase and barrier.sleepers:
            sleeper = barrier.sleepers.pop()
            barrier.let_pass(sleeper)
            self._found.log.append((sleeper, sleeper.at))
            sleeper.at += 1

    def _arrive(self, agent: Agent, signal: effects.Signal) -> None:
        rank = self._reach.rank(agent, agent.step[signal.cta])
        tx = agent.step[signal.tx] if agent.leads else 0
        arrivals = signal.arrivals(agent.warps, self._script.arch.sm.warp_size)
        if signal.after_cp_async:
            self._signal(agent, rank, signal.barrier, arrivals, tx, [], True, agents.CP_ASYNC)
        else:
            self._signal(agent, rank, signal.barrier, arrivals, tx, [[agent.mark()]])

    def _arrive_at_end(self, agent: Agent, signal: effects.SignalAtEnd) -> None:
        queue, number, count = agent.issue(QUEUES[signal.queue])
        following = (queue, number, count + 1)  # whatever is issued next ends after its arrivals
        for rank in self._reach.ranks(agent, agent.step[signal.multicast]):
            self._signal(agent, rank, signal.barrier, 1, 0, [[following]], True, queue)

    def _wait(self, agent: Agent, wait: effects.WaitPhase) -> Obstacle | None:
        barrier = self._barrier(agent, agent.rank, wait.barrier)
        if mbarrier.passes(barrier, agent.step[wait.parity]):
            barrier.let_pass(agent)
            return None
        if agent not in barrier.sleepers:
            barrier.sleepers.append(agent)
        return barrier

    # Barriers of warps

    def _meeting(self, key: Hashable, name: str, rank: int | None) -> Meeting:
        if key not in self._meetings:
            members = [agent for agent in self._agents if rank in (None, agent.rank)]
            self._meetings[key] = Meeting(name, members, self._blank, self._found)
        return self._meetings[key]

    def _meet(self, agent: Agent, meet: effects.Meet) -> Obstacle | None:
        """Each of a role's teams has its own copy of a barrier that counts just its warps."""
        if agent not in self._named_rounds:
            copy = agent.team_number if meet.warps == agent.team_warps else 0
            key = (agent.rank, meet.number, copy)
            meeting = self._meeting(key, f"named barrier {meet.number}", agent.rank)
            joined = meeting.arrive(agent, meet.warps)
            if not meet.waits:
                return None
            self._named_rounds[agent] = joined
        return _leave(agent, self._named_rounds)

    def _meet_cluster(self, agent: Agent, meet: effects.MeetCluster) -> Obstacle | None:
        if meet.waits:
            arrived = agent in self._cluster_rounds
            self._reach.require(agent, arrived, "it has not arrived", "cluster")
            return _leave(agent, self._cluster_rounds)
        releases = agent.at > 0 and agent.steps[agent.at - 1].effect == effects.Publish("cluster")
        meeting = self._meeting(None, "the cluster barrier", None)
        self._cluster_rounds[agent] = meeting.arrive(agent, releases=releases)
        return None


def _leave(agent: Agent, rounds: dict[Agent, Round]) -> Round | None:
    """Let an agent leave the round that it joined, or return that round if it is not over."""
    if not rounds[agent].over:
        return rounds[agent]
    agent.learn(rounds.pop(agent).clock)
    return None
