"""What the checker needs of a role's ops: which matter to order, and which warps do them."""

import itertools
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.checker.order.footprints import Footprints
from gpusim.trace import Trace, ops
from gpusim.trace.fields import Operand
from gpusim.trace.model import Role
from gpusim.trace.stepper import Stepper

_ORDERING = (
    ops.SharedAccess,
    ops.Copy,
    ops.TmemTransfer,
    ops.TmemLease,
    ops.MmaCommit,
    ops.Commit,
    ops.WaitGroup,
    ops.WaitCount,
    ops.Arrive,
    ops.Wait,
    ops.Sync,
    ops.ClusterSync,
    ops.Fence,
    ops.Init,
)


@dataclass(slots=True)
class Step:
    """An op as it runs: `step[operand]` is the operand's value."""

    op: ops.Op
    values: dict[str, int]

    def __getitem__(self, operand: Operand) -> int:
        return self.values[operand] if isinstance(operand, str) else operand


def _matters(op: ops.Op, arch: Arch) -> bool:
    """Under s_waitcnt every global access counts, and arithmetic waits for its LDS reads."""
    if isinstance(op, _ORDERING) or ops.slots(op):
        return True
    return arch.has("waitcnt") and isinstance(op, ops.GlobalAccess | ops.Compute | ops.Mma)


def _steering(op: ops.Op) -> list[str]:
    """The registers that say which barrier, phase, CTA and bytes an op means."""
    places = [x for slot in ops.slots(op) for x in (slot.stage, slot.offset)]
    places += [x.first for x in ops.columns(op)]
    if isinstance(op, ops.Copy):
        places += [op.multicast, op.barrier.index if op.barrier else 0, getattr(op, "bytes", 0)]
    elif not isinstance(op, ops.RowAccess | ops.Await):
        places += op.reads()
    return [x for x in places if isinstance(x, str)]


def watched(trace: Trace, arch: Arch) -> dict[int, list[str]]:
    """The steering registers of each op that matters, by the op's `id`."""
    return {id(op): _steering(op) for _, op in trace.all_ops() if _matters(op, arch)}


def elected(op: ops.Op) -> bool:
    """Whether one thread does it for the team."""
    if isinstance(op, ops.Arrive):
        return op.by == "team"
    if isinstance(op, ops.Copy):
        return not isinstance(op, ops.TensorGather)
    return op.op in ("tcgen05", "tcgen05_commit", "tmem_copy", "tmem_alloc", "tmem_free", "init")


def _busies_every_warp(op: ops.Op) -> bool:
    if isinstance(op, ops.GlobalAccess):
        return op.region.rows * op.region.columns > 1
    if isinstance(op, ops.Compute):
        return not op.chained
    work = (ops.SharedAccess, ops.Mma, ops.TmemTransfer, ops.Copy, ops.Arrive, ops.Delay)
    return isinstance(op, work) and not elected(op)


def warps_apart(role: Role) -> list[int]:
    """A team as its first warp and, as one, the rest. One with nothing for those is one thread."""
    busy = role.team > 1 and any(map(_busies_every_warp, role.program))
    return [1, role.team - 1] if busy else [role.team]


class Script:
    """A launch, with what does not differ between its clusters."""

    def __init__(self, trace: Trace, arch: Arch) -> None:
        self.trace = trace
        self.arch = arch
        self.footprints = Footprints(trace, arch)
        self._registers = watched(trace, arch)
        for role in trace.roles.values():
            if any(id(op) in self._registers and getattr(op, "token", "") for op in role.program):
                for op in role.program:
                    if isinstance(op, ops.Await):
                        self._registers[id(op)] = [str(op.token)]
                    elif id(op) in self._registers and (token := getattr(op, "token", "")):
                        self._registers[id(op)].append(token)

    def steps(self, cta: int, role: str, team: int, most: int) -> list[Step]:
        stepper = Stepper(self.trace, cta, role, team)
        registers = self._registers
        steps = (
            Step(op, {name: stepper.value(name) for name in registers[id(op)]})
            for op in stepper
            if id(op) in registers
        )
        return list(itertools.islice(steps, most + 1))
