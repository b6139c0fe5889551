"""Writes the expressions of one instruction as lane ops."""

from gpusim.frontends.sass import expressions as x
from gpusim.frontends.sass.expressions import Expression, Node
from gpusim.trace.lane_arithmetic import TRUE, Operator
from gpusim.trace.ops.machine import LaneOp

Operands = tuple[int | str, int | str, int | str, int | str]


class ValueWriter:
    """Appends to `lane_ops`. Its temporaries last until the next instruction's are written."""

    def __init__(self, lane_ops: list[LaneOp]) -> None:
        self._lane_ops = lane_ops
        self._computed: dict[Expression, str] = {}

    def value(self, expression: Expression) -> int | str:
        """Return a constant or a register that has the expression's value."""
        if not isinstance(expression, Node):
            return expression
        return self._computed.get(expression) or self.copy(expression)

    def copy(self, expression: Expression) -> str:
        """Compute an expression into a new temporary, even if it is only a register."""
        operator, operands = self._operation(expression)
        target = self._computed[expression] = f"t{len(self._computed)}"
        self._lane_ops.append(LaneOp(operator, target, *operands, TRUE, True))
        return target

    def guard(self, predicate: Expression) -> int | str:
        """Return a predicate in the form of an op's guard, which can be a negated register."""
        opposite = x.invert(predicate)
        return f"!{opposite}" if isinstance(opposite, str) else self.value(predicate)

    def assign(self, results: list[tuple[str, Expression]], guard: int | str) -> None:
        """Set registers as if at once: none is written while another result still reads it."""
        waiting = list(results)
        while waiting:
            free = [at for at in range(len(waiting)) if not _is_needed(waiting, at, guard)]
            if not free:
                guard = self.copy_guard(guard)
                waiting = [(name, self._saved(value)) for name, value in waiting]
                continue
            target, value = waiting.pop(free[0])
            operator, operands = self._operation(value)
            self._lane_ops.append(LaneOp(operator, target, *operands, guard, target[0] == "U"))

    def copy_guard(self, guard: int | str) -> int | str:
        """Return a guard that the instruction's own results cannot change."""
        if isinstance(guard, int):
            return guard
        return f"!{self._saved(guard[1:])}" if guard[0] == "!" else self._saved(guard)

    def _saved(self, expression: Expression) -> str:
        return self._computed.get(expression) or self.copy(expression)

    def _operation(self, expression: Expression) -> tuple[Operator, Operands]:
        if isinstance(expression, Node) and expression not in self._computed:
            a, b, c, d, *_ = *map(self.value, expression.operands), 0, 0, 0, 0
            return expression.operator, (a, b, c, d)
        return Operator.ADD, (self.value(expression), 0, 0, 0)


def _is_needed(results: list[tuple[str, Expression]], at: int, guard: int | str) -> bool:
    """Say whether any other result reads the register that one of them sets."""
    target = results[at][0]
    others = results[:at] + results[at + 1 :]
    is_guard = isinstance(guard, str) and guard.lstrip("!") == target
    return any(is_guard or target in x.names_in(value) for _, value in others)
