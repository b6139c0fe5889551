"""Collects what every CTA touches in global memory, and finds the accesses out of bounds."""

import functools
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from gpusim.checker.effort import Effort
from gpusim.checker.overlaps import Overlap, Runs, overlaps
from gpusim.support.diagnostics import Finding
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep
from gpusim.trace.ops import shapes
from gpusim.trace.ops.effects import GlobalUse

MAX_RUNS = 1 << 23
"""The most runs that are kept of a launch's stores, and again of its other accesses."""
_ROW_COST = 0.008
_ROW_OP_COST = 0.001
_KEPT_COST = 0.3
"""The work of finding a run, of each op that places it, and of keeping and sorting it."""
_CLASHES = (("write", "write"), ("write", "read"), ("write", "update"), ("update", "read"))


class Stray(NamedTuple):
    """The first access of a source line that leaves its tensor."""

    cta: int
    finding: Finding


class Clash(NamedTuple):
    """An overlap in a tensor, with what its two ops do: "write", "read" or "update"."""

    tensor: str
    modes: tuple[str, str]
    overlap: Overlap


class Tensors:
    """An inspector of one launch's accesses to its tensors."""

    def __init__(self, trace: Trace, effort: Effort) -> None:
        self.trace = trace
        self._effort = effort
        self.ops = [op for _, op in trace.all_ops() if trace.tensor_of(op)]
        """The ops that reach global memory. Runs name them by their places in this list."""
        self._numbers = {id(op): number for number, op in enumerate(self.ops)}
        self.modes: dict[str, set[str]] = defaultdict(set)
        """What the launch does to each tensor."""
        for op in self.ops:
            self.modes[trace.tensor_of(op) or ""].add(_use_of(op).mode)
        self.strays: dict[str, Stray] = {}
        self._kept = Counter[bool]()
        self._parts: dict[tuple[str, str], list[Runs]] = defaultdict(list)
        self.runs = functools.cache(self._sorted_runs)

    @property
    def has_all_stores(self) -> bool:
        return self._kept[True] <= MAX_RUNS

    @property
    def has_all_runs(self) -> bool:
        return max(self._kept.values(), default=0) <= MAX_RUNS

    def watches(self, op: ops.Op) -> bool:
        return id(op) in self._numbers and (_can_leave(_use_of(op)) or self._matters(op))

    def inspect(self, op: ops.Op, teams: Lockstep) -> None:
        use = _use_of(op)
        name = self.trace.tensor_of(op) or ""
        is_store = use.mode == "write"
        keeps = self._matters(op) and self._kept[is_store] <= MAX_RUNS
        if not (keeps or _can_leave(use)):
            return
        elements = self.trace.tensors[name].elements
        placing = len(use.shape.region.per_row) if isinstance(use.shape, shapes.Rows) else 0
        for ctas, starts, ends in teams.runs(use.shape, only_outermost=not keeps):
            self._effort.spend(len(ctas) * (_ROW_COST + _ROW_OP_COST * placing))
            wrong = np.flatnonzero((starts < 0) | (ends > elements))
            if len(wrong) and _can_leave(use) and op.source not in self.strays:
                at = wrong[0]
                self.strays[op.source] = self._stray(op, int(ctas[at]), starts[at], ends[at])
            if keeps and self._kept[is_store] <= MAX_RUNS:
                self._kept[is_store] += len(ctas)
                self._effort.spend(len(ctas) * _KEPT_COST)
                number = np.full(len(ctas), self._numbers[id(op)])
                self._parts[name, use.mode].append(Runs(starts, ends, ctas, number))

    @functools.cached_property
    def clashes(self) -> list[Clash]:
        """The overlaps in which something is written, but for those of two atomics."""
        return [
            Clash(name, (first, second), overlap)
            for name, modes in self.modes.items()
            for first, second in _CLASHES
            if {first, second} <= modes
            for overlap in overlaps(
                self.runs(name, first), self.runs(name, second), self.trace.cluster
            )
        ]

    def _sorted_runs(self, name: str, mode: str) -> Runs:
        return Runs.sorted(self._parts.pop((name, mode), []))

    def _matters(self, op: ops.Op) -> bool:
        """Tell whether an op's runs are needed: it stores, or may clash with another op."""
        name = self.trace.tensor_of(op) or ""
        modes = self.modes[name]
        return not self.trace.tensors[name].local and ("write" in modes or len(modes) > 1)

    def _stray(self, op: ops.Op, cta: int, start: int, end: int) -> Stray:
        name = self.trace.tensor_of(op) or ""
        elements = self.trace.tensors[name].elements
        message = (
            f"{self.trace.name}, CTA {cta}, {op.op} at {op.source}: elements "
            f"{start:,} to {end - 1:,} leave the {elements:,} of {name}"
        )
        fix = "correct its offset, its pitch or the grid; mask it only where a tile overhangs"
        return Stray(cta, Finding("error", "out-of-bounds", message, fix))


def _use_of(op: ops.Op) -> GlobalUse:
    use = ops.traits(op).tensor
    assert use
    return use


def _can_leave(use: GlobalUse) -> bool:
    """Whether its bounds are checked here. A box is clipped, and `Copies` checks bulk copies."""
    return isinstance(use.shape, shapes.Rows | shapes.GatheredRows)
