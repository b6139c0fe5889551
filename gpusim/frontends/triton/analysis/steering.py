"""Finds the values that steer a kernel: those that decide an address, mask, branch or barrier."""

from gpusim.frontends.triton.ttgir.accesses import access_of
from gpusim.frontends.triton.ttgir.ir import (
    CONTROL,
    FOR,
    HALF_BARRIER,
    IF,
    PURE,
    TERMINATORS,
    Module,
    Op,
    Value,
    allocations_of,
    reached,
    walk,
)


def steering(module: Module) -> set[Value]:
    """Return the values that need formulas, following them back through shared memory too."""
    ops = list(walk(module.body.ops))
    found = set(reached(value for op in ops for value in steered_by(op)))
    while buffers := integer_buffers(found):
        fresh = [value for op in ops for value in stored(op, buffers) if value not in found]
        if not fresh:
            break
        found.update(reached(fresh))
    return found


def integer_buffers(values: set[Value]) -> set[Value]:
    """Return the shared allocations that any of these values is loaded from as integers."""
    loads = [x.op for x in values if x.op and x.op.name == "ttg.local_load" and x.type.is_integer]
    return {allocation for op in loads for allocation in allocations_of(op.operands[0])}


def steered_by(op: Op) -> list[Value]:
    """Return the operands whose values are needed to simulate an op."""
    if access := access_of(op):
        return [*access.steering, *op.of_kind("shared")]
    if op.name == FOR:
        return op.bounds
    if op.name in (IF, "scf.condition"):
        return op.operands[:1]
    if op.name in (*CONTROL, "tt.gather", HALF_BARRIER) or op.name.startswith(PURE):
        return []
    return [*op.of_kind("scalar", "shared", "tmem", "descriptor"), *op.indices]


def stored(op: Op, buffers: set[Value]) -> list[Value]:
    """Return the tensors that decide what an op puts into any of these buffers."""
    if op.name in CONTROL or op.name in TERMINATORS:
        return []
    views = [value for value in (*op.operands, *op.results) if value.type.kind == "shared"]
    reaches = any(allocation in buffers for view in views for allocation in allocations_of(view))
    return op.of_kind("tensor") if reaches else []
