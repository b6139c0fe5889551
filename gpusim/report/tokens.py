"""The answer about a Tile IR kernel's tokens."""

from gpusim.frontends.tileir import Tokens
from gpusim.frontends.tileir.flow import NOMINAL_TRIPS
from gpusim.report.answer import Answer, counted
from gpusim.report.text import Table
from gpusim.support.diagnostics import Finding, errors


def explain_tokens(tokens: Tokens) -> Answer:
    races = len(errors(tokens.findings))
    pairs = {(x.first, x.second) for x in tokens.required}
    verdict = f"{counted(races, 'possible race')}" if races else "no race, in any schedule"
    rows = [(name, x.tokens, x.joins, x.edges, x.critical_path) for name, x in tokens.sizes.items()]
    return Answer(
        f"{tokens.name}: {verdict}.",
        {"lines that must be ordered": ", ".join(f"{a}->{b}" for a, b in sorted(pairs)) or "none"},
        [Table("Token graph", ("graph", "tokens", "joins", "edges", "critical path"), rows)],
        tokens.findings,
        [
            f"the critical path counts accesses, with loops of up to {NOMINAL_TRIPS} trips",
            *(f"assumed: {assumption}" for assumption in tokens.assumptions),
        ],
    )


def explain_verification(findings: list[Finding], assumptions: list[str]) -> Answer:
    verdict = f"The certificate is {'rejected' if findings else 'accepted'}."
    return Answer(verdict, findings=findings, notes=[f"assumed: {x}" for x in assumptions])
