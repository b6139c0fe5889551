"""Whether a machine program is well formed, and whether other programs keep clear of its ops."""

import math
from collections.abc import Iterator, Sequence

from gpusim.support.integers import cdiv
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import LANES
from gpusim.trace.resources import Resources

_ALSO_ALLOWED = (ops.Commit, ops.WaitGroup, ops.ClusterSync, ops.Fence)
"""The ops that both kinds of program have."""

RoleForm = tuple[int, int, Sequence[ops.Op]]
"""A role's warps, the warps of each of its teams, and its program."""


def machine_problems(launch: Resources, roles: Sequence[RoleForm]) -> Iterator[str]:
    """Yield what is malformed."""
    machine = launch.machine
    if machine is None:
        for _, _, program in roles:
            for op in program:
                if type(op) in ops.MACHINE_OPS:
                    yield f"the op {op.op} belongs to a machine program, but `machine` is not set"
        return
    warps, team, program = roles[0]
    if len(roles) > 1 or team != 1 or warps != cdiv(math.prod(machine.block), LANES):
        yield "a machine program needs one role, with the warps of its block in teams of one"
    shape = machine.cluster
    is_whole = all(ctas % size == 0 for ctas, size in zip(launch.grid, shape, strict=True))
    if math.prod(shape) != launch.cluster or not is_whole:
        yield f"a grid of {launch.grid} CTAs does not form clusters of {shape}"
    for at, op in enumerate(program):
        if type(op) not in ops.MACHINE_OPS and not isinstance(op, _ALSO_ALLOWED):
            yield f"op {at}: a machine program cannot have the op {op.op}"
        if any(to > len(program) for to in _destinations(op)):
            yield f"op {at} ({op.op}) jumps beyond the program"


def _destinations(op: ops.Op) -> Sequence[int]:
    if isinstance(op, ops.IndirectBranch):
        return list(op.targets.values())
    return [op.to] if isinstance(op, ops.Branch) else []
