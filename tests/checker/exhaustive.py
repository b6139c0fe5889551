"""An oracle: every interleaving of every warp and every asynchronous end, with no clocks.

It knows whole stages only. Each warp writes a part of its own and reads everything.
"""

from collections import defaultdict, namedtuple

from gpusim.trace import ops
from gpusim.trace.stepper import Stepper

Warp = namedtuple("Warp", "rank team lane size steps")
Job = namedtuple("Job", "warp at queue touches signals")
Touch = namedtuple("Touch", "place writes")
State = namedtuple("State", "at jobs barriers waiting unfenced held")
LEASES = {"tmem_alloc", "tmem_free"}
ELECTED = {"tma_load", "tma_store", "tcgen05", "tcgen05_commit", "tmem_copy", *LEASES}
QUEUES = {
    "cp_async": "cp_async",
    "wgmma": "mma",
    "tma_store": "bulk",
    "lds_load": "vm",
    "tcgen05": "tensor",
    "tcgen05_commit": "tensor",
    "tmem_copy": "tensor",
    "tmem_load": "tmem",
    "tmem_store": "tmem",
}


class Bug(Exception):
    pass


def warps_of(trace):
    for rank in range(trace.cluster):
        for name, role in trace.roles.items():
            stepper = Stepper(trace, rank, name)
            steps = [(op, dict(stepper._registers)) for op in stepper]
            for lane in range(role.warps):
                mine = [
                    (op, values)
                    for op, values in steps
                    if lane == 0 or not (op.op in ELECTED or getattr(op, "by", "") == "team")
                ]
                yield Warp(rank, name, lane, role.warps, mine)


class Search:
    def __init__(self, trace, counted):
        self.trace, self.warps, self.counted = trace, list(warps_of(trace)), counted
        self.matched = defaultdict(set)

    def bug(self):
        """The first that any schedule shows, or None."""
        empty = frozenset()
        todo = [State((0,) * len(self.warps), (), empty, empty, empty, empty)]
        seen = set(todo)
        try:
            while todo:
                following = list(self.moves(state := todo.pop()))
                if not following and not all(self.gone(state, w) for w in range(len(self.warps))):
                    return "deadlock"
                alone = sum(self.lacks_peer(state, w) for w in self.live(state))
                if alone and alone == len(following):  # each of them may wait, or go on
                    return "deadlock"
                if not following and state.held:
                    return "leak"
                todo += [x for x in following if x not in seen]
                seen.update(following)
        except Bug as bug:
            return str(bug)
        return None

    def gone(self, state, w):
        return state.at[w] == len(self.warps[w].steps)

    def peer_does(self, state, w, kind, ahead):
        """How often the other CTA of a pair has done an op, counting `ahead` more of its steps."""
        peers = (x for x, warp in enumerate(self.warps) if warp.rank == self.warps[w].rank ^ 1)
        return sum(self.does(x, kind, state.at[x] + ahead) for x in peers)

    def does(self, w, kind, steps):
        return sum(op.op == kind for op, _ in self.warps[w].steps[:steps])

    def lacks_peer(self, state, w):
        op = self.warps[w].steps[state.at[w]][0]
        paired = op.op in LEASES and op.pair
        return paired and self.peer_does(state, w, op.op, 1) <= self.does(w, op.op, state.at[w])

    def moves(self, state):
        ready = [(w, self.touches(w, state.at[w])) for w in self.live(state)]
        for w, touches in ready:
            others = [(x, state.at[x], t) for x, t in ready if x != w]
            for x, at, theirs in others + [(job.warp, job.at, job.touches) for job in state.jobs]:
                if self.collide(w, state.at[w], touches, x, at, theirs):
                    raise Bug("race")
        for job in state.jobs:
            op = self.warps[job.warp].steps[job.at][0]
            ranks = [t.place[0] for t in job.touches if isinstance(op, ops.Copy)]
            self.need(
                state,
                ranks + [x[0][0] for x in job.signals if x[0][0] != self.warps[job.warp].rank],
            )
            older = (x for x in state.jobs if (x.warp, x.queue) == (job.warp, job.queue))
            if job.queue is None or min(x.at for x in older) == job.at:
                rest = state._replace(jobs=tuple(x for x in state.jobs if x != job))
                for signal in job.signals[:1]:
                    rest = self.signal(rest, *signal)
                if job.signals[1:]:
                    rest = self.start(rest, job._replace(signals=job.signals[1:]))
                yield rest
        for w in self.live(state):
            if moved := self.step(state, w):
                yield moved

    def live(self, state):
        return [w for w in range(len(self.warps)) if not self.gone(state, w)]

    def need(self, state, ranks):
        if set(ranks) - {self.warps[w].rank for w in self.live(state)}:
            raise Bug("exit")

    def collide(self, w, at, mine, x, their_at, theirs):
        op, other = self.warps[w].steps[at][0], self.warps[x].steps[their_at][0]
        if w != x and self.warps[w][:2] == self.warps[x][:2] and op is other:
            return False
        if w == x and op.op == other.op == "shared":
            return False
        if w == x and QUEUES.get(op.op) == QUEUES.get(other.op) in ("tensor", "tmem"):
            theirs = [touch for touch in theirs if self.can_overtake(w, at, their_at, touch)]
        return any(a.place == b.place and (a.writes or b.writes) for a in mine for b in theirs)

    def can_overtake(self, w, at, earlier_at, touch):
        """Whether the PTX ISA lacks a pipeline from a warp's earlier touch to its later op."""
        earlier, *between, later = (op for op, _ in self.warps[w].steps[earlier_at : at + 1])
        match earlier.op, later.op:
            case "tcgen05", "tcgen05" if touch.writes:
                read = later.a_columns and later.a_columns.allocation == touch.place[1]
                return read or (earlier.m, earlier.n) != (later.m, later.n)
            case "tcgen05", "tmem_copy":
                return touch.writes
            case "tmem_copy", "tmem_copy":
                return all(op.op != "tcgen05" for op in between)
        return False

    def touches(self, w, at):
        op, values = self.warps[w].steps[at]
        value = lambda x: values.get(x, x if isinstance(x, int) else 0)  # noqa: E731
        rank, found = self.warps[w].rank, []
        writes = op.op in ("tma_load", "cp_async", "lds_load")
        writes |= op.op == "shared" and ("st" in op.instruction or "write" in op.instruction)
        for target in self.targets(rank, value(getattr(op, "multicast", 0))):
            for slot in ops.slots(op):
                found.append(
                    Touch((target, slot.buffer, value(slot.stage), value(slot.offset)), writes)
                )
        for user in [op] if isinstance(op, ops.TmemLease) else ops.columns(op):
            reads = op.op == "tmem_load" or user is getattr(op, "a_columns", None)
            found.append(Touch((rank, user.allocation), not reads))
        return tuple(found)

    def targets(self, rank, mask):
        return [x for x in range(self.trace.cluster) if mask >> x & 1] or [rank]

    def barrier(self, state, key):
        count = self.trace.barriers[key[1]].count
        return dict(state.barriers).get(key, (0, count, 0, True))

    def put(self, state, key, counts):
        return state._replace(barriers=frozenset((dict(state.barriers) | {key: counts}).items()))

    def signal(self, state, key, arrivals, tx):
        phase, pending, owed, observed = self.barrier(state, key)
        if not observed or arrivals > pending:
            raise Bug("protocol")
        if (pending - arrivals, owed + tx) == (0, 0):
            return self.put(state, key, (phase + 1, self.trace.barriers[key[1]].count, 0, False))
        return self.put(state, key, (phase, pending - arrivals, owed + tx, True))

    def start(self, state, job):
        return state._replace(jobs=tuple(sorted((*state.jobs, job), key=repr)))

    def step(self, state, w):
        warp, at = self.warps[w], state.at[w]
        op, values = warp.steps[at]
        value = lambda x: values.get(x, x if isinstance(x, int) else 0)  # noqa: E731
        moved = state._replace(at=(*state.at[:w], at + 1, *state.at[w + 1 :]))
        touches = self.touches(w, at)
        if isinstance(getattr(op, "barrier", None), ops.BarrierRef):
            name = (op.barrier.barriers, value(op.barrier.index))
        if op.op in ("tma_load", "tma_store", "wgmma", "tcgen05"):  # noqa: SIM102
            if state.unfenced & {
                Touch(t.place, kind) for t in touches for kind in (True, not t.writes)
            }:
                raise Bug("fence")
        if (ops.columns(op) or op.op == "tmem_free") and touches[-1].place not in state.held:
            raise Bug("not held")
        match op.op:
            case "tma_load":
                size = self.trace.descriptors[op.descriptor].map.tx_bytes
                for t in touches:
                    moved = self.start(
                        moved, Job(w, at, None, (t,), (((t.place[0], *name), 0, -size),))
                    )
                return moved
            case "tcgen05_commit":
                return self.start(moved, Job(w, at, "tensor", (), (((warp.rank, *name), 1, 0),)))
            case "shared" if self.counted:
                return self.start(moved, Job(w, at, "lds", touches, ()))
            case "shared":
                return moved._replace(unfenced=state.unfenced | set(touches))
            case "fence":
                return moved._replace(unfenced=frozenset()) if op.kind == "proxy_async" else moved
            case "tmem_alloc" | "tmem_free":
                if (
                    op.op == "tmem_free"
                    and op.pair
                    and not self.peer_does(state, w, "tmem_alloc", 0)
                ):
                    raise Bug("freed early")
                return moved._replace(held=state.held ^ {touches[0].place})
            case "arrive":
                rank = warp.rank if value(op.cta) < 0 else value(op.cta)
                self.need(state, [rank])
                return self.signal(moved, (rank, *name), op.count, value(op.tx))
            case "wait":
                phase, *counts, _ = self.barrier(state, key := (warp.rank, *name))
                if phase % 2 == value(op.parity) % 2:
                    return None
                self.matched[w, at].add(phase)
                if len(self.matched[w, at]) > 1:
                    raise Bug("two phases")
                return self.put(moved, key, (phase, *counts, True))
            case "sync" | "cluster_wait":
                return self.meet(state, w, op)
            case "wait_group" | "waitcnt" | "await":
                return moved if self.drained(state, w, op) else None
        if op.op in QUEUES:
            return self.start(moved, Job(w, at, QUEUES[op.op], touches, ()))
        return moved

    def meet(self, state, w, op):
        """All at once. Nothing here lies between a cluster barrier's arrival and its wait."""
        members = [
            x
            for x in self.live(state)
            if op.op != "sync" or self.warps[x].rank == self.warps[w].rank
        ]
        here = [
            x
            for x in members
            if (other := self.warps[x].steps[state.at[x]][0]).op == op.op
            and getattr(other, "barrier", 0) == getattr(op, "barrier", 0)
        ]
        if len(here) < (getattr(op, "warps", 0) or len(members)):
            return None
        return state._replace(at=tuple(at + (x in here) for x, at in enumerate(state.at)))

    def drained(self, state, w, op):
        def pending(warp, queue):
            return [job.at for job in state.jobs if (job.warp, job.queue) == (warp, queue)]

        def closed(warp):
            steps = self.warps[warp].steps[: state.at[warp]]
            return [
                at for at, (x, _) in enumerate(steps) if x.op == "commit" and x.queue == op.queue
            ]

        if op.op == "await":
            return not pending(w, "tmem")
        if op.op == "waitcnt":
            limits = (("vm", op.vm), ("lds", op.lgkm))
            return all(most is None or len(pending(w, queue)) <= most for queue, most in limits)
        if len(closed(w)) <= op.pending:
            return True
        last = closed(w)[-1 - op.pending]
        if op.queue != "mma":
            return all(at > last for at in pending(w, op.queue))
        count = sum(x.op == "wgmma" for x, _ in self.warps[w].steps[:last])
        for x, other in enumerate(self.warps):  # a warpgroup's wgmma ends as one
            mmas = [at for at, (y, _) in enumerate(other.steps) if y.op == "wgmma"][:count]
            if other[:2] == self.warps[w][:2] and any(
                at >= state.at[x] or at in pending(x, "mma") for at in mmas
            ):
                return False
        return True
