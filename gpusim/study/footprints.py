"""Tells whether two configurations of a kernel do the same job, by the bytes that they touch.

gpusim computes no values, so this cannot show that they give the same answer.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpusim.checker.effort import SECOND, Effort
from gpusim.checker.walk import walk
from gpusim.support.dtypes import element_bytes
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep, Values
from gpusim.trace.ops import shapes
from gpusim.trace.ops.effects import Mode

_WRAP = 1 << 64


@dataclass
class Reach:
    """The bytes of one tensor that are read, written or updated."""

    low: float = np.inf
    high: float = -np.inf
    count: int = 0
    checksum: int = 0
    """Twice the sum of their addresses, counting from the middle of each."""

    def add(self, low: Values, high: Values, counts: Values, size: int) -> None:
        """Add groups of elements, each of which lies symmetrically between its two ends."""
        if len(counts):
            self.low = min(self.low, int(low.min()) * size)
            self.high = max(self.high, int(high.max()) * size)
            self.count += int(counts.sum()) * size
            self.checksum = (self.checksum + int(counts @ (low + high)) * size * size) % _WRAP


Footprint = dict[tuple[str, Mode], Reach]


def footprint_of(traces: Sequence[Trace]) -> Footprint | None:
    """Return what the launches touch, or None if they fault or it cannot be found out quickly."""
    found: Footprint = defaultdict(Reach)
    for trace in traces:
        if trace.machine or any(walk(trace, Effort(SECOND), _Measurer(trace, found))):
            return None
    return {key: reach for key, reach in found.items() if reach.count}


def is_same_job(old: Footprint, new: Footprint | None, has_other_tiles: bool) -> bool:
    """Say whether `new` writes what `old` does, and reads no less than it must.

    Other tiles may read the same data more or less often. Nothing else excuses reading less.
    """
    if new is None or old.keys() != new.keys():
        return False
    for (name, mode), before in old.items():
        after = new[name, mode]
        least = min(before.count, before.high - before.low) if has_other_tiles else before.count
        if (after.low, after.high) != (before.low, before.high):
            return False
        if (mode == "write" and after != before) or (mode == "read" and after.count < least):
            return False
    return True


class _Measurer:
    def __init__(self, trace: Trace, found: Footprint) -> None:
        self._trace = trace
        self._found = found

    def watches(self, op: ops.Op) -> bool:
        name = self._trace.tensor_of(op)
        return name is not None and not self._trace.tensors[name].local

    def inspect(self, op: ops.Op, teams: Lockstep) -> None:
        use = ops.traits(op).tensor
        name = self._trace.tensor_of(op)
        assert use and name
        reach = self._found[name, use.mode]
        size = element_bytes(self._trace.tensors[name].dtype)
        if isinstance(use.shape, shapes.Rows) and not use.shape.region.per_row:
            reach.add(*_even_rows(use.shape.region, teams), size)
            return
        for _, starts, ends in teams.runs(use.shape):
            reach.add(starts, ends, ends - starts, size)


def _even_rows(region: ops.Region, teams: Lockstep) -> tuple[Values, Values, Values]:
    """Return each team's first element, end and count, without listing the rows."""
    rows = np.minimum(teams.value(region.valid_rows), region.rows)
    columns = np.minimum(teams.value(region.valid_columns), region.columns)
    touched = (rows > 0) & (columns > 0)
    first = teams.value(region.offset)
    last = first + (rows - 1) * region.pitch
    low = np.minimum(first, last)
    high = np.maximum(first, last) + columns
    return low[touched], high[touched], (rows * columns)[touched]
