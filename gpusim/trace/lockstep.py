"""Runs a role's scalar code for many teams at once, to see every CTA's operands."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.dtypes import element_bytes
from gpusim.trace import arithmetic, ops
from gpusim.trace.fields import Operand
from gpusim.trace.model import Trace
from gpusim.trace.ops import shapes
from gpusim.trace.stepper import fault, given_registers

Values = NDArray[np.int64]

WIDTH = 1 << 15
_MOST_ROWS = 1 << 16
"""A batch of so many rows stays in the processor's cache."""
_VECTORISED: dict[arithmetic.Operator, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "//": np.floor_divide,
    "%": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "<": np.less,
    "<=": np.less_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "<<": np.left_shift,
    ">>": np.right_shift,
}


class Lockstep:
    """Runs all teams of a role, across the grid, as arrays.

    Iterating yields each op, scalar ones too. While one is current, the other members describe
    the teams that are at it. The teams that are furthest back in the program go first, so that
    those which part at a branch meet again.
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
        """The CTA of each current team."""
        return self._ctas[self._active]

    @property
    def numbers(self) -> Values:
        """The current teams' numbers, among all teams of the role in the grid."""
        return self._teams[self._active]

    @property
    def count(self) -> int:
        return len(self._teams if isinstance(self._active, slice) else self._active)

    def value(self, operand: Operand) -> Values:
        """Return an operand's value for each current team."""
        if isinstance(operand, str):
            return self._registers[operand][self._active]
        return np.full(self.count, operand)

    def runs(
        self, shape: shapes.GlobalShape, only_outermost: bool = False
    ) -> Iterator[tuple[Values, Values, Values]]:
        """Yield, in batches, the CTA, first element and end of each run that a shape covers.

        With `only_outermost`, evenly spaced rows may be cut to the first and the last.
        """
        batch = max(_MOST_ROWS // self._row_count(shape), 1)
        for first in range(0, self.count, batch):
            some = slice(first, first + batch)

            def column(operand: Operand, some: slice = some) -> Values:
                return self.value(operand)[some, None]

            starts, sizes = np.broadcast_arrays(*self._rows(shape, column, only_outermost))
            touched = sizes > 0
            ctas = np.broadcast_to(self.ctas[some, None], touched.shape)
            yield ctas[touched], starts[touched], (starts + sizes)[touched]

    def _row_count(self, shape: shapes.GlobalShape) -> int:
        match shape:
            case shapes.Rows(region) | shapes.GatheredRows(region):
                return region.rows
            case shapes.Box():
                return self._trace.descriptors[shape.descriptor].map.row_count
            case shapes.Span():
                return 1
            case shapes.Addressed():
                raise shapes.only_known_by_running()
            case _:
                assert_never(shape)

    def _rows(
        self, shape: shapes.GlobalShape, column: Callable[[Operand], Values], only_outermost: bool
    ) -> tuple[Values, Values]:
        """Return the runs' starts and sizes in elements, with a row of the arrays for each team."""
        tensor = self._trace.tensors[shapes.tensor_name(shape, self._trace) or ""]
        element = element_bytes(tensor.dtype)
        match shape:
            case shapes.Rows(region) | shapes.GatheredRows(region):
                return self._region_rows(region, column, only_outermost)
            case shapes.Box():
                box = self._trace.descriptors[shape.descriptor].map
                window = shape.window_in(self._trace)
                starts, sizes = _box_rows(box, shape.start, window, column, only_outermost)
                return starts // element, sizes // element
            case shapes.Span():
                return column(shape.offset), column(shape.bytes) // element
            case shapes.Addressed():
                raise shapes.only_known_by_running()
            case _:
                assert_never(shape)

    def _region_rows(
        self, region: ops.Region, column: Callable[[Operand], Values], only_outermost: bool
    ) -> tuple[Values, Values]:
        rows = np.arange(region.rows)[None]
        valid = np.minimum(column(region.valid_rows), region.rows)
        if only_outermost and not region.per_row and region.rows > 2:
            rows = np.maximum(valid - 1, 0) * np.arange(2)
        local: dict[Operand, Values] = {ops.ROW: rows}

        def value(operand: Operand) -> Values:
            return local[operand] if operand in local else column(operand)

        for inner in region.per_row:
            local[inner.target] = self._evaluate(inner, value, rows < valid)
        columns = np.minimum(value(region.valid_columns), region.columns)
        sizes = np.where(rows < valid, columns, 0)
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
        """Compute a scalar op's result. Where `live` is given, only its true entries can fault."""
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
    only_outermost: bool,
) -> tuple[Values, Values]:
    """Return the byte offsets and the sizes of a box's rows, cut to its tensor."""
    start = [value(at) for at in corner]
    dims = [value(size) for size in window.dims]
    strides = [value(stride) for stride in (window.pitch, *box.strides[1:])]
    first = np.maximum(start[0], 0)
    end = np.minimum(start[0] + box.box[0], dims[0])
    offsets = value(window.address) + first * box.element_bytes
    sizes = (end - first) * box.element_bytes
    for dim, rows in enumerate(np.indices(box.row_counts), 1):
        at = start[dim] + rows.ravel() * box.element_strides[dim]
        if only_outermost:
            at = np.hstack([np.maximum(at[:, :1], 0), np.minimum(at[:, -1:], dims[dim] - 1)])
            sizes = np.where(at[:, :1] <= at[:, 1:], sizes, 0)
        offsets = offsets + at * strides[dim - 1]
        sizes = np.where((at >= 0) & (at < dims[dim]), sizes, 0)
    return offsets, sizes
