"""Global memory: accesses out of bounds, and outputs that are written twice or never."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gpusim.support.diagnostics import Finding
from gpusim.support.dtypes import element_bytes
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep, Values

MAX_RUNS = 1 << 23
_STORES = ("store", "tma_store", "bulk_store")
_ADDS = ("atomic", "tma_reduce")
_DECLARE = 'declare it with k.tensor(..., writes="{}")'


class Tensors:
    """Of one launch. `stored` has rows of first elements, ends, CTAs and places in `_sources`."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._runs = 0
        self.findings: dict[object, Finding] = {}
        self.stored: dict[str, list[Values]] = defaultdict(list)
        self._sources: list[str] = []

    @property
    def complete(self) -> bool:
        return self._runs <= MAX_RUNS

    def watches(self, op: ops.Op) -> bool:
        return isinstance(op, ops.RowAccess) or op.op in _STORES

    def inspect(self, op: ops.Op, teams: Lockstep) -> None:
        name = self.trace.tensor_of(op) or ""
        tensor = self.trace.tensors[name]
        keeps = op.op in _STORES and tensor.writes != "accumulated" and not tensor.local
        keeps &= self.complete
        if not (keeps or isinstance(op, ops.RowAccess)):
            return
        for ctas, starts, ends in teams.runs(op, only_outermost=not keeps):
            wrong = np.flatnonzero((starts < 0) | (ends > tensor.elements))
            if len(wrong) and isinstance(op, ops.RowAccess):
                at = wrong[0]
                message = (
                    f"{self.trace.name}, CTA {ctas[at]}, {op.op} at {op.source}: elements "
                    f"{starts[at]:,} to {ends[at] - 1:,} leave the {tensor.elements:,} of {name}"
                )
                finding = Finding("error", "out-of-bounds", message, "mask the access")
                self.findings.setdefault(op.source, finding)
            if keeps:
                self._runs += len(ctas)
                if op.source not in self._sources:
                    self._sources.append(op.source)
                source = np.full(len(ctas), self._sources.index(op.source))
                self.stored[name].append(np.array([starts, ends, ctas, source]))

    def written_twice(self) -> Iterator[Finding]:
        if not self.complete:
            message = (
                f"{self.trace.name}: it stores over {MAX_RUNS:,} rows, so they were not added up"
            )
            yield Finding("note", "coverage", message, "check a smaller problem")
        for name, parts in self.stored.items():
            starts, ends, ctas, sources = _sorted(parts)
            furthest = np.maximum.accumulate(ends)
            again = np.flatnonzero(starts[1:] < furthest[:-1]) + 1
            if not len(again):
                continue
            earlier = np.searchsorted(furthest, furthest[again - 1])
            pick = int(np.argmax(ctas[earlier] != ctas[again]))
            pair = (earlier[pick], again[pick])
            across = ctas[pair[0]] != ctas[pair[1]]
            if self.trace.compiler and not across:
                continue
            who = " and ".join(f"CTA {ctas[x]} at {self._sources[sources[x]]}" for x in pair)
            message = (
                f"{self.trace.name}: {who} both write elements {starts[pair[1]]:,} to "
                f"{min(ends[x] for x in pair) - 1:,} of {name} ({len(again):,} such rows)"
            )
            # A compiled kernel cannot declare its intent, and both may write the same values.
            meant = "make them agree" if self.trace.compiler else _DECLARE.format("accumulated")
            fix = f"give each tile to one CTA, add with atomics, or {meant}"
            severe = across and not self.trace.compiler
            yield Finding("error" if severe else "warning", "output.twice", message, fix)


def never_written(launches: Sequence[Tensors]) -> Iterator[Finding]:
    """An output is a tensor that is stored to before it is read. All launches may share in it."""
    uses: dict[str, set[str]] = {}
    for launch in launches:
        for name, tensor in launch.trace.tensors.items():
            kinds: set[str] = {
                op.op for _, op in launch.trace.all_ops() if launch.trace.tensor_of(op) == name
            }
            if kinds and (name not in uses or kinds & {*_ADDS} or tensor.writes != "whole"):
                uses[name] = kinds | {tensor.writes} | ({"local"} if tensor.local else set())
    for name, kinds in uses.items():
        if not kinds <= {*_STORES, "whole"} or not all(launch.complete for launch in launches):
            continue
        tensor = next(x.trace.tensors[name] for x in launches if name in x.trace.tensors)
        nothing = np.zeros((4, 1), np.int64)
        starts, ends, *_ = _sorted(
            [nothing, *(p for x in launches for p in x.stored.get(name, ()))]
        )
        covered = np.maximum.accumulate(ends)
        following = np.append(starts[1:], tensor.elements)
        if len(gaps := np.flatnonzero(following > covered)):
            count = int((following - covered)[gaps].sum())
            message = (
                f"{count:,} of the {tensor.elements:,} elements of {name} "
                f"({count * element_bytes(tensor.dtype):,} B) are never written, first "
                f"{covered[gaps[0]]:,} to {following[gaps[0]] - 1:,}"
            )
            fix = f"cover them with the grid, or {_DECLARE.format('partial')}"
            yield Finding("error", "output.never", message, fix)


def _sorted(parts: list[Values]) -> Values:
    runs = np.hstack(parts)
    return runs[:, np.argsort(runs[0], kind="stable")]
