"""Makes a launch's bytes depend on its arguments alone.

The host code builds the parameters on its stack. It writes neither the padding of a struct nor the
second half of a tensor map, so equal launches would differ by what the stack held before.
"""

from typing import Any

from cutlass._mlir import ir
from cutlass._mlir.dialects import llvm

from gpusim.frontends.languages.cute.runtime import UNWRITTEN

_DYNAMIC_INDEX = -(1 << 31)


def fill_variables(module: Any) -> None:
    """Fill each variable of some host code with `UNWRITTEN`, as soon as it is allocated."""
    allocations = []

    def note(operation: Any) -> Any:
        if operation.name == "llvm.alloca":
            allocations.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    for allocation in allocations:
        with module.context, allocation.location, ir.InsertionPoint.after(allocation):
            _fill(allocation)


def _fill(allocation: Any) -> None:
    start = allocation.result
    end = llvm.getelementptr(
        start.type,
        start,
        [allocation.operands[0]],
        [_DYNAMIC_INDEX],
        allocation.attributes["elem_type"],
        no_wrap_flags="None",
    )
    byte, word = ir.IntegerType.get_signless(8), ir.IntegerType.get_signless(64)
    size = llvm.sub(llvm.ptrtoint(word, end), llvm.ptrtoint(word, start), 0)
    # Were it not volatile, a later store of a whole struct would remove it.
    llvm.intr_memset(start, llvm.mlir_constant(ir.IntegerAttr.get(byte, UNWRITTEN)), size, True)
