"""The answer about a Tile IR kernel's tokens."""

from gpusim.support.diagnostics import Finding
from gpusim.support.text.answer import Answer


def explain_verification(findings: list[Finding], assumptions: list[str]) -> Answer:
    verdict = f"The certificate is {'rejected' if findings else 'accepted'}."
    return Answer(verdict, findings=findings, notes=[f"assumed: {x}" for x in assumptions])
