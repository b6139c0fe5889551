"""Runs a role's scalar code for many teams at once, to see every CTA's operands."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.dtypes import element_bytes
from gpusim.trace import arithmetic, ops
from gpusim.trace.fields import Operand
from gpusim.trace.model import Trace
from gpusim.trace.stepper import fault, given_registers

Values = NDArray[np.int64]

WIDTH = 1 << 15
_MOST_ROWS = 1 << 20
_VECTORISED = dict(
    zip(
        arithmetic.OPERATORS,
        (
            np.add,
            np.subtract,
            np.multiply,
            np.floor_divide,
            np.mod,
            np.minimum,
            np.maximum,
            np.less,
            np.less_equal,
            np.equal,
            np.not_equal,
            np.bitwise_and,
            np.bitwise_or,
            np.bitwise_xor,
            np.left_shift,
            np.right_shift,
        ),
        strict=True,
    )
)


class Lockstep:
    """Iterate for the ops, scalar ones too. `ctas` and `value` cover the teams at the current one.

    The teams that are furthest back in the program go first, so those that part meet again.
    """

    def __init__(self, trace: Trace, role: str) -> None:
        self._trace = trace
        self._role = trace.roles[role]
        self.role = role
        self._active: slice | Values = slice(None)

    def __iter__(self) -> Iterator[ops.Op]:
        teams = self._trace.ctas * self._role.teams
        for first in range(0, teams, WIDTH):
            yield from self._run(np.arange(first, min(first + WIDTH, teams)))

    @property
    def ctas(self) -> Values:
        return self._ctas[self._active]

    @property
    def numbers(self) -> Values:
        """Among all teams of the role in the grid."""
        return self._teams[self._active]

    @property
    def count(self) -> int:
        return len(self._teams if isinstance(self._active, slice) else self._active)

    def value(self, operand: Operand) -> Values:
        if isinstance(operand, str):
            return self._registers[operand][self._active]
        return np.full(self.count, operand)

    def runs(self, op: ops.Op, only_outermost: bool = False) -> Iterator[tuple[Values, ...]]:
        """The CTA, first element and end of each run of its tensor that the op touches.

        With `only_outermost`, evenly spaced rows may be cut to the first and the last.
        """
        rows = op.region.rows if isinstance(op, ops.RowAccess) else 1
        if isinstance(op, ops.TensorCopy):
            rows = self._trace.descriptors[op.descriptor].map.row_count
        for first in range(0, self.count, most := max(_MOST_ROWS // rows, 1)):
            some = slice(first, first + most)

            def column(operand: Operand, some: slice = some) -> Values:
                return self.value(operand)[some, None]

            starts, sizes = np.broadcast_arrays(*self._rows(op, column, only_outermost))
            touched = sizes > 0
            ctas = np.broadcast_to(self.ctas[some, None], touched.shape)
            yield ctas[touched], starts[touched], (starts + sizes)[touched]

    def _rows(
        self, op: ops.Op, column: Callable[[Operand], Values], only_outermost: bool
    ) -> tuple[Values, Values]:
        """Starts and sizes, with a row for each team."""
        size = element_bytes(self._trace.tensors[self._trace.tensor_of(op) or ""].dtype)
        if isinstance(op, ops.BulkCopy):
            return column(op.offset), column(op.bytes) // size
        if isinstance(op, ops.TensorCopy):
            box = self._trace.descriptors[op.descriptor].map
            starts, sizes = _box_rows(box, op.start, self._trace.window_of(op), column)
            return starts // size, sizes // size
        assert isinstance(op, ops.RowAccess)
        region = op.region
        rows = np.arange(op.region.rows)[None]
        valid = np.minimum(column(region.valid_rows), region.rows)
        if only_outermost and not region.per_row and region.rows > 2:
            rows = np.maximum(valid - 1, 0) * np.arange(2)
        local: dict[Operand, Values] = {ops.ROW: rows}

        def value(operand: Operand) -> Values:
            return local[operand] if operand in local else column(operand)

        for inner in region.per_row:
            local[inner.target] = self._evaluate(inner, value, rows < valid)
        sizes = np.minimum(value(region.valid_columns), region.columns) * (rows < valid)
        return value(region.offset) + rows * region.pitch, sizes

    def _run(self, teams: Values) -> Iterator[ops.Op]:
        program = self._role.program
        places = np.zeros_like(teams)
        self._teams = teams
        self._ctas, number = np.divmod(teams, self._role.teams)
        self._registers: dict[str, Values] = defaultdict(lambda: np.zeros_like(teams))
        for name, values in given_registers(self._trace, self._ctas, number).items():
            self._registers[name][:] = values
        while (at := int(places.min())) < len(program):
            here = places == at
            self._active = slice(None) if here.all() else np.flatnonzero(here)
            meeting = int(places[~here].min(initial=len(program)))
            while at < meeting and not isinstance(op := program[at], ops.Jump):
                if isinstance(op, ops.Arith | ops.Lookup):
                    self._registers[op.target][self._active] = self._evaluate(op, self.value)
                yield op
                at += 1
            places[self._active] = at
            if at < meeting and isinstance(op, ops.Jump):
                places[self._active] = np.where(self.value(op.unless), at + 1, op.to)
                yield op

    def _evaluate(
        self, op: ops.Arith | ops.Lookup, value: Callable[[Operand], Values], live: Any = None
    ) -> Values:
        """Only what is `live` can fault."""
        if isinstance(op, ops.Lookup):
            table = self._trace.tensors[op.table].values
            index = value(op.index)
            index = index if live is None else np.where(live, index, 0)
            assert table is not None
            for wrong in index[(index < 0) | (index >= len(table))][:1]:
                raise fault("out-of-bounds", op, f"index {wrong:,} is outside {op.table}")
            return table[index]
        b: Any = value(op.b) if isinstance(op.b, str) else op.b
        if op.operator in ("//", "%", "<<", ">>"):
            b = b if live is None or isinstance(b, int) else np.where(live, b, 1)
            for end in (b,) if isinstance(b, int) else (b.min(), b.max()):
                if not arithmetic.defined(arithmetic.OPERATORS.index(op.operator), int(end)):
                    raise fault("arithmetic", op, f"cannot compute x {op.operator} {end}")
        return np.asarray(_VECTORISED[op.operator](value(op.a), b), np.int64)


def _box_rows(
    box: TensorMap,
    corner: Sequence[Operand],
    window: ops.Window,
    value: Callable[[Operand], Values],
) -> tuple[Values, Values]:
    """The byte offsets and bytes of a box's rows within its tensor."""
    start, dims, strides = (
        [*map(value, x)] for x in (corner, window.dims, (window.pitch, *box.strides[1:]))
    )
    first = np.maximum(start[0], 0)
    end = np.minimum(start[0] + box.box[0], dims[0])
    offsets = value(window.address) + first * box.element_bytes
    sizes = (end - first) * box.element_bytes
    for dim, rows in enumerate(np.indices(box.row_counts), 1):
        at = start[dim] + rows.ravel() * box.element_strides[dim]
        offsets = offsets + at * strides[dim - 1]
        sizes = sizes * (at >= 0) * (at < dims[dim])
    return offsets, sizes
