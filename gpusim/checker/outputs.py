"""Judges global memory from a trace alone: elements that CTAs share, or that nobody writes."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpusim.checker.findings import Findings
from gpusim.checker.overlaps import Runs
from gpusim.checker.tensors import MAX_RUNS, Clash, Tensors
from gpusim.support.diagnostics import Finding
from gpusim.support.dtypes import element_bytes
from gpusim.support.text.words import listed

_DECLARE = 'declare it with k.tensor(..., writes="{}")'


def shared_elements(tensors: Tensors) -> Findings:
    """Report the overlaps that are surely wrong. A trace does not tell what orders the others."""
    trace = tensors.trace
    found: dict[tuple[str, str], Finding] = {}
    unjudged = []
    has_atomics = any("update" in modes for modes in tensors.modes.values())
    for clash in sorted(tensors.clashes, key=lambda x: len(set(x.overlap.ctas)), reverse=True):
        if finding := _finding(tensors, clash, has_atomics):
            found.setdefault((clash.tensor, finding.rule), finding)
        else:
            unjudged.append(clash.tensor)
    if not tensors.has_all_runs:
        message = f"{trace.name}: it touches over {MAX_RUNS:,} rows, so they were not all compared"
        found["", ""] = Finding("note", "coverage", message, "check a smaller problem")
    names = list(dict.fromkeys(unjudged))
    gap = f"{trace.name}: the order of its overlapping accesses to {listed(names or [''])}"
    return Findings(found.values(), gaps=[f"{gap} was not checked"] if names else [])


def _finding(tensors: Tensors, clash: Clash, has_atomics: bool) -> Finding | None:
    trace = tensors.trace
    overlap = clash.overlap
    declared = trace.conventions.outputs_are_declared
    first, second = (
        f"CTA {cta} at {tensors.ops[number].source}"
        for cta, number in zip(overlap.ctas, overlap.ops, strict=True)
    )
    where = (
        f"elements {overlap.start:,} to {overlap.end - 1:,} of {clash.tensor} "
        f"({overlap.alike:,} such rows)"
    )
    across = overlap.ctas[0] != overlap.ctas[1]
    if trace.tensors[clash.tensor].writes == "accumulated" or not (declared or across):
        return None
    if clash.modes == ("write", "write") and (declared or not has_atomics):
        meant = _DECLARE.format("accumulated") if declared else "make them agree"
        message = f"{trace.name}: {first} and {second} both write {where}"
        fix = f"give each tile to one CTA, add with atomics, or {meant}"
        return Finding("error" if across and declared else "warning", "output.twice", message, fix)
    if has_atomics or len({cta // trace.cluster for cta in overlap.ctas}) == 1:
        return None
    message = f"{trace.name}: nothing orders the write by {first} and the read by {second}"
    fix = "write to another tensor than is read, or read it in a later launch"
    return Finding("error" if declared else "warning", "race.global", f"{message} of {where}", fix)


def _outputs(launches: Sequence[Tensors]) -> list[str]:
    """Return the tensors that must be written whole: those that their first user only stores to.

    A later launch excuses one by updating it, or by declaring other `writes`.
    """
    is_output: dict[str, bool] = {}
    for launch in launches:
        for name, modes in launch.modes.items():
            tensor = launch.trace.tensors[name]
            if "update" in modes or tensor.writes != "whole":
                is_output[name] = False
            else:
                is_output.setdefault(name, modes == {"write"} and not tensor.local)
    return [name for name, output in is_output.items() if output]


def never_written(launches: Sequence[Tensors]) -> Iterator[Finding]:
    """Yield a finding for each output with elements that none of the launches writes."""
    if not all(launch.has_all_stores for launch in launches):
        return
    for name in _outputs(launches):
        tensor = next(x.trace.tensors[name] for x in launches if name in x.trace.tensors)
        nothing = Runs(*np.zeros((4, 1), np.int64))
        starts, ends, *_ = Runs.sorted([nothing, *(x.runs(name, "write") for x in launches)])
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
