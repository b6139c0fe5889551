"""The answer of `gpusim check` about a kernel: its findings, and what each launch needs."""

from gpusim.arch import Arch
from gpusim.checker import check
from gpusim.report.hardware import add_budget
from gpusim.study.needless import needless_order
from gpusim.support.diagnostics import Finding, KernelError, errors
from gpusim.support.text.answer import Answer
from gpusim.support.text.words import counted
from gpusim.trace import Workload
from gpusim.trace.legality import launch_findings, trace_budget

_UNCHECKED = "hazards on registers, and between reads and writes of global memory, are not checked"


def explain_kernel(work: Workload, arch: Arch, needless: bool = False) -> Answer:
    """Check a workload. With `needless`, also look for waits and stages that can go."""
    try:
        plan = work.plan(arch)
    except KernelError as error:
        verdict = _verdict(work, arch, error.findings)
        return Answer(verdict, findings=error.findings, notes=[_UNCHECKED])
    budgets = [trace_budget(trace, arch) for trace in plan.traces]
    checked = check(plan.traces, arch)
    searched = needless and not errors(checked)
    findings = [*checked, *(needless_order(work, arch) if searched else [])]

    running = [trace for trace in plan.traces if trace.machine]
    was_run = running and not errors(launch_findings(running, arch))
    basis = "for one schedule" if was_run else "exact"
    answer = Answer(_verdict(work, arch, findings, basis), findings=findings)
    for number, budget in enumerate(budgets, 1):
        add_budget(answer, budget, f"{number}. {budget.name}: " if len(budgets) > 1 else "")
    answer.notes += checked.coverage
    if not was_run:
        answer.notes.append(_UNCHECKED)
    answer.notes += plan.caveats
    if searched and not any(finding.rule == "needless.wait" for finding in findings):
        answer.notes.append("no wait could be shown to be needless")
    return answer


def _verdict(work: Workload, arch: Arch, findings: list[Finding], basis: str = "exact") -> str:
    warnings = sum(finding.severity == "warning" for finding in findings)
    found = f"{counted(len(errors(findings)), 'error')}, {counted(warnings, 'warning')}"
    return f"{work.name} on {arch.name}: {found} ({basis})."
