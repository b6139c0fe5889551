"""Runs a role's scalar code for many teams at once, to see every CTA's operands."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpusim.trace import arithmetic, ops
from gpusim.trace.fields import Operand
from gpusim.trace.model import Trace
from gpusim.trace.stepper import fault, given_registers

Values = NDArray[np.int64]

WIDTH = 1 << 15
_VECTORISED = dict(
    zip(
        arithmetic.OPERATORS,
        (np.add, np.subtract, np.multiply, np.floor_divide, np.mod, np.minimum, np.maximum, np.less,
         np.less_equal, np.equal, np.not_equal, np.bitwise_and, np.bitwise_or, np.bitwise_xor,
         np.left_shift, np.right_shift),
        strict=True,
    )
)  # fmt: skip


class Lockstep:
    """Iterate for the ops, scalar ones too. `ctas` and `value` cover the teams at the current one.

    The teams that are furthest back in the program go first, so those that part meet again.
    """

    def __init__(self, trace: Trace, role: str) -> None:
        self._trace, self._role = trace, trace.roles[role]
        self._active: slice | Values = slice(None)

    def __iter__(self) -> Iterator[ops.Op]:
        teams = self._trace.ctas * self._role.teams
        for first in range(0, teams, WIDTH):
            yield from self._run(np.arange(first, min(first + WIDTH, teams)))

    @property
    def ctas(self) -> Values:
        return self._ctas[self._active]

    def value(self, operand: Operand) -> Values:
        if isinstance(operand, str):
            return self._registers[operand][self._active]
        return np.full(len(self.ctas), operand)

    def _run(self, teams: Values) -> Iterator[ops.Op]:
        program, places = self._role.program, np.zeros_like(teams)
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
                    self._registers[op.target][self._active] = self._evaluate(op)
                yield op
                at += 1
            places[self._active] = at
            if at < meeting and isinstance(op, ops.Jump):
                places[self._active] = np.where(self.value(op.unless), at + 1, op.to)
                yield op

    def _evaluate(self, op: ops.Arith | ops.Lookup) -> Values:
        if isinstance(op, ops.Lookup):
            table, index = self._trace.tensors[op.table].values, self.value(op.index)
            assert table is not None
            for wrong in index[(index < 0) | (index >= len(table))][:1]:
                raise fault("out-of-bounds", op, f"index {wrong:,} is outside {op.table}")
            return table[index]
        b = self.value(op.b) if isinstance(op.b, str) else np.int64(op.b)
        for end in (b.min(), b.max()) if op.operator in ("//", "%", "<<", ">>") else ():
            if not arithmetic.defined(arithmetic.OPERATORS.index(op.operator), int(end)):
                raise fault("arithmetic", op, f"cannot compute x {op.operator} {end}")
        return np.asarray(_VECTORISED[op.operator](self.value(op.a), b))
