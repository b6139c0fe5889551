"""Warns of traffic that a launch need not have: spills, and sectors that are mostly unused."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpusim.arch.schema import SECTOR_BYTES
from gpusim.results.causes import accesses
from gpusim.support.diagnostics import Finding
from gpusim.support.dtypes import element_bytes
from gpusim.support.text.words import figure, scaled
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep
from gpusim.trace.ops import shapes
from gpusim.trace.resources import LOCAL


class Traffic:
    """An inspector that adds up the bytes of each access, as if none of it were masked."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._bytes: Counter[int] = Counter()
        self._ops: dict[int, ops.Op] = {}
        self._sector_use: dict[int, float] = {}
        """The share of its sectors that each access used, the first time that it ran."""

    def watches(self, op: ops.Op) -> bool:
        return ops.traits(op).tensor is not None

    def inspect(self, op: ops.Op, teams: Lockstep) -> None:
        shape = ops.traits(op).shape
        assert shape
        self._ops[id(op)] = op
        self._bytes[id(op)] += teams.count * shapes.tile_bytes(shape, self._trace)
        if isinstance(op, ops.GlobalAccess) and id(op) not in self._sector_use:
            self._sector_use[id(op)] = self._measured(op, shape, teams)

    def _measured(self, op: ops.GlobalAccess, shape: shapes.Shape, teams: Lockstep) -> float:
        size = element_bytes(self._trace.tensors[op.region.tensor].dtype)
        if op.op == "atomic" or op.region.columns * size >= SECTOR_BYTES:
            return 1.0
        assert isinstance(shape, shapes.Rows)
        ctas, starts, ends = next(teams.runs(shape))
        own = np.flatnonzero(ctas[: op.region.rows] == ctas[:1])
        first, last = starts[own] * size, ends[own] * size - 1
        sectors = len(np.unique([first // SECTOR_BYTES, last // SECTOR_BYTES]))
        used = int((last + 1 - first).sum())
        return used / (sectors * SECTOR_BYTES) if sectors >= accesses.FEWEST_SECTORS else 1.0

    def findings(self) -> Iterator[Finding]:
        spilled = [key for key, op in self._ops.items() if self._trace.tensor_of(op) == LOCAL]
        local = sum(self._bytes[key] for key in spilled)
        moved = {
            key: size / min(self._sector_use.get(key, 1), 1)
            for key, size in self._bytes.items()
            if key not in spilled
        }
        whole = sum(moved.values())
        if local and local >= accesses.SLIGHT * (local + whole):
            message = (
                f"{self._trace.name}: registers spill, which moves {scaled(local)} to and from "
                f"local memory, beside {scaled(whole)} for the tensors"
            )
            yield Finding("warning", "spill", message, accesses.SPILL_FIX)
        poor = [key for key in moved if self._sector_use.get(key, 1) <= accesses.POOR_USE]
        if poor and sum(moved[key] - self._bytes[key] for key in poor) >= accesses.LARGE * whole:
            for key in poor:
                yield self._wasteful(self._ops[key], self._sector_use[key])

    def _wasteful(self, op: ops.Op, use: float) -> Finding:
        message = (
            f"{self._trace.name}, {op.op} at {op.source}: it is uncoalesced, and uses only "
            f"{figure(use * SECTOR_BYTES)} B of each {SECTOR_BYTES} B sector of "
            f"{self._trace.tensor_of(op)} that it touches"
        )
        return Finding("warning", "uncoalesced", message, accesses.STRIDE_FIX)
