"""Gives numbers to what a trace calls by name, and writes its instructions into the GPU's state."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpusim.arch import Arch
from gpusim.engine.core.state import Per, fields_of
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.instructions import (
    Arithmetic,
    Demand,
    Instruction,
    Kind,
    Lookup,
    Queue,
    Register,
)
from gpusim.engine.program.machine import MachineCode
from gpusim.engine.program.pricing import Price
from gpusim.support.diagnostics import InputError
from gpusim.trace import Trace, ops
from gpusim.trace.arithmetic import OPERATORS
from gpusim.trace.fields import Operand

MAX_REQUESTS = 1 << 17
_DISCARDED = "discarded"
_ARRAY_OF = {field.record: name for name, field in fields_of(MachineCode).items()}

Part = tuple[Any, ...]


class Lowered(NamedTuple):
    """One instruction, before it is written."""

    kind: Kind
    price: Price
    parts: Sequence[Part] = ()
    queue: Queue = Queue.NONE
    token: str | None = None


class Assembler:
    """Writes one trace, whose tensors lie at `addresses`."""

    def __init__(
        self, trace: Trace, arch: Arch, storage: Storage, addresses: Mapping[str, int]
    ) -> None:
        self.trace = trace
        self.arch = arch
        self.addresses = addresses
        self._storage = storage
        self.registers: dict[Operand, Register] = {}
        for name in (*ops.GIVEN_REGISTERS, _DISCARDED):
            self.register(name)
        self.barriers = [(name, i) for name, x in trace.barriers.items() for i in range(x.size)]
        """Each mbarrier of a CTA, as the name of its array and its position there."""
        self.most_requests = 0
        """The most requests that one instruction can make."""
        self._tables = {
            name: self.add_rows("tables", tensor.values)
            for name, tensor in trace.tensors.items()
            if tensor.values is not None
        }
        first = storage.reserve("descriptors", len(trace.descriptors))
        self.descriptors = {name: first + i for i, name in enumerate(trace.descriptors)}

    def register(self, operand: Operand | None) -> Register:
        """Return the register of a name or a constant. None gets one that is never read."""
        key = _DISCARDED if operand is None else operand
        return self.registers.setdefault(key, len(self.registers))

    def allocation_bit(self, name: str) -> int:
        return 1 << list(self.trace.tmem).index(name)

    def add_rows(self, array: str, rows: Sequence[Part] | ArrayLike) -> int:
        """Append rows to one of the arrays of `Code`, and return the first of them."""
        values = np.asarray(rows, self._storage[array].dtype)
        first = self._storage.reserve(array, len(values))
        self._storage[array][first : first + len(values)] = values
        return first

    def set_column(self, array: str, column: str, first: int, values: Sequence[int]) -> None:
        self._storage[array][column][first : first + len(values)] = values

    def reserve(self, array: str, count: int) -> int:
        """Append rows of zeros to an array, and return the first of them."""
        return self._storage.reserve(array, count)

    def reserve_code(self, count: int) -> int:
        """Make room for so many instructions, and return the number of the first."""
        return self._storage.reserve_all(Per.INSTRUCTION, count) if count else 0

    def scalar(self, op: ops.Arith | ops.Lookup, price: Price) -> Lowered:
        """Lower an op that computes a register."""
        target = self.register(op.target)
        if isinstance(op, ops.Arith):
            operator = OPERATORS.index(op.operator)
            part = Arithmetic(operator, self.register(op.a), self.register(op.b), target)
            return Lowered(Kind.ARITH, price, [part])
        length = self.trace.tensors[op.table].elements
        lookup = Lookup(self.register(op.index), target, self._tables[op.table], length)
        return Lowered(Kind.LOOKUP, price, [lookup])

    def expect_requests(self, op: ops.Op, count: int) -> None:
        """Note that an op can make so many requests at once."""
        if count > MAX_REQUESTS:
            raise InputError(
                f"{op.op} at {op.source} may touch {count:,} lines, above the limit of "
                f"{MAX_REQUESTS:,} for one op; loop over smaller tiles"
            )
        self.most_requests = max(self.most_requests, count)

    def write(self, pc: int, lowered: Lowered) -> None:
        kind, price, parts, queue, token = lowered
        instruction = Instruction(
            kind, queue, self.register(token), price.size, price.issue, price.cycles, price.latency
        )
        demand = Demand(
            price.fma, price.alu, price.mufu, price.tensor, price.port, price.tmem, price.drain
        )
        for record in (instruction, demand, *parts):
            self._storage[_ARRAY_OF[type(record)]][pc] = record
