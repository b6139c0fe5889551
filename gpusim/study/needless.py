"""Finds order that a kernel does not need: waits that can go or be weakened, and surplus stages."""

from collections import Counter
from collections.abc import Iterator

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.checker import check, order_findings
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import Finding, GpusimError, InputError, KernelError, errors
from gpusim.trace import Trace, Workload, WorkloadLike, as_workload, ops
from gpusim.trace.editing import edited
from gpusim.trace.model import Role
from gpusim.trace.ops import effects

MOST_STAGES = 12
AS_GOOD = 1.02
_MOST_SLACK = 8

_Place = tuple[str, int]
_Changes = dict[_Place, ops.Op | None]


def needless_order(work: WorkloadLike, arch: ArchLike = DEFAULT_ARCH) -> list[Finding]:
    """Find the waits that a kernel can drop or weaken, and the fewest stages that it needs.

    Args:
        work: A workload that passes `check`.
        arch: The GPU.

    Returns:
        A note for each change, with its simulated gain. The changes to waits are safe together
            under every schedule.

    Raises:
        InputError: The kernel is machine code.
        KernelError: The kernel does not pass `check`.
    """
    arch = as_arch(arch)
    work = as_workload(work)
    traces = work.plan(arch).timed(arch, "ttgir").traces
    if any(trace.machine for trace in traces):
        raise InputError(
            "needless waits cannot be found in machine code: it is not checked for races, so "
            "nothing could show that a wait may go"
        )
    if wrong := errors(check(traces, arch)):
        raise KernelError(wrong)
    return [*(x for trace in traces for x in _waits(trace, arch)), *_stages(work, arch)]


def _time_us(work: WorkloadLike, arch: Arch) -> float:
    from gpusim.engine import simulate

    return simulate(work, arch).time_us


def _waits(trace: Trace, arch: Arch) -> Iterator[Finding]:
    """Yield a note for each source line whose wait can go or be weakened in any of its uses."""
    if _reads_what_it_writes(trace):
        return
    time = _time_us(trace, arch)
    changes = _Changes()
    tolerated = {finding.rule for finding in order_findings(trace, arch)} - {"coverage"}

    def safe_forms(op: ops.Op, places: list[_Place]) -> Iterator[tuple[_Changes, str]]:
        """Yield the ever weaker forms of a wait that are safe with the changes so far."""
        for weaker, words in _weaker(op):
            tried = changes | dict.fromkeys(places, weaker)
            safe = {x.rule for x in order_findings(edited(trace, tried), arch)} <= tolerated
            if safe:
                yield tried, words
            if safe and weaker is None:  # nothing is weaker than removal
                return
            if not safe and weaker is not None:  # nor can a still weaker form be safe
                return

    for op, uses in _sites(trace).items():
        fixes = []
        for number, places in enumerate(uses, 1):
            free = all(_guards_only_memory(trace, *place) for place in places)
            if free and (found := list(safe_forms(op, places))):
                changes, words = found[-1]
                fixes.append((number, words))
        if fixes:
            before = time
            time = _time_us(edited(trace, changes), arch)
            message = (
                f"{trace.name}: {op.op} at {op.source} orders more than is needed; "
                f"the estimated saving is {_saving(before, time)}"
            )
            yield Finding("note", "needless.wait", message, _fix(fixes, len(uses)))


def _saving(before: float, after: float) -> str:
    return f"{before - after:.2f} us ({1 - after / before:.1%})" if after < before else "nothing"


def _fix(fixes: list[tuple[int, str]], uses: int) -> str:
    """Word the fixes of a line's numbered uses, as one if all its uses have the same."""
    if len(fixes) == uses and len({words for _, words in fixes}) == 1:
        return fixes[0][1]
    return "; ".join(f"use {number} of {uses}: {words}" for number, words in fixes)


def _sites(trace: Trace) -> dict[ops.Op, list[list[_Place]]]:
    """Return the places of each wait, use by use. Roles that share a use change together."""
    sites: dict[ops.Op, dict[int, list[_Place]]] = {}
    for name, role in trace.roles.items():
        seen = Counter[ops.Op]()
        for at, op in enumerate(role.program):
            if any(_weaker(op)):
                sites.setdefault(op, {}).setdefault(seen[op], []).append((name, at))
                seen[op] += 1
    return {op: list(uses.values()) for op, uses in sites.items()}


def _weaker(op: ops.Op) -> Iterator[tuple[ops.Op | None, str]]:
    """Yield None for the op's removal, and then its ever weaker forms, each with its wording."""
    match ops.traits(op).effect:
        case effects.Publish(kind="cluster"):
            yield None, "make the cluster barrier relaxed=True"
        case (
            effects.Publish(kind="proxy_async")
            | effects.WaitPhase()
            | effects.Meet()
            | effects.WaitGroups()
            | effects.WaitPending()
        ):
            yield None, "remove it"
    if isinstance(op, ops.WaitGroup):
        if op.queue == "bulk" and not op.read:
            op = op.model_copy(update={"read": True})
            yield op, "wait with read=True"
        for pending in range(op.pending + 1, min(op.pending + _MOST_SLACK, ops.MAX_PENDING_GROUPS)):
            words = f"leave {pending} pending"
            if op.read:
                words += ", with read=True"
            yield op.model_copy(update={"pending": pending}), words
    if isinstance(op, ops.WaitCount) and op.vm is not None:
        for pending in range(op.vm + 1, ops.MAX_PENDING_GROUPS + 1):
            yield op.model_copy(update={"vm": pending}), f"wait for vm={pending}"


def _reads_what_it_writes(trace: Trace) -> bool:
    """Say whether any wait may guard global memory, which the checker does not see."""
    read = set[str | None]()
    written = set[str | None]()
    for _, op in trace.all_ops():
        if use := ops.traits(op).tensor:
            (read if use.mode == "read" else written).add(trace.tensor_of(op))
    return not read.isdisjoint(written)


def _guards_only_memory(trace: Trace, name: str, at: int) -> bool:
    """Say whether a wait guards no registers, which the checker does not see."""
    role = trace.roles[name]
    effect = ops.traits(role.program[at]).effect
    if isinstance(effect, effects.WaitPending) and effect.global_limit is not None:
        return not any(_loads_registers(ops.traits(op)) for op in role.program)
    if isinstance(effect, effects.WaitGroups) and effect.queue == "mma":
        return not _accumulators_used(role, at, effect.pending)
    return True


def _loads_registers(traits: ops.Traits) -> bool:
    return traits.tensor is not None and traits.tensor.mode == "read" and not traits.uses


def _reads_values(traits: ops.Traits) -> bool:
    """Whether an op computes with, stores or exchanges the values in registers."""
    if traits.tensor:
        return traits.tensor.mode == "write" and traits.tensor.shape.mover == "lsu"
    if traits.activity is ops.Activity.ARITHMETIC:
        return isinstance(traits.effect, effects.UseValues)
    return traits.activity is ops.Activity.SHARED_MEMORY


def _accumulators_used(role: Role, after: int, pending: int) -> bool:
    """Whether arithmetic or a store can come before another wait that is as strict."""
    seen = set[int]()
    todo = [after + 1]
    while todo:
        if (at := todo.pop()) in seen or at == len(role.program):
            continue
        seen.add(at)
        op = role.program[at]
        traits = ops.traits(op)
        if _reads_values(traits):
            return True
        wait = traits.effect
        waits = (
            isinstance(wait, effects.WaitGroups) and wait.queue == "mma" and wait.pending <= pending
        )
        if not waits or at == after:
            todo += [at + 1, op.to] if op.op == "jump" else [at + 1]
    return False


def _stages(work: Workload, arch: Arch) -> Iterator[Finding]:
    """Yield a note of the fewest stages that are about as fast as any, if `work` has stages."""
    current = work.settings(arch).get("stages")
    if not isinstance(current, int):
        return
    times = {}
    for stages in range(1, MOST_STAGES + 1):
        try:
            traces = work.changed(arch, stages=stages)(arch)
            time = _time_us(traces, arch)
        except GpusimError:
            continue
        if not any(errors(order_findings(trace, arch)) for trace in traces):
            times[stages] = time
    if not times:
        return
    least = min(stages for stages, time in times.items() if time <= AS_GOOD * min(times.values()))
    tried = ", ".join(f"{stages}: {time:.1f}" for stages, time in times.items())
    message = (
        f"{least} is the smallest stage count within {AS_GOOD - 1:.0%} of the fastest, and the "
        f"kernel has {current} (estimated us by stages: {tried})"
    )
    yield Finding("note", "needless.stages", message, "" if least == current else f"stages={least}")
