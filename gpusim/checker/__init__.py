"""What is wrong with a kernel, found without time and without the engine."""

from gpusim.arch import ArchLike, as_arch
from gpusim.checker.copies import copy_findings
from gpusim.checker.tiles import tile_findings
from gpusim.defaults import DEFAULT_ARCH
from gpusim.diagnostics import Finding, KernelError
from gpusim.trace import WorkloadLike, as_workload
from gpusim.trace.legality import launch_findings

__all__ = ["check"]

_ORDER = ("error", "warning", "note")


def check(work: WorkloadLike, arch: ArchLike = DEFAULT_ARCH) -> list[Finding]:
    """Budgets, descriptors, every copy of every CTA, MMA operands and bank conflicts.

    Errors come first. Hangs and races are not looked for.
    """
    arch = as_arch(arch)
    try:
        traces = as_workload(work)(arch)
    except KernelError as error:
        return error.findings
    found = launch_findings(traces, arch)
    for trace in () if any(finding.rule == "feature" for finding in found) else traces:
        found += [*copy_findings(trace, arch), *tile_findings(trace, arch)]
    return sorted(dict.fromkeys(found), key=lambda finding: _ORDER.index(finding.severity))
