"""Checks global memory for accesses out of bounds, and outputs written twice or never."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gpusim.support.diagnostics import Finding
from gpusim.support.dtypes import element_bytes
from gpusim.trace import Trace, ops
from gpusim.trace.lockstep import Lockstep, Values
from gpusim.trace.ops import shapes
from gpusim.trace.ops.effects import GlobalUse

MAX_RUNS = 1 << 23
_DECLARE = 'declare it with k.tensor(..., writes="{}")'


class Tensors:
    """An inspector of one launch's accesses to its tensors."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._runs = 0
        self.findings: dict[object, Finding] = {}
        self.stored: dict[str, list[Values]] = defaultdict(list)
        """Each tensor's stored runs, as rows of starts, ends, CTAs and indices of `_sources`."""
        self._sources: list[str] = []

    @property
    def complete(self) -> bool:
        """Whether every stored run has been kept."""
        return self._runs <= MAX_RUNS

    def watches(self, op: ops.Op) -> bool:
        use = ops.traits(op).tensor
        return use is not None and (use.mode == "write" or _can_leave(use))

    def inspect(self, op: ops.Op, teams: Lockstep) -> None:
        use = ops.traits(op).tensor
        name = self.trace.tensor_of(op)
        assert use is not None and name is not None
        tensor = self.trace.tensors[name]
        keeps = use.mode == "write" and tensor.writes != "accumulated" and not tensor.local
        keeps &= self.complete
        if not (keeps or _can_leave(use)):
            return
        for ctas, starts, ends in teams.runs(use.shape, only_outermost=not keeps):
            wrong = np.flatnonzero((starts < 0) | (ends > tensor.elements))
            if len(wrong) and _can_leave(use):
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
        """Yield a finding for each output in which two stores overlap."""
        declared = self.trace.conventions.outputs_are_declared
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
            if not (declared or across):
                continue
            who = " and ".join(f"CTA {ctas[x]} at {self._sources[sources[x]]}" for x in pair)
            message = (
                f"{self.trace.name}: {who} both write elements {starts[pair[1]]:,} to "
                f"{min(ends[x] for x in pair) - 1:,} of {name} ({len(again):,} such rows)"
            )
            meant = _DECLARE.format("accumulated") if declared else "make them agree"
            fix = f"give each tile to one CTA, add with atomics, or {meant}"
            severe = across and declared
            yield Finding("error" if severe else "warning", "output.twice", message, fix)


def _can_leave(use: GlobalUse) -> bool:
    """Whether its bounds are checked here. A box is clipped, and `Copies` checks bulk copies."""
    return isinstance(use.shape, shapes.Rows | shapes.GatheredRows)


def _outputs(traces: Sequence[Trace]) -> list[str]:
    """Return the tensors that must be written whole: those that their first user only stores to.

    A later launch excuses one by updating it, or by declaring other `writes`.
    """
    is_output: dict[str, bool] = {}
    for trace in traces:
        modes: dict[str | None, set[str]] = defaultdict(set)
        for _, op in trace.all_ops():
            if use := ops.traits(op).tensor:
                modes[trace.tensor_of(op)].add(use.mode)
        for name, tensor in trace.tensors.items():
            if name not in modes:
                continue
            if "update" in modes[name] or tensor.writes != "whole":
                is_output[name] = False
            else:
                is_output.setdefault(name, modes[name] == {"write"} and not tensor.local)
    return [name for name, output in is_output.items() if output]


def never_written(launches: Sequence[Tensors]) -> Iterator[Finding]:
    """Yield a finding for each output with elements that none of the launches writes."""
    if not all(launch.complete for launch in launches):
        return
    for name in _outputs([launch.trace for launch in launches]):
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
