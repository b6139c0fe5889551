"""Whether a GPU can launch a trace at all: its features, its resources, its descriptors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpusim.arch import Arch
from gpusim.rules.budget import Budget, RoleItem, SharedItem
from gpusim.rules.features import missing
from gpusim.rules.occupancy import concurrent_clusters, largest_cluster
from gpusim.rules.tmem import TmemAllocation
from gpusim.support.diagnostics import DoesNotFitError, Finding, KernelError, errors
from gpusim.trace import ops
from gpusim.trace.model import Trace
from gpusim.trace.op_rules import op_problems
from gpusim.trace.ops.effects import Lease, Meet
from gpusim.trace.resources import BARRIER_BYTES
from gpusim.trace.workload import footprint

MAX_GRID_YZ = 65535


def trace_budget(trace: Trace, arch: Arch) -> Budget:
    """Return what one CTA of the launch asks of an SM."""
    buffers = [SharedItem(name, x.stage_bytes, x.stages) for name, x in trace.buffers.items()]
    if count := sum(array.size for array in trace.barriers.values()):
        buffers.append(SharedItem("mbarriers", count * BARRIER_BYTES))
    roles = [RoleItem(name, role.warps, role.registers) for name, role in trace.roles.items()]
    effects = (ops.traits(op).effect for _, op in trace.all_ops())
    used = [effect.number + 1 for effect in effects if isinstance(effect, Meet)]
    return Budget(
        arch,
        trace.name,
        buffers,
        roles,
        trace.registers,
        _most_tmem(trace, arch),
        named_barriers=trace.machine.named_barriers if trace.machine else max(used, default=1),
        requested_bytes=trace.shared_bytes,
    )


def resident_clusters(trace: Trace, arch: Arch) -> int:
    """Return how many of the launch's clusters, or lone CTAs, the GPU holds at once."""
    groups = concurrent_clusters(arch, trace.cluster) if trace.cluster > 1 else arch.sm.count
    return groups * trace_budget(trace, arch).occupancy.ctas


def _most_tmem(trace: Trace, arch: Arch) -> TmemAllocation:
    """Return the allocations that each role holds at its peak, reading its ops in order."""
    most: dict[str, int] = {}
    for role in trace.roles.values():
        held = dict[str, int]()
        peak = TmemAllocation(arch, {})
        for op in role.program:
            if not isinstance(lease := ops.traits(op).effect, Lease):
                continue
            if lease.takes:
                held = held | {lease.allocation: trace.tmem[lease.allocation]}
                peak = max(peak, TmemAllocation(arch, held), key=lambda x: x.columns)
            else:
                held = {name: size for name, size in held.items() if name != lease.allocation}
        most |= peak.requests
    return TmemAllocation(arch, most)


def require_launchable(traces: Sequence[Trace], arch: Arch) -> None:
    """Raise DoesNotFitError or KernelError, with every error found, if a launch would fail."""
    found = errors(launch_findings(traces, arch))
    if any(finding.rule.startswith(("fit.", "feature")) for finding in found):
        raise DoesNotFitError(found)
    if found:
        raise KernelError(found)


def launch_findings(traces: Sequence[Trace], arch: Arch) -> list[Finding]:
    """Return what is wrong with the launches on a GPU. Missing features hide everything else."""
    if lacking := [finding for trace in traces for finding in _feature_findings(trace, arch)]:
        return lacking
    found = [finding for trace in traces for finding in _resource_findings(trace, arch)]
    if (size := sum(footprint(traces).values())) > arch.hbm.capacity_bytes:
        message = f"the tensors take {size:,} B, and {arch.name} has {arch.hbm.capacity_bytes:,} B"
        found.append(Finding("error", "fit.memory", message, "use a smaller problem"))
    return found + [finding for trace in traces for finding in op_findings(trace, arch)]


def _resource_findings(trace: Trace, arch: Arch) -> Iterator[Finding]:
    yield from trace_budget(trace, arch).findings
    for rule, what, asked, limit, fix in (
        ("cluster", "CTAs in a cluster", trace.cluster, largest_cluster(arch), "use fewer"),
        ("grid", "CTAs along y or z", max(trace.grid[1:]), MAX_GRID_YZ, "put that axis on x"),
    ):
        if asked > limit:
            message = f"{trace.name} needs {asked:,} {what}, {asked - limit:,} over the {limit:,}"
            yield Finding("error", f"fit.{rule}", f"{message} that {arch.name} allows", fix)
    if (
        trace.cooperative
        and 0 < (most := resident_clusters(trace, arch) * trace.cluster) < trace.ctas
    ):
        message = (
            f"{trace.name} is a cooperative launch of {trace.ctas:,} CTAs, and {arch.name} holds "
            f"only {most:,} of them at once, so the driver refuses it"
        )
        fix = f"launch at most {most:,}, and let each loop over its share of the work"
        yield Finding("error", "fit.grid", message, fix)


def _feature_findings(trace: Trace, arch: Arch) -> Iterator[Finding]:
    """Yield a finding for each feature that the GPU lacks, at the first op that needs it."""
    if trace.machine and not arch.warp:
        message = f"{trace.name} is NVIDIA's machine code, and {arch.name} has no [warp] section"
        yield Finding("error", "feature", message, "use an arch that is, or extends, an NVIDIA GPU")
        return
    seen = set(arch.sm.features)
    for _, op in trace.all_ops():
        for feature in ops.traits(op).features:
            if feature in seen:
                continue
            seen.add(feature)
            finding = missing(arch, feature, "tensor memory" if op.op.startswith("tmem") else "")
            yield replace(finding, message=f"{op.op} at {op.source}: {finding.message}")
    if trace.cluster > 1 and "clusters" not in seen:
        yield missing(arch, "clusters")


def op_findings(trace: Trace, arch: Arch) -> Iterator[Finding]:
    """Yield what is wrong with the descriptors and the ops, once for each rule and source line."""
    if lacking := list(_feature_findings(trace, arch)):
        yield from lacking
        return
    for name, descriptor in trace.descriptors.items():
        for finding in descriptor.map.check(arch):
            yield replace(finding, message=f"descriptor {name}: {finding.message}")
    seen = set()
    for role, op in trace.all_ops():
        for finding in op_problems(trace, trace.roles[role], op, arch):
            if (finding.rule, op.source) not in seen:
                seen.add((finding.rule, op.source))
                yield replace(finding, message=f"{op.op} at {op.source}: {finding.message}")
