"""Finds the results that steer: those that reach an address, a predicate of an action, or a branch.

A value can get there by way of memory. Once a load from some space steers, the stores to that space
are computed too, except for those that are sure to hold the results of floating-point arithmetic.
"""

from collections.abc import Iterable

from gpusim.frontends.sass import liveness
from gpusim.frontends.sass.expressions import Expression, Node, names_in
from gpusim.frontends.sass.flow import Flow
from gpusim.frontends.sass.liveness import REGISTERS
from gpusim.frontends.sass.meaning import Meaning
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import TRUE, Operator

_SPACES = frozenset({"global", "shared", "local"})
_FLOATING = (Operator.FLOAT_MAD, Operator.FLOAT_FUNCTION, Operator.TO_FLOAT, Operator.UNKNOWN)
_COUNTING = (Operator.TO_INTEGER, Operator.GIVEN, Operator.CONSTANT, Operator.BALLOT)


class Steering:
    """Says which of an instruction's results, loaded words and stored words must be computed."""

    def __init__(self, flow: Flow, every_store: bool = False) -> None:
        """With `every_store`, all that the kernel stores is computed, whether it steers or not."""
        self._flow = flow
        self._every_store = every_store
        self._bits: dict[str, int] = {}
        self._results = {
            at: [(self._bit(name), self._reads([value])) for name, value in step.meaning.results]
            for at, step in flow.steps.items()
        }
        self._conditions = {at: liveness.condition_of(x.guard) for at, x in flow.steps.items()}
        self._kinds: dict[int, int] = {}
        self._followed = _SPACES if every_store else frozenset()
        while True:
            self._live = flow.backward(self._live_before)
            followed = self._followed.union(*map(self._spaces_read, flow.steps))
            if followed == self._followed:
                break
            self._followed = followed
            self._kinds = self._kinds or flow.forward(self._kinds_after)

    def steers(self, at: int, register: str | None) -> bool:
        """Say whether the value that an instruction gives a register is needed."""
        if register is None:
            return False
        return liveness.is_needed(self._live[at], self._bit(register), self._conditions[at])

    def stored(self, at: int) -> tuple[Expression | None, ...]:
        """Return the words that an instruction stores, with None for each that is not needed."""
        meaning = self._flow.steps[at].meaning
        if not meaning.stored or not _spaces(meaning) & self._followed:
            return ()
        return tuple(None if self._is_float(at, word) else word for word in meaning.stored)

    def _bit(self, register: str) -> int:
        return self._bits.setdefault(register, 1 << len(self._bits))

    def _reads(self, values: Iterable[Expression | None]) -> int:
        bits = 0
        for value in values:
            for name in names_in(value or 0):
                if not name.startswith("c"):
                    bits |= self._bit(name)
        return bits

    def _live_before(self, at: int, live: int) -> int:
        step = self._flow.steps[at]
        meaning = step.meaning
        condition = self._conditions[at]
        needed = always = written = 0
        is_run = meaning.action is not None
        for (bit, reads), (_, value) in zip(self._results[at], meaning.results, strict=True):
            written |= bit
            if liveness.is_needed(live, bit, condition):
                is_run = True
                needed |= reads
                always |= reads if _crosses_lanes(value) else 0
        source = 0
        if meaning.action:
            written |= self._reads(meaning.loaded)
            needed |= self._reads(self.stored(at))
            for name, given in meaning.inputs.items():
                reads = self._reads(_each(given))
                if name in ("low", "high") and "reads" in meaning.inputs and step.guard == TRUE:
                    source |= reads  # A cp.async needs its source only in the lanes that read.
                else:
                    needed |= reads
        if is_run:
            always |= self._reads([step.guard])
        names = (*(name for name, _ in meaning.results), *meaning.loaded)
        live = liveness.before_writing(live, written, condition, step.guard == TRUE, names)
        if source:
            live |= liveness.under(source, liveness.condition_of(_each(meaning.inputs["reads"])[0]))
        return live | always | liveness.under(needed, condition)

    def _spaces_read(self, at: int) -> frozenset[str]:
        """Return the spaces whose stores an instruction makes it necessary to follow."""
        instruction = self._flow.listing.instructions[at]
        meaning = self._flow.steps[at].meaning
        if instruction.opcode == "UTMACCTL" and instruction.has("IV"):
            return _SPACES  # The kernel has written a TMA descriptor itself.
        if meaning.action is not ops.LaneAccess:
            return frozenset()
        if not any(self.steers(at, register) for register in meaning.loaded):
            return frozenset()
        # A kernel reads what it has written to global memory itself with atomics or strong loads.
        is_coherent = meaning.fields["op"] == "lane_atomic" or instruction.has("STRONG", "MMIO")
        return _spaces(meaning) - (set() if is_coherent else {"global"})

    def _kinds_after(self, at: int, kinds: int) -> int:
        """Track the registers that may hold an integer, and above them those that may be floats."""
        step = self._flow.steps[at]
        changed = written = 0
        for name, value in step.meaning.results:
            bit = self._bit(name)
            written |= bit
            is_integer, is_float = self._kind(value, kinds)
            changed |= (bit if is_integer else 0) | (bit << REGISTERS if is_float else 0)
        loaded = self._reads(step.meaning.loaded)
        written |= loaded
        if step.guard == TRUE:
            kinds &= ~(written | written << REGISTERS)
        return kinds | changed | loaded

    def _kind(self, value: Expression, kinds: int) -> tuple[bool, bool]:
        """Say whether a value may be an integer, and whether a float. A literal is neither."""
        if isinstance(value, int):
            return False, False
        if isinstance(value, str):
            if value.startswith("c"):
                return True, False
            if "P" in value:
                return False, False
            return bool(kinds & self._bit(value)), bool(kinds >> REGISTERS & self._bit(value))
        if value.operator in _FLOATING or value.operator in _COUNTING:
            return value.operator in _COUNTING, value.operator in _FLOATING
        if value.operator == Operator.FLOAT_COMPARE:
            return False, False
        sources = value.operands[:1] if value.operator == Operator.SHUFFLE else value.operands
        parts = [self._kind(operand, kinds) for operand in sources]
        return any(part[0] for part in parts), any(part[1] for part in parts)

    def _is_float(self, at: int, value: Expression) -> bool:
        return not self._every_store and self._kind(value, self._kinds[at]) == (False, True)


def _spaces(meaning: Meaning) -> frozenset[str]:
    space = meaning.fields["space"]
    return _SPACES if space == "generic" else frozenset({space})


def _each(given: Expression | tuple[Expression, ...]) -> tuple[Expression, ...]:
    return (given,) if isinstance(given, int | str | Node) else given


def _crosses_lanes(value: Expression) -> bool:
    return isinstance(value, Node) and value.operator == Operator.SHUFFLE
