"""Runs a team's program without time, and yields its concrete ops."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, assert_never

from gpusim.support.diagnostics import Finding, KernelError
from gpusim.support.dtypes import element_bytes
from gpusim.trace import arithmetic, ops
from gpusim.trace.fields import Operand
from gpusim.trace.model import Trace
from gpusim.trace.ops import shapes

MAX_IDLE_JUMPS = 1_000_000
_OPERATORS = {name: number for number, name in enumerate(arithmetic.OPERATORS)}


class Stepper:
    """Runs one team of one CTA.

    Iterating yields each tile op as it runs. While one is current, `value` and `accesses` tell
    what its operands are.
    """

    def __init__(self, trace: Trace, cta: int, role: str, team: int = 0) -> None:
        self._trace = trace
        self._program = trace.roles[role].program
        self._registers = defaultdict(int, given_registers(trace, cta, team))

    def __iter__(self) -> Iterator[ops.Op]:
        at = 0
        jumps = 0
        tokens = itertools.count(1)
        while at < len(self._program):
            op = self._program[at]
            at += 1
            if op.op == "arith" or op.op == "lookup":
                self._evaluate(op)
            elif op.op != "jump":
                jumps = 0
                if token := op.traits.token:
                    self._registers[token] = next(tokens)
                yield op
            elif not self.value(op.unless):
                at = op.to
                jumps += 1
                if jumps > MAX_IDLE_JUMPS:
                    raise fault("endless-loop", op, f"{MAX_IDLE_JUMPS:,} jumps that did nothing")

    def value(self, operand: Operand) -> int:
        """Return an operand's value at the current op."""
        return self._registers[operand] if isinstance(operand, str) else operand

    def accesses(self, op: ops.Op) -> Iterator[tuple[int, int]]:
        """Yield the byte offset in its tensor, and the size, of each run that the op touches."""
        use = ops.traits(op).tensor
        name = self._trace.tensor_of(op)
        if use is None or name is None:
            return
        tensor = self._trace.tensors[name]
        for offset, size in self._runs(use.shape, element_bytes(tensor.dtype)):
            if size > 0:
                if not 0 <= offset <= tensor.bytes - size:
                    raise fault("out-of-bounds", op, f"byte {offset:,} is outside {name}")
                yield offset, size

    def _runs(self, shape: shapes.GlobalShape, element: int) -> Iterable[tuple[int, int]]:
        match shape:
            case shapes.Rows(region) | shapes.GatheredRows(region):
                return self._region_runs(region, element)
            case shapes.Box():
                return self._box_runs(shape)
            case shapes.Span():
                return [(self.value(shape.offset) * element, self.value(shape.bytes))]
            case shapes.Addressed():
                raise shapes.only_known_by_running()
            case _:
                assert_never(shape)

    def _region_runs(self, region: ops.Region, element: int) -> Iterator[tuple[int, int]]:
        for row in range(min(region.rows, self.value(region.valid_rows))):
            self._registers[ops.ROW] = row
            for inner in region.per_row:
                self._evaluate(inner)
            columns = min(region.columns, self.value(region.valid_columns))
            yield (self.value(region.offset) + row * region.pitch) * element, columns * element

    def _box_runs(self, box: shapes.Box) -> Iterator[tuple[int, int]]:
        tensor_map = self._trace.descriptors[box.descriptor].map
        if window := box.window:
            address = self.value(window.address)
            dims = tuple(map(self.value, window.dims))
            strides = (self.value(window.pitch), *tensor_map.strides[1:])[: len(dims) - 1]
            tensor_map = replace(tensor_map, address=address, dims=dims, strides=strides)
        for row in tensor_map.rows([self.value(at) for at in box.start]):
            yield tensor_map.address + row.offset, row.inside * tensor_map.element_bytes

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
    """Return the registers that a team starts with. `cta` and `team` may be arrays."""
    x, y, _ = trace.grid
    given = (cta % x, cta // x % y, cta // (x * y), cta % trace.cluster, team, 0)
    return dict(zip(ops.GIVEN_REGISTERS, given, strict=True))


def teams(trace: Trace) -> Iterator[tuple[int, str, int]]:
    """Yield the CTA, role and team number of every team in the launch."""
    members = [(name, team) for name, role in trace.roles.items() for team in range(role.teams)]
    return ((cta, *member) for cta in range(trace.ctas) for member in members)


def fault(rule: str, op: ops.Op, cause: str) -> KernelError:
    """Return the error for an op that cannot run."""
    return KernelError([Finding("error", rule, f"{op.op} at {op.source}: {cause}")])
