"""Which values steer an address, a mask, a branch or a barrier."""

from gpusim.frontends.triton.ttgir.accesses import access_of
from gpusim.frontends.triton.ttgir.ir import (
    CONTROL,
    CONVERT,
    PURE,
    TERMINATORS,
    Module,
    Op,
    Value,
    allocations_of,
    reached,
    walk,
)

SAME_BITS = ("tt.bitcast", "tt.splat", CONVERT)


def steering(module: Module) -> set[Value]:
    """The values whose formulas are needed."""
    ops = list(walk(module.body.ops))
    roots = list[Value]()
    for op in ops:
        if access := access_of(op):
            roots += [*access.steering, *op.of_kind("shared")]
        elif op.name in CONTROL:
            roots += op.operands[: {"scf.for": 3, "scf.if": 1}.get(op.name, 0)]
        elif op.name == "scf.condition":
            roots += op.operands[:1]
        elif not op.name.startswith(PURE):
            roots += [
                *op.of_kind("scalar", "shared", "tmem", "descriptor"),
                *op.picked(r"\[(.*?)\]"),
            ] * (op.name != "tt.gather")
    found = set(reached(roots))
    while fresh := [x for op in ops for x in _stored(op, int_buffers(found)) if x not in found]:
        found.update(reached(fresh))
    return found


def int_buffers(values: set[Value]) -> set[Value]:
    loads = [x.op for x in values if x.op and x.op.name == "ttg.local_load" and x.type.is_integer]
    return {allocation for op in loads for allocation in allocations_of(op.operands[0])}


def extremes(module: Module) -> set[Value]:
    """The floats of atomic maxima and minima, which Triton splits in two by their sign."""
    accesses = (access_of(op) for op in walk(module.body.ops) if op.form.strip()[:2] == "um")
    values = reached((x.data for x in accesses if x and x.data), SAME_BITS)
    return {x for x in values if not x.type.is_integer}


def _stored(op: Op, buffers: set[Value]) -> list[Value]:
    views = [x for x in (*op.operands, *op.results) if x.type.kind == "shared"] if buffers else []
    reaches = any(x in buffers for view in views for x in allocations_of(view))
    return op.of_kind("tensor") if reaches and op.name not in (*CONTROL, *TERMINATORS) else []
