"""Tabulates values that have no short formula, so that the trace can look them up."""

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
    """Every combination of the values of some terms, the keys.

    Arrays over the cases have a dimension for each key. `are_few` says whether they can be made.
    """

    def __init__(self, keys: Iterable[Term]) -> None:
        self.keys = [x for x in dict.fromkeys(keys) if x.parts]
        self.shape = tuple(x.high - x.low + 1 for x in self.keys)
        self.are_few = math.prod(self.shape) <= MAX_CASES

    def of(self, key: Term) -> Array:
        """Return a key's own value in each case."""
        return np.arange(key.low, key.high + 1).reshape([-1 if x is key else 1 for x in self.keys])

    def decide(self, term: Term) -> bool:
        """Tell whether a term depends on nothing but the keys, which must be atoms."""
        return not symbolic.substituted(term, dict.fromkeys(self.keys, ZERO)).leaves

    def values(self, term: Term, memory: Memory) -> Array:
        """Return the value in each case of a term that the keys decide."""
        known = {key.atom: self.of(key) for key in self.keys}
        return np.broadcast_to(_evaluated(term, known, memory), self.shape)

    def tabulated(self, values: Array, memory: Memory) -> Term:
        """Store a value for each case as a table, and return the term that looks it up."""
        index = ZERO
        for key, size in zip(self.keys, self.shape, strict=True):
            index = index * size + key - key.low
        return memory.table(np.broadcast_to(values, self.shape).astype(np.int64).ravel(), index)


def _evaluated(term: Term, known: dict[Atom, Array], memory: Memory) -> Array:
    """Evaluate a term over arrays. `known` has those of its leaves, and gains other atoms'."""
    total = np.asarray(term.constant)
    for atom, times in term.parts:
        if atom not in known:
            given = [_evaluated(x, known, memory) for x in atom.arguments]
            if atom.kind == "lookup":
                found = memory.values_of(atom.name).take(given[0], mode="clip")
            else:
                found = _OPERATORS[atom.kind](*given)
            known[atom] = np.asarray(found, np.int64)
        total = total + known[atom] * times
    return total


def folded(op: Op, given: Sequence[Term], memory: Memory) -> list[Term] | None:
    """Tabulate a reduction or a scan of values that come from tables.

    Returns None if it reads no table, combines pointers, or has too many cases.
    """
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
    """Scan arrays in place along their first dimension, doubling the distance in each step."""
    left = _placeholders(op)
    right = _placeholders(op)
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


def _placeholders(op: Op) -> list[Term]:
    """Make an unknown for one element of each operand."""
    return [
        symbolic.register(0, 1) if x.type.bits == 1 else symbolic.register() for x in op.operands
    ]
