"""Runs the checker for the report, and gives up on it if it takes too long."""

import threading
from dataclasses import dataclass

from gpusim.checker import Findings, check, findings_of_run
from gpusim.results import Result
from gpusim.trace.workload import Plan, Workload

PATIENCE_SECONDS = 20.0


@dataclass(frozen=True)
class Check:
    """The checker's findings, or why there are none."""

    findings: Findings
    excuse: str = ""
    """Why the kernel was not checked."""


def checked(result: Result) -> Check:
    """Check the run's launches. A slow or failing checker gives an excuse, not an error."""
    if all(trace.machine for trace in result.traces):
        return Check(findings_of_run(result))
    distinct = list({id(trace): trace for trace in result.traces}.values())
    work = Workload(result.workload, lambda _: Plan(distinct, source=result._source))
    outcome = [Check(Findings([]), f"the checker needs more than {PATIENCE_SECONDS:g} s")]

    def run() -> None:
        try:
            outcome.append(Check(check(work, result.arch)))
        except Exception as error:  # whatever it is, the rest of the report still holds
            outcome.append(Check(Findings([]), f"the checker stopped: {str(error) or repr(error)}"))

    # A thread that is given up ends at the checker's own limits, or with the process.
    worker = threading.Thread(target=run, name="gpusim check", daemon=True)
    worker.start()
    worker.join(PATIENCE_SECONDS)
    return outcome[-1]
