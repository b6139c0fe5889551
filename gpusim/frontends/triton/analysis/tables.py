"""Values with no short formula, worked out beforehand for every case and then looked up."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim import symbolic
from gpusim.frontends.triton.analysis import formulas
from gpusim.frontends.triton.analysis.memory import Memory
from gpusim.frontends.triton.ttgir.ir import Op
from gpusim.symbolic import ZERO, Atom, Term

Array = NDArray[Any]

MAX_CASES = 1 << 21

_OPERATORS: dict[str, Callable[..., Array]] = {
    "*": np.multiply,
    "//": np.floor_divide,
    "%": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "select": np.where,
    ">=0": lambda x: x >= 0,
    "==0": lambda x: x == 0,
    "1<<": lambda x: 1 << x,
}


class Cases:
    """Every combination of the keys' values, as arrays with a dimension for each key."""

    def __init__(self, keys: Iterable[Term]) -> None:
        self.keys = [x for x in dict.fromkeys(keys) if x.parts]
        self.shape = tuple(x.high - x.low + 1 for x in self.keys)
        self.are_few = math.prod(self.shape) <= MAX_CASES

    def of(self, key: Term) -> Array:
        return np.arange(key.low, key.high + 1).reshape([-1 if x is key else 1 for x in self.keys])

    def decide(self, term: Term) -> bool:
        """Whether the keys, which are atoms, are all that a formula needs."""
        return not symbolic.substituted(term, dict.fromkeys(self.keys, ZERO)).leaves

    def values(self, term: Term, memory: Memory) -> Array:
        known = {x.atom: self.of(x) for x in self.keys}
        return np.broadcast_to(_evaluated(term, known, memory), self.shape)

    def tabulated(self, values: Array, memory: Memory) -> Term:
        index = ZERO
        for key, size in zip(self.keys, self.shape, strict=True):
            index = index * size + key - key.low
        return memory.table(np.broadcast_to(values, self.shape).astype(np.int64).ravel(), index)


def _evaluated(term: Term, known: dict[Atom, Array], memory: Memory) -> Array:
    total = np.asarray(term.constant)
    for atom, times in term.parts:
        if atom not in known:
            given = [_evaluated(x, known, memory) for x in atom.arguments]
            table = memory[atom.name].values if atom.kind == "lookup" else None
            found = (
                _OPERATORS[atom.kind](*given)
                if table is None
                else table.take(given[0], mode="clip")
            )
            known[atom] = np.asarray(found, np.int64)
        total = total + known[atom] * times
    return total


def folded(op: Op, given: Sequence[Term], memory: Memory) -> list[Term] | None:
    """A reduction or scan of what tables hold. None if it has too many cases, or reads no table."""
    axes = formulas.axes(op.operands[0].type.shape)
    dim = op.number("axis")
    cases = Cases([axes[dim], *(leaf for x in given for leaf in symbolic.leaves(x))])
    kinds = {atom.kind for x in given for atom in symbolic.atoms(x)}
    if not (cases.are_few and axes[dim].parts) or "lookup" not in kinds or "base" in kinds:
        return None
    order = slice(None, None, -1 if op.flag("reverse") else 1)
    prefixes = _prefixes(op, [cases.values(x, memory)[order].copy() for x in given], memory)
    if op.name == "tt.scan":
        return [cases.tabulated(x[order], memory) for x in prefixes]
    place = formulas.axes(op.result.type.shape)
    place.insert(dim, ZERO)
    totals = [Cases(cases.keys[1:]).tabulated(x[-1], memory) for x in prefixes]
    return [formulas.at(x, op.operands[0].type.shape, place) for x in totals]


def _prefixes(op: Op, arrays: list[Array], memory: Memory) -> list[Array]:
    """Along the first dimension, by doubling."""
    left, right = (
        [symbolic.register(0, 1) if x.type.bits == 1 else symbolic.register() for x in op.operands]
        for _ in range(2)
    )
    combiner = formulas.combined(op, left, right)
    step = 1
    while step < len(arrays[0]):
        known = {x.atom: array[:-step] for x, array in zip(left, arrays, strict=True)}
        known |= {x.atom: array[step:] for x, array in zip(right, arrays, strict=True)}
        results = [_evaluated(x, known, memory) for x in combiner]
        for array, result in zip(arrays, results, strict=True):
            array[step:] = result
        step *= 2
    return arrays
