"""The answer of `gpusim check` about a kernel: its findings, and what each launch needs."""

from gpusim.arch import Arch
from gpusim.checker import Findings, check, check_plan
from gpusim.checker.findings import checked_in
from gpusim.report.hardware import add_budget
from gpusim.study.needless import needless_order
from gpusim.support.diagnostics import KernelError, errors
from gpusim.support.text.answer import Answer
from gpusim.support.text.words import counted, duration
from gpusim.trace import Workload
from gpusim.trace.legality import launch_findings, trace_budget
from gpusim.trace.program import Schedule


def explain_kernel(work: Workload, arch: Arch, needless: bool = False, effort: float = 1) -> Answer:
    """Check a workload. With `needless`, also look for waits and stages that can go."""
    try:
        plan = work.plan(arch)
    except KernelError:
        return _answer(work, arch, check(work, arch))
    checked = check_plan(plan, arch, effort)
    traces = [] if isinstance(plan, Schedule) else plan.traces
    running = [trace for trace in traces if trace.machine]
    was_run = running and not plan.source and not errors(launch_findings(running, arch))
    answer = _answer(work, arch, checked, "for one schedule" if was_run else "")
    for number, trace in enumerate(traces, 1):
        prefix = f"{number}. {trace.name}: " if len(traces) > 1 else ""
        add_budget(answer, trace_budget(trace, arch), prefix)
    if needless and not errors(checked):
        answer.findings += needless_order(work, arch)
        if not any(finding.rule == "needless.wait" for finding in answer.findings):
            answer.notes.append("no wait could be shown to be needless")
    return answer


def _answer(work: Workload, arch: Arch, checked: Findings, basis: str = "") -> Answer:
    warnings = sum(finding.severity == "warning" for finding in checked)
    found = f"{counted(len(errors(checked)), 'error')}, {counted(warnings, 'warning')}"
    gaps = f"with {counted(len(checked.gaps), 'gap')}, listed below"
    basis = basis or ("exact" if checked.exact else gaps)
    verdict = f"{work.name} on {arch.name}: {found} ({basis})."
    answer = Answer(verdict, findings=list(checked), notes=checked_in(checked), gaps=checked.gaps)
    if checked.time_us is not None:
        answer.verdict += f" It takes {duration(checked.time_us)}, estimated."
        answer.facts["time_us"] = round(checked.time_us, 3)
    return answer
