"""Runs the warps of one cluster, without time."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from gpusim.checker.order import agents, deadlocks
from gpusim.checker.order.agents import GROUPED, ORDER, Agent, Ends, Mark, order_only
from gpusim.checker.order.deadlocks import Obstacle
from gpusim.checker.order.meetings import Meeting, Round
from gpusim.checker.order.phases import Barrier, Signal
from gpusim.checker.order.reach import Fault, Reach
from gpusim.checker.order.steps import Script, Step, elected, warps_apart
from gpusim.checker.order.witness import Witnesses
from gpusim.rules import mbarrier
from gpusim.rules.banks import shared_instruction
from gpusim.rules.tensor_cores import WARPGROUP
from gpusim.trace import ops
from gpusim.trace.op_rules import bytes_moved, instructions_per_warp


class Run:
    """No team takes more than `most` steps."""

    def __init__(self, script: Script, cluster: int, found: Witnesses, most: int) -> None:
        self._trace = script.trace
        self._arch = script.arch
        self._found = found
        self._first_cta = cluster * script.trace.cluster
        self._agents = self._start(script, most)
        self.length = sum(len(agent.steps) for agent in self._agents)
        self._whole = self.length <= most
        self._blank = self._agents[0].clock
        self._reach = Reach(script, self._agents, self._first_cta, found)
        self._barriers: dict[Hashable, Barrier] = {}
        self._meetings: dict[Hashable, Meeting] = {}
        self._rounds: dict[tuple[Agent, bool], Round] = {}
        self._in_flight: deque[tuple[Barrier, Signal]] = deque()
        self._eagerly = False
        self._counted = script.arch.has("waitcnt")
        self._handlers: dict[type, Callable[[Agent, Step, Any], Obstacle | None]] = {
            ops.SharedAccess: self._shared,
            ops.GlobalAccess: self._global,
            ops.Mma: self._mma,
            ops.TensorCopy: self._copy,
            ops.BulkCopy: self._copy,
            ops.TensorGather: self._copy,
            ops.TmemTransfer: self._transfer,
            ops.TmemLease: self._reach.lease,
            ops.MmaCommit: self._commit_mma,
            ops.Commit: self._commit,
            ops.Await: self._await,
            ops.WaitGroup: self._wait_group,
            ops.WaitCount: self._wait_count,
            ops.Arrive: self._arrive,
            ops.Wait: self._wait,
            ops.Sync: self._sync,
            ops.ClusterSync: self._cluster_sync,
            ops.Fence: self._fence,
            ops.Compute: self._use,
            ops.Init: self._init,
        }

    def _start(self, script: Script, most: int) -> list[Agent]:
        trace = self._trace
        started = list[Agent]()
        count = trace.cluster * sum(x.teams * len(warps_apart(x)) for x in trace.roles.values())
        blank = np.zeros((agents.ROWS, count), np.int32)
        for rank, name, number in self._members():
            role = trace.roles[name]
            cta = self._first_cta + rank
            steps = script.steps(cta, name, number, most)
            sizes = warps_apart(role)
            most = max(most - len(steps), 0)
            team = f"CTA {cta} {name}" + f" {number}" * (role.teams > 1)
            parts = [", warp 0", ", other warps"] if len(sizes) > 1 else [""]
            for warps, part in zip(sizes, parts, strict=True):
                leads = part == parts[0]
                started.append(
                    Agent(len(started), rank, team, part, warps, leads, steps, blank, number)
                )
            if len(sizes) > 1:
                started[-1].sibling = started[-2]
                started[-2].sibling = started[-1]
        return started

    def _members(self) -> Iterator[tuple[int, str, int]]:
        for rank in range(self._trace.cluster):
            for name, role in self._trace.roles.items():
                yield from ((rank, name, number) for number in range(role.teams))

    def finish(self, eagerly: bool) -> None:
        """Copies and MMAs end at once if `eagerly`, and else only when nobody can go on."""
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
        while agent.at < len(agent.steps):
            step = agent.step
            if agent.leads or not elected(step.op):
                place = len(self._found.log)  # before those whom it wakes
                if obstacle := self._handlers[type(step.op)](agent, step, step.op):
                    return obstacle
                self._found.log.insert(place, (agent, agent.at))
            agent.at += 1
        agent.exited = self._whole
        for meeting in self._meetings.values():
            meeting.open_if_full()
        return None if self._whole else "the limit"

    # Accesses

    def _shared(self, agent: Agent, step: Step, op: ops.SharedAccess) -> None:
        rank = self._reach.rank(agent, step[op.cta])
        writes = shared_instruction(op.instruction).stores
        end = agent.mark(agents.VISIBLE if writes else ORDER)
        if self._counted:
            end = self._issue_counted(agent, agents.LDS, op)
            agent.last_read = agent.last_read if writes else end[2]
        self._reach.shared(agent, rank, op.shared, writes, [[end]], agents.LDS)

    def _global(self, agent: Agent, step: Step, op: ops.GlobalAccess) -> None:
        if self._counted:
            end = self._issue_counted(agent, agents.VM, op)
        else:
            end = agent.issue(agents.CP_ASYNC)
        self._note_token(agent, step, end)
        if op.shared:
            self._reach.shared(agent, agent.rank, op.shared, True, [[end]])

    def _issue_counted(
        self, agent: Agent, queue: int, op: ops.SharedAccess | ops.GlobalAccess
    ) -> Mark:
        count = instructions_per_warp(self._trace, op, agent.team_warps, self._arch)
        return agent.issue(queue, count)

    def _use(self, agent: Agent, *_: object) -> None:
        agent.retire(agents.LDS, agent.last_read)

    def _mma(self, agent: Agent, step: Step, op: ops.Mma) -> None:
        if op.op not in ("wgmma", "tcgen05"):
            self._use(agent)
            return
        queue = agents.MMA if op.op == "wgmma" else agents.TCGEN05
        end = agent.issue(queue)
        agent.multiplied.append(agent.now())
        self._note_token(agent, step, end)
        for rank in self._reach.pair(agent, op.pair):
            for slot in ops.slots(op):
                self._reach.shared(agent, rank, slot, False, [[end]])
            for columns in ops.columns(op):
                self._reach.tmem(agent, rank, columns, columns is op.accumulator, [[end]], queue)

    def _transfer(self, agent: Agent, step: Step, op: ops.TmemTransfer) -> None:
        queue = agents.TCGEN05 if op.shared else agents.TMEM
        end = agent.issue(queue)
        self._note_token(agent, step, end)
        for rank in self._reach.pair(agent, op.pair):
            self._reach.tmem(agent, rank, op.columns, op.op != "tmem_load", [[end]], queue)
            if op.shared:
                self._reach.shared(agent, rank, op.shared, False, [[end]])

    def _copy(self, agent: Agent, step: Step, op: Any) -> None:
        if op.barrier is None:
            self._reach.shared(agent, agent.rank, op.shared, False, [[agent.issue(agents.BULK)]])
            return
        if isinstance(op, ops.TensorCopy):
            size = self._reach.footprints.tx_bytes(op.descriptor)
        elif isinstance(op, ops.BulkCopy):
            size = step[op.bytes]
        else:  # each warp gathers its share
            size = bytes_moved(self._trace, op)
            warps = agent.team_warps
            others = size * (warps - 1) // warps if agent.sibling else 0
            size = size - others if agent.leads else others
        for rank in self._reach.ranks(agent, step[op.multicast]):
            ends: Ends = []
            self._reach.shared(agent, rank, op.shared, True, ends)
            if op.op == "bulk_send":
                self._reach.shared(agent, agent.rank, op.shared, False, ends)
            self._signal(agent, rank & ~op.pair, op.barrier, 0, -size, ends, later=True)

    # Queues

    def _note_token(self, agent: Agent, step: Step, end: Mark) -> None:
        if token := step.values.get(getattr(step.op, "token", None) or ""):
            agent.tokens[token] = (end[0], end[2])

    def _commit(self, agent: Agent, step: Step, op: ops.Commit) -> None:
        agent.groups[GROUPED[op.queue]].append(agent.issued[GROUPED[op.queue]])

    def _wait_group(self, agent: Agent, step: Step, op: ops.WaitGroup) -> Obstacle | None:
        groups = agent.groups[GROUPED[op.queue]]
        count = groups[-1 - op.pending] if len(groups) > op.pending else 0
        return self._retire(agent, GROUPED[op.queue], count)

    def _await(self, agent: Agent, step: Step, op: ops.Await) -> Obstacle | None:
        queued = agent.tokens.get(step[op.token])
        return self._retire(agent, *queued) if queued else None

    def _wait_count(self, agent: Agent, step: Step, op: ops.WaitCount) -> None:
        for queue, pending in ((agents.VM, op.vm), (agents.LDS, op.lgkm)):
            if pending is not None:
                agent.retire(queue, agent.issued[queue] - pending)

    def _retire(self, agent: Agent, queue: int, count: int) -> Obstacle | None:
        """A wgmma ends for a whole warpgroup at once."""
        other = agent.sibling
        if queue == agents.MMA and count and other and agent.team_warps == WARPGROUP:
            if other.issued[queue] < count:
                return other
            issued = order_only(other.multiplied[count - 1].told())
            issued[queue, other.number] = count
            agent.learn(issued)
        agent.retire(queue, count)
        return None

    def _fence(self, agent: Agent, step: Step, op: ops.Fence) -> None:
        if op.kind == "proxy_async":
            agent.fence()

    # Mbarriers

    def _barrier(self, agent: Agent, rank: int, reference: ops.BarrierRef) -> Barrier:
        index = agent.step[reference.index]
        array = self._trace.barriers[reference.barriers]
        if (key := (rank, reference.barriers, index)) not in self._barriers:
            self._reach.require(agent, 0 <= index < array.size, "there is no such barrier")
            name = f"{reference.barriers}[{index}] in CTA {self._first_cta + rank}"
            self._barriers[key] = Barrier(name, array.count, self._blank, self._found)
        return self._barriers[key]

    def _init(self, agent: Agent, step: Step, op: ops.Init) -> None:
        name = self._barrier(agent, agent.rank, op.barrier).name
        key = (agent.rank, op.barrier.barriers, step[op.barrier.index])
        self._barriers[key] = Barrier(name, op.count, self._blank, self._found)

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
        """A signal that comes `later` may also tell that all of the queue `after` has ended."""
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

    def _arrive(self, agent: Agent, step: Step, op: ops.Arrive) -> None:
        rank = self._reach.rank(agent, step[op.cta])
        tx = step[op.tx] * agent.leads
        arrivals = op.arrivals(agent.warps, self._arch.sm.warp_size)
        if op.after_cp_async:
            self._signal(agent, rank, op.barrier, arrivals, tx, [], True, agents.CP_ASYNC)
        else:
            self._signal(agent, rank, op.barrier, arrivals, tx, [[agent.mark()]])

    def _commit_mma(self, agent: Agent, step: Step, op: ops.MmaCommit) -> None:
        end = agent.issue(agents.TCGEN05)
        after = (end[0], end[1], end[2] + 1)  # whatever is issued next ends after all its arrivals
        for rank in self._reach.ranks(agent, step[op.multicast]):
            self._signal(agent, rank, op.barrier, 1, 0, [[after]], True, agents.TCGEN05)

    def _wait(self, agent: Agent, step: Step, op: ops.Wait) -> Obstacle | None:
        barrier = self._barrier(agent, agent.rank, op.barrier)
        if mbarrier.passes(barrier, step[op.parity]):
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

    def _sync(self, agent: Agent, step: Step, op: ops.Sync) -> Obstacle | None:
        """Each of a role's teams has its own copy of a barrier that counts just its warps."""
        if (agent, False) not in self._rounds:
            key = (agent.rank, op.barrier, agent.team_number if op.warps == agent.team_warps else 0)
            meeting = self._meeting(key, f"named barrier {op.barrier}", agent.rank)
            joined = meeting.arrive(agent, op.warps)
            if not op.wait:
                return None
            self._rounds[agent, False] = joined
        return self._leave(agent, False)

    def _cluster_sync(self, agent: Agent, step: Step, op: ops.ClusterSync) -> Obstacle | None:
        if op.op == "cluster_wait":
            self._reach.require(
                agent, (agent, True) in self._rounds, "it has not arrived", "cluster"
            )
            return self._leave(agent, True)
        before = agent.steps[agent.at - 1].op
        releases = agent.at > 0 and isinstance(before, ops.Fence) and before.kind == "cluster"
        meeting = self._meeting(None, "the cluster barrier", None)
        self._rounds[agent, True] = meeting.arrive(agent, releases=releases)
        return None

    def _leave(self, agent: Agent, of_cluster: bool) -> Obstacle | None:
        if not (joined := self._rounds[agent, of_cluster]).over:
            return joined
        agent.learn(self._rounds.pop((agent, of_cluster)).clock)
        return None
