"""Whether a machine program is well formed, and whether other programs keep clear of its ops."""

import math
from collections.abc import Iterator, Sequence

from gpusim.support.integers import cdiv
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import LANES
from gpusim.trace.resources import LOCAL, Resources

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
    for name, tensor in launch.tensors.items():
        if tensor.local != (name == LOCAL):
            yield f"tensor {name}: in a machine program, {LOCAL!r} is local and no other tensor is"
        if tensor.address is None and not tensor.local:
            yield f"tensor {name} has no address, which a machine program needs"
    for at, op in enumerate(program):
        if isinstance(op, ops.LaneAccess):
            yield from (f"op {at} ({op.op}) {problem}" for problem in _access_problems(op))
        if type(op) not in ops.MACHINE_OPS and not isinstance(op, _ALSO_ALLOWED):
            yield f"op {at}: a machine program cannot have the op {op.op}"
        if any(to > len(program) for to in _destinations(op)):
            yield f"op {at} ({op.op}) jumps beyond the program"


def _access_problems(op: ops.LaneAccess) -> Iterator[str]:
    words = max(op.lane_bytes // 4, 1) if op.op in ("lane_load", "lane_atomic") else 0
    if len(op.targets) > words:
        yield f"has {len(op.targets)} targets, and loads {words} words into registers"
    if op.op == "lane_cp_async" and op.space != "global":
        yield f"must read global memory, not {op.space}"


def _destinations(op: ops.Op) -> Sequence[int]:
    if isinstance(op, ops.IndirectBranch):
        return list(op.targets.values())
    return [op.to] if isinstance(op, ops.Branch) else []
