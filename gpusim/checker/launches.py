"""Runs each of the checks on a workload's launches, as far as the effort goes."""

from dataclasses import replace

from gpusim.arch import Arch
from gpusim.checker import machine
from gpusim.checker.copies import Copies
from gpusim.checker.dialect import in_dialect
from gpusim.checker.effort import Effort
from gpusim.checker.findings import Findings, merged
from gpusim.checker.grid import Reaches, Suspects, grid_findings, suspects
from gpusim.checker.issuers import issuer_findings
from gpusim.checker.order import order_verdict
from gpusim.checker.outputs import never_written, shared_elements
from gpusim.checker.paths import Paths
from gpusim.checker.tensors import Tensors
from gpusim.checker.tiles import tile_findings
from gpusim.checker.traffic import Traffic
from gpusim.checker.walk import Inspector, walk
from gpusim.frontends.tileir.launch import TileLaunch
from gpusim.frontends.triton.concrete.launch import Launch
from gpusim.support.diagnostics import Finding, GpusimError, InputError, errors
from gpusim.support.text.words import counted
from gpusim.trace import Trace, ops
from gpusim.trace.legality import launch_findings
from gpusim.trace.ops.effects import Access
from gpusim.trace.workload import Plan

_HARMLESS_TO_ORDER = ("fit.", "tma.agreement", "mma.descriptor", "cp_async.layout", "output.")


def plan_findings(plan: Plan, arch: Arch, effort: Effort) -> Findings:
    illegal = Findings(launch_findings(plan.traces, arch))
    if any(finding.rule == "feature" for finding in illegal):
        return Findings(illegal, gaps=[f"{arch.name} cannot run it, so nothing more was checked"])
    source = plan.source if isinstance(plan.source, Launch) else None
    caveats = list(plan.caveats)
    if source:
        caveats = [f"{source.module.name}: {x}" for x in caveats if x not in source.followed]
    misissued = (finding for trace in plan.traces for finding in issuer_findings(trace))
    parts = [illegal, Findings(misissued, gaps=caveats)]
    if isinstance(plan.source, TileLaunch):
        return _tile_kernel(plan.source, plan.traces, arch, merged(parts))
    tiled = [trace for trace in plan.traces if not trace.machine]
    launches = []
    for number, trace in enumerate(tiled):
        own = effort.share(1 / min(len(tiled) - number, 2))
        found, tensors = _tiled(trace, source, arch, _can_be_ordered(illegal), own)
        parts.append(found)
        launches.append(tensors)
    if running := [trace for trace in plan.traces if trace.machine]:
        parts.append(_machine_code(running, source, arch, effort))
    elif all(launches):
        parts.append(Findings(never_written(list(filter(None, launches)))))
    if source and source.autotuning:
        parts += _other_configurations(source, arch, effort)
    return merged(parts)


def order_findings(trace: Trace, arch: Arch) -> list[Finding]:
    """Return only the hangs and races of a launch that is otherwise legal."""
    effort = Effort()
    paths = Paths(trace, arch)
    stopped = list(walk(trace, effort, paths))
    return stopped or order_verdict(trace, arch, paths.found(), effort).findings


def _can_be_ordered(found: list[Finding]) -> bool:
    return all(x.rule.startswith(_HARMLESS_TO_ORDER) for x in errors(found))


def _tiled(
    trace: Trace, source: Launch | None, arch: Arch, is_legal: bool, effort: Effort
) -> tuple[Findings, Tensors | None]:
    """Check a launch of tile ops. Also return its accesses, if they were all seen."""
    walking = effort.share(0.8)
    copies = Copies(trace, arch)
    paths = Paths(trace, arch)
    traffic = Traffic(trace)
    tensors = Tensors(trace, walking)
    reaches = Reaches(trace, source, walking) if source else None
    inspectors: list[Inspector] = [copies, paths, tensors, traffic, *filter(None, [reaches])]
    stopped = list(walk(trace, walking, *inspectors))
    found = [*stopped, *copies.findings, *tile_findings(trace, arch)]
    if source and reaches:
        suspected = suspects(tensors, reaches, walked_whole=not stopped)
        in_memory = grid_findings(source, trace, arch, suspected, tensors.strays, effort.share(0.8))
    else:
        strays = Findings(stray.finding for stray in tensors.strays.values())
        in_memory = merged([strays, shared_elements(tensors)])
    if stopped or not (is_legal and _can_be_ordered(found)):
        ordered = Findings(gaps=[f"{trace.name}: hangs and races on chip were not looked for"])
    else:
        scope = "on chip, " if source or in_memory.gaps else ""
        ordered = _on_chip(trace, arch, paths, scope, effort)
    parts = [Findings(found), ordered, in_memory, Findings(traffic.findings())]
    return merged(parts), None if stopped else tensors


def _on_chip(trace: Trace, arch: Arch, paths: Paths, scope: str, effort: Effort) -> Findings:
    """Check the order of barriers, shared memory and tensor memory within each cluster."""
    every = paths.found()
    verdict = order_verdict(trace, arch, every, effort)
    found = [in_dialect(x, trace.conventions.dialect) for x in verdict.findings]
    ctas = sum(path.clusters for path in verdict.checked) * trace.cluster
    covered = (
        f"{trace.name}: {scope}every schedule was checked for {ctas:,} of {trace.ctas:,} CTAs "
        f"({len(verdict.checked):,} of {len(every):,} distinct control paths)"
    )
    gaps = [] if ctas == trace.ctas else [covered]
    effects = (ops.traits(op).effect for _, op in trace.all_ops())
    if any(isinstance(effect, Access) and effect.queue == "mma" for effect in effects):
        gaps.append(
            f"{trace.name}: a use of accumulators before their wgmma ends was not looked for"
        )
    return Findings(found, [covered], gaps)


def _machine_code(
    traces: list[Trace], source: Launch | None, arch: Arch, effort: Effort
) -> Findings:
    """Run machine code. If it is Triton's, its source still shows what it does in global memory."""
    if source is None:
        return machine.run_once(traces, arch, effort, machine.LEFT_OUT)
    in_memory = grid_findings(source, traces[0], arch, Suspects(), {}, effort.share(0.7))
    reason = "it would fault or hang"
    if not any(x.rule in ("out-of-bounds", "deadlock", "endless-loop") for x in errors(in_memory)):
        try:
            run = machine.run_once(traces, arch, effort, "races on chip and layouts")
            return merged([in_memory, run])
        except InputError as error:
            reason = str(error)
    gap = (
        f"{traces[0].name}: only global memory was checked, and its machine code not run: {reason}"
    )
    return merged([in_memory, Findings(gaps=[gap])])


def _tile_kernel(source: TileLaunch, traces: list[Trace], arch: Arch, so_far: Findings) -> Findings:
    """Judge a cuTile kernel's tokens, and run its machine code for its faults and its time."""
    try:
        run, time_us = machine.run_for_time(traces, arch, machine.LEFT_OUT_OF_TILES)
    except InputError as error:
        run, time_us = (
            Findings(gaps=[f"{source.name}: its machine code was not run: {error}"]),
            None,
        )
    found = merged([so_far, token_findings(source), run])
    found.time_us = time_us
    return found


def token_findings(source: TileLaunch) -> Findings:
    if any(finding.rule == "coverage" for finding in source.findings):
        return Findings(source.findings)
    return Findings(source.findings, [f"{source.name}: {source.verdict}"])


def _other_configurations(source: Launch, arch: Arch, effort: Effort) -> list[Findings]:
    """The autotuner runs every configuration that fits, so a fault in any of them is real."""
    assert source.autotuning
    name = source.module.name
    others = source.autotuning.others
    parts = []
    skipped = 0
    for number, (settings, build) in enumerate(others.items()):
        try:
            plan = build()
        except GpusimError:
            skipped += 1
            continue
        if not errors(launch_findings(plan.traces, arch)):
            found = plan_findings(plan, arch, effort.share(1 / (len(others) - number)))
            wrong = (replace(x, message=f"with {settings}, {x.message}") for x in errors(found))
            gaps = [f"{name}: its other configurations have gaps too"] if found.gaps else []
            parts.append(Findings(wrong, gaps=gaps))
    if parts:
        parts.append(
            Findings(
                coverage=[f"{name}: {counted(len(parts), 'more configuration')} checked for errors"]
            )
        )
    if skipped:
        parts.append(Findings(gaps=[f"{name}: {skipped} of its configurations could not be built"]))
    return parts
