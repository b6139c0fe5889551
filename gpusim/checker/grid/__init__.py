"""Checks what a Triton launch does in global memory: its addresses, its races and its waits.

The trace shows the rows that every program touches, so it tells which programs are `suspects`.
`sampling` picks those, and others as time allows, and `judging` runs them on numbers.
`addresses` and `ordering` watch each of the `schedules`, `conflicts` finds what is left unordered,
and `races` words that. `hangs` runs only the waits, but of the whole grid.
"""

from collections.abc import Mapping

from gpusim.arch import Arch
from gpusim.checker.effort import Effort
from gpusim.checker.findings import Findings, merged
from gpusim.checker.grid.autotuning import unrestored
from gpusim.checker.grid.hangs import hangs
from gpusim.checker.grid.sampling import Sample
from gpusim.checker.grid.suspects import Reaches, Suspects, suspects
from gpusim.checker.grid.worlds import Worlds
from gpusim.checker.tensors import Stray
from gpusim.frontends.triton.concrete.kernel import Kernel
from gpusim.frontends.triton.concrete.launch import Launch
from gpusim.frontends.triton.ttgir.ir import Refusal
from gpusim.support.diagnostics import Finding, errors
from gpusim.trace import Trace
from gpusim.trace.legality import resident_clusters

__all__ = ["Reaches", "Suspects", "grid_findings", "suspects"]

_AFTER_A_HANG = 0.05
"""The share of the effort that is still worth spending on a launch that never ends."""


def grid_findings(
    launch: Launch,
    trace: Trace,
    arch: Arch,
    suspected: Suspects,
    strays: Mapping[str, Stray],
    effort: Effort,
) -> Findings:
    """Check a launch. The trace's own `strays` stand only where their programs were not run."""
    try:
        kernel = Kernel(launch)
        worlds = Worlds(kernel, effort)
        slots = resident_clusters(trace, arch) or launch.programs
        hung = hangs(worlds, slots, arch, effort.share(0.3))
        sample = Sample(worlds, suspected, effort.share(_AFTER_A_HANG if errors(hung) else 1))
    except Refusal as refusal:
        left_out = f"{trace.name}: races, waits and views in global memory were not checked"
        stopped = Finding("warning", "coverage", f"{left_out}: {refusal}")
        return Findings([*(stray.finding for stray in strays.values()), stopped])
    is_doubtful = worlds.doubts or worlds.signalled or worlds.shortened
    unexplained = [
        stray.finding
        for line, stray in strays.items()
        if line not in sample.lines_out_of_bounds
        and (is_doubtful or stray.cta // trace.cluster not in sample.ended)
    ]
    gaps = [f"{trace.name}: {x}" for x in worlds.assumptions()]
    others = Findings([*unexplained, *unrestored(kernel, suspected)], gaps=gaps)
    return merged([hung, sample.findings(), others])
