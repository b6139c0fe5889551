"""Loads, stores, atomics and cp.async."""

from typing import Any

from gpusim import symbolic
from gpusim.frontends.triton.analysis.memory import targets
from gpusim.frontends.triton.backend.exchanges import VECTOR_BYTES
from gpusim.frontends.triton.lowering.context import Role
from gpusim.frontends.triton.lowering.regions import Rows, Tile
from gpusim.frontends.triton.ttgir.accesses import GLOBAL_OPS, Access, access_of
from gpusim.frontends.triton.ttgir.ir import Op
from gpusim.symbolic import ONE, Term
from gpusim.trace import ops


def lower_access(role: Role, op: Op) -> None:
    access = access_of(op)
    assert access
    reads = access.kind == "load"
    role.settle(access.steering if reads else op.operands, only_needed=reads)
    pointer = role.known(op, role.launch.evaluation.pointer(access), Term, "address")
    mask = role.term(op, access.mask, "mask") if access.mask else ONE
    flags, start = targets(pointer)
    if not flags:
        raise op.refusal("its address lies in none of the kernel's tensors")
    tokens = set[str]()
    for name, flag in flags.items():
        tile = Tile(access, start, mask * flag, role.launch.rank, role.arch)
        if access.kind == "atomic" and "relaxed" not in op.form:
            _ordered_atomics(role, access, name, tile)
        else:
            tokens |= _emit(role, access, name, tile.rows())
    role.tokens.update(dict.fromkeys(op.results, frozenset(tokens)))


def _ordered_atomics(role: Role, access: Access, tensor: str, tile: Tile) -> None:
    """Each instruction has its own fence before it, and is waited for. This is the default."""
    order = access.op.form
    pieces = tile.instructions(role.threads)
    piece = symbolic.register(0, max(pieces - 1, 1))
    with role.program.for_loop(piece, symbolic.as_term(pieces)):
        if "release" in order or "acq_rel" in order:
            role.emit(ops.Fence, kind="proxy_async" if "cta" in order else "cluster")
        for token in _emit(role, access, tensor, tile.rows(piece, pieces)):
            role.program.wait_for(token)


def _emit(role: Role, access: Access, tensor: str, rows: Rows) -> set[str]:
    """Returns the token of what it brings to registers."""
    op = access.op
    kind = access.kind
    fields: dict[str, Any] = {"region": region(role, tensor, rows), "lane_bytes": rows.lane_bytes}
    if kind in ("load", "atomic"):
        fields["token"] = role.program.new_register()
    if kind in ("cp_async", "lds_load"):
        fields["shared"] = role.slot(op, op.of_kind("shared")[0])
    words = f"{op.form} {' '.join(op.attributes.values())}"
    bypasses = op.flag("isVolatile") or "cg" in words or "cv" in words or "atomic" in op.name
    fields["cached"] = kind in ("load", "lds_load") and not bypasses
    if kind == "cp_async":
        fields["cached"] = rows.lane_bytes < VECTOR_BYTES
    for _ in range(rows.passes):
        role.emit(ops.GlobalAccess, op=kind, **fields)
    return {fields["token"]} if "token" in fields else set()


def region(role: Role, tensor: str, rows: Rows) -> ops.Region:
    unit = role.launch.units[tensor]
    valid = role.program.operand(rows.valid)
    (offset, width), per_row = role.program.per_row(rows.start // unit, rows.width // unit)
    return ops.Region(
        tensor=tensor,
        rows=rows.count,
        columns=rows.run // unit,
        offset=offset,
        pitch=rows.pitch // unit,
        valid_rows=valid,
        valid_columns=width,
        per_row=per_row,
    )


def _commit(role: Role, op: Op) -> None:
    if not role.launch.module.is_amd:
        role.emit(ops.Commit, queue="cp_async")


def _wait(role: Role, op: Op) -> None:
    role.settle()
    if role.launch.module.is_amd:
        role.emit(ops.WaitCount, vm=min(op.number("num_inst", 0), ops.MAX_PENDING_GROUPS))
    else:
        role.emit(ops.WaitGroup, queue="cp_async", pending=op.number("num"))


HANDLERS = {
    **dict.fromkeys(GLOBAL_OPS, lower_access),
    "ttg.async_commit_group": _commit,
    "ttg.async_wait": _wait,
    "amdg.async_wait": _wait,
}
