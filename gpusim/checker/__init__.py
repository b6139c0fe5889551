"""Finds what is wrong with a kernel, without time. Only machine code needs the engine."""

from collections.abc import Iterable

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.checker import machine
from gpusim.checker.copies import Copies
from gpusim.checker.dialect import in_dialect
from gpusim.checker.issuers import issuer_findings
from gpusim.checker.order import Path, order_verdict
from gpusim.checker.paths import Paths
from gpusim.checker.tensors import Tensors, never_written
from gpusim.checker.tiles import tile_findings
from gpusim.checker.traffic import Traffic
from gpusim.checker.walk import walk
from gpusim.results import Result
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import Finding, KernelError, errors
from gpusim.trace import Trace, WorkloadLike, as_workload
from gpusim.trace.legality import launch_findings

__all__ = ["Findings", "check", "findings_of_run", "order_findings"]

_ORDER = ("error", "warning", "note")
_HARMLESS_TO_ORDER = ("fit.", "tma.agreement", "mma.descriptor", "cp_async.layout", "output.")


class Findings(list[Finding]):
    """The list of findings that `check` returns: errors first, then warnings, then notes.

    `coverage` has a sentence for each launch, which says how much of it was checked for hangs and
    races.
    """

    def __init__(self, found: Iterable[Finding], coverage: Iterable[str] = ()) -> None:
        super().__init__(sorted(dict.fromkeys(found), key=lambda x: _ORDER.index(x.severity)))
        self.coverage = list(coverage)


def check(work: WorkloadLike, arch: ArchLike = DEFAULT_ARCH) -> Findings:
    """Find what is wrong with a kernel on a GPU, without simulating its time.

    It looks for hangs and races under every schedule, accesses out of bounds, outputs that are
    written twice or never, exceeded budgets, illegal descriptors, bank conflicts, spills and
    wasted sectors.

    Machine code is run once instead. That finds exceeded budgets, accesses out of bounds, illegal
    TMA copies, bank conflicts, spills, wasted sectors and the hangs of that one schedule.

    Args:
        work: A workload, a `Kernel`, a `Trace`, a list of launches, or a function from an `Arch`
            to launches.
        arch: The GPU: a name, the path of an arch file, or an `Arch`.

    Returns:
        The findings, which are empty if nothing is wrong. A faulty kernel raises nothing.

    Raises:
        InputError: If `work` or `arch` cannot be understood, or machine code needs the contents
            of a buffer that were not given.
    """
    arch = as_arch(arch)
    try:
        traces = as_workload(work).plan(arch).traces
    except KernelError as error:
        return Findings(error.findings)
    found = launch_findings(traces, arch)
    if any(finding.rule == "feature" for finding in found):
        return Findings(found)
    coverage = []
    running = [trace for trace in traces if trace.machine]
    if running:
        can_launch = not errors(launch_findings(running, arch))
        checked = machine.run_once(running, arch) if can_launch else machine.not_run(running)
        found += checked.findings
        coverage += checked.coverage
    traces = [trace for trace in traces if not trace.machine]
    walked_whole = not running
    launches = [Tensors(trace) for trace in traces]
    for trace, tensors in zip(traces, launches, strict=True):
        copies = Copies(trace, arch)
        paths = Paths(trace, arch)
        traffic = Traffic(trace)
        stopped = list(walk(trace, copies, paths, tensors, traffic))
        found += [*stopped, *copies.findings, *tile_findings(trace, arch)]
        if stopped or not all(x.rule.startswith(_HARMLESS_TO_ORDER) for x in errors(found)):
            coverage.append(f"{trace.name}: hangs and races were not looked for")
        else:
            all_paths = paths.found()
            verdict = order_verdict(trace, arch, all_paths)
            found += [in_dialect(x, trace.conventions.dialect) for x in verdict.findings]
            coverage.append(_covered(trace, verdict.checked, all_paths))
        found += [*tensors.findings.values(), *tensors.written_twice(), *traffic.findings()]
        walked_whole &= not stopped
    found += [finding for trace in traces for finding in issuer_findings(trace)]
    if walked_whole:
        found += never_written(launches)
    return Findings(found, coverage)


def findings_of_run(result: Result) -> Findings:
    """Return what `check` finds in launches of machine code, from a run that is already made."""
    checked = machine.judge(result)
    found = [*launch_findings(result.traces, result.arch), *checked.findings]
    return Findings(found, checked.coverage)


def order_findings(trace: Trace, arch: Arch) -> list[Finding]:
    """Return only the hangs and races of a launch that is otherwise legal."""
    paths = Paths(trace, arch)
    return list(walk(trace, paths)) or order_verdict(trace, arch, paths.found()).findings


def _covered(trace: Trace, checked: list[Path], paths: list[Path]) -> str:
    ctas = sum(path.clusters for path in checked) * trace.cluster
    return (
        f"{trace.name}: every schedule was checked for {ctas:,} of {trace.ctas:,} CTAs "
        f"({len(checked):,} of {len(paths):,} distinct control paths)"
    )
