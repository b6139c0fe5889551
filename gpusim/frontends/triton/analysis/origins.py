"""Finds the tensors that an op reaches, and the one from which a shared buffer is filled."""

from collections.abc import Iterator

from gpusim.frontends.triton.analysis.evaluation import Evaluation
from gpusim.frontends.triton.analysis.facts import Fact, Map
from gpusim.frontends.triton.analysis.memory import targets
from gpusim.frontends.triton.ttgir.accesses import access_of
from gpusim.frontends.triton.ttgir.ir import (
    RESHAPES,
    Module,
    Op,
    Value,
    allocations_of,
    reached,
    walk,
)
from gpusim.symbolic import Term


def tensors_of(op: Op, evaluation: Evaluation) -> Iterator[tuple[str, int]]:
    """Yield each tensor that an op's pointers or descriptors lie in, and its element's bytes."""
    uses: list[tuple[Fact, int]] = [
        (evaluation.facts.get(x), x.type.element_bytes) for x in op.of_kind("descriptor")
    ]
    if access := access_of(op):
        uses.append((evaluation.pointer(access), access.element_bytes))
    for fact, size in uses:
        pointer = fact.address if isinstance(fact, Map) else fact
        if isinstance(pointer, Term):
            yield from ((name, size) for name in targets(pointer).flags)


def filled_from(allocation: Value, module: Module, evaluation: Evaluation) -> str | None:
    """Return the one tensor that is copied to or from a buffer unchanged, if there is just one."""
    names: set[str] = set()
    for op in walk(module.body.ops):
        views = op.of_kind("shared")
        if allocation in op.results or any(allocation in allocations_of(x) for x in views):
            is_store = op.name in ("ttg.local_alloc", "ttg.local_store")
            stored = reached(op.operands[:1], RESHAPES) if is_store else []
            loads = [x.op for x in stored if x.op and x.op.name.endswith("load")]
            names |= {name for x in (op, *loads) for name, _ in tensors_of(x, evaluation)}
    return names.pop() if len(names) == 1 else None
