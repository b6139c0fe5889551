"""Lowers a machine program's ops on tensor memory, at the prices that other programs pay."""

from collections.abc import Callable
from dataclasses import replace
from typing import assert_never

from gpusim.engine.program import machine as m
from gpusim.engine.program.assembler import Assembler, Lowered
from gpusim.engine.program.instructions import Kind, Pairing, Queue
from gpusim.engine.program.machine import MMA_COLUMNS, MMA_ROWS, NO_SCOREBOARD, Step
from gpusim.engine.program.pricing import Price, Pricer
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import TRUE


class TmemLowering:
    """`value` turns an op's operand into the engine's."""

    def __init__(self, asm: Assembler, value: Callable[[int | str | None], m.Value]) -> None:
        self._asm = asm
        self._value = value
        self._pricer = Pricer(asm.trace, 1, asm.arch)
        self._first_products: dict[tuple[str, bool, bool], int] = {}

    def lower(self, op: ops.TmemOp) -> Lowered:
        assert self._asm.arch.tmem
        match op:
            case ops.WarpTmemLease():
                step = Step.TAKE_TMEM if op.op == "warp_tmem_alloc" else Step.FREE_TMEM
                operands = m.TmemStep(self._value(op.units), target=self._value(op.target))
                price = Price(size=0, cycles=self._asm.arch.tmem.allocate)
                return _step(step, price, operands, op.pair)
            case ops.WarpTmemAccess():
                price = self._pricer.tmem_access(op.op == "warp_tmem_load", op.columns)
                operands = m.TmemStep(target=NO_SCOREBOARD if op.done is None else op.done)
                return _step(Step.TMEM_ACCESS, price, operands)._replace(queue=Queue.TMEM)
            case ops.WarpTmemCopy():
                price = replace(self._pricer.tmem_copy(op.size_bytes, op.pair), size=0)
                return Lowered(Kind.TCGEN05, price, [Pairing(op.pair)], Queue.MMA)
            case ops.WarpTmemMma():
                a, b, c = map(self._value, (op.m, op.n, op.k))
                operands = m.TmemStep(a, b, c, first_product=self._products(op))
                return _step(Step.TCGEN05, Price(), operands, op.pair)._replace(queue=Queue.MMA)
            case _:
                assert_never(op)

    def _products(self, op: ops.WarpTmemMma) -> int:
        """Price every shape that an MMA can have, and return the first of those rows."""
        form = (op.dtype, op.pair, op.a_in_shared)
        if form not in self._first_products:
            prices = (
                self._pricer.tcgen05_instructions(1, rows, n, (op.dtype,), op.pair, op.a_in_shared)
                for rows in MMA_ROWS
                for n in MMA_COLUMNS
            )
            products = [m.Product(x.tensor, x.port, x.drain, x.latency) for x in prices]
            self._first_products[form] = self._asm.add_rows("products", products)
        return self._first_products[form]


def _step(step: Step, price: Price, operands: m.TmemStep, pair: bool = False) -> Lowered:
    parts = [m.Action(step, ~TRUE, False), operands, Pairing(pair)]
    return Lowered(Kind.MACHINE, replace(price, size=0), parts)
