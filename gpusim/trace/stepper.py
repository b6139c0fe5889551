"""Runs a team's program without time, and yields its concrete ops."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpusim.support.diagnostics import Finding, KernelError
from gpusim.support.dtypes import element_bytes
from gpusim.trace import arithmetic, ops
from gpusim.trace.fields import Operand
from gpusim.trace.model import Trace

MAX_IDLE_JUMPS = 1_000_000
_OPERATORS = {name: number for number, name in enumerate(arithmetic.OPERATORS)}


class Stepper:
    """Iterate for the ops; while one is current, `value` and `accesses` describe it."""

    def __init__(self, trace: Trace, cta: int, role: str, team: int = 0) -> None:
        self._trace = trace
        self._program = trace.roles[role].program
        self._registers = defaultdict(int, given_registers(trace, cta, team))

    def __iter__(self) -> Iterator[ops.Op]:
        """Tokens count from 1."""
        at = jumps = tokens = 0
        while at < len(self._program):
            op = self._program[at]
            at += 1
            if op.op == "arith" or op.op == "lookup":
                self._evaluate(op)
            elif op.op != "jump":
                jumps = 0
                if op.op != "await" and (token := op.optional("token")):
                    self._registers[token] = tokens = tokens + 1
                yield op
            elif not self.value(op.unless):
                at = op.to
                jumps = jumps + 1
                if jumps > MAX_IDLE_JUMPS:
                    raise fault("endless-loop", op, f"{MAX_IDLE_JUMPS:,} jumps that did nothing")

    def value(self, operand: Operand) -> int:
        return self._registers[operand] if isinstance(operand, str) else operand

    def accesses(self, op: ops.Op) -> Iterator[tuple[int, int]]:
        """Each run of global memory that the op touches: byte offset in its tensor, and bytes."""
        name = self._trace.tensor_of(op)
        if name is None:
            return
        tensor = self._trace.tensors[name]
        for offset, size in self._runs(op, element_bytes(tensor.dtype)):
            if size > 0:
                if not 0 <= offset <= tensor.bytes - size:
                    raise fault("out-of-bounds", op, f"byte {offset:,} is outside {name}")
                yield offset, size

    def _runs(self, op: ops.Op, size: int) -> Iterator[tuple[int, int]]:
        if isinstance(op, ops.BulkCopy):
            yield self.value(op.offset) * size, self.value(op.bytes)
        elif isinstance(op, ops.TensorCopy):
            tensor_map = self._trace.descriptors[op.descriptor].map
            if op.window:
                address, pitch, *dims = map(
                    self.value, (op.window.address, op.window.pitch, *op.window.dims)
                )
                strides = (pitch, *tensor_map.strides[1:])[: len(dims) - 1]
                tensor_map = replace(tensor_map, address=address, dims=tuple(dims), strides=strides)
            for box_row in tensor_map.rows([self.value(at) for at in op.start]):
                yield tensor_map.address + box_row.offset, box_row.inside * tensor_map.element_bytes
        elif isinstance(op, ops.RowAccess):
            region = op.region
            for row in range(min(region.rows, self.value(region.valid_rows))):
                self._registers[ops.ROW] = row
                for inner in region.per_row:
                    self._evaluate(inner)
                columns = min(region.columns, self.value(region.valid_columns))
                yield (self.value(region.offset) + row * region.pitch) * size, columns * size

    def _evaluate(self, op: ops.Arith | ops.Lookup) -> None:
        if op.op == "lookup":
            values = self._trace.tensors[op.table].values
            index = self.value(op.index)
            if values is None or not 0 <= index < len(values):
                raise fault("out-of-bounds", op, f"index {index:,} is outside {op.table}")
            self._registers[op.target] = int(values[index])
            return
        operator = _OPERATORS[op.operator]
        b = self.value(op.b)
        if not arithmetic.defined(operator, b):
            raise fault("arithmetic", op, f"cannot compute x {op.operator} {b}")
        exact = arithmetic.apply(operator, self.value(op.a), b)
        self._registers[op.target] = (exact + (1 << 63)) % (1 << 64) - (1 << 63)


def given_registers(trace: Trace, cta: Any, team: Any) -> dict[str, Any]:
    """For one team, or for arrays of them."""
    x, y, _ = trace.grid
    given = (cta % x, cta // x % y, cta // (x * y), cta % trace.cluster, team, 0)
    return dict(zip(ops.GIVEN_REGISTERS, given, strict=True))


def teams(trace: Trace) -> Iterator[tuple[int, str, int]]:
    """The CTA, role and team number of every team in the launch."""
    members = [(name, team) for name, role in trace.roles.items() for team in range(role.teams)]
    return ((cta, *member) for cta in range(trace.ctas) for member in members)


def fault(rule: str, op: ops.Op, cause: str) -> KernelError:
    return KernelError([Finding("error", rule, f"{op.op} at {op.source}: {cause}")])
